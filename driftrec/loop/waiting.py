"""Merges that came before their visitor's events, as all that are taken from the archive do."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, numbers
from driftrec.tables.ids import fingerprints
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_KEPT = 2**18
_MERGE = np.dtype([("visitor", np.uint64), ("time", np.int64), ("account", np.int64)])
_UNDATED = np.iinfo(np.int64).max


@dataclass
class _Progress:
    added: int = 0
    latest_time: int | None = None


class WaitingMerges(Stateful):
    """A ring of the latest ones: the visitor's fingerprint, the time, and the account."""

    _ring: Rows = stored("ring")
    _progress: _Progress = stored("progress")

    def __init__(self) -> None:
        self._ring = Rows(_MERGE)
        self._progress = _Progress()

    def __len__(self) -> int:
        return self._ring.size

    def add(self, visitors: Array, times: Array, accounts: Array) -> None:
        if not len(visitors):
            return
        progress = self._progress
        new = np.rec.fromarrays([visitors, times, accounts], dtype=_MERGE)
        places = (progress.added + np.arange(len(new))) % _KEPT
        progress.added += len(new)
        self._ring.grow(min(progress.added, _KEPT))
        self._ring.put(places[-_KEPT:], new[-_KEPT:])
        latest = int(times.max())
        if progress.latest_time is None or latest > progress.latest_time:
            progress.latest_time = latest

    def match(self, batch: Batch, among: Array) -> tuple[Array, Array]:
        """The indices of the events that a merge of their user follows, and the first's account."""
        times = numbers(batch["timestamp"], _UNDATED)
        old = np.flatnonzero(among & (times <= (self._progress.latest_time or 0)))
        if not len(old):
            return old, old
        events = np.zeros(len(old), _MERGE)
        events["visitor"] = fingerprints(batch["user"].take(old))
        events["time"] = times[old]
        ring = self._ring.used
        merges = np.sort(ring[np.array(pc.is_in(ring["visitor"], pc.unique(events["visitor"])))])
        if not len(merges):
            return old[:0], old[:0]
        following = merges[merges.searchsorted(events).clip(max=len(merges) - 1)]
        found = (following["visitor"] == events["visitor"]) & (following["time"] >= events["time"])
        return old[found], following["account"][found]

    def drop_accounts(self, accounts: Array) -> None:
        self._ring.put(np.flatnonzero(np.isin(self._ring.used["account"], accounts)), 0)

    def drop_visitors(self, matches: Callable[[Array], Array]) -> None:
        self._ring.put(np.flatnonzero(matches(self._ring.used["visitor"])), 0)
