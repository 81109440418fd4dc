"""Sums over blocks of events, for the whole stream and for its recent past."""

from collections.abc import Iterator

import numpy as np

from driftrec.compute.jit import Array
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_KEPT = 2048
_WINDOW = 8


class Blocks(Stateful):
    """Running sums over blocks of `length` events, of which the latest are kept one by one.

    The first sum counts the events. The `open` block is closed when it is full.
    """

    open: Array = stored("open")
    _closed: Array = stored("closed")
    _kept: Rows = stored("kept")

    def __init__(self, sums: int, length: int) -> None:
        self._sums = sums
        self._length = length
        self.clear()

    def clear(self) -> None:
        sums = self._sums
        self.open = np.zeros(sums)
        self._closed = np.zeros(sums)
        self._kept = Rows(np.float64, 1 + sums)

    @property
    def cumulative(self) -> list[float]:
        return (self._closed + self.open).tolist()

    @property
    def windowed(self) -> list[float]:
        return (self.latest(_WINDOW)[:, 1:].sum(0) + self.open).tolist()

    def latest(self, blocks: int = _KEPT) -> Array:
        """A row for each block, oldest first: the event number at its end, then its sums."""
        closed = int(self._closed[0]) // self._length
        return self._kept.values[np.arange(max(closed - blocks, 0), closed) % _KEPT]

    def close(self, ended: Array) -> None:
        """Take a full block as a row like those of `latest`."""
        place = int(self._closed[0]) // self._length % _KEPT
        self._kept.grow(place + 1)
        self._kept.put(place, ended)
        self._closed += ended[1:]

    def add(self, numbers: Array, *columns: Array) -> Iterator[tuple[int, list[float]]]:
        """Add these events' `columns` to all sums but the first. Yields each block that ends."""
        values = np.column_stack([np.ones(len(numbers)), *columns])
        start = 0
        while start < len(values):
            stop = start + self._length - int(self.open[0])
            values[start] += self.open
            self.open = values[start:stop].cumsum(0)[-1].copy()  # in order, however it is cut
            if stop <= len(values):
                block = self.open
                self.open = np.zeros_like(self.open)
                end = int(numbers[stop - 1]) + 1
                self.close(np.r_[end, block])
                yield end, block.tolist()
            start = stop
