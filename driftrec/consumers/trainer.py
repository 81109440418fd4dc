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
from driftrec.consumers.lag import watching_ends
from driftrec.consumers.partitions import ControlTopicReplacedError
from driftrec.consumers.reader import Polled, ReadOptions, TopicReader
from driftrec.consumers.recovery import recover
from driftrec.consumers.status import RetryPolicy, StoppedError, TrainerStatus
from driftrec.errors import DriftrecError, RefusedError, UnavailableError
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import Cluster
from driftrec.loop.news import News
from driftrec.loop.prequential import Loop
from driftrec.loop.report import Report, make_report
from driftrec.loop.warm_up import warm_up
from driftrec.settings import Settings
from driftrec.state.compatibility import check_topic, recorded_settings, resumed_settings
from driftrec.state.root import SavedState, StateFollower
from driftrec.store.blobs import Blobs, FencedError
from driftrec.store.format import DamagedError, Manifest
from driftrec.store.loading import read_manifest
from driftrec.store.parts import announce_restored
from driftrec.store.saving import Saver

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
    ) -> None:
        self.status = TrainerStatus()
        self.stop = threading.Event()
        """Set this to make `run` checkpoint and return."""
        self._tell = tell
        self._settings = settings
        self._cluster = cluster
        self._topic = topic
        self._blobs = blobs
        self._options = options or ReadOptions()
        self._decoder = Decoder(settings.input)
        self._retries = RetryPolicy(self.status, self.stop)

    def run(self, until_idle: bool = False) -> Report | None:
        """Returns None if it was stopped before it had the state."""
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
            while True:
                try:
                    return self._train(*self._take_over(), until_idle)
                except (FencedError, ControlTopicReplacedError) as error:
                    _LOG.warning("%s", error)
                finally:
                    if self._blobs:
                        self._blobs.release()
                self.status.loop = None
                gc.collect()  # before another copy of the state is loaded
        return None

    def _settings_for_state(self) -> Settings:
        """Raises if the store holds a state that this trainer may not go on with."""
        if not self._blobs or not (manifest := read_manifest(self._blobs)):
            return self._settings
        check_topic(self._blobs.location, manifest, self._topic)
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
            state = SavedState(self._settings)
            manifest = Manifest(topic=self._topic, settings=recorded_settings(state.settings))
            return state, Saver(blobs, state, manifest)
        check_topic(blobs.location, manifest, self._topic)
        # Other settings need a new base, since replicas read them only when they load one.
        settings = recorded_settings(state.settings)
        in_step = not follower.fell_back and settings == manifest.settings
        manifest = replace(manifest, settings=settings)
        self.status.fallbacks += follower.fell_back
        self.status.checkpointed_at = manifest.saved_at
        saver = retry("store", partial(Saver, blobs, state, manifest, in_step, follower.fallback))
        announce_restored(state)  # only now, so that the saver sees what this changes
        return state, saver

    def _train(self, state: SavedState, saver: Saver | None, until_idle: bool) -> Report:
        loop = state.loop
        settings = state.settings
        resumed_from = loop.counts.events
        missed, offsets = self._retries.retry(
            "kafka",
            lambda: recover(self._cluster, self._topic, state.offsets, self._options.skip_lost),
        )
        reader = self._retries.retry(
            "kafka",
            lambda: TopicReader(
                self._cluster, self._topic, settings, self._decoder, offsets, self._options
            ),
        )
        checkpointer = Checkpointer(
            settings.checkpoint, state, saver, reader, self.status, self._retries
        )
        watch = watching_ends(self._cluster, self._topic, self.status.ends)
        with closing(reader), closing(loop), watch:
            checkpointer.note_erasures(loop.process(missed).news.erasures)
            self.status.role = "training"
            self.status.loop = loop
            _LOG.info("Learning from %s, after %s events.", self._topic, f"{resumed_from:,}")
            started = time.perf_counter()
            self._consume(loop, reader, checkpointer, until_idle)
            if reader.watch.in_doubt and not self.stop.is_set():
                raise reader.watch.explanation()
            return make_report(loop, time.perf_counter() - started, resumed_from)

    def _consume(
        self, loop: Loop, reader: TopicReader, checkpointer: Checkpointer, until_idle: bool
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
                    with self.status.batch_seconds.time():
                        news = loop.process(polled.batch, details_checked=True).news
                    checkpointer.note_erasures(news.erasures)
                    self._tell(news)
                    self._retries.fatal = ()
                self.status.progress = polled.offsets.topics
                self._retries.note("kafka", reader.trouble)
                checkpointer.consider(polled)
                # Batches are a few large objects, so the collector's own count would take days.
                if time.monotonic() - collected_at > _COLLECT_EVERY:
                    gc.collect()
                    collected_at = time.monotonic()
        checkpointer.finish(polled)
