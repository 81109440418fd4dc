"""Reading one partition to its end."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from driftrec.errors import UnavailableError
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster

UNREADABLE = (KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG)

_REQUIRED = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
    "isolation.level": "read_committed",
}


class UnreadableError(UnavailableError):
    """The client cannot unpack a record batch."""


def scan(
    cluster: Cluster, topic: str, start: int = OFFSET_BEGINNING, partition: int = 0
) -> Iterator[Any]:
    """Its messages. No group is joined, or told."""
    preferred = {"group.id": topic, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    with closing(cluster.client(Consumer, _REQUIRED, preferred)) as consumer:
        consumer.assign([TopicPartition(topic, partition, start)])
        while (message := consumer.poll(TIMEOUT_SECONDS)) is not None:
            if not (error := message.error()):
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                return
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                kind = UnreadableError if error.code() in UNREADABLE else UnavailableError
                raise kind(f"Cannot read {topic}: {error.str()}.")
    raise UnavailableError(f"Cannot read {topic}: no answer.")
