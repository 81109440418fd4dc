"""What is kept of logins: which visitor ids each account has had, so that they go with it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.events.batch import Batch, numbers
from driftrec.loop.waiting import WaitingMerges
from driftrec.models.events import NO_TIME
from driftrec.models.ranking import arena
from driftrec.models.ranking.arena import Arena, Runs
from driftrec.tables.ids import UNKNOWN, IdTable, fingerprints
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

KEPT_VISITORS = 256
"""Of each account."""
ELSEWHERE = -2
"""In place of an account's row: another shard has it."""
_CELL = 2
_SPARE_SLOTS = 64 * KEPT_VISITORS
_SWEPT_ACCOUNTS = 65_536

_RETIRED = np.dtype([("row", np.int32), ("account", np.int32)])


@formula
def _has_had(rings: Runs, account: int, visitor: np.uint64) -> bool:
    ring = rings.slots[arena.span(rings, account)]
    pushed = signed(rings.owners[account].items)
    for back in range(min(pushed, len(ring))):
        if ring[(pushed - 1 - back) & (len(ring) - 1)] == visitor:
            return True
    return False


@kernel
def _link(rings: Runs, accounts: Array, visitors: Array, is_new: Array, start: int) -> int:
    """Goes on from `start` until room runs out. Returns where it ended."""
    for index in range(start, len(accounts)):
        if not _has_had(rings, accounts[index], visitors[index]):
            if not arena.has_room(rings, KEPT_VISITORS):
                return index
            rings.slots[arena.push(rings, accounts[index], KEPT_VISITORS)] = visitors[index]
            is_new[index] = True
    return len(accounts)


@dataclass
class _Progress:
    next_swept: int = 0
    repeated: int = 0


