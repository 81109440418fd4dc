"""Which partitions of a topic and its control topic are read, and from where."""

import logging
import re
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from driftrec.consumers.merge import Partition
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.kafka.cluster import Cluster, TopicFacts
from driftrec.kafka.topics import control_topic
from driftrec.state.root import UNREAD, Position, TopicProgress

_LOG = logging.getLogger(__name__)
_REFRESH_SECONDS = 2.0
_WAITING_BYTES = 128 * 2**20
"""About the most that is held, over all partitions, while merging."""

_NO_EPOCH = -1
_CUT_AT = re.compile(r"truncation detected.*broker end offset is (\d+)")
"""librdkafka gives this offset only in words."""

_REQUIRED = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_PREFERRED = {
    "fetch.wait.max.ms": 50,
    "fetch.queue.backoff.ms": 10,
    # The client unpacks a whole fetch at once, and gzip can make it a thousand times as large.
    "max.partition.fetch.bytes": 256 * 2**10,
}


class ControlTopicReplacedError(DriftrecError):
    """The control topic was deleted and made again, so a trainer goes back to its checkpoint."""


@dataclass(frozen=True)
class ReadOptions:
    """Where a trainer begins to read, and whether it may go past lost messages."""

    start: str | int = "earliest"
    """Where to begin without a checkpoint: `earliest`, `latest` or a time in milliseconds."""
    skip_lost: bool = False


