"""Running the API in this process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from driftrec.errors import DriftrecError, UnavailableError
from driftrec.kafka.cluster import Cluster
from driftrec.ports import listening
from driftrec.serving.access import Access
from driftrec.serving.app import make_app
from driftrec.serving.replica import Replica
from driftrec.serving.service import Service
from driftrec.serving.startup import Startup
from driftrec.serving.writer import KafkaWriter, check_topic
from driftrec.store.blobs import Blobs
from driftrec.store.loading import read_manifest

_LOOPBACK_ONLY = Access()


@contextmanager
def serving(
    blobs: Blobs,
    cluster: Cluster | None = None,
    topic: str | None = None,
    host: str = "127.0.0.1",
    port: int = 0,
    access: Access = _LOOPBACK_ONLY,
    startup: Startup | None = None,
) -> Iterator[str]:
    """Serve from background threads, and yield the URL. Port 0 takes any that is free.

    The store may still be empty and the topic missing. Without Kafka, the API is read-only.
    Give a `startup` to follow the wait for the first model.
    """
    access.check_address(host)
    if bool(cluster) != bool(topic):
        raise DriftrecError("Give both --brokers and --topic, or neither to serve read-only.")
    replica = Replica(blobs)
    startup = startup or Startup()
    stop = threading.Event()
    writer = KafkaWriter(cluster, topic, replica) if cluster and topic else None
    if topic:
        with suppress(UnavailableError):
            check_topic(read_manifest(blobs), topic)
    with listening(make_app(Service(replica, writer), access, startup), host, port) as url:
        jobs: list[Callable[[threading.Event], None]] = [partial(startup.watch, replica)]
        jobs += [replica.follow, writer.watch] if writer else [replica.follow]
        threads = [threading.Thread(target=job, args=[stop], daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        try:
            yield url
        finally:
            stop.set()
            for thread in threads:
                thread.join(2)  # a question to a server that is away can take longer
