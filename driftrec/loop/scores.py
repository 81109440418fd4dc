"""Prequential errors: over the whole stream, over the recent past, and block by block."""

import math
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array, kernel
from driftrec.loop.blocks import Blocks
from driftrec.models.rating.limits import extent
from driftrec.models.rating.scale import Fit
from driftrec.tables.stored import Stateful, stored

BLOCK = 2048
_TRIAL = 64
"""An absurd rating among the very first cannot be told at once. If after this many the error is
more than the scale allows, there was one, and the sums start again."""


class Errors(NamedTuple):
    """Sums over some rated events, in the ratings' own units."""

    ratings: float = 0.0
    squared: float = 0.0
    absolute: float = 0.0
    baseline_squared: float = 0.0
    baseline_absolute: float = 0.0
    capped_squared: float = 0.0
    """With outlying ratings brought back to the scale, as the learner sees them."""

    def _mean(self, total: float, power: float) -> float | None:
        return (total / self.ratings) ** power if self.ratings else None

    @property
    def rmse(self) -> float | None:
        return self._mean(self.squared, 0.5)

    @property
    def mae(self) -> float | None:
        return self._mean(self.absolute, 1)

    @property
    def baseline_rmse(self) -> float | None:
        return self._mean(self.baseline_squared, 0.5)

    @property
    def baseline_mae(self) -> float | None:
        return self._mean(self.baseline_absolute, 1)


@kernel
def _score(
    fit: Fit,
    most_first_error: float,
    ratings: Array,
    is_unscored: Array,
    events: Array,
    learned: Array,
    baseline: Array,
    predictions: Array,
    sums: Array,
    blocks: Array,
) -> int:
    """Add to the `sums` of the open block. Each full one goes to `blocks`, with where it ended."""
    count, squared, absolute, baseline_squared, baseline_absolute, capped = sums
    full = 0
    for index in range(len(ratings)):
        predictions[index] = min(max(fit.centre + fit.spread * learned[index], fit.low), fit.high)
        if math.isnan(ratings[index]):
            predictions[index] = math.nan
            continue
        if is_unscored[index]:
            continue
        error = ratings[index] - predictions[index]
        baseline_error = ratings[index] - (fit.centre + fit.spread * baseline[index])
        count += 1
        squared += error * error
        absolute += abs(error)
        baseline_squared += baseline_error * baseline_error
        baseline_absolute += abs(baseline_error)
        capped += (fit.spread * (events[index].target - learned[index])) ** 2
        if count == _TRIAL and not full and squared > count * most_first_error**2:
            count = squared = absolute = baseline_squared = baseline_absolute = capped = 0.0
        if count == BLOCK:
            block = (
                index + 1.0,
                count,
                squared,
                absolute,
                baseline_squared,
                baseline_absolute,
                capped,
            )
            for column in range(len(block)):
                blocks[full, column] = block[column]
            count = squared = absolute = baseline_squared = baseline_absolute = capped = 0.0
            full += 1
    sums[0], sums[1], sums[2] = count, squared, absolute
    sums[3], sums[4], sums[5] = baseline_squared, baseline_absolute, capped
    return full


class Scores(Stateful):
    blocks: Blocks = stored("blocks")

    def __init__(self) -> None:
        self.blocks = Blocks(len(Errors._fields), BLOCK)

    @property
    def cumulative(self) -> Errors:
        return Errors(*self.blocks.cumulative)

    @property
    def windowed(self) -> Errors:
        """Over the last 16,384 to 18,431 ratings."""
        return Errors(*self.blocks.windowed)

    def add(
        self,
        first: int,
        fit: Fit,
        ratings: Array,
        is_unscored: Array,
        events: Array,
        learned: Array,
        baseline: Array,
        predictions: Array,
    ) -> list[tuple[int, Errors]]:
        """Fill in `predictions` on the ratings' scale and score them.

        Returns the blocks that this completed, each with the event number at which it ended.
        """
        blocks = np.empty((len(ratings) // BLOCK + 1, 1 + len(Errors._fields)))
        is_first_block = self.cumulative.ratings < BLOCK
        most_first_error = 2 * (extent(fit.low, fit.high) or 1) if is_first_block else math.inf
        full = _score(
            fit,
            most_first_error,
            ratings,
            is_unscored,
            events,
            learned,
            baseline,
            predictions,
            self.blocks.open,
            blocks,
        )
        blocks[:full, 0] += first
        for block in blocks[:full]:
            self.blocks.close(block)
        return [(int(end), Errors(*sums)) for end, *sums in blocks[:full].tolist()]
