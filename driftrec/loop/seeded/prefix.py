"""Recognises the events that a seed has seen, when a stream brings them again.

They are matched user by user, because a topic with several partitions keeps only that order.
"""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.draws import scramble
from driftrec.compute.jit import Array, formula, kernel
from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch, numbers
from driftrec.loop.seeded.comparison import Comparison
from driftrec.loop.seeded.settings import Origin
from driftrec.tables.ids import fingerprints
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_ENTRY = np.dtype([("mark", np.uint64), ("time", np.int64)])
_SPAN = np.dtype([("start", np.int64), ("next", np.int64), ("stop", np.int64)])
_NO_TIME = np.iinfo(np.int64).min
_NOWHERE = -1
_FOUND = 0
_MOST_TIES = 1024
_MOST_OTHERS = 2**22
"""After this many other events, the rest of the seed's are no longer expected."""


def entries_of(batch: Batch) -> Array:
    """Each event's time, and a hash of its user, item and rating."""
    users, items = (fingerprints(batch[side].fill_null("")) for side in ("user", "item"))
    ratings = (numbers(batch["rating"], np.inf) + 0.0).view(np.uint64)  # -0 is 0
    entries = np.empty(len(batch), _ENTRY)
    entries["mark"] = scramble(scramble(scramble(users) ^ items) ^ ratings)
    entries["time"] = numbers(batch["timestamp"], _NO_TIME)
    return entries


def digest_of(entries: Array) -> str:
    return hashlib.sha256(entries.tobytes()).hexdigest()


class _Expected(NamedTuple):
    spans: Array
    spans_changed: Array
    entries: Array
    entries_changed: Array


@formula
def _search(entries: Array, start: int, stop: int, event: Any) -> int:
    """The event's place among these entries, which are in time order, or `_NOWHERE`."""
    above = stop
    while start < above:
        middle = (start + above) // 2
        if entries[middle].time < event.time:
            start = middle + 1
        else:
            above = middle
    for place in range(start, min(start + _MOST_TIES, stop)):
        if entries[place].time != event.time:
            break
        if entries[place].mark == event.mark:
            return place
    return _NOWHERE


@kernel
def _match(expected: _Expected, owners: Array, events: Array, seen: Array) -> None:
    spans, spans_changed, entries, entries_changed = expected
    for index, owner in enumerate(owners):
        if owner == _NOWHERE or spans[owner].next == spans[owner].stop:
            continue
        span = spans[owner]
        event = events[index]
        place = span.next
        due = entries[span.next]
        timed = due.time != _NO_TIME and event.time != _NO_TIME
        if due.mark != event.mark or (timed and due.time != event.time):
            if not timed:  # only the order could tell a repeat from the same event
                span.next = span.stop
                spans_changed[owner] = True
            place = _search(entries, span.next, span.stop, event)
            if place == _NOWHERE:
                continue
        entries[place].mark = _FOUND
        seen[index] = entries_changed[place] = spans_changed[owner] = True
        while span.next < span.stop and entries[span.next].mark == _FOUND:
            span.next += 1


@dataclass
class _Counts:
    skipped: int = 0
    others: int = 0
    by_order: bool = False
    """Whether the stream has the seed's events without their times, or with other ones."""


class Prefix(Stateful):
    """The events that the seed has seen, kept so that they are not learned twice.

    It holds 16 bytes for each of the seed's events, until they have come or are long overdue.
    """

    _users: Rows = stored("users")
    _spans: Rows = stored("spans")
    _entries: Rows = stored("entries")
    counts: _Counts = stored("counts")
    comparison: Comparison = stored("comparison")

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.counts = _Counts()
        self.comparison = Comparison()
        self._clear()

    @property
    def expected(self) -> int:
        return self._entries.size

    def expect(self, events: Batch) -> None:
        users = fingerprints(events["user"])
        distinct, lengths = np.unique(users, return_counts=True)
        spans = np.empty(len(lengths), _SPAN)
        spans["stop"] = lengths.cumsum()
        spans["start"] = spans["next"] = spans["stop"] - lengths
        self._users = Rows.of(distinct)
        self._spans = Rows.of(spans)
        self._entries = Rows.of(entries_of(events)[users.argsort(kind="stable")])

    def skip(self, batch: Batch, wanted: Array, seen: Array) -> None:
        """Move the seed's events from `wanted` to `seen`. Each is recognised only once."""
        if self.expected:
            seen[wanted] = self._find(batch.filter(wanted))
            wanted &= ~seen

    def _find(self, batch: Batch) -> Array:
        seen = np.zeros(len(batch), np.bool_)
        counts = self.counts
        start = 0
        if len(batch) and not (counts.skipped or counts.others):
            self._begin(batch[:1])
        spans = self._spans
        entries = self._entries
        expected = _Expected(spans.used, spans.changed, entries.used, entries.changed)
        while self.expected and start < len(batch):
            length = _MOST_OTHERS - counts.others  # so that batches make no difference
            part = batch[start : start + length]
            found = seen[start:]
            owners = self._owners(part["user"])
            events = entries_of(part)
            if counts.by_order:
                events["time"] = _NO_TIME
            _match(expected, owners, events, found)
            skipped = int(np.count_nonzero(found))
            if skipped and self.origin.split == "random":
                raise DriftrecError(
                    "This is the source of the seed, whose random split has seen its future. "
                    "Give only later events, or start anew from a search with --split time."
                )
            counts.skipped += skipped
            counts.others += len(part) - skipped
            if counts.others >= _MOST_OTHERS or counts.skipped == self.expected:
                self._clear()
            start += length
        return seen

    def _begin(self, first: Batch) -> None:
        """Unless times agree, the stream has to open with some user's first event in the seed."""
        (owner,) = self._owners(first["user"])
        (event,) = entries_of(first)
        entry = self._entries.values[self._spans.values["start"][owner]]
        if entry["mark"] == event["mark"]:
            self.counts.by_order = bool(entry["time"] != event["time"])
        elif _NO_TIME in (entry["time"], event["time"]):
            self._clear()

    def erase(self, users: pa.StringArray) -> None:
        self.erase_fingerprints(fingerprints(users))

    def erase_fingerprints(self, users: Array) -> None:
        owners = self._places(users)
        owners = owners[owners != _NOWHERE]
        for start, _, stop in self._spans.values[owners].tolist():
            self._entries.put(slice(start, stop), 0)
        self._spans.put(owners, 0)
        if len(owners):  # a fingerprint shows a short id, so it gives way to the one before it
            known = self._users.used
            kept = np.maximum.accumulate(np.where(self._spans.used["stop"] > 0, known, 0))
            self._users.put(np.flatnonzero(kept != known), kept[kept != known])

    def _owners(self, users: pa.StringArray) -> Array:
        return self._places(fingerprints(users))

    def _places(self, wanted: Array) -> Array:
        if not (self.expected and len(wanted)):
            return np.empty(0, int)
        known = self._users.used
        places = known.searchsorted(wanted).clip(max=len(known) - 1)
        return np.where(known[places] == wanted, places, _NOWHERE)

    def _clear(self) -> None:
        self._users = Rows(np.uint64)
        self._spans = Rows(_SPAN)
        self._entries = Rows(_ENTRY)
        self.counts.others = 0
