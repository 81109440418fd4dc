"""What the search tries, and for how long."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from driftrec.models.neural.architecture import Encoding, Head, Interaction

Task = Literal["rating", "ranking"]
Objective = Literal["squared", "softmax", "bpr"]
SplitKind = Literal["time", "random"]
Validation = Literal["stream", "paper"]
Size = Annotated[int, Field(ge=1, le=4_096)]
Positive = Annotated[float, Field(gt=0)]

DEFAULT_TRIALS = 100
_SECONDS = {"s": 1, "m": 60, "h": 3_600}
_STAGES = ("encodings", "interactions", "heads")
_NUMBERS = ("embedding_sizes", "learning_rates", "weight_decays")


def pools_recent_items(task: Task, protocol: Validation) -> bool:
    """Whether a user's history is their latest items, and not all of them."""
    return task == "ranking" and protocol == "stream"


class SearchSettings(BaseModel):
    """The data, the budget, the space and the strategy of an architecture search."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    task: Task = "rating"
    """Predict ratings (RMSE) or rank all items (Recall@20)."""
    ranking_loss: Literal["softmax", "bpr"] = "softmax"
    """Whether an event is set against many negatives at once, or against one as in the paper."""
    split: SplitKind = "time"
    """How the events are cut 80/10/10 into training, validation and test."""
    validation: Validation = "stream"
    """Whether a time split judges models as a stream uses them. A random one is the `paper`'s."""
    cost_penalty: float = Field(default=1e-4, ge=0)
    """The gain for the compiled learner that a model has to add to be worth twice the cost."""
    min_records: int = Field(default=0, ge=0)
    """Leave out users and items with fewer events than this. The paper takes 20."""
    max_items: int = Field(default=2**16, ge=1)
    """Under `stream` validation, leave out all items but this many with the most events."""
    max_events: int | None = Field(default=None, ge=1)
    """Read only this many events from the start of the source."""

    trials: int | None = Field(default=None, ge=1)
    """Trials over the whole space. Unset, it is 100, or no limit if there is a `budget`."""
    budget: Positive | None = None
    """Seconds after which the search is to end, or a time such as `10m` or `2h`."""
    named_every: int = Field(default=20, ge=0)
    """Each named architecture gets one more trial for this many of `trials`. 0 gives them none."""
    patience: int = Field(default=100, ge=1)
    """Once the named models are beaten, stop after this many trials without a new best."""

    encodings: tuple[Encoding, ...] = Field(default=("id", "history", "history_mlp"), min_length=1)
    """Encodings to try, on either side."""
    interactions: tuple[Interaction, ...] = Field(
        default=("multiply", "minus", "min", "max", "concat"), min_length=1
    )
    """Interactions to try. There is also `plus`."""
    heads: tuple[Head, ...] = Field(default=("sum", "vec", "mlp"), min_length=1)
    """Prediction heads to try. There is also `norm`."""
    embedding_sizes: tuple[Size, ...] = Field(default=(16, 32, 64), min_length=1, max_length=16)
    """Embedding sizes to try."""
    learning_rates: tuple[Positive, ...] = Field(
        default=(0.01, 0.02, 0.04), min_length=1, max_length=16
    )
    """Adam's learning rates to try."""
    weight_decays: tuple[Annotated[float, Field(ge=0)], ...] | None = Field(
        None, min_length=1, max_length=16
    )
    """L2 penalties to try, against the loss summed over all events. Unset, they suit the loss."""

    strategy: Literal["random", "reinforce"] = "random"
    """How candidates are drawn."""
    predictor: bool = True
    """Whether a performance predictor chooses among the drawn candidates."""
    round_trials: int | None = Field(default=None, ge=1)
    """Candidates trained in a round (the paper's K1). Unset, it is 10, or one for each worker."""
    round_rejects: int = Field(default=490, ge=0)
    """Further candidates drawn in a round for the predictor to reject (K2)."""

    max_checks: int = Field(default=40, ge=1)
    """Validations after which a trial ends even if it is still improving."""
    stall_checks: int = Field(default=2, ge=1)
    """A trial has finished after this many validations without a gain."""
    stop_weak_trials: bool = True
    """Whether a trial ends once it is too far behind the best ones to catch up."""
    validation_pairs: int = Field(default=4_000_000, ge=1)
    """A ranking is validated on a fixed sample that makes this many user-item pairs."""
    test_pairs: int = Field(default=40_000_000, ge=1)
    """The same for the test."""

    device: Literal["cpu", "cuda"] = "cpu"
    """Where trials train."""
    workers: int | None = Field(default=None, ge=0)
    """Trials at a time. Unset, one for each core or GPU. 0 trains in the search's own process."""
    ray_address: str | None = None
    """`host:port` of a Ray cluster to train on."""

    @field_validator("budget", mode="before")
    @classmethod
    def _read_time(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", given.strip()):
            return float(match[1]) * _SECONDS[match[2] or "s"]
        raise ValueError("give a time such as 90s, 10m or 2h")

    @field_validator(*_STAGES, *_NUMBERS, mode="before")
    @classmethod
    def _read_list(cls, given: Any) -> Any:
        """Take a list, its text or a single value."""
        return (
            re.findall(r"[\w.+-]+", str(given)) if isinstance(given, str | int | float) else given
        )

    @property
    def objective(self) -> Objective:
        return "squared" if self.task == "rating" else self.ranking_loss

    @property
    def protocol(self) -> Validation:
        return self.validation if self.split == "time" else "paper"

    @property
    def pools_recent_items(self) -> bool:
        return pools_recent_items(self.task, self.protocol)

    @property
    def trial_limit(self) -> int | None:
        return self.trials or (None if self.budget else DEFAULT_TRIALS)
