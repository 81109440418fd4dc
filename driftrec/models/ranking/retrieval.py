"""Picking the best items that a request allows, and scoring how alike items are."""

import math
from typing import Any

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.compute.lanes import LANES, all_lanes, load, total
from driftrec.models.head import COUNT, HEAD
from driftrec.models.ranking.formulas import Model, dot, score
from driftrec.models.ranking.rules import Rules, may_list

f32 = np.float32

OUT = f32(-np.inf)
"""The score of an item that is no candidate."""
_LOOK_AHEAD = 24
_DOUBT = f32(10)
"""An item's similarity counts half when it has this many events."""


@formula
def _fetch(items: Array, row: int, size: int) -> None:
    """The hardware would fetch whole rows, of which scoring reads little more than half."""
    for column in range(0, HEAD + size, LANES):
        prefetch(items, row * items.shape[1] + column)


@kernel
def score_likeness(items: Array, direction: Array, rows: Array, scores: Array) -> None:
    """The cosine to a unit vector, shrunk for items with few events, whose vectors are noise."""
    lanes, size = all_lanes(), len(direction)
    for index in range(len(rows)):
        _fetch(items, rows[min(index + _LOOK_AHEAD, len(rows) - 1)], size)
        item, squares = items[rows[index]], lanes
        for k in range(HEAD, HEAD + size, LANES):
            squares += load(lanes, item, k) * load(lanes, item, k)
        cosine = dot(lanes, size, direction, item) / f32(math.sqrt(total(squares) + f32(1e-20)))
        scores[index] = cosine * item[COUNT] / (item[COUNT] + _DOUBT)


@formula
def _worse(scores: Array, one: int, other: int) -> bool:
    return scores[one] < scores[other] or (scores[one] == scores[other] and one > other)


@formula
def _sink(scores: Array, heap: Array, size: int, place: int, index: int) -> None:
    """Put `index` at or below `place` in a heap that has its worst on top."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _worse(scores, heap[child + 1], heap[child]):
            child += 1
        if not _worse(scores, heap[child], index):
            break
        heap[place], place = heap[child], child
    heap[place] = index


@formula
def _beats(least: Any, model: Model | None, scores: Array, index: int, row: int) -> bool:
    if model is not None:
        scores[index] = score(all_lanes(), model, model.items[row])
    return scores[index] > least


@kernel
def pick_best(scores: Array, model: Model | None, rows: Array, rules: Rules, best: Array) -> int:
    """Fill `best` with indices into `scores` and `rows`, best first. Returns how many there are.

    Of equal scores the earlier wins. Only an item that would enter the list meets the rules.
    With a `model` that holds the query, `scores` are upper bounds, and are made true as needed.
    """
    size, index = 0, 0
    while size < len(best) and index < len(scores):
        if scores[index] > OUT and may_list(rules, rows[index]):
            best[size] = index
            size += _beats(OUT, model, scores, index, rows[index])
        index += 1
    for place in range(size // 2 - 1, -1, -1):
        _sink(scores, best, size, place, best[place])
    least = scores[best[0]] if size else OUT
    for later in range(index, len(scores)):
        if (
            scores[np.uint32(later)] > least
            and may_list(rules, rows[later])
            and _beats(least, model, scores, later, rows[later])
        ):
            _sink(scores, best, size, 0, later)
            least = scores[best[0]]
    for end in range(size - 1, 0, -1):
        last, best[end] = best[end], best[0]
        _sink(scores, best, end, 0, last)
    return size
