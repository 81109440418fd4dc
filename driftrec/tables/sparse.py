"""A table of users in which most rows stay zero, and so take four bytes."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

BLANK = 0
"""The place of the zeros that all users without a row of their own share."""


class SparseRows(Stateful):
    """Rows of floats by user, with those methods of `Rows` that a tuner's window needs.

    A kernel finds a user's row at `held[places[user]]`, and may write it once it is admitted.
    """

    places: Rows = stored("places", per="user")
    held: Rows = stored("held")
    _free: Rows = stored("free")
    _free_count: Array = stored("free_count")
    """`_free` is a stack of this many places."""

    def __init__(self, width: int) -> None:
        self.places = Rows(np.int32)
        self.held = Rows(np.float32, width, size=BLANK + 1)
        self._free = Rows(np.int32)
        self._free_count = np.zeros(1, np.int64)

    @property
    def size(self) -> int:
        return self.places.size

    @property
    def used(self) -> Array:
        """A copy."""
        return self.held.take(self.places.used).values

    def grow(self, size: int) -> None:
        self.places.grow(size)

    def admit(self, users: Array) -> None:
        """Give each of these users a row of their own, unless they have one."""
        users = users[self.places.values[users] == BLANK]
        if not len(users):
            return
        users = np.unique(users)
        reused = self._free.values[: self._free_count[0]][-len(users) :]
        self._free_count -= len(reused)
        added = self.held.size + np.arange(len(users) - len(reused))
        self.places.put(users, np.concatenate([reused, added]))
        self.held.grow(self.held.size + len(added))

    def take(self, users: Array) -> "SparseRows":
        taken = SparseRows(self.held.values.shape[1])
        taken._append(self.held, self.places.take(users).values)
        return taken

    def put(self, users: Array, values: Array | float) -> None:
        rows = np.broadcast_to(values, (len(users), self.held.values.shape[1]))
        self.admit(users[rows.any(axis=1)])
        places = self.places.values[users]
        self.held.put(places[places != BLANK], rows[places != BLANK])

    def extend(self, source: "SparseRows", users: Array) -> None:
        self._append(source.held, source.places.values[users])

    def forget(self, users: Array, items: Array) -> None:
        places = np.unique(self.places.take(users).values)
        places = places[places != BLANK]
        self.held.put(places, 0)
        top = int(self._free_count[0])
        self._free.grow(top + len(places))
        self._free.put(slice(top, top + len(places)), places)
        self._free_count += len(places)
        super().forget(users, items)

    def _append(self, held: Rows, places: Array) -> None:
        """New users, with copies of the rows at these places of another table."""
        has_row = places != BLANK
        self.places.append((self.held.size - 1 + has_row.cumsum()) * has_row)
        self.held.extend(held, places[has_row])
