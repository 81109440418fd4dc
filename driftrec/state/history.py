"""What a state keeps of the files that it learned before its topic."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.events.batch import Batch, Kind, numbers, with_column
from driftrec.events.meaning import Interpreted, Meanings
from driftrec.loop.admission import find_logins
from driftrec.loop.logins import Logins
from driftrec.loop.seeded.prefix import entries_of
from driftrec.tables.ids import fingerprints
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

TRACE = np.dtype([("user", np.uint64), ("mark", np.uint64), ("time", np.int64)])
"""What is kept of an event: its user's fingerprint, a hash of user, item and rating, and a time."""

_LAST_MARK = np.uint64(2**64 - 1)
_NEVER = 2**63 - 1
_NOWHERE = -1
_MOST_LATER = 2**20
"""After this many events that are later than the files, the rest are no longer expected."""


def traces_of(batch: Batch) -> Array:
    """Of interpreted events. A file may hold ratings as float32, so that is all that counts."""
    with np.errstate(over="ignore"):
        ratings = numbers(batch["rating"], np.inf).astype(np.float32)
    entries = entries_of(with_column(batch, "rating", ratings.astype(np.float64)))
    traces = np.empty(len(batch), TRACE)
    traces["user"] = fingerprints(batch["user"].fill_null(""))
    traces["mark"] = entries["mark"]
    traces["time"] = entries["time"]
    return traces


def has_kind(events: Interpreted, kind: Kind) -> Array:
    """Whether the loop will take each event as one of this kind."""
    return (numbers(events.batch["kind"], 0) == kind) & ~events.passed_over


def is_learned(events: Interpreted) -> Array:
    """Whether each is an event, or a login that is passed over and still merges."""
    is_login = find_logins(events.batch) & (numbers(events.batch["kind"], 0) == Kind.RATING)
    return has_kind(events, Kind.RATING) | is_login


class _Expected(NamedTuple):
    traces: Array
    traces_changed: Array
    is_found: Array
    is_found_changed: Array
    tick: int
    slack: int


@formula
def _first_from(traces: Array, user: Any, mark: Any, time: int) -> int:
    low = 0
    high = len(traces)
    while low < high:
        middle = (low + high) // 2
        trace = traces[middle]
        if (trace.user, trace.mark, trace.time) < (user, mark, time):
            low = middle + 1
        else:
            high = middle
    return low


@formula
def _find(expected: _Expected, event: Any, slack: int) -> int:
    """The first trace of the same event in the same tick, give or take `slack`, that is left."""
    traces = expected.traces
    tick = event.time - event.time % expected.tick
    for place in range(_first_from(traces, event.user, event.mark, tick - slack), len(traces)):
        trace = traces[place]
        if trace.mark != event.mark or trace.time >= tick + expected.tick + slack:
            break
        if not expected.is_found[place]:
            return place
    return _NOWHERE


@formula
def _wipe_user(expected: _Expected, user: Any) -> None:
    """A fingerprint shows a short id, so it gives way to the one before it. The order stays."""
    traces = expected.traces
    first = _first_from(traces, user, np.uint64(0), -_NEVER)
    for place in range(first, len(traces)):
        trace = traces[place]
        if trace.user != user:
            break
        trace.user = traces[first - 1].user if first else np.uint64(0)
        trace.mark = _LAST_MARK if first else np.uint64(0)
        trace.time = _NEVER
        expected.traces_changed[place] = True


@kernel
def _wipe_users(expected: _Expected, users: Array) -> None:
    for user in users:
        _wipe_user(expected, user)


@kernel
def _match(expected: _Expected, events: Array, asked: Array, known: Array) -> None:
    for index, event in enumerate(events):
        if asked[index]:
            place = _find(expected, event, 0)
            if place == _NOWHERE and expected.slack:
                place = _find(expected, event, expected.slack)
            if place != _NOWHERE:
                known[index] = expected.is_found[place] = expected.is_found_changed[place] = True


