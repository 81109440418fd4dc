"""Merges that came before their visitor's events, as all that are taken from the archive do."""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, numbers
from driftrec.loop.ring import DatedRing
from driftrec.tables.ids import fingerprints

_KEPT = 2**18
_MERGE = np.dtype([("visitor", np.uint64), ("time", np.int64), ("account", np.int64)])
_UNDATED = np.iinfo(np.int64).max


class WaitingMerges(DatedRing):
    """A ring of the latest ones: the visitor's fingerprint, the time, and the account."""

    def __init__(self) -> None:
        super().__init__(_MERGE, _KEPT)

    def add(self, visitors: Array, times: Array, accounts: Array) -> None:
        self._append(np.rec.fromarrays([visitors, times, accounts], dtype=_MERGE))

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
