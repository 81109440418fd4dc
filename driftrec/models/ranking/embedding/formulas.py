"""The formulas of the embedding. docs/methods.md gives them in prose.

    query = p[user] + Σ weight(age)·(q + c)[recent item]
    score = query·q[item] + bias[item] + log popularity[item]

A user's row is a head and p, which is zero until they have a few items.
An item's row is a head, q and c.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import uniform
from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import LANES, Lanes, if_positive, load, root, store, total
from driftrec.models.head import BIAS, COUNT, HEAD, ONE, ZERO
from driftrec.models.ranking.embedding.examples import CONTEXT, NEGATIVES
from driftrec.tables.rows import VOID
from driftrec.tables.sparse import BLANK

f32 = np.float32

# The head of a row. Each energy is the sum of squared gradients by which AdaGrad slows a vector.
ENERGY, BIAS_ENERGY, CONTEXT_ENERGY, POPULARITY, POPULARITY_ERA = range(2, 7)

COLUMNS = {"count": COUNT, "bias": BIAS, "vectors": HEAD} | {
    "energy": ENERGY,
    "bias_energy": BIAS_ENERGY,
    "context_energy": CONTEXT_ENERGY,
    "popularity": POPULARITY,
    "popularity_era": POPULARITY_ERA,
}

# `shared[0]`: the natural logarithm of how far popularity has faded, as eras and a remainder, so
# that float32 holds it exactly.
ERA, FADED = range(2)
_ERA_LENGTH = f32(16)
_LEAST_POPULARITY = f32(-4)

OWN_VECTOR_AFTER = 5
"""Items in the context. Until then, those say all that a user's own vector would."""

# Rows of `Model.scratch`.
QUERY, _GRADIENT, _WEIGHTS, _ERRORS, _ENERGIES, _BIAS_ENERGIES, SCRATCH_ROWS = range(7)

# Learning rates, as multiples of the setting.
_ITEM_RATE, _BIAS_RATE, _CONTEXT_RATE, _TIED_RATE = f32(0.8), f32(3), f32(1.4), f32(1.2)
_L2, _FORGETTING = f32(0.01), f32(1e-3)
_FIRST_ENERGY, _FIRST_SCATTER = f32(0.1), 0.07


class Model(NamedTuple):
    """All that a kernel needs of one embedding."""

    users: Array
    items: Array
    user_places: Array
    clock: Array
    scratch: Array
    embedding_size: int
    learning_rate: f32
    recency: f32
    key: int


@formula
def _size(model: Model) -> int:
    return model.users.shape[1] - HEAD


@formula
def user_place(model: Model, user: int) -> np.uint32:
    """The row of `model.users`. A replica may not have it yet."""
    place = BLANK if user == VOID else model.user_places[np.uint32(user)]
    return np.uint32(place if place < len(model.users) else BLANK)


@formula
def dot(lanes: Lanes, size: int, vector: Array, row: Array) -> f32:
    """Of `vector` and the row's first."""
    products = lanes
    for k in range(0, size, LANES):
        products += load(lanes, vector, k) * load(lanes, row, HEAD + k)
    return total(products)


@formula
def log_popularity(clock: Array, item: Array) -> f32:
    faded = (clock[ERA] - item[POPULARITY_ERA]) * _ERA_LENGTH + clock[FADED]
    return item[POPULARITY] - faded


@formula
def standing(model: Model, item: Array) -> f32:
    """The part of a score that does not depend on who asks."""
    return item[BIAS] + max(log_popularity(model.clock, item), _LEAST_POPULARITY)


@formula
def score(lanes: Lanes, model: Model, item: Array) -> f32:
    """The logarithm of the chance that the item is chosen next, but for a constant."""
    return dot(lanes, _size(model), model.scratch[QUERY], item) + standing(model, item)


@formula
def make_query(lanes: Lanes, model: Model, user: int, context: Array) -> None:
    """Into the scratch row `QUERY`. `user` and any item of `context` may be `VOID`."""
    size, query, weights = _size(model), model.scratch[QUERY], model.scratch[_WEIGHTS]
    weight, squares = ONE, f32(1e-20)
    for age in range(CONTEXT):
        weights[age] = weight * f32(context[age] != VOID)
        squares += weights[age] * weights[age]
        weight *= model.recency
    store(weights, 0, load(lanes, weights, 0) / f32(math.sqrt(squares)))
    own = model.users[user_place(model, user)]
    for k in range(0, size, LANES):
        part = load(lanes, own, HEAD + k)
        for age in range(CONTEXT):
            if context[age] != VOID:
                item = model.items[np.uint32(context[age])]
                both = load(lanes, item, HEAD + k) + load(lanes, item, HEAD + size + k)
                part += both * weights[age]
        store(query, k, part)


@formula
def _exp(value: Lanes) -> Lanes:
    """Near enough for gradients, for a value up to 0: (1 + y + y²/2)^64, where y = value / 64."""
    base = ONE + value * f32(1 / 64)
    base = if_positive(base, base)
    power = (ONE + base * base) * f32(0.5)
    for _ in range(6):
        power = power * power
    return power


