"""Choosing the port of a server that should start even if its usual one is taken."""

from collections.abc import Callable
from typing import TypeVar

from driftrec.errors import DriftrecError

Server = TypeVar("Server")


def listen_on(listen: Callable[[int], Server], port: int | None, usual: int) -> Server:
    """Listen on `port`. Without one, on the usual port, or any other if that is in use.

    `listen` raises DriftrecError if it cannot have the port that it is given.
    """
    if port is not None:
        return listen(port)
    try:
        return listen(usual)
    except DriftrecError:
        return listen(0)
