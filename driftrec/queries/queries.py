"""The questions that the HTTP API and the Python API ask of a loop. None changes it."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.loop.rating import Predicted, RatingTask
from driftrec.models.ranking.ranks import SHORTLIST
from driftrec.models.ranking.retrieval import OUT
from driftrec.models.ranking.rules import Rules
from driftrec.queries.answers import Item, Recommendations, ScoredItem, Strategy, User
from driftrec.queries.labels import Id, Labels, as_text, rows_of
from driftrec.queries.scorers import NO_ROWS, Scored, Scorer, make_scorer, predict
from driftrec.tables.ids import UNKNOWN
from driftrec.tables.rows import VOID

_GROWTH, _LONGEST_SHORTLIST = 8, 8192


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
        loop, scorer = self.loop, self.catch_up()
        row = UNKNOWN if user is None else loop.users.row_of(as_text(user))
        if repeats is False and not loop.ranking and user is not None:
            raise DriftrecError("A state of task=rating keeps no seen items. Give exclusions.")
        repeats = loop.settings.ranking.repeats if repeats is None else repeats
        excluded, lately = self._rows(exclude), self._rows(recent)
        if len(lately):
            lately = scorer.learned(lately)
            excluded = excluded if repeats else np.concatenate([excluded, lately])
        rows = scorer.all_rows if candidates is None else np.unique(self._rows(candidates))
        known = scorer.knows(row)
        strategy: Strategy = "personal" if known else "recent_items" if len(lately) else "trending"
        scored = scorer.scores(row if known else VOID, lately, rows)
        rules = self._rules(NO_ROWS if repeats else scorer.had(row), excluded, categories)
        # A seed's network has a say in the order, but it cannot read a request's recent items.
        network = loop.ranking.member if loop.ranking and not len(lately) else None
        length = max(n, SHORTLIST) if network and n > 0 else n
        if min_rating is None:
            rows, scores = scored.best(rules, length)
        else:
            rows, scores = self._best_rated(scored, rules, length, row, min_rating)
        if network:
            rows, scores = (each[:n] for each in network.rerank(row, rows, scores))
        return Recommendations(self._labelled(rows, scores), strategy)

    def similar(
        self, item: Id, n: int = 10, exclude: Collection[Id] = (), categories: Collection[str] = ()
    ) -> list[ScoredItem]:
        scorer = self.catch_up()
        own = scorer.learned(self._rows([item]))
        rows = scorer.all_rows if len(own) else NO_ROWS
        rules = self._rules(NO_ROWS, np.concatenate([own, self._rows(exclude)]), categories)
        return self._labelled(*scorer.likeness(own, rows).best(rules, n))

    def predict(self, users: pa.StringArray, items: pa.StringArray) -> Predicted:
        loop = self.loop
        rows = loop.users.find(users), loop.items.find(items)
        return predict(self._rating(), *rows, loop.counts.events)

    def item(self, item: Id) -> Item:
        return self._labels.item(as_text(item))

    def user(self, user: Id) -> User:
        loop, row = self.loop, self.loop.users.row_of(as_text(user))
        context = loop.ranking.examples.context(row) if loop.ranking else NO_ROWS
        ids = [loop.items.text_of(item) for item in context[::-1].tolist() if item != VOID]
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
            self.recommend(user)
            self.similar(user)
        if loop.rating:
            predict(loop.rating, unseen, unseen, loop.counts.events)

    def _rating(self) -> RatingTask:
        if not self.loop.rating:
            raise DriftrecError("A state of task=ranking predicts no ratings.")
        if not (self.loop.scores.cumulative.ratings or self.loop.rating.scale.fit.spread):
            raise DriftrecError("No event has had a rating yet, so none can be predicted.")
        return self.loop.rating

    def _rows(self, items: Collection[Id]) -> Array:
        return rows_of(self.loop.items, items) if len(items) else NO_ROWS

    def _rules(self, had: Array, excluded: Array, categories: Collection[str]) -> Rules:
        catalogue = self.loop.catalogue
        return Rules(
            self._scorer.items,
            catalogue.links.used,
            catalogue.entries.values,
            had,
            np.sort(excluded) if len(excluded) else NO_ROWS,
            self._labels.category_numbers(categories) if len(categories) else NO_ROWS,
        )

    def _best_rated(
        self, scored: Scored, rules: Rules, n: int, user: int, least: float
    ) -> tuple[Array, Array]:
        """Ratings cost more than scores, so it predicts only as far down the list as it must."""
        rating, number = self._rating(), self.loop.counts.events

        def pleases(items: Array) -> Array:
            return predict(rating, np.full_like(items, user), items, number).rating >= least

        length = n
        while (length := _GROWTH * length) <= _LONGEST_SHORTLIST:
            rows, scores = scored.best(rules, length)
            kept = np.flatnonzero(pleases(rows))[:n]
            if len(kept) == n or len(rows) < length:
                return rows[kept], scores[kept]
        scored.scores[~pleases(scored.rows)] = OUT
        return scored.best(rules, n)

    def _labelled(self, rows: Array, scores: Array) -> list[ScoredItem]:
        labels = map(self._labels.of, rows.tolist())
        return [
            ScoredItem(item, score, title, categories)
            for (item, title, categories), score in zip(labels, scores.tolist(), strict=True)
        ]
