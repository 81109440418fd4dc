"""From a request in ids to a list with titles and reasons."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.rules import NO_ROWS, mark_allowed
from driftrec.queries.answers import Reason, Recommendations, ScoredItem, Strategy
from driftrec.queries.conditions import read_max_per
from driftrec.queries.labels import Id, Labels, as_text, as_texts, rows_of
from driftrec.queries.pools import Pools
from driftrec.queries.scorers import Cause, Ordering, Repeats, Request, Scorer
from driftrec.queries.thinning import Caps, kept_of
from driftrec.tables.ids import UNKNOWN
from driftrec.tables.rows import VOID

MAX_OFFSET = 10_000

Kind = Literal["alike", "together"]
RatedWell = Callable[[int, Array], Array]
"""Whether each item row is predicted a high enough rating from this user row."""


@dataclass(slots=True)
class Page:
    """Which items any list may hold, and which of its places are wanted."""

    n: int
    offset: int
    exclude: Collection[Id]
    categories: Collection[str]
    where: Any
    max_per: Any

    def __post_init__(self) -> None:
        if not (isinstance(self.n, int | np.integer) and self.n >= 1):
            raise DriftrecError("n must be at least 1, and a whole number.")
        if not (isinstance(self.offset, int | np.integer) and 0 <= self.offset <= MAX_OFFSET):
            raise DriftrecError(f"offset must be a whole number from 0 to {MAX_OFFSET:,}.")

    @property
    def end(self) -> int:
        return self.offset + self.n


class _Found(NamedTuple):
    """A list from its first place on."""

    rows: Array
    scores: Array
    caps: Caps | None


class Listing:
    """Makes the lists of one loop, for one thread at a time. Its scorer must be up to date."""

    def __init__(self, loop: Loop, scorer: Scorer, labels: Labels) -> None:
        self.pools = Pools(loop.catalogue)
        self._loop = loop
        self._scorer = scorer
        self._labels = labels

    def recommend(
        self,
        user: Id | None,
        recent: Collection[Id],
        candidates: Collection[Id] | None,
        repeats: Repeats,
        is_rated_well: RatedWell | None,
        page: Page,
    ) -> Recommendations:
        scorer = self._scorer
        request = self._request(page)._replace(
            user=UNKNOWN if user is None else self._loop.users.row_of(as_text(user)),
            recent=self._offered_rows(recent),
            candidates=None if candidates is None else np.unique(self._offered_rows(candidates)),
            repeats=repeats,
        )
        if repeats == "only":
            own = scorer.own_items(request)
            own = own if request.candidates is None else np.intersect1d(own, request.candidates)
            request = request._replace(candidates=own)
        keeps = partial(is_rated_well, request.user) if is_rated_well else None

        def order(request: Request) -> Ordering:
            ordering = scorer.ordering(request)
            return partial(kept_of, ordering, keeps) if keeps else ordering

        found = self._find(order, request, page)
        items = self._labelled(found, scorer.causes(request, found.rows[page.offset :]), page)
        if candidates is not None and repeats != "only" and len(found.rows) < page.end:
            barred = set(as_texts(page.exclude))
            barred.update(as_texts(recent) if scorer.bars_recent(request) else ())
            ids = [each for each in dict.fromkeys(as_texts(candidates)) if each not in barred]
            items += self._at_the_end(self._unscored(ids, request, keeps), found, page)
        strategy: Strategy = "recent_items" if len(request.recent) else "trending"
        return Recommendations(items, "personal" if scorer.knows(request.user) else strategy)

    def similar(self, item: Id, kind: Kind, page: Page) -> list[ScoredItem]:
        scorer = self._scorer
        own = self._offered_rows([item])
        request = self._request(page)
        if not len(own):
            return []
        request = request._replace(excluded=np.concatenate([own, request.excluded]))
        row = int(own[0])
        if kind == "together":
            found = self._find(partial(scorer.together, row), request, page)
            causes = [Cause("together", row)] * len(found.rows)
        else:
            found = self._find(partial(scorer.alike, own), request, page)
            causes = scorer.causes_of_likeness(row, found.rows)
        return self._labelled(found, causes[page.offset :], page)

    def _request(self, page: Page) -> Request:
        categories = as_texts(page.categories)
        pool = self.pools.of(page.where, categories)
        rows = None if pool.rows is None else pool.rows[pool.rows < self._scorer.item_rows]
        excluded = rows_of(self._loop.items, page.exclude) if len(page.exclude) else NO_ROWS
        return Request(excluded=excluded, passing=pool.passing, pool=rows)

    def _offered_rows(self, items: Collection[Id]) -> Array:
        if not len(items):
            return NO_ROWS
        rows = rows_of(self._loop.items, items)
        return rows[self._scorer.is_offered(rows)]

    def _find(self, order: Callable[[Request], Ordering], request: Request, page: Page) -> _Found:
        if page.max_per is None:
            return _Found(*order(request)(page.end), None)
        caps = Caps(self.pools, read_max_per(page.max_per))
        return _Found(*caps.best(order, request, page.end), caps)

    def _unscored(
        self, candidates: list[str], request: Request, keeps: Callable[[Array], Array] | None
    ) -> pa.StringArray:
        """The candidates that cannot be scored, and that no rule bars. In their order."""
        catalogue = self._loop.catalogue
        ids = pa.array(candidates, pa.string())
        rows = self._loop.items.find(ids)
        links = catalogue.ids.find(ids) + 1
        kept = ~self._scorer.is_offered(rows)
        kept &= catalogue.entries.take(links - 1).used["hidden"] == 0
        if len(request.passing):
            kept &= request.passing[links]
        has_row = rows != UNKNOWN
        is_allowed = np.empty(np.count_nonzero(has_row), np.bool_)
        mark_allowed(self._scorer.rules(request), rows[has_row], is_allowed)
        kept[has_row] &= is_allowed
        return ids.filter(kept & keeps(rows) if keeps else kept)

    def _at_the_end(self, ids: pa.StringArray, found: _Found, page: Page) -> list[ScoredItem]:
        room = page.end - len(found.rows)
        if found.caps:
            links = self._loop.catalogue.ids.find(ids) + 1
            ids = ids.take(pa.array(found.caps.admit(links, room), "int64"))
        score = float(found.scores[-1]) - 1 if len(found.scores) else 0.0
        shown = ids[max(page.offset - len(found.rows), 0) : room].to_pylist()
        return [
            ScoredItem(each.item, score, each.title, each.categories, Reason("candidate"))
            for each in map(self._labels.item, shown)
        ]

    def _labelled(self, found: _Found, causes: list[Cause], page: Page) -> list[ScoredItem]:
        labels = map(self._labels.of, found.rows[page.offset :].tolist())
        scores = found.scores[page.offset :].tolist()
        return [
            ScoredItem(item, score, title, categories, self._reason(cause))
            for (item, title, categories), score, cause in zip(labels, scores, causes, strict=True)
        ]

    def _reason(self, cause: Cause) -> Reason:
        if cause.item == VOID:
            return Reason(cause.source)
        label = self._labels.of(cause.item)
        return Reason(cause.source, label.item, label.title)
