"""Serving HTTP on a port, for the API and for a trainer's metrics."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from driftrec.connections import BoundedConnection
from driftrec.errors import DriftrecError


def listen_on[Server](listen: Callable[[int], Server], port: int | None, usual: int) -> Server:
    """Listen on `port`. Without one, on the usual port, or any other if that is in use.

    `listen` raises DriftrecError if it cannot have the port that it is given.
    """
    if port is not None:
        return listen(port)
    try:
        return listen(usual)
    except DriftrecError:
        return listen(0)


@contextmanager
def listening(app: ASGIApp, host: str, port: int, most_connections: int = 2048) -> Iterator[str]:
    """Serve from a background thread, and yield the URL. Port 0 takes any that is free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise DriftrecError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    connection: Any = partial(BoundedConnection, most_connections)
    config = uvicorn.Config(
        app,
        http=connection,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="error",  # or any client could fill the log with warnings
        access_log=False,  # URLs hold user ids
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=15,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    with listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
