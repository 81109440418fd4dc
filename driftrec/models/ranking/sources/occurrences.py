"""Where each item last occurred in users' histories. Co-visits and baskets are read from there."""

from typing import Any

import numpy as np

from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.models.ranking import arena
from driftrec.models.ranking.arena import Arena, Runs
from driftrec.models.ranking.history import COUNTED
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import stored

KEPT = 256
"""Occurrences of each item."""

_OCCURRENCE = np.dtype([("user", np.int32), ("position", np.uint32)], align=True)


@formula
def learn(occurrences: Runs, item: int, user: int, position: Any) -> None:
    occurrence = occurrences.slots[arena.push(occurrences, item, KEPT)]
    occurrence.user = user
    occurrence.position = position


@formula
def positions_near(histories: Runs, visit: Any, reach: int) -> tuple[int, int]:
    """Their start and stop. There are none if the occurrence has left, moved or been disliked."""
    run = histories.owners[visit.user]
    position = signed(visit.position)
    oldest = max(signed(run.items) - signed(run.slots), 0)
    if position < oldest:
        return 0, 0
    slot = arena.start_of(histories, visit.user) + (position & (signed(run.slots) - 1))
    if histories.slots[slot].item != visit.item or not histories.slots[slot].flags & COUNTED:
        return 0, 0
    return max(position - reach, oldest), min(position + reach + 1, signed(run.items))


@formula
def _take_out(occurrences: Runs, item: int, user: int) -> None:
    run = arena.span(occurrences, item)
    held = min(signed(occurrences.owners[item].items), run.stop - run.start)
    for slot in range(run.start, run.start + held):
        if occurrences.slots[slot].user == user:
            occurrences.slots[slot].user = VOID
            occurrences.slots[slot].position = 0
            arena.touch(occurrences, slot)


@kernel
def _forget_users(occurrences: Runs, had: Runs, users: Array) -> None:
    for user in users:
        for item_plus_one in had.slots[arena.span(had, user)]:
            if item_plus_one:
                _take_out(occurrences, item_plus_one - 1, user)


class Occurrences(Arena):
    """For each item, the users who last had it and where in their histories."""

    owners: Rows = stored("owners", per="item")

    def __init__(self) -> None:
        super().__init__(_OCCURRENCE, 4)

    def users_of(self, item: int) -> Array:
        """The distinct users of its latest occurrences."""
        cell, slots, pushed = self.owners.values.item(item)
        users = self.cells.values[cell:].reshape(-1)[: min(slots, pushed)]["user"]
        return np.unique(users[users != VOID])

    def forget_users(self, users: Array, seen: Arena) -> None:
        """Take them out of the items that they have had, while `seen` still knows which."""
        _forget_users(self.runs(), seen.runs(), users[users < seen.owners.size].astype(np.int64))

    def forget(self, users: Array, items: Array) -> None:
        self.free_runs(items)
        super().forget(users, items)
