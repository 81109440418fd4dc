"""The items that each user has had an event with: a small hash set each, all in one array."""

from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_CELL = 8
"""A set has a power of two of cells, each of this many slots. A slot holds an item plus one."""
_SET = np.dtype([("cell", np.uint32), ("slots", np.uint32), ("items", np.uint32)], align=True)
_SIZES = 32


class Sets(NamedTuple):
    users: Array
    users_changed: Array
    slots: Array
    cells_changed: Array
    free: Array
    """For each size, the first free set's cell plus one. At the end, the cells in use."""


@formula
def span(sets: Sets, user: int) -> slice:
    start = np.int64(sets.users[user].cell) * _CELL
    return slice(start, start + np.int64(sets.users[user].slots))


@formula
def home(slots: Array, item: Any) -> np.uint64:
    """The start of the cell where the search for `item` begins. Cells fill from the front."""
    mixed = np.uint64(np.uint32(np.uint64(item) * np.uint64(0x9E3779B1)))
    return (mixed * np.uint64(len(slots) // _CELL) >> np.uint64(32)) * np.uint64(_CELL)


@formula
def _place(slots: Array, item: int) -> np.uint64:
    """Where a new `item` belongs."""
    place = home(slots, item)
    while slots[place]:
        place = (place + np.uint64(1)) & np.uint64(len(slots) - 1)
    return place


@formula
def holds(slots: Array, item: int) -> bool:
    """It compares a whole cell at once, since a branch for each slot could not be predicted."""
    place, wanted, matches = home(slots, item), np.int32(item + 1), 0
    while len(slots):
        for slot in range(_CELL):
            matches |= slots[place + np.uint64(slot)] == wanted
        is_full = slots[place + np.uint64(_CELL - 1)] != 0
        if matches >= is_full:  # found, or it would have had room here
            break
        place = (place + np.uint64(_CELL)) & np.uint64(len(slots) - 1)
    return matches > 0


@formula
def _size(slots: int) -> int:
    size = 0
    while _CELL << size < slots:
        size += 1
    return size


@formula
def _free(sets: Sets, cell: Any, slots: Array) -> None:
    if len(slots):
        slots[:] = 0
        sets.cells_changed[cell : cell + len(slots) // _CELL] = True
        size = _size(len(slots))
        slots[0], sets.free[size] = sets.free[size], cell + 1


@formula
def _move(sets: Sets, user: int, room: Any) -> None:
    """Give `user` a set of at least `room` slots. Slots below zero are left behind."""
    entry, old, size = sets.users[user], sets.slots[span(sets, user)], _size(room)
    old_cell = np.int64(entry.cell)
    if sets.free[size]:
        cell = sets.free[size] - 1
        sets.free[size], sets.slots[cell * _CELL] = sets.slots[cell * _CELL], 0
    else:
        cell = sets.free[_SIZES]
        sets.free[_SIZES] += 1 << size
    entry.cell, entry.slots = cell, _CELL << size
    new = sets.slots[span(sets, user)]
    for slot in old:
        if slot > 0:
            new[_place(new, slot - 1)] = slot
    sets.cells_changed[cell : cell + (1 << size)] = True
    sets.users_changed[user] = True
    _free(sets, old_cell, old)


@formula
def has_room(sets: Sets, user: int) -> bool:
    """Whether the array is long enough for this user's set to grow."""
    growth = max(2 * np.int64(sets.users[user].slots), _CELL)
    return sets.free[_SIZES] * _CELL + growth <= len(sets.slots)


@formula
def add(sets: Sets, user: int, item: int) -> None:
    """`item` must be new to `user`, who must have room."""
    entry = sets.users[user]
    if 8 * (entry.items + 1) > 5 * np.int64(entry.slots):
        _move(sets, user, 2 * np.int64(entry.slots))
    slots = sets.slots[span(sets, user)]
    place = _place(slots, item)
    slots[place] = item + 1
    entry.items += 1
    sets.users_changed[user] = sets.cells_changed[entry.cell + np.int64(place) // _CELL] = True


@kernel
def _forget_users(sets: Sets, users: Array) -> None:
    for user in users:
        entry = sets.users[user]
        _free(sets, np.int64(entry.cell), sets.slots[span(sets, user)])
        entry.cell, entry.slots, entry.items, sets.users_changed[user] = 0, 0, 0, True


@kernel
def _forget_items(sets: Sets, gone: Array, first: int, users: int) -> int:
    """Go through the users from `first` on. Returns the one at which room ran out."""
    for user in range(first, users):
        if not has_room(sets, user):
            return user
        entry, slots = sets.users[user], sets.slots[span(sets, user)]
        before = entry.items
        for place in range(len(slots)):
            if slots[place] and gone[slots[place] - 1]:
                slots[place] = -1
                entry.items -= 1
        if entry.items < before:
            _move(sets, user, 8 * np.int64(entry.items) // 5 + 1)
    return users


class Seen(Stateful):
    _users: Rows = stored("users", per="user")
    _cells: Rows = stored("cells")
    _free: Array = stored("free")

    def __init__(self) -> None:
        self._users, self._cells = Rows(_SET), Rows(np.int32, _CELL)
        self._free = np.zeros(_SIZES + 1, np.int64)

    @property
    def slots(self) -> int:
        return self._cells.size * _CELL

    def sets(self, users: int = 0) -> Sets:
        """For a kernel that touches this many users. Call `settle` after one that adds items."""
        self._users.grow(users)
        entries, cells = self._users, self._cells
        slots = cells.values.reshape(-1)
        return Sets(entries.values, entries.changed, slots, cells.changed, self._free)

    def settle(self, out_of_room: bool) -> None:
        self._cells.size = int(self._free[_SIZES])
        if out_of_room:
            self._cells.reserve(2 * len(self._cells.values) + 1024)

    def slots_of(self, user: int) -> Array:
        """For `holds`."""
        cell, slots, _ = self._users.values.item(user) if 0 <= user < self._users.size else [0] * 3
        return self._cells.values[cell : cell + slots // _CELL].reshape(-1)

    def of(self, user: int) -> Array:
        """In no order."""
        slots = self.slots_of(user)
        return slots[slots > 0] - 1

    def forget(self, users: Array, items: Array) -> None:
        """Forgetting items reads every set."""
        _forget_users(self.sets(), users[users < self._users.size].astype(np.int64))
        if not len(items):
            return
        gone = np.zeros(max(int(self._cells.used.max(initial=0)), items.max() + 1), np.bool_)
        gone[items] = True
        done = 0
        while done < self._users.size:
            done = _forget_items(self.sets(), gone, done, self._users.size)
            self.settle(out_of_room=done < self._users.size)
