"""Tells absurd ratings, such as 9999 among stars, from the far end of a real heavy tail."""

import math
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array

_MOST_ABSURD_SHARE = 0.04
"""If more than this lie beyond one end of the scale, then the scale has changed."""
_MOST_ABSURD_EARLY = 16
_RARER = 4
"""From one quantile to the next, the share of the ratings beyond it falls by this factor."""
_EXTRAPOLATED = 6
_BAND = 4
"""A band is this many times as wide as the scale before it."""
_MOST_BEYOND_BAND = 2 / 3
_FEW = 256
"""With fewer ratings than this, the limits are wider in proportion."""


class Limits(NamedTuple):
    """The lowest and the highest rating that are not absurd."""

    low: float = -math.inf
    high: float = math.inf


def extent(low: float, high: float) -> float:
    """The length of a scale, which may reach down to 0 even if no rating has."""
    return max(high - low, abs(low), abs(high))


def fit_limits(ordered: Array, given: tuple[float, ...]) -> Limits:
    """From ratings in ascending order. The `given` values are known to be on the scale."""
    count = len(ordered)
    trimmed = max(int(_MOST_ABSURD_SHARE * count), min(_MOST_ABSURD_EARLY, count // 4))
    core = [ordered[trimmed], ordered[-1 - trimmed]]
    mirrored = -ordered[::-1]
    if core[0] < core[1]:
        least_step = max((core[1] - core[0]) / _RARER, math.ulp(0))
        below = _tail_length(mirrored, trimmed, least_step)
        above = _tail_length(ordered, trimmed, least_step)
    else:  # nearly all are equal, so only the few others can show the scale
        below = above = math.inf
        sides = ordered[ordered < core[0]], ordered[ordered > core[0]]
        core += [np.median(side) for side in sides if len(side) > _MOST_ABSURD_EARLY]
    low, high = float(min(*core, *given)), float(max(*core, *given))
    reach = (extent(low, high) or 1) * max(_FEW / count, 1)
    return Limits(
        -_upper_limit(mirrored, -high, -low, reach, below),
        _upper_limit(ordered, low, high, reach, above),
    )


def _upper_limit(ordered: Array, low: float, high: float, reach: float, tail: float) -> float:
    """`reach` above the core, and further as far as the expected `tail` is found.

    A real tail thins out: each band holds much of all that lies beyond the band before it.
    """
    expected = high + reach + tail
    start = high
    end = high + _BAND * reach
    while end < expected:
        beyond_start, beyond_end = len(ordered) - ordered.searchsorted([start, end], "right")
        if beyond_end >= _MOST_BEYOND_BAND * beyond_start:
            return end
        start = end
        end += _BAND * (end - low)
    return float(expected)


def _tail_length(ordered: Array, trimmed: int, least_step: float) -> float:
    """How far the quantiles go on, if each step between them grows as the last one did."""
    count = len(ordered)
    ranks = trimmed, min(_RARER * trimmed, count // 2), min(_RARER**2 * trimmed, 3 * count // 4)
    outer, middle, inner = (float(ordered[-1 - rank]) for rank in ranks)
    step = outer - middle
    growth = step / max(middle - inner, least_step)
    return sum(step * growth**power for power in range(1, _EXTRAPOLATED + 1))
