"""Picking the best items that the rules allow."""

from typing import Any

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.ranking.rules import ANY, Rules, may_list

OUT = np.float32(-np.inf)
"""The score of an item that is no candidate."""


@formula
def _is_worse(scores: Array, one: Any, other: Any) -> bool:
    return (scores[one] < scores[other]) | ((scores[one] == scores[other]) & (one > other))


@formula
def _sink(scores: Array, heap: Array, size: int, place: int, index: Any) -> None:
    """Put `index` at or below `place` in a heap that has its worst on top."""
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += _is_worse(scores, heap[min(child + 1, size - 1)], heap[child])
        if not _is_worse(scores, heap[child], index):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = index


@kernel
def pick_best(
    scores: Array, rows: Array, rules: Rules, wanted: int, taken: Array, best: Array
) -> int:
    """Fill `best` with indices into `scores` and `rows`, in no order. Returns how many there are.

    Of equal scores the earlier wins. Only an item that would enter the list meets the rules.
    `taken` is not 0 for the item rows to pass over.
    """
    size = 0
    least = OUT
    for index in range(len(scores) if len(best) else 0):
        if not scores[np.uint32(index)] > least:
            continue
        row = rows[index]
        if (row < len(taken) and taken[row]) or not may_list(rules, row, wanted):
            continue
        if size == len(best):
            _sink(scores, best, size, 0, np.uint32(index))
        else:
            best[size] = index
            size += 1
            if size < len(best):
                continue
            for place in range(size // 2 - 1, -1, -1):
                _sink(scores, best, size, place, best[place])
        least = scores[best[0]]
    return size


def in_order(rows: Array, scores: Array) -> tuple[Array, Array]:
    """Best first. Of equal scores the earlier wins."""
    order = np.argsort(-scores, kind="stable")
    return rows[order], scores[order]


def best_first(
    rows: Array, scores: Array, rules: Rules, taken: Array, n: int
) -> tuple[Array, Array]:
    """The best `n` of the rows that may be listed, with their scores."""
    best = np.empty(min(n, len(rows)), np.uint32)
    best = np.sort(best[: pick_best(scores, rows, rules, ANY, taken, best)])
    return in_order(rows[best], scores[best])
