"""The questions that the HTTP API and the Python API ask of a loop. None changes it."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.loop.rating import Predicted, RatingTask
from driftrec.models.ranking.rules import NO_ROWS
from driftrec.models.ranking.shortlist import MOST_ITEMS
from driftrec.queries.answers import HiddenItems, Item, Recommendations, ScoredItem, User
from driftrec.queries.by_ranker import ByRanker
from driftrec.queries.filters import warm_up_filters
from driftrec.queries.labels import Id, Labels, as_text
from driftrec.queries.listing import Kind, Listing, Page
from driftrec.queries.scorers import ByRatings, Repeats, Scorer, predict
from driftrec.tables.ids import UNKNOWN

_SPARE_DRAWS = 8
_SHOWN_RECENT = 16


class Queries:
    """Answers from one loop, for one thread at a time."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._labels = Labels(loop)
        self._scorer = _make_scorer(loop)
        self._listing = Listing(loop, self._scorer, self._labels)
        self._is_stale = True

    def refresh(self) -> None:
        """Call this whenever the loop has changed. The work is left to `catch_up`."""
        self._is_stale = True
        self._labels.refresh()
        self._listing.pools.refresh()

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
        repeats: Repeats = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        offset: int = 0,
    ) -> Recommendations:
        if repeats not in (None, True, False, "only"):
            raise DriftrecError('repeats must be true, false or "only".')
        repeats = repeats if repeats in (None, "only") else bool(repeats)
        if repeats is False and not self.loop.ranking and user is not None:
            raise DriftrecError("A state of task=rating keeps no seen items. Give exclusions.")
        keeps = None if min_rating is None else partial(self._reach, self._rating(), min_rating)
        page = Page(n, offset, exclude, categories, where, max_per)
        self.catch_up()
        return self._listing.recommend(user, recent, candidates, repeats, keeps, page)

    def similar(
        self,
        item: Id,
        n: int = 10,
        exclude: Collection[Id] = (),
        categories: Collection[str] = (),
        kind: Kind = "alike",
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        offset: int = 0,
    ) -> list[ScoredItem]:
        if kind not in get_args(Kind):
            raise DriftrecError('kind must be "alike" or "together".')
        page = Page(n, offset, exclude, categories, where, max_per)
        self.catch_up()
        return self._listing.similar(item, kind, page)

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
        count = min(_SPARE_DRAWS * n, users.row_count)
        rows = np.random.default_rng().choice(users.row_count, count, replace=False)
        return users.text(rows[users.in_use(rows)][:n]).to_pylist()

    def warm_up(self) -> None:
        """Load the kernels, so that no request waits for them."""
        loop = self.loop
        self.recommend(candidates=[""])
        self.recommend(n=MOST_ITEMS + 1)
        self.catch_up().warm_up()
        warm_up_filters()
        if loop.rating:
            unseen = np.array([UNKNOWN], np.int32)
            predict(loop.rating, unseen, unseen, loop.counts.events)

    def _rating(self) -> RatingTask:
        if not self.loop.rating:
            raise DriftrecError("A state of task=ranking predicts no ratings.")
        if not (self.loop.scores.cumulative.ratings or self.loop.rating.scale.fit.spread):
            raise DriftrecError("No event has had a rating yet, so none can be predicted.")
        return self.loop.rating

    def _reach(self, rating: RatingTask, least: float, user: int, items: Array) -> Array:
        users = np.full_like(items, user)
        return predict(rating, users, items, self.loop.counts.events).rating >= least


def _make_scorer(loop: Loop) -> Scorer:
    if loop.ranking:
        return ByRanker(loop, loop.ranking)
    assert loop.rating
    return ByRatings(loop, loop.rating)
