"""A stand-in for Kafka that needs no installation: librdkafka's mock cluster, on loopback."""

from concurrent.futures import Future
from typing import Any

from confluent_kafka import Consumer, Producer, TopicPartition

from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster, TopicFacts

KEPT_BYTES = 5 * 2**20
"""Of each partition. Older messages are dropped in silence, so producers must be held back."""


class EmbeddedCluster(Cluster):
    """A mock Kafka cluster inside this process.

    It lives as long as this object. It has no admin API, and makes any topic that is named.
    """

    def __init__(self) -> None:
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        (broker,) = self._owner.list_topics(timeout=TIMEOUT_SECONDS).brokers.values()
        super().__init__(f"{broker.host}:{broker.port}")
        self._inquirer = self.client(Consumer, {"group.id": "driftrec-demo"}, {})

    def ask_about(self, topic: str) -> Future[Any]:
        answered: Future[Any] = Future()
        answered.set_result(None)
        return answered

    def facts(self, topic: str, asked: Future[Any] | None = None) -> TopicFacts:
        partitions = self._owner.list_topics(topic, TIMEOUT_SECONDS).topics[topic].partitions
        return TopicFacts(topic, len(partitions))

    def own_settings(self, topic: str) -> None:
        return None

    def offsets(
        self, topic: str, partitions: range, at: str | int, uncommitted: bool = False
    ) -> list[int]:
        marks = self._inquirer.get_watermark_offsets
        return [
            marks(TopicPartition(topic, n), TIMEOUT_SECONDS)[at == "latest"] for n in partitions
        ]
