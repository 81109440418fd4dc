"""One list in the making: whom it is for, the items that sources propose, and their features."""

from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, routine, signed
from driftrec.compute.lanes import LANES, all_lanes, padded, store
from driftrec.models.ranking import history
from driftrec.models.ranking.arena import Runs
from driftrec.models.ranking.history import CURRENT, ENTRY, GIVEN, LIKED, REPEATED
from driftrec.models.ranking.rules import Rules, may_list
from driftrec.tables.rows import VOID, Rows

CONTEXT = 20
MOST_ITEMS = 320
MOST_ROWS = 16_384
"""Items that a source may choose its proposals from."""
_BUCKETS = 256
_NEARLY_ONE = np.float32(0.999)
MOST_GIVEN = 64
"""A request's latest `recent` items that are read."""

# Where each source's features start.
COVISITS, TRENDS, EMBEDDING, OWN_ITEMS, CONTENT, FEATURES = 0, 16, 33, 42, 58, 64
USER_FEATURES = LANES


class Subject(NamedTuple):
    """Whom a list is for, and when."""

    user: int
    """Or `VOID`."""
    entries: Array
    """Their liked events, newest first."""
    context: Array
    """The first `CONTEXT` distinct items of those."""
    number: int
    """That of the next event."""
    now: int
    """The time of the stream's latest event, as in a history."""


class Shortlist(NamedTuple):
    """Memory for one list at a time."""

    size: Array
    is_arranged: Array
    """Both are single values. The second says that variety or a trial has moved an item."""
    items: Array
    places: Array
    """For each item row, its index in `items` plus one, or 0."""
    features: Array
    user_features: Array
    scores: Array
    buckets: Array
    links: Array
    entries: Array
    context: Array
    embedding_context: Array
    queries: Array
    rows: Array
    row_scores: Array
    """Both are for a source to use while it proposes."""


def new_shortlist(places: Array, embedding_size: int) -> Shortlist:
    return Shortlist(
        size=np.zeros(1, np.int64),
        is_arranged=np.zeros(1, np.bool_),
        items=np.zeros(MOST_ITEMS, np.int32),
        places=places,
        features=Rows(np.float32, FEATURES, size=MOST_ITEMS).values,
        user_features=np.zeros(USER_FEATURES, np.float32),
        scores=np.zeros(MOST_ITEMS, np.float32),
        buckets=np.zeros(_BUCKETS, np.int32),
        links=np.zeros(MOST_ROWS, np.int32),
        entries=np.zeros(history.LENGTH + MOST_GIVEN, ENTRY),
        context=np.zeros(CONTEXT, np.int32),
        embedding_context=np.zeros(CONTEXT, np.int32),
        queries=Rows(np.float32, padded(embedding_size), size=4).values,
        rows=np.zeros(MOST_ROWS, np.int32),
        row_scores=np.zeros((2, MOST_ROWS), np.float32),
    )


@formula
def add(shortlist: Shortlist, item: int) -> None:
    """Its features start at zero."""
    if not shortlist.places[item]:
        for column in range(0, FEATURES, LANES):
            store(shortlist.features[shortlist.size[0]], column, all_lanes())
        shortlist.items[shortlist.size[0]] = item
        shortlist.size[0] += 1
        shortlist.places[item] = shortlist.size[0]


@routine
def add_best(
    shortlist: Shortlist, rules: Rules, wanted: int, rows: Array, scores: Array, count: int
) -> None:
    """Add about the best `count` of `rows` that are not on the shortlist yet.

    `scores` run from 0 up to 1. They are only sorted into buckets, which is far faster than a heap.
    """
    buckets, links = shortlist.buckets, shortlist.links
    for bucket in range(_BUCKETS):
        buckets[bucket] = VOID
    for index in range(len(rows) - 1, -1, -1):
        own = np.uint32(min(max(np.float32(0), scores[index]), _NEARLY_ONE) * _BUCKETS)
        links[np.uint32(index)] = buckets[own]
        buckets[own] = index
    full = shortlist.size[0] + count
    for bucket in range(_BUCKETS - 1, -1, -1):
        index = buckets[bucket]
        while index != VOID:
            if shortlist.size[0] == full:
                return
            if not shortlist.places[rows[index]] and may_list(rules, rows[index], wanted):
                add(shortlist, rows[index])
            index = links[index]


@formula
def sort_best(shortlist: Shortlist, most: int) -> int:
    """Put the indices of the best into `rows`, in order. Returns how many there are."""
    scores = shortlist.scores
    order = shortlist.rows
    for index in range(shortlist.size[0]):
        place = min(index, most)
        while place and scores[index] > scores[order[place - 1]]:
            order[place] = order[place - 1]
            place -= 1
        order[place] = index
    return min(most, shortlist.size[0])


@formula
def clear(shortlist: Shortlist) -> None:
    for item in shortlist.items[: shortlist.size[0]]:
        shortlist.places[item] = 0
    shortlist.size[0] = 0
    shortlist.is_arranged[0] = False
    store(shortlist.user_features, 0, all_lanes())


@formula
def has_item(entries: Array, item: int) -> bool:
    for entry in entries:  # noqa: SIM110  numba has no any() over a generator
        if entry.item == item:
            return True
    return False


@formula
def _give(entries: Array, recent: Array, number: int, now: Any) -> int:
    """Write a request's items as if they were the stream's last events. Returns how many."""
    count = 0
    for age in range(min(len(recent), MOST_GIVEN)):
        item = recent[len(recent) - 1 - age]
        if count and entries[count - 1].item == item:
            entries[count - 1].repeats += 1
            continue
        entry = entries[count]
        entry.flags = LIKED | GIVEN | CURRENT
        for later in entries[:count]:
            if later.item == item:
                later.flags |= REPEATED
                entry.flags &= ~CURRENT
        entry.item = item
        entry.time = now
        entry.number = (number - 1 - age) & 0xFFFFFFFF
        entry.action = 0
        entry.repeats = 0
        count += 1
    return count


@formula
def make_subject(
    shortlist: Shortlist, histories: Runs, user: int, recent: Array, number: int, now: Any
) -> Subject:
    """`recent` are items that come after the user's own events, oldest first."""
    entries = shortlist.entries
    count = given = _give(entries, recent, number, now)
    for age in range(0 if user == VOID else history.length(histories, user)):
        entries[count] = histories.slots[history.slot_at(histories, user, age)]
        if has_item(entries[:given], entries[count].item):
            entries[count].flags &= ~CURRENT
        count += entries[count].flags & LIKED
    distinct = 0
    for entry in entries[:count]:
        if entry.flags & CURRENT and distinct < CONTEXT:
            shortlist.context[distinct] = entry.item
            distinct += 1
    latest = max(now, signed(entries[0].time)) if count else now
    return Subject(user, entries[:count], shortlist.context[:distinct], number, latest)


@formula
def events_since(subject: Subject, number: Any) -> np.float32:
    return np.float32((subject.number - 1 - signed(number)) & 0xFFFFFFFF)


@formula
def seconds_since(subject: Subject, time: Any) -> np.float32:
    return np.float32(max(subject.now - signed(time), 0))


@formula
def squash(value: Any) -> np.float32:
    """About log₂(1 + value) / 4, which brings counts and durations to the size of a feature."""
    bits = np.float32(np.float32(1) + np.float32(value)).view(np.int32)
    return np.float32(bits - 0x3F800000) * np.float32(2**-25)
