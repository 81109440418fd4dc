"""The latest events, and the draw of one of them to rehearse beside each new event."""

from typing import Any

import numpy as np

from driftrec.compute.draws import scramble
from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

_LOOK_AHEAD = 48

# Entries whose pairs fall into the same bucket are chained through `back`, newest first.
_ENTRY = np.dtype(
    [("user", np.int32), ("item", np.int32), ("target", np.float32), ("back", np.int32)], align=True
)


@formula
def _bucket(user: int, item: int, buckets: Array) -> np.uint64:
    pair = np.uint64(user) << np.uint64(32) | np.uint64(item)
    return (pair * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(36)) & np.uint64(len(buckets) - 1)


@formula
def _newest_target(entries: Array, buckets: Array, drawn: Any) -> np.float32:
    place = buckets[_bucket(drawn.user, drawn.item, buckets)]
    while entries[place].user != drawn.user or entries[place].item != drawn.item:
        place = entries[place].back
    return entries[place].target


@formula
def _drawn(entries: Array, key: int, number: int) -> np.uint64:
    held = np.uint64(min(number + 1, len(entries)))
    return (scramble(key + number) >> np.uint64(32)) * held >> np.uint64(32)


@kernel
def _draw(
    events: Array, first: int, key: int, entries: Array, buckets: Array, buckets_changed: Array
) -> None:
    for index in range(len(events)):
        event = events[index]
        number = first + index
        ahead = events[min(index + _LOOK_AHEAD, len(events) - 1)]
        prefetch(buckets, _bucket(ahead.user, ahead.item, buckets))
        prefetch(entries, _drawn(entries, key, number + 2 * _LOOK_AHEAD))
        ahead_drawn = entries[_drawn(entries, key, number + _LOOK_AHEAD)]
        prefetch(buckets, _bucket(ahead_drawn.user, ahead_drawn.item, buckets))
        place = np.uint32(number & (len(entries) - 1))
        entry = entries[place]
        entry.user = event.user
        entry.item = event.item
        entry.target = event.target
        if event.user == VOID:
            continue
        bucket = _bucket(event.user, event.item, buckets)
        entry.back = buckets[bucket]
        buckets[bucket] = place
        buckets_changed[bucket] = True
        drawn = entries[_drawn(entries, key, number)]
        if drawn.user != VOID:
            event.past_user, event.past_item = drawn.user, drawn.item
            event.past_target = _newest_target(entries, buckets, drawn)


class History(Stateful):
    """The latest events, from which one is drawn to rehearse beside each new event.

    It holds `size` of them, rounded up to a power of two. A pair's newest rating counts.
    """

    _entries: Rows = stored("entries")
    _buckets: Rows = stored("buckets")

    def __init__(self, size: int, key: int) -> None:
        size = 1 << (size - 1).bit_length()
        self._entries = Rows(_ENTRY, size=size)
        self._buckets = Rows(np.uint32, size=4 * size)
        self._key = key

    def draw(self, events: Array, first: int) -> None:
        """Add `events`, numbered from `first`, and give each a past event to rehearse."""
        buckets = self._buckets
        _draw(events, first, self._key, self._entries.values, buckets.values, buckets.changed)
        self._entries.mark_ring(first, first + len(events))

    def forget(self, users: Array, items: Array) -> None:
        """Void the events of these rows."""
        entries = self._entries.values
        forgotten = np.flatnonzero(
            np.isin(entries["user"], users) | np.isin(entries["item"], items)
        )
        entries["user"][forgotten] = VOID
        entries["item"][forgotten] = VOID
        entries["target"][forgotten] = 0
        self._entries.changed[forgotten] = True
