"""The sixteen ways in which a co-visit is weighed, as tables with a lane for each."""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.models.ranking.shortlist import CONTEXT

f32 = np.float32

REACH = 14
"""Steps to each side of an occurrence. With more than few visits, each gets fewer steps."""

_STEPS = np.arange(-REACH, REACH + 1)
_DISTANCE = np.maximum(abs(_STEPS), 1)
HOP = CONTEXT
"""In place of an age: the item is not in the context, but was reached from it."""
_AGES = np.arange(CONTEXT + 1)


def fading(rate: float) -> Array:
    return rate**_AGES * (_AGES != HOP)


# What weighs another user's occurrence: the item's rarity, the user's overlap with the context
# squared and to the fourth, that overlap over the root of their history's length, or its freshness.
RARITY, OVERLAP, CLOSENESS, COSINE, FRESHNESS = _MEASURES = range(5)


class _Sum(NamedTuple):
    by_step: Array
    by_age: Array
    measure: int
    say: float
    """In proposing."""


_AFTER = _STEPS > 0
SUMS = {
    "next": _Sum(_STEPS == 1, fading(0), RARITY, 0.3),
    "after": _Sum(_AFTER / _DISTANCE, fading(0.6), RARITY, 1),
    "before": _Sum(~_AFTER / _DISTANCE, fading(0.6), RARITY, 0.5),
    "near_last": _Sum(_DISTANCE**-0.5, fading(0), RARITY, 0.5),
    "near_lately": _Sum(_DISTANCE**-0.5, fading(0.75), RARITY, 0.5),
    "near_any": _Sum(_DISTANCE**-0.5, fading(0.95), RARITY, 1),
    "adjacent": _Sum(_DISTANCE**-2.0, fading(0.85), RARITY, 0.5),
    "second_hop": _Sum(_DISTANCE**-0.5, _AGES == HOP, RARITY, 1),
    "neighbours": _Sum(np.exp(-_DISTANCE / 8), fading(0.8), OVERLAP, 1),
    "close_neighbours": _Sum(np.exp(-_DISTANCE / 8), fading(0.8), CLOSENESS, 0.5),
    "neighbours_after": _Sum(_AFTER * np.exp(-_DISTANCE / 3), fading(0.6), OVERLAP, 0.5),
    "similar_users": _Sum(_DISTANCE**0.0, fading(0.95), COSINE, 0.5),
    "fresh": _Sum(_DISTANCE**-0.5, fading(0.8), FRESHNESS, 0.5),
    "fresh_after": _Sum(_AFTER / _DISTANCE, fading(0.4), FRESHNESS, 0.5),
    "same_visit": _Sum(_DISTANCE**-0.25, fading(0.85), RARITY, 0.5),
    "same_minute": _Sum(_DISTANCE**0.0, fading(0.9), RARITY, 0),
}


def _step_weights() -> Array:
    """By how far apart in time two events are (a minute, a visit, or more), and by step."""
    by_step = np.array([each.by_step for each in SUMS.values()], f32).T
    weights = np.stack([by_step] * 3).copy()
    weights[1:, :, list(SUMS).index("same_minute")] = 0
    weights[2, :, list(SUMS).index("same_visit")] = 0
    return weights


STEP_WEIGHTS = _step_weights()
AGE_WEIGHTS = np.array([each.by_age for each in SUMS.values()], f32).T.copy()
MEASURED = np.array([[each.measure == m for each in SUMS.values()] for m in _MEASURES], f32)
PROPOSING = np.array([each.say for each in SUMS.values()], f32)
PROPOSING /= PROPOSING.sum()
