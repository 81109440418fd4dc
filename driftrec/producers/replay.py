"""Sending events to a topic, each user's to one partition."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
from confluent_kafka import murmur2

from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch
from driftrec.events.wire import arrow
from driftrec.events.wire.records import to_json
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender

Format = Literal["arrow", "json"]

BATCH_SIZE = 16_384
_MOST_BYTES = 900_000
"""Brokers refuse a message over 1 MB by default."""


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


def arrow_messages(batch: Batch, batch_size: int = BATCH_SIZE) -> Iterator[bytes]:
    for start in range(0, len(batch), batch_size):
        part = batch[start : start + batch_size]
        message = arrow.encode(part)
        if len(message) <= _MOST_BYTES or len(part) == 1:
            yield message
        else:
            yield from arrow_messages(part, -(-len(part) // (1 + len(message) // _MOST_BYTES)))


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
        users = batch["user"].dictionary_encode()
        keys = users.dictionary.cast(pa.binary()).to_pylist()
        homes = np.array([murmur2(key, self._partitions) for key in keys])[users.indices.to_numpy()]
        grouped = batch.take(np.argsort(homes, kind="stable"))
        start = 0
        for partition, count in enumerate(np.bincount(homes).tolist()):
            yield partition, grouped.slice(start, count)
            start += count
