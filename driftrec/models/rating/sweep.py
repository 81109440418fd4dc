"""The CPU's walk over a run of events, for any learner's `Formulas`."""

import numpy as np

from driftrec.compute.intrinsics import prefetch, with_width
from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import LANES, all_lanes, total
from driftrec.models.rating.layout import (
    NOTE_WIDTH,
    TALLY_PARTS,
    Formula,
    Weights,
    end_of_block,
    prediction_of,
    start_unseen,
    worth_rehearsing,
)
from driftrec.tables.rows import VOID

_LOOK_AHEAD = 8


@formula
def _fetch(rows: Array, row: int) -> None:
    for column in range(0, rows.shape[1], LANES):
        prefetch(rows, row * rows.shape[1] + column)


@formula
def sweep(
    formulas: tuple[Formula, ...],
    width: int,
    weights: Weights,
    users_changed: Array,
    items_changed: Array,
    events: Array,
    first: int,
    notes: Array,
    predictions: Array,
    in_sequence: bool,
) -> None:
    """Predict, then learn, each of `events`, which are numbered from `first`.

    Unless they are `in_sequence`, each is taken as event `first` and the shared terms stay put.
    """
    observe, rehearse, conclude, tally, end_block = formulas
    lanes = all_lanes()
    notes = with_width(notes, NOTE_WIDTH)
    users, items = with_width(weights.users, width), with_width(weights.items, width)
    shared = with_width(weights.shared, LANES)
    prior = with_width(weights.prior, width)
    weights = Weights(users, items, shared, prior, weights.key)
    start = 0
    while start < len(events):
        block_end = end_of_block(first + start) - first
        block = events[start:block_end]
        for index in range(len(block)):
            ahead = events[np.uint64(min(start + index + _LOOK_AHEAD, len(events) - 1))]
            event = block[index]
            if ahead.user != VOID:
                _fetch(users, ahead.user)
                _fetch(items, ahead.item)
            if event.user != VOID:
                user, item = np.uint32(event.user), np.uint32(event.item)
                number = first + (start + index) * in_sequence
                start_unseen(users[user], items[item], weights, number, 0, 1)
                observe(lanes, total, weights, users[user], items[item], event, notes[index])
                users_changed[user] = items_changed[item] = True
            if worth_rehearsing(weights, ahead):
                _fetch(users, ahead.past_user)
                _fetch(items, ahead.past_item)
            if worth_rehearsing(weights, event):
                user, item = np.uint32(event.past_user), np.uint32(event.past_item)
                rehearse(lanes, total, weights, users[user], items[item], event)
                users_changed[user] = items_changed[item] = True
        concluded = predictions[start:block_end]
        for index in range(len(block)):
            concluded[index] = prediction_of(conclude, lanes, weights, block[index], notes[index])
        if in_sequence:
            for part in range(TALLY_PARTS):
                tally(lanes, 0, part, weights, notes[: len(block)])
            if block_end <= len(events):
                end_block(lanes, 0, weights)
        start = block_end
