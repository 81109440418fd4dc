"""A table that keeps only its latest entries."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from driftrec.compute.jit import Array
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored


@dataclass
class _Progress:
    added: int = 0
    latest_time: int | None = None


class DatedRing(Stateful):
    """The last `capacity` entries that were added. Their `dtype` has a field `time`."""

    _ring: Rows = stored("ring")
    _progress: _Progress = stored("progress")

    def __init__(self, dtype: np.dtype[Any], capacity: int) -> None:
        self._ring = Rows(dtype)
        self._progress = _Progress()
        self._capacity = capacity

    def __len__(self) -> int:
        return self._ring.size

    def _append(self, entries: Array) -> None:
        if not len(entries):
            return
        progress = self._progress
        capacity = self._capacity
        places = (progress.added + np.arange(len(entries))) % capacity
        progress.added += len(entries)
        self._ring.grow(min(progress.added, capacity))
        self._ring.put(places[-capacity:], entries[-capacity:])
        latest = int(entries["time"].max())
        if progress.latest_time is None or latest > progress.latest_time:
            progress.latest_time = latest
