"""What each user has had to do with each item: a small hash table for every user."""

from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.models.ranking import arena
from driftrec.models.ranking.arena import Arena, Runs
from driftrec.tables.rows import Rows
from driftrec.tables.stored import stored

CELL = 8
"""Slots that are searched together. A slot holds an item plus one."""

ABSENT = -1

PAIR = np.dtype(
    [
        ("opinion", np.float32),  # the latest rating, minus infinity for a dislike, or NaN
        ("likes", np.uint8),  # events, up to 255
        ("actions", np.uint8),  # a bit for each `Action` that there has been
        ("counted_at", np.uint16),  # when it last counted for other users, in `Profiles`' ticks
    ],
    align=True,
)


class Sets(NamedTuple):
    """The tables of all users, for kernels."""

    runs: Runs
    pairs: Array
    """One for each slot."""
    pairs_changed: Array


@formula
def home(slots: Array, item: Any) -> np.uint64:
    """The start of the cell where the search for `item` begins. Cells fill from the front."""
    mixed = np.uint64(np.uint32(np.uint64(item) * np.uint64(0x9E3779B1)))
    return (mixed * np.uint64(len(slots) // CELL) >> np.uint64(32)) * np.uint64(CELL)


@formula
def holds(slots: Array, item: int) -> bool:
    """It compares a whole cell at once, since a branch for each slot could not be predicted."""
    place = home(slots, item)
    wanted = np.int32(item + 1)
    matches = 0
    while len(slots):
        for slot in range(CELL):
            matches |= slots[place + np.uint64(slot)] == wanted
        is_full = slots[place + np.uint64(CELL - 1)] != 0
        if matches >= is_full:  # found, or it would have had room here
            break
        place = (place + np.uint64(CELL)) & np.uint64(len(slots) - 1)
    return matches > 0


@formula
def _probe(slots: Array, item: int) -> int:
    """Where `item` is, or else where it belongs."""
    place = signed(home(slots, item))
    while slots[place] and slots[place] != item + 1:
        place = (place + 1) & (len(slots) - 1)
    return place


@formula
def find(slots: Array, item: int) -> int:
    """The place of `item` among one user's slots, or `ABSENT`."""
    return _probe(slots, item) if holds(slots, item) else ABSENT


@formula
def touch(sets: Sets, slot: int) -> None:
    sets.pairs_changed[slot // CELL] = True


@formula
def _wipe_pairs(sets: Sets, run: slice) -> None:
    for slot in range(run.start, run.stop):
        pair = sets.pairs[slot]
        pair.opinion = 0
        pair.likes = 0
        pair.actions = 0
        pair.counted_at = 0
        touch(sets, slot)


@formula
def _move(sets: Sets, user: int, room: Any) -> None:
    """Give `user` at least `room` slots. Slots below zero are left behind."""
    runs = sets.runs
    old = arena.span(runs, user)
    arena.allocate(runs, user, room)
    new = arena.span(runs, user)
    for slot in range(old.start, old.stop):
        if runs.slots[slot] > 0:
            moved = new.start + _probe(runs.slots[new], runs.slots[slot] - 1)
            runs.slots[moved] = runs.slots[slot]
            sets.pairs[moved] = sets.pairs[slot]
            touch(sets, moved)
    _wipe_pairs(sets, old)
    arena.free(runs, old)


@formula
def has_room(sets: Sets, user: int) -> bool:
    """Whether the table is long enough for this user's part to grow."""
    return arena.has_room(sets.runs, max(2 * signed(sets.runs.owners[user].slots), CELL))


@formula
def add(sets: Sets, user: int, item: int) -> int:
    """Returns the slot of a new pair. `item` must be new to `user`, who must have room."""
    runs = sets.runs
    run = runs.owners[user]
    if 8 * (run.items + 1) > 5 * signed(run.slots):
        _move(sets, user, 2 * signed(run.slots))
    slot = arena.start_of(runs, user) + _probe(runs.slots[arena.span(runs, user)], item)
    runs.slots[slot] = item + 1
    _wipe_pairs(sets, slice(slot, slot + 1))
    sets.pairs[slot].opinion = np.nan
    run.items += 1
    runs.owners_changed[user] = True
    arena.touch(runs, slot)
    return slot


@kernel
def _wipe_users(sets: Sets, users: Array) -> None:
    for user in users:
        _wipe_pairs(sets, arena.span(sets.runs, user))


@kernel
def _forget_items(sets: Sets, is_gone: Array, first: int, users: int) -> int:
    """Go through the users from `first` on. Returns the one at which room ran out."""
    for user in range(first, users):
        if not has_room(sets, user):
            return user
        run = sets.runs.owners[user]
        slots = sets.runs.slots[arena.span(sets.runs, user)]
        before = run.items
        for place in range(len(slots)):
            if 0 < slots[place] <= len(is_gone) and is_gone[slots[place] - 1]:
                slots[place] = -1
                run.items -= 1
        if run.items < before:
            _move(sets, user, 8 * signed(run.items) // 5 + 1)
    return users


class Seen(Arena):
    """Every item that each user has had an event with, and what came of it."""

    owners: Rows = stored("owners", per="user")
    _pairs: Rows = stored("pairs")

    def __init__(self) -> None:
        super().__init__(np.int32, CELL)
        self._pairs = Rows(PAIR, CELL)

    def sets(self) -> Sets:
        return Sets(self.runs(), self._pairs.values.reshape(-1), self._pairs.changed)

    def make_room(self, owners: int, slots: int) -> None:
        super().make_room(owners, slots)
        self._pairs.reserve(len(self.cells.values))

    def make_room_for(self, user: int) -> None:
        self.make_room(user + 1, 0)
        self.make_room(user + 1, 2 * int(self.owners.values["slots"][user]) + 1024 * CELL)

    def settle(self) -> None:
        super().settle()
        self._pairs.size = self.cells.size

    def of(self, user: int) -> tuple[Array, Array]:
        """One user's slots and pairs."""
        cell, slots, _ = self.owners.values.item(user) if 0 <= user < self.owners.size else [0] * 3
        cells = slice(cell, cell + slots // CELL)
        return self.cells.values[cells].reshape(-1), self._pairs.values[cells].reshape(-1)

    def forget(self, users: Array, items: Array) -> None:
        """Forgetting items reads every user's table."""
        _wipe_users(self.sets(), users[users < self.owners.size].astype(np.int64))
        self.free_runs(users)
        super().forget(users, items)
        if not len(items):
            return
        is_gone = np.zeros(items.max() + 1, np.bool_)
        is_gone[items] = True
        done = 0
        while done < self.owners.size:
            self.make_room_for(done)
            done = _forget_items(self.sets(), is_gone, done, self.owners.size)
            self.settle()
