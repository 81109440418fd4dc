"""Which of a catalogue's entries pass a `where`, and which groups of `max_per` they are in."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from driftrec.compute.jit import Array
from driftrec.events.attributes import CATEGORIES
from driftrec.events.details import Details, detail_events
from driftrec.loop.catalogue import Catalogue
from driftrec.queries.columns import Column, values_of
from driftrec.queries.conditions import Condition, read_where
from driftrec.tables.ids import UNKNOWN

RESULT_BYTES = 2**26
COLUMN_BYTES = 2**28
LEAST_PATCHED = 1024
_PATCHED_SHARE = 64
"""Once more than one entry in this many has changed, copying afresh is cheaper than patching."""
_OVERHEAD_BYTES = 2**12

_Conditions = tuple[Condition, ...]


@dataclass
class _Result:
    """The entries that pass one filter."""

    flags: Array
    changes: int
    """How many of the noted changes it reflects."""
    filter_bytes: int
    indices: Array | None = None


class _Copy(NamedTuple):
    """A column of all entries."""

    column: Column
    changes: int
    """How many of the noted changes it reflects."""


def _result_bytes(result: _Result) -> int:
    indices = 0 if result.indices is None else result.indices.nbytes
    return min(_OVERHEAD_BYTES + result.filter_bytes + result.flags.nbytes + indices, RESULT_BYTES)


def _copy_bytes(copy: _Copy) -> int:
    return min(_OVERHEAD_BYTES + copy.column.nbytes, COLUMN_BYTES)


def _lengthened(flags: Array, size: int) -> Array:
    return flags if len(flags) == size else np.pad(flags, (0, size - len(flags)))


class Filters:
    """Evaluates `where` and `max_per` on one catalogue, for one thread at a time.

    It speaks of entries by their links, as `catalogue.links` does: an entry plus one, and 0 for an
    item without an entry. It keeps the latest results and the columns that they were made from.
    When the catalogue changes, it tests only the changed entries again.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._results: LRUCache[_Conditions, _Result] = LRUCache(RESULT_BYTES, _result_bytes)
        self._copies: LRUCache[str, _Copy] = LRUCache(COLUMN_BYTES, _copy_bytes)
        self._changed = np.empty(0, np.int32)
        """The links that have changed since the caches were last emptied, oldest first."""
        self._writes: int | None = None

    def passing(self, where: object) -> Array:
        """A flag for each link. Only read it, and only until the catalogue changes."""
        return self._result(read_where(where)).flags

    def passing_entries(self, where: object) -> tuple[Array, Array]:
        """The flags of `passing`, and the indices of those that are set, in rising order."""
        conditions = read_where(where)
        result = self._result(conditions)
        if result.indices is None:
            result.indices = np.flatnonzero(result.flags).astype(np.int32)
            self._results[conditions] = result  # so that it is weighed again
        return result.flags, result.indices

    def groups(self, name: str, entries: Array) -> list[tuple[Hashable, ...]]:
        """For each of these links, the distinct values of an attribute, or its categories."""
        found = values_of(self._catalogue, name, np.ascontiguousarray(entries, np.int32))
        return [tuple(dict.fromkeys(values)) for values in found]

    @property
    def _size(self) -> int:
        return 1 + self._catalogue.entries.size

    def _result(self, conditions: _Conditions) -> _Result:
        if self._writes != self._catalogue.writes:
            self._note_changes()
        result = self._results.get(conditions)
        if result is None:
            flags = _all_hold(conditions, self._size, self._passing_all)
            result = _Result(flags, len(self._changed), len(repr(conditions)))
            self._results[conditions] = result
        elif result.changes < len(self._changed):
            self._patch(result, conditions)
            self._results[conditions] = result
        return result

    def _note_changes(self) -> None:
        entries = self._catalogue.entries
        changed = entries.changes_for(self)
        entries.acknowledge(self)
        self._writes = self._catalogue.writes
        most = max(LEAST_PATCHED, entries.size // _PATCHED_SHARE)
        if changed is None or len(self._changed) + len(changed) > most:
            self._results.clear()
            self._copies.clear()
            self._changed = self._changed[:0]
        else:
            self._changed = np.concatenate([self._changed, changed.astype(np.int32) + 1])

    def _patch(self, result: _Result, conditions: _Conditions) -> None:
        links = self._changed[result.changes :]
        flags = _all_hold(conditions, len(links), partial(self._passing_some, links))
        result.flags = _lengthened(result.flags, self._size)
        if (result.flags[links] != flags).any():
            result.flags[links] = flags
            result.indices = None
        result.changes = len(self._changed)

    def _passing_all(self, condition: Condition) -> Array:
        copy = self._copies.get(condition.name)
        if copy is None:
            column = Column(self._catalogue, condition.name, np.arange(self._size, dtype=np.int32))
            copy = self._copies[condition.name] = _Copy(column, len(self._changed))
        flags = _lengthened(copy.column.passing(condition), self._size)
        links = self._changed[copy.changes :]
        if len(links):
            flags[links] = self._passing_some(links, condition)
        return flags

    def _passing_some(self, links: Array, condition: Condition) -> Array:
        return Column(self._catalogue, condition.name, links).passing(condition)


def warm_up_filters() -> None:
    """Load the kernels, so that no request waits for them."""
    catalogue = Catalogue()
    details = Details(categories=["a"], attributes={"a": [1, "a"]})
    catalogue.write(detail_events([("a", details)]), np.array([UNKNOWN], np.int32))
    Filters(catalogue).passing({"a": [1, "a"], CATEGORIES: "a"})


def _all_hold(conditions: _Conditions, size: int, passing: Callable[[Condition], Array]) -> Array:
    flags = np.ones(size, np.bool_)
    for condition in conditions:
        flags &= passing(condition)
    return flags
