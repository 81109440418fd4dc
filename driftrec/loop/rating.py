"""The rating task: its learner and tuner, its baseline, and their errors."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftrec.compute.draws import random_key
from driftrec.compute.jit import Array
from driftrec.loop.scores import Errors, Scores
from driftrec.loop.seeded.rating import RatingMember
from driftrec.loop.settings import LoopSettings
from driftrec.models.events import Events
from driftrec.models.rating.baseline import Baseline
from driftrec.models.rating.events import EVENT
from driftrec.models.rating.factorisation import AnyFactorisation
from driftrec.models.rating.history import History
from driftrec.models.rating.intervals import Intervals
from driftrec.models.rating.kinds import make_learner
from driftrec.models.rating.scale import Fit, RatingScale
from driftrec.models.space import Hyperparameters
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.tuner import Tuner

_LOG = logging.getLogger(__name__)


def _digits(count: int) -> int:
    return len(str(count)) if count else 0


class Rated(NamedTuple):
    """All that can be known of some events without asking the learner."""

    examples: Array
    """The events as the learner takes them."""
    fits: list[tuple[slice, Fit]]
    baseline: Array
    """Its predictions, on the unit scale."""
    is_unscored: Array
    """Whether each is a duplicate, or has an absurd rating."""

    def cut(self, part: slice) -> "Rated":
        fits = []
        for span, fit in self.fits:
            start = max(span.start, part.start) - part.start
            stop = min(span.stop, part.stop) - part.start
            if start < stop:
                fits.append((slice(start, stop), fit))
        return Rated(self.examples[part], fits, self.baseline[part], self.is_unscored[part])


class Predicted(NamedTuple):
    rating: Array
    low: Array
    high: Array
    """Nine ratings in ten lie between the two."""


@dataclass
class _Start:
    number: int | None = None
    """That of the first event with a rating."""


class RatingTask(Stateful):
    """The prediction of ratings, which rests until the stream's first one.

    It counts events from there, and so learns as it would on a stream that began there.
    """

    _start: _Start = stored("start")
    scale: RatingScale = stored("scale")
    _history: History = stored("history")
    _baseline: Baseline = stored("baseline")
    learner: AnyFactorisation = stored("learner")
    tuner: Tuner = stored("tuner")
    scores: Scores = stored("scores")
    _intervals: Intervals = stored("intervals")
    member: RatingMember | None = stored("member")

    def __init__(self, settings: LoopSettings) -> None:
        self._start = _Start()
        self.scale = RatingScale(
            tuple(
                float(each) for each in settings.input.types.values() if not isinstance(each, str)
            )
        )
        self._rehearsing = settings.model.rehearsal > 0
        self._history = History(settings.model.history, random_key(settings.random_seed, "history"))
        self._baseline = Baseline()
        key = random_key(settings.random_seed, "learner")
        self.learner = make_learner(settings.model, key, settings.device)
        tuning = settings.tuner.for_gpu() if settings.device == "cuda" else settings.tuner
        self.tuner = Tuner("rating", tuning, self.learner)
        self.member = RatingMember.of(settings)
        self.scores = Scores()
        self._intervals = Intervals()

    def restored(self) -> None:
        self.tuner.origin = self._start.number or 0

    @property
    def has_started(self) -> bool:
        return self._start.number is not None

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.learner.settings.hyperparameters if self.has_started else {}

    def rest(self) -> None:
        """Hold no rows, before the start. A migrated state has them for unrated events too."""
        if self.learner.users.size:
            self._baseline = Baseline()
            self._intervals = Intervals()
            self.learner.clear()
            self.tuner.clear()

    def start(self, number: int) -> None:
        """Event `number` will have the first rating."""
        self._start.number = self.tuner.origin = number

    def prepare(self, events: Events) -> Rated:
        """This may run while the events before these are being learned."""
        examples = np.empty(len(events.users), EVENT)
        absurd_before = self.scale.absurd_count
        fits, is_absurd = self.scale.standardise(
            events.users, events.items, events.ratings, examples
        )
        if _digits(self.scale.absurd_count) > _digits(absurd_before):
            _LOG.warning(
                "Ratings far off the scale, such as %g, are neither learned nor scored: %s so far.",
                events.ratings[is_absurd][0],
                f"{self.scale.absurd_count:,}",
            )
        self._baseline.users.grow(int(events.users.max()) + 1)
        self._baseline.items.grow(int(events.items.max()) + 1)
        baseline = self._baseline.learn(examples, is_absurd)
        if self._rehearsing:
            self._history.draw(examples, events.first - self.tuner.origin)
        return Rated(examples, fits, baseline, events.is_duplicate | is_absurd)

    def learn(
        self, events: Events, rated: Rated, predictions: Array
    ) -> Iterator[tuple[int, Errors]]:
        """Fill in `predictions`. Yields each finished block, with the event number at its end."""
        first, users, items, *_ = events
        learned = self.tuner.learn(rated.examples, users, items, first)
        if self.member and self.member.active:
            learned = self.member.learn(users, items, rated.examples, rated.fits, learned, first)
        self._intervals.learn(self.learner.users.size, rated.examples, rated.is_unscored, learned)
        scored = (
            events.ratings,
            rated.is_unscored,
            rated.examples,
            learned,
            rated.baseline,
            predictions,
        )
        for part, fit in rated.fits:
            yield from self.scores.add(first + part.start, fit, *(each[part] for each in scored))

    def merge(self, visitor: int, account: int) -> None:
        """Let a visitor's ratings count in the predictions for an account."""
        if visitor < self.learner.users.size:
            self.tuner.merge(visitor, account)
            self._baseline.merge(visitor, account)

    def predict(self, users: Array, items: Array, number: int) -> Predicted:
        """What would be predicted for each pair of rows as event `number`. -1 is an unseen id."""
        fit = self.scale.fit
        unit = self.learner.predict(users, items, number - self.tuner.origin).astype(np.float64)
        if self.member:
            unit = self.member.predict(users, items, fit, unit)
        rating = np.clip(fit.centre + fit.spread * unit, fit.low, fit.high)
        reach = fit.spread * self._intervals.half_widths(users).astype(np.float64)
        return Predicted(
            rating, np.maximum(rating - reach, fit.low), np.minimum(rating + reach, fit.high)
        )
