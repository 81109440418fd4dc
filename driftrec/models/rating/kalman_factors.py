"""How the `kalman` learner reads and moves the factors of a user and an item.

After its head, a row has three planes: the factors, their variances, and for a user the centre,
which is the mean of the factors of the items that they chose. Taste is p·(q - centre). That leaves
what all of a user's items share to their bias, with which a diagonal filter would confuse it.
"""

import numpy as np

from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import Lanes, count, load, store
from driftrec.models.head import COUNT, HEAD, ONE, ZERO
from driftrec.models.rating.kalman_layout import PLANES, PROCESS_NOISE
from driftrec.models.rating.layout import NEW_ITEM, NEW_USER, RATES, Formula, Weights, clipped

f32 = np.float32

_ITEM_NOISE = f32(0.15)
"""An item's process noise, as a multiple of a user's."""

# Each side takes the other's factors as known, so a whole step would be too sure of itself.
_USER_STEP = f32(0.72)
_ITEM_STEP = f32(0.62)

# That a user chose an item at all is evidence that it suits their taste.
# That counts only while a row is young: without end, it would push all rows one way.
_USER_PULL = f32(0.12)
_ITEM_PULL = f32(0.85)
_YOUNG_USER = f32(75)
_YOUNG_ITEM = f32(500)
_TASTE_WITHOUT_PULL = f32(1.6)


@formula
def plane_size(row: Array) -> int:
    return (len(row) - HEAD) // PLANES


@formula
def youth(item: Array) -> f32:
    return _YOUNG_ITEM / (_YOUNG_ITEM + item[COUNT])


@formula
def pull_of(taste: f32, variance: f32) -> f32:
    """How much a choice says: less where it was expected, and never enough to diverge."""
    return clipped(ONE - taste / _TASTE_WITHOUT_PULL, ZERO, f32(2)) / max(variance, ONE)


@formula
def filtered(
    mean: Lanes, variance: Lanes, gradient: Lanes, step: f32, precision: f32, regained: Lanes
) -> tuple[Lanes, Lanes]:
    """One weight after an event, where `step` is the error times `precision`."""
    gain = variance * gradient
    return mean + gain * step, variance - gain * gain * precision + regained


@formula
def taste_of(
    lanes: Lanes, total: Formula, user: Array, item: Array, second_order: f32
) -> tuple[f32, f32]:
    """p·(q - centre) and its variance."""
    size = plane_size(user)
    taste = lanes
    variance = lanes
    for k in range(HEAD, HEAD + size, count(lanes)):
        p, p_variance = load(lanes, user, k), load(lanes, user, k + size)
        q_variance = load(lanes, item, k + size)
        offset = load(lanes, item, k) - load(lanes, user, k + 2 * size)
        taste += p * offset
        variance += p_variance * (offset * offset + second_order * q_variance) + q_variance * p * p
    return total(taste), total(variance)


@formula
def filter_factors(
    lanes: Lanes, weights: Weights, user: Array, item: Array, pull: f32, step: f32, precision: f32
) -> None:
    size = plane_size(user)
    prior = weights.prior
    user_noise = prior[RATES, PROCESS_NOISE]
    item_noise = user_noise * _ITEM_NOISE
    user_step = _USER_STEP * step + _USER_PULL * pull * _YOUNG_USER / (_YOUNG_USER + user[COUNT])
    item_step = _ITEM_STEP * step + _ITEM_PULL * pull * youth(item) * youth(item)
    centre_rate = f32(2) / (f32(15) + f32(3) * user[COUNT]) + f32(0.0033)
    for k in range(HEAD, HEAD + size, count(lanes)):
        p, p_variance = load(lanes, user, k), load(lanes, user, k + size)
        q, q_variance = load(lanes, item, k), load(lanes, item, k + size)
        centre = load(lanes, user, k + 2 * size)
        p_regained = user_noise * (load(lanes, prior[NEW_USER], k + size) - p_variance)
        q_regained = item_noise * (load(lanes, prior[NEW_ITEM], k + size) - q_variance)
        new_p, p_variance = filtered(p, p_variance, q - centre, user_step, precision, p_regained)
        new_q, q_variance = filtered(q, q_variance, p, item_step, precision, q_regained)
        store(user, k, new_p)
        store(user, k + size, p_variance)
        store(user, k + 2 * size, centre + centre_rate * (q - centre))
        store(item, k, new_q)
        store(item, k + size, q_variance)
