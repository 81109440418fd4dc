"""Gives every described item that nobody has liked a short trial in a small share of the lists.

Impressions are not known, so a trial is a stretch of the stream. It ends early once a few users
have judged the item, since the sources know it by then. One that nobody likes gets no second trial.
"""

from typing import NamedTuple

import numpy as np

from driftrec.compute.draws import scramble, uniform
from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.models.ranking.rules import NEW, Offer, Rules, is_hidden, may_list
from driftrec.models.ranking.shortlist import Subject, has_item
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

SLOTS = 16
TURN = 256
"""Each time that this many events have passed, the next slot's trial ends."""
_ENOUGH_USERS = 3
_FIRST_PLACE = 2
_PLACES = 8

_UNMET, _WAITING, _TRIED = range(3)
_ENROLMENT = np.dtype([("stage", np.int32), ("earlier", np.int32)], align=True)
"""The waiting items are a stack, in which each names the one that enrolled before it."""


class TrialTables(NamedTuple):
    """`Trials`, for kernels."""

    items: Array
    items_changed: Array
    slots: Array
    """The items on trial, or `VOID`."""
    latest: Array
    """A single number: the waiting item that enrolled last, or `VOID`."""
    key: int


class Explored(NamedTuple):
    """The item that one list tries, or `VOID`, and how many others stand above it at most."""

    item: int
    place: int


@formula
def _set_stage(tables: TrialTables, item: int, stage: int, earlier: int) -> None:
    tables.items[item].stage = stage
    tables.items[item].earlier = earlier
    tables.items_changed[item] = True


@formula
def _needs_trial(offer: Offer, item: int) -> bool:
    return item != VOID and offer.likes[item] + offer.dislikes[item] < _ENOUGH_USERS


@formula
def _may_begin(offer: Offer, item: int) -> bool:
    return not offer.likes[item] and _needs_trial(offer, item) and not is_hidden(offer, item)


@formula
def _free_slot(tables: TrialTables, offer: Offer, number: int) -> int:
    """The one whose turn is furthest off, or `VOID`."""
    for back in range(SLOTS):
        slot = (number // TURN - back) % SLOTS
        if not _needs_trial(offer, tables.slots[slot]):
            return slot
    return VOID


@kernel
def enrol(tables: TrialTables, offer: Offer, items: Array, are_back: bool, number: int) -> None:
    """Items that `are_back` from being hidden may have missed their trial, and get another."""
    for item in items:
        stage = tables.items[item].stage
        is_due = stage == _UNMET or (stage == _TRIED and are_back)
        for tried in tables.slots:
            is_due &= tried != item
        if is_due and _may_begin(offer, item):
            slot = _free_slot(tables, offer, number)
            if slot == VOID:
                _set_stage(tables, item, _WAITING, tables.latest[0])
                tables.latest[0] = item
            else:
                _set_stage(tables, item, _TRIED, 0)
                tables.slots[slot] = item


@formula
def take_turn(tables: TrialTables, offer: Offer, number: int) -> None:
    """Call this when `number` events have been learned. The latest to enrol go first."""
    if number % TURN:
        return
    slot = number // TURN % SLOTS
    tables.slots[slot] = VOID
    while tables.latest[0] != VOID and tables.slots[slot] == VOID:
        item = tables.latest[0]
        tables.latest[0] = tables.items[item].earlier
        _set_stage(tables, item, _TRIED, 0)
        if _may_begin(offer, item):
            tables.slots[slot] = item


@kernel
def _withdraw(tables: TrialTables, is_gone: Array) -> None:
    later = VOID
    item = tables.latest[0]
    while item != VOID:
        earlier = signed(tables.items[item].earlier)
        if not is_gone[item]:
            later = item
        elif later == VOID:
            tables.latest[0] = earlier
        else:
            _set_stage(tables, later, _WAITING, earlier)
        item = earlier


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
            if draw > best and _needs_trial(rules.offer, item) and may_list(rules, item, NEW):
                best = draw
                chosen = item
    if has_item(subject.entries, chosen):
        chosen = VOID
    return Explored(chosen, _FIRST_PLACE + int(uniform(key, 1) * _PLACES))


class Trials(Stateful):
    """Which items are on trial, and which wait for theirs."""

    _items: Rows = stored("items", per="item")
    _slots: Array = stored("slots")
    _latest: Array = stored("latest")

    def __init__(self, key: int) -> None:
        self._items = Rows(_ENROLMENT)
        self._slots = np.full(SLOTS, VOID)
        self._latest = np.array([VOID])
        self._key = key

    def make_room(self, items: int) -> None:
        self._items.grow(items)

    def view(self) -> TrialTables:
        items = self._items
        return TrialTables(items.values, items.changed, self._slots, self._latest, self._key)

    def forget(self, users: Array, items: Array) -> None:
        if len(items) and self._latest[0] != VOID:
            _withdraw(self.view(), np.isin(np.arange(self._items.size), items))
        self._slots[np.isin(self._slots, items)] = VOID
        super().forget(users, items)
