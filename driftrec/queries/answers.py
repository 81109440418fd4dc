"""What queries return, both over HTTP and in Python."""

from dataclasses import dataclass
from typing import Literal, get_args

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


@dataclass(slots=True)
class User:
    user: str
    known: bool
    recent: list[Item]
    """The last 16 items that they liked, oldest first."""
