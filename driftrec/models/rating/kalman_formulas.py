"""The formulas of the `kalman` learner. docs/methods.md gives them in prose."""

from typing import Any

import numpy as np

from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import Lanes, count, load, store
from driftrec.models.head import BIAS, COUNT, HEAD, ONE, ZERO
from driftrec.models.rating import corrector
from driftrec.models.rating.corrector import FINAL_ERROR, add_to
from driftrec.models.rating.kalman_factors import (
    filter_factors,
    filtered,
    plane_size,
    pull_of,
    taste_of,
    youth,
)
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

# By how much the noise in a rating rises with the usual error of its user, and of its item.
_USER_NOISINESS = f32(0.8)
_ITEM_NOISINESS = f32(0.6)
_LEAST_NOISINESS = f32(0.2)

# Good items are rated in runs. These weigh a user's last ratings, and the quality of those items.
_RECENT_PULL = f32(0.37)
_SEEN_PULL = f32(0.15)

_REHEARSED_STEP = f32(0.8)
_REHEARSED_PULL = f32(0.5)

# Process noise, as multiples of that of a user's factors.
_USER_BIAS_NOISE = f32(2)
_ITEM_BIAS_NOISE = f32(0.03)

_LEAST_SQUARE = f32(1e-4)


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
def _noise(weights: Weights, user: Array, item: Array) -> f32:
    """The variance of a rating around its true value."""
    noisiness = ONE + _USER_NOISINESS * user[USER_ERROR] + _ITEM_NOISINESS * item[ITEM_ERROR]
    usual = weights.prior[RATES, OBSERVATION_NOISE] * weights.shared[MEAN_SQUARE, 0]
    return usual * max(noisiness, _LEAST_NOISINESS)


@formula
def _filter_head(
    row: Array, prior: Array, at: int, gradient: f32, step: f32, precision: f32, noise: f32
) -> None:
    regained = noise * (prior[at + 1] - row[at + 1])
    row[at], row[at + 1] = filtered(row[at], row[at + 1], gradient, step, precision, regained)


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
        size = plane_size(row)
        for k in range(HEAD + size, HEAD + 2 * size, count(lanes)):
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
    taste, taste_variance = taste_of(lanes, total, user, item, _SECOND_ORDER)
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
    precision = ONE / (_noise(weights, user, item) + uncertainty)
    step = error * precision
    filter_factors(lanes, weights, user, item, pull_of(taste, taste_variance), step, precision)
    new_user = prior[NEW_USER]
    new_item = prior[NEW_ITEM]
    noise = rates[PROCESS_NOISE]
    _filter_head(item, new_item, BIAS, item_gradient, step, precision, noise * _ITEM_BIAS_NOISE)
    _filter_head(user, new_user, BIAS, ONE, step, precision, noise * _USER_BIAS_NOISE)
    _filter_head(user, new_user, QUALITY_SLOPE, quality, step, precision, noise)
    _filter_head(user, new_user, POPULARITY_SLOPE, popularity, step, precision, noise)
    user[MOOD], user[MOOD_VARIANCE] = filtered(
        user[MOOD], user[MOOD_VARIANCE], ONE, step, precision, ZERO
    )
    company = _RECENT_PULL * user[USER_RECENT] + _SEEN_PULL * (user[USER_QUALITY] - quality)
    item[BIAS] += item[BIAS_VARIANCE] * youth(item) * company
    _learn_habits(user, item, event.target, note)


@formula
def rehearse(
    lanes: Lanes, total: Formula, weights: Weights, user: Array, item: Array, event: Any
) -> None:
    """Move the item's factors again, now that more is known of the user who rated it."""
    rates = weights.prior[RATES]
    popularity, _, quality = _standing(weights, item)
    taste, taste_variance = taste_of(lanes, total, user, item, ZERO)
    estimate = _lasting_terms(weights, user, popularity, quality) + taste
    uncertainty = user[BIAS_VARIANCE] + item[BIAS_VARIANCE] + taste_variance
    error = event.past_target - estimate
    evidence = _REHEARSED_STEP * error / (_noise(weights, user, item) + uncertainty)
    pull = _REHEARSED_PULL * pull_of(taste, taste_variance) * youth(item) * youth(item)
    step = rates[REHEARSAL] * (evidence + pull)
    size = plane_size(user)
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
