"""A trainer that takes whichever shard is free."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from driftrec.compute.jit import Array
from driftrec.consumers.checkpoints import Checkpointer
from driftrec.consumers.history import HistorySource
from driftrec.consumers.reader import ReadOptions
from driftrec.consumers.recovery import Recovery
from driftrec.consumers.shards import crossings
from driftrec.consumers.shards.checkpoints import ShardCheckpointer
from driftrec.consumers.shards.claims import Backlog, claim, mixed_partitions, saved_shards
from driftrec.consumers.shards.exchange import Exchange, login_letters, move_letters, open_letters
from driftrec.consumers.shards.ownership import LETTER, Ownership
from driftrec.consumers.shards.reader import ShardReader
from driftrec.consumers.trainer import Trainer
from driftrec.events.batch import Batch, numbers
from driftrec.events.validity import find_faults
from driftrec.kafka.cluster import Cluster
from driftrec.loop import moving
from driftrec.loop.news import News
from driftrec.loop.report import Report
from driftrec.queries.pooling import ShardFigures, shard_figures
from driftrec.settings import Settings
from driftrec.state.compatibility import resumed_settings
from driftrec.state.root import Offsets, SavedState
from driftrec.store.blobs import Blobs
from driftrec.store.loading import read_manifest
from driftrec.store.saving import Saver
from driftrec.store.shards import ensure_layout, new_layout, shard_stores
from driftrec.tables.partitioning import homes_of

_LOG = logging.getLogger(__name__)


class ShardTrainer(Trainer):
    """Learns one of `shards` shards, or stands by for any. Until idle, it takes them in turn."""

    def __init__(
        self,
        shards: int,
        settings: Settings,
        cluster: Cluster,
        topic: str,
        root: Blobs,
        options: ReadOptions | None = None,
        tell: Callable[[News], None] = lambda news: None,
        history: HistorySource | None = None,
    ) -> None:
        super().__init__(settings, cluster, topic, None, options, tell, history)
        self.results: dict[int, tuple[ShardFigures, Report]] = {}
        """Of each shard that it has had, when it let go of it."""
        self.status.shard_count = shards
        self._root = root
        self._layout = new_layout(topic, shards)
        self._stores = shard_stores(root, self._layout)
        self._exchange = Exchange(cluster, topic, shards)
        self._backlog: Backlog | None = None
        self._claimed: int | None = None
        self._checkpointer: ShardCheckpointer | None = None

    @property
    def _ownership(self) -> Ownership:
        assert self.status.shard is not None
        return Ownership(self.status.shard, self._layout.count)

    def _settings_for_state(self) -> Settings:
        while not (layout := ensure_layout(self._root, self._layout)):
            self._retries.pause()
        self._layout = layout
        for store in (self._stores[number] for number in saved_shards(self._stores)):
            if manifest := read_manifest(store):
                return resumed_settings(store.location, manifest, self._settings)
        return self._settings

    def _take_turn(self, until_idle: bool) -> Report:
        retry = self._retries.retry
        if until_idle:
            where = self._cluster, self._topic, self._layout.count
            self._backlog = retry("kafka", partial(Backlog, *where))
        while True:
            report = super()._take_turn(until_idle)
            if not until_idle or self.stop.is_set():
                return report
            self._claimed = retry("store", lambda: claim(self._stores, self._behind()))
            if self._claimed is None:
                return report
            self._drop_state()

    def _behind(self) -> list[int]:
        if not self._backlog:
            return []
        return self._backlog.behind(saved_shards(self._stores), self._layout.count)

    def _drop_state(self) -> None:
        self._checkpointer = None
        self.status.role = "starting"
        self.status.progress = {}
        super()._drop_state()
        self.status.shard = None

    def _take_over(self) -> tuple[SavedState, Saver | None]:
        """A spare cannot know which shard it will get, so it loads that only once it has it."""

        def claim_any() -> int | None:
            return claim(self._stores, [*self._behind(), *range(self._layout.count)])

        self._blobs = None
        number = self._claimed
        self._claimed = None
        while number is None and (number := self._retries.retry("store", claim_any)) is None:
            if self.status.role != "standby":
                _LOG.info("Every shard of %s has a trainer. Standing by.", self._root.location)
            self.status.role = "standby"
            self._retries.fatal = ()
            self._retries.pause()
        _LOG.info("Taking shard %s of %s.", number, self._layout.count)
        self.status.shard = number
        self._blobs = self._stores[number]
        if self._backlog:
            self._backlog.turns[number] += 1
        return super()._take_over()

    def _new_state(self) -> SavedState:
        """Of a seed it keeps all that was learned about items, and its own users."""
        state = super()._new_state()
        loop = state.loop
        if len(loop.users):
            others = loop.users.search(lambda users: ~self._ownership.owns(users))
            loop.forget(others, others[:0])
            loop.logins.count_repeated(loop.counts.events if self._ownership.number else 0)
        return state

    def _train(self, state: SavedState, saver: Saver | None, until_idle: bool) -> Report:
        report = super()._train(state, saver, until_idle)
        number = self._ownership.number
        self.results[number] = shard_figures(state.loop), report
        return report

    def _open_checkpointer(self, state: SavedState, saver: Saver | None) -> Checkpointer:
        usual = state, saver, self.status, self._retries
        self._checkpointer = ShardCheckpointer(self._ownership, self._look_around, *usual)
        return self._checkpointer

    def _open_reader(self, state: SavedState, offsets: Offsets) -> ShardReader:
        assert self._checkpointer
        announced = mixed_partitions(saved_shards(self._stores).values())
        reader = ShardReader(
            self._cluster,
            self._layout,
            self._ownership,
            state.settings,
            self._decoder,
            offsets,
            self._options,
            self._checkpointer.mixed,
        )
        reader.announced = announced
        return reader

    def _look_around(self, reader: ShardReader) -> None:
        """It also writes the layout again if the store has lost it."""
        self._layout = reader.layout = ensure_layout(self._root, self._layout) or self._layout
        reader.announced = mixed_partitions(saved_shards(self._stores).values())

    def _recover(self, state: SavedState) -> Recovery:
        if not self._retries.retry("kafka", lambda: self._cluster.facts(self._topic)):
            return super()._recover(state)  # the exchange takes its retention from the topic
        exchange_id = self._retries.retry("kafka", self._exchange.ensure_topic)
        writes, offsets = super()._recover(state)
        topics = dict(offsets.topics)
        name = self._exchange.name
        if name in topics and topics[name].id != exchange_id:
            _LOG.warning("%s was deleted. Any merges that it had yet to finish are lost.", name)
            del topics[name]
        return Recovery(writes, replace(offsets, topics=topics))

    def _learn(
        self, state: SavedState, batch: Batch, checkpointer: Checkpointer, is_checked: bool = False
    ) -> None:
        """A batch that `is_checked` comes from the reader, which has picked the shard's events."""
        loop = state.loop
        ownership = self._ownership
        if not is_checked and len(batch):
            events = loop.meanings.interpret(batch)
            faults = find_faults(events.batch, passed_over=events.passed_over)
            batch = batch.filter(ownership.sort(events, faults, ownership.number == 0).is_kept)
        is_letter = numbers(batch["kind"], 0) == LETTER
        own = batch.filter(~is_letter) if is_letter.any() else batch
        for part, erases in crossings.runs_of(own, loop):
            if erases:
                part = crossings.unapplied(part, loop, ownership)
                self._broadcast(crossings.passed_on(part, loop, ownership))
            elif len(logins := crossings.foreign_logins(part, loop, ownership)):
                self._send(login_letters(logins), homes_of(logins["visitor"], ownership.shards))
            super()._learn(state, part, checkpointer, is_checked)
        if is_letter.any():
            self._answer(state, batch.filter(is_letter), checkpointer)

    def _answer(self, state: SavedState, batch: Batch, checkpointer: Checkpointer) -> None:
        letters = open_letters(batch)
        news = moving.take_in(state.loop, letters.moves)
        given, more = moving.give_away(state.loop, letters.logins, letters.insists)
        news.extend(more)
        self._send(move_letters(given), homes_of(given.events["user"], self._layout.count))
        checkpointer.note_learned(news.erasures)
        self._tell(news)

    def _broadcast(self, erasures: Batch) -> None:
        others = np.delete(np.arange(self._layout.count), self._ownership.number)
        copies = erasures.take(np.tile(np.arange(len(erasures)), len(others)))
        self._send(copies, others.repeat(len(erasures)))

    def _send(self, letters: Batch, recipients: Array) -> None:
        if len(letters):
            send = partial(self._exchange.send, self._layout, letters, recipients)
            self._retries.retry("kafka", send)
