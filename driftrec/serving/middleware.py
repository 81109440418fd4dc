"""What every request passes first: the access rules, the limit on its body, and the clock."""

import time
from functools import cache
from typing import Any
from urllib.parse import parse_qsl

from fastapi import HTTPException
from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from driftrec.errors import DriftrecError
from driftrec.serving.access import Access
from driftrec.serving.reads import encode
from driftrec.serving.schemas import MAX_BODY_BYTES, Problem, RecommendationRequest
from driftrec.serving.service import Service

_TOO_LARGE = 413, f"The body is over {MAX_BODY_BYTES:,} bytes."
_LISTS = ("recent", "exclude", "candidates", "categories")


async def _reply(send: Send, status: int, answer: Any) -> int:
    body = encode(answer)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status


def _read_query(query: bytes) -> RecommendationRequest:
    fields: dict[str, Any] = {}
    for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True):
        if name in _LISTS:
            fields.setdefault(name, []).append(value)
        else:
            fields[name] = value
    return RecommendationRequest.model_validate(fields)


class Middleware:
    """ASGI middleware that checks access, limits the body and times each request.

    `routes` are the paths that get a label of their own in the metrics.
    """

    def __init__(self, app: ASGIApp, service: Service, access: Access, routes: set[str]) -> None:
        self._app = app
        self._service = service
        self._access = access
        self._routes = routes
        self._latency = cache(service.latency.labels)
        self._latency("/v1/recommendations", 200)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        status = 500
        path = scope["path"]
        try:
            status = await self._answer(scope, receive, send)
        finally:
            route = path if path in self._routes else "other"
            self._latency(route, status).observe(time.perf_counter() - began)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> int:
        method = scope["method"]
        path = scope["path"]
        headers = dict(scope["headers"])
        public = path in ("/", "/healthz", "/readyz", "/metrics") or path.startswith("/page/")
        refusal = self._access.refusal(method, headers, public)
        if not refusal and int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            refusal = _TOO_LARGE
        if refusal:
            return await _reply(send, refusal[0], Problem(refusal[1]))
        if path == "/v1/recommendations" and method == "GET":
            # FastAPI takes longer to read these parameters than the model takes to answer.
            try:
                answer = self._service.recommend(_read_query(scope["query_string"]))
            except (ValidationError, DriftrecError):
                pass  # the route gives the error
            else:
                return await _reply(send, 200, answer)
        return await self._pass_on(scope, receive, send)

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY_BYTES:
                raise HTTPException(*_TOO_LARGE)
            return message

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        await self._app(scope, receive_within_limit, send_noting_status)
        return status
