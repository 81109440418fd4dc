"""A new loop: cold, or warm from the seed that the settings name."""

import logging
from typing import TYPE_CHECKING

import numpy as np

from driftrec.compute.jit import Array
from driftrec.errors import needs_extra
from driftrec.events.arrays import keep
from driftrec.events.batch import Batch, joined, numbers, with_column
from driftrec.loop.prequential import Loop
from driftrec.loop.seeded.comparison import Comparison, Metric
from driftrec.loop.seeded.member import Lifetime
from driftrec.loop.seeded.prefix import digest_of, entries_of
from driftrec.loop.seeded.settings import Origin
from driftrec.loop.settings import LoopSettings
from driftrec.models.neural.architecture import LONG_MEMORY, RECENT_MEMORY
from driftrec.models.ranking.ranks import LIST_LENGTH

if TYPE_CHECKING:
    from driftrec.search_offline.seed import Seed

_LOG = logging.getLogger(__name__)
_AT_ONCE = 2**18
_MOST_COMPARED = 2**15
_MOST_LISTS = 2**17
"""The combiner learns from each of a seed's last so many events. A stream cannot afford that."""


def new_loop(settings: LoopSettings) -> Loop:
    folder = settings.seeding.folder
    if folder is None:
        return Loop(settings)
    with needs_extra("torch"):
        from driftrec.search_offline.seed import load_seed
    seed = load_seed(folder)
    _LOG.info("Seeding with %s events from %s.", f"{len(seed.events):,}", folder)
    loop = warm_start(seed, settings)
    assert loop.prefix
    _LOG.info("%s", loop.prefix.comparison)
    return loop


def warm_start(seed: "Seed", settings: LoopSettings) -> Loop:
    """A loop that has the seed's catalogue, and has learned its events and scored none.

    It is compared with one that has only streamed them, and gives way to it if it is worse.
    """
    events = joined(seed.events.to_batches())
    start = _Start(seed, events, settings.with_origin(origin_of(seed, entries_of(events))))
    loop, results = start.seeded()
    comparison = Comparison(start.metric)
    if results is not None:
        plain, plain_results = start.unseeded()
        comparison = Comparison.of(start.metric, results, plain_results)
        if comparison.is_worse and not start.keeps_network:
            comparison.is_used = False
            loop, plain = plain, loop
        plain.close()
    loop.clear_scores()
    assert loop.prefix
    loop.prefix.comparison = comparison
    interpreted = loop.meanings.interpret(events)
    loop.prefix.expect(interpreted.batch.filter(~interpreted.passed_over))
    return loop


class _Start:
    """The two ways to learn a seed's events. Each gives a loop, and how the last events went."""

    def __init__(self, seed: "Seed", events: Batch, settings: LoopSettings) -> None:
        self._seed = seed
        self._events = events
        self._settings = settings
        self._is_ranking = seed.vocabulary.task == "ranking"
        self._has_task = settings.task in ("both", seed.vocabulary.task)
        history = joined(seed.history.to_batches())
        self._trained = _end_of_training(_unmapped(events), _unmapped(history))
        # The search chose its winner on the first half of what it held out.
        tested = (len(events) - self._trained) // 2 if seed.split == "time" else 0
        self._compared = len(events) - min(tested, _MOST_COMPARED)
        self.metric: Metric = "NDCG@20" if self._is_ranking else "RMSE"
        can_take = self._is_ranking or settings.model.kind == "kalman"
        self._hands_over = seed.protocol == "stream" and can_take
        self.keeps_network = settings.seeding.keep_network or not self._hands_over

    def seeded(self) -> tuple[Loop, Array | None]:
        """The network has its say where its training events end, and so never on one of them."""
        from driftrec.search_offline.warm_start import copy_network, hand_over

        count = len(self._events)
        listed_from = count - _MOST_LISTS if self._is_ranking and self._hands_over else count + 1
        loop = self._until_trained(listed_from)
        if self._has_task and self._hands_over:
            hand_over(self._seed, loop, self._events[: self._trained])
        if (member := loop.member) and self.keeps_network:
            copy_network(self._seed, member.learner, member.recent, loop.users, loop.items)
            member.lifetime = Lifetime(joined_at=loop.counts.events)
        self._learn(loop, self._trained, self._compared, listed_from)
        results = self._finish(loop)
        if loop.ranking:
            loop.ranking.lists_every_event = False
        return loop, results

    def unseeded(self) -> tuple[Loop, Array]:
        never = len(self._events) + 1
        loop = self._until_trained(never)
        self._learn(loop, self._trained, self._compared, never)
        results = self._finish(loop)
        assert results is not None
        return loop, results

    def _until_trained(self, listed_from: int) -> Loop:
        loop = Loop(self._settings)
        _feed(loop, self._seed.catalogue)
        self._learn(loop, 0, self._trained, listed_from)
        if loop.member:
            loop.member.lifetime.retired_at = loop.counts.events
        return loop

    def _learn(self, loop: Loop, start: int, stop: int, listed_from: int) -> None:
        """From the event at `listed_from` on, the combiner learns from every one."""
        middle = min(max(listed_from, start), stop)
        _feed(loop, self._events[start:middle])
        if loop.ranking:
            loop.ranking.lists_every_event = listed_from <= stop
        _feed(loop, self._events[middle:stop])

    def _finish(self, loop: Loop) -> Array | None:
        """Returns each compared event's squared error or NDCG, if there is anything to compare."""
        last = self._events[self._compared :]
        if not (self._has_task and len(last)):
            _feed(loop, last)
            return None
        if not self._is_ranking:
            assert loop.rating
            predictions = loop.process(last).predictions
            ratings = numbers(loop.meanings.interpret(last).batch["rating"], np.nan)
            fit = loop.rating.scale.fit  # so that one absurd rating does not decide
            return np.square(predictions - ratings.clip(fit.low, fit.high))
        assert loop.ranking
        ranker = loop.ranking.ranker
        ranker.settings = ranker.settings.model_copy(update={"score_every": 1})
        ranks = loop.process(last).ranks
        ranker.settings = self._settings.ranking
        return (ranks <= LIST_LENGTH) / np.log2(ranks + 1)


def origin_of(seed: "Seed", entries: Array) -> Origin:
    best = seed.winners[0].candidate
    vocabulary = seed.vocabulary
    return Origin(
        task=vocabulary.task,
        split=seed.split,
        architecture=best.architecture,
        embedding_size=best.embedding_size,
        centre=vocabulary.scale.centre,
        spread=vocabulary.scale.spread,
        events=len(entries),
        digest=digest_of(entries),
        user_memory=RECENT_MEMORY if seed.pools_recent_items else LONG_MEMORY,
    )


def _unmapped(events: Batch) -> Array:
    """Their entries, without the ratings that the search's `input.types` may have set."""
    ratings = keep(events["rating"], events["type"].is_null())
    return entries_of(with_column(events, "rating", ratings))


def _end_of_training(events: Array, training: Array) -> int:
    """Equal events may come more than once, so it counts the last one's occurrences."""
    occurrences = np.count_nonzero(training == training[-1])
    return int(np.flatnonzero(events == training[-1])[occurrences - 1]) + 1


def _feed(loop: Loop, events: Batch) -> None:
    for start in range(0, len(events), _AT_ONCE):
        loop.process(events[start : start + _AT_ONCE])
