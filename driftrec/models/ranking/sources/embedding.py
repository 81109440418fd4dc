"""The embedding as a source: it proposes from the active items, and scores all the shortlisted."""

import math

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, routine
from driftrec.compute.lanes import LANES, Lanes, all_lanes, load, store
from driftrec.models.head import BIAS, HEAD
from driftrec.models.ranking.embedding.examples import CONTEXT
from driftrec.models.ranking.embedding.formulas import (
    QUERY,
    Model,
    dot,
    make_query,
    score,
    user_place,
)
from driftrec.models.ranking.history import COUNTED, CURRENT
from driftrec.models.ranking.shortlist import EMBEDDING, Shortlist, Subject
from driftrec.tables.rows import VOID

f32 = np.float32

PROPOSALS = 40
_LOOK_AHEAD = 8

FEATURES = (
    *("score", "affinity", "user_affinity", "bias", "length", "follows_last", "follows_any"),
    *("like_lately", "like_earlier"),
)
(
    _SCORE,
    _AFFINITY,
    _USER_AFFINITY,
    _BIAS,
    _LENGTH,
    _FOLLOWS_LAST,
    FOLLOWS_ANY,
    _LIKE_LATELY,
    LIKE_EARLIER,
) = range(EMBEDDING, EMBEDDING + len(FEATURES))
_LAST, _ANY, _LATELY, _EARLIER = range(4)
_READ_ENTRIES = 64
PRIOR = {"score": 1.5}


@formula
def _fetch(model: Model, row: int) -> None:
    for column in range(0, model.users.shape[1], LANES):
        prefetch(model.items, row * model.items.shape[1] + column)


@routine
def scan(model: Model, subject: Subject, context: Array, items: Array, scores: Array) -> f32:
    """Score `items` for `add_best`, and leave the query in `model`. Returns the best score."""
    lanes = all_lanes()
    for age in range(CONTEXT):
        context[age] = subject.context[age] if age < len(subject.context) else VOID
    make_query(lanes, model, subject.user, context)
    best = f32(-1e3)
    for index in range(len(items)):
        _fetch(model, items[min(index + _LOOK_AHEAD, len(items) - 1)])
        scores[index] = score(lanes, model, model.items[np.uint32(items[index])])
        best = max(best, scores[index])
    for index in range(len(items)):
        scores[index] = f32(1) + (scores[index] - best) * f32(1 / 12)
    return best


@formula
def _add_scaled(lanes: Lanes, query: Array, vector: Array, weight: f32) -> None:
    for k in range(0, len(query), LANES):
        store(query, k, load(lanes, query, k) + load(lanes, vector, k) * weight)


@formula
def length(lanes: Lanes, size: int, item: Array) -> f32:
    return f32(math.sqrt(dot(lanes, size, item[HEAD:], item) + f32(1e-2)))


@formula
def _make_queries(lanes: Lanes, model: Model, subject: Subject, queries: Array) -> None:
    """The history at other spans than the one that the embedding learns with."""
    size = queries.shape[1]
    for query in queries:
        for k in range(0, size, LANES):
            store(query, k, lanes)
    entries = subject.entries[:_READ_ENTRIES]
    for entry in entries:
        _fetch(model, entry.item)
    lately = f32(0.4)
    for age, entry in enumerate(entries):
        if not entry.flags & (CURRENT | COUNTED):  # a mere reload, or disliked since
            continue
        item = model.items[entry.item]
        unit = f32(1) / length(lanes, size, item)
        _add_scaled(lanes, queries[_LATELY], item[HEAD:], lately * unit)
        _add_scaled(lanes, queries[_EARLIER], item[HEAD:], unit / f32(len(entries)))
        lately *= f32(0.6)
        if age < CONTEXT:
            weight = f32(1) / f32(math.sqrt(min(len(entries), CONTEXT)))
            for start in (HEAD, HEAD + size):
                _add_scaled(lanes, queries[_ANY], item[start:], weight)
                _add_scaled(lanes, queries[_LAST], item[start:], f32(age == 0))


@routine
def describe(model: Model, subject: Subject, best: f32, into: Shortlist) -> None:
    """After `scan`."""
    lanes = all_lanes()
    queries = into.queries
    size = queries.shape[1]
    _make_queries(lanes, model, subject, queries)
    user = model.users[user_place(model, subject.user), HEAD:]
    items = into.items[: into.size[0]]
    for index in range(len(items)):
        _fetch(model, items[min(index + _LOOK_AHEAD, len(items) - 1)])
        item = model.items[items[index]]
        features = into.features[index]
        norm = length(lanes, size, item)
        features[_SCORE] = f32(0.5) * max(score(lanes, model, item) - best, f32(-12))
        features[_AFFINITY] = f32(0.3) * dot(lanes, size, model.scratch[QUERY], item)
        features[_BIAS] = f32(0.5) * item[BIAS]
        features[_LENGTH] = norm
        features[_FOLLOWS_LAST] = f32(0.5) * dot(lanes, size, queries[_LAST], item)
        features[FOLLOWS_ANY] = f32(0.3) * dot(lanes, size, queries[_ANY], item)
        features[_LIKE_LATELY] = f32(3) * dot(lanes, size, queries[_LATELY], item) / norm
        features[LIKE_EARLIER] = f32(3) * dot(lanes, size, queries[_EARLIER], item) / norm
        features[_USER_AFFINITY] = f32(0.5) * dot(lanes, size, user, item)
