"""The vectors of users and items, for other programs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftrec.compute.jit import Array, kernel
from driftrec.compute.lanes import all_lanes
from driftrec.loop.prequential import Loop
from driftrec.models.head import HEAD
from driftrec.models.learner import AnyLearner
from driftrec.models.ranking.embedding.examples import CONTEXT
from driftrec.models.ranking.embedding.formulas import QUERY, Model, make_query
from driftrec.models.ranking.ranker import Ranker
from driftrec.tables.ids import IdTable
from driftrec.tables.rows import VOID
from driftrec.tables.stored import Side

_ROWS_AT_ONCE = 2**14


class Vectors(NamedTuple):
    """Ids, and a matrix with a row for each."""

    ids: list[str]
    vectors: NDArray[np.float32]


def ids_of(loop: Loop, side: Side) -> IdTable:
    return loop.users if side == "user" else loop.items


def rows_in_use(ids: IdTable) -> Array:
    rows = np.arange(ids.row_count, dtype=np.int32)
    return rows[ids.in_use(rows)]


def vector_size(loop: Loop) -> int:
    return _learner(loop).settings.embedding_size


def vectors_of(loop: Loop, side: Side, rows: Array) -> Vectors:
    """Those of the ranker's embedding, or in a state without a ranker the rating factors."""
    learner = _learner(loop)
    table = learner.users if side == "user" else learner.items
    size = vector_size(loop)
    vectors = np.empty((len(rows), size), np.float32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        if side == "user" and loop.ranking:
            _fill_queries(loop.ranking.ranker, rows[part], vectors[part])
        else:
            vectors[part] = table.take(rows[part]).values[:, HEAD : HEAD + size]
    return Vectors(ids_of(loop, side).text(rows).to_pylist(), vectors)


def _learner(loop: Loop) -> AnyLearner:
    if loop.ranking:
        return loop.ranking.ranker.embedding
    assert loop.rating
    return loop.rating.learner


def _fill_queries(ranker: Ranker, users: Array, queries: Array) -> None:
    """A user's own vector says little without their latest items, which the embedding adds."""
    contexts = np.full((len(users), CONTEXT), VOID, np.int32)
    for context, user in zip(contexts, users.tolist(), strict=True):
        latest = ranker.profiles.histories.current(user)[::-1][:CONTEXT]
        context[: len(latest)] = latest
    learned = np.where(users < ranker.embedding.users.size, users, VOID)
    _make_queries(ranker.embedding.model(), learned, contexts, queries)


@kernel
def _make_queries(model: Model, users: Array, contexts: Array, queries: Array) -> None:
    for index in range(len(users)):
        make_query(all_lanes(), model, users[index], contexts[index])
        for k in range(queries.shape[1]):
            queries[index, k] = model.scratch[QUERY, k]
