"""What every request passes first: the access rules, the limits on its parts, and the clock."""

import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from fastapi import HTTPException
from pydantic import ValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from driftrec.errors import DriftrecError
from driftrec.serving.access import Access
from driftrec.serving.parsing import Operation
from driftrec.serving.reads import encode
from driftrec.serving.schemas import MAX_BODY_BYTES, Problem, RecommendationRequest
from driftrec.serving.service import Service

MOST_HELD_BYTES = 64 * MAX_BODY_BYTES
"""Of all the bodies that have not been answered."""

_TOO_LARGE = 413, f"The body is over {MAX_BODY_BYTES:,} bytes."
_EMPTY_BODIES = b"", b"{}", b"null"
_ANY_ORIGIN = b"access-control-allow-origin", b"*"
_PREFLIGHT = [
    _ANY_ORIGIN,
    (b"access-control-allow-headers", b"authorization, content-type"),
    (b"access-control-max-age", b"7200"),
]


async def _respond(send: Send, status: int, headers: list[Any], body: bytes = b"") -> int:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status


async def _reply(send: Send, status: int, answer: Any) -> int:
    body = encode(answer)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    return await _respond(send, status, headers, body)


def _for_any_origin(send: Send) -> Send:
    async def send_with_header(message: Message) -> None:
        if "headers" in message:
            message["headers"] = [*message["headers"], _ANY_ORIGIN]
        await send(message)

    return send_with_header


class Middleware:
    """ASGI middleware that checks access and the query, limits the body and times each request."""

    def __init__(
        self,
        app: ASGIApp,
        service: Service,
        access: Access,
        operations: Mapping[tuple[str, str], Operation],
    ) -> None:
        self._app = app
        self._service = service
        self._access = access
        self._operations = operations
        self._routes = {path for _, path in operations}
        self._held_bytes = 0
        self._latency = cache(service.latency.labels)
        self._latency("/v1/recommendations", 200)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        status = 500
        path = scope["path"]
        try:
            status = await self._admit(scope, receive, send)
        finally:
            route = path if path in self._routes else "other"
            self._latency(route, status).observe(time.perf_counter() - began)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> int:
        method = scope["method"]
        path = scope["path"]
        headers = dict(scope["headers"])
        if self._access.allows_preflight(method, path):
            return await _respond(send, 204, _PREFLIGHT)
        scope["has_read_token"] = self._access.has_read_token(headers)
        if scope["has_read_token"]:
            send = _for_any_origin(send)
        try:
            if refusal := self._access.refusal(method, path, headers):
                raise HTTPException(*refusal)
            query = await self._checked_query(scope, receive, headers)
            if answer := self._quick_answer(scope, query):
                return await _reply(send, 200, answer)
        except HTTPException as error:
            return await _reply(send, error.status_code, Problem(error.detail))
        return await self._pass_on(scope, receive, send)

    async def _checked_query(
        self, scope: Scope, receive: Receive, headers: Mapping[bytes, bytes]
    ) -> dict[str, Any]:
        length = int(headers.get(b"content-length", 0))
        if length > MAX_BODY_BYTES:
            raise HTTPException(*_TOO_LARGE)
        if not (operation := self._operations.get((scope["method"], scope["path"]))):
            return {}
        is_unasked = (length or b"transfer-encoding" in headers) and not operation.takes_body
        if is_unasked and (await receive()).get("body", b"") not in _EMPTY_BODIES:
            raise HTTPException(422, "This route takes no body. Put its parameters in the query.")
        return operation.read_query(scope["query_string"])

    def _quick_answer(self, scope: Scope, query: dict[str, Any]) -> Any:
        """FastAPI takes longer to read a list's parameters than the model takes to answer."""
        if scope["path"] != "/v1/recommendations" or scope["method"] != "GET":
            return None
        try:
            request = RecommendationRequest.model_validate(query)
            return self._service.recommend(request, scope["has_read_token"])
        except (ValidationError, DriftrecError):
            return None  # the route gives the error

    async def _pass_on(self, scope: Scope, receive: Receive, send: Send) -> int:
        status = 500
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            size = len(message.get("body", b""))
            received += size
            self._held_bytes += size
            if received > MAX_BODY_BYTES:
                raise HTTPException(*_TOO_LARGE)
            if self._held_bytes > MOST_HELD_BYTES and message.get("more_body"):
                raise HTTPException(503, "Too many large bodies are under way. Try again.")
            return message

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive_within_limit, send_noting_status)
        finally:
            self._held_bytes -= received
        return status
