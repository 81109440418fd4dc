"""The attributes of the catalogue's entries. Each entry has a stretch of cells, one for a value."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.events.attributes import MAX_WHOLE_NUMBER, Attribute, Scalar
from driftrec.loop.texts import numbered, release_unused
from driftrec.tables.ids import IdTable
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

MOST_KEPT_VALUES = 4096
"""Of one item. When writes add up to more, the attributes that were written longest ago go."""

NOTHING, NUMBER, TEXT, BOOLEAN = range(4)
_KINDS = {type(None): NOTHING, int: NUMBER, float: NUMBER, str: TEXT, bool: BOOLEAN}

CELL = np.dtype(
    [
        ("value", np.float64),  # of a text, its number
        ("name", np.int32),
        ("kind", np.uint8),
        ("is_listed", np.bool_),
    ]
)
STRETCH = np.dtype([("start", np.int64), ("length", np.int32), ("room", np.int32)])


class _Table(NamedTuple):
    stretches: Array
    cells: Array
    cells_changed: Array
    is_named: Array
    """Scratch: for each name's number, whether the write at hand has it."""


@formula
def _clear(table: _Table, start: int, stop: int) -> None:
    for place in range(start, stop):
        cell = table.cells[place]
        cell.value = 0
        cell.name = 0
        cell.kind = NOTHING
        cell.is_listed = False
        table.cells_changed[place] = True


@formula
def _move(table: _Table, source: int, target: int) -> None:
    if source != target:
        table.cells[target] = table.cells[source]
        table.cells_changed[target] = True
        _clear(table, source, source + 1)


@formula
def _remove_named(table: _Table, stretch: Any) -> None:
    end = stretch.start
    for place in range(stretch.start, stretch.start + stretch.length):
        if table.is_named[table.cells[place].name]:
            _clear(table, place, place + 1)
        else:
            _move(table, place, end)
            end += 1
    stretch.length = end - stretch.start


@formula
def _remove_oldest(table: _Table, stretch: Any) -> None:
    name = table.cells[stretch.start].name
    table.is_named[name] = True
    _remove_named(table, stretch)
    table.is_named[name] = False


@formula
def _remove_replaced(table: _Table, stretch: Any, written: Array) -> None:
    """A write of no attributes replaces them all."""
    if not len(written):
        _clear(table, stretch.start, stretch.start + stretch.length)
        stretch.length = 0
    for cell in written:
        table.is_named[cell.name] = True
    _remove_named(table, stretch)
    for cell in written:
        table.is_named[cell.name] = False


@kernel
def _write(
    table: _Table, entries: Array, bounds: Array, cells: Array, used: int, most: int
) -> tuple[int, int]:
    """Apply writes in turn until the cells run out. Returns how many, and the cells in use."""
    for index in range(len(entries)):
        if used + most > len(table.cells):
            return index, used
        stretch = table.stretches[entries[index]]
        written = cells[bounds[index] : bounds[index + 1]]
        _remove_replaced(table, stretch, written)
        added = 0
        for cell in written:
            added += cell.kind != NOTHING
        while stretch.length and stretch.length + added > most:
            _remove_oldest(table, stretch)
        if stretch.length + added > stretch.room:
            for place in range(stretch.length):
                _move(table, stretch.start + place, used + place)
            stretch.start = used
            stretch.room = max(stretch.length + added, min(2 * stretch.room, most))
            used += stretch.room
        for cell in written:
            if cell.kind != NOTHING:
                table.cells[stretch.start + stretch.length] = cell
                table.cells_changed[stretch.start + stretch.length] = True
                stretch.length += 1
    return len(entries), used


def _places(stretches: Array) -> Array:
    """Of all the cells that these stretches fill, in their order."""
    lengths = stretches["length"]
    ends = np.cumsum(lengths)
    return np.repeat(stretches["start"] - (ends - lengths), lengths) + np.arange(lengths.sum())


