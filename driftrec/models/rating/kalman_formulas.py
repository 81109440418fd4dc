"""The formulas of the `kalman` learner. docs/methods.md gives them in prose."""

from typing import Any

import numpy as np

from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import Lanes, count, load, store
from driftrec.models.head import BIAS, COUNT, HEAD, ONE, ZERO
from driftrec.models.rating import corrector
from driftrec.models.rating.corrector import FINAL_ERROR, add_to
from driftrec.models.rating.kalman_layout import (
    AGE,
    AUDIENCE,
    BIAS_VARIANCE,
    CENTRE,
    CENTRED,
    CONSTANT,
    DRIFT_NOISE,
    DRIFTS,
    DRIFTS_MET,
    ENERGY,
    ESTIMATE,
    EVENTS,
    FEATURES,
    FILTER_ERROR,
    GRADIENT,
    IN_TREND,
    ITEM_AUDIENCE,
    ITEM_ERROR,
    ITEM_MISS,
    ITEM_NOVELTY,
    ITEM_POPULARITY,
    MEAN_SQUARE,
    MOOD,
    MOOD_VARIANCE,
    OBSERVATION_NOISE,
    OVER_MEAN,
    OVER_RECENT,
    POPULARITY,
    POPULARITY_SLOPE,
    POPULARITY_SLOPE_VARIANCE,
    PROCESS_NOISE,
    QUALITY,
    QUALITY_SLOPE,
    QUALITY_SLOPE_VARIANCE,
    REHEARSAL,
    SEEN_QUALITY,
    SHARED_ROWS,
    SPREAD,
    SQUARES,
    TASTE,
    TREND,
    UNCERTAINTY,
    USER_ERROR,
    USER_MEAN,
    USER_MISS,
    USER_MOOD,
    USER_NOVELTY,
    USER_QUALITY,
    USER_RECENT,
    USER_SPREAD,
)
from driftrec.models.rating.layout import (
    NEW_ITEM,
    NEW_USER,
    RATES,
    Formula,
    Formulas,
    Weights,
    clipped,
)

f32 = np.float32

_MOOD_KEPT = f32(0.78)
_STEADY_MOOD_VARIANCE = f32(0.04)
_SECOND_ORDER = f32(0.15)
_YOUNG = f32(1000)

# Process noise, as multiples of that of a user's factors.
_USER_BIAS_NOISE = f32(2)
_ITEM_NOISE = f32(0.15)
_ITEM_BIAS_NOISE = f32(0.03)

_LEAST_SQUARE = f32(1e-4)


@formula
def _factors(
    lanes: Lanes, total: Formula, user: Array, item: Array, second_order: f32
) -> tuple[f32, f32]:
    """p·q and its variance."""
    size = (len(user) - HEAD) // 2
    taste = lanes
    variance = lanes
    for k in range(HEAD, HEAD + size, count(lanes)):
        p, p_variance = load(lanes, user, k), load(lanes, user, k + size)
        q, q_variance = load(lanes, item, k), load(lanes, item, k + size)
        taste += p * q
        variance += p_variance * (q * q + second_order * q_variance) + q_variance * p * p
    return total(taste), total(variance)


@formula
def _standing(weights: Weights, item: Array) -> tuple[f32, f32, f32]:
    """An item's popularity, its novelty, and its quality: its bias with what those two imply."""
    trend = weights.shared[TREND]
    popularity = item[ITEM_POPULARITY] - weights.shared[CENTRE, POPULARITY]
    novelty = f32(2) / (f32(2) + item[COUNT])
    quality = item[BIAS] + trend[POPULARITY] * popularity + trend[ITEM_NOVELTY] * novelty
    return popularity, novelty, quality


@formula
def _lasting_terms(weights: Weights, user: Array, popularity: f32, quality: f32) -> f32:
    slopes = (ONE + user[QUALITY_SLOPE]) * quality + user[POPULARITY_SLOPE] * popularity
    return weights.shared[TREND, CONSTANT] + user[BIAS] + slopes


@formula
def _filtered(
    mean: Lanes, variance: Lanes, gradient: Lanes, step: f32, precision: f32, regained: Lanes
) -> tuple[Lanes, Lanes]:
    """One weight after an event, where `step` is the error times `precision`."""
    gain = variance * gradient
    return mean + gain * step, variance - gain * gain * precision + regained


@formula
def _filter_head(
    row: Array, prior: Array, at: int, gradient: f32, step: f32, precision: f32, noise: f32
) -> None:
    regained = noise * (prior[at + 1] - row[at + 1])
    row[at], row[at + 1] = _filtered(row[at], row[at + 1], gradient, step, precision, regained)


