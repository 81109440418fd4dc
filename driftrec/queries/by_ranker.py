"""The ranker as a scorer: the shortlist first, and then the rest of the catalogue."""

from functools import partial

import numpy as np

from driftrec.compute.jit import Array
from driftrec.events.meaning import PURCHASE
from driftrec.loop.prequential import Loop
from driftrec.loop.ranking import RankingTask
from driftrec.models.head import COUNT
from driftrec.models.ranking import reasons, together
from driftrec.models.ranking.embedding.quantised import QuantisedIndex, score_exactly
from driftrec.models.ranking.likeness import DOUBT, blend_in_content
from driftrec.models.ranking.lists import Ask, make_list
from driftrec.models.ranking.rules import NO_ROWS, Rules
from driftrec.models.ranking.selection import OUT, best_first, in_order
from driftrec.models.ranking.shortlist import MOST_ITEMS
from driftrec.models.ranking.sources.trends import ACTIVE
from driftrec.queries.scorers import Cause, Ordering, Request, Scorer
from driftrec.tables.rows import VOID

MOST_SCANNED = 2**16
_NO_SCORES = np.empty(0, np.float32)


def _shortlists(rows: Array) -> list[Array]:
    return [rows[start : start + MOST_ITEMS] for start in range(0, len(rows), MOST_ITEMS)]


def continued(scores: Array, later: Array) -> Array:
    """Both, with the later ones shifted to lie below."""
    shift = scores[-1] - later[0] - 1 if len(scores) and len(later) else 0
    return np.concatenate([scores, later + np.float32(shift)])


def _followed_by(first: Ordering, rest: Ordering) -> Ordering:
    """`rest` is asked only for the places that `first` cannot fill."""

    def best(n: int) -> tuple[Array, Array]:
        rows, scores = first(n)
        if len(rows) == n:
            return rows, scores
        later_rows, later_scores = rest(n - len(rows))
        return np.concatenate([rows, later_rows]), continued(scores, later_scores)

    return best


