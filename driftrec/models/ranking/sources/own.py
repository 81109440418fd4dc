"""The user's own items, and their habits. It learns nothing that the profiles do not hold."""

import numpy as np

from driftrec.compute.jit import Array, formula, routine, signed
from driftrec.events.meaning import INTENT, PURCHASE
from driftrec.models.ranking import seen, shortlist
from driftrec.models.ranking.history import CURRENT, GIVEN, REPEATED, VISIT_GAP
from driftrec.models.ranking.profiles import tick_of
from driftrec.models.ranking.rules import ANY, OWN, Rules, may_list
from driftrec.models.ranking.shortlist import OWN_ITEMS, Shortlist, Subject, squash

f32 = np.float32

_PROPOSALS = 48
"""Besides the context."""
_MOST_READ = 2048
"""Slots of a user's table in which their most liked items are sought."""

FEATURES = (
    *("is_own", "likes", "intent", "purchase", "is_last", "recency", "lately", "idle"),
    *("seconds", "in_visit", "entries", "in_latest_visit", "visit_share", "visits_lately"),
    *("in_like_visits", "ticks"),
)
(
    _IS_OWN,
    _LIKES,
    _INTENT,
    _PURCHASE,
    _IS_LAST,
    _RECENCY,
    _LATELY,
    _IDLE,
    _SECONDS,
    _IN_VISIT,
    _ENTRIES,
    _IN_LATEST_VISIT,
    _VISIT_SHARE,
    _VISITS_LATELY,
    _IN_LIKE_VISITS,
    _TICKS,
) = range(OWN_ITEMS, OWN_ITEMS + len(FEATURES))
PRIOR = {"intent": 1.0}

USER_FEATURES = (
    *("constant", "is_stranger", "entries", "few_items", "repeat_share", "repeats_lately"),
    *("visit_length", "visit_repeats", "last_intent", "last_purchase", "last_repeats", "last_gap"),
)
(
    _CONSTANT,
    _IS_STRANGER,
    _USER_ENTRIES,
    _FEW_ITEMS,
    _REPEAT_SHARE,
    _REPEATS_LATELY,
    _VISIT_LENGTH,
    _VISIT_REPEATS,
    _LAST_INTENT,
    _LAST_PURCHASE,
    _LAST_REPEATS,
    _LAST_GAP,
) = range(len(USER_FEATURES))


@formula
def _squashed_ticks(subject: Subject, counted_at: int) -> f32:
    return squash((tick_of(subject.number) - counted_at) & 0xFFFF)


@formula
def propose(subject: Subject, rules: Rules, into: Shortlist) -> None:
    for item in subject.context:
        if may_list(rules, item, ANY):
            shortlist.add(into, item)
    rows = into.rows
    scores = into.row_scores[0]
    count = 0
    for place in range(0 if rules.bars_had else min(len(rules.had), _MOST_READ)):
        pair = rules.pairs[place]
        rows[count] = rules.had[place] - 1
        idle = _squashed_ticks(subject, pair.counted_at)
        scores[count] = f32(0.5) + f32(0.25) * squash(pair.likes) - f32(0.1) * idle
        count += rules.had[place] != 0
    shortlist.add_best(into, rules, OWN, rows[:count], scores[:count], _PROPOSALS)


@formula
def _describe_pairs(subject: Subject, rules: Rules, into: Shortlist) -> None:
    for index, item in enumerate(into.items[: into.size[0]]):
        place = seen.find(rules.had, item)
        if place != seen.ABSENT:
            features = into.features[index]
            pair = rules.pairs[place]
            features[_IS_OWN] = 1
            features[_LIKES] = pair.likes
            features[_INTENT] = pair.actions >> INTENT & 1
            features[_PURCHASE] = pair.actions >> PURCHASE & 1
            features[_TICKS] = f32(0.5) * _squashed_ticks(subject, pair.counted_at)