@formula
def _filter_factors(
    lanes: Lanes, weights: Weights, user: Array, item: Array, step: f32, precision: f32
) -> None:
    size = (len(user) - HEAD) // 2
    prior = weights.prior
    user_noise = prior[RATES, PROCESS_NOISE]
    item_noise = user_noise * _ITEM_NOISE
    # That a user chose an item at all is evidence that it suits their taste.
    # That counts only while the item is young: without end, it would push all items one way.
    youth = _YOUNG / (_YOUNG + item[COUNT])
    item_step = step + youth * youth
    for k in range(HEAD, HEAD + size, count(lanes)):
        p, p_variance = load(lanes, user, k), load(lanes, user, k + size)
        q, q_variance = load(lanes, item, k), load(lanes, item, k + size)
        p_regained = user_noise * (load(lanes, prior[NEW_USER], k + size) - p_variance)
        q_regained = item_noise * (load(lanes, prior[NEW_ITEM], k + size) - q_variance)
        new_p, p_variance = _filtered(p, p_variance, q, step, precision, p_regained)
        new_q, q_variance = _filtered(q, q_variance, p, item_step, precision, q_regained)
        store(user, k, new_p)
        store(user, k + size, p_variance)
        store(item, k, new_q)
        store(item, k + size, q_variance)


@formula
def _follow(row: Array, at: int, value: f32, rate: f32) -> None:
    row[at] += rate * (value - row[at])