@dataclass
class Matching:
    """How the topic's events are compared with the files', in milliseconds, and the tally."""

    end: int = 0
    """Where the files' last tick ends."""
    tick: int = 1
    """The resolution of the files' times."""
    slack: int = 0
    """How far the topic's clock may be from theirs."""
    skipped: int = 0
    added: int = 0
    """Events of the files' time that only the topic had."""
    later: int = 0


class Overlap(Stateful):
    """The files' last events, kept so that they are not learned again from the topic.

    Each stands for one event of the topic, so equal events are learned as often as the source that
    has more of them has them. It holds 25 bytes for each, until they have come or are overdue.
    """

    _traces: Rows = stored("traces")
    _is_found: Rows = stored("found")
    matching: Matching = stored("matching")

    def __init__(self) -> None:
        self.matching = Matching()
        self._hold(np.empty(0, TRACE))

    def __len__(self) -> int:
        return self._traces.size

    def expect(self, traces: Array, matching: Matching) -> None:
        self.matching = matching
        self._hold(traces[np.lexsort([traces[field] for field in ("time", "mark", "user")])])

    def unknown_parts(self, batch: Batch, meanings: Meanings, logins: Logins) -> Iterator[Batch]:
        """What is new in the batch. Each part must be learned before the next is asked for.

        An erasure makes the events of its user, and of their visitors, new again.
        """
        if not len(self):
            yield batch
            return
        erases = has_kind(meanings.interpret(batch), Kind.ERASE)
        cuts = 1 + np.flatnonzero(erases[1:] != erases[:-1])
        for start, stop in pairwise([0, *cuts.tolist(), len(batch)]):
            part = batch[start:stop]
            if erases[start]:
                users = fingerprints(part["user"].fill_null("")).tolist()
                visitors = [visitor for user in users for visitor in logins.visitors_of(user)]
                _wipe_users(self._expected(), np.array(users + visitors, np.uint64))
            yield self.unknown(part, meanings)

    def unknown(self, batch: Batch, meanings: Meanings) -> Batch:
        """Without the events that the files had."""
        if not len(self) or not len(batch):
            return batch
        matching = self.matching
        events = meanings.interpret(batch)
        traces = traces_of(events.batch)
        is_event = is_learned(events) & (traces["time"] > -_NEVER)
        is_later = is_event & (traces["time"] >= matching.end + matching.slack)
        # Counted event by event, so that batches make no difference.
        is_due = matching.later + is_later.cumsum() - is_later < _MOST_LATER
        asked = is_event & is_due & ~is_later
        known = np.zeros(len(batch), np.bool_)
        _match(self._expected(), traces, asked, known)
        skipped = matching.skipped + known.cumsum()
        is_due &= skipped - known < len(self)
        matching.skipped = int(skipped[-1])
        matching.added += int(np.count_nonzero(asked & is_due & ~known))
        matching.later += int(np.count_nonzero(is_later & is_due))
        if matching.later == _MOST_LATER or matching.skipped == len(self):
            self._hold(traces[:0])
        return batch.filter(~known)

    def _hold(self, traces: Array) -> None:
        self._traces = Rows.of(traces)
        self._is_found = Rows(np.bool_, size=len(traces))

    def _expected(self) -> _Expected:
        return _Expected(
            self._traces.used,
            self._traces.changed,
            self._is_found.used,
            self._is_found.changed,
            self.matching.tick,
            self.matching.slack,
        )


@dataclass
class Progress:
    """How far the files have been learned."""

    has_begun: bool = False
    is_done: bool = False
    events: int = 0
    digest: str = ""
    """Of those events, while a restart may have to go on after them."""


class History(Stateful):
    """The part that files have had in a state. It is empty if the state began with its topic."""

    progress: Progress = stored("progress")
    overlap: Overlap = stored("overlap")

    def __init__(self) -> None:
        self.progress = Progress()
        self.overlap = Overlap()
