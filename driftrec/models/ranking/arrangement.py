"""The last word on the top of a list: few near-copies, and a place for the item on trial.

It moves items by changing their scores, so a list is always in the order of its scores.
"""

import numpy as np

from driftrec.compute.jit import Array, formula, routine
from driftrec.models.ranking import shortlist
from driftrec.models.ranking.exploration import Explored
from driftrec.models.ranking.shortlist import Shortlist
from driftrec.models.ranking.sources.documents import Documents, are_near_copies
from driftrec.tables.rows import VOID

_PAGE = 10
_VARIED = 2 * _PAGE
"""Places, of which near-copies may fill one page."""
_HEAD = 48
"""Items from which the varied places are filled."""
_GAP = np.float32(1e-3)


@formula
def _move_up(order: Array, start: int, place: int) -> None:
    moved = order[start]
    for later in range(start, place, -1):
        order[later] = order[later - 1]
    order[place] = moved


@formula
def _count_copies(documents: Documents, items: Array, others: Array, index: int) -> int:
    copies = 0
    for other in others:
        copies += are_near_copies(documents, items[index], items[other])
    return copies


@formula
def _vary(documents: Documents, items: Array, order: Array, most_at_first: int) -> None:
    """Each place takes the best item that is not one near-copy too many of those above it."""
    for place in range(most_at_first, min(_VARIED, len(order))):
        most = most_at_first if place < _PAGE else _PAGE
        for later in range(place, len(order)):
            if _count_copies(documents, items, order[:place], order[later]) < most:
                _move_up(order, later, place)
                break


@formula
def _make_place(order: Array, index: int, place: int) -> None:
    """An item from beyond the head pushes the head's last one out."""
    start = 0
    while start < len(order) - 1 and order[start] != index:
        start += 1
    order[start] = index
    _move_up(order, start, min(place, start))


@routine
def arrange(made: Shortlist, documents: Documents, most_copies: int, explored: Explored) -> None:
    scores = made.scores[: made.size[0]]
    order = made.rows[: shortlist.sort_best(made, _HEAD)]
    if most_copies < _PAGE:
        _vary(documents, made.items, order, most_copies)
    if explored.item != VOID:
        _make_place(order, made.places[explored.item] - 1, explored.place)
    for place in range(len(order) - 2, -1, -1):
        if scores[order[place]] <= scores[order[place + 1]]:
            made.is_arranged[0] |= scores[order[place]] < scores[order[place + 1]]
            scores[order[place]] = scores[order[place + 1]] + _GAP
