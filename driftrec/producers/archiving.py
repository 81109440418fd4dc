"""Writing to the archive."""

from collections.abc import Iterable

import msgspec

from driftrec.archive import Entry
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import archive_topic

# No other setting is asked for, since managed clusters refuse many.
_COMPACTED = {"cleanup.policy": "compact"}


class ArchiveWriter:
    """Sends entries to a topic's archive, which it creates whenever it is missing."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._name = archive_topic(topic)
        self._sender = Sender(cluster, timeout_seconds=TIMEOUT_SECONDS)

    def write(self, entries: Iterable[Entry]) -> int:
        """Returns their number, once Kafka has them all."""
        self._cluster.ensure_topic(self._name, config=_COMPACTED)
        count = 0
        for entry in entries:
            self._sender.send(self._name, msgspec.json.encode(entry), key=entry.key, partition=0)
            count += 1
        self._sender.flush()
        return count
