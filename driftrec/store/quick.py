"""The part of a state's changes that replicas need before the next checkpoint."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from driftrec.compute.jit import Array
from driftrec.store.parts import (
    Changes,
    Part,
    SomeRows,
    Value,
    blank_rows,
    changed_rows,
    encoded,
    whole_table,
)
from driftrec.tables.dirty import flagged
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Leaf, Side, Stateful, leaves


class UpdatePlan(NamedTuple):
    """What updates leave out, by path. They carry every change to anything else."""

    unread: frozenset[str] = frozenset()
    """No replica reads these."""
    lagging: frozenset[str] = frozenset()
    """A replica may read these as of the last checkpoint. A table of users or items still gets
    a blank row for every new id, and any table is sent whole if it is replaced or shrinks."""
    owners: Mapping[Side, str] = {}
    """The tables in which a row changes whenever an id takes or leaves it."""


class QuickChanges(Changes):
    """Also lists updates. The next checkpoint has all that they had, so it overwrites them."""

    def __init__(self, root: Stateful, plan: UpdatePlan) -> None:
        super().__init__(root)
        self._plan = plan
        self._sent: dict[str, bytes | int] = {}
        """The values and the tables' sizes that updates have carried since the last checkpoint."""
        self._sent_rows: WeakKeyDictionary[Rows, Rows] = WeakKeyDictionary()
        """A flag for each row that they have carried."""
        self._sent_whole: set[str] = set()

    def update(self) -> Iterator[Part]:
        """What has changed since the last update or checkpoint. If it is lost, checkpoint next."""
        found = [leaf for leaf in leaves(self._root) if leaf.path not in self._plan.unread]
        by_path = {leaf.path: leaf for leaf in found}
        renewed = {
            side: by_path[path].value.changes_for(self) for side, path in self._plan.owners.items()
        }
        for leaf in found:
            if isinstance(leaf.value, Rows):
                yield from self._table_update(leaf, renewed)
            elif leaf.path not in self._plan.lagging:
                data = encoded(leaf.value)
                if data != self._known(leaf.path):
                    self._sent[leaf.path] = data
                    yield Value(leaf.path, data)

    def saved(self) -> None:
        super().saved()
        self._sent = {}
        self._sent_rows.clear()
        self._sent_whole.clear()

    def _known(self, path: str) -> bytes | int | None:
        """What a replica has of it."""
        return self._sent.get(path, self._saved.get(path))

    def _is_known(self, path: str, content: bytes | int) -> bool:
        return path not in self._sent and super()._is_known(path, content)

    def _unsaved_rows(self, path: str, rows: Rows) -> Array | None:
        changed = super()._unsaved_rows(path, rows)
        if changed is None or path in self._sent_whole:
            return None
        if rows not in self._sent_rows:
            return changed
        self._flag_as_sent(rows, changed)
        return flagged(self._sent_rows[rows].values[: rows.size])

    def _table_update(self, leaf: Leaf, renewed: Mapping[Side, Array | None]) -> Iterator[SomeRows]:
        path = leaf.path
        rows: Rows = leaf.value
        is_lagging = path in self._plan.lagging
        changed = self._rows_to_blank(leaf, renewed) if is_lagging else rows.changes_for(self)
        if changed is None:
            rows.acknowledge(self)
            self._sent[path] = rows.size
            self._sent_whole.add(path)
            yield from whole_table(path, rows.used)
        elif len(changed) or rows.size != self._known(path):
            self._sent[path] = rows.size
            self._flag_as_sent(rows, changed)
            if is_lagging:
                yield from blank_rows(path, rows.used, changed)
            else:
                rows.acknowledge(self)
                yield from changed_rows(path, rows.used, changed)

    def _rows_to_blank(self, leaf: Leaf, renewed: Mapping[Side, Array | None]) -> Array | None:
        """Of a lagging table. None if a replica's copy of it is of no use."""
        rows: Rows = leaf.value
        known_size = self._known(leaf.path)
        side = leaf.declaration.per
        if rows.readers.unread(self) is None or not isinstance(known_size, int):
            return None
        if not side:
            return np.empty(0, int) if rows.size == known_size else None
        taken = renewed[side]
        if taken is None or rows.size < known_size:
            return None
        return taken[taken < known_size]  # the rest are blank as the table grows

    def _flag_as_sent(self, rows: Rows, changed: Array) -> None:
        """Flags cost only what has changed. Left unread, all would be merged for every update."""
        if rows not in self._sent_rows:
            self._sent_rows[rows] = Rows(np.bool_)
        flags = self._sent_rows[rows]
        flags.grow(rows.size)
        flags.values[changed] = True
