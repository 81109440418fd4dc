"""The part of a state's changes that replicas need before the next checkpoint."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from driftrec.compute.jit import Array
from driftrec.store.lagging import Allowance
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
    lagging: Mapping[str, int] = {}
    """Tables whose rows may be out of date on a replica, each with its `Allowance` for an event.
    They still grow in step, and a row that changes its owner is blanked."""
    owners: Mapping[Side, str] = {}
    """The tables in which a row changes whenever an id takes or leaves it."""


class QuickChanges(Changes):
    """Also lists updates. The next checkpoint has all that they had, so it overwrites them."""

    def __init__(self, root: Stateful, plan: UpdatePlan) -> None:
        super().__init__(root)
        self._plan = plan
        self._allowances = {
            leaf.path: Allowance(plan.lagging[leaf.path], leaf.declaration.columns.get("count"))
            for leaf in leaves(root)
            if plan.lagging.get(leaf.path)
        }
        self._sent: dict[str, bytes | int] = {}
        """The values and the tables' sizes that updates have carried since the last checkpoint."""
        self._sent_whole: set[str] = set()
        self._set_aside: WeakKeyDictionary[Rows, Rows] = WeakKeyDictionary()
        """A flag for each row that an update has dealt with, and the checkpoint has yet to."""

    def update(self, events: int) -> Iterator[Part]:
        """What these events changed after the last update or checkpoint.

        It is listed only once, so if it is lost, a checkpoint must come next.
        """
        found = {leaf.path: leaf for leaf in leaves(self._root)}
        renewed = {
            side: found[path].value.changes_for(self) for side, path in self._plan.owners.items()
        }
        for path, leaf in found.items():
            if path in self._plan.unread:
                continue
            if isinstance(leaf.value, Rows):
                side = leaf.declaration.per
                yield from self._table_update(leaf, renewed.get(side) if side else None, events)
            elif (data := encoded(leaf.value)) != self._known(path):
                self._sent[path] = data
                yield Value(path, data)

    def saved(self) -> None:
        super().saved()
        self._sent = {}
        self._sent_whole.clear()
        self._set_aside.clear()

    def _known(self, path: str) -> bytes | int | None:
        """What a replica has of it."""
        return self._sent.get(path, self._saved.get(path))

    def _is_known(self, path: str, content: bytes | int) -> bool:
        return path not in self._sent and super()._is_known(path, content)

    def _unsaved_rows(self, path: str, rows: Rows) -> Array | None:
        changed = super()._unsaved_rows(path, rows)
        if changed is None or path in self._sent_whole:
            changed = None
        elif rows in self._set_aside:
            self._put_aside(rows, changed)
            changed = flagged(self._set_aside[rows].values[: rows.size])
        if allowance := self._allowances.get(path):
            allowance.note_known(rows, slice(None) if changed is None else changed)
        return changed

    def _table_update(self, leaf: Leaf, renewed: Array | None, events: int) -> Iterator[SomeRows]:
        path = leaf.path
        rows: Rows = leaf.value
        known_size = self._known(path)
        allowance = self._allowances.get(path)
        changed = rows.changes_for(self)
        rows.acknowledge(self)
        if changed is None or not isinstance(known_size, int):
            self._sent[path] = rows.size
            self._sent_whole.add(path)
            yield from whole_table(path, rows.used)
            return
        self._put_aside(rows, changed)
        if self._may_lag(leaf, renewed, known_size):
            if renewed is not None and len(blank := renewed[renewed < known_size]):
                self._sent[path] = rows.size
                self._put_aside(rows, blank)
                if allowance:
                    allowance.note_known(rows, blank, is_blank=True)
                yield from blank_rows(path, rows.used, blank)
            changed = allowance.spend(rows, changed, events) if allowance else changed[:0]
        elif path in self._plan.lagging:
            changed = np.arange(rows.size)
        if len(changed) or rows.size != known_size:
            self._sent[path] = rows.size
            yield from changed_rows(path, rows.used, changed)

    def _may_lag(self, leaf: Leaf, renewed: Array | None, known_size: int) -> bool:
        """Only users' and items' rows may be blank, and only if it is known which are new."""
        if leaf.path not in self._plan.lagging:
            return False
        size = leaf.value.size
        if leaf.declaration.per:
            return renewed is not None and size >= known_size
        return bool(size == known_size)

    def _put_aside(self, rows: Rows, changed: Array) -> None:
        """Flags cost only what has changed. Left unread, all would be merged for every update."""
        if len(changed):
            if rows not in self._set_aside:
                self._set_aside[rows] = Rows(np.bool_)
            flags = self._set_aside[rows]
            flags.grow(rows.size)
            flags.values[changed] = True
