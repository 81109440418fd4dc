"""Where the chosen item stood among all that could have been recommended at that moment."""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.compute.lanes import Lanes
from driftrec.models.head import COUNT
from driftrec.models.ranking.formulas import Model, score
from driftrec.models.ranking.rules import is_learned
from driftrec.models.ranking.seen import Sets, span
from driftrec.tables.rows import VOID

MISSED = 0
"""In place of a rank: the item could not have been recommended."""
_HAD = np.uint8(2)

SHORTLIST = 50
LISTED = np.dtype([("item", np.int32), ("score", np.float32)], align=True)


class RankedBatch(NamedTuple):
    """The events at hand, each array with an entry for every one."""

    sampled: Array
    """Which of them to rank."""
    items: Array
    fresh: Array
    next_fresh: Array
    """How many events later the same user first has another fresh item, or 0."""
    ranks: Array
    popular_ranks: Array
    """By the number of events alone."""
    shortlists: Array = np.empty((0, SHORTLIST), LISTED)
    """Optional. The best items, where the chosen one is among them, with `VOID` in empty places."""


class Mask(NamedTuple):
    barred: Array
    """For each item row, 0 if it may be recommended."""
    sets: Sets
    """These already hold all the events at hand."""
    repeats: bool


@kernel
def link_fresh(users: Array, fresh: Array, coming: Array, next_fresh: Array) -> None:
    """`coming` has a zero for each user row, before and after."""
    for index in range(len(users) - 1, -1, -1):
        next_fresh[index] = coming[users[index]] - index if coming[users[index]] else 0
        if fresh[index]:
            coming[users[index]] = index
    for user in users:
        coming[user] = 0


@formula
def _bar_earlier_items(mask: Mask, ranked: RankedBatch, index: int, had: Array) -> None:
    for slot in had:
        if slot:
            mask.barred[slot - 1] |= _HAD
    while True:
        if ranked.fresh[index]:
            mask.barred[ranked.items[index]] &= ~_HAD
        if not ranked.next_fresh[index]:
            break
        index += ranked.next_fresh[index]


@formula
def _list_best(lanes: Lanes, model: Model, barred: Array, best: Array) -> None:
    for entry in best:
        entry.item, entry.score = VOID, -np.inf
    for row in range(min(len(model.items), len(barred))):
        item, place = model.items[row], len(best) - 1
        if is_learned(item) and not barred[row]:
            mark = score(lanes, model, item)
            if mark > best[place].score:
                while place and mark > best[place - 1].score:
                    best[place] = best[place - 1]
                    place -= 1
                best[place].item, best[place].score = row, mark


@formula
def rank_of(
    lanes: Lanes, model: Model, mask: Mask, ranked: RankedBatch, index: int, user: int
) -> None:
    """After `make_query`. Ties count against the chosen item."""
    barred, chosen = mask.barred, model.items[ranked.items[index]]
    had = mask.sets.slots[span(mask.sets, user)]
    if not mask.repeats:
        _bar_earlier_items(mask, ranked, index, had)
    rank = popular_rank = MISSED
    if is_learned(chosen) and not barred[ranked.items[index]]:
        mark, count = score(lanes, model, chosen), chosen[COUNT]
        for row in range(min(len(model.items), len(barred))):
            item = model.items[row]
            offered = is_learned(item) & (barred[row] == 0)
            rank += offered & (score(lanes, model, item) >= mark)
            popular_rank += offered & (item[COUNT] >= count)
        if len(ranked.shortlists) and rank <= SHORTLIST:
            _list_best(lanes, model, barred, ranked.shortlists[index])
    ranked.ranks[index], ranked.popular_ranks[index] = rank, popular_rank
    for slot in had:
        if slot:
            barred[slot - 1] &= ~_HAD
