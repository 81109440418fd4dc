"""Each user's latest events, in time order."""

from typing import Any

import numpy as np

from driftrec.compute.jit import Array, formula, signed
from driftrec.models.ranking import arena
from driftrec.models.ranking.arena import Arena, Runs
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import stored

LENGTH = 256
CELL = 4

VISIT_GAP = 30 * 60
"""Idle seconds that end a visit."""

ENTRY = np.dtype(
    [
        ("item", np.int32),
        ("time", np.uint32),  # seconds since 1970 plus one, or 0 on a stream without times
        ("number", np.uint32),  # of the event, modulo 2³²
        ("action", np.uint8),
        ("flags", np.uint8),
        ("repeats", np.uint16),  # further events with the item that came straight after
    ],
    align=True,
)

LIKED = 1
CURRENT = 2
"""It is liked, and no later entry has the same item."""
COUNTED = 4
"""It is liked, and counts in what other users get."""
GIVEN = 8
"""It comes from a request, and has not been learned."""
DISLIKED = 16
REPEATED = 32
"""The user had had the item before."""
RATED = 64


@formula
def length(histories: Runs, user: int) -> int:
    run = histories.owners[user]
    return min(signed(run.items), signed(run.slots))


@formula
def slot_at(histories: Runs, user: int, age: int) -> int:
    """The slot of the entry that has `age` later ones."""
    run = histories.owners[user]
    position = signed(run.items) - 1 - age
    return arena.start_of(histories, user) + (position & (signed(run.slots) - 1))


@formula
def age_of(histories: Runs, user: int, item: int, least: int) -> int:
    """Of the newest entry with `item` from age `least` on, or `LENGTH` if there is none."""
    for age in range(least, length(histories, user)):
        if histories.slots[slot_at(histories, user, age)].item == item:
            return age
    return LENGTH


@formula
def later_entries(histories: Runs, user: int, time: Any) -> int:
    """How many entries come after this time. One that would be pushed out is not counted."""
    age = 0
    most = min(length(histories, user), LENGTH - 1)
    while age < most and histories.slots[slot_at(histories, user, age)].time > time:
        age += 1
    return age


@formula
def insert(histories: Runs, user: int, age: int) -> int:
    """Returns the slot for a new entry that has `age` later ones."""
    slot = arena.push(histories, user, LENGTH)
    for later in range(age):
        older = slot_at(histories, user, later + 1)
        histories.slots[slot] = histories.slots[older]
        arena.touch(histories, older)
        slot = older
    return slot


@formula
def remove(histories: Runs, user: int, age: int) -> int:
    """Close the gap of this entry. Returns the newest slot, which the caller must fill."""
    slot = slot_at(histories, user, age)
    arena.touch(histories, slot)
    for later in range(age - 1, -1, -1):
        newer = slot_at(histories, user, later)
        histories.slots[slot] = histories.slots[newer]
        arena.touch(histories, newer)
        slot = newer
    return slot


@formula
def clear_flags(histories: Runs, user: int, age: int, flags: int) -> None:
    slot = slot_at(histories, user, age)
    histories.slots[slot].flags &= ~flags
    arena.touch(histories, slot)


@formula
def fill_context(histories: Runs, user: int, least_age: int, context: Array) -> None:
    """The distinct liked items from that age on, newest first, with `VOID` in empty places."""
    filled = 0
    for age in range(least_age, length(histories, user)):
        entry = histories.slots[slot_at(histories, user, age)]
        context[filled] = entry.item
        filled += (entry.flags & CURRENT) != 0
        if filled == len(context):
            return
    for place in range(filled, len(context)):
        context[place] = VOID


class Histories(Arena):
    """A ring of entries for each user."""

    owners: Rows = stored("owners", per="user")

    def __init__(self) -> None:
        super().__init__(ENTRY, CELL)

    def of(self, user: int) -> Array:
        """A copy of one user's entries, oldest first."""
        known = [user] if 0 <= user < self.owners.size else []
        return self.of_many(np.array(known, np.int32))[1]

    def of_many(self, users: Array) -> tuple[Array, Array]:
        """The user of each entry, and the entries: user by user, oldest first."""
        runs = self.owners.values[users]
        lengths = np.minimum(runs["items"], runs["slots"]).astype(np.int64)
        runs = runs.repeat(lengths)
        positions = runs["items"] + np.arange(len(runs)) - lengths.cumsum().repeat(lengths)
        slots = runs["cell"].astype(np.int64) * CELL + positions % runs["slots"]
        return users.repeat(lengths), self.cells.values.reshape(-1)[slots]

    def has_likes(self, user: int) -> bool:
        cell, slots, _ = self.owners.values.item(user) if 0 <= user < self.owners.size else [0] * 3
        return bool((self.cells.values["flags"][cell : cell + slots // CELL] & CURRENT).any())

    def current(self, user: int) -> Array:
        """The distinct items that they like, oldest first."""
        entries = self.of(user)
        return entries["item"][entries["flags"] & CURRENT > 0]

    def forget(self, users: Array, items: Array) -> None:
        """Forgetting items reads every history."""
        self.free_runs(users)
        super().forget(users, items)
        if len(items):
            entries = self.cells.used
            is_gone = np.isin(entries["item"], items) & (entries["flags"] > 0)
            entries["item"][is_gone] = VOID
            entries["flags"][is_gone] = 0
            self.cells.changed[: len(entries)] |= is_gone.any(1)
