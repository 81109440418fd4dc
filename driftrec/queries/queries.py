"""The questions that the HTTP API and the Python API ask of a loop. None changes it."""

from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.loop.rating import Predicted, RatingTask
from driftrec.models.ranking.rules import NO_ROWS
from driftrec.models.ranking.shortlist import MOST_ITEMS
from driftrec.queries.answers import HiddenItems, Item, Recommendations, ScoredItem, Strategy, User
from driftrec.queries.labels import Id, Labels, as_text, rows_of
from driftrec.queries.scorers import Ordering, Request, Scorer, make_scorer, predict
from driftrec.tables.ids import UNKNOWN

_GROWTH = 8
_LONGEST_STEP = 4096
_SHOWN_RECENT = 16


class Queries:
    """Answers from one loop, for one thread at a time."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self._labels = loop, Labels(loop)
        self._scorer, self._is_stale = make_scorer(loop), True

    def refresh(self) -> None:
        """Call this whenever the loop has changed. The work is left to `catch_up`."""
        self._is_stale = True
        self._labels.refresh()

    def catch_up(self) -> Scorer:
        if self._is_stale:
            self._scorer.refresh()
            self._is_stale = False
        return self._scorer

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        recent: Collection[Id] = (),
        exclude: Collection[Id] = (),
        candidates: Collection[Id] | None = None,
        categories: Collection[str] = (),
        min_rating: float | None = None,
        repeats: bool | None = None,
    ) -> Recommendations:
        loop = self.loop
        scorer = self.catch_up()
        if repeats is False and not loop.ranking and user is not None:
            raise DriftrecError("A state of task=rating keeps no seen items. Give exclusions.")
        request = Request(
            user=UNKNOWN if user is None else loop.users.row_of(as_text(user)),
            recent=self._liked_rows(recent),
            candidates=None if candidates is None else np.unique(self._liked_rows(candidates)),
            excluded=self._liked_rows(exclude),
            categories=self._category_numbers(categories),
            repeats=repeats,
        )
        ordering = scorer.ordering(request)
        if min_rating is not None:
            ordering = partial(self._best_rated, ordering, request.user, min_rating)
        strategy: Strategy = "recent_items" if len(request.recent) else "trending"
        if scorer.knows(request.user):
            strategy = "personal"
        return Recommendations(self._labelled(ordering, n), strategy)

    def similar(
        self, item: Id, n: int = 10, exclude: Collection[Id] = (), categories: Collection[str] = ()
    ) -> list[ScoredItem]:
        scorer = self.catch_up()
        own = self._liked_rows([item])
        request = Request(
            candidates=None if len(own) else NO_ROWS,
            excluded=np.concatenate([own, self._liked_rows(exclude)]),
            categories=self._category_numbers(categories),
        )
        return self._labelled(scorer.alike(own, request), n)

    def predict(self, users: pa.StringArray, items: pa.StringArray) -> Predicted:
        loop = self.loop
        rows = loop.users.find(users), loop.items.find(items)
        return predict(self._rating(), *rows, loop.counts.events)

    def item(self, item: Id) -> Item:
        return self._labels.item(as_text(item))

    def hidden(self, n: int | None = None, after: Id | None = None) -> HiddenItems:
        if n is not None and n < 1:
            raise DriftrecError("n must be at least 1.")
        return self._labels.hidden(n, None if after is None else as_text(after))

    def user(self, user: Id) -> User:
        loop = self.loop
        row = loop.users.row_of(as_text(user))
        liked = loop.ranking.ranker.profiles.histories.current(row) if loop.ranking else NO_ROWS
        ids = map(loop.items.text_of, liked[-_SHOWN_RECENT:].tolist())
        return User(as_text(user), row != UNKNOWN, list(map(self._labels.item, ids)))

    def some_users(self, n: int) -> list[str]:
        """Up to `n`, at random."""
        users = self.loop.users
        count = min(_GROWTH * n, users.row_count)
        rows = np.random.default_rng().choice(users.row_count, count, replace=False)
        return users.text(rows[users.in_use(rows)][:n]).to_pylist()

    def warm_up(self) -> None:
        """Load the kernels, so that no request waits for them."""
        loop, unseen = self.loop, np.array([UNKNOWN], np.int32)
        for user in self.some_users(1) or [""]:
            self.recommend(user, candidates=[user])
            self.recommend(user, n=MOST_ITEMS + 1)
            self.similar(user)
        if loop.rating:
            predict(loop.rating, unseen, unseen, loop.counts.events)

    def _rating(self) -> RatingTask:
        if not self.loop.rating:
            raise DriftrecError("A state of task=ranking predicts no ratings.")
        if not (self.loop.scores.cumulative.ratings or self.loop.rating.scale.fit.spread):
            raise DriftrecError("No event has had a rating yet, so none can be predicted.")
        return self.loop.rating

    def _liked_rows(self, items: Collection[Id]) -> Array:
        return self._scorer.liked(rows_of(self.loop.items, items)) if len(items) else NO_ROWS

    def _category_numbers(self, categories: Collection[str]) -> Array:
        return self._labels.category_numbers(categories) if len(categories) else NO_ROWS

    def _best_rated(
        self, ordering: Ordering, user: int, least: float, n: int
    ) -> tuple[Array, Array]:
        """Ratings cost more than scores, so it predicts only as far down the list as it must."""
        rating = self._rating()
        length = _GROWTH * n
        while True:
            rows, scores = ordering(length)
            predicted = predict(rating, np.full_like(rows, user), rows, self.loop.counts.events)
            kept = np.flatnonzero(predicted.rating >= least)[:n]
            if len(kept) == n or len(rows) < length:
                return rows[kept], scores[kept]
            length = _GROWTH * length if length < _LONGEST_STEP else self.loop.items.row_count + 1

    def _labelled(self, ordering: Ordering, n: int) -> list[ScoredItem]:
        if n < 1:
            raise DriftrecError("n must be at least 1.")
        rows, scores = ordering(n)
        labels = map(self._labels.of, rows.tolist())
        return [
            ScoredItem(item, score, title, categories)
            for (item, title, categories), score in zip(labels, scores.tolist(), strict=True)
        ]
