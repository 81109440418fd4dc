"""A copy of the embedding's items at a byte a factor, which bounds every score from above.

A scan reads an eighth of the memory, and only items whose bound is high enough get their true
score, so the result is exact. With q ≈ step·code, by the Cauchy-Schwarz inequality:

    score ≤ step·(query·code) + |query|·|q - step·code| + standing
"""

import math

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, kernel
from driftrec.compute.lanes import LANES, all_lanes, load, load_bytes, store, total
from driftrec.models.head import HEAD
from driftrec.models.ranking.embedding.formulas import (
    QUERY,
    Model,
    log_popularity,
    score,
    standing,
)
from driftrec.models.ranking.embedding.learner import Embedding
from driftrec.tables.rows import Rows

f32 = np.float32

# A block holds `LANES` items side by side: a line for each factor, and one for each of these.
_STEP, _SLACK, _STANDING = _FACTS = range(3)
_ROUNDING = f32(1e-4)
_MOST_FADING = 0.1
"""Popularity only fades, so an old standing is still a bound. It is renewed when this loose."""


@kernel
def _encode(items: Array, rows: Array, codes: Array, facts: Array) -> None:
    for row in rows:
        q, block, lane = items[row, HEAD:], row // LANES, row % LANES
        largest, errors = f32(1e-30), f32(0)
        for k in range(codes.shape[1]):
            largest = max(largest, abs(q[k]))
        step = largest / f32(127)
        for k in range(codes.shape[1]):
            codes[block, k, lane] = code = np.rint(q[k] / step)
            errors += (q[k] - step * code) ** 2
        facts[block, _STEP, lane] = step
        facts[block, _SLACK, lane] = math.sqrt(errors) + _ROUNDING * largest


@kernel
def _note_standings(model: Model, rows: Array, facts: Array) -> None:
    for row in rows:
        exact = standing(model, model.items[row])
        facts[row // LANES, _STANDING, row % LANES] = exact + _ROUNDING * (f32(1) + abs(exact))


@kernel
def _bound(model: Model, codes: Array, facts: Array, out: Array) -> None:
    lanes, query, size = all_lanes(), model.scratch[QUERY], codes.shape[1]
    squares = lanes
    for k in range(0, size, LANES):
        squares += load(lanes, query, k) * load(lanes, query, k)
    length = f32(math.sqrt(total(squares)))
    for block in range(len(codes)):
        own, first, second, third, fourth = codes[block], lanes, lanes, lanes, lanes
        for k in range(0, size, 4):  # four sums, so that no addition waits for the one before
            prefetch(own, (4 * size + k) * LANES)
            first += load_bytes(own, k * LANES) * query[np.uint32(k)]
            second += load_bytes(own, (k + 1) * LANES) * query[np.uint32(k + 1)]
            third += load_bytes(own, (k + 2) * LANES) * query[np.uint32(k + 2)]
            fourth += load_bytes(own, (k + 3) * LANES) * query[np.uint32(k + 3)]
        product = ((first + second) + (third + fourth)) * load(lanes, facts[block, _STEP], 0)
        rest = load(lanes, facts[block, _SLACK], 0) * length
        store(out, block * LANES, product + rest + load(lanes, facts[block, _STANDING], 0))


@kernel
def _score(model: Model, rows: Array, scores: Array) -> None:
    for index, row in enumerate(rows):
        scores[index] = score(all_lanes(), model, model.items[row])


def score_exactly(model: Model, rows: Array) -> Array:
    """For the query that is in `model`."""
    scores = np.empty(len(rows), np.float32)
    _score(model, rows, scores)
    return scores


class QuantisedIndex:
    """The items of one embedding, as they were at the last `update`."""

    def update(self, embedding: Embedding) -> None:
        """At the cost of the rows that have changed."""
        model = embedding.model()
        items = embedding.items
        faded = -log_popularity(model.clock.astype(float), np.zeros(HEAD))
        changed = items.changes_for(self)
        items.acknowledge(self)
        if changed is None:
            changed = np.empty(0, np.int64)
            self._count = 0
            self._renewed_at = self._updated_at = faded
            self._codes = Rows(np.int8, model.users.shape[1] - HEAD, LANES)
            self._facts = Rows(np.float32, len(_FACTS), LANES)
        rows = np.concatenate([changed, np.arange(self._count, items.size)])
        self._count = items.size
        for table in (self._codes, self._facts):
            table.grow(-(-items.size // LANES))
        _encode(model.items, rows, self._codes.used, self._facts.used)
        if not self._updated_at <= faded <= self._renewed_at + _MOST_FADING:
            rows, self._renewed_at = np.arange(items.size), faded
        _note_standings(model, rows, self._facts.used)
        self._updated_at = faded

    def bounds(self, model: Model) -> Array:
        """For every item row, and the query that is in `model`."""
        bounds = np.empty(self._codes.size * LANES, np.float32)
        _bound(model, self._codes.used, self._facts.used, bounds)
        return bounds[: self._count]
