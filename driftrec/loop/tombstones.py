"""Remembers erasures, so that a user's older events are dropped if they arrive later."""

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array, kernel
from driftrec.events.batch import Batch, numbers
from driftrec.loop.ring import DatedRing
from driftrec.tables.ids import fingerprints, one_way

TOMBSTONE = np.dtype([("digest", np.uint64), ("time", np.int64)])
_KEPT = 2**20
_NEVER = np.iinfo(np.int64).min
_UNDATED = np.iinfo(np.int64).max


def digests(ids: pa.StringArray) -> Array:
    """What a tombstone keeps of each id."""
    return one_way(fingerprints(ids))


@kernel
def _link(ring: Array, newest: Array, before: Array, start: int, stop: int) -> None:
    for number in range(start, stop):
        place = number % len(newest)
        bucket = ring[place].digest % np.uint64(len(newest))
        before[place] = newest[bucket]
        newest[bucket] = number + 1


@kernel
def _latest_times(
    ring: Array, newest: Array, before: Array, oldest: int, wanted: Array, times: Array
) -> None:
    for index, digest in enumerate(wanted):
        times[index] = _NEVER
        number = newest[digest % np.uint64(len(newest))] - 1
        while number >= oldest:
            place = number % len(newest)
            if ring[place].digest == digest:
                times[index] = max(times[index], ring[place].time)
            number = before[place] - 1


class _Index:
    """A hash index of the ring, which catches up at the cost of what was added.

    The tombstones of a bucket are chained, newest first, by their numbers plus one. A chain ends
    where the ring has been overwritten.
    """

    def __init__(self) -> None:
        self._newest = np.zeros(_KEPT, np.int64)
        self._before = np.zeros(_KEPT, np.int64)
        self._linked = 0

    def latest_times(self, ring: Array, added: int, wanted: Array) -> Array:
        """When each of these digests was last erased, or `_NEVER`."""
        oldest = added - len(ring)
        _link(ring, self._newest, self._before, max(self._linked, oldest), added)
        self._linked = added
        times = np.empty(len(wanted), np.int64)
        _latest_times(ring, self._newest, self._before, oldest, wanted, times)
        return times


class Tombstones(DatedRing):
    """A record of the last million erasures: for each, a one-way hash of the id and the time."""

    def __init__(self) -> None:
        super().__init__(TOMBSTONE, _KEPT)
        self._index: _Index | None = None

    def restored(self) -> None:
        self._index = None

    def add(self, tombstones: list[tuple[int, int]]) -> None:
        self._append(np.array(tombstones, TOMBSTONE))

    def missing(self, tombstones: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Those of them that have not been added."""
        ring = self._ring.used
        wanted = np.array(tombstones, TOMBSTONE)["digest"]
        held = set(ring[np.isin(ring["digest"], wanted)].tolist())
        return [tombstone for tombstone in tombstones if tombstone not in held]

    def covered(self, batch: Batch, among: Array, column: str = "user") -> Array:
        """The indices of events that are no newer than an erasure of their id in this column."""
        if self._progress.latest_time is None:
            return np.empty(0, int)
        times = numbers(batch["timestamp"], _UNDATED)
        if batch["arrived_by"].null_count < len(batch):
            times = np.minimum(times, numbers(batch["arrived_by"], _UNDATED))
        old = np.flatnonzero(among & (times <= self._progress.latest_time))
        if not len(old):
            return old
        erased_at = self.latest_times(batch[column].take(old))
        return old[(times[old] <= erased_at) & (erased_at != _NEVER)]

    def has(self, ids: pa.StringArray) -> Array:
        """Whether each of these ids has been erased."""
        return self.latest_times(ids) != _NEVER if len(self) else np.zeros(len(ids), np.bool_)

    def latest_times(self, ids: pa.StringArray) -> Array:
        """When each of these ids was last erased."""
        self._index = self._index or _Index()
        return self._index.latest_times(self._ring.used, self._progress.added, digests(ids))
