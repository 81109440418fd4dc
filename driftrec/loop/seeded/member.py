"""The seed's network as a second member of a task, beside the compiled learner."""

from dataclasses import dataclass
from typing import ClassVar, Self

from driftrec.compute.draws import random_key
from driftrec.loop.seeded.blend import WEIGHTS, Blend
from driftrec.loop.seeded.settings import Origin
from driftrec.loop.settings import LoopSettings
from driftrec.models.neural.online.events import RecentPartners
from driftrec.models.neural.online.learner import BLOCK, NeuralLearner, NeuralSettings
from driftrec.tables.stored import Stateful, stored
from driftrec.tuner.settings import TunerSettings
from driftrec.tuner.tuner import STEP, Phase, Tuner

_FIRST_WINDOW = 32 * BLOCK
_COST = 60
"""An update costs about this many of the compiled rating learner's."""


class _MemberTuner(Tuner):
    """It rests while the learner is empty."""

    def __init__(self, settings: TunerSettings, learner: NeuralLearner) -> None:
        own = TunerSettings(
            enabled=settings.enabled and "seeding.learning_rate" not in settings.fixed,
            every=settings.every,
            first_window=_FIRST_WINDOW,
            longest_window=4 * _FIRST_WINDOW,
            steps_per_window=2,
            budget=settings.budget / _COST,
            allowance=settings.allowance // _COST,
        )
        super().__init__("seeding", own, learner)

    @property
    def phase(self) -> Phase:
        return super().phase if self._learner.shared.size else "off"

    def end_step(self, number: int) -> None:
        if self._learner.shared.size:
            super().end_step(number)
        elif self._progress.campaign:
            self._end_campaign()


@dataclass
class Lifetime:
    """The event numbers at which the network joined the blend, and left it."""

    joined_at: int = 0
    retired_at: int | None = None


class Member(Stateful):
    """The seed's network with its tuner, its histories and its weight in the blend.

    Its subclasses do their task's part only while it is `active`.
    """

    learner: NeuralLearner = stored("learner")
    tuner: Tuner = stored("tuner")
    recent: RecentPartners = stored("recent")
    blend: Blend = stored("blend")
    lifetime: Lifetime = stored("career")

    TASK: ClassVar[str]
    LEARNER: ClassVar[type[NeuralLearner]]

    def __init__(self, settings: LoopSettings, origin: Origin) -> None:
        self._settings = settings.seeding
        self._origin = origin
        start = NeuralSettings(
            architecture=origin.architecture,
            embedding_size=origin.embedding_size,
            learning_rate=settings.seeding.learning_rate,
            user_memory=origin.user_memory,
        )
        key = random_key(settings.random_seed, "network")
        self.learner = self.LEARNER(start, key, settings.device)
        self.tuner = _MemberTuner(settings.tuner, self.learner)
        self.recent = RecentPartners(origin.architecture)
        self.blend = Blend()
        self.lifetime = Lifetime()

    @classmethod
    def of(cls, settings: LoopSettings) -> Self | None:
        """One that is still empty, if the settings have a seed for this task."""
        origin = settings.seeding.origin
        return cls(settings, origin) if origin and origin.task == cls.TASK else None

    def restored(self) -> None:
        if self.active:
            self.learner.dense  # noqa: B018  a missing torch shows now, not at the first request

    @property
    def active(self) -> bool:
        return self.learner.shared.size > 0

    @property
    def weight(self) -> float:
        return round(float(WEIGHTS[self.blend.choice]), 2) if self.active else 0

    def review(self, number: int) -> None:
        """Retire if that is due, now that `number` events are done."""
        since = number - self._settings.patience
        if number % STEP or since < self.lifetime.joined_at:
            return
        if self.blend.gain_since(since) < self._settings.least_gain:
            self.lifetime.retired_at = number
            self.learner.clear()
            self.recent = RecentPartners(self._origin.architecture)
