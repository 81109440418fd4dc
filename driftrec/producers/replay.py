"""Sending events to a topic, each user's to one partition."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch
from driftrec.events.wire.arrow import BATCH_SIZE, arrow_messages
from driftrec.events.wire.records import to_json
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.tables.partitioning import homes_of

Format = Literal["arrow", "json"]


def prepare_topic(cluster: Cluster, topic: str, partitions: int, append: bool) -> int:
    """Create the topic if it is missing. Returns how many partitions it has."""
    existing = range(cluster.ensure_topic(topic, partitions).partitions)
    if not append and cluster.offsets(topic, existing, "earliest") != cluster.offsets(
        topic, existing, "latest"
    ):
        raise DriftrecError(
            f"Topic {topic} already holds events, and a second pass over the same ones flatters "
            "the error. Choose another topic, or add --append."
        )
    return len(existing)


class Replayer:
    """Sends batches to a topic as Arrow or JSON messages, each user's events to one partition."""

    def __init__(
        self,
        sender: Sender,
        topic: str,
        partitions: int,
        wire: Format,
        batch_size: int = BATCH_SIZE,
    ) -> None:
        self._sender = sender
        self._topic = topic
        self._partitions = partitions
        self._wire = wire
        self._batch_size = batch_size

    def send(self, batch: Batch) -> None:
        send = self._sender.send
        topic = self._topic
        for partition, part in self._partitioned(batch):
            if self._wire == "json":
                for user, message in zip(part["user"].to_pylist(), to_json(part), strict=True):
                    send(topic, message, key=user, partition=partition)
            else:
                for message in arrow_messages(part, self._batch_size):
                    send(topic, message, partition=partition)
        self._sender.check()

    def _partitioned(self, batch: Batch) -> Iterator[tuple[int, Batch]]:
        """Split as Java's default partitioner would, with the user as the key."""
        if self._partitions == 1:
            yield 0, batch
            return
        homes = homes_of(batch["user"], self._partitions)
        grouped = batch.take(np.argsort(homes, kind="stable"))
        start = 0
        for partition, count in enumerate(np.bincount(homes).tolist()):
            yield partition, grouped.slice(start, count)
            start += count
