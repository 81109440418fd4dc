"""Items that other users had near the ones that this user has just had.

Each item keeps where it last occurred in users' histories, and a list walks those histories. So an
event writes one slot, and erasing a user takes all their co-visits away. A step of the walk adds to
sixteen sums at once. They differ in how they weigh the step, the context item and the other user.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, routine, signed
from driftrec.compute.lanes import (
    LANES,
    all_lanes,
    if_positive,
    load,
    root,
    store,
    total,
)
from driftrec.models.ranking import arena, shortlist
from driftrec.models.ranking.arena import Runs
from driftrec.models.ranking.history import COUNTED, VISIT_GAP
from driftrec.models.ranking.rules import NEW, OWN, Rules
from driftrec.models.ranking.shortlist import Shortlist, Subject, squash
from driftrec.models.ranking.sources.covisit_sums import (
    AGE_WEIGHTS,
    CLOSENESS,
    COSINE,
    FRESHNESS,
    HOP,
    MEASURED,
    OVERLAP,
    PROPOSING,
    RARITY,
    REACH,
    STEP_WEIGHTS,
    SUMS,
    fading,
)
from driftrec.models.ranking.sources.occurrences import KEPT, Occurrences, positions_near
from driftrec.tables.rows import VOID, Rows

f32 = np.float32

_MOST_VISITS = 1024
"""Occurrences that one list reads."""
_FEW_VISITS = 512
_SECOND_HOPS = 8
_VISITS_PER_HOP = 32
"""Where the context has few visits, its best co-visited items get some too."""
_NEW_PROPOSALS = 96
_OWN_PROPOSALS = 32

_VISIT = np.dtype(
    [
        ("user", np.int32),
        ("position", np.uint32),
        ("item", np.int32),
        ("age", np.int32),  # of the item in the context, or `HOP`
        ("weight", f32),
        ("neighbour", np.int32),
    ],
    align=True,
)
_NEIGHBOUR = np.dtype(
    [
        ("user_plus_one", np.int32),
        ("overlap", f32),
        ("shared", np.int32),  # a bit for each context item
    ],
    align=True,
)
_NEIGHBOUR_SLOTS = 4 * _MOST_VISITS

FEATURES = tuple(SUMS)
PRIOR = {"after": 1.0, "near_any": 1.0, "neighbours": 1.0, "near_lately": 0.5}
NEAR_LATELY = FEATURES.index("near_lately")

_AGE_SHARES = fading(0.85).astype(f32)
"""Of the visits, for each context item."""


class CovisitTables(NamedTuple):
    """`Covisits`, for kernels."""

    occurrences: Runs
    places: Array
    """For each item row, its index in `reached` plus one, or 0."""
    reached: Array
    """The items that the last walk came to. The first place holds their number."""
    sums: Array
    """A row for each place of `reached`. The first row stays zero."""
    scores: Array
    visits: Array
    visit_count: Array
    """A single number."""
    neighbours: Array
    scales: Array
    """One over the best of each sum."""


@formula
def _find_neighbour(neighbours: Array, user: int) -> int:
    place = (user * 0x9E3779B1 >> 12) & (_NEIGHBOUR_SLOTS - 1)
    while neighbours[place].user_plus_one and neighbours[place].user_plus_one != user + 1:
        place = (place + 1) & (_NEIGHBOUR_SLOTS - 1)
    neighbours[place].user_plus_one = user + 1
    return place


@formula
def _add_visits(
    tables: CovisitTables, user: int, item: int, age: int, weight: f32, count: int, end: int
) -> int:
    """Note the item's latest occurrences with other users, from place `count` to at most `end`."""
    occurrences = tables.occurrences
    pushed = signed(occurrences.owners[item].items)
    ring = occurrences.slots[arena.span(occurrences, item)]
    for back in range(min(pushed, len(ring), end - count)):
        occurrence = ring[(pushed - 1 - back) & (len(ring) - 1)]
        if occurrence.user != user and occurrence.user != VOID:
            visit = tables.visits[count]
            visit.user = occurrence.user
            visit.position = occurrence.position
            visit.item = item
            visit.age = age
            visit.weight = weight / f32(math.sqrt(min(pushed, KEPT)))
            visit.neighbour = _find_neighbour(tables.neighbours, occurrence.user)
            count += 1
    return count


