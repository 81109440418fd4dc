"""Partitions' unread events, and their merge into one stream in time order."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from driftrec.compute.jit import Array
from driftrec.events.batch import NO_EVENTS, Batch, joined, numbers
from driftrec.state.root import Position

_NEVER = np.iinfo(np.int64).max


@dataclass
class Run:
    """The events of consecutive messages, of which the first `taken` have been passed on."""

    batch: Batch
    offsets: Sequence[int]
    counts: Array
    taken: int = 0

    @cached_property
    def times(self) -> Array:
        """Never falling. A median of three keeps one absurd time from holding up the rest."""
        times = np.concatenate([[-_NEVER], numbers(self.batch["timestamp"], 0), [_NEVER]])
        before, own, after = times[:-2], times[1:-1], times[2:]
        medians = np.maximum(np.minimum(before, own), np.minimum(np.maximum(before, own), after))
        return np.maximum.accumulate(medians)

    @cached_property
    def bytes(self) -> int:
        return self.batch.nbytes + self.counts.nbytes

    @property
    def position(self) -> Position:
        ends = self.counts.cumsum()
        message = int(ends.searchsorted(self.taken, "right"))
        return Position(
            self.offsets[message], self.taken - int(ends[message] - self.counts[message])
        )


@dataclass
class Partition:
    """A Kafka partition as it is being read, with the events that wait for the merge."""

    topic: str
    number: int
    start: Position
    fetched: Position
    """Where the events after those in `runs` begin."""
    runs: deque[Run] = field(default_factory=deque)
    at_end: bool = False
    paused: bool = False
    silent_for: float = 0
    """Seconds of polling since it last gave a message."""
    skipped: int | None = None
    """The offset of the last record batch that could not be unpacked."""

    @property
    def position(self) -> Position:
        return self.runs[0].position if self.runs else self.fetched

    @property
    def waiting_bytes(self) -> int:
        return sum(run.bytes for run in self.runs)

    def add(self, run: Run) -> None:
        if run.offsets[0] == self.fetched.offset:
            run.taken = min(self.fetched.skip, int(run.counts[0]))
        if run.taken < len(run.batch):
            if self.runs and len(run.batch) > 2:  # what follows shows a last time to be absurd
                self.hurry(int(run.times[1]))
            self.runs.append(run)
        self.fetched = Position(run.offsets[-1] + 1)

    def hurry(self, time: int = -_NEVER) -> None:
        """Make the waiting events due by this time."""
        for run in self.runs:
            if run.times[-1] > time:
                run.times = np.minimum(run.times, time)

    def take(self, until: int) -> list[tuple[Run, slice]]:
        """Pass on the events up to this time."""
        parts = []
        while self.runs:
            run = self.runs[0]
            stop = (
                len(run.batch) if until == _NEVER else int(run.times.searchsorted(until, "right"))
            )
            if stop > run.taken:
                parts.append((run, slice(run.taken, stop)))
                run.taken = stop
            if run.taken < len(run.batch):
                break
            self.runs.popleft()
        return parts


def take_in_time_order(partitions: Iterable[Partition], awaited: list[Partition]) -> Batch:
    """The events that nothing still to come from the `awaited` partitions can precede."""
    holding = [partition for partition in partitions if partition.runs]
    if not all(partition.runs for partition in awaited):
        return NO_EVENTS
    until = _NEVER
    if len(holding) > 1:
        until = min((max(int(run.times[-1]) for run in p.runs) for p in awaited), default=_NEVER)
    taken = [parts for partition in holding if (parts := partition.take(until))]
    batch = joined([run.batch[part] for parts in taken for run, part in parts])
    if len(taken) < 2:
        return batch
    # Whatever their times say, a partition's own events stay in order.
    times = [np.concatenate([run.times[part] for run, part in parts]) for parts in taken]
    return batch.take(
        np.concatenate([np.maximum.accumulate(t) for t in times]).argsort(kind="stable")
    )
