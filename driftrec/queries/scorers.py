"""How items are ordered: by the ranker, or by the rating learner in a state that has no ranker."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.loop.prequential import Loop
from driftrec.loop.ranking import RankingTask
from driftrec.loop.rating import Predicted, RatingTask
from driftrec.models.head import COUNT, HEAD
from driftrec.models.learner import AnyLearner
from driftrec.models.ranking.embedding.examples import CONTEXT
from driftrec.models.ranking.embedding.quantised import QuantisedIndex, score_exactly
from driftrec.models.ranking.likeness import score_likeness
from driftrec.models.ranking.lists import make_list
from driftrec.models.ranking.rules import NO_ROWS, Offer, Rules
from driftrec.models.ranking.seen import PAIR
from driftrec.models.ranking.selection import best_first, in_order
from driftrec.models.ranking.shortlist import MOST_ITEMS
from driftrec.tables.rows import VOID, Rows

_PAIRS_AT_ONCE = 16_384
_NO_PAIRS = np.empty(0, PAIR)

Ordering = Callable[[int], tuple[Array, Array]]
"""Gives that many item rows with their scores, best first."""


def predict(rating: RatingTask, users: Array, items: Array, number: int) -> Predicted:
    """In parts, since the learner copies two rows for each pair."""
    result = Predicted(*np.empty((3, len(items))))
    for start in range(0, len(items), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        predicted = rating.predict(users[part], items[part], number)
        for column, values in zip(result, predicted, strict=True):
            column[part] = values
    return result


class Request(NamedTuple):
    """What a list is asked for, in row numbers."""

    user: int = VOID
    recent: Array = NO_ROWS
    """Oldest first."""
    candidates: Array | None = None
    excluded: Array = NO_ROWS
    categories: Array = NO_ROWS
    repeats: bool | None = None


class Scorer(ABC):
    """Orders the items of one loop. Call `refresh` before the first use and after each change."""

    offer: Offer

    def __init__(self, loop: Loop, learner: AnyLearner) -> None:
        self._loop = loop
        self._learner = learner
        self._numbers = Rows(np.int32)

    def refresh(self) -> None:
        items = self._learner.items.size
        self._numbers.append(np.arange(self._numbers.size, items))
        self._all_rows = self._numbers.used[:items]

    def liked(self, items: Array) -> Array:
        """Those of these rows that someone has liked."""
        items = items[items < len(self.offer.likes)]
        return items[self.offer.likes[items] > 0]

    def alike(self, items: Array, request: Request) -> Ordering:
        """By how much each item is like `items` taken together."""
        rows = self._all_rows if request.candidates is None else request.candidates
        vectors = self._learner.items.used
        size = padded(self._learner.settings.embedding_size)
        direction = _unit(_unit(vectors[items, HEAD : HEAD + size]).sum(0))
        scores = np.empty(len(rows), np.float32)
        score_likeness(vectors, direction, rows, scores)
        return partial(best_first, rows, scores, self._rules(request), NO_ROWS)

    @abstractmethod
    def knows(self, user: int) -> bool:
        """Whether it has anything to go on for this row, which may be `VOID`."""

    @abstractmethod
    def ordering(self, request: Request) -> Ordering:
        """It is valid until the next one is made. The request's recent items must be `liked`."""

    @abstractmethod
    def _rules(self, request: Request) -> Rules: ...


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-20))


def _joined(one: Array, other: Array) -> Array:
    return np.sort(np.concatenate([one, other])) if len(one) or len(other) else NO_ROWS


