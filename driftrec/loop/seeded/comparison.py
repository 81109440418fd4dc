"""A seeded start beside the same start without the seed's network, on the same events."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from driftrec.compute.jit import Array

Metric = Literal["RMSE", "NDCG@20"]


@dataclass
class Comparison:
    """How both starts did on the last of the seed's events. Without events, none was made."""

    metric: Metric = "RMSE"
    events: int = 0
    seeded: float = 0.0
    unseeded: float = 0.0
    gain: float = 0.0
    """By what share of the unseeded figure the seeded one is better."""
    gain_error: float = 0.0
    """Its standard error."""
    is_used: bool = True
    """Whether the stream went on from the seeded start."""

    @classmethod
    def of(cls, metric: Metric, seeded: Array, unseeded: Array) -> Self:
        """From each event's squared error, or its NDCG. NaN is an event that was not scored."""
        is_scored = ~np.isnan(seeded + unseeded)
        seeded = seeded[is_scored]
        unseeded = unseeded[is_scored]
        if not unseeded.any():
            return cls(metric)
        power = 0.5 if metric == "RMSE" else 1
        own = float(seeded.mean() ** power)
        other = float(unseeded.mean() ** power)
        gain = 1 - own / other if metric == "RMSE" else own / other - 1
        error = power * (seeded - unseeded).std() / len(seeded) ** 0.5 / unseeded.mean()
        return cls(metric, len(seeded), own, other, gain, float(error))

    @property
    def is_worse(self) -> bool:
        """NDCG's error is as large as a usual gain, so there the loss has to exceed it."""
        return self.gain < (0 if self.metric == "RMSE" else -self.gain_error)

    def __str__(self) -> str:
        if not self.events:
            return "What the seed gained is not known: nothing was compared on held-out events."
        if self.seeded == self.unseeded:
            return (
                "The seed gave its events and nothing more: the search found no model that "
                "improves on streaming them."
            )
        sentence = (
            f"On the seed's last {self.events:,} events, {self.metric} was {self.seeded:.4f} with "
            f"the seed and {self.unseeded:.4f} after only streaming the same events: "
            f"{abs(self.gain):.2%} {'better' if self.gain > 0 else 'worse'}, "
            f"give or take {self.gain_error:.2%}."
        )
        return (
            sentence
            if self.is_used
            else f"{sentence} So the stream went on without the seed's model."
        )
