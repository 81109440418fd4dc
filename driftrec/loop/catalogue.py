"""What has been said about items: titles, categories, attributes, and which are hidden."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, Kind, numbers
from driftrec.events.details import MAX_CATEGORIES, Details, read_details
from driftrec.loop.attributes import Attributes
from driftrec.loop.texts import numbered, release_unused
from driftrec.tables.ids import UNKNOWN, IdTable
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

MOST_ABSENT = 2**21
"""Entries kept for items that the model does not have, or no longer has."""
LEAST_SWEEP = 2**16
_WRITES_AT_ONCE = 2**14

ENTRY = np.dtype(
    [
        ("written", np.int64),  # the number of the last write, from 1
        ("hidden", np.int32),
        ("title", np.int32),  # texts are rows plus one, and 0 is none
        ("categories", np.int32, MAX_CATEGORIES),
    ]
)


@dataclass
class _Progress:
    writes: int = 0
    swept_at: int = 0
    kept: int = 0


class Catalogue(Stateful):
    """An entry for each item that has been described or hidden.

    It has ids of its own, so an entry may come before its item's first event, and outlive it.
    """

    ids: IdTable = stored("ids")
    entries: Rows = stored("entries")
    links: Rows = stored("links", per="item")
    titles: IdTable = stored("titles")
    categories: IdTable = stored("categories")
    attributes: Attributes = stored("attributes")
    _progress: _Progress = stored("progress")

    def __init__(self) -> None:
        self.ids, self.titles, self.categories = IdTable(), IdTable(), IdTable()
        self.entries = Rows(ENTRY)
        self.links = Rows(np.int32)
        """For each of the model's item rows, its entry plus one. Rows past the end have none."""
        self.attributes = Attributes()
        self._progress = _Progress()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def writes(self) -> int:
        return self._progress.writes

    def write(self, batch: Batch, rows: Array) -> Array:
        """Apply events about items. `rows` are the model's for those items, or `UNKNOWN`.

        Returns whether each gives its item a title or a category.
        """
        progress = self._progress
        gives_words = np.zeros(len(batch), np.bool_)
        start = 0
        while start < len(batch):
            due = progress.swept_at + max(progress.kept, LEAST_SWEEP)
            part = slice(start, start + min(due - progress.writes, _WRITES_AT_ONCE))
            gives_words[part] = self._write(batch[part], rows[part])
            if progress.writes == due:
                self._sweep()
            start = part.stop
        return gives_words

    def hidden_and_described(self, ids: pa.StringArray) -> tuple[Array, Array]:
        """Whether each is hidden and has any details, and whether those include words."""
        entries = self.ids.find(ids)
        values = self.entries.take(entries).used
        has_words = (values["title"] != 0) | (values["categories"][:, 0] != 0)
        has_attributes = self.attributes.stretches.take(entries).used["length"] > 0
        return (values["hidden"] != 0) & (has_words | has_attributes), has_words

    def link(self, ids: pa.StringArray, rows: Array) -> None:
        """Join the model's rows to their entries."""
        entries = self.ids.find(ids)
        found = (entries != UNKNOWN) & (rows != UNKNOWN)
        rows, entries = rows[found], entries[found]
        self.links.grow(int(rows.max(initial=-1)) + 1)
        new = self.links.values[rows] == 0
        self.links.put(rows[new], entries[new] + 1)

    def unlinked(self, rows: Array) -> Array:
        """The indices of those of the model's `rows` that are joined to no entry."""
        links = self.links.used.take(rows, mode="clip") if self.links.size else 0
        return np.flatnonzero((links == 0) | (rows >= self.links.size))

    def _write(self, batch: Batch, rows: Array) -> Array:
        entries, kinds = self.ids.add(batch["item"]), numbers(batch["kind"], 0)
        self.entries.grow(self.ids.row_count)
        self.entries.changed[entries] = True
        values = self.entries.values
        values["written"][entries] = self._progress.writes + 1 + np.arange(len(batch))
        self._progress.writes += len(batch)
        detailed = kinds == Kind.DETAILS.value
        values["hidden"][entries[~detailed]] = kinds[~detailed] == Kind.HIDE.value
        details = list(map(read_details, batch["user"].filter(detailed).to_pylist()))
        self._describe(entries[detailed], details)
        self.link(batch["item"], rows)
        gives_words = np.zeros(len(batch), np.bool_)
        gives_words[detailed] = [bool(each.title or each.categories) for each in details]
        return gives_words

    def _describe(self, entries: Array, details: list[Details]) -> None:
        values = self.entries.values
        titled = entries[[each.title is not None for each in details]]
        titles = [each.title for each in details if each.title is not None]
        values["title"][titled] = numbered(self.titles, titles)

        listed = entries[[each.categories is not None for each in details]]
        lists = [dict.fromkeys(each.categories) for each in details if each.categories is not None]
        table = np.zeros((len(lists), MAX_CATEGORIES), np.int32)
        filled = np.arange(MAX_CATEGORIES) < np.array(list(map(len, lists)))[:, None]
        table[filled] = numbered(self.categories, [name for names in lists for name in names])
        values["categories"][listed] = table

        attributed = entries[[each.attributes is not None for each in details]]
        writes = [each.attributes for each in details if each.attributes is not None]
        self.attributes.write(attributed, writes)

    def _sweep(self) -> None:
        """Drop the oldest absent items, hidden ones last, and the texts that nothing uses."""
        entries, is_absent = self.entries.used, np.ones(1 + self.entries.size, np.bool_)
        is_absent[self.links.used] = False
        absent = np.flatnonzero(is_absent[1:] & (entries["written"] > 0))
        order = np.lexsort((entries["written"][absent], entries["hidden"][absent]))
        dropped = absent[order[: max(len(absent) - MOST_ABSENT, 0)]]
        self.ids.release(dropped)
        self.entries.put(dropped, 0)
        self.attributes.sweep(dropped)
        release_unused(self.titles, entries["title"])
        release_unused(self.categories, entries["categories"])
        self._progress.swept_at, self._progress.kept = self._progress.writes, len(self)
