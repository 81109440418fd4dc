"""Remembers erasures, so that a user's older events are dropped if they arrive later."""

from dataclasses import dataclass

import numpy as np

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, numbers
from driftrec.tables.ids import fingerprints
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_TOMBSTONE = np.dtype([("fingerprint", np.uint64), ("time", np.int64)])
_KEPT = 2**20


@dataclass
class _Progress:
    added: int = 0
    latest_time: int | None = None


class Tombstones(Stateful):
    """A record of the last million erasures: for each, a hash of the id and the time."""

    _ring: Rows = stored("ring")
    _progress: _Progress = stored("progress")

    def __init__(self) -> None:
        self._ring = Rows(_TOMBSTONE)
        self._progress = _Progress()
        self._sorted: tuple[Array, Array] | None = None

    def restored(self) -> None:
        self._sorted = None

    def __len__(self) -> int:
        return self._ring.size

    def add(self, tombstones: list[tuple[int, int]]) -> None:
        progress = self._progress
        for tombstone in tombstones:
            self._ring.grow(min(progress.added + 1, _KEPT))
            self._ring.put(progress.added % _KEPT, np.array(tombstone, _TOMBSTONE))
            progress.added += 1
            _, time = tombstone
            if progress.latest_time is None or time > progress.latest_time:
                progress.latest_time = time
        self._sorted = None

    def missing(self, tombstones: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Those of them that have not been added."""
        ring = self._ring.used
        wanted = np.array(tombstones, _TOMBSTONE)["fingerprint"]
        held = set(ring[np.isin(ring["fingerprint"], wanted)].tolist())
        return [tombstone for tombstone in tombstones if tombstone not in held]

    def covered(self, batch: Batch, among: Array) -> Array:
        """The indices of events that are no newer than an erasure of their user."""
        if self._progress.latest_time is None:
            return np.empty(0, int)
        times = numbers(batch["timestamp"], np.iinfo(np.int64).max)
        old = np.flatnonzero(among & (times <= self._progress.latest_time))
        if not len(old):
            return old
        if self._sorted is None:
            ring = self._ring.used
            order = np.lexsort((ring["time"], ring["fingerprint"]))
            self._sorted = ring["fingerprint"][order], ring["time"][order]
        erased, erased_at = self._sorted
        users = fingerprints(batch["user"].take(old))
        latest = erased.searchsorted(users, "right") - 1
        return old[(erased[latest] == users) & (times[old] <= erased_at[latest])]
