"""What happened while a batch was learned, for whoever drives the loop."""

from dataclasses import dataclass, field
from typing import NamedTuple

from driftrec.compute.jit import Array
from driftrec.loop.recall import Hits
from driftrec.loop.scores import Errors
from driftrec.tuner.tuner import Decision


@dataclass
class News:
    """The finished blocks, drifts, tuning rounds and erasures of one batch."""

    errors: dict[int, Errors] = field(default_factory=dict)
    hits: dict[int, Hits] = field(default_factory=dict)
    """Both by the event number at which the block ended."""
    drifts: list[int] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    erasures: list[tuple[int, int]] = field(default_factory=list)
    """Their tombstones."""
    passed_over: dict[str, int] = field(default_factory=dict)
    """The total so far of each type that is new, or whose total has gained a digit."""

    def extend(self, later: "News") -> None:
        self.errors |= later.errors
        self.hits |= later.hits
        self.drifts += later.drifts
        self.decisions += later.decisions
        self.erasures += later.erasures
        self.passed_over |= later.passed_over


class Processed(NamedTuple):
    """What became of a batch."""

    predictions: Array
    """One for each event given. NaN where it had no rating or was skipped."""
    ranks: Array
    """From 1. Infinite where the item was not on the shortlist, NaN where it was not ranked."""
    weights: Array
    """How many events each ranked one stands for."""
    faults: dict[int, str]
    """Why events were skipped, by their index."""
    seen: Array
    """Whether each event was skipped because the seed has seen it."""
    news: News
    passed_over: Array
    """Whether each event was skipped because of its type."""
