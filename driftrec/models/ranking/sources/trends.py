"""What all users have liked lately, at three speeds, and what else is counted for each item."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, routine, signed
from driftrec.models.ranking import shortlist
from driftrec.models.ranking.history import COUNTED
from driftrec.models.ranking.profiles import Meaning
from driftrec.models.ranking.rules import NEW, Rules
from driftrec.models.ranking.shortlist import TRENDS, Shortlist, Subject, squash
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

f32 = np.float32

FAST, MEDIUM, SLOW = range(3)
_LIFETIMES = (300.0, 3000.0, 30_000.0)
"""Events of the stream in which a count fades to 1/e."""

ACTIVE = 2048
"""Items that are kept at hand for the sources that cannot look at them all."""
_LEAST_ROWS = 2
"""A column of fewer is contiguous, and kernels would be compiled again for it."""
_NO_TREND = -100
_CONTESTED = 8
_PROPOSALS = 20
_FAST_BONUS = f32(1.5)

ITEM = np.dtype(
    [
        # The logarithm of a fading count, plus the event's number over the lifetime. So items
        # compare without regard to when each was last written.
        ("trends", np.float64, 3),
        ("first", np.uint32),  # event numbers, modulo 2³²
        ("last", np.uint32),
        ("last_but_one", np.uint32),
        ("likes", f32),  # these count each user once
        ("dislikes", f32),
        ("wanted", f32),  # carts and purchases
        ("repeats", f32),
        ("ratings", f32),  # the sum of their standard scores
        ("is_active", np.bool_),
        ("is_described", np.bool_),
    ],
    align=True,
)

FEATURES = (
    *("fast", "medium", "slow", "likes", "age", "idle", "disliked", "wanted", "repeated"),
    *("rating", "is_unproven", "likes_apart", "likes_above", "rating_apart", "slow_apart"),
    *("age_apart", "launch_apart"),
)
(
    _LIKES,
    _AGE,
    _IDLE,
    _DISLIKED,
    _WANTED,
    _REPEATED,
    _RATING,
    _UNPROVEN,
    _LIKES_APART,
    _LIKES_ABOVE,
    _RATING_APART,
    _SLOW_APART,
    _AGE_APART,
    _LAUNCH_APART,
) = range(TRENDS + len(_LIFETIMES), TRENDS + len(FEATURES))
USER_FEATURES = ("last_likes", "last_trend", "last_repeated")
PRIOR = {"medium": 1.0, "slow": 1.0, "disliked": -4.0}


class TrendTables(NamedTuple):
    """`Trends`, for kernels."""

    items: Array
    items_changed: Array
    active: Array
    active_changed: Array
    counters: Array


_ACTIVE_COUNT, _HAND, _ONLY_DESCRIBED = range(3)


@formula
def active_count(tables: TrendTables) -> int:
    return tables.counters[_ACTIVE_COUNT]


@formula
def log_trend(item: Any, speed: int, number: int) -> f32:
    return f32(item.trends[speed] - number * (1 / _LIFETIMES[speed]))


@formula
def _activate(tables: TrendTables, row: int, number: int) -> None:
    """Once there is no room, it takes the place of the weakest of the next few."""
    counters = tables.counters
    place = counters[_ACTIVE_COUNT]
    if place < ACTIVE:
        counters[_ACTIVE_COUNT] += 1
    else:
        weakest = f32(np.inf)
        for contested in range(counters[_HAND], counters[_HAND] + _CONTESTED):
            item = tables.items[tables.active[contested]]
            standing = max(log_trend(item, SLOW, number), log_trend(item, MEDIUM, number) + f32(1))
            if standing < weakest:
                weakest = standing
                place = contested
        counters[_HAND] = (counters[_HAND] + _CONTESTED) % ACTIVE
        for coming in range(counters[_HAND], counters[_HAND] + _CONTESTED):
            prefetch(tables.items, tables.active[coming])
        tables.items[tables.active[place]].is_active = False
        tables.items_changed[tables.active[place]] = True
    tables.active[place] = row
    tables.active_changed[place] = True
    tables.items[row].is_active = True


@formula
def learn(tables: TrendTables, event: Any, meaning: Meaning, number: int, scale: Any) -> None:
    item = tables.items[event.item]
    tables.items_changed[event.item] = True
    tables.counters[_ONLY_DESCRIBED] -= item.is_described and not item.likes + item.dislikes
    item.dislikes += meaning.is_first_dislike
    if meaning.is_new and scale.is_opinion and math.isfinite(event.opinion):
        item.ratings += min(max((event.opinion - scale.centre) / scale.spread, f32(-3)), f32(3))
    item.repeats += meaning.is_second_like
    item.wanted += meaning.is_first_want
    if not meaning.counts:
        return
    is_first = item.likes == 0
    item.likes += meaning.is_first_like
    if is_first:
        item.first = item.last = number & 0xFFFFFFFF
    elif meaning.age:  # a backfill is no news
        return
    for speed in range(3):
        earlier = f32(0) if is_first else math.exp(log_trend(item, speed, number))
        item.trends[speed] = math.log(f32(1) + earlier) + number * (1 / _LIFETIMES[speed])
    item.last_but_one = item.last
    item.last = number & 0xFFFFFFFF
    if not item.is_active:
        _activate(tables, event.item, number)


@formula
def propose(
    tables: TrendTables, subject: Subject, rules: Rules, items: Array, into: Shortlist
) -> None:
    scores = into.row_scores[0, : len(items)]
    for index, row in enumerate(items):
        item = tables.items[np.uint32(row)]
        fast = log_trend(item, FAST, subject.number) + _FAST_BONUS
        scores[index] = (max(fast, log_trend(item, MEDIUM, subject.number)) + f32(2)) * f32(1 / 12)
    shortlist.add_best(into, rules, NEW, items, scores, _PROPOSALS)


@formula
def _per_user(item: Any, count: f32) -> f32:
    """Shrunk towards zero while the item has had few users."""
    return count / (item.likes + item.dislikes + f32(4))


@formula
def _trend(item: Any, speed: int, subject: Subject) -> f32:
    return f32(math.exp(max(log_trend(item, speed, subject.number), f32(-20))))


@formula
def _squash_trend(trend: f32) -> f32:
    return squash(max(f32(4) * trend, f32(0)))


@formula
def _age(item: Any, subject: Subject) -> f32:
    return squash(shortlist.events_since(subject, item.first))


@formula
def describe_user(tables: TrendTables, subject: Subject, features: Array) -> None:
    """By their last item, which shows whether their context has gone stale."""
    if len(subject.context):
        item = tables.items[subject.context[0]]
        features[0] = squash(item.likes)
        features[1] = _squash_trend(_trend(item, MEDIUM, subject))
        features[2] = _per_user(item, item.repeats)


@formula
def _leave_out_own(tables: TrendTables, subject: Subject, into: Shortlist) -> None:
    """A visitor's `recent` items are in no count, so a user's own events must not be either."""
    for entry in subject.entries:
        place = into.places[entry.item]
        if place and entry.flags & COUNTED:
            features = into.features[place - 1]
            elapsed = shortlist.events_since(subject, entry.number) + f32(1)
            for speed in range(3):
                features[TRENDS + speed] -= math.exp(-elapsed / f32(_LIFETIMES[speed]))
            item = tables.items[entry.item]
            features[_LIKES] = item.likes - f32(1)
            if item.last == entry.number:
                features[_IDLE] = shortlist.events_since(subject, item.last_but_one)


@formula
def _compare_with_context(tables: TrendTables, subject: Subject, into: Shortlist) -> None:
    """People go from an item to others that are about as popular, as well rated and as new."""
    weights = likes = rating = slow = age = f32(0)
    weight = f32(1)
    for row in subject.context[:8]:
        item = tables.items[row]
        weights += weight
        likes += weight * squash(item.likes)
        rating += weight * _per_user(item, item.ratings)
        slow += weight * _squash_trend(_trend(item, SLOW, subject))
        age += weight * _age(item, subject)
        weight *= f32(0.6)
    launch = signed(tables.items[subject.context[0]].first)
    for index, row in enumerate(into.items[: into.size[0]]):
        features = into.features[index]
        more_likes = f32(2) * (features[_LIKES] - likes / weights)
        features[_LIKES_APART] = abs(more_likes)
        features[_LIKES_ABOVE] = max(more_likes, f32(0))
        features[_RATING_APART] = f32(2) * abs(features[_RATING] - rating / weights)
        features[_SLOW_APART] = f32(2) * abs(features[TRENDS + SLOW] - slow / weights)
        features[_AGE_APART] = abs(features[_AGE] - age / weights)
        features[_LAUNCH_APART] = f32(0.5) * squash(abs(tables.items[row].first - launch))


@routine
def describe(tables: TrendTables, subject: Subject, into: Shortlist) -> None:
    items = into.items[: into.size[0]]
    for index, row in enumerate(items):
        item = tables.items[row]
        features = into.features[index]
        for speed in range(3):
            features[TRENDS + speed] = _trend(item, speed, subject)
        features[_LIKES] = item.likes
        features[_IDLE] = shortlist.events_since(subject, item.last)
    _leave_out_own(tables, subject, into)
    for index, row in enumerate(items):
        item = tables.items[row]
        features = into.features[index]
        for speed in range(3):
            features[TRENDS + speed] = _squash_trend(features[TRENDS + speed])
        features[_UNPROVEN] = f32(1) / (f32(1) + features[_LIKES])
        features[_LIKES] = squash(features[_LIKES])
        features[_IDLE] = squash(features[_IDLE])
        features[_AGE] = _age(item, subject)
        features[_DISLIKED] = _per_user(item, item.dislikes)
        features[_WANTED] = _per_user(item, item.wanted)
        features[_REPEATED] = _per_user(item, item.repeats)
        features[_RATING] = _per_user(item, item.ratings)
    if len(subject.context):
        _compare_with_context(tables, subject, into)


class Trends(Stateful):
    """The counts of every item, and the active items: the newest and the most liked lately."""

    items: Rows = stored("items", per="item")
    _active: Rows = stored("active")
    _counters: Array = stored(
        "counters",
        columns={"active": _ACTIVE_COUNT, "hand": _HAND, "only_described": _ONLY_DESCRIBED},
    )

    def __init__(self) -> None:
        self.items = Rows(ITEM)
        self.items.reserve(_LEAST_ROWS)
        self._active = Rows(np.int32, size=ACTIVE)
        self._counters = np.zeros(3, np.int64)

    @property
    def likes(self) -> Array:
        return self.column("likes")

    def column(self, name: str) -> Array:
        return self.items.values[name][: max(self.items.size, _LEAST_ROWS)]

    @property
    def active_count(self) -> int:
        return int(self._counters[_ACTIVE_COUNT])

    @property
    def only_described(self) -> int:
        """How many items have had no event."""
        return int(self._counters[_ONLY_DESCRIBED])

    def view(self) -> TrendTables:
        items, active = self.items, self._active
        return TrendTables(
            items.values, items.changed, active.values, active.changed, self._counters
        )

    def introduce(self, items: Array, number: int) -> None:
        """Note that these items are described. New ones are dated from now, and have no trend."""
        values = self.items.values
        items = np.unique(items[~values["is_described"][items]])
        values["is_described"][items] = self.items.changed[items] = True
        self._counters[_ONLY_DESCRIBED] += self.count_only_described(items)
        items = items[values["likes"][items] == 0]
        values["trends"][items] = _NO_TREND
        values["first"][items] = values["last"][items] = number & 0xFFFFFFFF

    def count_only_described(self, items: Array) -> int:
        counts = self.items.values[items[items < self.items.size]]
        has_events = counts["likes"] + counts["dislikes"] > 0
        return int(np.count_nonzero(counts["is_described"] & ~has_events))

    def restored(self) -> None:
        self.items.reserve(_LEAST_ROWS)
        self._fill_up()

    def forget(self, users: Array, items: Array) -> None:
        self._counters[_ONLY_DESCRIBED] -= self.count_only_described(items)
        super().forget(users, items)
        if len(items):
            rows = self._active.values[: self._counters[_ACTIVE_COUNT]]
            self._set_active(rows[~np.isin(rows, items)])
            self._fill_up()

    def _fill_up(self) -> None:
        """While there is room, no liked item is left out."""
        count = self._counters[_ACTIVE_COUNT]
        if count == ACTIVE:
            return
        items = self.items.used
        is_left_out = items["likes"] > 0
        is_left_out[self._active.values[:count]] = False
        rows = np.flatnonzero(is_left_out)
        if len(rows):
            best = rows[
                np.lexsort((-items["likes"][rows], -items["trends"][rows, SLOW]))[: ACTIVE - count]
            ]
            items["is_active"][best] = self.items.changed[best] = True
            self._set_active(np.concatenate([self._active.values[:count], best]))

    def _set_active(self, rows: Array) -> None:
        self._active.put(slice(None), np.pad(rows, (0, ACTIVE - len(rows))))
        self._counters[_ACTIVE_COUNT] = len(rows)
