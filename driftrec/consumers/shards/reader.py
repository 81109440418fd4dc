"""A shard reads its own partitions, and any that turn out to hold other shards' users."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from driftrec.consumers.merge import Partition
from driftrec.consumers.partitions import Assignment, ReadOptions
from driftrec.consumers.previews import events_from
from driftrec.consumers.reader import Polled, TopicReader
from driftrec.consumers.shards.exchange import as_letters
from driftrec.consumers.shards.ownership import Ownership, mark_foreign, without_foreign
from driftrec.events.batch import Batch
from driftrec.events.validity import mark_bad_details
from driftrec.events.wire.decoder import Decoded, Decoder
from driftrec.kafka.cluster import Cluster, TopicFacts
from driftrec.kafka.topics import exchange_topic
from driftrec.settings import Settings
from driftrec.state.root import UNREAD, Offsets, Position
from driftrec.store.format import Layout
from driftrec.tables.partitioning import homes_of

_LOG = logging.getLogger(__name__)
_PREVIEWED_PARTITIONS = 4


class ShardAssignment(Assignment):
    """An assignment in which the partitions of other shards are `UNREAD` until they are opened."""

    def __init__(self, ownership: Ownership, decoder: Decoder, *arguments: Any) -> None:
        self._ownership = ownership
        self._decoder = decoder
        super().__init__(*arguments)

    @property
    def topics(self) -> tuple[str, ...]:
        return *super().topics, self._exchange

    @property
    def _exchange(self) -> str:
        return exchange_topic(self._topic, self._ownership.shards)

    @property
    def _group(self) -> str:
        return f"{super()._group}.shard-{self._ownership.number}"

    def open(self, number: int, offset: int) -> None:
        """Read this partition of the topic too, unless it is read already."""
        partition = self.partitions.get((self._topic, number))
        if partition and partition.fetched == UNREAD:
            _LOG.info("Reading partition %s too, from offset %s.", number, offset)
            partition.start = partition.fetched = Position(offset)
            partition.at_end = False
            partition.silent_for = 0
            self._fetch_from([partition])

    def end(self, partition: Partition) -> int:
        return UNREAD.offset if partition.fetched == UNREAD else super().end(partition)

    def _new_positions(self, topic: str, facts: TopicFacts | None) -> list[Position]:
        positions = dict(enumerate(super()._new_positions(topic, facts), self._count(topic)))
        is_split = topic == self._exchange or (topic == self._topic and self._is_keyed(positions))
        is_home = self._ownership.is_home_of
        return [at if is_home(n) or not is_split else UNREAD for n, at in positions.items()]

    def _is_keyed(self, positions: Mapping[int, Position]) -> bool:
        """By a look at the first events. If it errs, a partition's own shard says so later."""
        if not positions:
            return False
        shards = self._ownership.shards
        if (count := max(positions) + 1) % shards:
            cause = f"its number of partitions, {count}, is no multiple of {shards}"
        elif any(self._has_strays(*each) for each in [*positions.items()][:_PREVIEWED_PARTITIONS]):
            cause = "it is not keyed by user with Kafka's default partitioner"
        else:
            return True
        _LOG.info("Every shard reads all of %s, since %s.", self._topic, cause)
        return False

    def _has_strays(self, number: int, start: Position) -> bool:
        events = events_from(self._cluster, self._topic, number, start.offset, self._decoder)
        shards = self._ownership.shards
        return bool((homes_of(events["user"], shards) != number % shards).any())

    def _fetch_from(self, partitions: list[Partition]) -> None:
        for partition in partitions:
            partition.at_end |= partition.fetched == UNREAD
        if read := [partition for partition in partitions if partition.fetched != UNREAD]:
            super()._fetch_from(read)


class ShardReader(TopicReader):
    """Gives the events of one shard, and the letters that the others have sent it."""

    assignment: ShardAssignment

    def __init__(
        self,
        cluster: Cluster,
        layout: Layout,
        ownership: Ownership,
        settings: Settings,
        decoder: Decoder,
        resume: Offsets,
        options: ReadOptions,
        mixed: Mapping[int, int],
    ) -> None:
        self.layout = layout
        self.mixed = mixed
        """Partitions that all shards must read, with the offset from which. Its own are added."""
        self.announced: Mapping[int, int] = {}
        """The same, as other shards have found them. Another thread may replace either."""
        self._ownership = ownership
        self._exchange = exchange_topic(layout.topic, layout.count)
        assign = partial(ShardAssignment, ownership, decoder)
        super().__init__(cluster, layout.topic, settings, decoder, resume, options, assign)

    def poll(self) -> Polled:
        for number, offset in self.announced.items():
            self.assignment.open(number, offset)
        polled = super().poll()
        return polled._replace(batch=without_foreign(polled.batch))

    def without_polling(self) -> Polled:
        polled = super().without_polling()
        positions = dict(enumerate(polled.offsets.topics[self._topic].positions))
        has_all = all(positions.get(number, UNREAD) != UNREAD for number in self.announced)
        return polled._replace(caught_up=polled.caught_up and has_all)

    def _screened(self, partition: Partition, messages: list[Any], decoded: Decoded) -> Batch:
        if partition.topic == self._exchange:
            return as_letters(messages, decoded, self.layout.id)
        is_home = self._ownership.is_home_of(partition.number)
        if is_home:
            self.dead_letters.send(messages, decoded)
        is_kept, is_stray = self._ownership.sort(decoded.interpreted, decoded.faults, is_home)
        is_watched = is_home and partition.topic == self._topic
        if is_watched and partition.number not in self.mixed and is_stray.any():
            self._note_mixed(partition.number, messages[decoded.owners[np.argmax(is_stray)]])
        return mark_foreign(mark_bad_details(decoded.batch, decoded.faults), is_kept)

    def _note_mixed(self, number: int, first: Any) -> None:
        self.mixed = {**self.mixed, number: first.offset()}
        unread = (p for p in self._partitions.values() if p.fetched == UNREAD)
        if any(partition.topic == self._topic for partition in unread):  # or it has said so
            _LOG.warning(
                "Partition %s of %s is not keyed by user: offset %s concerns another shard. Every "
                "shard reads it from there on.",
                number,
                self._topic,
                first.offset(),
            )
