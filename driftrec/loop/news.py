"""What happened while a batch was learned, for whoever drives the loop."""

from dataclasses import dataclass, field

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
