"""Bounds on what an HTTP client can make a server hold before any route has seen its request.

uvicorn has settings for none of them: its fast parser takes headers of any size, its timeout starts
only after a first answer, and `limit_concurrency` lets idle connections shut out all others.
"""

import asyncio
import resource
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 128 * 2**10
MAX_HEADERS = 256
MAX_PIPELINED = 64
REQUEST_SECONDS = 60.0
"""From a connection's start or its last answer until the next answer."""

_HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-type: application/json\r\nconnection: close\r\n\r\n"
    b'{"detail":"The URL and headers are too large."}'
)


class BoundedConnection(HttpToolsProtocol):
    """An HTTP connection with limits. One too many closes the one that has been idle longest."""

    def __init__(self, most: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = min(most, open_files * 3 // 4)  # the rest are for Kafka and the store
        self._head_bytes = 0
        self._idle_since = self.loop.time()
        self._timer = self.loop.call_later(REQUEST_SECONDS, self._check_time)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        if len(self.connections) >= self._most:
            others = cast(set[BoundedConnection], self.connections)
            min(others, key=BoundedConnection._claim)._drop()
        super().connection_made(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        # A read is cut where the limit falls, since the parser does not say where a head ended.
        while data and not self.transport.is_closing():
            part = data[: MAX_HEAD_BYTES - self._head_bytes]
            data = data[len(part) :]
            self._head_bytes += len(part)
            super().data_received(part)
            if self._head_bytes == MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
                self._refuse_head()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        if len(self.headers) > MAX_HEADERS:
            self._refuse_head()
        elif len(self.pipeline) >= MAX_PIPELINED:
            self._drop()
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if not self.transport.is_closing():
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.transport.is_closing():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        super().on_response_complete()

    def _claim(self) -> tuple[bool, float]:
        """Its claim to stay: whether it waits for the server, and when it last had an answer."""
        has_asked = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        return bool(has_asked) and not self.flow.write_paused, self._idle_since

    def _check_time(self) -> None:
        left = self._idle_since + REQUEST_SECONDS - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(left, self._check_time)
        else:
            self._drop()

    def _refuse_head(self) -> None:
        if not self.transport.is_closing():
            self.transport.write(_HEAD_TOO_LARGE)
            self.transport.close()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()
