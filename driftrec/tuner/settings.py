"""When the tuner searches, and how much it may spend."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field, field_validator
from pydantic_settings import NoDecode

_RANKER_COST = 30
_RANKER_WINDOW = 12_288
_GPU_SIMPLEXES = 24
"""Their first candidates nearly fill the 132 multiprocessors of an H100."""


class TunerSettings(BaseModel):
    """When the tuner searches, and how much it may spend."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    IS_FRUGAL: ClassVar[bool] = False
    """Whether a round ends once it is unlikely to clear the bar, which can miss a far optimum."""

    enabled: bool = Field(True, description="Whether to tune at all (`--no-tuning`).")
    fixed: Annotated[tuple[str, ...], NoDecode] = Field(
        (), description="Settings of `model` or `ranking` that the tuner leaves alone."
    )
    schedule: Literal["growing", "paper"] = Field(
        "growing",
        description="`growing`: rounds on a window that grows fourfold. `paper`: one simplex "
        "carried from chunk to chunk until it converges.",
    )
    steps_per_window: int = Field(8, ge=1, le=1000, description="Most simplex steps in a round.")
    simplexes: int = Field(1, ge=1, le=256, description="Simplexes that search side by side.")
    first_window: int = Field(4096, ge=64, description="Events in the first round's window.")
    longest_window: int = Field(2**20, ge=64, le=2**26, description="Most events in a window.")
    on_drift: bool = Field(
        True, description="Whether a drift starts tuning again, and enlarges the combiner's steps."
    )
    every: int = Field(0, ge=0, description="Also start again after this many events. 0 is never.")
    budget: float = Field(
        1.0, ge=0, description="Learner updates that each event earns for candidates."
    )
    allowance: int = Field(
        24_000_000,
        ge=0,
        description="Updates in hand at the start, and the most that can be saved.",
    )
    least_gain: float = Field(
        0.002,
        ge=0,
        lt=1,
        description="Share of the loss that new settings must save on the longest window.",
    )
    size_penalty: float = Field(
        0.002,
        ge=0,
        description="Share of the loss that each default model's worth of extra size must save "
        "on the longest window.",
    )
    slowdown_penalty: float = Field(
        0.05,
        ge=0,
        description="Share of the loss that each halving of `sgd`'s learning rate must save, "
        "below both its first value and its default.",
    )
    memory: ByteSize = Field(
        ByteSize(2**30), description="Model size past which the tuner gives up larger embeddings."
    )

    def for_gpu(self) -> "TunerSettings":
        """More simplexes, each with the whole budget, except where the user has chosen."""
        if self.schedule == "paper":
            return self
        given = self.model_dump(exclude_unset=True)
        simplexes = given.get("simplexes", _GPU_SIMPLEXES)
        wider = {"budget": simplexes * self.budget, "allowance": simplexes * self.allowance}
        return self.model_copy(update={"simplexes": simplexes, **wider, **given})

    def for_ranker(self) -> "TunerSettings":
        """The same budget in time, and the names that start with `ranking.`."""
        fixed = [name.partition(".") for name in self.fixed]
        return _RankerTuning(
            enabled=self.enabled,
            fixed=tuple(name for task, _, name in fixed if task == "ranking"),
            every=self.every,
            first_window=_RANKER_WINDOW,
            longest_window=4 * _RANKER_WINDOW,
            steps_per_window=3,
            least_gain=0.1,  # its windows reward haste, and a small gain there can cost recall
            budget=self.budget / _RANKER_COST,
            allowance=self.allowance // _RANKER_COST,
        )

    @field_validator("fixed", mode="before")
    @classmethod
    def _list_of_names(cls, given: Any) -> list[str]:
        """Take a list or its text, with or without `model.` before each name."""
        return [name.removeprefix("model.") for name in re.findall(r"[\w.]+", str(given))]


class _RankerTuning(TunerSettings):
    """The embedding's candidates are dear, and a backlog waits for them."""

    IS_FRUGAL = True
