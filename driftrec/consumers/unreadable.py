"""Finds the way past a record batch that the Kafka client cannot unpack."""

from bisect import bisect_left
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from driftrec.errors import UnavailableError
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster
from driftrec.kafka.scan import UNREADABLE

_REQUIRED = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
}
_PREFERRED = {"fetch.wait.max.ms": 10, "max.partition.fetch.bytes": 1, "queued.min.messages": 1}


def unreadable_offsets(cluster: Cluster, failure: Any, start: int) -> range:
    """Those from `start` on that give this failure. The client tells only the batch's first."""
    topic = failure.topic()
    consumer = cluster.client(Consumer, _REQUIRED, _PREFERRED | {"group.id": f"driftrec.{topic}"})

    def is_beyond(offset: int) -> bool:
        consumer.assign([TopicPartition(topic, failure.partition(), offset)])
        message = consumer.poll(TIMEOUT_SECONDS)
        if message is None:
            raise UnavailableError(f"Kafka does not answer for offset {offset} of {topic}.")
        error = message.error()
        return not (error and error.code() in UNREADABLE and message.offset() <= failure.offset())

    with closing(consumer):
        length = 1
        while not is_beyond(start + length):
            length *= 2
        return range(
            start, bisect_left(range(start + length), True, start + length // 2, key=is_beyond)
        )
