"""Matrix factorisation by stochastic gradient descent: the model of Veloso et al. (2021).

    error = rating - p·q        p += rate·(error·q - l2·p)        q += rate·(error·p - l2·q)

With `biases`, a global, a user and an item bias join the estimate.
"""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from driftrec.compute.jit import Array, formula, kernel
from driftrec.compute.lanes import LANES, Lanes, count, load, store
from driftrec.models.head import BIAS, COUNT, HEAD, ONE
from driftrec.models.rating.factorisation import (
    EMBEDDING_SIZES,
    KIND,
    Factorisation,
    FactorisationSettings,
    Rehearsal,
)
from driftrec.models.rating.layout import (
    ITEM_SCATTER,
    MATURE,
    NEW_ITEM,
    NEW_USER,
    RATES,
    USER_SCATTER,
    Formula,
    Formulas,
    Weights,
    clipped,
)
from driftrec.models.rating.sweep import sweep
from driftrec.models.space import Range
from driftrec.tables.rows import Rows
from driftrec.tables.stored import stored

f32 = np.float32

_LEARNING_RATE, _BIAS_RATE, _L2, _REHEARSAL, _SHIFT = range(1, 6)  # prior[RATES]
_MEAN, _ERRORS = range(2)  # shared
_ESTIMATE, _ERROR = range(2)  # a note

_PLAIN_MEAN = 3.0
"""Without biases the factors must carry the mean too, so targets are moved to where stars lie."""


class SgdSettings(FactorisationSettings):
    """The settings of the `sgd` learner."""

    SPACE = (EMBEDDING_SIZES, Range("learning_rate", 5e-4, 2, step=2, is_step_size=True))

    kind: Literal["sgd"] = Field("sgd", description=KIND)
    rehearsal: Rehearsal = 0
    learning_rate: float = Field(0.1, gt=0, le=100, description="Size of a gradient step.")
    l2: float = Field(0.02, ge=0, le=1, description="Penalty on the squares of the factors.")
    biases: bool = Field(True, description="Whether to learn a global, a user and an item bias.")


@formula
def _descend(
    lanes: Lanes,
    total: Formula,
    weights: Weights,
    user: Array,
    item: Array,
    target: f32,
    weight: f32,
) -> f32:
    """Take one step, and return the estimate from before it."""
    rates = weights.prior[RATES]
    taste = lanes
    energy = lanes
    for k in range(HEAD, len(user), count(lanes)):
        p, q = load(lanes, user, k), load(lanes, item, k)
        taste += p * q
        energy += p * p + q * q
    estimate = weights.shared[_MEAN, 0] + user[BIAS] + item[BIAS] + total(taste) - rates[_SHIFT]
    error = target - estimate
    # A step never goes past the rating, so no learning rate diverges.
    reach = rates[_LEARNING_RATE] * (total(energy) + f32(2) * rates[_BIAS_RATE] + rates[_L2])
    rate = weight * rates[_LEARNING_RATE] / max(reach, ONE)
    step = rate * error
    kept = ONE - rate * rates[_L2]
    user[BIAS] += step * rates[_BIAS_RATE]
    item[BIAS] += step * rates[_BIAS_RATE]
    for k in range(HEAD, len(user), count(lanes)):
        p, q = load(lanes, user, k), load(lanes, item, k)
        store(user, k, p * kept + q * step)
        store(item, k, q * kept + p * step)
    return estimate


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
    note[_ESTIMATE] = _descend(lanes, total, weights, user, item, event.target, ONE)
    note[_ERROR] = event.target - note[_ESTIMATE]
    user[COUNT] += ONE
    item[COUNT] += ONE


@formula
def rehearse(
    lanes: Lanes, total: Formula, weights: Weights, user: Array, item: Array, event: Any
) -> None:
    _descend(lanes, total, weights, user, item, event.past_target, weights.prior[RATES, _REHEARSAL])


@formula
def conclude(lanes: Lanes, weights: Weights, event: Any, note: Array) -> f32:
    return clipped(note[_ESTIMATE], event.low, event.high)


@formula
def tally(lanes: Lanes, column: int, part: int, weights: Weights, notes: Array) -> None:
    if part == 0:
        errors = load(lanes, weights.shared[_ERRORS], column)
        for index in range(np.uint32(len(notes))):
            errors += notes[index, _ERROR]
        store(weights.shared[_ERRORS], column, errors)


@formula
def end_block(lanes: Lanes, column: int, weights: Weights) -> None:
    shared = weights.shared
    rate = f32(1e-3) * weights.prior[RATES, _BIAS_RATE]
    mean = load(lanes, shared[_MEAN], column) + rate * load(lanes, shared[_ERRORS], column)
    store(shared[_MEAN], column, mean)
    store(shared[_ERRORS], column, lanes)


@kernel
def _sweep(
    weights: Weights,
    users_changed: Array,
    items_changed: Array,
    events: Array,
    first: int,
    notes: Array,
    predictions: Array,
    in_sequence: bool,
) -> None:
    formulas = observe, rehearse, conclude, tally, end_block
    width = weights.users.shape[1]
    sweep(
        formulas,
        width,
        weights,
        users_changed,
        items_changed,
        events,
        first,
        notes,
        predictions,
        in_sequence,
    )


class SgdLearner(Factorisation[SgdSettings]):
    """A matrix factorisation that learns by stochastic gradient descent."""

    shared: Rows = stored("shared", rows={"mean": _MEAN, "errors": _ERRORS})

    PLANES = 1
    FORMULAS = Formulas(
        observe, rehearse, conclude, tally, end_block, rehearses_item_factors_only=False
    )
    _sweep = _sweep

    def _first_shared(self, random: np.random.Generator) -> Array:
        return np.zeros((2, LANES), np.float32)

    def _fill_prior(self, prior: Array) -> None:
        settings = self.settings
        rates = prior[RATES]
        factors = slice(HEAD, HEAD + settings.embedding_size)
        prior[[USER_SCATTER, ITEM_SCATTER], factors] = 0.05
        rates[_LEARNING_RATE] = settings.learning_rate
        rates[_L2] = settings.l2
        rates[_REHEARSAL] = settings.rehearsal
        rates[MATURE] = np.inf
        if settings.biases:
            rates[_BIAS_RATE] = 0.5
        else:
            # All of it on one factor, so that it stays whole when the size changes.
            prior[[NEW_USER, NEW_ITEM], HEAD] = _PLAIN_MEAN**0.5
            rates[_SHIFT] = _PLAIN_MEAN
