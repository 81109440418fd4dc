"""How a seeded state is doing, for reports and metrics."""

from dataclasses import dataclass

from driftrec.loop.prequential import Loop
from driftrec.loop.seeded.comparison import Comparison


@dataclass(frozen=True)
class SeedSummary:
    """What the seed gained, and how its network is doing beside the compiled learner."""

    architecture: str
    events: int
    """Those that the seed has seen."""
    skipped: int
    """Of those, how many the stream brought again."""
    weight: float
    """The network's. The compiled learner has the rest."""
    retired_at: int | None
    comparison: Comparison | None
    verdict: str
    """The comparison as a sentence."""
    compiled_error: float | None = None
    network_error: float | None = None
    blend_error: float | None = None
    """Each is the recent RMSE, or the geometric mean of the ranks in a shortlist."""


def summarise(loop: Loop) -> SeedSummary | None:
    if not loop.prefix:
        return None
    origin = loop.prefix.origin
    comparison = loop.prefix.comparison
    member = loop.member
    errors = []
    if member and member.active and (losses := member.blend.mean_losses) is not None:
        values = 2.0**losses
        if loop.rating and member is loop.rating.member:
            values = loop.rating.scale.fit.spread * losses**0.5
        errors = [float(f"{value:.5g}") for value in values[[0, -1, member.blend.choice]]]
    return SeedSummary(
        str(origin.architecture),
        origin.events,
        loop.prefix.counts.skipped,
        member.weight if member else 0,
        member.lifetime.retired_at if member else None,
        comparison if comparison.events else None,
        str(comparison),
        *errors,
    )
