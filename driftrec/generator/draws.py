"""The random part of each event, keyed by its number so that batch boundaries do not matter."""

from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

_NOISE_LEVELS = 2**16


class Draws(NamedTuple):
    """The random part of a run of events: uniform users and items, and standard normal noise."""

    users: NDArray[np.uint32]
    items: NDArray[np.uint32]
    noise: NDArray[np.float32]


def draw(key: np.uint64, events: range, user_count: int, item_count: int) -> Draws:
    return _draw(key, events.start, len(events), user_count, item_count, _normal_quantiles())


@cache
def _normal_quantiles() -> NDArray[np.float32]:
    """Looking noise up costs a fraction of sampling it."""
    probabilities = (np.arange(_NOISE_LEVELS) + 0.5) / _NOISE_LEVELS
    return np.fromiter(map(NormalDist().inv_cdf, probabilities.tolist()), np.float32)


@numba.njit(inline="always")
def _splitmix64(key: np.uint64, counter: int) -> np.uint64:
    bits = key + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@numba.njit(inline="always")
def _uniform_below(count: int, key: np.uint64, counter: int) -> np.uint64:
    """Scale 40 random bits to a count that fits in the other 24."""
    return ((_splitmix64(key, counter) >> np.uint64(24)) * np.uint64(count)) >> np.uint64(40)


@numba.njit(cache=True, nogil=True)
def _draw(
    key: np.uint64,
    first_event: int,
    size: int,
    user_count: int,
    item_count: int,
    quantiles: NDArray[np.float32],
) -> Draws:
    users, items = np.empty(size, np.uint32), np.empty(size, np.uint32)
    noise = np.empty(size, np.float32)
    for row in range(size):
        counter = 3 * (first_event + row)
        users[row] = _uniform_below(user_count, key, counter)
        items[row] = _uniform_below(item_count, key, counter + 1)
        noise[row] = quantiles[_uniform_below(len(quantiles), key, counter + 2)]
    return Draws(users, items, noise)
