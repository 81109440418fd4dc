"""The ranking task: its learner and tuner, and prequential Recall@20 and NDCG@20."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftrec.compute.draws import random_key, uniform
from driftrec.compute.jit import Array, kernel
from driftrec.loop.blocks import Blocks
from driftrec.loop.catalogue import Catalogue
from driftrec.loop.scores import BLOCK
from driftrec.loop.seeded.ranking import RankingMember
from driftrec.loop.settings import LoopSettings
from driftrec.models.events import Events
from driftrec.models.ranking.examples import Examples
from driftrec.models.ranking.ranker import Ranker
from driftrec.models.ranking.ranks import LISTED, MISSED, SHORTLIST, Mask, RankedBatch, link_fresh
from driftrec.models.ranking.rules import mark_hidden
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.tuner import Tuner

LIST_LENGTH = 20
_ITEMS_PER_EVENT = 128
"""By default, ranking costs each event as much as scoring this many items."""
_RANKED_BLOCK = 256
_SLOTS_PER_EVENT, _SLOTS_PER_ITEM = 64, 4096
"""What may be spent on removing expired items from all users' sets."""


class Hits(NamedTuple):
    """Sums over some ranked events, each weighted by the number of events that it stands for."""

    ranked: float = 0.0
    weight: float = 0.0
    found: float = 0.0
    gain: float = 0.0
    popular_found: float = 0.0
    popular_gain: float = 0.0

    def _mean(self, total: float) -> float | None:
        return total / self.weight if self.weight else None

    @property
    def recall(self) -> float | None:
        return self._mean(self.found)

    @property
    def ndcg(self) -> float | None:
        return self._mean(self.gain)

    @property
    def popular_recall(self) -> float | None:
        return self._mean(self.popular_found)

    @property
    def popular_ndcg(self) -> float | None:
        return self._mean(self.popular_gain)


_GAINS = np.array([0, *1 / np.log2(2 + np.arange(LIST_LENGTH)), 0])


@kernel
def _sample(key: int, first: int, weights: Array, sampled: Array) -> None:
    for index in range(len(sampled)):
        sampled[index] &= uniform(key, first + index) * weights[index] < 1


class Finished(NamedTuple):
    """The blocks that some events completed, by the event number at which each ended."""

    hits: dict[int, Hits]
    losses: dict[int, float]


@dataclass
class _Progress:
    swept_at: int = 0


class RankingTask(Stateful):
    examples: Examples = stored("examples")
    learner: Ranker = stored("learner")
    tuner: Tuner = stored("tuner")
    blocks: Blocks = stored("blocks")
    _losses: Blocks = stored("losses")
    _progress: _Progress = stored("progress")
    member: RankingMember | None = stored("member")

    def __init__(self, settings: LoopSettings, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.settings = settings.ranking
        self.examples = Examples(self.settings.repeats, random_key(settings.random_seed, "rivals"))
        self.learner = Ranker(self.settings, random_key(settings.random_seed, "ranker"))
        self.tuner = Tuner("ranking", settings.tuner.for_ranker(), self.learner)
        self.member = RankingMember.of(settings)
        self._key = random_key(settings.random_seed, "sample")
        self.blocks = Blocks(len(Hits._fields), _RANKED_BLOCK)
        self._losses, self._progress = Blocks(2, BLOCK), _Progress()
        self._coming = Rows(np.int32)

    @property
    def cumulative(self) -> Hits:
        return Hits(*self.blocks.cumulative)

    @property
    def windowed(self) -> Hits:
        """Over the last 2,048 to 2,303 ranked events."""
        return Hits(*self.blocks.windowed)

    def learn(self, events: Events, ranks: Array) -> Finished:
        """Fill in `ranks` for the sampled events, with infinity where no list had the item."""
        first, users, items, ratings, *_ = events
        least, count = self.settings.liked_from, len(users)
        liked = np.ones(count, bool) if least is None else ~(ratings < least)
        examples, fresh, catalogue = self.examples.draw(users, items, liked, first)
        weights = np.maximum(catalogue / _ITEMS_PER_EVENT, 1)
        if self.settings.score_every:
            weights[:] = self.settings.score_every
        ranked = RankedBatch(liked, items, fresh, *np.empty((3, count), np.int32))
        if member := self.member if self.member and self.member.active else None:
            ranked = ranked._replace(shortlists=np.empty((count, SHORTLIST), LISTED))
        _sample(self._key, first, weights, ranked.sampled)
        self._coming.grow(int(users.max()) + 1)
        link_fresh(users, fresh, self._coming.values, ranked.next_fresh)
        barred = np.zeros(catalogue[-1] if ranked.sampled.any() else 0, np.uint8)
        mark_hidden(self._catalogue.links.used, self._catalogue.entries.values, barred)
        mask = Mask(barred, self.examples.seen.sets(), self.settings.repeats)

        def learn_part(events: Array, number: int) -> Array:
            rest = RankedBatch(*(column[number - first :] for column in ranked))
            return self.learner.learn(events, number, mask, rest)

        losses = self.tuner.learn(examples, users, items, first, learn_part)
        if member:
            member.learn(users, examples["user"], catalogue, ranked, first)
        sampled, learned = np.flatnonzero(ranked.sampled), np.flatnonzero(examples["user"] != VOID)
        ranks[sampled] = np.where(ranked.ranks[sampled] == MISSED, np.inf, ranked.ranks[sampled])
        hits = self._score(
            first + sampled, weights[sampled], ranked.ranks[sampled], ranked.popular_ranks[sampled]
        )
        blocks = self._losses.add(first + learned, losses[learned])
        return Finished(hits, {end: loss / length for end, (length, loss) in blocks})

    def _score(self, numbers: Array, weights: Array, *rankings: Array) -> dict[int, Hits]:
        columns = [weights]
        for ranks in rankings:
            gains = _GAINS.take(ranks, mode="clip")
            columns += [weights * (gains > 0), weights * gains]
        return {end: Hits(*sums) for end, sums in self.blocks.add(numbers, *columns)}

    def can_release(self, items: int, number: int) -> bool:
        """Whether forgetting this many items is worth its cost by event `number`."""
        earned = (number - self._progress.swept_at) * _SLOTS_PER_EVENT + items * _SLOTS_PER_ITEM
        if due := items > 0 and earned >= self.examples.seen.slots:
            self._progress.swept_at = number
        return due
