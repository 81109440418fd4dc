"""The GPU's walk over a run of events, for any learner's `Formulas`.

A block of threads takes one candidate through all the events. Within a wave, each of its warps
does one task. When a block of events ends, a thread concludes each event, and warps share the sums.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from driftrec.compute.jit import Array, formula
from driftrec.compute.lanes import LANES
from driftrec.models.head import COUNT, HEAD, ZERO
from driftrec.models.rating.cuda.shares import Sharing, return_planes, return_share, take_share
from driftrec.models.rating.cuda.warp import meet, prefetch, warp_size, warp_total
from driftrec.models.rating.cuda.waves import ITEM, NOTE, REHEARSAL, SPARE, TARGET, USER
from driftrec.models.rating.events import EVENT
from driftrec.models.rating.layout import (
    BLOCK,
    NOTE_WIDTH,
    OBSERVED,
    PRIOR_ROWS,
    TALLY_PARTS,
    Formula,
    Formulas,
    Weights,
    end_of_block,
    prediction_of,
    squared_error,
    start_unseen,
    stretch,
    worth_rehearsing,
)

SIGNATURE = (
    "void(float32[:, ::1], float32[:, ::1], float32[:, :, ::1], float32[:, :, ::1], int32[::1], "
    "int32[:, ::1], int32[:, ::1], int32[::1], int32[::1], float32[:, ::1], float64[:, ::1], "
    "int64, int64, int64, int64)"
)

_TASKS_AHEAD = SPARE // 4
_SECTOR = 8
"""The floats that a cache fetches at once."""
_PRIOR_ROWS = len(PRIOR_ROWS)
_NOTE_STRIDE = NOTE_WIDTH + 1
"""Odd, so that threads reading one column of neighbouring notes use different banks."""
_USER, _TARGET, _LOW, _HIGH = map((EVENT.names or ()).index, ("user", "target", "low", "high"))


class Design(NamedTuple):
    """What is compiled into a kernel."""

    formulas: Formulas
    planes: int
    shared_rows: int
    span: int
    warps: int


class _Observed(NamedTuple):
    target: np.float32


class _Rehearsed(NamedTuple):
    past_user: np.uint32
    past_item: np.uint32
    past_target: np.float32


class _Concluded(NamedTuple):
    user: np.int32
    target: np.float32
    low: np.float32
    high: np.float32


class _Thread(NamedTuple):
    sharing: Sharing
    weights: Weights
    """With the thread's share of the prior."""
    first_user: int
    first_item: int
    """Where the candidate's own rows begin."""
    user: Array
    item: Array
    note: Array


@formula
def _float(bits: np.int32) -> np.float32:
    return np.int32(bits).view(np.float32)


@formula
def _task(tasks: Array, place: int) -> tuple[Any, ...]:
    task = tasks[np.uint32(place)]
    return task[USER], task[ITEM], task[TARGET], task[NOTE]


@formula
def _event(events: Array, index: int) -> _Concluded:
    event = events[np.uint32(index)]
    return _Concluded(
        event[_USER], _float(event[_TARGET]), _float(event[_LOW]), _float(event[_HIGH])
    )


@formula
def _rows(own: _Thread, task: tuple[Any, ...]) -> tuple[np.uint32, np.uint32]:
    return np.uint32(own.first_user + task[USER]), np.uint32(own.first_item + task[ITEM])


@formula
def _observe(
    observe: Formula, own: _Thread, weights: Weights, task: Any, start: int, notes: Array
) -> None:
    """`start` is the number of the event that has the first of the `notes`."""
    user_row, item_row = _rows(own, task)
    user = weights.users[user_row]
    item = weights.items[item_row]
    index = task[NOTE]
    sharing = own.sharing
    event = _Observed(_float(task[TARGET]))
    take_share(sharing, user, own.user)
    take_share(sharing, item, own.item)
    if own.user[COUNT] == 0 or own.item[COUNT] == 0:
        meet()
        start_unseen(user, item, weights, start + int(index), sharing.lane, warp_size())
        meet()
        take_share(sharing, user, own.user)
        take_share(sharing, item, own.item)
    observe(ZERO, warp_total, own.weights, own.user, own.item, event, own.note)
    meet()  # every thread has read the heads before one of them writes
    return_share(sharing, user, own.user)
    return_share(sharing, item, own.item)
    if sharing.lane == 0:
        for column in range(OBSERVED):
            notes[np.uint32(index), column] = own.note[column]


@formula
def _rehearse(rehearse: Formula, own: _Thread, task: Any, item_factors_only: bool) -> None:
    weights = own.weights
    sharing = own.sharing
    user_row, item_row = _rows(own, task)
    event = _Rehearsed(user_row, item_row, _float(task[TARGET]))
    user, item = weights.users[user_row], weights.items[item_row]
    take_share(sharing, user, own.user)
    take_share(sharing, item, own.item)
    if worth_rehearsing(weights, event):
        rehearse(ZERO, warp_total, weights, own.user, own.item, event)
        if item_factors_only:
            return_planes(sharing, item, own.item, 1)
        else:
            meet()
            return_share(sharing, user, own.user)
            return_share(sharing, item, own.item)


