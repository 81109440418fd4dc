"""Gives a visitor's history to an account that has one of its own."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.events.meaning import DISLIKE
from driftrec.models.ranking import arena, history, seen
from driftrec.models.ranking.arena import Runs
from driftrec.models.ranking.history import COUNTED, CURRENT, DISLIKED, LIKED, RATED, REPEATED
from driftrec.models.ranking.profiles import WANTS
from driftrec.models.ranking.ranker import Ranker
from driftrec.models.ranking.seen import Sets
from driftrec.tables.rows import VOID

_NOWHERE = -1
_NO_ITEMS = np.empty(0, np.int64)


class _Side(NamedTuple):
    """One of the two users, with a copy of their history."""

    user: int
    entries: Array
    """Oldest first."""
    first: int
    """The position of the oldest."""
    moved_to: Array
    """Each entry's position in the merged history."""


@formula
def _is_later(one: Any, other: Any) -> bool:
    if one.time != other.time:
        return one.time > other.time
    return (signed(one.number) - signed(other.number)) & 0xFFFFFFFF < 2**31


@formula
def _interleave(histories: Runs, visitor: _Side, account: _Side) -> None:
    """Write the account's ring anew, from the newest entry back."""
    for _ in range(len(visitor.entries)):
        arena.push(histories, account.user, history.LENGTH)
    given = len(visitor.entries) - 1
    own = len(account.entries) - 1
    newest = signed(histories.owners[account.user].items) - 1
    for age in range(given + own + 2):
        if own < 0 or (given >= 0 and _is_later(visitor.entries[given], account.entries[own])):
            entry = visitor.entries[given]
            visitor.moved_to[given] = newest - age
            given -= 1
        else:
            entry = account.entries[own]
            account.moved_to[own] = newest - age
            own -= 1
        if age < history.LENGTH:
            slot = history.slot_at(histories, account.user, age)
            histories.slots[slot] = entry
            arena.touch(histories, slot)


@formula
def _point_at_account(occurrences: Runs, item: int, side: _Side, account: int) -> None:
    """Move this user's occurrences of an item to where their entries went, and void the rest."""
    run = arena.span(occurrences, item)
    held = min(signed(occurrences.owners[item].items), run.stop - run.start)
    for slot in range(run.start, run.start + held):
        occurrence = occurrences.slots[slot]
        if occurrence.user == side.user:
            index = signed(occurrence.position) - side.first
            is_valid = 0 <= index < len(side.entries) and side.entries[index].item == item
            occurrence.user = account if is_valid else VOID
            occurrence.position = side.moved_to[index] if is_valid else 0
            arena.touch(occurrences, slot)


@formula
def _move_occurrences(occurrences: Runs, had: Runs, visitor: _Side, account: _Side) -> None:
    for index in range(len(account.entries) - 1, -1, -1):
        if account.moved_to[index] == account.first + index:
            break  # the older ones have stayed too
        item = account.entries[index].item
        if item != VOID and _newest(account, item) == index:
            _point_at_account(occurrences, item, account, account.user)
    for item_plus_one in had.slots[arena.span(had, visitor.user)]:
        if item_plus_one:
            _point_at_account(occurrences, item_plus_one - 1, visitor, account.user)


@formula
def _newest(side: _Side, item: int) -> int:
    for index in range(len(side.entries) - 1, -1, -1):
        if side.entries[index].item == item:
            return index
    return _NOWHERE


@formula
def _last_word(side: _Side, item: int, actions: int, flags: int) -> int:
    """The merged position of the newest entry with one of these actions or flags."""
    for index in range(len(side.entries) - 1, -1, -1):
        entry = side.entries[index]
        if entry.item == item and ((1 << entry.action) & actions or entry.flags & flags):
            return side.moved_to[index]
    return _NOWHERE


@formula
def _stated_at(side: _Side, item: int, opinion: Any, liked_from: Any) -> int:
    """Where a user gave their opinion. One that has left the history is older than any in it."""
    if math.isnan(opinion):
        return _NOWHERE - 1
    position = _last_word(side, item, 1 << DISLIKE, RATED)
    if position == _NOWHERE and opinion >= liked_from:  # a burst renews an entry, but not its flags
        return _last_word(side, item, 0, LIKED)
    return position


