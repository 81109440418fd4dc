"""How a state starts from a seed, and what it records of that seed."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from driftrec.models.neural.architecture import LONG_MEMORY, Architecture
from driftrec.models.neural.online.learner import LEARNING_RATE


class Origin(BaseModel):
    """What a state records of its seed, so that it can be opened without the seed's folder."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    task: Literal["rating", "ranking"]
    split: Literal["time", "random"]
    architecture: Architecture
    embedding_size: int
    centre: float
    spread: float
    events: int
    digest: str
    user_memory: int = LONG_MEMORY


class SeedingSettings(BaseModel):
    """Which seed a state starts from, and how its network goes on learning."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    folder: Path | None = Field(
        None, description="The output of a search, for a new state to start from (`--from-seed`)."
    )
    keep_network: bool = Field(
        False, description="Whether a network that has handed its items over also joins the stream."
    )
    learning_rate: float = Field(
        LEARNING_RATE, gt=0, le=1, description="Size of the network's steps on the stream."
    )
    patience: int = Field(
        131_072,
        ge=1,
        le=2**19,
        description="Events over which the network must earn its weight, or be retired.",
    )
    least_gain: float = Field(
        5e-4, ge=0, lt=1, description="Share of the loss that the network must save in that time."
    )
    origin: Origin | None = Field(None, description="Filled in from the seed. Do not set it.")
