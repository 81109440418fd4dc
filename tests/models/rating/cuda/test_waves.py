from itertools import pairwise

import numpy as np
import pytest

from driftrec.models.rating.cuda.waves import ITEM, REHEARSAL, USER, make_waves
from driftrec.models.rating.layout import end_of_block
from driftrec.tables.rows import VOID
from tests.support.learners import LATE, make_events


def listed_tasks(block):
    bits = {name: block[name].view(np.int32).tolist() for name in block.dtype.names}
    return [
        (bits[f"{prefix}user"][n], bits[f"{prefix}item"][n], bits[f"{prefix}target"][n], note)
        for n in range(len(block))
        for prefix, note in (("", n), ("past_", REHEARSAL))
        if bits[f"{prefix}user"][n] != VOID
    ]


@pytest.mark.parametrize("random_seed", range(24))
def test_waves_share_no_row_and_keep_each_rows_order(random_seed):
    random = np.random.default_rng(random_seed)
    users, items, count = (int(2 ** random.uniform(0, 11)) for _ in range(3))
    first = int(random.choice([0, 700, LATE]))
    width = int(random.choice([1, 2, 16]))
    events = make_events(count, users, items, random_seed)
    waves = make_waves(events, first, users, items, width)
    start = 0
    for first_wave, last_wave in pairwise(waves.blocks):
        for begin, end in pairwise(starts := waves.starts[first_wave : last_wave + 1]):
            wave = waves.tasks[begin:end]
            assert 0 < len(set(wave[:, USER])) == len(set(wave[:, ITEM])) == len(wave) <= width
        stop = end_of_block(first + start) - first
        found = list(map(tuple, waves.tasks[starts[0] : starts[-1]].tolist()))
        for side in (USER, ITEM):
            in_order = sorted(listed_tasks(events[start:stop]), key=lambda task: task[side])
            assert sorted(found, key=lambda task: task[side]) == in_order
        start = stop
    assert start >= count


def test_independent_events_fill_their_waves():
    events = make_events(1280)
    events["user"] = events["item"] = np.arange(1280)
    events["past_user"] = VOID
    assert make_waves(events, 2**20, 1280, 1280, 16).blocks.tolist() == list(range(0, 88, 8))


def test_rehearsal_does_not_lengthen_a_users_burst():
    events = make_events(128)
    events["user"] = 0
    events["item"] = np.arange(128)
    events["past_user"] = events["past_item"] = np.arange(128, 256)
    assert make_waves(events, 2**20, 256, 256, 16).blocks.tolist() == [0, 128]
