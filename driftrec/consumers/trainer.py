"""Drives the loop from Kafka, and checkpoints it with its offsets: each event is learned once."""

import gc
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial

from msgspec.structs import replace

from driftrec.compute.ahead import one_ahead
from driftrec.consumers.checkpoints import Checkpointer
from driftrec.consumers.history import HistoryFiles, HistorySource
from driftrec.consumers.lag import watching_ends
from driftrec.consumers.partitions import ControlTopicReplacedError
from driftrec.consumers.previews import first_events, unread_erasures
from driftrec.consumers.reader import Polled, ReadOptions, TopicReader
from driftrec.consumers.recovery import Recovery, recover
from driftrec.consumers.status import RetryPolicy, StoppedError, TrainerStatus
from driftrec.errors import DriftrecError, RefusedError, UnavailableError
from driftrec.events.batch import NO_EVENTS, Batch
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import Cluster
from driftrec.loop.news import News
from driftrec.loop.report import Report, make_report
from driftrec.loop.warm_up import warm_up
from driftrec.settings import Settings
from driftrec.state.compatibility import check_topic, recorded_settings, resumed_settings
from driftrec.state.root import Offsets, SavedState, StateFollower
from driftrec.state.update_plan import update_plan
from driftrec.store.blobs import Blobs, FencedError
from driftrec.store.format import DamagedError, Manifest
from driftrec.store.loading import read_manifest
from driftrec.store.parts import announce_restored
from driftrec.store.saving import Saver
from driftrec.store.shards import check_shard

__all__ = ["Trainer", "TrainerStatus"]

_LOG = logging.getLogger(__name__)
_COLLECT_EVERY = 60.0


