"""The one shape that all bulky state has: a growing array of rows, each with a dirty flag."""

import math

import numpy as np
from numpy.typing import DTypeLike

from driftrec.compute.jit import Array
from driftrec.tables.dirty import Readers, flagged

VOID = -1
"""In place of a row number: there is no user or item here."""

_CACHE_LINE = 64
_HUGE_PAGE = 2**21
_LARGE = _HUGE_PAGE // 4


def _aligned_zeros(shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> Array:
    length = math.prod(shape) * dtype.itemsize
    # numpy asks for huge pages from 4 MiB on, and they halve the cost of reading a row at random.
    boundary = _HUGE_PAGE if length >= _LARGE else _CACHE_LINE
    raw = np.zeros(length + 2 * boundary, np.uint8)
    start = -raw.ctypes.data % boundary
    return raw[start : start + length].view(dtype).reshape(shape)


class Rows:
    """A growing table of `size` rows, zero until written.

    Whoever writes a row sets its flag in `changed`.

    `values` and `changed` have spare rows at the end, which take no memory until they are used.
    """

    def __init__(self, dtype: DTypeLike, *row_shape: int, size: int = 0) -> None:
        self.size = size
        self.values = _aligned_zeros((size, *row_shape), np.dtype(dtype))
        self.changed = np.zeros(size, np.bool_)
        self.readers = Readers()

    @classmethod
    def of(cls, values: Array) -> "Rows":
        """A copy of `values`."""
        rows = cls(values.dtype, *values.shape[1:], size=len(values))
        rows.values[:] = values
        return rows

    @property
    def used(self) -> Array:
        return self.values[: self.size]

    def marked(self) -> Array:
        """The rows whose flags no reader has collected yet."""
        return flagged(self.changed[: self.size])

    def changes_for(self, reader: object) -> Array | None:
        """The rows changed since `reader` last called `acknowledge`, or None if it never has."""
        self.readers.collect(self.changed[: self.size])
        return self.readers.unread(reader)

    def acknowledge(self, reader: object) -> None:
        """`reader` has dealt with what `changes_for` last gave it."""
        self.readers.acknowledge(reader)

    def reserve(self, capacity: int) -> None:
        """Make room for `capacity` rows."""
        if capacity > len(self.values):
            capacity = max(capacity, 2 * len(self.values))
            values = _aligned_zeros((capacity, *self.values.shape[1:]), self.values.dtype)
            changed = np.zeros(capacity, np.bool_)
            values[: self.size] = self.used
            changed[: self.size] = self.changed[: self.size]
            self.values = values
            self.changed = changed

    def grow(self, size: int) -> None:
        """Have at least `size` rows."""
        if size > self.size:
            self.reserve(size)
            self.size = size

    def take(self, index: Array) -> "Rows":
        """A copy of these rows, with zeros where the index is negative or past the size."""
        rows = Rows(self.values.dtype, *self.values.shape[1:], size=len(index))
        if self.size:
            np.take(self.values, index, axis=0, out=rows.values, mode="clip")
            rows.values[(index < 0) | (index >= self.size)] = 0
        return rows

    def put(self, index: Array | slice | int, values: Array | float) -> None:
        self.values[index] = values
        self.changed[index] = True

    def append(self, values: Array) -> None:
        start = self.size
        self.grow(start + len(values))
        self.put(slice(start, self.size), values)

    def extend(self, source: "Rows", index: Array) -> None:
        """Append copies of these rows, all of which `source` must have."""
        self.append(source.values[index])

    def mark_ring(self, start: int, stop: int) -> None:
        """Mark the rows of entries `start` to `stop`, where entry n lives in row n % size."""
        first = start % self.size
        self.changed[first : first + stop - start] = True
        self.changed[: max(0, first + stop - start - self.size)] = True