class ByRanker(Scorer):
    """The scorer of a state that has a ranker."""

    def __init__(self, loop: Loop, ranking: RankingTask) -> None:
        super().__init__(loop, ranking.ranker.embedding)
        self._ranking = ranking
        self._ranker = ranking.ranker
        self._index = QuantisedIndex()
        self._scratch = reasons.new_scratch(ranking.ranker.view())

    def refresh(self) -> None:
        super().refresh()
        self.offer = self._ranker.offer()
        self._tables = self._ranker.view()
        scale = self._ranker.scale
        self._liked_from = np.float32(scale["liked_from"])
        self._is_opinion = bool(scale["is_opinion"])
        self._is_index_stale = True
        self._all_likes: float | None = None

    def warm_up(self) -> None:
        super().warm_up()
        documents = self._tables.content.documents
        blend_in_content(documents, self._learner.items.used, 0, 0.0, NO_ROWS, _NO_SCORES)
        self._explain(self.rules(Request()), self._ask(Request()), NO_ROWS)

    def knows(self, user: int) -> bool:
        return self._ranker.profiles.histories.has_likes(user)

    def own_items(self, request: Request) -> Array:
        had, _ = self._ranker.profiles.seen.of(request.user)
        return np.union1d(had[had > 0] - 1, request.recent)

    def ordering(self, request: Request) -> Ordering:
        rules = self.rules(request)
        ask = self._ask(request)
        if request.candidates is None:
            rows, scores = self._shortlist(rules, ask)
        else:
            parts = _shortlists(request.candidates)
            scored = [self._shortlist(rules, ask._replace(candidates=part)) for part in parts]
            rows = np.concatenate([NO_ROWS, *(part[0] for part in scored)])
            scores = np.concatenate([_NO_SCORES, *(part[1] for part in scored)])
        rows, scores = in_order(rows, scores)
        # A seed's network cannot read a request's recent items, and would undo an arrangement.
        is_arranged = request.candidates is None and self._tables.shortlist.is_arranged[0]
        if self._ranking.member and not len(request.recent) and not is_arranged:
            rows, scores = self._ranking.member.rerank(ask.user, rows, scores)
        if request.repeats == "only":
            rows, scores = _bought_first(rules, rows, scores)

        def shortlisted(n: int) -> tuple[Array, Array]:
            return rows[:n], scores[:n]

        if request.candidates is not None:
            return shortlisted
        return _followed_by(shortlisted, partial(self._best_of_the_rest, rules, request.pool))

    def causes(self, request: Request, rows: Array) -> list[Cause]:
        rules = self.rules(request)
        ask = self._ask(request)
        return [cause for part in _shortlists(rows) for cause in self._explain(rules, ask, part)]

    def alike(self, items: Array, request: Request) -> Ordering:
        """A large catalogue is scanned only once the items near these have run out."""
        if any(map(self._has_only_likes, items.tolist())):
            return self.ordering(request._replace(recent=items))
        scan = partial(super().alike, items)
        if len(self._rows_for(request)) <= MOST_SCANNED:
            return scan(request)
        near = self._near(items, request)
        far = request._replace(excluded=np.concatenate([request.excluded, near]))
        return _followed_by(scan(request._replace(candidates=near)), lambda n: scan(far)(n))

    def causes_of_likeness(self, item: int, rows: Array) -> list[Cause]:
        if self._has_only_likes(item):
            return self.causes(Request(recent=np.array([item], np.int32)), rows)
        is_by_words = self._learner.items.values[rows, COUNT] == 0
        is_by_words |= self._share_of_content(item) > 0.5
        is_by_words &= self._has_words(item)
        return [Cause("content" if each else "embedding", item) for each in is_by_words.tolist()]

    def together(self, item: int, request: Request) -> Ordering:
        if self._all_likes is None:
            self._all_likes = float(self.offer.likes.sum(dtype=float))
        rows, scores = together.lifts(self._ranker, item, self._all_likes, len(self._loop.users))
        return partial(best_first, rows, scores, self.rules(request), NO_ROWS)

    def bars_recent(self, request: Request) -> bool:
        # Where most events are ratings, a request's recent items count as rated too.
        is_mostly_rated = 2 * self._ranker.opinions.ratings > self._loop.counts.events
        return self._repeats(request) is False or (self._bars_rated(request) and is_mostly_rated)

    def rules(self, request: Request) -> Rules:
        had, pairs = self._ranker.profiles.seen.of(request.user)
        return Rules(
            offer=self.offer,
            had=had,
            pairs=pairs,
            liked_from=self._liked_from,
            bars_had=self._repeats(request) is False,
            bars_rated=self._bars_rated(request),
            excluded=self._excluded(request),
            passing=request.passing,
        )

    def _repeats(self, request: Request) -> bool | str:
        return self._ranker.settings.repeats if request.repeats is None else request.repeats

    def _bars_rated(self, request: Request) -> bool:
        return self._is_opinion and self._repeats(request) not in (True, "only")

    def _ask(self, request: Request) -> Ask:
        user = request.user if request.user < self._learner.users.size else VOID
        # While all liked items are active, a pool would add only untried ones.
        are_all_active = self._ranker.trends.active_count < ACTIVE
        pool = NO_ROWS if request.pool is None or are_all_active else request.pool
        return Ask(user, self._loop.counts.events, request.recent, pool=pool)

    def _shortlist(self, rules: Rules, ask: Ask) -> tuple[Array, Array]:
        make_list(self._tables, rules, ask)
        made = self._tables.shortlist
        return made.items[: made.size[0]].copy(), made.scores[: made.size[0]].copy()

    def _explain(self, rules: Rules, ask: Ask, rows: Array) -> list[Cause]:
        found = np.empty(len(rows), reasons.REASON)
        reasons.explain(self._tables, rules, ask, rows, self._scratch, found)
        return [Cause(reasons.SOURCES[source], item) for source, item in found.tolist()]

    def _best_of_the_rest(self, rules: Rules, pool: Array | None, n: int) -> tuple[Array, Array]:
        """Past the shortlist, the embedding alone orders the whole catalogue."""
        rows = self._contenders(rules, n) if pool is None else pool
        scores = score_exactly(self._tables.embedding, rows)
        return best_first(rows, scores, rules, self._tables.shortlist.places, n)

    def _contenders(self, rules: Rules, n: int) -> Array:
        """The rows that could be among the best `n` of the rest."""
        if self._is_index_stale:
            self._index.update(self._ranker.embedding)
            self._is_index_stale = False
        model = self._tables.embedding
        bounds = self._index.bounds(model)
        rows, _ = best_first(self._all_rows, bounds, rules, self._tables.shortlist.places, n)
        return rows if len(rows) < n else self._all_rows[bounds >= score_exactly(model, rows).min()]

    def _near(self, items: Array, request: Request) -> Array:
        """What the sources reach from these items. Vectors become alike by the same co-visits."""
        ask = self._ask(request._replace(recent=items))
        proposed, _ = self._shortlist(self.rules(request), ask)
        reached = self._tables.covisits.reached
        active = self._tables.trends.active[: self._ranker.trends.active_count]
        return np.unique(np.concatenate([proposed, reached[1 : 1 + reached[0]], active]))

    def _has_words(self, item: int) -> bool:
        documents = self._tables.content.documents.items
        return item < len(documents) and bool(documents["terms"][item].any())

    def _has_only_likes(self, item: int) -> bool:
        """Its vector waits for the end of a block, or on a replica for an update."""
        has_vector = self._learner.items.values[item, COUNT] > 0
        return not has_vector and self.offer.likes[item] > 0 and not self._has_words(item)

    def _share_of_content(self, item: int) -> float:
        """A vector is noise until its item has had some events."""
        return float(max(1 - self._learner.items.values[item, COUNT] / DOUBT, 0))

    def _likeness(self, items: Array, rows: Array) -> Array:
        scores = super()._likeness(items, rows)
        documents = self._tables.content.documents
        vectors = self._learner.items.used
        for item in items.tolist():
            if self._has_words(item):
                share = self._share_of_content(item)
                blend_in_content(documents, vectors, item, share, rows, scores)
            if not vectors[item, COUNT]:
                scores[scores <= 0] = OUT
        return scores


def _bought_first(rules: Rules, rows: Array, scores: Array) -> tuple[Array, Array]:
    is_bought = np.isin(rows, rules.had[rules.pairs["actions"] >> PURCHASE & 1 > 0] - 1)
    rows = np.concatenate([rows[is_bought], rows[~is_bought]])
    return rows, continued(scores[is_bought], scores[~is_bought])
