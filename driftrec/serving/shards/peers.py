"""Other servers of the same state, to which requests for their shards are passed on."""

import asyncio
import logging
import random
import threading
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
import urllib3
from urllib3.exceptions import HTTPError, LocationParseError

from driftrec.errors import DriftrecError
from driftrec.serving.schemas import Problem

HOLDS = "driftrec-holds"
"""A header of `/readyz`: the state's id, and the shards of which the server has a model."""
PASSED_ON = "driftrec-passed-on"
"""A header of a request that must not be passed on again."""

_LOG = logging.getLogger(__name__)
_PROBE_SECONDS = 0.5
_TIMEOUT = urllib3.Timeout(connect=0.5, read=2.0)
_MOST_AT_ONCE = 64


class Question(NamedTuple):
    """A request for a peer. With a `body` it is a POST."""

    target: str
    headers: Mapping[str, str]
    body: bytes | None = None


def describe_holding(layout_id: str, numbers: Collection[int]) -> str:
    return " ".join([layout_id, *map(str, numbers)])


def check_peer(url: str) -> None:
    try:
        parts = urllib3.util.parse_url(url)
    except LocationParseError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host or parts.auth or parts.query:
        raise DriftrecError("--peer takes a URL without a login, such as http://HOST:8000.")


class Peer:
    """Another server, and the shards that it held when it last answered."""

    def __init__(self, url: str, layout_id: str) -> None:
        self.shards: frozenset[int] = frozenset()
        self._url = url.rstrip("/")
        self._layout_id = layout_id
        self._connections = urllib3.PoolManager(
            maxsize=_MOST_AT_ONCE, timeout=_TIMEOUT, retries=False
        )
        self._trouble: str | None = None

    def watch(self, stop: threading.Event) -> None:
        with self._connections:
            while not stop.is_set():
                self._probe()
                stop.wait(_PROBE_SECONDS)

    def ask(self, question: Question) -> bytes | None:
        """None if it cannot answer. It raises what the peer finds wrong with the request."""
        if not (response := self._request(question)):
            return None
        if response.status == 200:
            self._note(None)
            return response.data
        if response.status == 422:
            raise DriftrecError(msgspec.json.decode(response.data, type=Problem).detail)
        hint = ". Check its tokens and --allow-host" if response.status in (401, 403) else ""
        self._note(f"answers {response.status}{hint}")
        return None

    def _probe(self) -> None:
        if not (response := self._request(Question("/readyz", {}))):
            return
        layout_id, *numbers = response.headers.get(HOLDS, "").split(" ")
        shards = frozenset(map(int, numbers) if layout_id == self._layout_id else ())
        if layout_id != self._layout_id:
            self._note("does not serve this state")
        elif shards and not self.shards:
            self._note(None)
        self.shards = shards

    def _request(self, question: Question) -> urllib3.BaseHTTPResponse | None:
        method = "POST" if question.body else "GET"
        url = self._url + question.target
        try:
            return self._connections.request(method, url, question.body, headers=question.headers)
        except HTTPError as error:  # its words would show the user's id
            self.shards = frozenset()
            self._note(f"does not answer ({type(error).__name__})")
            return None

    def _note(self, trouble: str | None) -> None:
        if bool(trouble) != bool(self._trouble):
            _LOG.warning("Peer %s %s.", self._url, trouble or "answers")
        self._trouble = trouble


class Peers:
    """Asks whichever peer holds a shard, from threads that no write can hold up."""

    def __init__(self, urls: Collection[str], layout_id: str) -> None:
        self.all = [Peer(url, layout_id) for url in urls]
        self._threads = ThreadPoolExecutor(_MOST_AT_ONCE)

    def holders(self, shard: int) -> list[Peer]:
        return [peer for peer in self.all if shard in peer.shards]

    async def ask(self, shard: int, question: Question) -> bytes | None:
        """None if none of them answers."""
        if not self.holders(shard):
            return None
        return await asyncio.wrap_future(self._threads.submit(self._ask, shard, question))

    def _ask(self, shard: int, question: Question) -> bytes | None:
        holders = self.holders(shard)
        random.shuffle(holders)
        return next(filter(None, (peer.ask(question) for peer in holders)), None)
