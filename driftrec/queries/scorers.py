"""How items are scored: by the ranker, or by the rating learner in a state that has no ranker."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.loop.ranking import RankingTask
from driftrec.loop.rating import Predicted, RatingTask
from driftrec.models.head import COUNT, HEAD
from driftrec.models.learner import AnyLearner
from driftrec.models.ranking.examples import CONTEXT
from driftrec.models.ranking.formulas import Model
from driftrec.models.ranking.quantised import QuantisedIndex
from driftrec.models.ranking.retrieval import pick_best, score_likeness
from driftrec.models.ranking.rules import Rules
from driftrec.tables.rows import VOID, Rows

NO_ROWS = np.empty(0, np.int32)
_PAIRS_AT_ONCE = 16_384


def predict(rating: RatingTask, users: Array, items: Array, number: int) -> Predicted:
    """In parts, since the learner copies two rows for each pair."""
    result = Predicted(*np.empty((3, len(items))))
    for start in range(0, len(items), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        predicted = rating.predict(users[part], items[part], number)
        for column, values in zip(result, predicted, strict=True):
            column[part] = values
    return result


class Scored(NamedTuple):
    rows: Array
    scores: Array
    model: Model | None = None
    """If given, `scores` are only bounds, and it is to give the true ones."""

    def best(self, rules: Rules, n: int) -> tuple[Array, Array]:
        """Rows with their true scores, best first."""
        if n < 1:
            raise DriftrecError("n must be at least 1.")
        best = np.empty(min(n, len(self.rows)), np.int64)
        best = best[: pick_best(self.scores, self.model, self.rows, rules, best)]
        return self.rows[best], self.scores[best]


class Scorer(ABC):
    """Call `refresh` before the first use, and whenever the learner has changed."""

    def __init__(self, learner: AnyLearner) -> None:
        self._learner, self.all_rows = learner, NO_ROWS
        self._numbers = Rows(np.int32)

    def refresh(self) -> None:
        self._users, self.items = self._learner.users.used, self._learner.items.used
        self._numbers.append(np.arange(self._numbers.size, len(self.items)))
        self.all_rows = self._numbers.used[: len(self.items)]

    def knows(self, user: int) -> bool:
        return 0 <= user < len(self._users) and self._users.item(user, COUNT) > 0

    def learned(self, items: Array) -> Array:
        """Those of these rows that are candidates."""
        return items[self.items[items, COUNT] > 0]

    def likeness(self, items: Array, rows: Array) -> Scored:
        """How much each of `rows` is like `items` taken together."""
        size = padded(self._learner.settings.embedding_size)
        direction = _unit(_unit(self.items[items, HEAD : HEAD + size]).sum(0))
        score_likeness(self.items, direction, rows, scores := np.empty(len(rows), np.float32))
        return Scored(rows, scores)

    @abstractmethod
    def scores(self, user: int, recent: Array, rows: Array) -> Scored:
        """`user` is one that it knows, or `VOID`. `recent` are learned items, oldest first."""

    def had(self, user: int) -> Array:
        """The slots of the set of items that the user has had."""
        return NO_ROWS


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-20))


class _ByRanker(Scorer):
    def __init__(self, ranking: RankingTask) -> None:
        super().__init__(ranking.learner)
        self._ranker, self._examples = ranking.learner, ranking.examples
        self._index = QuantisedIndex()

    def refresh(self) -> None:
        super().refresh()
        self._model = self._ranker.model()
        self._index.update(self._ranker)

    def scores(self, user: int, recent: Array, rows: Array) -> Scored:
        context = self._examples.context(user)
        if len(recent):
            context = np.concatenate([recent[::-1], context])[:CONTEXT]
        if rows is not self.all_rows:
            return Scored(rows, self._ranker.scores(user, context, rows))
        return Scored(rows, self._index.bounds(self._model, user, context), self._model)

    def had(self, user: int) -> Array:
        return self._examples.seen.slots_of(user)


class _ByRatings(Scorer):
    def __init__(self, rating: RatingTask, loop: Loop) -> None:
        super().__init__(rating.learner)
        self._rating, self._loop = rating, loop

    def scores(self, user: int, recent: Array, rows: Array) -> Scored:
        if user == VOID and len(recent):
            return self.likeness(recent[-CONTEXT:], rows)
        scores = self.items[rows, COUNT]
        if user != VOID:
            users, number = np.full_like(rows, user), self._loop.counts.events
            scores = predict(self._rating, users, rows, number).rating
        return Scored(rows, scores)


def make_scorer(loop: Loop) -> Scorer:
    if loop.ranking:
        return _ByRanker(loop.ranking)
    assert loop.rating
    return _ByRatings(loop.rating, loop)
