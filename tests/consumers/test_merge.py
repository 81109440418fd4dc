"""Partitions become one stream in time order, and their positions say just what has been taken."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from driftrec.consumers.merge import Partition, Run, take_in_time_order
from driftrec.events.batch import make_batch
from driftrec.state.root import Position

PER_MESSAGE = 3


def merged(times_by_partition, random, most_messages=4, least_messages=1, starts=None):
    """Fetches in a random order. Yields each merged event's (partition, index), and positions."""
    starts = starts or [Position(0)] * len(times_by_partition)
    partitions = [Partition("t", number, at, at) for number, at in enumerate(starts)]
    while unfinished := [p for p in partitions if not p.at_end]:
        partition = random.choice(unfinished)
        times = times_by_partition[partition.number]
        first = partition.fetched.offset
        count = random.randint(least_messages, most_messages)
        index = np.arange(len(times))[first * PER_MESSAGE : (first + count) * PER_MESSAGE]
        if len(index):
            names = [str(partition.number)] * len(index), index.astype(str)
            batch = make_batch(*names, np.zeros(len(index)), np.array(times)[index])
            counts = np.bincount(index // PER_MESSAGE - first)
            partition.add(Run(batch, range(first, first + len(counts)), counts))
        partition.at_end = not len(index)
        taken = take_in_time_order(partitions, [p for p in partitions if not p.at_end])
        pairs = zip(taken["user"].to_pylist(), taken["item"].to_pylist(), strict=True)
        yield [(int(a), int(b)) for a, b in pairs], [p.position for p in partitions]


def order_of(*arguments, **options):
    return [event for events, _ in merged(*arguments, **options) for event in events]


_times = st.lists(st.lists(st.integers(0, 99), max_size=30), min_size=1, max_size=4)
_random = st.randoms(use_true_random=True)


@given(_times, _random)
def test_sorted_partitions_merge_into_time_order(times, random):
    times = list(map(sorted, times))
    found = [times[partition][index] for partition, index in order_of(times, random)]
    assert found == sorted(time for own in times for time in own)


@given(_times, _random, st.integers(0, 20))
def test_a_restart_from_any_positions_takes_each_event_once_and_in_its_order(times, random, cut):
    steps = list(merged(times, random))[: cut + 1]
    order = [event for events, _ in steps for event in events]
    order += order_of(times, random, starts=steps[-1][1])
    for number, own in enumerate(times):
        assert [index for partition, index in order if partition == number] == [*range(len(own))]


@given(st.integers(0, 99), st.sampled_from([-(10**14), 0, 10**14]), _random)
def test_one_absurd_time_moves_no_other_event_far(place, absurd, random):
    times = [list(range(1000 + number, 1400, 2)) for number in range(2)]
    times[0][place] = absurd
    order = order_of(times, random, least_messages=4)
    shifts = [abs(rank - 2 * index - number) for rank, (number, index) in enumerate(order)]
    assert sorted(shifts)[-2] <= 4