class Attributes(Stateful):
    """The named values of each of a catalogue's entries."""

    names: IdTable = stored("names")
    texts: IdTable = stored("texts")
    stretches: Rows = stored("stretches")
    cells: Rows = stored("cells")

    def __init__(self) -> None:
        self.names = IdTable()
        self.texts = IdTable()
        self.stretches = Rows(STRETCH)
        """For each entry. Those past the end have no attributes."""
        self.cells = Rows(CELL)

    def of(self, entry: int) -> dict[str, Attribute]:
        """In the order of their names."""
        if not 0 <= entry < self.stretches.size:
            return {}
        start, length, _ = self.stretches.values.item(entry)
        found: dict[str, Any] = {}
        for value, number, kind, is_listed in self.cells.values[start : start + length].tolist():
            name = self.names.text_of(number - 1)
            if is_listed:
                found.setdefault(name, []).append(self.scalar(kind, value))
            else:
                found[name] = self.scalar(kind, value)
        return dict(sorted(found.items()))

    def scalar(self, kind: int, value: float) -> Scalar:
        """What a cell stands for."""
        if kind == TEXT:
            return self.texts.text_of(int(value) - 1)
        if kind == BOOLEAN:
            return bool(value)
        return int(value) if value.is_integer() and abs(value) <= MAX_WHOLE_NUMBER else value

    def write(self, entries: Array, writes: Sequence[Mapping[str, Any]]) -> None:
        """Apply the `attributes` of some details, in their order."""
        if not len(entries):
            return
        cells, bounds = self._cells_of(writes)
        self.stretches.grow(int(entries.max()) + 1)
        self.stretches.changed[entries] = True
        is_named = np.zeros(1 + self.names.row_count, np.bool_)
        done = 0
        while done < len(entries):
            self.cells.reserve(self.cells.size + MOST_KEPT_VALUES + len(cells) - int(bounds[done]))
            table = _Table(self.stretches.values, self.cells.values, self.cells.changed, is_named)
            count, self.cells.size = _write(
                table, entries[done:], bounds[done:], cells, self.cells.size, MOST_KEPT_VALUES
            )
            done += count

    def sweep(self, dropped: Array) -> None:
        """Forget these entries' attributes, and the names and texts that nothing uses."""
        dropped = dropped[dropped < self.stretches.size]
        self.cells.put(_places(self.stretches.values[dropped]), np.zeros(1, CELL))
        self.stretches.put(dropped, 0)
        if self.cells.size > 2 * self.stretches.used["length"].sum():
            self._compact()
        cells = self.cells.used
        release_unused(self.names, cells["name"])
        release_unused(self.texts, cells["value"][cells["kind"] == TEXT].astype(np.int32))

    def _compact(self) -> None:
        stretches = self.stretches.used
        self.cells = Rows.of(self.cells.values[_places(stretches)])
        stretches["start"] = np.cumsum(stretches["length"]) - stretches["length"]
        stretches["room"] = stretches["length"]
        self.stretches.changed[: self.stretches.size] = True

    def _cells_of(self, writes: Sequence[Mapping[str, Any]]) -> tuple[Array, Array]:
        """The cells of all the writes, and where each write's begin. A removal has one too."""
        given = list(chain.from_iterable(each.values() for each in writes))
        values: list[Any] = []
        for value in given:
            if type(value) is list:
                values += value or [None]
            else:
                values.append(None if value == "" else value)
        lengths = np.array([len(each) if type(each) is list else 0 for each in given], np.int64)
        counts = np.maximum(lengths, 1)

        cells = np.zeros(len(values), CELL)
        cells["name"] = np.repeat(numbered(self.names, list(chain.from_iterable(writes))), counts)
        cells["is_listed"] = np.repeat(lengths > 0, counts)
        kinds = np.fromiter(map(_KINDS.__getitem__, map(type, values)), np.uint8, len(values))
        cells["kind"] = kinds
        objects = np.array(values, object)
        is_numeric = (kinds == NUMBER) | (kinds == BOOLEAN)
        cells["value"][is_numeric] = objects[is_numeric].astype(np.float64)
        cells["value"][kinds == TEXT] = numbered(self.texts, objects[kinds == TEXT].tolist())

        first_cells = np.concatenate([[0], np.cumsum(counts)])
        return cells, first_cells[np.cumsum([0, *map(len, writes)])]
