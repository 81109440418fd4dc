"""The rows of a streaming network, and how events move them.

A row is a bias, a count, the id's own vector, and, if the other side pools a history, the vector or
two that the id adds to its partners' histories. Where a side pools, its own vector is the sum:

    input = own / √(count + 5)          own += what the partner adds

The gradient of an input moves `own`, and what the event's recent partners will add from now on.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.neural.architecture import HISTORY_DAMPING, LONG_MEMORY
from driftrec.models.neural.online.events import RECENT
from driftrec.tables.rows import VOID

f32 = np.float32

# The columns of a row. They differ from those of the compiled learners in `models.head`.
NEURAL_BIAS = 0
NEURAL_COUNT = 1
NEURAL_VECTORS = 4

_PRIOR_EVENTS = 25
_BIAS_PRIOR_EVENTS = 8
_LEAST_USER_BIAS_RATE = 0.05
_SHRINK = 0.05


class Side(NamedTuple):
    """The users' or the items' rows as a kernel takes them, and whether they pool a history."""

    rows: Array
    changed: Array
    pools: bool
    memory: int
    """From this length on a history fades, so that its sum is bounded and its steps stay alive."""


class Steps(NamedTuple):
    """The gradients of one side's inputs in a block, of about unit size, and their rates."""

    gradients: Array
    rate: float
    partner_rate: float


@formula
def _weight(side: Side, row: Array) -> float:
    return 1 / math.sqrt(row[NEURAL_COUNT] + HISTORY_DAMPING) if side.pools else 1


@formula
def _read(side: Side, row: Array, vector: Array) -> None:
    weight = f32(_weight(side, row))
    for k in range(len(vector)):
        vector[k] = row[NEURAL_VECTORS + k] * weight


@formula
def _added(level: int, size: int) -> slice:
    """Where a row holds what it adds to a history."""
    return slice(NEURAL_VECTORS + (1 + level) * size, NEURAL_VECTORS + (2 + level) * size)


@formula
def _pool(side: Side, number: int, partner: Array, level: int, size: int) -> None:
    row = side.rows[number]
    kept = f32(1)
    if row[NEURAL_COUNT] < side.memory:
        row[NEURAL_COUNT] += 1
    else:
        kept -= f32(1) / row[NEURAL_COUNT]
    if side.pools:
        own = row[NEURAL_VECTORS : NEURAL_VECTORS + size]
        added = partner[_added(level, size)]
        for k in range(size):
            own[k] = own[k] * kept + added[k]
    side.changed[number] = True


@kernel
def read_inputs(side: Side, numbers: Array, vectors: Array, biases: Array) -> None:
    """A negative row number, or one that has had no event yet, gives zeros."""
    for index, number in enumerate(numbers):
        if 0 <= number < len(side.rows):
            _read(side, side.rows[number], vectors[index])
            biases[index] = side.rows[number, NEURAL_BIAS]
        else:
            vectors[index] = 0
            biases[index] = 0


@kernel
def follow_users(users: Side, items: Side, events: Array, vectors: Array, counts: Array) -> None:
    """Note each event's user as they were just before it, and add it to their history."""
    for index, event in enumerate(events):
        if event.user != VOID:
            _read(users, users.rows[event.user], vectors[index])
            counts[index] = users.rows[event.user, NEURAL_COUNT]
            level = int(event.target > 0)
            _pool(users, event.user, items.rows[event.items[0]], level, vectors.shape[1])


@kernel
def add_user_biases(
    users: Side, events: Array, counts: Array, scores: Array, errors: Array
) -> None:
    """Complete each score, note its error, and let the user's bias learn from it at once."""
    for index, event in enumerate(events):
        if event.user != VOID:
            row = users.rows[event.user]
            scores[index] += row[NEURAL_BIAS]
            errors[index] = event.target - scores[index]
            rate = max(1 / (counts[index] + _BIAS_PRIOR_EVENTS), _LEAST_USER_BIAS_RATE)
            row[NEURAL_BIAS] += rate * errors[index]
        else:
            scores[index] = 0


@formula
def _pace(row: Array) -> float:
    return 1 / math.sqrt(_PRIOR_EVENTS + min(row[NEURAL_COUNT], LONG_MEMORY))


@formula
def _step(vector: Array, gradient: Array, step: float, shrink: float) -> None:
    kept = f32(1 - shrink)
    factor = f32(step)
    for k in range(len(gradient)):
        vector[k] = vector[k] * kept + gradient[k] * factor


@formula
def _learn_own(side: Side, number: int, gradient: Array, rate: float, shrink: float) -> None:
    row = side.rows[number]
    step = rate * _pace(row)
    _step(row[NEURAL_VECTORS:], gradient, step / _weight(side, row), step * shrink)
    side.changed[number] = True


@formula
def _learn_added(partners: Side, number: int, level: int, gradient: Array, rate: float) -> None:
    if number != VOID:
        row = partners.rows[number]
        step = rate * _pace(row)
        _step(row[_added(level, len(gradient))], gradient, step, step * _SHRINK)
        partners.changed[number] = True


@formula
def _learn_user(users: Side, items: Side, event: Any, steps: Steps, gradient: Array) -> None:
    _learn_own(users, event.user, gradient, steps.rate, _SHRINK)
    if users.pools:
        rate = steps.partner_rate * _weight(users, users.rows[event.user])
        for place in range(RECENT):
            level = event.user_levels >> place & 1
            _learn_added(items, event.user_history[place], level, gradient, rate)


@formula
def _learn_items(
    users: Side, items: Side, event: Any, steps: Steps, gradients: Array, errors: Array
) -> None:
    for slot, item in enumerate(event.items):
        if item == VOID or not errors[slot]:
            continue
        row = items.rows[item]
        if len(event.items) == 1:  # a rating, which has no negatives
            bias_rate = 1 / (min(row[NEURAL_COUNT], LONG_MEMORY) + _BIAS_PRIOR_EVENTS)
        else:
            bias_rate = _pace(row)
        row[NEURAL_BIAS] += errors[slot] * bias_rate
        _learn_own(items, item, gradients[slot], steps.rate, _SHRINK if slot == 0 else 0.0)
        if items.pools:
            rate = steps.partner_rate * _weight(items, row)
            for place in range(slot, RECENT, len(event.items)):
                level = event.item_levels >> place & 1
                _learn_added(users, event.item_history[place], level, gradients[slot], rate)


@kernel
def learn_block(
    users: Side, items: Side, events: Array, errors: Array, user_steps: Steps, item_steps: Steps
) -> None:
    size = user_steps.gradients.shape[-1]
    for event in events:
        if event.user != VOID:
            _pool(items, event.items[0], users.rows[event.user], int(event.target > 0), size)
    for index, event in enumerate(events):
        if event.user != VOID:
            _learn_user(users, items, event, user_steps, user_steps.gradients[index, 0])
            _learn_items(
                users, items, event, item_steps, item_steps.gradients[index], errors[index]
            )
