"""Running the API in this process."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from starlette.types import ASGIApp, Receive, Scope, Send

from driftrec.errors import DriftrecError, UnavailableError
from driftrec.kafka.cluster import Cluster
from driftrec.ports import listening
from driftrec.serving.access import Access
from driftrec.serving.app import make_app
from driftrec.serving.replica import Answering, Replica
from driftrec.serving.service import Service
from driftrec.serving.shards.holding import Holding
from driftrec.serving.shards.peers import Peers, check_peer
from driftrec.serving.shards.routes import shard_routes
from driftrec.serving.shards.service import ShardService
from driftrec.serving.startup import Startup
from driftrec.serving.writer import KafkaWriter, check_topic
from driftrec.store.blobs import Blobs
from driftrec.store.format import DamagedError, Layout, ShardedError
from driftrec.store.loading import read_manifest
from driftrec.store.shards import read_layout

Job = Callable[[threading.Event], None]

_LOG = logging.getLogger(__name__)
_LOOPBACK_ONLY = Access()
_LOOK_SECONDS = 0.25


class _Running:
    """Jobs, each in a thread that goes on until it is told to stop."""

    def __init__(self, jobs: list[Job]) -> None:
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=j, args=[self._stop], daemon=True) for j in jobs]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join(2)  # a question to a server that is away can take longer


@dataclass(frozen=True)
class _Plan:
    """What a server was asked to do, whether its state turns out to have shards or not."""

    blobs: Blobs
    cluster: Cluster | None
    topic: str | None
    access: Access
    startup: Startup
    shards: Collection[int]
    peers: Collection[str]

    def build(self, layout: Layout | None) -> tuple[ASGIApp, list[Job]]:
        if not layout:
            replica = Replica(self.blobs)
            writer, jobs = self._beside(replica)
            app = make_app(Service(replica, writer), self.access, self.startup)
            return app, [*jobs, replica.follow]
        if self.topic:
            check_topic(layout, self.topic)
        holding = Holding(self.blobs, layout, self.shards)
        if len(holding.replicas) < layout.count and not self.peers:
            _LOG.warning("There is no --peer, so the other shards' users get fallback lists.")
        peers = Peers(self.peers, layout.id)
        writer, jobs = self._beside(holding)
        jobs += [replica.follow for replica in holding.replicas.values()]
        jobs += [peer.watch for peer in peers.all]
        service = ShardService(layout, holding, peers, writer)
        return make_app(service, self.access, self.startup, shard_routes(service)), jobs

    def _beside(self, replica: Answering) -> tuple[KafkaWriter | None, list[Job]]:
        watch: Job = partial(self.startup.watch, replica)
        if not (self.cluster and self.topic):
            return None, [watch]
        writer = KafkaWriter(self.cluster, self.topic, replica)
        return writer, [watch, writer.watch]


class _Switch:
    """The application of a store that is still empty, or sharded. It follows the layout."""

    def __init__(self, plan: _Plan, layout: Layout | None, app: ASGIApp, jobs: list[Job]) -> None:
        self._plan = plan
        self._layout = layout
        self._app = app
        self._jobs = jobs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    def follow(self, stop: threading.Event) -> None:
        running = _Running(self._jobs)
        while not stop.wait(_LOOK_SECONDS):
            if jobs := self._change():
                running.close()
                running = _Running(jobs)
        running.close()

    def _change(self) -> list[Job]:
        if not self._layout and self._plan.startup.ready.is_set():
            return []  # it has turned out to be a state without shards
        with suppress(UnavailableError, DamagedError):  # the replicas report that
            layout = read_layout(self._plan.blobs)
            if layout and layout != self._layout:
                self._layout = layout
                try:
                    self._app, jobs = self._plan.build(layout)
                except DriftrecError as error:
                    _LOG.error("%s", error)
                else:
                    return jobs
        return []


@contextmanager
def serving(
    blobs: Blobs,
    cluster: Cluster | None = None,
    topic: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    access: Access = _LOOPBACK_ONLY,
    startup: Startup | None = None,
    shards: Collection[int] = (),
    peers: Collection[str] = (),
) -> Iterator[str]:
    """Serve from background threads, and yield the URL. Port 0 takes any that is free.

    The store may still be empty and the topic missing. Without Kafka, the API is read-only.
    Give a `startup` to follow the wait for the first model. Of a sharded state it holds these
    `shards`, or all, and asks `peers` about the others.
    """
    access.check_address(host)
    if bool(cluster) != bool(topic):
        raise DriftrecError("Give both --brokers and --topic, or neither to serve read-only.")
    for url in peers:
        check_peer(url)
    layout = manifest = None
    # A read-only server waits even for a state that it cannot read to be replaced.
    with suppress(UnavailableError if topic else DriftrecError, ShardedError):
        layout = read_layout(blobs)
        manifest = read_manifest(blobs)
    if manifest and (shards or peers):
        raise DriftrecError(f"{blobs.location} has no shards. Leave out --shard and --peer.")
    if topic:
        check_topic(manifest, topic)
    plan = _Plan(blobs, cluster, topic, access, startup or Startup(), shards, peers)
    app, jobs = plan.build(layout)
    if not manifest:
        app = switch = _Switch(plan, layout, app, jobs)
        jobs = [switch.follow]
    with listening(app, host, port) as url, closing(_Running(jobs)):
        yield url