class Assignment:
    """A consumer that has all the partitions. It joins no group: the checkpoint has the offsets."""

    def __init__(
        self, cluster: Cluster, topic: str, resume: dict[str, TopicProgress], options: ReadOptions
    ) -> None:
        self.partitions: dict[tuple[str, int], Partition] = {}
        self.topic_ids = {name: progress.id for name, progress in resume.items()}
        self._cluster = cluster
        self._topic = topic
        self._options = options
        self._epochs = {
            (name, number): epoch
            for name, progress in resume.items()
            for number, epoch in enumerate(progress.epochs)
        }
        self._questions: dict[str, Future[Any]] = {}
        self._asked_at = time.monotonic()
        for name, progress in resume.items():
            self._add(name, progress.positions)
        for name in self.topics:
            self._add(name, self._new_positions(name, cluster.facts(name)))
        self.consumer = cluster.client(Consumer, _REQUIRED, _PREFERRED | {"group.id": self._group})
        self._fetch_from(list(self.partitions.values()))

    @property
    def topics(self) -> tuple[str, ...]:
        return self._topic, control_topic(self._topic)

    @property
    def _group(self) -> str:
        return f"driftrec.{self._topic}"

    def refresh(self) -> bool:
        """Notice new partitions, a recreated topic and an absent cluster, without waiting.

        Returns whether the cluster has just answered.
        """
        if not self._questions and time.monotonic() - self._asked_at > _REFRESH_SECONDS:
            self._questions = {name: self._cluster.ask_about(name) for name in self.topics}
        if not self._questions or not all(asked.done() for asked in self._questions.values()):
            return False
        questions = self._questions
        self._questions = {}
        self._asked_at = time.monotonic()
        for name, question in questions.items():
            if positions := self._new_positions(name, self._cluster.facts(name, question)):
                with suppress(KafkaException):  # or it hears of them only every five minutes
                    self.consumer.list_topics(name, timeout=2)
                self._fetch_from(self._add(name, positions))
        return True

    def confirm_identity(self, topic: str) -> None:
        """The consumer reads on from its offset in a topic that was made again."""
        self._check_identity(topic, self._cluster.facts(topic))

    def end(self, partition: Partition) -> int:
        """The offset of the next message to be written, by what the broker last said."""
        return self.consumer.get_watermark_offsets(_named(partition), cached=True)[1]

    def epoch(self, partition: Partition) -> int:
        return self._epochs.get((partition.topic, partition.number), _NO_EPOCH)

    def note_epochs(self, messages: list[Any]) -> None:
        """Call this with all that the consumer has just given, before any of it is used."""
        if not messages:
            return
        for partition in self.partitions.values():
            if partition.fetched.skip:
                self._check_half_learned(partition, messages)
        # Unlike a message's, this epoch also covers the transaction markers that follow it.
        for at in self.consumer.position(list(map(_named, self.partitions.values()))):
            if at.leader_epoch is not None:
                self._epochs[at.topic, at.partition] = at.leader_epoch

    def bound_memory(self) -> None:
        """Pause partitions that are far ahead of the merge."""
        waiting = [(partition, partition.waiting_bytes) for partition in self.partitions.values()]
        share = _WAITING_BYTES // len(waiting)
        is_full = sum(size for _, size in waiting) > _WAITING_BYTES
        for partition, size in waiting:
            if partition.paused and size <= share // 2:
                self.consumer.resume([_named(partition)])
                partition.paused = False
                partition.silent_for = 0
            elif not partition.paused and is_full and size > share:
                self.consumer.pause([_named(partition)])
                partition.paused = True

    def handle_lost_offset(self, partition: Partition, error: str) -> None:
        topic = partition.topic
        number = partition.number
        self.confirm_identity(topic)
        first, end = (
            self._cluster.offsets(topic, range(number, number + 1), at, uncommitted=True)[0]
            for at in ("earliest", "latest")
        )
        if partition.fetched.offset < first:
            self._skip_to(partition, first, "retention has removed messages unread")
        else:
            cut = _CUT_AT.search(error)
            kept = int(cut[1]) if cut else end
            partition.fetched = partition.position  # what waits may be gone from the log
            partition.runs.clear()
            if not cut or partition.fetched > Position(kept):
                onward = max(min(partition.fetched.offset, kept), first)
                self._skip_to(partition, onward, "its log was cut")
        self.fetch_again(partition)

    def fetch_again(self, partition: Partition) -> None:
        """Go on from `partition.fetched`, which the consumer has not reached by itself."""
        partition.at_end = False
        self.consumer.incremental_unassign([_named(partition)])
        self._epochs.pop((partition.topic, partition.number), None)
        self._fetch_from([partition])

    def commit(self, progress: dict[str, TopicProgress]) -> None:
        """Tell the consumer group where we are, for lag tools. It is never read back."""
        offsets = [
            TopicPartition(topic, number, position.offset)
            for topic in progress
            for number, position in enumerate(progress[topic].positions)
            if position != UNREAD
        ]
        with suppress(KafkaException):
            self.consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        closing = threading.Thread(target=self.consumer.close, daemon=True)  # it can hang
        closing.start()
        closing.join(3)

    def _check_half_learned(self, partition: Partition, messages: list[Any]) -> None:
        """The broker vouches for what lies before an offset, but not for the message at it."""
        place = partition.topic, partition.number, partition.fetched.offset
        for message in messages:
            if (message.topic(), message.partition(), message.offset()) == place:
                if _NO_EPOCH < self.epoch(partition) < (message.leader_epoch() or 0):
                    self._skip_to(partition, partition.fetched.offset, "its log was cut")
                return

    def _skip_to(self, partition: Partition, onward: int, cause: str) -> None:
        loss = (
            f"Partition {partition.number} of {partition.topic} cannot be read on from offset "
            f"{partition.fetched.offset}: {cause}."
        )
        if not self._options.skip_lost:
            raise DriftrecError(
                f"{loss} Add --skip-lost to go on from offset {onward}, or use a new --state."
            )
        _LOG.warning("%s Going on from offset %s.", loss, onward)
        partition.fetched = Position(onward)

    def _check_identity(self, topic: str, facts: TopicFacts | None) -> None:
        if facts and self.topic_ids.setdefault(topic, facts.id) != facts.id:
            if topic != self._topic:
                raise ControlTopicReplacedError(f"Topic {topic} was made again.")
            raise DriftrecError(
                f"Topic {topic} is not the one that this state has learned from: it was recreated, "
                "or this is another cluster. Use a new --state."
            )

    def _count(self, topic: str) -> int:
        return sum(name == topic for name, _ in self.partitions)

    def _new_positions(self, topic: str, facts: TopicFacts | None) -> list[Position]:
        self._check_identity(topic, facts)
        if not facts and topic == self._topic:
            raise UnavailableError(f"There is no topic {topic} at {self._cluster.brokers}.")
        if not facts:
            for partition in self.partitions.values():
                partition.at_end |= partition.topic == topic  # nobody will say so
        if not facts or facts.partitions <= (known := self._count(topic)):
            return []
        start = self._options.start if topic == self._topic and not known else "earliest"
        offsets = self._cluster.offsets(topic, range(known, facts.partitions), start)
        return [Position(offset) for offset in offsets]

    def _add(self, topic: str, positions: list[Position]) -> list[Partition]:
        numbered = enumerate(positions, self._count(topic))
        added = [Partition(topic, number, position, position) for number, position in numbered]
        self.partitions |= {(topic, partition.number): partition for partition in added}
        return added

    def _fetch_from(self, partitions: list[Partition]) -> None:
        """Given an epoch, the client asks whether the log was cut before the offset."""
        self.consumer.incremental_assign(
            [
                TopicPartition(p.topic, p.number, p.fetched.offset, leader_epoch=self.epoch(p))
                for p in partitions
            ]
        )


def _named(partition: Partition) -> TopicPartition:
    return TopicPartition(partition.topic, partition.number)
