"""A campaign: the rounds on a growing window, from the stream's start or from a drift."""

from dataclasses import dataclass, field
from typing import Literal

from driftrec.compute.lanes import LANES
from driftrec.models.learner import AnyLearner
from driftrec.tuner.replay import Replay
from driftrec.tuner.round import Outcome, Plan
from driftrec.tuner.settings import TunerSettings

Reason = Literal["start", "drift", "timer", "memory"]

_GROWTH = 4


@dataclass
class Campaign:
    """Where the window starts, how long the next round's is, and the round that is under way."""

    reason: Reason
    start: int
    length: int
    simplex: list[tuple[float, ...]] = field(default_factory=list)
    plan: Plan | None = None
    outcome: Outcome | None = None

    @property
    def next_stop(self) -> int:
        return self.plan.adopt_at if self.plan else self.start + self.length

    def lengthen(self, settings: TunerSettings) -> bool:
        """Wait for a longer window. False if there is none to come."""
        if not self._may_grow(settings):
            return False
        self.length *= _GROWTH
        return True

    def plan_round(self, replay: Replay, learner: AnyLearner, evaluations: int) -> None:
        """The window is full, and the budget allows this many candidates."""
        settings = replay.settings
        end = self.start + self.length
        rows = max(learner.users.size + learner.items.size, 1)
        self.plan = Plan(
            after_drift=self.reason == "drift",
            start=self.start,
            end=end,
            adopt_at=end + (0 if settings.schedule == "paper" else self.length // _GROWTH),
            users=replay.before.users.size,
            items=replay.before.items.size,
            evaluations=evaluations,
            least_size=self._least_size(replay, learner.settings.embedding_size),
            most_width=max(learner.row_width(learner.settings), settings.memory // (4 * rows)),
            simplex=self.simplex,
        )

    def _may_grow(self, settings: TunerSettings) -> bool:
        return settings.schedule == "growing" and _GROWTH * self.length <= settings.longest_window

    def _least_size(self, replay: Replay, size: int) -> int:
        """Dropped factors take long to learn again, so a short window may not decide on them."""
        if replay.settings.schedule == "paper":
            return 1
        if not self._may_grow(replay.settings):
            return min(size, LANES)  # below one lane, nothing is saved
        # The first window holds all that has been learned, so there nothing is lost.
        return size if self.start else min(size, replay.original.embedding_size)