@formula
def _meet_drift(lanes: Lanes, weights: Weights, row: Array, prior: Array) -> None:
    """At its first event after a drift, a row regains some of its first variance."""
    if row[DRIFTS_MET] != weights.shared[DRIFTS, 0]:
        row[DRIFTS_MET] = weights.shared[DRIFTS, 0]
        share = weights.prior[RATES, DRIFT_NOISE]
        _follow(row, BIAS_VARIANCE, prior[BIAS_VARIANCE], share)
        for k in range((len(row) + HEAD) // 2, len(row), count(lanes)):
            add_to(row, k, lanes, share * (load(lanes, prior, k) - load(lanes, row, k)))


@formula
def _note_habits(user: Array, item: Array, estimate: f32, note: Array) -> None:
    note[OVER_MEAN] = user[USER_MEAN] - estimate
    note[OVER_RECENT] = user[USER_RECENT] - estimate
    note[SPREAD] = user[USER_SPREAD]
    note[USER_MISS] = user[USER_ERROR]
    note[SEEN_QUALITY] = user[USER_QUALITY]
    note[USER_MOOD] = user[MOOD]
    note[ITEM_MISS] = item[ITEM_ERROR]
    note[AUDIENCE] = item[ITEM_AUDIENCE]


@formula
def _learn_habits(user: Array, item: Array, target: f32, note: Array) -> None:
    """Running means that only the corrector reads. Deviations are kept less their usual size."""
    user_rate = note[USER_NOVELTY] * f32(0.2) + f32(0.002)
    item_rate = note[ITEM_NOVELTY] * f32(0.5) + f32(0.001)
    quick_rate = f32(0.25) + f32(2) * user_rate
    miss = abs(note[FILTER_ERROR]) - f32(0.7)
    _follow(user, USER_SPREAD, abs(target - user[USER_RECENT]) - f32(0.7), f32(0.2))
    _follow(user, USER_RECENT, target, quick_rate)
    _follow(user, USER_QUALITY, note[QUALITY], quick_rate)
    _follow(user, USER_MEAN, target, user_rate)
    _follow(user, USER_ERROR, miss, user_rate + f32(0.02))
    _follow(item, ITEM_ERROR, miss, f32(0.5) * item_rate)
    _follow(item, ITEM_AUDIENCE, user[BIAS], item_rate)
    item[ITEM_POPULARITY] += note[ITEM_NOVELTY] * f32(0.25)  # sums to half the count's logarithm
    user[COUNT] += ONE
    item[COUNT] += ONE


@formula
def observe(
    lanes: Lanes,
    total: Formula,
    weights: Weights,
    user: Array,
    item: Array,
    event: Any,
    note: Array,
) -> None:
    prior = weights.prior
    rates = weights.prior[RATES]
    mean_square = weights.shared[MEAN_SQUARE, 0]
    _meet_drift(lanes, weights, user, prior[NEW_USER])
    _meet_drift(lanes, weights, item, prior[NEW_ITEM])
    user[MOOD] *= _MOOD_KEPT
    _follow(user, MOOD_VARIANCE, _STEADY_MOOD_VARIANCE * mean_square, ONE - _MOOD_KEPT * _MOOD_KEPT)

    popularity, item_novelty, quality = _standing(weights, item)
    user_novelty = f32(5) / (f32(5) + user[COUNT])
    taste, taste_variance = _factors(lanes, total, user, item, _SECOND_ORDER)
    passing_terms = user[MOOD] + weights.shared[TREND, USER_NOVELTY] * user_novelty
    estimate = _lasting_terms(weights, user, popularity, quality) + passing_terms + taste
    item_gradient = ONE + user[QUALITY_SLOPE]
    uncertainty = (
        (user[BIAS_VARIANCE] + user[MOOD_VARIANCE])
        + item[BIAS_VARIANCE] * item_gradient * item_gradient
        + user[QUALITY_SLOPE_VARIANCE] * quality * quality
        + user[POPULARITY_SLOPE_VARIANCE] * popularity * popularity
        + taste_variance
    )
    note[CONSTANT] = ONE
    note[POPULARITY] = popularity
    note[QUALITY] = quality
    note[TASTE] = taste
    note[ITEM_NOVELTY] = item_novelty
    note[USER_NOVELTY] = user_novelty
    note[ESTIMATE] = estimate
    note[UNCERTAINTY] = uncertainty
    _note_habits(user, item, estimate, note)

    # Only from here on is the rating read.
    note[FILTER_ERROR] = error = event.target - estimate
    precision = ONE / (rates[OBSERVATION_NOISE] * mean_square + uncertainty)
    step = error * precision
    _filter_factors(lanes, weights, user, item, step, precision)
    new_user = prior[NEW_USER]
    new_item = prior[NEW_ITEM]
    noise = rates[PROCESS_NOISE]
    _filter_head(item, new_item, BIAS, item_gradient, step, precision, noise * _ITEM_BIAS_NOISE)
    _filter_head(user, new_user, BIAS, ONE, step, precision, noise * _USER_BIAS_NOISE)
    _filter_head(user, new_user, QUALITY_SLOPE, quality, step, precision, noise)
    _filter_head(user, new_user, POPULARITY_SLOPE, popularity, step, precision, noise)
    user[MOOD], user[MOOD_VARIANCE] = _filtered(
        user[MOOD], user[MOOD_VARIANCE], ONE, step, precision, ZERO
    )
    _learn_habits(user, item, event.target, note)


@formula
def rehearse(
    lanes: Lanes, total: Formula, weights: Weights, user: Array, item: Array, event: Any
) -> None:
    """Move the item's factors again, now that more is known of the user who rated it."""
    rates = weights.prior[RATES]
    size = (len(user) - HEAD) // 2
    popularity, _, quality = _standing(weights, item)
    taste, taste_variance = _factors(lanes, total, user, item, ZERO)
    estimate = _lasting_terms(weights, user, popularity, quality) + taste
    noise = rates[OBSERVATION_NOISE] * weights.shared[MEAN_SQUARE, 0]
    uncertainty = user[BIAS_VARIANCE] + item[BIAS_VARIANCE] + taste_variance
    error = event.past_target - estimate
    step = rates[REHEARSAL] * error / (noise + uncertainty)
    for k in range(HEAD, HEAD + size, count(lanes)):
        add_to(item, k, lanes, load(lanes, item, k + size) * load(lanes, user, k) * step)


@formula
def conclude(lanes: Lanes, weights: Weights, event: Any, note: Array) -> f32:
    prediction = note[ESTIMATE] + corrector.correction(lanes, weights.shared, note)
    note[FINAL_ERROR] = event.target - prediction
    return clipped(prediction, event.low, event.high)


@formula
def _add_sums(lanes: Lanes, column: int, shared: Array, notes: Array) -> None:
    counted = load(lanes, shared[EVENTS], column)
    squares = load(lanes, shared[SQUARES], column)
    sums = load(lanes, shared[FEATURES], column)
    energy = load(lanes, shared[ENERGY], column)
    gradient = load(lanes, shared[GRADIENT], column)
    for index in range(np.uint32(len(notes))):
        features = load(lanes, notes[index], column)
        error = notes[index, FILTER_ERROR]
        counted += notes[index, CONSTANT]
        squares += error * error
        sums += features
        energy += features * features
        gradient += features * error
    store(shared[EVENTS], column, counted)
    store(shared[SQUARES], column, squares)
    store(shared[FEATURES], column, sums)
    store(shared[ENERGY], column, energy)
    store(shared[GRADIENT], column, gradient)


@formula
def tally(lanes: Lanes, column: int, part: int, weights: Weights, notes: Array) -> None:
    if part < corrector.PARTS:
        corrector.add_gradient(lanes, column, part, weights.shared, notes)
    elif part == corrector.PARTS:
        _add_sums(lanes, column, weights.shared, notes)


@formula
def end_block(lanes: Lanes, column: int, weights: Weights) -> None:
    shared = weights.shared
    events = load(lanes, shared[EVENTS], column)
    age = load(lanes, shared[AGE], column) + events
    store(shared[AGE], column, age)
    early = ONE / (age + f32(10))

    rate = f32(4e-4) + f32(0.3) * early
    damping = ONE + f32(2) * rate * load(lanes, shared[ENERGY], column)
    step = rate * load(lanes, shared[GRADIENT], column) / damping
    add_to(shared[TREND], column, lanes, step * load(lanes, shared[IN_TREND], column))
    step = (early + f32(5e-4)) * load(lanes, shared[FEATURES], column)
    add_to(shared[CENTRE], column, lanes, step * load(lanes, shared[CENTRED], column))
    excess = load(lanes, shared[SQUARES], column) - events * (
        load(lanes, shared[MEAN_SQUARE], column) - _LEAST_SQUARE
    )
    add_to(shared[MEAN_SQUARE], column, lanes, (early + f32(2e-4)) * excess)
    corrector.descend(lanes, column, shared, events * early, age)
    for row in range(EVENTS, SHARED_ROWS):
        store(shared[row], column, lanes)


FORMULAS = Formulas(observe, rehearse, conclude, tally, end_block, rehearses_item_factors_only=True)
