"""A producer that waits when it is full, and fails unless every message was acknowledged."""

from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from driftrec.errors import UnavailableError
from driftrec.kafka.cluster import Cluster, describe


class Sender:
    """A Kafka producer that waits when its queue is full, and raises if a message is lost."""

    def __init__(
        self, cluster: Cluster, timeout_seconds: float = 60, transactional_id: str | None = None
    ) -> None:
        self._failures = 0
        self._first_failure = ""
        required: dict[str, Any] = {
            "on_delivery": self._note_failure,
            "delivery.report.only.error": True,
        }
        if transactional_id:
            required["transactional.id"] = transactional_id
        preferred = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.timeout.ms": int(1000 * timeout_seconds),
            "queue.buffering.max.kbytes": 65_536,
        }
        self._producer = cluster.client(Producer, required, preferred)

    def send(self, topic: str, value: bytes | None, **details: Any) -> None:
        """`details` are those of `Producer.produce`: a key, a partition, headers."""
        while True:
            try:
                return self._producer.produce(topic, value, **details)
            except BufferError:
                self.check(wait=0.02)
            except KafkaException as error:
                raise UnavailableError(f"Cannot send to {topic}: {describe(error)}") from None

    def check(self, wait: float = 0) -> None:
        """Raise if a message is known to have failed since the last check."""
        self._producer.poll(wait)
        if failures := self._failures:
            self._failures = 0
            raise UnavailableError(
                f"Kafka did not acknowledge {failures:,} or more messages: {self._first_failure}"
            )

    def unacknowledged(self, wait: float) -> int:
        """How many messages are still under way after waiting this many seconds for them."""
        return self._producer.flush(wait)

    def flush(self) -> None:
        """Wait for every acknowledgement."""
        while self.unacknowledged(0.2):  # in steps, so that Ctrl-C is heard
            pass
        self.check()

    def _note_failure(self, error: KafkaError | None, message: Message) -> None:
        if error:
            if not self._failures:
                self._first_failure = error.str()
            self._failures += 1
