"""The prequential loop: predict each event, score it, then learn from it. It does no I/O."""

import importlib
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.ahead import one_ahead
from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, Kind, make_batch, numbers
from driftrec.events.validity import find_faults
from driftrec.loop.catalogue import Catalogue
from driftrec.loop.expiry import Expiry
from driftrec.loop.ranking import RankingTask
from driftrec.loop.rating import Rated, RatingTask
from driftrec.loop.scores import Errors, Scores
from driftrec.loop.seeded.prefix import Prefix
from driftrec.loop.settings import LoopSettings
from driftrec.loop.tombstones import Tombstones
from driftrec.models.space import Hyperparameters
from driftrec.nesting import flattened
from driftrec.tables.ids import UNKNOWN, IdTable, fingerprints
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.drift import DriftDetector
from driftrec.tuner.tuner import STEP, Decision, Tuner

_KEPT_DRIFTS = 10_000


class Processed(NamedTuple):
    predictions: Array
    """One for each event given. NaN where it had no rating or was skipped."""
    ranks: Array
    """From 1. Infinite where the item could not be recommended, NaN where it was not ranked."""
    faults: dict[int, str]
    """Why events were skipped, by their index."""
    seen: Array
    """Whether each event was skipped because the seed has seen it."""


class _Step(NamedTuple):
    batch: Batch
    users: Array
    items: Array
    ratings: Array
    rated: Rated | None
    has_new_items: bool


@dataclass
class Counts:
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


def _cut(length: int, places: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *places, length]) if length]


