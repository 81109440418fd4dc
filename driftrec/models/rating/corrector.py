"""A small network that corrects a learner's estimate from sixteen features of the event.

    correction = direct·x + output·relu(input x)

It picks up what a sum of products cannot: the ends of the rating scale, a user who gives few
distinct ratings, when to distrust the factors. All events share it, so its gradient is summed over
a block and applied, by RMSprop, when the block ends.
"""

import numpy as np

from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import LANES, Lanes, count, if_positive, load, root, store, total
from driftrec.models.head import ONE, ZERO

# Its rows: one of input weights per feature and two more; then their gradients; then the mean
# squares of those.
_DIRECT = LANES
_OUTPUT = LANES + 1
_WEIGHTS = LANES + 2
_GRADIENT = _WEIGHTS
_SQUARE = 2 * _WEIGHTS
ROWS = 3 * _WEIGHTS
ROW_NAMES = {
    "corrector_direct": _DIRECT,
    "corrector_output": _OUTPUT,
    "corrector_gradients": _GRADIENT,
    "corrector_squares": _SQUARE,
}

# A note starts with the features and the final error, and ends with the hidden layer.
FINAL_ERROR = LANES
_HIDDEN = 2 * LANES

# The gradient is summed in parts: four features' input weights each, and then all the rest.
_INPUT_PARTS = LANES // 4
PARTS = _INPUT_PARTS + 1

_FIRST_RATE = np.float32(5e-3)
_LAST_RATE = np.float32(1e-4)
_SETTLING_EVENTS = np.float32(2e4)
_INPUT_SPEEDUP = np.float32(4)
_SQUARE_FADING = np.float32(0.01)
_TINY = np.float32(1e-8)


def start(random: np.random.Generator) -> Array:
    """A network whose correction is zero."""
    network = np.zeros((ROWS, LANES), np.float32)
    network[:LANES] = random.normal(0, 0.3, (LANES, LANES))
    return network


@formula
def correction(lanes: Lanes, network: Array, note: Array) -> np.float32:
    result = lanes
    for unit in range(0, LANES, count(lanes)):
        even, odd = lanes, lanes  # two sums, so that neither waits for the other
        for feature in range(0, LANES, 2):
            even += load(lanes, network[feature], unit) * note[feature]
            odd += load(lanes, network[feature + 1], unit) * note[feature + 1]
        hidden = if_positive(even + odd, even + odd)
        store(note, _HIDDEN + unit, hidden)
        result += hidden * load(lanes, network[_OUTPUT], unit)
        result += load(lanes, note, unit) * load(lanes, network[_DIRECT], unit)
    return total(result)


@formula
def add_to(row: Array, column: int, lanes: Lanes, amount: Lanes) -> None:
    store(row, column, load(lanes, row, column) + amount)


@formula
def _add_input_gradient(lanes: Lanes, unit: int, first: int, network: Array, notes: Array) -> None:
    weights = load(lanes, network[_OUTPUT], unit)
    rows = network[_GRADIENT + first :]
    a = load(lanes, rows[0], unit)
    b = load(lanes, rows[1], unit)
    c = load(lanes, rows[2], unit)
    d = load(lanes, rows[3], unit)
    for index in range(np.uint32(len(notes))):
        note = notes[index]
        hidden = load(lanes, note, _HIDDEN + unit)
        x = note[first:]
        blame = if_positive(hidden, weights * note[FINAL_ERROR])
        a = a + blame * x[0]
        b = b + blame * x[1]
        c = c + blame * x[2]
        d = d + blame * x[3]
    store(rows[0], unit, a)
    store(rows[1], unit, b)
    store(rows[2], unit, c)
    store(rows[3], unit, d)


@formula
def _add_output_gradient(lanes: Lanes, unit: int, network: Array, notes: Array) -> None:
    gradients = network[_GRADIENT:]
    output = load(lanes, gradients[_OUTPUT], unit)
    direct = load(lanes, gradients[_DIRECT], unit)
    for index in range(np.uint32(len(notes))):
        error = notes[index, FINAL_ERROR]
        output += load(lanes, notes[index], _HIDDEN + unit) * error
        direct += load(lanes, notes[index], unit) * error
    store(gradients[_OUTPUT], unit, output)
    store(gradients[_DIRECT], unit, direct)


@formula
def add_gradient(lanes: Lanes, unit: int, part: int, network: Array, notes: Array) -> None:
    if part < _INPUT_PARTS:
        _add_input_gradient(lanes, unit, 4 * part, network, notes)
    else:
        _add_output_gradient(lanes, unit, network, notes)


@formula
def descend(lanes: Lanes, unit: int, network: Array, share: Lanes, age: Lanes) -> None:
    """Apply and clear the gradient of a block, which held `share` of all `age` events so far."""
    fading = _SQUARE_FADING + share * (ONE - _SQUARE_FADING)
    rate = _LAST_RATE + _FIRST_RATE / root(ONE + age / _SETTLING_EVENTS)
    rate = if_positive(share, rate * root(age / (age + np.float32(2048))))
    for row in range(_WEIGHTS):
        gradient = load(lanes, network[_GRADIENT + row], unit)
        square = load(lanes, network[_SQUARE + row], unit)
        square += fading * (gradient * gradient + _TINY - square)
        step = rate * (_INPUT_SPEEDUP if row < LANES else ONE)
        add_to(network[row], unit, lanes, step * gradient / root(square))
        store(network[_SQUARE + row], unit, square)
        store(network[_GRADIENT + row], unit, lanes * ZERO)
