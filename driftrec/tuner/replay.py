"""How settings would have done on a window, with what they would cost beyond it."""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from driftrec.compute.jit import Array
from driftrec.models.learner import AnyLearner, LearnerSettings
from driftrec.tuner.settings import TunerSettings

PARTS = 32
"""Losses are compared part by part, since neighbouring events are not independent."""


def _step_sizes(settings: LearnerSettings) -> dict[str, float]:
    return {axis.name: getattr(settings, axis.name) for axis in settings.SPACE if axis.is_step_size}


def _calmer(new: LearnerSettings, old: LearnerSettings) -> LearnerSettings:
    """`new`, with each step size that it raised halved, but not to below the old one."""
    halved = {
        name: max(size / 2, getattr(old, name))
        for name, size in _step_sizes(new).items()
        if size > getattr(old, name)
    }
    return new.model_copy(update=halved)


@dataclass
class Replay:
    """Events that copies of a learner can learn again, each with other settings."""

    settings: TunerSettings
    original: LearnerSettings
    """What the learner would have without tuning."""
    before: AnyLearner
    events: Array
    first: int
    length: int
    """That of the window which the round searches."""
    cancelled: threading.Event = field(default_factory=threading.Event)

    @property
    def shortness(self) -> float:
        """A multiplier for what new settings must save: on few events, a fast start wins."""
        return math.sqrt(max(self.settings.longest_window / self.length, 1))

    def losses(self, candidates: Sequence[LearnerSettings], counted_from: int) -> list[Array]:
        """Each candidate's mean loss in each part of the counted events, with its penalty."""
        counted = slice(counted_from, None)
        part_length = len(self.events[counted]) / PARTS
        sums = self.before.try_out(
            candidates, self.events, self.first, counted, PARTS, self.cancelled
        )
        return [
            parts / part_length * (1 + self._penalty(candidate))
            for candidate, parts in zip(candidates, sums, strict=True)
        ]

    def confirm(self, winner: LearnerSettings) -> LearnerSettings | None:
        """What to go on with, judged on the events after the searched ones. None is no change.

        The best step size for a whole window is often too large for what follows it. So a winner
        that raised it is also tried with half of it from there on.
        """
        searched = self.length
        if searched == len(self.events):
            return winner
        before = self.before
        (unchanged,) = self.losses([before.settings], searched)
        after = before.excerpt(np.arange(before.users.size), np.arange(before.items.size))
        after.configure(winner)
        after.learn(self.events[:searched], self.first)
        rest = replace(
            self, before=after, events=self.events[searched:], first=self.first + searched
        )
        options = list(dict.fromkeys([winner, _calmer(winner, before.settings)]))
        losses = [parts.mean() for parts in rest.losses(options, 0)]
        return options[np.argmin(losses)] if min(losses) < unchanged.mean() else None

    def _penalty(self, candidate: LearnerSettings) -> float:
        """The share of its loss that stands for the costs which no window shows."""
        defaults = type(candidate)()
        extra_size = self.before.row_width(candidate) / self.before.row_width(defaults) - 1
        halvings = 0.0
        for name, size in _step_sizes(candidate).items():
            trusted = min(getattr(self.original, name), getattr(defaults, name))
            halvings += max(math.log2(trusted / size), 0)
        for_size = self.settings.size_penalty * self.shortness * extra_size
        return for_size + self.settings.slowdown_penalty * halvings