class Trainer:
    """Learns from a topic and checkpoints to `blobs`, if any. It passes its news to `tell`."""

    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        topic: str,
        blobs: Blobs | None,
        options: ReadOptions | None = None,
        tell: Callable[[News], None] = lambda news: None,
        history: HistorySource | None = None,
    ) -> None:
        self.status = TrainerStatus()
        self.stop = threading.Event()
        """Set this to make `run` checkpoint and return."""
        self._tell = tell
        self._history = history
        self._settings = settings
        self._cluster = cluster
        self._topic = topic
        self._blobs = blobs
        self._options = options or ReadOptions()
        self._decoder = Decoder(settings.input)
        self._retries = RetryPolicy(self.status, self.stop)

    def run(self, until_idle: bool = False) -> Report | None:
        """Returns None if it was stopped before it read the topic."""
        # A login that has never worked is wrong, and a run with an end should not wait to begin.
        self._retries.fatal = (UnavailableError if until_idle else RefusedError,)
        with suppress(StoppedError):
            settings = self._retries.retry("store", self._settings_for_state)
            exists = self._retries.retry("kafka", lambda: self._cluster.facts(self._topic))
            if until_idle and not exists:
                raise DriftrecError(f"There is no topic {self._topic} at {self._cluster.brokers}.")
            warm_up(settings)
            gc.set_threshold(50_000)  # or each poll's messages set off a search of the whole heap
            sys.setswitchinterval(2e-4)  # or a thread back from a kernel waits 5 ms for the GIL
            return self._take_turn(until_idle)
        return None

    def _take_turn(self, until_idle: bool) -> Report:
        while True:
            try:
                return self._train(*self._take_over(), until_idle)
            except (FencedError, ControlTopicReplacedError) as error:
                _LOG.warning("%s", error)
            finally:
                if self._blobs:
                    self._blobs.release()
            self._drop_state()

    def _drop_state(self) -> None:
        """Before another is loaded."""
        self.status.loop = None
        self.status.history = None
        gc.collect()

    def _check(self, location: str, manifest: Manifest) -> None:
        check_topic(location, manifest, self._topic)
        check_shard(location, manifest, self.status.shard or 0, self.status.shard_count)

    def _new_state(self) -> SavedState:
        return SavedState(self._settings)

    def _open_reader(self, state: SavedState, offsets: Offsets) -> TopicReader:
        return TopicReader(
            self._cluster, self._topic, state.settings, self._decoder, offsets, self._options
        )

    def _open_checkpointer(self, state: SavedState, saver: Saver | None) -> Checkpointer:
        return Checkpointer(state, saver, self.status, self._retries)

    def _settings_for_state(self) -> Settings:
        """Raises if the store holds a state that this trainer may not go on with."""
        if not self._blobs or not (manifest := read_manifest(self._blobs)):
            return self._settings
        self._check(self._blobs.location, manifest)
        if folder := self._settings.seeding.folder:
            _LOG.info("There is a state already, so %s is not read.", folder)
        return resumed_settings(self._blobs.location, manifest, self._settings)

    def _take_over(self) -> tuple[SavedState, Saver | None]:
        """A standby follows the checkpoints, so that it has little to read when its turn comes."""
        if not (blobs := self._blobs):
            return SavedState(self._settings), None
        follower = StateFollower(blobs, settings=self._settings, announce=False)
        retry = self._retries.retry
        while not retry("store", blobs.acquire):
            if self.status.role != "standby":
                _LOG.info("Another trainer has %s. Standing by.", blobs.location)
            self.status.role = "standby"
            self._retries.fatal = ()
            with suppress(DamagedError):  # the trainer may yet mend it
                retry("store", follower.poll)
            if follower.root:
                self.status.standby_events = follower.root.loop.counts.events
            self._retries.pause()
        self.status.role = "starting"
        self.status.standby_events = None
        try:
            retry("store", follower.poll)
        except DamagedError:
            if not follower.root:
                raise
            _LOG.error("Both manifests are damaged. Going on with the standby's copy.")
        state = follower.root
        manifest = follower.manifest
        if not state or not manifest:
            state = self._new_state()
            manifest = Manifest(topic=self._topic, settings=recorded_settings(state.settings))
            new = partial(Saver, blobs, state, manifest, plan=update_plan(state))
            return state, retry("store", new)
        self._check(blobs.location, manifest)
        # Other settings need a new base, since replicas read them only when they load one.
        settings = recorded_settings(state.settings)
        in_step = not follower.fell_back and settings == manifest.settings
        manifest = replace(manifest, settings=settings)
        self.status.fallbacks += follower.fell_back
        self.status.checkpointed_at = manifest.saved_at
        plan = update_plan(state)
        resumed = partial(Saver, blobs, state, manifest, in_step, follower.fallback, plan)
        saver = retry("store", resumed)
        announce_restored(state)  # only now, so that the saver sees what this changes
        return state, saver

    def _train(self, state: SavedState, saver: Saver | None, until_idle: bool) -> Report:
        loop = state.loop
        resumed_from = loop.counts.events
        checkpointer = self._open_checkpointer(state, saver)
        with closing(loop):
            history_seconds = 0.0
            if source := self._history_to_learn(state):
                began = time.perf_counter()
                self._learn_history(source, state, checkpointer)
                history_seconds = time.perf_counter() - began
            missed, offsets = self._recover(state)
            reader = self._retries.retry("kafka", partial(self._open_reader, state, offsets))
            checkpointer.reader = reader
            topics = reader.assignment.topics
            with closing(reader), watching_ends(self._cluster, topics, self.status.ends):
                self._learn(state, missed, checkpointer)
                self._show(state)
                _LOG.info(
                    "Learning from %s, after %s events.", self._topic, f"{loop.counts.events:,}"
                )
                started = time.perf_counter() - history_seconds
                self._consume(state, reader, checkpointer, until_idle)
                if reader.watch.in_doubt and not self.stop.is_set():
                    raise reader.watch.explanation()
                return make_report(loop, time.perf_counter() - started, resumed_from)

    def _show(self, state: SavedState) -> None:
        self.status.role = "training"
        self.status.loop = state.loop
        self.status.history = state.history

    def _recover(self, state: SavedState) -> Recovery:
        # What leaves the control topic during a history is not lost: nothing was read before it.
        skip_lost = self._options.skip_lost or self._topic not in state.offsets.topics
        return self._retries.retry(
            "kafka", lambda: recover(self._cluster, self._topic, state.offsets, skip_lost)
        )

    def _history_to_learn(self, state: SavedState) -> HistorySource | None:
        progress = state.history.progress
        if progress.is_done or self._topic in state.offsets.topics:
            if self._history and progress.is_done:
                _LOG.info("The state has its history, so %s is not read.", self._history.name)
            elif self._history:
                _LOG.warning(
                    "The state began with the topic, so %s is not read. That takes a new --state.",
                    self._history.name,
                )
            return None
        if progress.has_begun and not self._history:
            raise DriftrecError(
                f"This state has learned only {progress.events:,} events of its history. Give the "
                "same --history again, or use a new --state."
            )
        return self._history

    def _learn_history(
        self, source: HistorySource, state: SavedState, checkpointer: Checkpointer
    ) -> None:
        """The topic's offsets are chosen only afterwards, since retention goes on meanwhile."""
        retry = self._retries.retry
        where = self._cluster, self._topic
        files = HistoryFiles(source, state, self._retries.check_stop)
        missed, offsets = self._recover(state)
        if not state.history.progress.has_begun:
            self._learn(state, files.catalogue, checkpointer)
        self._learn(state, missed, checkpointer)
        erasures = partial(unread_erasures, *where, self._decoder, self._retries.check_stop)
        if unread := state.loop.tombstones.missing(retry("kafka", erasures)):
            state.loop.erase_again(unread)
            checkpointer.note_learned(unread if state.history.progress.events else [])
        state.history.progress.has_begun = True
        self._show(state)
        polled = Polled(NO_EVENTS, offsets, caught_up=False)
        try:
            for batch in files.unlearned():
                self._learn(state, batch, checkpointer)
                checkpointer.consider(polled._replace(batch=batch))
                self._retries.check_stop()
            files.finish(
                retry("kafka", partial(first_events, *where, self._options.start, self._decoder))
            )
        except StoppedError:
            checkpointer.finish(polled)
            raise
        checkpointer.save_now(polled)

    def _learn(
        self, state: SavedState, batch: Batch, checkpointer: Checkpointer, is_checked: bool = False
    ) -> None:
        if not len(batch):
            return
        loop = state.loop
        with self.status.batch_seconds.time():
            for part in state.history.overlap.unknown_parts(batch, loop.meanings, loop.logins):
                news = loop.process(part, details_checked=is_checked).news
                checkpointer.note_learned(news.erasures)
                self._tell(news)

    def _consume(
        self, state: SavedState, reader: TopicReader, checkpointer: Checkpointer, until_idle: bool
    ) -> None:
        def polls() -> Iterator[Polled]:
            yield (polled := reader.without_polling())  # so that `--start latest` is saved at once
            while not self.stop.is_set() and not (until_idle and polled.caught_up):
                yield (polled := reader.poll())

        collected_at = time.monotonic()
        self._retries.fatal = (RefusedError,) if self._retries.fatal else ()
        # Decoding small messages holds the GIL, and would only starve the loop of it.
        with closing(one_ahead(polls(), lambda _: reader.has_large_messages)) as fetched:
            for polled in fetched:
                if len(polled.batch):
                    self._learn(state, polled.batch, checkpointer, is_checked=True)
                    self._retries.fatal = ()
                self.status.progress = polled.offsets.topics
                self._retries.note("kafka", reader.trouble)
                checkpointer.consider(polled)
                # Batches are a few large objects, so the collector's own count would take days.
                if time.monotonic() - collected_at > _COLLECT_EVERY:
                    gc.collect()
                    collected_at = time.monotonic()
        checkpointer.finish(polled)
