"""One round of tuning: search for the settings that would have done best on a frozen window."""

import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass

import numpy as np

from driftrec.compute.jit import Array
from driftrec.models.learner import LearnerSettings
from driftrec.models.space import Hyperparameters, Range
from driftrec.tuner import simplex as nelder_mead
from driftrec.tuner.replay import PARTS, Replay
from driftrec.tuner.settings import TunerSettings
from driftrec.tuner.simplex import Search, Simplex

_STANDARD_ERRORS = 2.5
_FLAT = 2e-4
"""A simplex whose losses differ by less than this share has nothing left to find."""


@dataclass
class Plan:
    """What is fixed about a round when it begins, so that a restart computes the same one."""

    after_drift: bool
    start: int
    end: int
    adopt_at: int
    users: int
    items: int
    evaluations: int
    least_size: int
    most_width: int
    simplex: list[tuple[float, ...]]


@dataclass
class Candidate:
    """Hyperparameters that a round tried, and their loss on its window."""

    settings: Hyperparameters
    loss: float
    """Mean prequential loss, raised by the penalties. For ratings: squared, on unit scale."""


@dataclass
class Outcome:
    """What a round found."""

    candidates: list[Candidate]
    """In the order tried. The first is the incumbent."""
    adopted: Hyperparameters | None
    simplex: list[tuple[float, ...]]
    """Empty once it has converged."""


class Round:
    """One Nelder-Mead search for the settings that would have done best on a window."""

    def __init__(self, plan: Plan, replay: Replay) -> None:
        self.cancelled = replay.cancelled
        self._settings = replay.settings
        self._plan = plan
        self._replay = replay
        self._incumbent: LearnerSettings = replay.before.settings
        self._axes = free_axes(self._incumbent, replay.settings, plan.after_drift)
        self._as_printed = replay.settings.schedule == "paper"
        self._random = np.random.default_rng([replay.before.key, plan.end])
        self._losses: dict[LearnerSettings, Array] = {}

    def run(self) -> Outcome:
        # Meanwhile the window goes on growing, and an erasure may cancel this and wipe part of it.
        plan = self._plan
        replay = self._replay
        replay.events = replay.events[: replay.length].copy()
        replay.before = replay.before.excerpt(np.arange(plan.users), np.arange(plan.items))
        if self.cancelled.is_set():
            raise CancelledError
        searches = [self._search(number) for number in range(self._settings.simplexes)]
        simplex = self._advance(searches)
        best = min(self._losses, key=lambda candidate: self._losses[candidate].mean())
        better = best != self._incumbent and (self._as_printed or self._clearly_better(best))
        return Outcome(
            [
                Candidate(c.hyperparameters, float(parts.mean()))
                for c, parts in self._losses.items()
            ],
            best.hyperparameters if better else None,
            [] if nelder_mead.converged(simplex) else [vertex.point for vertex in simplex],
        )

    def _search(self, number: int) -> Search:
        start = self._point(self._incumbent)
        strides = np.array([axis.stride for axis in self._axes])
        if self._plan.simplex and number == 0:
            points = list(np.array(self._plan.simplex))
        elif self._as_printed or number > 0:
            spread = np.abs(strides) * (1 + math.log2(1 + number))
            centre = start + (number > 0) * self._random.normal(0, spread)
            points = [centre, *self._random.normal(centre, spread, (len(start), len(start)))]
        else:
            # An earlier, shorter window may have led astray, so other starts get a hearing too.
            others = map(self._point, (self._replay.original, type(self._incumbent)()))
            starts = yield from nelder_mead.scored(start, *others)
            points = nelder_mead.around(np.array(nelder_mead.ranked(starts)[0].point), strides)
        simplex = nelder_mead.ranked((yield from nelder_mead.scored(*points)))
        step = nelder_mead.paper_step if self._as_printed else nelder_mead.classic_step
        for _ in range(self._settings.steps_per_window):
            if nelder_mead.converged(simplex) or not self._is_promising(simplex):
                break
            simplex = yield from step(simplex)
        return simplex

    def _is_promising(self, simplex: Simplex) -> bool:
        """Whether it is worth another step. A frugal search expects to gain only its span."""
        best = simplex[0].loss
        span = simplex[-1].loss - best
        may_gain = self._loss(self._incumbent) - best + span
        is_hopeless = self._settings.IS_FRUGAL and may_gain < self._least_gain()
        return self._as_printed or (span > _FLAT * best and not is_hopeless)

    def _least_gain(self) -> float:
        return self._settings.least_gain * self._replay.shortness * self._loss(self._incumbent)

    def _advance(self, searches: list[Search]) -> Simplex:
        """Run the searches in step, scoring their candidates together. Returns the best simplex."""
        asked = {search: next(search) for search in searches}
        finished = []
        while asked:
            wanted = {search: [self._candidate(p) for p in asked[search]] for search in asked}
            self._score([self._incumbent, *(c for group in wanted.values() for c in group)])
            asked = {}
            for search, candidates in wanted.items():
                try:
                    asked[search] = search.send([self._loss(c) for c in candidates])
                except StopIteration as stop:
                    finished.append(stop.value)
        return min(finished, key=lambda simplex: simplex[0].loss)

    def _point(self, settings: LearnerSettings) -> Array:
        return np.array([axis.position(getattr(settings, axis.name)) for axis in self._axes])

    def _candidate(self, point: Array) -> LearnerSettings:
        here = self._point(self._incumbent)
        moved = {
            axis.name: axis.value(position)
            for axis, position, old in zip(self._axes, point.tolist(), here, strict=True)
            if abs(position - old) > 1e-9
        }
        if "embedding_size" in moved:
            moved["embedding_size"] = max(moved["embedding_size"], self._plan.least_size)
        return self._incumbent.model_copy(update=moved)

    def _loss(self, candidate: LearnerSettings) -> float:
        """Infinite for a candidate that the budget or the memory did not allow."""
        return float(self._losses[candidate].mean()) if candidate in self._losses else math.inf

    def _score(self, candidates: Sequence[LearnerSettings]) -> None:
        new = [
            candidate
            for candidate in dict.fromkeys(candidates)
            if candidate not in self._losses
            and self._replay.before.row_width(candidate) <= self._plan.most_width
        ][: self._plan.evaluations - len(self._losses)]
        # The first half would favour whatever learns least.
        counted_from = 0 if self._as_printed else len(self._replay.events) // 2
        self._losses |= zip(new, self._replay.losses(new, counted_from), strict=True)

    def _clearly_better(self, candidate: LearnerSettings) -> bool:
        gains = self._losses[self._incumbent] - self._losses[candidate]
        doubt = _STANDARD_ERRORS * gains.std(ddof=1) / math.sqrt(PARTS)
        return bool(gains.mean() > max(doubt, self._least_gain()))


def free_axes(model: LearnerSettings, settings: TunerSettings, after_drift: bool) -> list[Range]:
    due = (axis for axis in model.SPACE if axis.after_drift in (None, after_drift))
    return [axis for axis in due if axis.name not in settings.fixed]
