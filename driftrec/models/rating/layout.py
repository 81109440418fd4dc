"""What the arrays of every factorisation have in common.

A row is a head of sixteen named numbers, then the factors, padded with zeros to whole lanes, then
whatever else the learner keeps for each factor. A row of zeros has not been seen.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import uniform
from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import LANES, Lanes
from driftrec.models.head import BIAS, COUNT, HEAD, ZERO
from driftrec.tables.rows import VOID

COLUMNS = {"count": COUNT, "bias": BIAS, "factors": HEAD}

# Rows of `Weights.prior`: how a new row starts, how widely at random, and the learner's rates.
PRIOR_ROWS = NEW_USER, NEW_ITEM, USER_SCATTER, ITEM_SCATTER, RATES = range(5)
MATURE = 0
"""The first of the rates: an item with this many ratings is no longer rehearsed."""

BLOCK = 128
"""Terms that all events share move once per block of events, and blocks are shorter at first."""

NOTE_WIDTH = 3 * LANES
"""What a learner may note about an event until its block ends. A void event's note is zeros."""
OBSERVED = LANES + 2
"""How much of a note `observe` may write. The rest is for `conclude`."""

TALLY_PARTS = 6
"""A block's sums are taken in this many parts, which a GPU runs side by side."""


type Formula = Callable[..., Any]


class Formulas(NamedTuple):
    """All of a learner's arithmetic, for both devices.

    `observe` and `rehearse` must add up factors with the `total` that they are given, since a GPU
    thread sees only a few of a row's factors.
    """

    observe: Formula
    """Predicts one event, notes what it saw and learns from it."""
    rehearse: Formula
    """Learns a past event again."""
    conclude: Formula
    """Turns a note into the final prediction."""
    tally: Formula
    """Sums one part of what a block's notes say about the shared terms."""
    end_block: Formula
    """Moves the shared terms."""
    rehearses_item_factors_only: bool
    """Whether `rehearse` writes nothing else, which saves a GPU from storing the rest."""


class Weights(NamedTuple):
    """All that a kernel needs of one learner."""

    users: Array
    items: Array
    shared: Array
    prior: Array
    key: int


@formula
def block_length(number: int) -> int:
    """The length of the block that holds event `number`. Blocks start at its multiples."""
    length = BLOCK
    while length > 1 and 16 * length > number:
        length //= 2
    return length


@formula
def end_of_block(number: int) -> int:
    """The number of the first event after the block that holds event `number`."""
    return (number | (block_length(number) - 1)) + 1


@formula
def _start_row(row: Array, centre: Array, scatter: Array, key: int, first: int, step: int) -> None:
    # The count stays as it is, since other threads may be reading it.
    for column in range(COUNT + 1 + first, len(row), step):
        row[column] = centre[column]
        if scatter[column]:
            row[column] += scatter[column] * 12**0.5 * (uniform(key, column) - 0.5)


@formula
def start_unseen(
    user: Array, item: Array, weights: Weights, number: int, first: int, step: int
) -> None:
    """Give a row that has not been seen its prior, drawn by event number.

    Only every `step`th column from `first` is written, so that threads can share the work.
    """
    prior = weights.prior
    key = weights.key + (number << 13)
    if user[COUNT] == 0:
        _start_row(user, prior[NEW_USER], prior[USER_SCATTER], key, first, step)
    if item[COUNT] == 0:
        _start_row(item, prior[NEW_ITEM], prior[ITEM_SCATTER], key + (1 << 12), first, step)


@formula
def prediction_of(
    conclude: Formula, lanes: Lanes, weights: Weights, event: Any, note: Array
) -> np.float32:
    if event.user != VOID:
        return conclude(lanes, weights, event, note)
    for column in range(NOTE_WIDTH):
        note[column] = ZERO
    return ZERO


@formula
def stretch(start: int, length: int, part: int, parts: int) -> range:
    """One of `parts` equal stretches of `length` events."""
    return range(start + length * part // parts, start + length * (part + 1) // parts)


@formula
def squared_error(event: Any, prediction: np.float32) -> np.float64:
    error = event.target - prediction
    return np.float64(ZERO if event.user == VOID else error * error)


@formula
def clipped(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    return min(max(value, low), high)


@formula
def worth_rehearsing(weights: Weights, event: Any) -> bool:
    if event.past_user == VOID:
        return False
    return weights.items[np.uint32(event.past_item), COUNT] < weights.prior[RATES, MATURE]
