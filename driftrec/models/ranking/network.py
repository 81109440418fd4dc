"""The arithmetic of the combiner's network: its scores, and one step of learning from a list.

    score = direct·x + output·relu(input x + user u)

x are an item's features and u the user's. The loss is a softmax over the list.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, routine
from driftrec.compute.lanes import LANES, Lanes, all_lanes, if_positive, load, root, store, total
from driftrec.models.ranking.shortlist import FEATURES, USER_FEATURES

f32 = np.float32

HIDDEN = 4 * LANES
# Rows of a layer, each with a number for every hidden unit. The direct weights fill whole rows.
_USER = FEATURES
OUTPUT = _USER + USER_FEATURES
DIRECT = OUTPUT + 1
ROWS = DIRECT + -(-FEATURES // HIDDEN)
SIZE = ROWS * HIDDEN
WEIGHTS, AVERAGE, SQUARES = range(3)

_RATE = f32(0.1)
_SQUARES_KEPT = f32(1 - 3e-4)


class Network(NamedTuple):
    """`Combiner`, for kernels."""

    layers: Array
    centre: Array
    """The usual value of each feature."""
    lists: Array
    lists_changed: Array
    owners: Array
    counters: Array
    gradient: Array
    hidden: Array
    errors: Array
    key: int


@formula
def _weigh_inputs(lanes: Lanes, rows: Array, inputs: Array, sums: Array) -> None:
    """Add to the sums of all hidden units, which stay in four registers meanwhile."""
    first = load(lanes, sums, 0)
    second = load(lanes, sums, LANES)
    third = load(lanes, sums, 2 * LANES)
    fourth = load(lanes, sums, 3 * LANES)
    for row in range(np.uint32(len(inputs))):
        at = row * HIDDEN
        first += load(lanes, rows, at) * inputs[row]
        second += load(lanes, rows, at + LANES) * inputs[row]
        third += load(lanes, rows, at + 2 * LANES) * inputs[row]
        fourth += load(lanes, rows, at + 3 * LANES) * inputs[row]
    store(sums, 0, first)
    store(sums, LANES, second)
    store(sums, 2 * LANES, third)
    store(sums, 3 * LANES, fourth)


@routine
def forward(weights: Array, user: Array, features: Array, hidden: Array, scores: Array) -> None:
    """The last row of `hidden` takes the user's part, which all the items share."""
    lanes = all_lanes()
    shared = hidden[len(hidden) - 1]
    for unit in range(0, HIDDEN, LANES):
        store(shared, unit, lanes)
    _weigh_inputs(lanes, weights[_USER * HIDDEN :], user, shared)
    for index in range(len(scores)):
        for unit in range(0, HIDDEN, LANES):
            store(hidden[index], unit, load(lanes, shared, unit))
        _weigh_inputs(lanes, weights, features[index], hidden[index])
        for unit in range(0, HIDDEN, LANES):
            sums = load(lanes, hidden[index], unit)
            store(hidden[index], unit, if_positive(sums, sums))
    for index in range(len(scores)):
        score = lanes
        for unit in range(0, HIDDEN, LANES):
            score += load(lanes, hidden[index], unit) * load(lanes, weights, OUTPUT * HIDDEN + unit)
        for column in range(0, FEATURES, LANES):
            direct = load(lanes, weights, DIRECT * HIDDEN + column)
            score += load(lanes, features[index], column) * direct
        scores[index] = total(score)


@formula
def softmax(values: Array) -> None:
    best = values[0]
    for value in values:
        best = max(best, value)
    odds = f32(0)
    for index in range(len(values)):
        values[index] = math.exp(max(values[index] - best, f32(-30)))
        odds += values[index]
    for index in range(len(values)):
        values[index] /= odds


@formula
def _backward(network: Network, kept: Any, errors: Array) -> None:
    """Leaves the gradient of the log-likelihood. It overwrites the hidden layer with its blame."""
    lanes = all_lanes()
    gradient, hidden, features = network.gradient, network.hidden, kept.features
    for column in range(0, FEATURES, LANES):
        direct = lanes
        for index in range(len(errors)):
            direct += load(lanes, features[index], column) * errors[index]
        store(gradient, DIRECT * HIDDEN + column, direct)
    for unit in range(0, HIDDEN, LANES):
        output_weights = load(lanes, network.layers[WEIGHTS], OUTPUT * HIDDEN + unit)
        output = all_blame = lanes
        for index in range(len(errors)):
            active = load(lanes, hidden[index], unit)
            output += active * errors[index]
            blame = if_positive(active, output_weights * errors[index])
            all_blame += blame
            store(hidden[index], unit, blame)
        store(gradient, OUTPUT * HIDDEN + unit, output)
        for row in range(USER_FEATURES):
            store(gradient, (_USER + row) * HIDDEN + unit, all_blame * kept.user_features[row])
        for row in range(0, FEATURES, 4):
            first = second = third = fourth = lanes
            for index in range(np.uint32(len(errors))):
                blame = load(lanes, hidden[index], unit)
                first += blame * features[index, np.uint32(row)]
                second += blame * features[index, np.uint32(row + 1)]
                third += blame * features[index, np.uint32(row + 2)]
                fourth += blame * features[index, np.uint32(row + 3)]
            store(gradient, row * HIDDEN + unit, first)
            store(gradient, (row + 1) * HIDDEN + unit, second)
            store(gradient, (row + 2) * HIDDEN + unit, third)
            store(gradient, (row + 3) * HIDDEN + unit, fourth)


@formula
def _descend(network: Network) -> None:
    """AdaGrad, with sums that fade so that it never stops learning."""
    lanes = all_lanes()
    weights, squares = network.layers[WEIGHTS], network.layers[SQUARES]
    for at in range(0, SIZE, LANES):
        gradient = load(lanes, network.gradient, at)
        square = load(lanes, squares, at) * _SQUARES_KEPT + gradient * gradient
        store(squares, at, square)
        weight = load(lanes, weights, at)
        step = _RATE * gradient / root(square + f32(1))
        store(weights, at, weight + step)


@formula
def learn_list(network: Network, kept: Any) -> None:
    errors = network.errors[: kept.size]
    forward(network.layers[WEIGHTS], kept.user_features, kept.features, network.hidden, errors)
    for index in range(len(errors)):
        errors[index] += kept.offsets[index]
    softmax(errors)
    for index in range(len(errors)):
        errors[index] = f32(index == 0) - errors[index]
    _backward(network, kept, errors)
    _descend(network)
