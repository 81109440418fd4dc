"""Dirty flags: finding the few that are set, and sharing them among several readers."""

from weakref import WeakKeyDictionary

import numpy as np

from driftrec.compute.jit import Array, kernel

_WORDS = 32
_BLOCK = 8 * _WORDS
_LARGE = 2**21


@kernel
def _find(marks: Array, blocks: Array, found: Array) -> int:
    count = 0
    for block in range(len(blocks)):
        any_set = np.uint64(0)
        for word in range(_WORDS):
            any_set |= blocks[block, word]
        for word in range(_WORDS if any_set else 0):
            first = block * _BLOCK + 8 * word
            for row in range(first, first + 8 if blocks[block, word] else first):
                found[count] = row
                count += marks[row]
    for row in range(len(blocks) * _BLOCK, len(marks)):
        found[count] = row
        count += marks[row]
    return count


def flagged(flags: Array) -> Array:
    """The indices of the flags that are set. Blocks without any are skipped."""
    if len(flags) < _LARGE:
        return np.flatnonzero(flags)
    found = np.empty(len(flags), np.uint32)
    blocks = flags[: len(flags) - len(flags) % _BLOCK].view(np.uint64).reshape(-1, _WORDS)
    return found[: _find(flags, blocks, found)].copy()


class Readers:
    """For each reader of a table, the rows that have changed since it last acknowledged them.

    Writers set one flag for all. A reader that is no longer referred to drops out.
    """

    def __init__(self) -> None:
        self._unread: WeakKeyDictionary[object, Array] = WeakKeyDictionary()

    def collect(self, flags: Array) -> None:
        """Hand the flags that are set to every reader, and clear them."""
        rows = flagged(flags)
        if len(rows):
            flags[rows] = False
            for reader, unread in self._unread.items():
                self._unread[reader] = np.union1d(unread, rows) if len(unread) else rows

    def unread(self, reader: object) -> Array | None:
        return self._unread.get(reader)

    def acknowledge(self, reader: object) -> None:
        self._unread[reader] = np.empty(0, np.int64)
