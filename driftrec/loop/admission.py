"""What becomes of events before they are learned: erased users' are dropped, and logins applied."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, Kind, has_visitors, make_batch, numbers, with_column
from driftrec.events.validity import is_id
from driftrec.loop import erasure
from driftrec.loop.news import News
from driftrec.tables.handover import ADDS, FOLLOWS, INSISTS
from driftrec.tables.ids import UNKNOWN
from driftrec.tuner.tuner import STEP

if TYPE_CHECKING:
    from driftrec.loop.prequential import Loop


class Arrivals(NamedTuple):
    """Consecutive rows of a batch, which are either all merges or all events."""

    first: int
    """The index of the first in its batch."""
    batch: Batch
    is_wanted: Array
    """Whether each is to be learned."""
    is_login: Array
    """Whether each joins two ids. It does so even if its type is passed over."""

    def cut(self, start: int, stop: int) -> "Arrivals":
        part = slice(start, stop)
        return Arrivals(
            self.first + start, self.batch[part], self.is_wanted[part], self.is_login[part]
        )


class Stretch(NamedTuple):
    """Events to learn in one go."""

    places: slice | Array
    """In their batch."""
    batch: Batch
    users: Array | None = None
    """Their rows, if those have been looked up."""
    merge: tuple[int, int] | None = None
    """The rows of a visitor and an account that must be merged first."""


def find_logins(batch: Batch) -> Array:
    """Whether each row has two different ids for its user."""
    if not has_visitors(batch):
        return np.zeros(len(batch), np.bool_)
    differ = np.array(pc.not_equal(batch["user"], batch["visitor"]).fill_null(False))
    return differ & is_id(batch["user"]) & is_id(batch["visitor"])


class Admission:
    """Turns arrivals into stretches. Each must be learned before the next is asked for."""

    def __init__(self, loop: "Loop", news: News) -> None:
        self._loop = loop
        self._news = news

    def stretches(self, arrivals: Arrivals) -> Iterator[Stretch]:
        if not (arrivals.is_login.any() or self._loop.logins.has_waiting):
            erased = self._loop.tombstones.covered(arrivals.batch, arrivals.is_wanted)
            yield self._wanted(arrivals, erased)
            return
        # Rows are freed at the end of a step, so no id may be looked up beyond it.
        wanted_before = np.concatenate([[0], arrivals.is_wanted.cumsum()])
        start = 0
        while start < len(arrivals.batch):
            room = STEP - self._loop.counts.events % STEP
            stop = int(wanted_before.searchsorted(wanted_before[start] + room))
            yield from self._within_step(arrivals.cut(start, stop))
            start = stop

    def _wanted(self, arrivals: Arrivals, erased: Array) -> Stretch:
        first, batch, is_wanted, _ = arrivals
        if len(erased):
            self._loop.counts.erased_events += int(np.count_nonzero(is_wanted[erased]))
            is_wanted[erased] = False
        if is_wanted.all():
            return Stretch(slice(first, first + len(batch)), batch)
        return Stretch(first + np.flatnonzero(is_wanted), batch.filter(is_wanted))

    def _within_step(self, given: Arrivals) -> Iterator[Stretch]:
        arrivals = self._redirected(given)
        _, batch, is_wanted, is_login = arrivals
        tombstones = self._loop.tombstones
        erased = tombstones.covered(batch, is_wanted | is_login)
        is_login[tombstones.covered(batch, is_login, "visitor")] = False
        exposing = erased[is_login[erased]]
        if not len(exposing):
            yield from self._logged_in(arrivals, self._wanted(arrivals, erased))
        elif len(batch) == 1:
            self._erase_visitor(batch)
            yield self._wanted(arrivals, erased)
        else:
            # An erased account's login shows whose the visitor was, and that changes what follows.
            visitors = batch["visitor"].take(exposing).dictionary_encode().indices
            firsts = exposing[np.unique(visitors.to_numpy(), return_index=True)[1]]
            ends = np.unique([0, *firsts, *(firsts + 1), len(batch)]).tolist()
            for start, stop in pairwise(ends):
                yield from self._within_step(given.cut(start, stop))

    def _erase_visitor(self, login: Batch) -> None:
        loop = self._loop
        is_merge = login["kind"][0].as_py() == Kind.MERGE
        if is_merge or not erasure.is_account(loop, loop.users.find(login["visitor"])).any():
            times = loop.tombstones.latest_times(login["user"])
            self._news.erasures += erasure.erase(
                loop, make_batch(login["visitor"], None, None, times)
            )

    def _redirected(self, arrivals: Arrivals) -> Arrivals:
        """With the account as the user of each event that a merge has been waiting for."""
        if not self._loop.logins.has_waiting:
            return arrivals
        batch = arrivals.batch
        is_anonymous = arrivals.is_wanted & np.array(batch["visitor"].is_null())
        indices, accounts = self._loop.logins.awaited(batch, is_anonymous)
        if not len(indices):
            return arrivals
        is_awaited = np.zeros(len(batch), np.bool_)
        is_awaited[indices] = True
        users = pc.replace_with_mask(batch["user"], pa.array(is_awaited), accounts)
        return arrivals._replace(batch=with_column(batch, "user", users))

    def _logged_in(self, arrivals: Arrivals, wanted: Stretch) -> Iterator[Stretch]:
        """Only a merge of two histories interrupts learning. Other logins just change ids."""
        first, batch, is_wanted, is_login = arrivals
        if not is_login.any():
            yield wanted
            return
        loop = self._loop
        is_merge = numbers(batch["kind"], 0) == Kind.MERGE
        roles = (ADDS * is_wanted + FOLLOWS * is_login + INSISTS * is_merge).astype(np.uint8)
        rows, ended = loop.users.add_with_handovers(
            batch["user"], batch["visitor"], roles, loop.logins.is_account
        )
        may_wait = (is_merge & (ended == UNKNOWN))[is_login]
        loop.logins.link(batch if is_login.all() else batch.filter(is_login), may_wait)

        indices = np.flatnonzero(is_wanted)
        users = rows[indices]
        joins = np.flatnonzero((ended != UNKNOWN) & (ended != rows))
        merges = [None, *zip(ended[joins].tolist(), rows[joins].tolist(), strict=True)]
        ends = [0, *indices.searchsorted(joins).tolist(), len(indices)]
        for merge, (start, stop) in zip(merges, pairwise(ends), strict=True):
            part = slice(start, stop)
            yield Stretch(first + indices[part], wanted.batch[part], users[part], merge)
