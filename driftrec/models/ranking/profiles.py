"""What an event means for its user: whether they like the item, and if that counts for others."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, signed
from driftrec.events.meaning import DISLIKE, INTENT, PURCHASE
from driftrec.models.ranking import arena, history, seen
from driftrec.models.ranking.arena import Runs
from driftrec.models.ranking.history import (
    COUNTED,
    CURRENT,
    DISLIKED,
    LIKED,
    RATED,
    REPEATED,
    VISIT_GAP,
    Histories,
)
from driftrec.models.ranking.seen import Seen, Sets
from driftrec.tables.stored import Stateful, stored

EVENT = np.dtype(
    [
        ("user", np.int32),
        ("item", np.int32),
        ("opinion", np.float32),  # as in a pair
        ("time", np.uint32),  # as in a history
        ("action", np.uint8),
        ("is_sampled", np.bool_),  # for the combiner to learn from
        ("is_ranked", np.bool_),  # for the report
    ],
    align=True,
)

WANTS = 1 << INTENT | 1 << PURCHASE
_LONGEST_BURST = 32
"""Items that a user may go round and round without filling their history."""
_TICK_BITS = 10
_QUIET_TICKS = 8
"""A repeat counts for other users only after this many ticks of 1,024 events each."""

# `Profiles.clock`: the latest event's time, the one before, and the latest that two events in a
# row have reached, which one absurd time cannot move.
NOW, _BEFORE, _REACHED = range(3)


class ProfileTables(NamedTuple):
    """`Profiles`, for kernels."""

    sets: Sets
    histories: Runs
    clock: Array


class Meaning(NamedTuple):
    """What `record` found an event to be."""

    is_liked: bool
    is_new: bool
    """The user has had no event with the item."""
    is_first_like: bool
    is_second_like: bool
    is_first_want: bool
    """It is their first cart or purchase of it."""
    is_first_dislike: bool
    counts: bool
    """It is liked, and is no burst: it may change what other users get."""
    age: int
    """How many of the user's events are later. It is 0 unless this one is a backfill."""


@formula
def tick_of(number: int) -> int:
    return (number >> _TICK_BITS) & 0xFFFF


@formula
def _opinion_after(opinion: Any, event: Any, liked_from: Any) -> Any:
    if not math.isnan(event.opinion):
        return event.opinion
    takes_it_back = (1 << event.action) & WANTS
    return np.float32(np.nan) if takes_it_back and opinion < liked_from else opinion


@formula
def likes(profiles: ProfileTables, event: Any, liked_from: Any) -> bool:
    """Whether the user will like the item after this event. A mere view undoes no dislike."""
    run = arena.span(profiles.sets.runs, event.user)
    place = seen.find(profiles.sets.runs.slots[run], event.item)
    before = np.float32(np.nan) if place < 0 else profiles.sets.pairs[run.start + place].opinion
    return not _opinion_after(before, event, liked_from) < liked_from


@formula
def opens_visit(profiles: ProfileTables, event: Any) -> bool:
    histories = profiles.histories
    if not history.length(histories, event.user):
        return False
    latest = signed(histories.slots[history.slot_at(histories, event.user, 0)].time)
    return 0 < latest <= signed(event.time) - VISIT_GAP


@formula
def _tell_time(clock: Array, time: Any) -> None:
    clock[_BEFORE] = clock[NOW]
    clock[NOW] = time
    clock[_REACHED] = max(clock[_REACHED], min(clock[_BEFORE], clock[NOW]))


@formula
def _renewable_age(histories: Runs, event: Any) -> int:
    """Of the item's entry, if only entries that do not count are newer. Or else `ABSENT`."""
    for age in range(min(history.length(histories, event.user), _LONGEST_BURST)):
        entry = histories.slots[history.slot_at(histories, event.user, age)]
        counts = entry.flags & COUNTED
        if entry.item == event.item and entry.flags & LIKED and not (age and counts):
            return age
        if counts or not entry.flags & LIKED:
            break
    return seen.ABSENT


