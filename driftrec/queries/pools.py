"""Turns a request's filters into flags for the kernels, and into rows where few items pass."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.events.attributes import CATEGORIES
from driftrec.loop.catalogue import Catalogue
from driftrec.models.ranking.rules import NO_FILTER
from driftrec.models.ranking.shortlist import MOST_ROWS
from driftrec.queries.conditions import MAX_OPERANDS
from driftrec.queries.filters import Filters
from driftrec.tables.rows import Rows


class Pool(NamedTuple):
    """The items that pass a filter."""

    passing: Array = NO_FILTER
    rows: Array | None = None
    """All of them, if they are few."""


class Pools:
    """The pools of one catalogue, for one thread at a time."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.filters = Filters(catalogue)
        self._catalogue = catalogue
        self._rows = Rows(np.int32)
        """For each link, the item row that had it last."""
        self._is_stale = True

    def refresh(self) -> None:
        self._is_stale = True

    def of(self, where: Any, categories: Collection[str]) -> Pool:
        if not len(categories):
            return Pool() if where is None else self._cached(where)
        if where is None and len(categories) <= MAX_OPERANDS:
            return self._cached({CATEGORIES: list(categories)})
        passing = self.having(CATEGORIES, list(categories))
        return self.narrowed(self.of(where, ()), passing)

    def links_of(self, rows: Array) -> Array:
        return self._catalogue.links.take(rows).used

    def having(self, name: str, values: list[Any]) -> Array:
        """A flag for each link, for any number of values."""
        starts = range(0, len(values), MAX_OPERANDS)
        parts = [self.filters.passing({name: values[at : at + MAX_OPERANDS]}) for at in starts]
        return np.logical_or.reduce(parts)

    def narrowed(self, pool: Pool, passing: Array) -> Pool:
        passing = passing & pool.passing if len(pool.passing) else passing
        return self._pool(passing, np.flatnonzero(passing))

    def _cached(self, where: Any) -> Pool:
        return self._pool(*self.filters.passing_entries(where))

    def _pool(self, passing: Array, links: Array) -> Pool:
        if passing[0] or len(links) > MOST_ROWS:
            return Pool(passing)
        if self._is_stale:
            self._follow_links()
        linked = self._catalogue.links.used
        rows = self._rows.values[links]
        return Pool(passing, np.sort(rows[linked[rows] == links]) if len(linked) else rows[:0])

    def _follow_links(self) -> None:
        links = self._catalogue.links
        changed = links.changes_for(self)
        links.acknowledge(self)
        rows = np.arange(links.size) if changed is None else changed
        self._rows.grow(1 + self._catalogue.entries.size)
        self._rows.values[links.values[rows]] = rows
        self._is_stale = False
