"""The prequential loop: predict each event, score it, then learn from it. It does no I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.ahead import one_ahead
from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, Kind, numbers
from driftrec.events.meaning import Meanings
from driftrec.events.validity import find_faults
from driftrec.loop import erasure, freeing
from driftrec.loop.admission import Admission, Arrivals, Stretch, find_logins
from driftrec.loop.catalogue import Catalogue
from driftrec.loop.duplicates import Duplicates
from driftrec.loop.expiry import Expiry
from driftrec.loop.item_writes import write_items
from driftrec.loop.logins import Logins
from driftrec.loop.news import News, Processed
from driftrec.loop.passed_over import PassedOver
from driftrec.loop.ranking import RankingTask
from driftrec.loop.rating import Rated, RatingTask
from driftrec.loop.scores import BLOCK, Errors, Scores
from driftrec.loop.seeded.prefix import Prefix
from driftrec.loop.settings import LoopSettings
from driftrec.loop.tombstones import Tombstones
from driftrec.models.events import NO_TIME, Events
from driftrec.models.ranking.merging import merge_users
from driftrec.models.space import Hyperparameters
from driftrec.nesting import flattened
from driftrec.tables.ids import IdTable
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.drift import DriftDetector
from driftrec.tuner.tuner import STEP, Decision, Tuner

__all__ = ["Counts", "Loop", "Processed"]

_KEPT_DRIFTS = 10_000


class _Step(NamedTuple):
    events: Events
    item_ids: pa.StringArray
    rated: Rated | None
    has_new_items: bool


@dataclass
class Counts:
    """Totals over the life of a state."""

    events: int = 0
    rejected: int = 0
    drifts: int = 0
    erasures: int = 0
    erased_events: int = 0
    """Those that came after their user's erasure, but are older than it."""
    expired: int = 0


@dataclass
class _Drifts:
    latest: list[int] = field(default_factory=list)
    rated_until: int = 0
    rated_lately: bool = True
    """Whether the last step finished a block of ratings. At first it is assumed."""


def _cut(stop: int, places: Iterable[int], start: int = 0) -> list[slice]:
    return [slice(*ends) for ends in pairwise([start, *places, stop]) if stop > start]


def _cut_at_multiples(length: int, first: int, start: int, stop: int) -> list[slice]:
    """Indices `start` to `stop` of events numbered from `first`, cut at multiples of `length`."""
    return _cut(stop, range(start + length - (first + start) % length, stop, length), start)


