"""Finds the events that were delivered twice. They are learned, but would flatter the scores."""

import math

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.events import NO_TIME, Events
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_LOOK_AHEAD = 96
_BUCKET_BITS = 16
_PLACE_SHIFT = np.uint64(64 - _BUCKET_BITS)
# A fingerprint has a hash of the event in its upper half. The lower half is the user's row plus
# one, by which an erasure finds it. 0 is none.
_USER = np.uint64(2**32 - 1)
_BUCKET = np.dtype([("newer", np.uint64), ("older", np.uint64)], align=True)
_PREVIOUS = np.dtype([("timeless", np.uint64), ("time", np.int64)], align=True)
_NO_RATING = np.uint64(2**64 - 1)


@formula
def _hashed(bits: np.uint64, more: np.uint64) -> np.uint64:
    bits = (bits ^ more) * np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(32))


@formula
def _fingerprint(bits: np.uint64, user: int) -> np.uint64:
    return bits << np.uint64(32) | np.uint64(user + 1)


@kernel
def _hash(
    users: Array,
    items: Array,
    ratings: Array,
    actions: Array,
    times: Array,
    timeless: Array,
    timed: Array,
) -> None:
    """Fill in each event's fingerprint without its time, and its hash with it."""
    rating_bits = ratings.view(np.uint64)
    for index in range(len(timed)):
        user = users[index]
        bits = _hashed(np.uint64(user) << np.uint64(32), np.uint64(items[index]))
        rating = _NO_RATING if math.isnan(ratings[index]) else rating_bits[index]
        bits = _hashed(bits + np.uint64(actions[index]), rating)
        timeless[index] = _fingerprint(bits, user)
        timed[index] = _hashed(bits, np.uint64(times[index]))


@kernel
def _find(
    users: Array,
    ratings: Array,
    times: Array,
    timeless: Array,
    timed: Array,
    buckets: Array,
    changed: Array,
    previous: Array,
    is_duplicate: Array,
) -> None:
    previous_timeless = previous[0].timeless
    previous_time = previous[0].time
    for index in range(len(users)):
        prefetch(buckets, timed[min(index + _LOOK_AHEAD, len(users) - 1)] >> _PLACE_SHIFT)
        time = times[index]
        is_rated = not math.isnan(ratings[index])
        fingerprint = _fingerprint(timed[index], users[index])
        place = timed[index] >> _PLACE_SHIFT
        bucket = buckets[place]
        is_held = (bucket.newer == fingerprint) | (bucket.older == fingerprint)
        is_duplicate[index] = is_held | (is_rated & (timeless[index] == previous_timeless))
        if time != NO_TIME and (is_rated or time != previous_time) and not is_held:
            bucket.older = bucket.newer
            bucket.newer = fingerprint
            changed[place] = True
        previous_timeless = timeless[index]
        previous_time = time
    previous[0].timeless = previous_timeless
    previous[0].time = previous_time


class Duplicates(Stateful):
    """A table of fingerprints of recent events, in which a second copy finds the first.

    Only the time tells a copy from a real repeat, so an event without one is not kept. Nor is an
    unrated event that shares the time of the one before it, as in a basket or a batch of messages.

    A rating is also a duplicate if it equals the event just before it in all but its time, since
    Kafka stamps a resent message anew.
    """

    _buckets: Rows = stored("buckets")
    _previous: Array = stored("previous")

    def __init__(self) -> None:
        self._buckets = Rows(_BUCKET, size=2**_BUCKET_BITS)
        self._previous = np.array([(0, NO_TIME)], _PREVIOUS)

    def mark(self, events: Events) -> None:
        """Fill in `events.is_duplicate`."""
        timeless, timed = np.empty((2, len(events.users)), np.uint64)
        _hash(
            events.users,
            events.items,
            events.ratings,
            events.actions,
            events.times,
            timeless,
            timed,
        )
        _find(
            events.users,
            events.ratings,
            events.times,
            timeless,
            timed,
            self._buckets.values,
            self._buckets.changed,
            self._previous,
            events.is_duplicate,
        )

    def forget(self, users: Array, items: Array) -> None:
        """An item expires long after its events, whose times no new event has."""
        fingerprints = self._buckets.values.view(np.uint64)
        forgotten = np.flatnonzero(_belong_to(fingerprints, users))
        fingerprints[forgotten] = 0
        self._buckets.changed[forgotten // 2] = True
        self._previous[_belong_to(self._previous["timeless"], users)] = 0, NO_TIME


def _belong_to(fingerprints: Array, users: Array) -> Array:
    return np.isin(fingerprints.astype(np.uint32), (users + 1).astype(np.uint32))
