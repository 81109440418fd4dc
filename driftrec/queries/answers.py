"""What queries return, both over HTTP and in Python."""

from dataclasses import dataclass
from typing import Literal, get_args

from driftrec.events.attributes import Attribute
from driftrec.models.ranking.reasons import Source

Strategy = Literal["personal", "recent_items", "trending", "fallback"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)


@dataclass(slots=True)
class Reason:
    """Why an item is listed: its main source, and the item that led to it if there is one."""

    source: Source
    item: str | None = None
    title: str | None = None


@dataclass(slots=True)
class ScoredItem:
    """One place of a list."""

    item: str
    score: float
    title: str | None
    categories: tuple[str, ...]
    reason: Reason | None = None
    """It is withheld from the read token where it would show a user's history."""


@dataclass(slots=True)
class Recommendations:
    """A list, and what it goes by."""

    items: list[ScoredItem]
    """Best first."""
    strategy: Strategy


@dataclass(slots=True)
class Item:
    item: str
    title: str | None
    categories: tuple[str, ...]
    hidden: bool
    known: bool
    """Whether the model has an event with it."""
    attributes: dict[str, Attribute]


@dataclass(slots=True)
class HiddenItems:
    """One page of the hidden items."""

    items: list[str]
    """Their ids, in the order of their bytes."""
    total: int
    """On all pages."""


@dataclass(slots=True)
class User:
    user: str
    known: bool
    recent: list[Item]
    """The last 16 items that they liked, oldest first."""
