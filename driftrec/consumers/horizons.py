"""Makes an erasure cover all that Kafka had before it, whatever the events' clocks say.

The loop drops a user's events that are dated up to their erasure. So an event that lies before
the erasure's horizon, and is dated later, is given the erasure's time.

Only the loop knows which visitors an erasure takes with it. So the other users' events keep their
dates, and have that time as `arrived_by`, which the loop holds against its tombstones.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.consumers.merge import Partition, Run
from driftrec.events.batch import Batch, Kind, numbers, with_column
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends
from driftrec.state.root import UNREAD, Horizon, Position

_NO_TIME = np.iinfo(np.int64).max


def _hashed(user: str) -> int:
    """Horizons are saved, and an erased id must not be."""
    return int.from_bytes(hashlib.blake2b(user.encode(), digest_size=8).digest())


def horizon_of(erasures: Batch, ends: Sequence[int]) -> Horizon:
    users = map(_hashed, erasures["user"].to_pylist())
    times = numbers(erasures["timestamp"], 0).tolist()
    return Horizon(tuple(ends), tuple(zip(users, times, strict=True)))


class Horizons:
    """The erasures whose horizons the reader of a topic has yet to pass."""

    def __init__(self, cluster: Cluster, topic: str, saved: Iterable[Horizon]) -> None:
        self._cluster = cluster
        self._topic = topic
        self._pending: dict[Horizon, int] = {}
        """Oldest first, each with the time of its earliest erasure."""
        self._by_user: dict[int, tuple[int, Horizon]] = {}
        self._deadlines: dict[int, tuple[Array, Array]] = {}
        """By partition: the pending ends in order, and the earliest time of any from each on."""
        for horizon in saved:
            self._add(horizon)

    def note(
        self,
        run: Run,
        messages: Sequence[Any],
        partitions: Iterable[Partition],
        topic_ids: Mapping[str, str],
    ) -> None:
        """Take the erasures among messages of the control topic, and apply them to waiting runs."""
        own = [partition for partition in partitions if partition.topic == self._topic]
        is_erasure = numbers(run.batch["kind"], 0) == Kind.ERASE
        rows = np.flatnonzero(is_erasure & np.array(run.batch["user"].is_valid()))
        if not len(rows):
            return
        sources, starts = np.unique(run.counts.cumsum().searchsorted(rows, "right"), True)
        for source, own_rows in zip(sources, np.split(rows, starts[1:]), strict=True):
            ends = Ends.before(self._cluster, self._topic, messages[source])
            if ends and ends.topic_id == topic_ids[self._topic]:
                self._add(horizon_of(run.batch.take(own_rows), ends.offsets))
        for partition in own:
            for waiting in partition.runs:
                self.date_back(waiting, partition.number)

    def date_back(self, run: Run, partition: int) -> None:
        if not self._pending:
            return
        times = numbers(run.batch["timestamp"], _NO_TIME).copy()
        later = np.flatnonzero(times > min(self._pending.values()))
        if not len(later):
            return
        offsets = np.repeat(run.offsets, run.counts)
        arrived_by = self._arrived_by(offsets, partition)
        stamps = pa.array(arrived_by, mask=arrived_by >= times)
        run.batch = with_column(run.batch, "arrived_by", stamps)
        users = run.batch["user"].take(later).fill_null("").dictionary_encode()
        erasures = [self._by_user.get(_hashed(user)) for user in users.dictionary.to_pylist()]
        if not any(erasures):
            return
        bounds = [(each[0], each[1].end(partition)) if each else (0, 0) for each in erasures]
        erased_at, ends = np.array(bounds)[users.indices.to_numpy()].T
        before = offsets[later] < ends
        times[later[before]] = np.minimum(times[later], erased_at)[before]
        run.batch = with_column(run.batch, "timestamp", pa.array(times, mask=times == _NO_TIME))

    def ahead_of(self, positions: Sequence[Position]) -> tuple[Horizon, ...]:
        """Forget those that these positions have passed, and return the rest."""
        read = [(number, at) for number, at in enumerate(positions) if at != UNREAD]
        for horizon in list(self._pending):
            if any(at.offset < horizon.end(number) for number, at in read):
                break
            del self._pending[horizon]
            self._deadlines.clear()
            for user, _ in horizon.erasures:
                if user in self._by_user and self._by_user[user][1] is horizon:
                    del self._by_user[user]
        return tuple(self._pending)

    def _arrived_by(self, offsets: Array, partition: int) -> Array:
        """The time of the earliest erasure that was sent after each of these offsets."""
        if partition not in self._deadlines:
            bounds = sorted((each.end(partition), time) for each, time in self._pending.items())
            ends, times = np.array([*bounds, (_NO_TIME, _NO_TIME)]).T
            self._deadlines[partition] = ends, np.minimum.accumulate(times[::-1])[::-1]
        ends, times = self._deadlines[partition]
        return times[ends.searchsorted(offsets, "right")]

    def _add(self, horizon: Horizon) -> None:
        if horizon in self._pending:  # it is read again after a restart
            return
        self._pending[horizon] = min(time for _, time in horizon.erasures)
        self._deadlines.clear()
        self._by_user |= {user: (time, horizon) for user, time in horizon.erasures}