@formula
def _visit_context(tables: CovisitTables, histories: Runs, subject: Subject) -> int:
    """Returns the number of visits, and notes how much their users share with the context."""
    count = 0
    shares_left = _AGE_SHARES[: len(subject.context)].sum()
    for age, item in enumerate(subject.context):
        allowed = int((_MOST_VISITS - count) * min(_AGE_SHARES[age] / shares_left, f32(1)))
        shares_left = max(shares_left - _AGE_SHARES[age], f32(1e-6))
        first = count
        count = _add_visits(tables, subject.user, item, age, f32(1), first, first + allowed)
        rarity = _AGE_SHARES[age] / f32(math.log(3 + tables.occurrences.owners[item].items))
        for visit in tables.visits[first:count]:
            prefetch(histories.owners, visit.user)
            neighbour = tables.neighbours[visit.neighbour]
            if not neighbour.shared >> age & 1:
                neighbour.shared |= 1 << age
                neighbour.overlap += rarity
    return count


@formula
def _visit_second_hop(tables: CovisitTables, subject: Subject, count: int) -> int:
    """After the first `count` visits have been walked. Returns the number of all."""
    scores = tables.scores[: tables.reached[0]]
    for index in range(len(scores)):
        scores[index] = tables.sums[index + 1, NEAR_LATELY]
    for item in subject.context:
        if tables.places[item]:
            scores[tables.places[item] - 1] = 0
    for _ in range(min(_SECOND_HOPS, (_FEW_VISITS - count) // _VISITS_PER_HOP, len(scores))):
        best = 0
        for index in range(len(scores)):
            best = index if scores[index] > scores[best] else best
        item = tables.reached[best + 1]
        count = _add_visits(
            tables, subject.user, item, HOP, scores[best], count, count + _VISITS_PER_HOP
        )
        scores[best] = 0
    return count


@formula
def _fetch(histories: Runs, visit: Any, reach: int) -> None:
    mask = signed(histories.owners[visit.user].slots) - 1
    start = arena.start_of(histories, visit.user)
    for step in range(-min(reach, mask), min(reach, mask) + 1, 4):
        prefetch(histories.slots, start + ((signed(visit.position) + step) & mask))


@formula
def _weigh_visit(
    tables: CovisitTables, subject: Subject, visit: Any, occurred: Any, events: int
) -> Any:
    """What this occurrence adds to each sum, before the weight of a step."""
    lanes = all_lanes()
    overlap = tables.neighbours[visit.neighbour].overlap
    elapsed = shortlist.events_since(subject, occurred.number)
    weights = load(lanes, MEASURED[RARITY], 0) * visit.weight
    weights += load(lanes, MEASURED[OVERLAP], 0) * overlap**2
    weights += load(lanes, MEASURED[CLOSENESS], 0) * overlap**4
    weights += load(lanes, MEASURED[COSINE], 0) * (overlap / math.sqrt(f32(events)))
    weights += load(lanes, MEASURED[FRESHNESS], 0) / math.sqrt(f32(500) + elapsed)
    return weights * load(lanes, AGE_WEIGHTS[visit.age], 0)


@formula
def reach_of(visits: int) -> int:
    return REACH * _FEW_VISITS // max(visits, _FEW_VISITS)


@formula
def _walk_visit(
    tables: CovisitTables, histories: Runs, subject: Subject, visit: Any, reach: int
) -> None:
    start, stop = positions_near(histories, visit, reach)
    if start == stop:
        return
    ring = histories.slots[arena.span(histories, visit.user)]
    end = signed(histories.owners[visit.user].items)
    position = signed(visit.position)
    mask = len(ring) - 1
    item = visit.item
    occurred = ring[position & mask]
    weights = _weigh_visit(tables, subject, visit, occurred, min(end, len(ring)))
    lanes = all_lanes()
    count = tables.reached[0]
    for other in range(start, stop):
        entry = ring[np.uint64(other & mask)]
        # Without branches, which could not be predicted. The place 0 takes what does not count.
        counts = (entry.flags & COUNTED != 0) & (other != position)
        row = np.uint32(entry.item if counts else item)
        place = signed(tables.places[row])
        is_first = counts & (place == 0)
        tables.reached[np.uint64(count + 1)] = row
        count += is_first
        place += is_first * count
        tables.places[row] = place
        gap = abs(signed(entry.time) - signed(occurred.time))
        step = STEP_WEIGHTS[
            np.uint32((gap > 60) + (gap > VISIT_GAP)), np.uint32(other - position + REACH)
        ]
        sums = tables.sums[np.uint64(place * counts)]
        store(sums, 0, load(lanes, sums, 0) + weights * load(lanes, step, 0))
    tables.reached[0] = count


@routine
def _walk_visits(tables: CovisitTables, histories: Runs, subject: Subject, visits: Array) -> None:
    reach = reach_of(len(visits))
    for index in range(len(visits)):
        _fetch(histories, visits[min(index + 6, len(visits) - 1)], reach)
        _walk_visit(tables, histories, subject, visits[index], reach)


@routine
def walk(tables: CovisitTables, histories: Runs, subject: Subject) -> None:
    """Sum the co-visits of the context. They stay until the next walk."""
    lanes = all_lanes()
    for place in range(1, 1 + tables.reached[0]):
        tables.places[tables.reached[place]] = 0
        store(tables.sums[place], 0, lanes)
    tables.reached[0] = 0
    count = _visit_context(tables, histories, subject)
    _walk_visits(tables, histories, subject, tables.visits[:count])
    if count <= _FEW_VISITS - _VISITS_PER_HOP:
        first = count
        count = _visit_second_hop(tables, subject, first)
        _walk_visits(tables, histories, subject, tables.visits[first:count])
    tables.visit_count[0] = count
    for visit in tables.visits[:count]:
        neighbour = tables.neighbours[visit.neighbour]
        neighbour.user_plus_one = 0
        neighbour.overlap = 0
        neighbour.shared = 0
    store(tables.sums[0], 0, lanes)
    best = lanes + f32(1e-9)
    for place in range(1, 1 + tables.reached[0]):
        excess = load(lanes, tables.sums[place], 0) - best
        best += if_positive(excess, excess)
    store(tables.scales, 0, f32(1) / best)


@formula
def propose(tables: CovisitTables, rules: Rules, into: Shortlist) -> None:
    """After the user's own items have been proposed."""
    has_own = into.size[0] > 0
    lanes = all_lanes()
    say = load(lanes, tables.scales, 0) * load(lanes, PROPOSING, 0)
    items = tables.reached[1 : 1 + tables.reached[0]]
    scores = tables.scores[: len(items)]
    for index in range(len(items)):
        scores[index] = math.sqrt(total(load(lanes, tables.sums[index + 1], 0) * say))
    shortlist.add_best(into, rules, NEW, items, scores, _NEW_PROPOSALS)
    if has_own:
        shortlist.add_best(into, rules, OWN, items, scores, _OWN_PROPOSALS)


@formula
def describe(tables: CovisitTables, items: Array, features: Array) -> None:
    """Each sum as the root of its share of the best one."""
    lanes = all_lanes()
    scales = load(lanes, tables.scales, 0)
    for index, item in enumerate(items):
        sums = load(lanes, tables.sums[tables.places[item]], 0)
        store(features[index], shortlist.COVISITS, root(sums * scales))


@formula
def strength(tables: CovisitTables) -> f32:
    """How much evidence the walk found for its best item."""
    return squash(f32(16) / tables.scales[NEAR_LATELY])


class Covisits(Occurrences):
    """The occurrences, and the memory for walking from them."""

    def __init__(self) -> None:
        super().__init__()
        most_reached = 2 + _FEW_VISITS * 2 * REACH
        self._places = Rows(np.int32)
        self._scratch = (
            np.zeros(most_reached, np.int32),
            Rows(f32, LANES, size=most_reached).values,
            np.zeros(most_reached, f32),
            np.zeros(_MOST_VISITS, _VISIT),
            np.zeros(1, np.int64),
            np.zeros(_NEIGHBOUR_SLOTS, _NEIGHBOUR),
            np.zeros(LANES, f32),
        )

    def view(self) -> CovisitTables:
        self._places.grow(self.owners.size)
        return CovisitTables(self.runs(), self._places.values, *self._scratch)