@formula
def _combine_pairs(
    given: Any, own: Any, item: int, visitor: _Side, account: _Side, liked_from: Any
) -> int:
    """The later opinion wins, and a cart or purchase after it takes a dislike back.

    Returns the position of that opinion.
    """
    given_at = _stated_at(visitor, item, given.opinion, liked_from)
    own_at = _stated_at(account, item, own.opinion, liked_from)
    is_given = given_at >= own_at
    opinion = given.opinion if is_given else own.opinion
    stated_at = max(given_at, own_at)
    wanted_at = _last_word(account if is_given else visitor, item, WANTS, 0)
    is_taken_back = opinion < liked_from and wanted_at > stated_at
    own.opinion = np.float32(np.nan) if is_taken_back else opinion
    if own.likes == 0:
        own.counted_at = given.counted_at
    own.likes = min(signed(own.likes) + signed(given.likes), 0xFF)
    own.actions |= given.actions
    return stated_at


@formula
def _mend_flags(histories: Runs, user: int, item: int, is_liked: bool, stated_at: int) -> None:
    """Make the entries of an item that both have had look as if one user had had it."""
    newest = signed(histories.owners[user].items) - 1
    has_current = False
    is_overruled = not is_liked
    age = history.age_of(histories, user, item, 0)
    while age < history.LENGTH:
        slot = history.slot_at(histories, user, age)
        entry = histories.slots[slot]
        flags = entry.flags & ~CURRENT
        if not is_liked and newest - age > stated_at:  # a mere view undoes no dislike
            flags = flags & ~LIKED | DISLIKED
        if is_liked and not has_current:
            flags = flags & ~DISLIKED | LIKED | CURRENT
            has_current = True
        is_overruled |= flags & DISLIKED != 0
        age = history.age_of(histories, user, item, age + 1)
        flags &= ~(COUNTED if is_overruled else 0)
        entry.flags = flags | (REPEATED if age < history.LENGTH else 0)
        arena.touch(histories, slot)


@kernel
def _merge(
    sets: Sets, histories: Runs, occurrences: Runs, visitor: _Side, account: _Side, liked_from: Any
) -> None:
    _interleave(histories, visitor, account)
    had = sets.runs
    _move_occurrences(occurrences, had, visitor, account)
    run = arena.span(had, visitor.user)
    for given in range(run.start, run.stop):
        if not had.slots[given]:
            continue
        item = had.slots[given] - 1
        own_run = arena.span(had, account.user)
        place = seen.find(had.slots[own_run], item)
        if place == seen.ABSENT:
            own = seen.add(sets, account.user, item)
            sets.pairs[own] = sets.pairs[given]
        else:
            own = own_run.start + place
            pair = sets.pairs[own]
            stated_at = _combine_pairs(sets.pairs[given], pair, item, visitor, account, liked_from)
            _mend_flags(histories, account.user, item, not pair.opinion < liked_from, stated_at)
        seen.touch(sets, own)


def _side(ranker: Ranker, user: int) -> _Side:
    histories = ranker.profiles.histories
    entries = histories.of(user)
    first = int(histories.owners.values["items"][user]) - len(entries)
    return _Side(user, entries, first, np.empty(len(entries), np.int64))


def merge_users(ranker: Ranker, visitor: int, account: int) -> None:
    """Move the visitor's history, opinions and co-visits to the account. Both have had events.

    The visitor's row keeps its vector, which a tuner's window may need, until it is forgotten.
    """
    profiles = ranker.profiles
    slots = profiles.seen.owners.values["slots"]
    # The account's table may double several times, and leaves each smaller run behind.
    profiles.seen.make_room(0, 4 * (int(slots[visitor]) + int(slots[account]) + seen.CELL))
    profiles.histories.make_room(0, 2 * history.LENGTH)
    _merge(
        profiles.seen.sets(),
        profiles.histories.runs(),
        ranker.covisits.runs(),
        _side(ranker, visitor),
        _side(ranker, account),
        ranker.scale["liked_from"],
    )
    profiles.seen.settle()
    profiles.histories.settle()
    profiles.forget(np.array([visitor]), _NO_ITEMS)
