"""The requests of the HTTP API with their limits, and the answers that only it has."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from driftrec.events.batch import MAX_ID_BYTES
from driftrec.events.details import MAX_CATEGORIES
from driftrec.queries.answers import ScoredItem
from driftrec.queries.status import Status

MAX_BODY_BYTES = 4 * 2**20
MAX_N = 1000
MAX_LIST = 10_000

Entry = TypeVar("Entry")


def _number_as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


Id = Annotated[
    str,
    Field(min_length=1, max_length=MAX_ID_BYTES),
    BeforeValidator(_number_as_text, json_schema_input_type=str | int),
]
Many = Annotated[list[Entry], Field(max_length=MAX_LIST, fail_fast=True)]
Length = Annotated[int, Field(ge=1, le=MAX_N, description="The most entries in the answer.")]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class _Listing(_Request):
    n: Length = 10
    exclude: Many[Id] = []
    """Items to leave out."""
    categories: Many[Id] = []
    """An item must have one of these."""


class RecommendationRequest(_Listing):
    user: Id | None = None
    recent: Many[Id] = []
    """Items that the visitor has just had, oldest first."""
    candidates: Many[Id] | None = None
    """Rank only these items."""
    min_rating: float | None = None
    """The least predicted rating."""
    repeats: bool | None = None
    """Whether seen items may be listed. By default the trainer's `ranking.repeats` decides."""


class SimilarRequest(_Listing):
    item: Id


class Pair(_Request):
    user: Id
    item: Id


class Pairs(_Request):
    pairs: Many[Pair]


class Event(Pair):
    rating: float | None = None
    timestamp: float | Annotated[str, Field(max_length=64)] | None = None
    """Seconds or milliseconds since 1970, or ISO text. By default, now."""


class Events(_Request):
    events: Many[Event]


class ItemDetails(_Request):
    """A field that is left out stays as it was. An empty one is cleared."""

    item: Id
    title: str | None = Field(None, max_length=MAX_ID_BYTES)
    categories: list[Id] | None = Field(None, max_length=MAX_CATEGORIES)


class Items(_Request):
    items: Many[ItemDetails]


@dataclass
class SimilarItems:
    items: list[ScoredItem]


@dataclass(slots=True)
class Prediction:
    user: str
    item: str
    rating: float
    low: float
    high: float
    """Nine ratings in ten lie between `low` and `high`."""


@dataclass
class Predictions:
    predictions: list[Prediction]


@dataclass
class SomeUsers:
    users: list[str]


@dataclass
class Accepted:
    accepted: int
    """Writes that Kafka now has."""


@dataclass
class Problem:
    detail: str


@dataclass(frozen=True)
class ReplicaStatus(Status):
    topic: str | None
    saved_at: float | None
    """When the model's checkpoint was written, in seconds since 1970."""
    model_age_seconds: float | None
    lag_messages: int | None
    store_reachable: bool
    store_trouble: str | None
    """Why the model is not being updated, such as a state of a newer format."""
    kafka_reachable: bool | None
    """None if the server is read-only."""