class Logins(Stateful):
    """The fingerprints of each account's latest visitor ids, and the rows that merges have left.

    Accounts have a table of their own here, since one may log in before it has a user's row.
    """

    is_account: Rows = stored("is_account", per="user")
    _accounts: IdTable = stored("accounts")
    _last_times: Rows = stored("last_times")
    _visitors: Arena = stored("visitors")
    _waiting: WaitingMerges = stored("waiting")
    _retired: Rows = stored("retired")
    _progress: _Progress = stored("progress")

    def __init__(self) -> None:
        self.is_account = Rows(np.bool_)
        self._accounts = IdTable()
        self._last_times = Rows(np.int64)
        self._visitors = Arena(np.uint64, _CELL)
        self._waiting = WaitingMerges()
        self._retired = Rows(_RETIRED)
        self._progress = _Progress()

    def __len__(self) -> int:
        return len(self._accounts)

    @property
    def retired(self) -> Array:
        """The rows of merged visitors, which learners may still name."""
        return self._retired.used["row"]

    @property
    def has_waiting(self) -> bool:
        return len(self._waiting) > 0

    @property
    def repeated(self) -> int:
        """How many of the loop's events were counted before, as when they left another shard."""
        return self._progress.repeated

    def count_repeated(self, events: int) -> None:
        self._progress.repeated += events

    def link(self, logins: Batch, may_wait: Array) -> None:
        """Note that each visitor is its user. A new pair that `may_wait` awaits its events."""
        accounts = self._accounts.add(logins["user"])
        visitors = fingerprints(logins["visitor"])
        times = numbers(logins["timestamp"], NO_TIME)
        self._last_times.grow(self._accounts.row_count)
        self._last_times.put(accounts, times)
        is_new = np.zeros(len(logins), np.bool_)
        done = 0
        while done < len(logins):
            self._visitors.make_room(self._accounts.row_count, _SPARE_SLOTS)
            done = _link(self._visitors.runs(), accounts, visitors, is_new, done)
            self._visitors.settle()
        waits = np.flatnonzero(may_wait & is_new & (times != NO_TIME))
        self._waiting.add(visitors[waits], times[waits], accounts[waits])

    def awaited(self, batch: Batch, among: Array) -> tuple[Array, pa.StringArray]:
        """The indices of the events that a merge has been waiting for, and their accounts."""
        indices, accounts = self._waiting.match(batch, among)
        return indices, self._accounts.text(accounts)

    def visitors_of(self, account: int) -> list[int]:
        """Those of the account with this fingerprint, as fingerprints."""
        (row,) = self._accounts.find_fingerprints(np.array([account], np.uint64))
        if row == UNKNOWN:
            return []
        ring = self._visitors.cells.values.reshape(-1)
        cell, slots, _ = self._visitors.owners.values.item(row)
        return list(filter(None, ring[cell * _CELL : cell * _CELL + slots].tolist()))

    def accounts_among(self, ids: Array) -> tuple[Array, pa.StringArray]:
        """The indices of those of these fingerprints that are accounts', and the accounts' ids."""
        rows = self._accounts.find_fingerprints(ids)
        indices = np.flatnonzero(rows != UNKNOWN)
        return indices, self._accounts.text(rows[indices])

    def erase(self, ids: Array) -> None:
        """Wipe the ids with these fingerprints, as accounts and as visitors."""
        if len(self):
            rows = self._accounts.find_fingerprints(ids)
            self._drop_accounts(pc.unique(rows[rows != UNKNOWN]).to_numpy())
            self._drop_visitors(lambda held: np.array(pc.is_in(held, pa.array(ids))))

    def erase_matching(self, matches: Callable[[Array], Array]) -> None:
        """As `erase`, for the fingerprints that `matches` marks among all."""
        if len(self):
            self._drop_accounts(self._accounts.search(lambda ids: matches(fingerprints(ids))))
            self._drop_visitors(matches)

    def expire(self, users: IdTable, idle_before: float) -> None:
        """Drop accounts that last logged in before then and are no users. It looks at a few."""
        start = self._progress.next_swept
        stop = start + _SWEPT_ACCOUNTS
        self._progress.next_swept = stop if stop < self._last_times.size else 0
        rows = start + np.flatnonzero(self._last_times.used[start:stop] < idle_before)
        rows = rows[self._accounts.in_use(rows)]
        self._drop_accounts(rows[users.find(self._accounts.text(rows)) == UNKNOWN])

    def retire(self, visitor: int, account: int) -> None:
        """The visitor's row now belongs to the account's, and so do those that belonged to it."""
        retired = self._retired
        if self.is_account.size > visitor and self.is_account.values[visitor]:
            heirs = np.flatnonzero(retired.used["account"] == visitor)
            retired.values["account"][heirs] = account
            retired.changed[heirs] = True
        retired.append(np.array([(visitor, account)], _RETIRED))

    def retired_of(self, users: Array) -> Array:
        return self.retired[np.isin(self._retired.used["account"], users)]

    def keep_retired(self, is_kept: Array) -> None:
        if not is_kept.all():
            self._retired = Rows.of(self._retired.used[is_kept])

    def forget(self, users: Array, items: Array) -> None:
        super().forget(users, items)
        orphans = np.flatnonzero(np.isin(self._retired.used["account"], users))
        self._retired.values["account"][orphans] = VOID
        self._retired.changed[orphans] = True

    def _drop_accounts(self, rows: Array) -> None:
        if len(rows):
            self._visitors.free_runs(rows)
            self._visitors.owners.put(rows, 0)
            self._last_times.put(rows, 0)
            self._waiting.drop_accounts(rows)
            self._accounts.release(rows)

    def _drop_visitors(self, matches: Callable[[Array], Array]) -> None:
        """Another account on the same device has them too, so this reads every ring."""
        cells = self._visitors.cells
        held = cells.used.reshape(-1)
        gone = np.flatnonzero(matches(held))
        held[gone] = 0
        cells.changed[gone // _CELL] = True
        self._waiting.drop_visitors(matches)
