from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from driftrec.events.input import InputSettings
from driftrec.loop.expiry import ExpirySettings
from driftrec.loop.seeded.settings import Origin, SeedingSettings
from driftrec.models.ranking.settings import RankerSettings
from driftrec.models.rating.kalman import KalmanSettings
from driftrec.models.rating.kinds import ModelSettings
from driftrec.tuner.settings import TunerSettings


class LoopSettings(BaseModel):
    """The settings that say what is learned, and how."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    random_seed: int = Field(0, ge=0, description="Decides every random draw.")
    task: Literal["rating", "ranking", "both"] = Field(
        "both", description="Whether to predict ratings, to rank items, or both."
    )
    device: Literal["cpu", "cuda"] = Field("cpu", description="Where the rating learner computes.")
    model: ModelSettings = Field(KalmanSettings(), discriminator="kind")
    ranking: RankerSettings = RankerSettings()
    seeding: SeedingSettings = SeedingSettings()
    tuner: TunerSettings = TunerSettings()
    expiry: ExpirySettings = ExpirySettings()
    input: InputSettings = InputSettings()

    def with_origin(self, origin: Origin | None) -> Self:
        """These settings, for a state that has already grown from this seed, or from none."""
        seeding = self.seeding.model_copy(update={"origin": origin, "folder": None})
        return self.model_copy(update={"seeding": seeding})

    @model_validator(mode="after")
    def _fixed_settings_exist(self) -> Self:
        known = {
            *type(self.model).model_fields,
            "seeding.learning_rate",
            *(f"ranking.{n}" for n in RankerSettings.model_fields),
        }
        if unknown := set(self.tuner.fixed) - known:
            raise ValueError(f"tuner.fixed: {self.model.kind} has no setting {unknown.pop()}")
        return self
