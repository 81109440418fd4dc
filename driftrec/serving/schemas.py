"""The requests of the HTTP API with their limits, and the answers that only it has."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from driftrec.events.batch import MAX_ID_BYTES
from driftrec.events.details import MAX_CATEGORIES
from driftrec.queries.answers import ScoredItem
from driftrec.queries.conditions import MaxPer, Where
from driftrec.queries.listing import MAX_OFFSET, Kind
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
    where: Where | None = None
    max_per: MaxPer | None = None
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="Places to skip.")


class RecommendationRequest(_Listing):
    """A request for the best items for a user, or for a visitor's recent items."""

    user: Id | None = None
    recent: Many[Id] = []
    """Items that the visitor has just had, oldest first."""
    candidates: Many[Id] | None = None
    """Rank only these items. Unknown ones come last."""
    min_rating: float | None = None
    """The least predicted rating."""
    repeats: bool | Literal["only"] | None = None
    """Whether seen items may be listed, or only those. By default `ranking.repeats` decides."""


class SimilarRequest(_Listing):
    """A request for the items that are most like one item, or bought together with it."""

    item: Id
    kind: Kind = "alike"


class Pair(_Request):
    """A user and an item."""

    user: Id
    item: Id


class Pairs(_Request):
    """The pairs whose ratings are to be predicted."""

    pairs: Many[Pair]


class Event(Pair):
    """A user's interaction with an item, with or without a rating."""

    rating: float | None = None
    timestamp: float | Annotated[str, Field(max_length=64)] | None = None
    """Seconds or milliseconds since 1970, or ISO text. By default, now."""
    type: Id | None = None
    """Such as `view`, `cart`, `purchase` or `return`. The trainer's `input.types` applies."""
    visitor: Id | None = None
    """The id under which `user` browsed before logging in. Its history goes to them."""


class Events(_Request):
    """The events that are to be learned."""

    events: Many[Event]


class ItemDetails(_Request):
    """An item's title, categories and attributes.

    A field that is left out stays as it was. An empty one is cleared.
    """

    item: Id
    title: str | None = Field(None, max_length=MAX_ID_BYTES)
    categories: list[Id] | None = Field(None, max_length=MAX_CATEGORIES)
    attributes: dict[str, Any] | None = None
    """Numbers, text, booleans or lists of those. Null removes one, and those not named stay."""


class Items(_Request):
    """The items whose details are to be set."""

    items: Many[ItemDetails]


class Merge(_Request):
    """A visitor, and the account that gets their history."""

    visitor: Id
    account: Id


class ItemIds(_Request):
    """Items to hide or unhide, for when they are too many for a URL."""

    items: Many[Id] = []


class HiddenRequest(_Request):
    """A request for one page of the hidden items."""

    n: int = Field(MAX_N, ge=1, le=MAX_LIST)
    """The most items on the page."""
    after: Id | None = None
    """The last item of the page before."""


@dataclass
class SimilarItems:
    """The items that are most like one item, best first."""

    items: list[ScoredItem]


@dataclass(slots=True)
class Prediction:
    """A user's predicted rating of an item, with its interval."""

    user: str
    item: str
    rating: float
    low: float
    high: float
    """Nine ratings in ten lie between `low` and `high`."""


@dataclass
class Predictions:
    """A prediction for each pair, in the order of the request."""

    predictions: list[Prediction]


@dataclass
class SomeUsers:
    """The ids of some users that the model knows."""

    users: list[str]


@dataclass
class Accepted:
    """The answer to a write."""

    accepted: int
    """Writes that Kafka now has."""


@dataclass
class Problem:
    """Why a request failed."""

    detail: str


@dataclass(frozen=True)
class ReplicaStatus(Status):
    """The served model's status, how fresh it is, and whether the store and Kafka answer."""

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
