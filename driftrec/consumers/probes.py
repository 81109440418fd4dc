"""A trainer's HTTP side: `/metrics`, `/healthz` and `/readyz`."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from driftrec.consumers.metrics import observe
from driftrec.consumers.trainer import Trainer
from driftrec.errors import DriftrecError
from driftrec.ports import listen_on

USUAL_PORT = 9464


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def serve_probes(trainer: Trainer, host: str, port: int | None) -> Iterator[int]:
    """Yields the port. Without one it takes the usual port, or any other if that is in use."""
    registry = CollectorRegistry()
    observe(trainer, registry)
    metrics = make_wsgi_app(registry)
    status = trainer.status

    def application(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        path = request["PATH_INFO"]
        if path == "/metrics":
            return metrics(request, respond)
        starting = "starting" if status.role == "starting" else None
        trouble = status.kafka_trouble or status.store_trouble or starting
        code, text = {
            "/healthz": ("200 OK", "alive"),
            "/readyz": ("503 Service Unavailable", trouble) if trouble else ("200 OK", status.role),
        }.get(path, ("404 Not Found", "Try /metrics, /healthz or /readyz."))
        respond(code, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    def listen(port: int) -> WSGIServer:
        try:
            return make_server(host, port, application, ThreadingWSGIServer, _QuietHandler)
        except OSError as error:
            raise DriftrecError(
                f"Cannot serve metrics on {host}:{port}: {error.strerror}. "
                "Choose another --metrics-port."
            ) from None

    with listen_on(listen, port, USUAL_PORT) as server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