@formula
def _describe_entries(subject: Subject, into: Shortlist) -> None:
    age = 0
    weight = f32(1)
    for entry in subject.entries:
        place = into.places[entry.item]
        if place:
            features = into.features[place - 1]
            features[_IS_OWN] = 1
            features[_LIKES] += (1 + entry.repeats) * ((entry.flags & GIVEN) != 0)
            features[_LATELY] += weight
            features[_ENTRIES] += 1
            if entry.flags & CURRENT:
                seconds = shortlist.seconds_since(subject, entry.time)
                events = shortlist.events_since(subject, entry.number)
                features[_IS_LAST] = age == 0
                features[_RECENCY] = f32(2) - squash(age)
                features[_IDLE] = f32(2.5) - f32(0.5) * squash(events)
                features[_SECONDS] = f32(3) - f32(0.5) * squash(seconds)
                features[_IN_VISIT] = seconds < VISIT_GAP
        age += (entry.flags & CURRENT) != 0
        weight *= f32(0.8)


@formula
def _end_of_visit(entries: Array, start: int) -> int:
    """Where the visit that has entry `start` as its newest ends."""
    end = start + 1
    while end < len(entries) and signed(entries[end - 1].time) - entries[end].time < VISIT_GAP:
        end += 1
    return end


@formula
def _describe_visits(subject: Subject, into: Shortlist) -> None:
    """People repeat baskets, so an earlier visit counts by how much it shares with the latest."""
    entries = subject.entries
    start = _end_of_visit(entries, 0)
    latest = entries[:start]
    for entry in latest:
        if into.places[entry.item]:
            into.features[into.places[entry.item] - 1, _IN_LATEST_VISIT] = 1
    visits = 0
    weight = f32(1)
    while start < len(entries):
        visit = entries[start : _end_of_visit(entries, start)]
        shared = 0
        for entry in visit:
            shared += shortlist.has_item(latest[: shortlist.CONTEXT], entry.item)
        likeness = f32(shared) / f32(min(len(latest), shortlist.CONTEXT) * len(visit)) ** f32(0.5)
        for entry in visit:
            if into.places[entry.item]:
                features = into.features[into.places[entry.item] - 1]
                features[_VISIT_SHARE] += 1
                features[_VISITS_LATELY] += weight
                features[_IN_LIKE_VISITS] += likeness
        visits += 1
        weight *= f32(0.6)
        start += len(visit)
    for features in into.features[: into.size[0]]:
        features[_VISIT_SHARE] = f32(4) * squash(f32(3) * features[_VISIT_SHARE] / f32(visits + 1))
        features[_VISITS_LATELY] = f32(4) * squash(features[_VISITS_LATELY])
        features[_IN_LIKE_VISITS] = f32(4) * squash(f32(4) * features[_IN_LIKE_VISITS])


@routine
def describe(subject: Subject, rules: Rules, into: Shortlist) -> None:
    _describe_pairs(subject, rules, into)
    _describe_entries(subject, into)
    has_own = False
    for features in into.features[: into.size[0]]:
        has_own |= features[_ENTRIES] > 0
        features[_LIKES] = f32(2) * squash(features[_LIKES])
        features[_ENTRIES] = f32(2) * squash(features[_ENTRIES])
    if has_own:
        _describe_visits(subject, into)


@formula
def describe_user(subject: Subject, features: Array) -> None:
    features[_CONSTANT] = 1
    entries = subject.entries
    if not len(entries):
        features[_IS_STRANGER] = 1
        return
    in_visit = _end_of_visit(entries, 0)
    items = events = 0
    weight = f32(0.3)
    for age, entry in enumerate(entries):
        is_repeated = (entry.flags & REPEATED) != 0
        items += (entry.flags & CURRENT) != 0
        events += 1 + entry.repeats
        features[_REPEATS_LATELY] += weight * (is_repeated | (entry.repeats > 0))
        features[_VISIT_REPEATS] += (is_repeated & (age < in_visit)) * f32(2) / f32(in_visit + 1)
        weight *= f32(0.8)
    last = entries[0]
    features[_USER_ENTRIES] = squash(len(entries))
    features[_FEW_ITEMS] = f32(1) / f32(max(items, 1))
    features[_REPEAT_SHARE] = f32(events - items) / f32(events)
    features[_VISIT_LENGTH] = squash(in_visit)
    features[_LAST_INTENT] = last.action == INTENT
    features[_LAST_PURCHASE] = last.action == PURCHASE
    features[_LAST_REPEATS] = squash(last.repeats)
    if len(entries) > 1:
        features[_LAST_GAP] = f32(0.5) * squash(max(signed(last.time) - entries[1].time, 0))