@formula
def _fetch_rows(own: _Thread, task: tuple[Any, ...]) -> None:
    lane, planes, size, span = own.sharing
    user_row, item_row = _rows(own, task)
    for offset in range(0, HEAD + planes * span * warp_size(), _SECTOR * warp_size()):
        column = np.uint32(offset + _SECTOR * lane)
        if column < HEAD + planes * size:
            prefetch(own.weights.users[user_row], column)
            prefetch(own.weights.items[item_row], column)


@formula
def _copy_shared(source: Array, target: Array, thread: int, threads: int) -> None:
    for place in range(thread, len(source) * LANES, threads):
        target[place // LANES, place % LANES] = source[place // LANES, place % LANES]


def make_sweep(design: Design) -> Callable[..., None]:
    """The kernel's source. Every `syncthreads` is under conditions that all threads share."""
    observe, rehearse, conclude, tally, end_block, item_factors_only = design.formulas
    _, planes, shared_rows, span, warps = design
    share_width = HEAD + planes * span

    def sweep(
        users: Array,
        items: Array,
        all_shared: Array,
        priors: Array,
        sizes: Array,
        events: Array,
        tasks: Array,
        starts: Array,
        blocks: Array,
        all_predictions: Array,
        sums: Array,
        key: int,
        first: int,
        counted_from: int,
        counted_to: int,
    ) -> None:
        candidate = cuda.blockIdx.x
        warp = cuda.threadIdx.y
        lane = cuda.threadIdx.x
        thread = warp * warp_size() + lane
        threads = warps * warp_size()
        shared = cuda.shared.array((shared_rows, LANES), np.float32)
        notes = cuda.shared.array((BLOCK, _NOTE_STRIDE), np.float32)
        prior = cuda.local.array((_PRIOR_ROWS, share_width), np.float32)
        user = cuda.local.array(share_width, np.float32)
        item = cuda.local.array(share_width, np.float32)
        note = cuda.local.array(OBSERVED, np.float32)

        # All candidates' rows lie in one table, which makes addresses quicker to find.
        first_user = candidate * (len(users) // cuda.gridDim.x)
        first_item = candidate * (len(items) // cuda.gridDim.x)
        weights = Weights(users, items, shared, priors[candidate], key)
        sharing = Sharing(lane, planes, sizes[candidate], span)
        own_weights = Weights(users, items, shared, prior, key)
        own = _Thread(sharing, own_weights, first_user, first_item, user, item, note)
        predictions = all_predictions[candidate]
        for row in range(_PRIOR_ROWS):
            take_share(sharing, weights.prior[row], prior[row])
        _copy_shared(all_shared[candidate], shared, thread, threads)
        cuda.syncthreads()

        start = 0
        begin = starts[0]
        end = starts[1]
        task = _task(tasks, begin + warp)
        for block in range(len(blocks) - 1):
            for wave in range(blocks[block], blocks[block + 1]):
                # Read now, so that the next wave does not have to wait for them.
                next_end = starts[np.uint32(wave + 2)]
                next_task = _task(tasks, end + warp)
                if begin + warp < end:
                    if task[NOTE] == REHEARSAL:
                        _rehearse(rehearse, own, task, item_factors_only)
                    else:
                        _observe(observe, own, weights, task, first + start, notes)
                # Counted from the last warp, which a narrow wave leaves idle.
                place = begin + (warps - 1 - warp)
                if place < end:
                    _fetch_rows(own, _task(tasks, place + _TASKS_AHEAD))
                    prefetch(tasks[np.uint32(place + 2 * _TASKS_AHEAD)], 0)
                    prefetch(starts, np.uint32(wave + _TASKS_AHEAD))
                begin = end
                end = next_end
                task = next_task
                cuda.syncthreads()

            block_end = end_of_block(first + start) - first
            length = min(block_end, len(predictions)) - start
            for index in range(thread, length, threads):
                event = _event(events, start + index)
                predictions[start + index] = prediction_of(
                    conclude, ZERO, weights, event, notes[index]
                )
            cuda.syncthreads()
            for part in range(warp, TALLY_PARTS, warps):
                for column in range(lane, LANES, warp_size()):
                    tally(ZERO, column, part, weights, notes[:length])
            cuda.syncthreads()
            if block_end <= len(predictions):
                for column in range(thread, LANES, threads):
                    end_block(ZERO, column, weights)
            cuda.syncthreads()
            start = block_end

        _copy_shared(shared, all_shared[candidate], thread, threads)
        for part in range(thread, sums.shape[1], threads):
            squares = 0.0
            counted = counted_to - counted_from
            for index in stretch(counted_from, counted, part, sums.shape[1]):
                squares += squared_error(_event(events, index), predictions[index])
            sums[candidate, part] = squares

    return sweep