@formula
def _softmax_errors(lanes: Lanes, model: Model, items: Array) -> tuple[int, f32]:
    """Note each item's error and energies. Returns how many there are, and the loss."""
    scratch, errors, count, best = model.scratch, model.scratch[_ERRORS], 0, f32(-1e30)
    while count <= NEGATIVES and items[count] != VOID:
        item = model.items[np.uint32(items[count])]
        # Negatives are drawn by popularity, so that term of the score cancels out.
        errors[count] = dot(lanes, _size(model), scratch[QUERY], item) + item[BIAS]
        scratch[_ENERGIES, count] = item[ENERGY]
        scratch[_BIAS_ENERGIES, count] = item[BIAS_ENERGY]
        best = max(best, errors[count])
        count += 1
    errors[count : 1 + NEGATIVES] = -1e30
    shortfall, odds = best - errors[0], lanes
    for place in range(0, 1 + NEGATIVES, LANES):
        store(errors, place, _exp(load(lanes, errors, place) - best) + f32(1e-12))
        odds += load(lanes, errors, place)
    all_odds = total(odds)
    for place in range(0, 1 + NEGATIVES, LANES):
        store(errors, place, load(lanes, errors, place) * (-ONE / all_odds))
    errors[0] += ONE
    return count, shortfall + f32(math.log(all_odds))


@formula
def _mean_square(lanes: Lanes, model: Model, vector: Array) -> f32:
    squares = lanes
    for k in range(0, _size(model), LANES):
        squares += load(lanes, vector, k) * load(lanes, vector, k)
    return total(squares) / f32(model.embedding_size)


@formula
def _learn_items(lanes: Lanes, model: Model, items: Array) -> None:
    """Move the chosen item towards the query and its negatives away. Notes the query's gradient."""
    scratch, rate = model.scratch, model.learning_rate
    query, gradient, errors = scratch[QUERY], scratch[_GRADIENT], scratch[_ERRORS]
    steps, bias_steps = scratch[_ENERGIES], scratch[_BIAS_ENERGIES]
    query_energy = _mean_square(lanes, model, query)
    for place in range(0, 1 + NEGATIVES, LANES):
        error = load(lanes, errors, place)
        energy = _FIRST_ENERGY + load(lanes, steps, place) + error * error * query_energy
        bias_energy = ONE + load(lanes, bias_steps, place) + error * error
        store(steps, place, rate * _ITEM_RATE * error / root(energy))
        store(bias_steps, place, rate * _BIAS_RATE * error / root(bias_energy))
    for k in range(0, _size(model), LANES):
        store(gradient, k, lanes)
    for place in range(len(items)):
        item, error, step = model.items[np.uint32(items[place])], errors[place], steps[place]
        item[BIAS] += bias_steps[place]
        item[ENERGY] += error * error * query_energy
        item[BIAS_ENERGY] += error * error
        kept = ONE - _L2 * abs(step)
        for k in range(0, _size(model), LANES):
            q = load(lanes, item, HEAD + k)
            store(gradient, k, load(lanes, gradient, k) + q * error)
            store(item, HEAD + k, q * kept + load(lanes, query, k) * step)
    steps[: 1 + NEGATIVES] = 0
    bias_steps[: 1 + NEGATIVES] = 0


@formula
def _step(lanes: Lanes, model: Model, row: Array, column: int, step: f32, kept: f32) -> None:
    for k in range(0, _size(model), LANES):
        change = load(lanes, model.scratch[_GRADIENT], k) * step
        store(row, column + k, load(lanes, row, column + k) * kept + change)


@formula
def has_own_vector(context: Array) -> Any:
    """Of one context, or of several by age."""
    return context[OWN_VECTOR_AFTER - 1] != VOID


@formula
def _learn_query(lanes: Lanes, model: Model, user: Array, context: Array) -> None:
    energy, rate = _mean_square(lanes, model, model.scratch[_GRADIENT]), model.learning_rate
    if has_own_vector(context):
        user[ENERGY] += energy - _FORGETTING * user[ENERGY]
        _step(lanes, model, user, HEAD, rate / f32(math.sqrt(_FIRST_ENERGY + user[ENERGY])), ONE)
    for age in range(CONTEXT):
        if context[age] != VOID:
            item, weight = model.items[np.uint32(context[age])], model.scratch[_WEIGHTS, age]
            item[CONTEXT_ENERGY] += energy * weight * weight
            own = _FIRST_ENERGY + item[CONTEXT_ENERGY]
            step = rate * _CONTEXT_RATE * weight / f32(math.sqrt(own))
            _step(lanes, model, item, HEAD + _size(model), step, ONE - _L2 * step)
            step = rate * _TIED_RATE * weight / f32(math.sqrt(own + _FIRST_ENERGY + item[ENERGY]))
            _step(lanes, model, item, HEAD, step, ONE)


@formula
def _count(clock: Array, item: Array, fading: f32) -> None:
    clock[FADED] += fading
    if clock[FADED] >= _ERA_LENGTH:
        clock[ERA], clock[FADED] = clock[ERA] + ONE, clock[FADED] - _ERA_LENGTH
    earlier = math.exp(log_popularity(clock, item)) if item[COUNT] else ZERO
    item[POPULARITY], item[POPULARITY_ERA] = math.log1p(earlier) + clock[FADED], clock[ERA]
    item[COUNT] += ONE
    for energy in (ENERGY, BIAS_ENERGY, CONTEXT_ENERGY):  # so that no item ever stops learning
        item[energy] *= ONE - _FORGETTING


@formula
def learn_example(lanes: Lanes, model: Model, example: Any, number: int) -> f32:
    """One step of sampled softmax, after `make_query`. Returns the loss from before it."""
    user = model.users[user_place(model, example.user)]
    chosen = model.items[np.uint32(example.items[0])]
    if chosen[COUNT] == 0:
        for k in range(model.embedding_size):
            chosen[HEAD + k] = (
                _FIRST_SCATTER * 12**0.5 * (uniform(model.key + (number << 10), k) - 0.5)
            )
    count, loss = _softmax_errors(lanes, model, example.items)
    _learn_items(lanes, model, example.items[:count])
    _learn_query(lanes, model, user, example.context)
    _count(model.clock, chosen, example.fading)
    return loss
