"""Gives every described item that nobody has liked a short trial in a small share of the lists.

Impressions are not known, so a trial is a stretch of the stream. It ends early once a few users
have liked the item, since the sources know it by then. One that nobody likes gets no second trial.
"""

from typing import NamedTuple

import numpy as np

from driftrec.compute.draws import scramble, uniform
from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.models.ranking.rules import NEW, Rules, may_list
from driftrec.models.ranking.shortlist import Subject, has_item
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

SLOTS = 16
TURN = 256
"""Each time that this many events have passed, the next slot's trial ends."""
_ENOUGH_LIKES = 3
_FIRST_PLACE = 2
_PLACES = 8

_UNMET, _WAITING, _TRIED = range(3)
_WAITING_COUNT, _HAND = range(2)


class TrialTables(NamedTuple):
    """`Trials`, for kernels."""

    stages: Array
    stages_changed: Array
    slots: Array
    """The items on trial, or `VOID`."""
    counters: Array
    key: int


class Explored(NamedTuple):
    """The item that one list tries, or `VOID`, and how many others stand above it at most."""

    item: int
    place: int


@formula
def _set_stage(tables: TrialTables, item: int, stage: int) -> None:
    was_waiting = tables.stages[item] == _WAITING
    tables.counters[_WAITING_COUNT] += signed(stage == _WAITING) - signed(was_waiting)
    tables.stages[item] = stage
    tables.stages_changed[item] = True


@formula
def _is_on_trial(likes: Array, item: int) -> bool:
    return item != VOID and likes[item] < _ENOUGH_LIKES


@formula
def _free_slot(tables: TrialTables, likes: Array, number: int) -> int:
    """The one whose turn is furthest off, or `VOID`."""
    for back in range(SLOTS):
        slot = (number // TURN - back) % SLOTS
        if not _is_on_trial(likes, tables.slots[slot]):
            return slot
    return VOID


@kernel
def enrol(tables: TrialTables, likes: Array, items: Array, are_back: bool, number: int) -> None:
    """Items that `are_back` from being hidden may have missed their trial, and get another."""
    for item in items:
        is_due = tables.stages[item] == _UNMET or are_back
        for tried in tables.slots:
            is_due &= tried != item
        if is_due and not likes[item]:
            slot = _free_slot(tables, likes, number)
            _set_stage(tables, item, _WAITING if slot == VOID else _TRIED)
            if slot == VOID:
                tables.counters[_HAND] = item
            else:
                tables.slots[slot] = item


@formula
def take_turn(tables: TrialTables, likes: Array, number: int) -> None:
    """Call this when `number` events have been learned. The latest to enrol go first."""
    if number % TURN:
        return
    slot = number // TURN % SLOTS
    tables.slots[slot] = VOID
    while tables.counters[_WAITING_COUNT] and tables.slots[slot] == VOID:
        item = tables.counters[_HAND]
        tables.counters[_HAND] = (item or len(tables.stages)) - 1
        if tables.stages[item] == _WAITING:
            _set_stage(tables, item, _TRIED)
            tables.slots[slot] = VOID if likes[item] else item


@formula
def choose(tables: TrialTables, subject: Subject, rules: Rules, share: float) -> Explored:
    """The draw holds until the turn or the context changes, so that a list's pages agree."""
    key = np.uint64(tables.key + subject.number // TURN)
    for item in subject.context:
        key = scramble(key + np.uint64(item))
    chosen = VOID
    if uniform(key, 0) < share:
        best = 0.0
        for slot, item in enumerate(tables.slots):
            draw = uniform(key, 2 + slot)
            if draw > best and _is_on_trial(rules.offer.likes, item) and may_list(rules, item, NEW):
                best = draw
                chosen = item
    if has_item(subject.entries, chosen):
        chosen = VOID
    return Explored(chosen, _FIRST_PLACE + int(uniform(key, 1) * _PLACES))


class Trials(Stateful):
    """Which items are on trial, and which wait for theirs."""

    _stages: Rows = stored("stages", per="item")
    _slots: Array = stored("slots")
    _counters: Array = stored("counters", columns={"waiting": _WAITING_COUNT, "hand": _HAND})

    def __init__(self, key: int) -> None:
        self._stages = Rows(np.uint8)
        self._slots = np.full(SLOTS, VOID)
        self._counters = np.zeros(2, np.int64)
        self._key = key

    def make_room(self, items: int) -> None:
        self._stages.grow(items)

    def view(self) -> TrialTables:
        stages = self._stages
        return TrialTables(stages.used, stages.changed, self._slots, self._counters, self._key)

    def forget(self, users: Array, items: Array) -> None:
        stages = self._stages.values[items[items < self._stages.size]]
        self._counters[_WAITING_COUNT] -= np.count_nonzero(stages == _WAITING)
        self._slots[np.isin(self._slots, items)] = VOID
        super().forget(users, items)
