"""Reads a topic and its control topic from known positions, as one stream of events."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaError, Message

from driftrec.compute.jit import Array
from driftrec.consumers.dead_letters import DeadLetters
from driftrec.consumers.horizons import Horizons
from driftrec.consumers.merge import Partition, Run, take_in_time_order
from driftrec.consumers.partitions import Assignment, ReadOptions
from driftrec.consumers.rejects import RejectWatch, place_of
from driftrec.consumers.unreadable import unreadable_offsets
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.events.batch import NO_EVENTS, Batch, Kind, numbers, with_column
from driftrec.events.validity import mark_bad_details
from driftrec.events.wire.decoder import Decoded, Decoder, Unreadable
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.scan import UNREADABLE
from driftrec.kafka.topics import control_topic
from driftrec.settings import Settings
from driftrec.state.root import Offsets, Position, TopicProgress

__all__ = ["Polled", "ReadOptions", "TopicReader", "with_times"]

_LOG = logging.getLogger(__name__)
_EVENTS_PER_POLL = 262_144
_MOST_MESSAGES = 32_768
_SILENCE_SECONDS = 15.0
"""After this long, a partition that says nothing stops holding up the others."""

_FATAL = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError._NOT_IMPLEMENTED)


class Polled(NamedTuple):
    """What one poll of a topic gave, and where that leaves the reader."""

    batch: Batch
    """The next events, with bad item details marked. There may be none."""
    offsets: Offsets
    """Just after them."""
    caught_up: bool
    has_waited: bool = False
    """Whether the poll found nothing at first. Under steady traffic no end is ever reported."""


class TopicReader:
    """Reads all partitions of a topic and its control topic as one stream in time order."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        settings: Settings,
        decoder: Decoder,
        resume: Offsets,
        options: ReadOptions,
        assign: Callable[..., Assignment] = Assignment,
    ) -> None:
        self.trouble: UnavailableError | None = None
        """Why Kafka or the Schema Registry cannot be reached, while that is so."""
        self.assignment = assign(cluster, topic, resume.topics, options)
        self.dead_letters = DeadLetters(cluster, topic)
        self._horizons = Horizons(cluster, topic, resume.horizons)
        self._mappings = resume.proven_mapping, settings.input.mapping
        is_proven = resume.proven_mapping == settings.input.mapping
        self.watch = RejectWatch(settings, decoder, is_proven)
        self._cluster = cluster
        self._topic = topic
        self._control = control_topic(topic)
        self._decoder = decoder
        self._partitions = self.assignment.partitions
        self._unhandled: deque[Callable[[], bool | None]] = deque()
        """Each stays until it has worked. One that returns True has more to do at the next poll."""
        self._in_backlog = set(self._partitions)
        """Those that have not been at their end since the start."""
        self._messages_per_poll = 2
        self._events_per_message = 1
        self._is_behind = False
        self._has_waited = False

    @property
    def has_large_messages(self) -> bool:
        return self._events_per_message > 100

    def poll(self) -> Polled:
        began = time.monotonic()
        self._has_waited = False
        try:
            answered = self.assignment.refresh()
            if not self._unhandled:
                self._fetch()
            while self._unhandled and not self._unhandled[0]():
                self._unhandled.popleft()
            if answered:
                self.trouble = None
        except UnavailableError as error:
            self.trouble = error
            time.sleep(0.2)
        for partition in self._partitions.values():
            partition.silent_for += 0 if self.trouble else time.monotonic() - began
        batch = self._merged()
        if not self.watch.in_doubt:  # or the message that ends the doubt could never come
            self.assignment.bound_memory()
        return self.without_polling()._replace(batch=batch, has_waited=self._has_waited)

    def without_polling(self) -> Polled:
        progress = {name: TopicProgress(id_) for name, id_ in self.assignment.topic_ids.items()}
        caught_up = not self._unhandled
        for partition in self._partitions.values():
            is_held = self._is_held(partition)
            position = partition.start if is_held else partition.position
            progress[partition.topic].positions.append(position)
            progress[partition.topic].epochs.append(self.assignment.epoch(partition))
            caught_up &= partition.at_end and (is_held or not partition.runs)
        horizons = self._horizons.ahead_of(progress[self._topic].positions)
        offsets = Offsets(progress, self._mappings[self.watch.proven], horizons)
        return Polled(NO_EVENTS, offsets, caught_up)

    def close(self) -> None:
        self.assignment.close()

    def _is_held(self, partition: Partition) -> bool:
        """With the settings put right, its messages can then still be learned."""
        return self.watch.in_doubt and partition.topic == self._topic

    def _is_live(self, partition: Partition) -> bool:
        return (partition.topic, partition.number) not in self._in_backlog

    def _merged(self) -> Batch:
        partitions = self._partitions.values()
        at_end = all(p.at_end for p in partitions if p.topic == self._topic)
        self.watch.check(at_end)
        if self.watch.in_doubt and not at_end:
            return NO_EVENTS
        free = [p for p in partitions if not self._is_held(p)]
        return take_in_time_order(free, list(filter(self._has_more, free)))

    def _has_more(self, partition: Partition) -> bool:
        if partition.at_end:  # that may be old news, if its new messages are queued behind others'
            return self._is_behind and self.assignment.end(partition) > partition.fetched.offset
        return bool(partition.runs) or partition.silent_for < _SILENCE_SECONDS

    def _fetch(self) -> None:
        # The first message is awaited on its own, so that a quiet topic is not learned late.
        consume = self.assignment.consumer.consume
        messages = consume(self._messages_per_poll, 0)
        self._has_waited = not messages
        messages = messages or consume(1, 0.05)
        self._is_behind = len(messages) == self._messages_per_poll
        self.assignment.note_epochs(messages)
        errors = list(filter(Message.error, messages))
        if errors:
            messages = [message for message in messages if not message.error()]
        for key, run in self._grouped(messages).items():
            self._partitions[key].at_end = False
            self._unhandled.append(partial(self._decode, self._partitions[key], run))
        self._unhandled += [partial(self._on_error, message) for message in errors]

    def _grouped(self, messages: list[Any]) -> dict[Any, list[Any]]:
        if messages and len(self._partitions) == 1:  # each pass over small messages counts
            return dict.fromkeys(self._partitions, messages)
        groups: dict[Any, list[Any]] = {}
        for topic, in_topic in groupby(messages, Message.topic):
            is_split = (topic, 1) in self._partitions
            for number, run in (
                groupby(in_topic, Message.partition) if is_split else [(0, in_topic)]
            ):
                groups.setdefault((topic, number), []).extend(run)
        return groups

    def _on_error(self, message: Any) -> None:
        error = message.error()
        key = (message.topic(), message.partition())
        if error.code() == KafkaError._PARTITION_EOF:
            # The end can lie past transaction markers, which retention may remove like messages.
            partition = self._partitions[key]
            if message.offset() >= partition.fetched.offset:
                partition.at_end = True
                partition.fetched = Position(message.offset())
                self._in_backlog.discard(key)
        elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE):
            self.assignment.handle_lost_offset(self._partitions[key], error.str())
        elif error.code() in UNREADABLE and key in self._partitions:
            self._skip_unreadable(self._partitions[key], message)
        elif error.fatal() or error.code() in _FATAL:
            raise DriftrecError(f"Kafka cannot be read: {error.str()}")
        else:
            _LOG.warning("Kafka: %s", error.str())

    def _skip_unreadable(self, partition: Partition, failure: Any) -> None:
        """The client would ask for the same batch for ever. It counts as one rejected message."""
        if failure.offset() == partition.skipped:
            return
        start = max(failure.offset(), partition.fetched.offset)
        if not (offsets := unreadable_offsets(self._cluster, failure, start)):
            return
        reason = (
            f"offsets {offsets[0]} to {offsets[-1]} cannot be unpacked: {failure.error().str()}"
        )
        decoded = self._decoder.assemble([Unreadable(reason, is_beyond_settings=True)])
        self._add(partition, [failure], decoded, [offsets[-1]])
        _LOG.warning("In partition %s of %s, %s.", partition.number, partition.topic, reason)
        partition.skipped = failure.offset()
        self.assignment.fetch_again(partition)

    def _decode(self, partition: Partition, waiting: list[Any]) -> bool:
        """Takes messages from the start of `waiting`. Returns whether some are left."""
        if partition.topic != self._topic:
            self.assignment.confirm_identity(partition.topic)
        try:
            decoded = self._decoder.decode(list(map(Message.value, waiting)), waiting)
        except UnavailableError as error:
            raise type(error)(f"{error} It is needed for {place_of(waiting[0])}.") from None
        messages = waiting[: len(decoded.counts)]
        offsets: Sequence[Any] = range(messages[0].offset(), messages[-1].offset() + 1)
        if len(offsets) != len(messages):
            offsets = list(map(Message.offset, messages))
        self._add(partition, messages, decoded, offsets)
        del waiting[: len(messages)]
        return bool(waiting)

    def _add(
        self, partition: Partition, messages: list[Any], decoded: Decoded, offsets: Sequence[int]
    ) -> None:
        batch = self._screened(partition, messages, decoded)
        batch = with_times(batch, messages, decoded.counts)
        run = Run(batch, offsets, decoded.counts)
        if partition.topic == self._topic:
            self._horizons.date_back(run, partition.number)
        elif partition.topic == self._control:
            self._horizons.note(run, messages, self._partitions.values(), self.assignment.topic_ids)
        partition.add(run)
        partition.silent_for = 0
        partition.at_end |= offsets[-1] + 1 == self.assignment.end(partition)
        if partition.topic == self._topic:
            self.watch.take(messages, decoded)
            self._events_per_message = max(len(batch) // len(messages), 1)
        elif partition.topic == self._control and self._is_live(partition) and _erases(batch):
            partition.hurry()  # an erasure does not wait for a backlog
        fitting = max(_EVENTS_PER_POLL // self._events_per_message, 1)
        self._messages_per_poll = min(fitting, 4 * self._messages_per_poll, _MOST_MESSAGES)

    def _screened(self, partition: Partition, messages: list[Any], decoded: Decoded) -> Batch:
        """The events, once the rejected ones have been seen to."""
        self.dead_letters.send(messages, decoded)
        return mark_bad_details(decoded.batch, decoded.faults)


def with_times(batch: Batch, messages: Sequence[Any], counts: Array) -> Batch:
    """An event without a time takes that of its message. Each message gave `counts` of them."""
    if not batch["timestamp"].null_count:
        return batch
    written = np.repeat([message.timestamp()[1] for message in messages], counts)
    stand_ins = pa.array(written, batch["timestamp"].type, mask=written < 0)  # -1 is none
    return with_column(batch, "timestamp", batch["timestamp"].fill_null(stand_ins))


def _erases(batch: Batch) -> bool:
    return bool((numbers(batch["kind"], 0) == Kind.ERASE).any())
