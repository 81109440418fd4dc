"""From ids to rows, and from rows back to ids, titles and categories."""

from bisect import bisect_right
from collections.abc import Collection
from numbers import Integral
from typing import NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.queries.answers import HiddenItems, Item
from driftrec.tables.ids import UNKNOWN, IdTable

Id = str | int | UUID

_REMEMBERED = 2**15


class Label(NamedTuple):
    item: str
    title: str | None
    categories: tuple[str, ...]


def as_text(id_: Id) -> str:
    if isinstance(id_, str):
        return id_
    if isinstance(id_, Integral | UUID) and not isinstance(id_, bool):
        return str(id_)
    raise DriftrecError(f"An id is text or a whole number, not {type(id_).__name__}.")


def as_texts(ids: Collection[Id]) -> list[str]:
    """Text stands for a list of one, so that it is never taken letter by letter."""
    return [ids] if isinstance(ids, str) else list(map(as_text, ids))


def rows_of(table: IdTable, ids: Collection[Id]) -> Array:
    """Of those that the table has, in their order."""
    rows = table.find(pa.array(as_texts(ids), pa.string()))
    return rows[rows != UNKNOWN]


class Labels:
    """The ids and details of a loop's items.

    It remembers what it has looked up, until `refresh` finds that this may have changed.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop, self._catalogue = loop, loop.catalogue
        self._known: dict[int, Label] = {}
        self._hidden: pa.StringArray | None = None
        self._edition = (0, 0)

    def refresh(self) -> None:
        edition = self._loop.counts.expired, self._catalogue.writes
        if edition != self._edition:
            self._known = {}
            self._hidden = None
            self._edition = edition

    def of(self, row: int) -> Label:
        if (label := self._known.get(row)) is None:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            links = self._catalogue.links
            entry = links.values.item(row) - 1 if row < links.size else UNKNOWN
            label = self._known[row] = Label(self._loop.items.text_of(row), *self._details(entry))
        return label

    def item(self, id_: str) -> Item:
        entry = self._catalogue.ids.row_of(id_)
        hidden = entry != UNKNOWN and bool(self._catalogue.entries.values["hidden"][entry])
        known = self._has_events(self._loop.items.row_of(id_))
        return Item(id_, *self._details(entry), hidden, known, self._catalogue.attributes.of(entry))

    def hidden(self, n: int | None, after: str | None) -> HiddenItems:
        if self._hidden is None:
            entries = np.flatnonzero(self._catalogue.entries.used["hidden"])
            self._hidden = self._catalogue.ids.text(entries).sort()
        start = bisect_right(self._hidden, after, key=lambda id_: id_.as_py()) if after else 0
        return HiddenItems(self._hidden[start:][:n].to_pylist(), len(self._hidden))

    def _has_events(self, row: int) -> bool:
        if row == UNKNOWN or not self._loop.ranking:
            return row != UNKNOWN
        return not self._loop.ranking.ranker.trends.count_only_described(np.array([row]))

    def _details(self, entry: int) -> tuple[str | None, tuple[str, ...]]:
        if entry == UNKNOWN:
            return None, ()
        catalogue = self._catalogue
        *_, title, categories = catalogue.entries.values.item(entry)
        names = [catalogue.categories.text_of(each - 1) for each in categories.tolist() if each]
        return catalogue.titles.text_of(title - 1) if title else None, tuple(names)
