"""A trainer's HTTP side: `/metrics`, `/healthz` and `/readyz`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from prometheus_client import CollectorRegistry, make_asgi_app
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from driftrec.consumers.metrics import observe
from driftrec.consumers.trainer import Trainer
from driftrec.errors import DriftrecError
from driftrec.ports import listen_on, listening

USUAL_PORT = 9464
MOST_CONNECTIONS = 64


@contextmanager
def serve_probes(trainer: Trainer, host: str, port: int | None) -> Iterator[str]:
    """Yields the URL. Without a port it takes the usual one, or any other if that is in use."""
    registry = CollectorRegistry()
    observe(trainer, registry)
    metrics = make_asgi_app(registry)
    status = trainer.status

    async def application(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] == "/metrics":
            return await metrics(scope, receive, send)
        starting = "starting" if status.role == "starting" else None
        trouble = status.kafka_trouble or status.store_trouble or starting
        code, text = {
            "/healthz": (200, "alive"),
            "/readyz": (503, trouble) if trouble else (200, status.role),
        }.get(scope["path"], (404, "Try /metrics, /healthz or /readyz."))
        return await PlainTextResponse(f"{text}\n", code)(scope, receive, send)

    with ExitStack() as stack:

        def listen(port: int) -> str:
            try:
                return stack.enter_context(listening(application, host, port, MOST_CONNECTIONS))
            except DriftrecError as error:
                raise DriftrecError(f"{error} Choose another --metrics-port.") from None

        yield listen_on(listen, port, USUAL_PORT)
