"""Copies rejected messages to a topic of their own, with the reason and their origin."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from confluent_kafka import Message

from driftrec.errors import DriftrecError, RefusedError, UnavailableError
from driftrec.events.wire.decoder import Decoded
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import dead_letter_topic

_LOG = logging.getLogger(__name__)
_MOST_BYTES = 900_000
_MOST_PER_MESSAGE = 1000
_COPIED = ["user", "item", "rating", "type"]
_CHECK_SECONDS = 0.5
_DELIVERY_TIMEOUT_SECONDS = 300


class DeadLetters:
    """Copies rejected messages to the dead-letter topic.

    It waits for a cluster that is away, but not for one that refuses: the originals remain.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = dead_letter_topic(topic)
        self._sender: Sender | None = None
        self._topic_id = ""
        self._check_at = 0.0
        self._retry_at = 0.0

    def send(self, messages: Sequence[Message], decoded: Decoded) -> None:
        """If it raises UnavailableError, nothing was sent."""
        if not decoded.faults or time.monotonic() < self._retry_at or not (sender := self._open()):
            return
        starts = decoded.counts.cumsum() - decoded.counts
        try:
            for number, faulty in decoded.faults_by_message().items():
                message = messages[number]
                if len(faulty) == decoded.counts[number]:
                    values = [message.value()]
                else:  # the rest of the message is learned
                    events = decoded.batch.take(faulty[:_MOST_PER_MESSAGE])
                    values = list(map(_as_json, events.select(_COPIED).to_pylist()))
                for index, value in zip(faulty.tolist(), values, strict=False):
                    headers = _headers(message, decoded.faults[index], index - starts[number])
                    sender.send(self._topic, value and value[:_MOST_BYTES], headers=headers)
        except DriftrecError as error:
            self._give_up_for_now(error)

    def flush(self) -> None:
        """Raises UnavailableError while some are not acknowledged."""
        if not (sender := self._sender):
            return
        if waiting := sender.unacknowledged(wait=2):
            if self._topic_is_gone():  # as it would have been with them
                self._sender = None
                return
            raise UnavailableError(f"Kafka has yet to acknowledge {waiting:,} dead letters.")
        try:
            sender.check()
        except DriftrecError as error:
            self._give_up_for_now(error)

    def _open(self) -> Sender | None:
        if self._sender and time.monotonic() > self._check_at and self._topic_is_gone():
            self._sender = None
        if not self._sender:
            try:
                self._topic_id = self._cluster.ensure_topic(self._topic).id
            except RefusedError as error:
                self._give_up_for_now(error)
            else:
                _LOG.warning("Rejected messages go to %s.", self._topic)
                self._sender = Sender(self._cluster, _DELIVERY_TIMEOUT_SECONDS)
        return self._sender

    def _topic_is_gone(self) -> bool:
        """A producer would wait half a minute for it to come back."""
        try:
            facts = self._cluster.facts(self._topic)
        except RefusedError:
            return True
        self._check_at = time.monotonic() + _CHECK_SECONDS
        return not facts or facts.id != self._topic_id

    def _give_up_for_now(self, error: DriftrecError) -> None:
        _LOG.warning("Rejected messages are only counted for the next minute. %s", error)
        self._sender = None
        self._retry_at = time.monotonic() + 60


def _as_json(event: dict[str, Any]) -> bytes:
    if event["type"] is None:
        del event["type"]
    return msgspec.json.encode(event)


def _headers(message: Message, reason: str, index: int) -> dict[str, bytes]:
    origin = {
        "reason": reason,
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "index": index,
    }
    return {f"driftrec.{name}": str(fact).encode(errors="replace") for name, fact in origin.items()}