class _ByRanker(Scorer):
    def __init__(self, loop: Loop, ranking: RankingTask) -> None:
        super().__init__(loop, ranking.ranker.embedding)
        self._ranking = ranking
        self._ranker = ranking.ranker
        self._index = QuantisedIndex()

    def refresh(self) -> None:
        super().refresh()
        self.offer = self._ranker.offer()
        self._tables = self._ranker.view()
        scale = self._ranker.scale
        self._liked_from = np.float32(scale["liked_from"])
        self._is_opinion = bool(scale["is_opinion"])
        self._is_index_stale = True

    def knows(self, user: int) -> bool:
        return len(self._ranker.profiles.histories.current(user)) > 0

    def ordering(self, request: Request) -> Ordering:
        rules = self._rules(request)
        user = request.user if request.user < self._learner.users.size else VOID
        if request.candidates is None:
            rows, scores = self._shortlist(rules, user, request.recent, NO_ROWS)
        else:
            parts = [
                self._shortlist(
                    rules, user, request.recent, request.candidates[at : at + MOST_ITEMS]
                )
                for at in range(0, len(request.candidates), MOST_ITEMS)
            ]
            rows = np.concatenate([NO_ROWS, *(part[0] for part in parts)])
            scores = np.concatenate([np.empty(0, np.float32), *(part[1] for part in parts)])
        rows, scores = in_order(rows, scores)
        # A seed's network has a say in the order, but it cannot read a request's recent items.
        if self._ranking.member and not len(request.recent):
            rows, scores = self._ranking.member.rerank(user, rows, scores)

        def best(n: int) -> tuple[Array, Array]:
            if n <= len(rows) or request.candidates is not None:
                return rows[:n], scores[:n]
            rest, rest_scores = self._best_of_the_rest(rules, n - len(rows))
            if len(rows) and len(rest):
                rest_scores += scores[-1] - rest_scores[0] - 1
            return np.concatenate([rows, rest]), np.concatenate([scores, rest_scores])

        return best

    def _shortlist(
        self, rules: Rules, user: int, recent: Array, candidates: Array
    ) -> tuple[Array, Array]:
        make_list(self._tables, rules, user, recent, candidates, self._loop.counts.events)
        made = self._tables.shortlist
        return made.items[: made.size[0]].copy(), made.scores[: made.size[0]].copy()

    def _best_of_the_rest(self, rules: Rules, n: int) -> tuple[Array, Array]:
        """Past the shortlist, the embedding alone orders the whole catalogue."""
        if self._is_index_stale:
            self._index.update(self._ranker.embedding)
            self._is_index_stale = False
        model = self._tables.embedding
        listed = self._tables.shortlist.places
        bounds = self._index.bounds(model)
        rows, _ = best_first(self._all_rows, bounds, rules, listed, n)
        if len(rows) == n:  # any item whose bound reaches these could yet beat them
            rows = self._all_rows[bounds >= score_exactly(model, rows).min()]
        return best_first(rows, score_exactly(model, rows), rules, listed, n)

    def _rules(self, request: Request) -> Rules:
        ranker = self._ranker
        repeats = ranker.settings.repeats if request.repeats is None else request.repeats
        bars_rated = repeats is not True and self._is_opinion
        # Where most events are ratings, a request's recent items count as rated too.
        is_mostly_rated = 2 * ranker.opinions.ratings > self._loop.counts.events
        bars_recent = repeats is False or (bars_rated and is_mostly_rated)
        excluded = _joined(request.excluded, request.recent if bars_recent else NO_ROWS)
        had, pairs = ranker.profiles.seen.of(request.user)
        return Rules(
            self.offer,
            had,
            pairs,
            self._liked_from,
            repeats is False,
            bars_rated,
            excluded,
            request.categories,
        )


class _ByRatings(Scorer):
    def __init__(self, loop: Loop, rating: RatingTask) -> None:
        super().__init__(loop, rating.learner)
        self._rating = rating

    def refresh(self) -> None:
        super().refresh()
        catalogue = self._loop.catalogue
        counts = self._learner.items.used[:, COUNT]
        self.offer = Offer(counts, catalogue.links.used, catalogue.entries.values)

    def knows(self, user: int) -> bool:
        users = self._learner.users
        return 0 <= user < users.size and users.values.item(user, COUNT) > 0

    def ordering(self, request: Request) -> Ordering:
        is_known = self.knows(request.user)
        if not is_known and len(request.recent):
            return self.alike(request.recent[-CONTEXT:], request)
        rows = self._all_rows if request.candidates is None else request.candidates
        scores = self.offer.likes[rows]
        if is_known:
            users = np.full_like(rows, request.user)
            scores = predict(self._rating, users, rows, self._loop.counts.events).rating
        return partial(best_first, rows, scores, self._rules(request), NO_ROWS)

    def _rules(self, request: Request) -> Rules:
        repeats = (
            self._loop.settings.ranking.repeats if request.repeats is None else request.repeats
        )
        excluded = _joined(request.excluded, NO_ROWS if repeats is True else request.recent)
        return Rules(
            self.offer,
            NO_ROWS,
            _NO_PAIRS,
            np.float32(0),
            False,
            False,
            excluded,
            request.categories,
        )


def make_scorer(loop: Loop) -> Scorer:
    if loop.ranking:
        return _ByRanker(loop, loop.ranking)
    assert loop.rating
    return _ByRatings(loop, loop.rating)
