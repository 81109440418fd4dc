"""Copies rejected messages to a topic of their own, with the reason and their origin."""

import logging
import time
from collections.abc import Sequence

import msgspec
import numpy as np
from confluent_kafka import Message

from driftrec.errors import DriftrecError, RefusedError, UnavailableError
from driftrec.events.wire.decoder import Decoded
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import dead_letter_topic

_LOG = logging.getLogger(__name__)
_MOST_BYTES = 900_000
_DELIVERY_TIMEOUT_SECONDS = 300


class DeadLetters:
    """Copies rejected messages to the dead-letter topic.

    It waits for a cluster that is away, but not for one that refuses: the originals remain.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = dead_letter_topic(topic)
        self._sender: Sender | None = None
        self._retry_at = 0.0

    def send(self, messages: Sequence[Message], decoded: Decoded) -> None:
        """If it raises UnavailableError, nothing was sent."""
        if not decoded.faults or time.monotonic() < self._retry_at or not (sender := self._open()):
            return
        ends = np.cumsum(decoded.counts)
        try:
            for index, reason in sorted(decoded.faults.items()):
                number = int(ends.searchsorted(index, "right"))
                message = messages[number]
                value = message.value()
                if decoded.counts[number] > 1:  # the rest of the batch is learned
                    event = decoded.batch.select(["user", "item", "rating"])[index : index + 1]
                    value = msgspec.json.encode(event.to_pylist()[0])
                origin = {
                    "reason": reason,
                    "topic": message.topic(),
                    "partition": message.partition(),
                    "offset": message.offset(),
                    "index": index - ends[number] + decoded.counts[number],
                }
                headers = {f"driftrec.{name}": str(fact) for name, fact in origin.items()}
                sender.send(self._topic, value and value[:_MOST_BYTES], headers=headers)
        except DriftrecError as error:
            self._give_up_for_now(error)

    def flush(self) -> None:
        """Raises UnavailableError while some are not acknowledged."""
        if sender := self._sender:
            if waiting := sender.unacknowledged(wait=2):
                raise UnavailableError(f"Kafka has yet to acknowledge {waiting:,} dead letters.")
            try:
                sender.check()
            except DriftrecError as error:
                self._give_up_for_now(error)

    def _open(self) -> Sender | None:
        if not self._sender:
            try:
                self._cluster.ensure_topic(self._topic)
            except RefusedError as error:
                self._give_up_for_now(error)
            else:
                _LOG.warning("Rejected messages go to %s.", self._topic)
                self._sender = Sender(self._cluster, _DELIVERY_TIMEOUT_SECONDS)
        return self._sender

    def _give_up_for_now(self, error: DriftrecError) -> None:
        _LOG.warning("Rejected messages are only counted for the next minute. %s", error)
        self._sender = None
        self._retry_at = time.monotonic() + 60