@formula
def _write_entry(histories: Runs, event: Any, time: Any, number: int, age: int, flags: int) -> None:
    """A repeat within a burst only renews its entry, so that reloads push nothing out."""
    user = event.user
    is_burst = age == 0 and flags & LIKED and not flags & COUNTED
    renewed = _renewable_age(histories, event) if is_burst else seen.ABSENT
    repeats = 0
    action = event.action
    if renewed == seen.ABSENT:
        slot = history.insert(histories, user, age)
    else:
        old = histories.slots[history.slot_at(histories, user, renewed)]
        repeats = min(old.repeats + 1, 0xFFFF)
        action = max(old.action, action)
        flags = old.flags | CURRENT
        number = old.number if old.flags & COUNTED else number  # as the trends have it
        slot = history.remove(histories, user, renewed)
    entry = histories.slots[slot]
    entry.item = event.item
    entry.time = time
    entry.number = number & 0xFFFFFFFF
    entry.action = action
    entry.flags = flags
    entry.repeats = repeats


@formula
def _supersede(histories: Runs, event: Any, age: int, is_liked: bool) -> None:
    """Earlier entries with the item stop being current, and after a dislike stop counting."""
    earlier = history.age_of(histories, event.user, event.item, age)
    while earlier < history.LENGTH:
        history.clear_flags(
            histories, event.user, earlier, CURRENT if is_liked else CURRENT | COUNTED
        )
        if is_liked:
            return
        earlier = history.age_of(histories, event.user, event.item, earlier + 1)


@formula
def _has_later_entry(histories: Runs, event: Any, time: Any) -> bool:
    age = history.age_of(histories, event.user, event.item, 0)
    slot = history.slot_at(histories, event.user, age)
    return age < history.LENGTH and histories.slots[slot].time > time


@formula
def record(profiles: ProfileTables, event: Any, number: int, liked_from: Any) -> Meaning:
    sets, histories, clock = profiles
    user = event.user
    time = signed(event.time) if event.time else max(clock[NOW], clock[_REACHED])
    is_backfill = time < clock[_REACHED] - VISIT_GAP
    age = history.later_entries(histories, user, time) if is_backfill else 0
    _tell_time(clock, time)

    run = arena.span(sets.runs, user)
    place = seen.find(sets.runs.slots[run], event.item)
    is_new = place == seen.ABSENT
    slot = seen.add(sets, user, event.item) if is_new else run.start + place
    pair = sets.pairs[slot]
    seen.touch(sets, slot)
    # A later event with the item has had the last word: a dislike, however little later it was.
    may_be_late = age > 0 or (event.time > 0 and pair.opinion < liked_from)
    if may_be_late and not is_new and _has_later_entry(histories, event, time):
        return Meaning(False, False, False, False, False, False, False, age)

    pair.opinion = _opinion_after(pair.opinion, event, liked_from)
    is_liked = not pair.opinion < liked_from
    is_first_like = is_liked and pair.likes == 0
    is_second_like = is_liked and pair.likes == 1
    is_first_want = is_liked and (1 << event.action) & WANTS != 0 and not pair.actions & WANTS
    is_first_dislike = not is_liked and not pair.actions & (1 << DISLIKE)
    pair.actions |= 1 << (event.action if is_liked else DISLIKE)
    tick = tick_of(number)
    counts = is_first_like or (is_liked and (tick - pair.counted_at) & 0xFFFF >= _QUIET_TICKS)
    if is_liked:
        pair.likes = min(pair.likes + 1, 0xFF)
    if counts:
        pair.counted_at = tick

    if not is_new:
        _supersede(histories, event, age, is_liked)
    flags = LIKED | CURRENT if is_liked else DISLIKED
    flags |= (COUNTED if counts else 0) | (0 if is_new else REPEATED)
    flags |= RATED if math.isfinite(event.opinion) else 0
    _write_entry(histories, event, time, number, age, flags)
    return Meaning(
        is_liked,
        is_new,
        is_first_like,
        is_second_like,
        is_first_want,
        is_first_dislike,
        counts,
        age,
    )


class Profiles(Stateful):
    """What every user has done, and the stream's clock."""

    seen: Seen = stored("seen")
    histories: Histories = stored("histories")
    clock: Array = stored("clock", columns={"now": NOW, "before": _BEFORE, "reached": _REACHED})

    def __init__(self) -> None:
        self.seen = Seen()
        self.histories = Histories()
        self.clock = np.zeros(3, np.int64)

    def view(self) -> ProfileTables:
        return ProfileTables(self.seen.sets(), self.histories.runs(), self.clock)
