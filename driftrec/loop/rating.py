"""The rating task: its learner and tuner, its baseline, and their errors."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftrec.compute.draws import random_key
from driftrec.compute.jit import Array
from driftrec.loop.scores import Errors, Scores
from driftrec.loop.seeded.rating import RatingMember
from driftrec.loop.settings import LoopSettings
from driftrec.models.rating.baseline import Baseline
from driftrec.models.rating.events import EVENT
from driftrec.models.rating.factorisation import AnyFactorisation
from driftrec.models.rating.history import History
from driftrec.models.rating.intervals import Intervals
from driftrec.models.rating.kinds import make_learner
from driftrec.models.rating.scale import Fit, RatingScale
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.tuner import Tuner


class Rated(NamedTuple):
    """All that can be known of some events without asking the learner."""

    users: Array
    items: Array
    ratings: Array
    events: Array
    fits: list[tuple[slice, Fit]]
    baseline: Array
    """Its predictions, on the unit scale."""


class Predicted(NamedTuple):
    rating: Array
    low: Array
    high: Array
    """Nine ratings in ten lie between the two."""


class RatingTask(Stateful):
    scale: RatingScale = stored("scale")
    _history: History = stored("history")
    _baseline: Baseline = stored("baseline")
    learner: AnyFactorisation = stored("learner")
    tuner: Tuner = stored("tuner")
    scores: Scores = stored("scores")
    _intervals: Intervals = stored("intervals")
    member: RatingMember | None = stored("member")

    def __init__(self, settings: LoopSettings) -> None:
        self.scale = RatingScale()
        self._rehearsing = settings.model.rehearsal > 0
        self._history = History(settings.model.history, random_key(settings.random_seed, "history"))
        self._baseline = Baseline()
        key = random_key(settings.random_seed, "learner")
        self.learner = make_learner(settings.model, key, settings.device)
        tuning = settings.tuner.for_gpu() if settings.device == "cuda" else settings.tuner
        self.tuner = Tuner("rating", tuning, self.learner)
        self.member = RatingMember.of(settings)
        self.scores, self._intervals = Scores(), Intervals()

    def prepare(self, users: Array, items: Array, ratings: Array, first: int) -> Rated:
        """This may run while the events before these are being learned."""
        events = np.empty(len(users), EVENT)
        fits = self.scale.standardise(users, items, ratings, events)
        if self._rehearsing:
            self._history.draw(events, first)
        self._baseline.users.grow(int(users.max()) + 1)
        self._baseline.items.grow(int(items.max()) + 1)
        return Rated(users, items, ratings, events, fits, self._baseline.learn(events))

    def learn(self, step: Rated, first: int, predictions: Array) -> Iterator[tuple[int, Errors]]:
        """Fill in `predictions`. Yields each finished block, with the event number at its end."""
        learned = self.tuner.learn(step.events, step.users, step.items, first)
        if self.member and self.member.active:
            learned = self.member.learn(
                step.users, step.items, step.events, step.fits, learned, first
            )
        self._intervals.learn(self.learner.users.size, step.events, learned)
        for part, fit in step.fits:
            scored = step.ratings, step.events, learned, step.baseline, predictions
            yield from self.scores.add(first + part.start, fit, *(each[part] for each in scored))

    def predict(self, users: Array, items: Array, number: int) -> Predicted:
        """What would be predicted for each pair of rows as event `number`. -1 is an unseen id."""
        fit = self.scale.fit
        unit = self.learner.predict(users, items, number).astype(np.float64)
        if self.member:
            unit = self.member.predict(users, items, fit, unit)
        rating = np.clip(fit.centre + fit.spread * unit, fit.low, fit.high)
        reach = fit.spread * self._intervals.half_widths(users).astype(np.float64)
        return Predicted(
            rating, np.maximum(rating - reach, fit.low), np.minimum(rating + reach, fit.high)
        )
