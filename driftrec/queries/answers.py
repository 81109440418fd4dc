"""What queries return, both over HTTP and in Python."""

from dataclasses import dataclass
from typing import Literal, get_args

from driftrec.events.attributes import Attribute

Strategy = Literal["personal", "recent_items", "trending"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)


@dataclass(slots=True)
class ScoredItem:
    item: str
    score: float
    title: str | None
    categories: tuple[str, ...]


@dataclass(slots=True)
class Recommendations:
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
