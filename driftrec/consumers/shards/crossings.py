"""What one shard's events mean for the others: logins of their visitors, and erasures."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.consumers.shards.ownership import Ownership
from driftrec.events.batch import NO_EVENTS, Batch, Kind, has_visitors, joined, make_batch, numbers
from driftrec.events.validity import find_faults, is_id
from driftrec.loop import erasure
from driftrec.loop.admission import find_logins
from driftrec.loop.prequential import Loop
from driftrec.state.history import has_kind


def runs_of(batch: Batch, loop: Loop) -> Iterator[tuple[Batch, bool]]:
    """The batch in parts, each with whether it has only good erasures, or none."""
    erases = has_kind(loop.meanings.interpret(batch), Kind.ERASE)
    if erases.any():
        erases &= is_id(batch["user"])
    cuts = 1 + np.flatnonzero(erases[1:] != erases[:-1])
    for start, stop in pairwise([0, *cuts.tolist(), len(batch)] if len(batch) else []):
        yield batch[start:stop], bool(erases[start])


def foreign_logins(batch: Batch, loop: Loop, ownership: Ownership) -> Batch:
    """Those whose visitor is another shard's. Of a pair's logins in a row, the last will do."""
    if not has_visitors(batch):
        return NO_EVENTS
    events = loop.meanings.interpret(batch)
    is_crossing = find_logins(batch) & ~ownership.owns(batch["visitor"])
    is_crossing[list(find_faults(events.batch, True, events.passed_over))] = False
    kinds = numbers(events.batch["kind"], 0)
    logins = batch.filter(is_crossing & ((kinds == Kind.RATING) | (kinds == Kind.MERGE)))
    visitors, users = (_codes(logins[name]) for name in ("visitor", "user"))
    order = visitors.argsort(kind="stable")
    earlier, later = order[:-1], order[1:]
    is_needed = numbers(logins["kind"], 0) == Kind.MERGE
    is_needed[order[-1:]] = True
    is_needed[earlier] |= (visitors[earlier] != visitors[later]) | (users[earlier] != users[later])
    return logins.filter(is_needed)


def unapplied(erasures: Batch, loop: Loop, ownership: Ownership) -> Batch:
    """Another shard's user's erasure can come twice: from the control topic, and as a letter."""
    times = numbers(erasures["timestamp"], 0)
    is_known = loop.tombstones.latest_times(erasures["user"]) == times
    is_spent = is_known & ~ownership.owns(erasures["user"]) & ~_are_linked(erasures, loop)
    return erasures.filter(~is_spent)


def passed_on(erasures: Batch, loop: Loop, ownership: Ownership) -> Batch:
    """The erasures of this shard's users among these, and of the accounts that go with them."""
    own = erasures.filter(ownership.owns(erasures["user"]))
    causes, ids, _ = erasure.reach(loop, erasures)
    is_followed = np.diff(causes, prepend=-1) == 0
    found, accounts = loop.logins.accounts_among(ids[is_followed])
    times = erasures["timestamp"].take(causes[is_followed][found])
    followed = _erasures(accounts, times).filter(ownership.owns(accounts))
    return joined([_erasures(own["user"], own["timestamp"], own["visitor"]), followed])


def _are_linked(erasures: Batch, loop: Loop) -> Array:
    """Whether each still has something to take: a letter about a login may have come since."""
    causes, _, _ = erasure.reach(loop, erasures)
    return np.bincount(causes, minlength=len(erasures)) > 1


def _erasures(users: pa.StringArray, times: pa.Array, visitors: pa.Array | None = None) -> Batch:
    kinds = np.full(len(users), Kind.ERASE, np.uint8)
    return make_batch(users, None, None, times, kinds, visitors=visitors)


def _codes(ids: pa.StringArray) -> Array:
    return ids.dictionary_encode().indices.to_numpy()
