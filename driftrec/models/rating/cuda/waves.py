"""Orders the work of a run of events into waves, whose tasks share no row.

Each row's tasks keep their order, so the waves compute what one thread would, event by event.
"""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.rating.layout import BLOCK, end_of_block
from driftrec.tables.rows import VOID

TASK_COLUMNS = USER, ITEM, TARGET, NOTE = range(4)
"""`TARGET` holds a float's bits, and `NOTE` the event's place in its block, or `REHEARSAL`."""
REHEARSAL = -1

SPARE = 128
"""Entries past the end of `tasks` and `starts`, so that a kernel can read ahead without a test."""


class Waves(NamedTuple):
    """The tasks of a run of events, in groups that can be done at the same time."""

    tasks: Array
    """Wave after wave."""
    starts: Array
    """The first task of each wave."""
    blocks: Array
    """The first wave of each block, and then the number of waves."""

    @property
    def real_tasks(self) -> Array:
        return self.tasks[:-SPARE]


@formula
def _list_tasks(block: Array, listed: Array) -> int:
    count = 0
    for index in range(len(block)):
        event = block[index]
        for user, item, target, note in (
            (event.user, event.item, event.target, index),
            (event.past_user, event.past_item, event.past_target, REHEARSAL),
        ):
            if user != VOID:
                listed[count, USER] = user
                listed[count, ITEM] = item
                listed[count, NOTE] = note
                listed[count, TARGET] = np.float32(target).view(np.int32)
                count += 1
    return count


@kernel
def _fill(
    waves: Waves,
    events: Array,
    first: int,
    width: int,
    users_free: Array,
    items_free: Array,
    listed: Array,
    wave_of: Array,
    place_of: Array,
) -> tuple[int, int]:
    """Put each task in the first wave that has room once its rows are free. Counts the result."""
    starts = waves.starts
    start = 0
    block = 0
    wave_count = 0
    while start < len(events):
        end = end_of_block(first + start) - first
        count = _list_tasks(events[start:end], listed)
        first_wave = with_room = wave_count
        sizes = starts[1:]  # until they are summed
        for task in range(count):
            user, item = np.uint32(listed[task, USER]), np.uint32(listed[task, ITEM])
            wave = max(with_room, users_free[user], items_free[item])
            while sizes[wave] == width:
                wave += 1
            wave_of[task] = wave
            place_of[task] = sizes[wave]
            sizes[wave] += 1
            users_free[user] = items_free[item] = wave + 1
            wave_count = max(wave_count, wave + 1)
            with_room += sizes[with_room] == width
        for wave in range(first_wave, wave_count):
            starts[wave + 1] += starts[wave]
        for task in range(count):
            for column in range(listed.shape[1]):
                waves.tasks[starts[wave_of[task]] + place_of[task], column] = listed[task, column]
        start = end
        block += 1
        waves.blocks[block] = wave_count
    return wave_count, block


def make_waves(events: Array, first: int, users: int, items: int, width: int) -> Waves:
    """Waves of at most `width` tasks, for tables of `users` and `items` rows."""
    most = 2 * len(events) + 1 + SPARE
    waves = Waves(
        np.zeros((most, len(TASK_COLUMNS)), np.int32),
        np.zeros(most, np.int32),
        np.zeros(len(events) + 1, np.int32),
    )
    wave_count, block_count = _fill(
        waves,
        events,
        first,
        width,
        users_free=np.zeros(users, np.int32),
        items_free=np.zeros(items, np.int32),
        listed=np.empty((2 * BLOCK, len(TASK_COLUMNS)), np.int32),
        wave_of=np.empty(2 * BLOCK, np.int32),
        place_of=np.empty(2 * BLOCK, np.int32),
    )
    return Waves(
        waves.tasks[: waves.starts[wave_count] + SPARE],
        waves.starts[: wave_count + 1 + SPARE],
        waves.blocks[: block_count + 1],
    )