class Loop(Stateful):
    """The tasks of one stream, with its ids and its catalogue.

    Its state depends on the settings and the events alone, however they are cut into batches.
    """

    counts: Counts = stored("counts")
    passed_over: PassedOver = stored("passed_over")
    _drifts: _Drifts = stored("drifts")
    users: IdTable = stored("users")
    items: IdTable = stored("items")
    rating: RatingTask | None = stored("rating")
    ranking: RankingTask | None = stored("ranking")
    _detector: DriftDetector = stored("detector")
    _ranking_detector: DriftDetector = stored("ranking_detector")
    tombstones: Tombstones = stored("tombstones")
    logins: Logins = stored("logins")
    _duplicates: Duplicates = stored("duplicates")
    _expiry: Expiry = stored("expiry")
    catalogue: Catalogue = stored("catalogue")
    prefix: Prefix | None = stored("prefix")

    def __init__(self, settings: LoopSettings) -> None:
        self.settings = settings
        self.counts = Counts()
        self.passed_over = PassedOver()
        self.meanings = Meanings(settings.input.types)
        self._drifts = _Drifts()
        self.users = IdTable()
        self.items = IdTable()
        self.catalogue = Catalogue()
        self.rating = RatingTask(settings) if settings.task != "ranking" else None
        self.scores = self.rating.scores if self.rating else Scores()
        self.ranking = RankingTask(settings, self.catalogue) if settings.task != "rating" else None
        tasks = [task for task in (self.rating, self.ranking) if task]
        self.member = next((task.member for task in tasks if task.member), None)
        origin = settings.seeding.origin
        self.prefix = Prefix(origin) if origin else None
        tuned = [*tasks, self.member] if self.member else [*tasks]
        self._tuners = {each.tuner.task: each.tuner for each in tuned}
        self._detector = DriftDetector()
        self._ranking_detector = DriftDetector()
        answers_drifts = settings.tuner.on_drift and (self.ranking or settings.tuner.enabled)
        self._pause = BLOCK if answers_drifts else STEP
        """Learning stops at each multiple of this, to see whether a drift must be answered."""
        self.tombstones = Tombstones()
        self.logins = Logins()
        self._duplicates = Duplicates()
        self._expiry = Expiry(settings.expiry)
        self._news = News()

    @property
    def drifts(self) -> list[int]:
        """The event numbers at which the latest 10,000 drifts were noticed."""
        return self._drifts.latest

    @property
    def has_ratings(self) -> bool:
        """Whether the rating task is on, and has had a rating. Until then it is not shown."""
        return self.rating is not None and self.rating.has_started

    @property
    def tuners(self) -> dict[str, Tuner]:
        """Those of the tasks that are at work."""
        resting = None if self.has_ratings else "rating"
        return {task: tuner for task, tuner in self._tuners.items() if task != resting}

    @property
    def hyperparameters(self) -> Hyperparameters:
        rating = self.rating.hyperparameters if self.rating else {}
        ranking = self.ranking.ranker.embedding.settings.hyperparameters if self.ranking else {}
        network = self.member.learner.settings.hyperparameters if self.member else {}
        return rating | flattened({"ranking": ranking, "seeding": network})

    @property
    def decisions(self) -> list[Decision]:
        """The tuners' latest, in the order in which they took effect."""
        made = (decision for tuner in self.tuners.values() for decision in tuner.decisions)
        return sorted(made, key=lambda decision: decision.at)

    @property
    def table_sizes(self) -> dict[str, int]:
        return {
            "users": len(self.users),
            "items": len(self.items),
            "tuner_window": sum(tuner.window_events for tuner in self.tuners.values()),
            "seen_slots": self.ranking.ranker.profiles.seen.slot_count if self.ranking else 0,
            "tombstones": len(self.tombstones),
            "logins": len(self.logins),
            "catalogue": len(self.catalogue),
            "seed_events": self.prefix.expected if self.prefix else 0,
        }

    @property
    def known_items(self) -> int:
        """Those that have had an event."""
        return len(self.items) - (self.ranking.ranker.trends.only_described if self.ranking else 0)

    def process(
        self, batch: Batch, details_checked: bool = False, actions: Array | None = None
    ) -> Processed:
        """`actions` stand in for those that the events' types would give."""
        self._news = News()
        batch, meant, passed_over = self.meanings.interpret(batch)
        actions = meant if actions is None else actions
        if passed_over.any():
            self._news.passed_over = self.passed_over.add(batch["type"].filter(passed_over))
        faults = find_faults(batch, details_checked, passed_over)
        self.counts.rejected += len(faults)
        results = np.full((3, len(batch)), np.nan)
        wanted = ~passed_over
        is_login = find_logins(batch)
        if faults:
            wanted[list(faults)] = is_login[list(faults)] = False
        kinds = numbers(batch["kind"], 0) * wanted
        wanted &= kinds == Kind.RATING.value
        seen = np.zeros(len(batch), np.bool_)
        for part in _cut(len(batch), 1 + np.flatnonzero(kinds[1:] != kinds[:-1])):
            kind = int(kinds[part.start])
            if kind == Kind.ERASE:
                self._news.erasures += erasure.erase(self, batch[part])
                self.counts.erasures += int(part.stop - part.start)
            elif kind not in (Kind.RATING, Kind.MERGE):
                ranker = self.ranking.ranker if self.ranking else None
                number = self.counts.events
                rows = write_items(batch[part], self.items, self.catalogue, ranker, number)
                self._expiry.see_items(rows)
            else:
                if self.prefix:
                    self.prefix.skip(batch[part], wanted[part], seen[part])
                    is_login[part] &= ~seen[part]
                arrivals = Arrivals(int(part.start), batch[part], wanted[part], is_login[part])
                for stretch in Admission(self, self._news).stretches(arrivals):
                    self._learn_stretch(stretch, actions, results)
        return Processed(results[0], results[1], results[2], faults, seen, self._news, passed_over)

    def clear_scores(self) -> None:
        """Report only on the events from here on."""
        self.scores.blocks.clear()
        if self.ranking:
            self.ranking.recall.clear()

    def close(self) -> None:
        """Stop background work."""
        for tuner in self.tuners.values():
            tuner.close()

    def erase_again(self, tombstones: list[tuple[int, int]]) -> None:
        """Apply erasures that came after this state was saved, for which only hashes are left."""
        erasure.erase_again(self, tombstones)

    def forget(self, users: Array, items: Array) -> None:
        if len(users) or len(items):
            super().forget(np.concatenate([users, self.logins.retired_of(users)]), items)
            if self.prefix and self.prefix.expected:
                self.prefix.erase(self.users.text(users))
            self.users.release(users)
            self.items.release(items)

    def _merge(self, visitor: int, account: int) -> None:
        if self.rating:
            self.rating.merge(visitor, account)
        if self.ranking:
            merge_users(self.ranking.ranker, visitor, account)
        self.logins.retire(visitor, account)
        self._expiry.see_users(np.array([account]))

    def _learn_stretch(self, stretch: Stretch, actions: Array, results: Array) -> None:
        if stretch.merge:
            self._merge(*stretch.merge)
        actions = actions[stretch.places]
        found = results[:, stretch.places]
        start = 0
        if self.rating and not self.rating.has_started:
            self.rating.rest()
            is_unrated = np.isnan(numbers(stretch.batch["rating"], np.nan))
            if not is_unrated.all():
                start = int(is_unrated.argmin())
                self._learn_steps(stretch, actions, found, 0, start)
                self.rating.start(self.counts.events)
        self._learn_steps(stretch, actions, found, start, len(actions))
        results[:, stretch.places] = found

    def _learn_steps(
        self, stretch: Stretch, actions: Array, results: Array, start: int, stop: int
    ) -> None:
        first = self.counts.events - start
        parts = _cut_at_multiples(STEP, first, start, stop)
        steps = (self._prepare(stretch, part, actions[part], first + part.start) for part in parts)
        # Where rows are freed between steps, no step can be prepared early.
        early = len(parts) > 1 and not self._expiry.enabled and not len(self.logins.retired)
        for part, step in zip(parts, one_ahead(steps, lambda _: early), strict=True):
            self._learn(step, results[:, part])

    def _prepare(self, stretch: Stretch, part: slice, actions: Array, first: int) -> _Step:
        batch = stretch.batch if len(actions) == len(stretch.batch) else stretch.batch[part]
        known_items = len(self.items)
        events = Events(
            first=first,
            users=self.users.add(batch["user"]) if stretch.users is None else stretch.users[part],
            items=self.items.add(batch["item"]),
            ratings=numbers(batch["rating"], np.nan),
            times=numbers(batch["timestamp"], NO_TIME),
            actions=actions,
            is_duplicate=np.empty(len(batch), np.bool_),
        )
        self._duplicates.mark(events)
        rated = self.rating.prepare(events) if self.rating and self.has_ratings else None
        return _Step(events, batch["item"], rated, len(self.items) > known_items)

    def _learn(self, step: _Step, results: Array) -> None:
        events = step.events
        if step.has_new_items and len(self.catalogue):
            unlinked = self.catalogue.unlinked(events.items)
            self.catalogue.link(step.item_ids.take(unlinked), events.items[unlinked])
        for part in _cut_at_multiples(self._pause, events.first, 0, len(events.users)):
            rated = step.rated.cut(part) if step.rated else None
            self._learn_tasks(events.cut(part), rated, *results[:, part])
            self._answer_drift(events.first + part.stop)
        self._expiry.see(events)
        self.counts.events += len(events.users)
        if self.counts.events % STEP == 0:
            self._end_step()
        for tuner in self.tuners.values():
            self._news.decisions += tuner.take_new_decisions()

    def _learn_tasks(
        self, events: Events, rated: Rated | None, predictions: Array, ranks: Array, weights: Array
    ) -> None:
        if self.rating and rated:
            for end, errors in self.rating.learn(events, rated, predictions):
                self._end_block(end, errors)
        elif self.rating and not self.ranking:  # then queries look every item up in its table
            self.rating.learner.grow("item", int(events.items.max()) + 1)
        if self.ranking:
            finished = self.ranking.learn(events, ranks, weights)
            self._news.hits |= finished.hits
            for end, loss in finished.losses.items():
                self._end_ranking_block(end, loss)

    def _answer_drift(self, number: int) -> None:
        """Tell the learners if a block ends after `number` events, and it raised an alarm."""
        has_alarm = number % BLOCK == 0 and self.drifts and self.drifts[-1] > number - BLOCK
        if has_alarm and self.settings.tuner.on_drift:
            for tuner in self.tuners.values():
                tuner.answer_drift(number)
            if self.ranking:
                self.ranking.ranker.combiner.notice_drift()

    def _end_step(self) -> None:
        self._drifts.rated_lately = self._drifts.rated_until > self.counts.events - STEP
        for tuner in self.tuners.values():
            tuner.end_step(self.counts.events)
        freeing.free_retired(self)
        freeing.expire(self, self._expiry)

    def _end_block(self, end: int, errors: Errors) -> None:
        self._drifts.rated_until = end
        if self._detector.update((errors.capped_squared / errors.ratings) ** 0.5):
            self._drift(end)
        self._news.errors[end] = errors

    def _end_ranking_block(self, end: int, loss: float) -> None:
        """Where ratings are plenty, their errors speak for both tasks."""
        if self._ranking_detector.update(loss) and not self._drifts.rated_lately:
            self._drift(end)

    def _drift(self, number: int) -> None:
        self.counts.drifts += 1
        self._drifts.latest = sorted([*self.drifts[1 - _KEPT_DRIFTS :], number])
        self._news.drifts.append(number)
