"""The ranking task: its ranker and tuner, which events get a list, and how those lists did."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftrec.compute.draws import random_key, uniform
from driftrec.compute.jit import Array, kernel
from driftrec.loop.blocks import Blocks
from driftrec.loop.catalogue import Catalogue
from driftrec.loop.recall import Hits, Recall
from driftrec.loop.scores import BLOCK
from driftrec.loop.seeded.ranking import RankingMember
from driftrec.loop.settings import LoopSettings
from driftrec.models.events import NO_TIME, Events
from driftrec.models.ranking.ranker import Ranker
from driftrec.models.ranking.ranks import DRIFTREC, MISSED
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.tuner import Tuner

_ALL_SAMPLED = 4096
_RAREST = 50
"""The combiner learns from each of its first events, then from one in n / 4,096, down to this."""
_SLOTS_PER_EVENT, _SLOTS_PER_ITEM = 64, 4096
"""What may be spent on removing expired items from all users' tables."""


@kernel
def _draw(key: int, first: int, draws: Array) -> None:
    for index in range(len(draws)):
        draws[index] = uniform(key, first + index)


class Finished(NamedTuple):
    """The blocks that some events completed, by the event number at which each ended."""

    hits: dict[int, Hits]
    losses: dict[int, float]


@dataclass
class _Progress:
    swept_at: int = 0
    events: int = 0
    """Those that the combiner has had."""
    tied: int = 0
    """Of those, how many had the same time as the one before."""
    last_time: int | None = None


class RankingTask(Stateful):
    """Ranks each sampled event's item before the ranker learns from it."""

    ranker: Ranker = stored("ranker")
    tuner: Tuner = stored("tuner")
    recall: Recall = stored("recall")
    _losses: Blocks = stored("losses")
    _progress: _Progress = stored("progress")
    member: RankingMember | None = stored("member")

    def __init__(self, settings: LoopSettings, catalogue: Catalogue) -> None:
        self.ranker = Ranker(settings.ranking, settings.random_seed, catalogue)
        self.tuner = Tuner("ranking", settings.tuner.for_ranker(), self.ranker.embedding)
        self.recall = Recall()
        self._losses = Blocks(2, BLOCK)
        self._progress = _Progress()
        self.member = RankingMember.of(settings)
        self._key = random_key(settings.random_seed, "sample")
        self.lists_every_event = False
        """Whether the combiner learns from all events, as it does from the last of a seed's."""

    @property
    def tied_share(self) -> float | None:
        """Of the events, those that had the same time as the one before. None without times."""
        progress = self._progress
        return None if progress.last_time is None else progress.tied / progress.events

    def learn(self, events: Events, ranks: Array, weights: Array) -> Finished:
        """For the ranked events, fill in `ranks` and how many events each stands for."""
        count = len(events.users)
        draws = np.empty(count)
        _draw(self._key, events.first, draws)
        rarity = ((self._progress.events + np.arange(count)) / _ALL_SAMPLED).clip(1, _RAREST)
        sampled = (draws * rarity < 1) | self.lists_every_event
        if score_every := self.ranker.settings.score_every:
            rarity[:] = score_every
        is_ranked = (draws * rarity < 1) & ~events.is_duplicate
        self._count(events)

        member = self.member if self.member and self.member.active else None
        item_rows = np.maximum.accumulate(
            np.maximum(events.items + 1, self.ranker.examples.item_rows)
        )
        learned = self.ranker.learn(events, sampled, is_ranked, bool(member), self.tuner.learn)
        if member:
            member.learn(events, item_rows, learned)

        ranked = np.flatnonzero(is_ranked & learned.outcomes["is_liked"])
        outcomes = learned.outcomes[ranked]
        found = outcomes["ranks"][:, DRIFTREC]
        ranks[ranked] = np.where(found == MISSED, np.inf, found)
        weights[ranked] = rarity[ranked]
        hits = self.recall.add(events.first + ranked, rarity[ranked], outcomes)
        blocks = self._losses.add(learned.loss_numbers, learned.losses)
        return Finished(hits, {end: loss / length for end, (length, loss) in blocks})

    def can_release(self, items: int, number: int) -> bool:
        """Whether forgetting this many items is worth its cost by event `number`."""
        earned = (number - self._progress.swept_at) * _SLOTS_PER_EVENT + items * _SLOTS_PER_ITEM
        is_due = items > 0 and earned >= self.ranker.profiles.seen.slot_count
        if is_due:
            self._progress.swept_at = number
        return is_due

    def _count(self, events: Events) -> None:
        progress = self._progress
        progress.events += len(events.users)
        times = events.times[events.times != NO_TIME]
        if len(times):
            progress.tied += int(np.count_nonzero(times[1:] == times[:-1]))
            progress.tied += int(times[0]) == progress.last_time
            progress.last_time = int(times[-1])
