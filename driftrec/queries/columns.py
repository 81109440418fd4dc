"""One attribute's values, copied side by side, so that a condition is tested in one quick pass."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array, kernel
from driftrec.events.attributes import CATEGORIES, Scalar
from driftrec.loop.attributes import BOOLEAN, NUMBER, TEXT
from driftrec.loop.catalogue import Catalogue
from driftrec.queries.conditions import Condition
from driftrec.tables.ids import UNKNOWN, IdTable

_COMPARISONS = {"lt": pc.less, "lte": pc.less_equal, "gt": pc.greater, "gte": pc.greater_equal}
_TEXTS_AT_ONCE = 2**18


class _Values(NamedTuple):
    """Values of one kind. Texts are given by their numbers."""

    owners: Array
    """For each, the index of its entry among those that were asked for."""
    values: Array


@kernel
def _gather_attribute(
    stretches: Array,
    cells: Array,
    links: Array,
    name: int,
    owners: Array,
    kinds: Array,
    values: Array,
) -> int:
    count = 0
    for owner in range(len(links)):
        if 0 < links[owner] <= len(stretches):
            stretch = stretches[links[owner] - 1]
            for place in range(stretch.start, stretch.start + stretch.length):
                if cells[place].name == name:
                    if count < len(owners):
                        owners[count] = owner
                        kinds[count] = cells[place].kind
                        values[count] = cells[place].value
                    count += 1
    return count


@kernel
def _gather_categories(entries: Array, links: Array, owners: Array, values: Array) -> int:
    count = 0
    for owner in range(len(links)):
        if 0 < links[owner] <= len(entries):
            for category in entries[links[owner] - 1].categories:
                if not category:
                    break
                if count < len(owners):
                    owners[count] = owner
                    values[count] = category
                count += 1
    return count


@kernel
def _mark(owners: Array, matches: Array, flags: Array) -> None:
    for index in range(len(owners)):
        flags[np.uint32(owners[index])] |= matches[index]


@kernel
def _mark_texts(owners: Array, numbers: Array, is_wanted: Array, flags: Array) -> None:
    for index in range(len(owners)):
        flags[np.uint32(owners[index])] |= is_wanted[np.uint32(numbers[index])]


def _gather(catalogue: Catalogue, name: str, links: Array, room: int) -> tuple[Array, Array, Array]:
    """The owner, kind and value of all that these entries have under a name."""
    owners = np.empty(room, np.int32)
    kinds = np.full(room, TEXT, np.uint8)
    values = np.empty(room)
    attributes = catalogue.attributes
    if name == CATEGORIES:
        count = _gather_categories(catalogue.entries.used, links, owners, values)
    elif (row := attributes.names.row_of(name)) != UNKNOWN:
        tables = attributes.stretches.used, attributes.cells.used
        count = _gather_attribute(*tables, links, row + 1, owners, kinds, values)
    else:
        count = 0
    if count > room:
        return _gather(catalogue, name, links, count)
    return owners[:count], kinds[:count], values[:count]


def _texts_of(catalogue: Catalogue, name: str) -> IdTable:
    return catalogue.categories if name == CATEGORIES else catalogue.attributes.texts


def values_of(catalogue: Catalogue, name: str, links: Array) -> list[list[Scalar]]:
    """For each link, which is an entry plus one, its values under a name."""
    owners, kinds, values = _gather(catalogue, name, links, 4 * len(links))
    texts = _texts_of(catalogue, name).text(values[kinds == TEXT].astype(np.int32) - 1)
    next_text = iter(texts.to_pylist()).__next__
    found: list[list[Scalar]] = [[] for _ in range(len(links))]
    for owner, kind, value in zip(owners.tolist(), kinds.tolist(), values.tolist(), strict=True):
        found[owner].append(
            next_text() if kind == TEXT else catalogue.attributes.scalar(kind, value)
        )
    return found


def _within(values: pa.Array, condition: Condition) -> Array:
    matches = np.ones(len(values), np.bool_)
    for operator, bound in condition.bounds:
        matches &= _COMPARISONS[operator](values, bound).to_numpy(zero_copy_only=False)
    return matches


class Column:
    """What some entries had under one name when it was made. `links` are entries plus one."""

    def __init__(self, catalogue: Catalogue, name: str, links: Array) -> None:
        self._size = len(links)
        self._table = _texts_of(catalogue, name)
        owners, kinds, values = _gather(catalogue, name, links, 4 * len(links))
        self.nbytes = owners.nbytes + values.nbytes

        def of_kind(kind: int, dtype: type) -> _Values:
            is_kind = kinds == kind
            return _Values(owners[is_kind], values[is_kind].astype(dtype, copy=False))

        self._numbers = of_kind(NUMBER, np.float64)
        self._texts = of_kind(TEXT, np.int32)
        self._booleans = of_kind(BOOLEAN, np.bool_)

    def passing(self, condition: Condition) -> Array:
        """A flag for each link."""
        flags = np.zeros(self._size, np.bool_)
        bound_kinds = {type(bound) for _, bound in condition.bounds}
        if len(self._numbers.owners) and str not in bound_kinds:
            _mark(self._numbers.owners, self._matching_numbers(condition), flags)
        if len(self._texts.owners) and float not in bound_kinds:
            _mark_texts(*self._texts, self._wanted_texts(condition), flags)
        if len(self._booleans.owners) and not bound_kinds:
            wanted = condition.choice.booleans if condition.choice else (False, True)
            values = self._booleans.values
            matches = values & (True in wanted) | ~values & (False in wanted)
            _mark(self._booleans.owners, matches, flags)
        return ~flags if condition.is_negated else flags

    def _matching_numbers(self, condition: Condition) -> Array:
        values = self._numbers.values
        matches = _within(pa.array(values), condition)
        if condition.choice:
            matches &= np.isin(values, condition.choice.numbers)
        return matches

    def _wanted_texts(self, condition: Condition) -> Array:
        """A flag for each text's number."""
        table = self._table
        if condition.choice:
            rows = table.find(pa.array(condition.choice.texts, pa.string()))
            rows = rows[rows != UNKNOWN]
        else:
            rows = self._distinct_text_rows
        is_wanted = np.zeros(1 + table.row_count, np.bool_)
        for start in range(0, len(rows), _TEXTS_AT_ONCE):
            part = rows[start : start + _TEXTS_AT_ONCE]
            is_wanted[part + 1] = _within(table.text(part), condition) if condition.bounds else True
        return is_wanted

    @cached_property
    def _distinct_text_rows(self) -> Array:
        return np.flatnonzero(np.bincount(self._texts.values)) - 1
