"""Learning files before the topic, and finding out how the two meet."""

import hashlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch, Kind, numbers
from driftrec.events.meaning import Meanings
from driftrec.sources import open_source
from driftrec.state.history import TRACE, Matching, Overlap, has_kind, is_learned, traces_of
from driftrec.state.root import SavedState

_LOG = logging.getLogger(__name__)
_SECOND = 1000
_MINUTE = 60 * _SECOND
_DAY = 1440 * _MINUTE
_LATENESS = _DAY
"""How much older than its first events the rest of a topic is expected to be."""
_USUAL_RETENTION = 7 * _DAY
_LEAST_SAMPLE = 20
_AT_ONCE = 2**15
_LOG_SECONDS = 10.0


class HistorySource(NamedTuple):
    """What `--history` and `--items` name."""

    name: str
    items: Path | None = None


class HistoryFiles:
    """A history as one state learns it. `check_stop` is called while it reads without yielding."""

    def __init__(
        self, source: HistorySource, state: SavedState, check_stop: Callable[[], None]
    ) -> None:
        _LOG.info("Reading the history from %s.", source.name)
        self._name = source.name
        self._source = open_source(source.name, state.settings, items=source.items)
        self._history = state.history
        self._meanings = state.loop.meanings
        self._check_stop = check_stop
        self._tombstones = state.loop.tombstones
        for note in self._source.notes:
            _LOG.info("%s", note)
        self._tick, self._end = self._find_tick_and_end()

    @property
    def catalogue(self) -> Batch:
        return self._source.catalogue

    def unlearned(self) -> Iterator[Batch]:
        """The state counts each batch as learned once it is given."""
        progress = self._history.progress
        digest = hashlib.sha256()
        unchecked = progress.events
        logged_at = time.monotonic()
        for batch in self._batches():
            if unchecked:
                learned = batch[:unchecked]
                digest.update(traces_of(learned).tobytes())
                unchecked -= len(learned)
                batch = batch[len(learned) :]
                if not unchecked and digest.hexdigest() != progress.digest:
                    raise self._other_files()
            if not len(batch):
                self._check_stop()
                continue
            digest.update(traces_of(batch).tobytes())
            progress.events += len(batch)
            progress.digest = digest.hexdigest()
            yield batch
            if time.monotonic() - logged_at >= _LOG_SECONDS:
                logged_at = time.monotonic()
                counts = f"{progress.events:,} of {self._source.total:,}"
                _LOG.info("Learned %s events of the history.", counts)
        if unchecked:
            raise self._other_files()

    def finish(self, first_events: Batch) -> None:
        """Get ready for a topic whose partitions begin with these events."""
        times = numbers(first_events["timestamp"].drop_null(), 0)
        start = int(times.min()) if len(times) else self._end - _USUAL_RETENTION
        matching = Matching(self._end, self._tick)
        # A rounded time or a local date is up to half a tick off, and Kafka's timestamp is late.
        tolerant = replace(matching, slack=max(self._tick // 2, _MINUTE))
        traces = self._traces_since(start - _LATENESS - self._tick - tolerant.slack)
        shared = first_events.filter(numbers(first_events["timestamp"], self._end) < self._end)
        exactly, roughly = (_tried(traces, m, shared, self._meanings) for m in (matching, tolerant))
        asked = exactly.skipped + exactly.added
        is_off = roughly.skipped - exactly.skipped >= max(asked / 10, _LEAST_SAMPLE)
        self._history.overlap.expect(traces, tolerant if is_off else matching)
        progress = self._history.progress
        progress.is_done = True
        progress.digest = ""
        _LOG.info("Learned the history: %s events.", f"{progress.events:,}")
        if start > self._end:
            _LOG.warning(
                "There is a gap: the history ends at %s, and the topic begins at %s. Any events "
                "between the two are not learned.",
                _shown(self._end),
                _shown(start),
            )
        elif asked >= _LEAST_SAMPLE and not roughly.skipped:
            _LOG.warning(
                "The topic begins at %s and the history ends at %s, but it has none of the topic's "
                "first events. If they are there with other ids, ratings or times, they are "
                "learned twice.",
                _shown(start),
                _shown(self._end),
            )
        else:
            _LOG.info("The topic's events up to %s are skipped if it has them.", _shown(self._end))

    def _batches(self) -> Iterator[Batch]:
        for batch in self._source:
            for start in range(0, len(batch), _AT_ONCE):
                yield batch[start : start + _AT_ONCE]

    def _find_tick_and_end(self) -> tuple[int, int]:
        """A tick is at least a second, since a topic's times may be the coarser ones."""
        divisor = _DAY
        last = None
        for batch in self._batches():
            self._check_stop()
            if len(times := numbers(batch["timestamp"].drop_null(), 0)):
                divisor = int(np.gcd.reduce(times, initial=divisor))
                last = int(times[-1])
        if last is None:
            raise DriftrecError(
                f"The events of {self._name} have no times, so there is no telling where the topic "
                "takes over from them. Name their column with --set columns.timestamp=NAME."
            )
        ticks = (_DAY, 60 * _MINUTE, _MINUTE)
        tick = next((tick for tick in ticks if divisor % tick == 0), _SECOND)
        return tick, last - last % tick + tick

    def _traces_since(self, since: int) -> Array:
        traces = [np.empty(0, TRACE)]
        for batch in self._batches():
            self._check_stop()
            recent = batch.filter(numbers(batch["timestamp"], since) > since)
            if not len(recent):
                continue
            events = self._meanings.interpret(recent)
            kept = is_learned(events)
            kept[self._tombstones.covered(recent, kept)] = False
            traces.append(traces_of(events.batch)[kept])
        return np.concatenate(traces)

    def _other_files(self) -> DriftrecError:
        return DriftrecError(
            f"{self._name} does not begin with the {self._history.progress.events:,} events that "
            "this state has learned of its history. Give the same files and column settings, or "
            "use a new --state."
        )


def _tried(traces: Array, matching: Matching, events: Batch, meanings: Meanings) -> Matching:
    """The tally that this way of matching would give for these events."""
    overlap = Overlap()
    users = traces_of(events)["user"] if len(events) else traces["user"][:0]
    overlap.expect(traces[np.isin(traces["user"], users)], replace(matching))
    unknown = meanings.interpret(overlap.unknown(events, meanings))
    return replace(overlap.matching, added=int(has_kind(unknown, Kind.RATING).sum()))


def _shown(milliseconds: int) -> str:
    return str(np.datetime64(milliseconds, "ms").astype("datetime64[s]")) + "Z"
