"""The web application: the API's routes, its probes and the live page."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from driftrec.errors import DriftrecError, UnavailableError
from driftrec.serving.access import Access
from driftrec.serving.finding import finding_routes
from driftrec.serving.live_page import page_routes
from driftrec.serving.middleware import Middleware
from driftrec.serving.parsing import operations
from driftrec.serving.reads import encode, read_routes
from driftrec.serving.schemas import Problem
from driftrec.serving.service import Service
from driftrec.serving.startup import Startup
from driftrec.serving.writes import write_routes

_PROBLEMS: dict[int | str, dict[str, Any]] = {
    422: {"model": Problem, "description": "The request is wrong, or the model cannot answer it."},
    503: {"model": Problem, "description": "There is no model yet, or Kafka is away."},
}


def _probes(service: Service) -> APIRouter:
    router = APIRouter(tags=["probes"], default_response_class=PlainTextResponse)

    @router.get("/healthz")
    async def alive() -> str:
        return "alive\n"

    @router.get("/readyz")
    async def ready() -> Response:
        """Whether there is a model to answer from, even if the store or the trainer is away."""
        if service.replica.ready:
            return PlainTextResponse("ready\n", headers=service.probe_headers)
        return PlainTextResponse("no model yet\n", 503, service.probe_headers)

    @router.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


async def _explain(request: Request, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        detail = f"{'.'.join(map(str, fault['loc']))[:200]}: {fault['msg']}"
        if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
            detail = "Send JSON, with Content-Type: application/json."
    body = encode(Problem(detail.encode(errors="replace").decode()))
    status = 503 if isinstance(error, UnavailableError) else 422
    return Response(body, status, media_type="application/json")


def make_app(service: Service, access: Access, startup: Startup, *more: APIRouter) -> Middleware:
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(title="driftrec", version=version("driftrec"), docs_url=None, redoc_url=None)
    app.include_router(read_routes(service), responses=_PROBLEMS)
    app.include_router(finding_routes(service.replica), responses=_PROBLEMS)
    app.include_router(write_routes(service.writer), responses=_PROBLEMS)
    for router in more:
        app.include_router(router, responses=_PROBLEMS)
    app.include_router(_probes(service))
    app.include_router(page_routes(startup))
    for kind in (DriftrecError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    description = app.openapi()
    if access.tokens:
        description["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"}
        }
        description["security"] = [{"token": []}]
    return Middleware(app, service, access, operations(description["paths"]))
