"""What a learner tells the tuner about its settings."""

import math
from dataclasses import dataclass
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from driftrec.compute.lanes import LANES

Hyperparameters = dict[str, int | float]


@dataclass(frozen=True)
class Range:
    """A setting that is searched on a log scale, where `low` is at 0 and `high` at 1.

    `step` is the factor by which a search first varies it.
    """

    name: str
    low: float
    high: float
    step: float
    after_drift: bool | None = None
    """Whether it is searched only after a drift, or only at other times. None is always."""
    is_step_size: bool = False
    """Whether lowering it gains at once, as the weights stop jittering, but slows learning."""

    def position(self, value: float) -> float:
        inside = min(max(value, self.low), self.high)
        return math.log(inside / self.low) / math.log(self.high / self.low)

    def value(self, position: float) -> float:
        return float(f"{self.low * (self.high / self.low) ** position:.3g}")

    @property
    def stride(self) -> float:
        return math.log(self.step) / math.log(self.high / self.low)


class SizeRange(Range):
    """The range of an embedding size.

    Part of a lane costs as much as all of it, so large sizes are whole.
    """

    def value(self, position: float) -> int:
        size = super().value(position)
        return round(size) if size < LANES else LANES * round(size / LANES)


class TunableSettings(BaseModel):
    """Settings whose `SPACE` names the hyperparameters that the tuner may change."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    SPACE: ClassVar[tuple[Range, ...]]

    @property
    def hyperparameters(self) -> Hyperparameters:
        return {axis.name: getattr(self, axis.name) for axis in self.SPACE}