class Loop(Stateful):
    """Its state depends on the settings and the events alone, however they are cut into batches."""

    counts: Counts = stored("counts")
    _drifts: _Drifts = stored("drifts")
    users: IdTable = stored("users")
    items: IdTable = stored("items")
    rating: RatingTask | None = stored("rating")
    ranking: RankingTask | None = stored("ranking")
    _detector: DriftDetector = stored("detector")
    _ranking_detector: DriftDetector = stored("ranking_detector")
    _tombstones: Tombstones = stored("tombstones")
    _expiry: Expiry = stored("expiry")
    catalogue: Catalogue = stored("catalogue")
    prefix: Prefix | None = stored("prefix")

    def __init__(self, settings: LoopSettings) -> None:
        self.settings = settings
        self.on_block: Callable[[int, Errors], None] = lambda end, errors: None
        self.on_drift: Callable[[int], None] = lambda number: None
        self.on_decision: Callable[[Decision], None] = lambda decision: None
        self.on_erasure: Callable[[list[tuple[int, int]]], None] = lambda tombstones: None
        self.counts, self._drifts = Counts(), _Drifts()
        self.users, self.items = IdTable(), IdTable()
        self.catalogue = Catalogue()
        self.rating = RatingTask(settings) if settings.task != "ranking" else None
        self.scores = self.rating.scores if self.rating else Scores()
        self.ranking = RankingTask(settings) if settings.task != "rating" else None
        if self.ranking:
            self.ranking.on_loss = self._end_ranking_block
        self._tasks = [task for task in (self.rating, self.ranking) if task]
        self.member = next((task.member for task in self._tasks if task.member), None)
        self.prefix = Prefix(origin) if (origin := settings.seeding.origin) else None
        tuned = [*self._tasks, *filter(None, [self.member])]
        self.tuners: dict[str, Tuner] = {each.tuner.task: each.tuner for each in tuned}
        for tuner in self.tuners.values():
            tuner.on_decision = lambda decision: self.on_decision(decision)
        self._detector, self._ranking_detector = DriftDetector(), DriftDetector()
        self._tombstones = Tombstones()
        self._expiry = Expiry(settings.expiry)

    @property
    def drifts(self) -> list[int]:
        """The event numbers at which the latest 10,000 drifts were noticed."""
        return self._drifts.latest

    @property
    def hyperparameters(self) -> Hyperparameters:
        rating = self.rating.learner.settings.hyperparameters if self.rating else {}
        ranking = self.ranking.learner.settings.hyperparameters if self.ranking else {}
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
            "seen_slots": self.ranking.examples.seen.slots if self.ranking else 0,
            "tombstones": len(self._tombstones),
            "catalogue": len(self.catalogue),
            "seed_events": self.prefix.expected if self.prefix else 0,
        }

    def process(self, batch: Batch) -> Processed:
        faults = find_faults(batch)
        self.counts.rejected += len(faults)
        results = np.full((2, len(batch)), np.nan)
        wanted = np.ones(len(batch), np.bool_)
        wanted[list(faults)] = False
        kinds = numbers(batch["kind"], 0) * wanted
        seen = np.zeros(len(batch), np.bool_)
        for part in _cut(len(batch), 1 + np.flatnonzero(kinds[1:] != kinds[:-1])):
            if kinds[part.start] == Kind.ERASE:
                self._erase(batch[part])
            elif kinds[part.start] != Kind.RATING:
                self.catalogue.write(batch[part], rows := self.items.find(batch[part]["item"]))
                self._link_items(batch[part]["item"], rows)
            else:
                if self.prefix:
                    self.prefix.skip(batch[part], wanted[part], seen[part])
                self._learn_wanted(batch[part], wanted[part], results[:, part])
        return Processed(results[0], results[1], faults, seen)

    def forget_scores(self) -> None:
        """Report only on the events from here on."""
        self.scores.blocks.clear()
        if self.ranking:
            self.ranking.blocks.clear()

    def close(self) -> None:
        """Stop background work."""
        for tuner in self.tuners.values():
            tuner.close()

    def erase_again(self, tombstones: list[tuple[int, int]]) -> None:
        """Apply erasures that came after this state was saved, for which only hashes are left."""
        tombstones = self._tombstones.missing(tombstones)  # or a user who came back would go again
        rows = np.arange(self.users.row_count)
        rows = rows[self.users.in_use(rows)]
        erased = np.array([fingerprint for fingerprint, _ in tombstones], np.uint64)
        for part in np.array_split(rows, 1 + len(rows) // 2**18):
            self._forget_users(part[np.isin(fingerprints(self.users.text(part)), erased)])
        self._tombstones.add(tombstones)

    def _link_items(self, ids: pa.StringArray, rows: Array) -> None:
        rows, hidden = self.catalogue.link(ids, rows)
        if self.ranking:
            self.ranking.hide(rows, hidden)

    def _erase(self, batch: Batch) -> None:
        rows, times = self.users.find(batch["user"]), numbers(batch["timestamp"], 0)
        self._forget_users(np.unique(rows[rows != UNKNOWN]))
        tombstones = list(zip(fingerprints(batch["user"]).tolist(), times.tolist(), strict=True))
        self._tombstones.add(tombstones)
        if self.prefix:
            self.prefix.erase(batch["user"])
        self.counts.erasures += len(batch)
        self.on_erasure(tombstones)

    def _forget_users(self, rows: Array) -> None:
        self.forget(rows, rows[:0])

    def forget(self, users: Array, items: Array) -> None:
        if len(users) or len(items):
            super().forget(users, items)
            if self.prefix and self.prefix.expected:
                self.prefix.erase(self.users.text(users))
            self.users.release(users)
            self.items.release(items)

    def _learn_wanted(self, batch: Batch, wanted: Array, results: Array) -> None:
        if len(erased := self._tombstones.covered(batch, wanted)):
            self.counts.erased_events += len(erased)
            wanted[erased] = False
        whole = wanted.all()
        batch = batch if whole else batch.filter(wanted)
        made, first = results if whole else np.full((2, len(batch)), np.nan), self.counts.events
        parts = _cut(len(batch), range(STEP - first % STEP, len(batch), STEP))
        steps = (self._prepare(batch[part], first + part.start) for part in parts)
        # Expiry frees rows between steps, so then no step can be prepared early.
        early = len(parts) > 1 and not self._expiry.enabled
        for part, step in zip(parts, one_ahead(steps, lambda _: early), strict=True):
            self._learn(step, *made[:, part])
        if not whole:
            results[:, wanted] = made

    def _prepare(self, batch: Batch, first: int) -> _Step:
        known_items = len(self.items)
        users, items = self.users.add(batch["user"]), self.items.add(batch["item"])
        ratings = numbers(batch["rating"], np.nan)
        rated = self.rating.prepare(users, items, ratings, first) if self.rating else None
        return _Step(batch, users, items, ratings, rated, len(self.items) > known_items)

    def _learn(self, step: _Step, predictions: Array, ranks: Array) -> None:
        first = self.counts.events
        if step.has_new_items and len(self.catalogue):
            unlinked = self.catalogue.unlinked(step.items)
            self._link_items(step.batch["item"].take(unlinked), step.items[unlinked])
        if self.rating and step.rated:
            for end, errors in self.rating.learn(step.rated, first, predictions):
                self._end_block(end, errors)
        if self.ranking:
            self.ranking.learn(step.users, step.items, step.ratings, first, ranks)
        self._expiry.see(step.users, step.items, step.batch["timestamp"])
        self.counts.events += len(step.batch)
        if self.counts.events % STEP == 0:
            self._drifts.rated_lately = self._drifts.rated_until > self.counts.events - STEP
            for tuner in self.tuners.values():
                tuner.end_step(self.counts.events)
            self._expire()

    def _expire(self) -> None:
        users, items = self._expiry.idle_rows()
        users, items = users[self.users.in_use(users)], items[self.items.in_use(items)]
        for tuner in self.tuners.values():
            users, items = users[~tuner.needs("user", users)], items[~tuner.needs("item", items)]
        if self.ranking and not self.ranking.can_release(len(items), self.counts.events):
            items = items[:0]
        self.forget(users, items)
        self.counts.expired += len(users) + len(items)

    def _end_block(self, end: int, errors: Errors) -> None:
        self._drifts.rated_until = end
        if self._detector.update((errors.capped_squared / errors.ratings) ** 0.5):
            self._drift(end)
        self.on_block(end, errors)

    def _end_ranking_block(self, end: int, loss: float) -> None:
        """Where ratings are plenty, their errors speak for both tasks."""
        if self._ranking_detector.update(loss) and not self._drifts.rated_lately:
            self._drift(end)

    def _drift(self, number: int) -> None:
        self.counts.drifts += 1
        self._drifts.latest = sorted([*self.drifts[1 - _KEPT_DRIFTS :], number])
        for tuner in self.tuners.values():
            tuner.notice_drift()
        self.on_drift(number)


def warm_up(settings: LoopSettings) -> None:
    """Load the kernels and libraries that a stream will need, so that no event waits for them."""
    ids = np.arange(400).astype(str)  # enough to make the id tables grow
    hurried = settings.tuner.model_copy(update={"first_window": 64, "allowance": 512, "budget": 0})
    with closing(Loop(settings.model_copy(update={"tuner": hurried}))) as loop:
        loop.process(make_batch(ids, ids, np.arange(400.0)))
    importlib.import_module("river.drift")
