"""A producer that waits when it is full, and fails unless every message was acknowledged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from driftrec.errors import RefusedError, UnavailableError
from driftrec.kafka.cluster import Cluster

_FORBIDDEN = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)


class Sender:
    """A Kafka producer that waits when its queue is full, and raises if a message is lost.

    It can be used again after a failure, unless it is transactional. A missing permission is a
    RefusedError, and any other failure an UnavailableError.
    """

    def __init__(
        self, cluster: Cluster, timeout_seconds: float = 60, transactional_id: str | None = None
    ) -> None:
        self._cluster = cluster
        self._required: dict[str, Any] = {
            "on_delivery": self._note_delivery,
            "delivery.report.only.error": True,
        }
        if transactional_id:
            self._required["transactional.id"] = transactional_id
        self._preferred = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.timeout.ms": int(1000 * timeout_seconds),
            "queue.buffering.max.kbytes": 65_536,
        }
        self._failure: KafkaError | None = None
        """The first since the last check."""
        self._has_failed = False
        self._is_dead = False
        self._producer = cluster.client(Producer, self._required, self._preferred)

    def send(self, topic: str, value: bytes | None, **details: Any) -> None:
        """`details` are those of `Producer.produce`: a key, a partition, headers."""
        if self._has_failed:
            self._renew()
        while True:
            try:
                return self._producer.produce(topic, value, **details)
            except BufferError:
                self.check(wait=0.02)
            except KafkaException as error:
                self._has_failed = True
                self.check()  # an earlier failure is the cause, and must not fall on a later send
                raise _explained(f"Cannot send to {topic}", error.args[0]) from None

    def check(self, wait: float = 0) -> None:
        """Raise if a message is known to have failed since the last check."""
        with self._noting_fatal_errors():
            self._producer.poll(wait)
        if failure := self._failure:
            self._failure = None
            raise _explained("Kafka did not acknowledge all messages", failure)

    def unacknowledged(self, wait: float) -> int:
        """How many messages are still under way after waiting this many seconds for them.

        It never raises: `check` tells of those that failed.
        """
        with self._noting_fatal_errors():
            return self._producer.flush(wait)
        return 0

    def flush(self) -> None:
        """Wait for every acknowledgement."""
        while self.unacknowledged(0.2):  # in steps, so that Ctrl-C is heard
            pass
        self.check()

    def _renew(self) -> None:
        """A fatal error ends a producer, and it remembers a topic's refusal for minutes."""
        if "transactional.id" in self._required:  # a new one would fence off its successor
            return
        if self._is_dead or not self.unacknowledged(0):
            self._producer = self._cluster.client(Producer, self._required, self._preferred)
            self._has_failed = False
            self._is_dead = False

    @contextmanager
    def _noting_fatal_errors(self) -> Iterator[None]:
        try:
            yield
        except (KafkaException, SystemError) as error:
            # The client wraps its exception in a SystemError for each callback that follows it.
            cause: BaseException | None = error
            while isinstance(cause, SystemError):
                cause = cause.__cause__
            if isinstance(cause, KafkaException):
                self._failure = cause.args[0]
            elif cause:
                raise
            else:  # a log line at the same moment makes the client lose its exception
                self._failure = self._failure or KafkaError(KafkaError._FATAL)
            self._has_failed = True
            self._is_dead = True

    def _note_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error:
            self._failure = self._failure or error
            self._has_failed = True


def _explained(what: str, error: KafkaError) -> UnavailableError:
    if error.code() in _FORBIDDEN:
        return RefusedError(f"{what}: the login lacks Write on the topic ({error.str()}).")
    return UnavailableError(f"{what}: {error.str()}.")
