"""Where the chosen item stood: in the list that was made for its event, and in the baselines'."""

from typing import Any

import numpy as np

from driftrec.compute.jit import Array, formula, routine
from driftrec.models.ranking import history, seen
from driftrec.models.ranking.history import CURRENT
from driftrec.models.ranking.lists import Tables
from driftrec.models.ranking.rules import ANY, Rules, may_list
from driftrec.models.ranking.shortlist import Shortlist, sort_best
from driftrec.models.ranking.sources import covisits, trends
from driftrec.tables.rows import VOID

LIST_LENGTH = 20
MISSED = 0
"""In place of a rank: the item was not in the list."""

MODELS = ("driftrec", "popular", "trending", "own_items", "covisits")
DRIFTREC, POPULAR, _TRENDING, _OWN_ITEMS, _COVISITS = range(len(MODELS))

_LEAST_SUM = np.float32(1e-30)
"""An item that only the second hop has reached is no co-visit."""

OUTCOME = np.dtype(
    [
        ("is_liked", np.bool_),
        ("counts", np.bool_),
        ("is_new", np.bool_),
        ("opens_visit", np.bool_),
        ("is_arranged", np.bool_),
        ("ranks", np.int16, len(MODELS)),  # a baseline's only up to `LIST_LENGTH`
        ("new_ranks", np.int16, len(MODELS)),  # among the items that are new to the user
    ],
    align=True,
)

HEAD_LENGTH = 50
LISTED = np.dtype([("item", np.int32), ("score", np.float32), ("is_new", np.bool_)], align=True)


@formula
def _count_better(
    rules: Rules, rows: Array, scores: Array, mark: Any, chosen: int
) -> tuple[int, int]:
    """Among all items and among new ones, until both are past the list. Ties count as better."""
    better = new_better = 0
    for index in range(len(rows)):
        row = rows[index]
        if scores[index] >= mark and row != chosen and may_list(rules, row, ANY):
            better += 1
            new_better += not seen.holds(rules.had, row)
            if new_better >= LIST_LENGTH:
                break
    return better, new_better


@formula
def _note(outcome: Any, model: int, better: int, new_better: int) -> None:
    outcome.ranks[model] = better + 1 if better < LIST_LENGTH else MISSED
    outcome.new_ranks[model] = new_better + 1 if new_better < LIST_LENGTH else MISSED


@formula
def _rank_by_own_items(tables: Tables, rules: Rules, user: int, chosen: int) -> tuple[int, bool]:
    """How many of the user's items are newer than the chosen one, and whether it is among them."""
    histories = tables.profiles.histories
    newer = 0
    for age in range(history.length(histories, user)):
        entry = histories.slots[history.slot_at(histories, user, age)]
        if entry.flags & CURRENT and newer < LIST_LENGTH and may_list(rules, entry.item, ANY):
            if entry.item == chosen:
                return newer, True
            newer += 1
    return newer, False


@formula
def _rank_baselines(tables: Tables, rules: Rules, event: Any, number: int, outcome: Any) -> None:
    """Own items and co-visits fill their lists up with what is trending."""
    chosen = event.item
    item = tables.trends.items[chosen]
    active = tables.trends.active[: trends.active_count(tables.trends)]
    scores = tables.shortlist.row_scores[0]
    for index, row in enumerate(active):
        scores[index] = rules.offer.likes[row]
    better, new_better = _count_better(rules, active, scores, item.likes, chosen)
    _note(outcome, POPULAR, better, new_better)

    for index, row in enumerate(active):
        scores[index] = trends.log_trend(tables.trends.items[row], trends.MEDIUM, number)
    trend = trends.log_trend(item, trends.MEDIUM, number)
    better, new_better = _count_better(rules, active, scores, trend, chosen)
    _note(outcome, _TRENDING, better, new_better)
    newer, is_own = _rank_by_own_items(tables, rules, event.user, chosen)
    _note(outcome, _OWN_ITEMS, newer if is_own else newer + new_better, new_better)

    places = tables.covisits.places
    sums = tables.covisits.sums[:, covisits.NEAR_LATELY]
    reached = tables.covisits.reached[1 : 1 + tables.covisits.reached[0]]
    own_sum = sums[places[chosen]]
    better, new_better = _count_better(rules, reached, sums[1:], max(own_sum, _LEAST_SUM), chosen)
    if not own_sum and new_better < LIST_LENGTH:
        for index, row in enumerate(active):
            if sums[places[row]]:
                scores[index] = -np.inf
        more, new_more = _count_better(rules, active, scores, trend, chosen)
        better += more
        new_better += new_more
    _note(outcome, _COVISITS, better, new_better)


@formula
def _copy_head(made: Shortlist, rules: Rules, head: Array) -> None:
    order = made.rows[: sort_best(made, len(head))]
    for place, listed in enumerate(head):
        listed.item = made.items[order[place]] if place < len(order) else VOID
        listed.score = made.scores[order[place]] if place < len(order) else -np.inf
        listed.is_new = not seen.holds(rules.had, listed.item)


@routine
def rank(tables: Tables, rules: Rules, event: Any, number: int, outcome: Any, head: Array) -> None:
    """After `make_list`, if the item may be listed. A `head` with room gets the best items."""
    if rules.offer.likes[event.item]:
        _rank_baselines(tables, rules, event, number, outcome)
    made = tables.shortlist
    chosen = made.places[event.item] - 1
    if chosen < 0:
        return
    outcome.ranks[DRIFTREC] = outcome.new_ranks[DRIFTREC] = 1
    for index, item in enumerate(made.items[: made.size[0]]):
        lead = made.scores[index] - made.scores[chosen]
        if lead > 0 or (lead == 0 and index < chosen):
            outcome.ranks[DRIFTREC] += 1
            outcome.new_ranks[DRIFTREC] += not seen.holds(rules.had, item)
    outcome.is_arranged = made.is_arranged[0]
    if len(head):
        _copy_head(made, rules, head)
