"""How alike items are: by their vectors, and by their words while they have few events."""

import math

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.compute.lanes import LANES, all_lanes, load, total
from driftrec.models.head import COUNT, HEAD
from driftrec.models.ranking.embedding.formulas import dot
from driftrec.models.ranking.sources import documents
from driftrec.models.ranking.sources.documents import Documents

f32 = np.float32

_LOOK_AHEAD = 24
_SHARE_OF_UNLEARNED = 0.7
DOUBT = f32(10)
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
        scores[index] = cosine * item[COUNT] / (item[COUNT] + DOUBT)


@kernel
def blend_in_content(
    terms: Documents, vectors: Array, item: int, share: float, rows: Array, scores: Array
) -> None:
    """Give this share of each score to the likeness of words, and more if a row has no vector."""
    for index, row in enumerate(rows):
        own_share = share if vectors[row, COUNT] else max(share, _SHARE_OF_UNLEARNED)
        if own_share:
            scores[index] += own_share * (documents.likeness(terms, item, row) - scores[index])
