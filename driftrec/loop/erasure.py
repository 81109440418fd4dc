"""Erasing users from a loop, each with the visitors that were merged into them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, numbers
from driftrec.events.validity import is_id
from driftrec.loop.logins import ELSEWHERE
from driftrec.tables.ids import UNKNOWN, fingerprints, one_way
from driftrec.tables.stored import Stateful

if TYPE_CHECKING:
    from driftrec.loop.prequential import Loop

Tombstone = tuple[int, int]


def erase(loop: "Loop", batch: Batch) -> list[Tombstone]:
    """Apply these erasures, as if one at a time. Returns their tombstones and their visitors'."""
    causes, ids, rows = reach(loop, batch)
    _forget(loop, rows[rows != UNKNOWN])
    loop.logins.erase(ids)
    if loop.prefix:
        loop.prefix.erase_fingerprints(ids)
    times = numbers(batch["timestamp"], 0)[causes]
    tombstones = list(zip(one_way(ids).tolist(), times.tolist(), strict=True))
    loop.tombstones.add(tombstones)
    return tombstones


def reach(loop: "Loop", batch: Batch) -> tuple[Array, Array, Array]:
    """For each id that these erasures take: the index of its erasure, its fingerprint, its row."""
    named = fingerprints(batch["user"])
    others = np.where(is_id(batch["visitor"]), fingerprints(batch["visitor"].fill_null("")), 0)
    rows = loop.users.find(batch["user"])
    if len(loop.logins) or others.any():
        return _with_visitors(loop, named, rows, others)
    return np.arange(len(batch)), named, rows


def erase_again(loop: "Loop", tombstones: list[Tombstone]) -> None:
    """Visitors have tombstones of their own among these."""
    tombstones = loop.tombstones.missing(tombstones)  # or a user who came back would go again
    erased = np.array([digest for digest, _ in tombstones], np.uint64)

    def matches(ids: Array) -> Array:
        return np.isin(one_way(ids), erased)

    _forget(loop, loop.users.search(lambda ids: matches(fingerprints(ids))))
    loop.logins.erase_matching(matches)
    loop.tombstones.add(tombstones)


def is_account(loop: "Loop", rows: Array) -> Array:
    """Whether each has logged in. Such an id is no visitor, whatever a message says."""
    return loop.logins.is_account.take(rows).used


def _forget(loop: "Loop", rows: Array) -> None:
    loop.forget(pc.unique(pa.array(rows)).to_numpy(), rows[:0])  # in order, unlike numpy's
    # Whose these rows were is not kept, so they all go.
    if len(moved := loop.logins.retired_of(np.array([ELSEWHERE]))):
        Stateful.forget(loop, moved, rows[:0])


def _with_visitors(
    loop: "Loop", named: Array, rows: Array, others: Array
) -> tuple[Array, Array, Array]:
    gone: set[int] = set()
    found: list[tuple[int, int, int]] = []
    for index, id_ in enumerate(named.tolist()):
        gone.add(id_)
        found.append((index, id_, rows[index]))
        visitors = [*filter(None, [int(others[index])]), *loop.logins.visitors_of(id_)]
        found += [(index, *each) for each in _followed(loop, visitors, gone)]
    columns = np.array(found, [("cause", int), ("id", np.uint64), ("row", np.int32)])
    return columns["cause"], columns["id"].copy(), columns["row"]


def _followed(loop: "Loop", visitors: list[int], gone: set[int]) -> Iterator[tuple[int, int]]:
    """These visitors with their rows, and then theirs, since an account can be merged too."""
    while visitors:
        rows = loop.users.find_fingerprints(np.array(visitors, np.uint64))
        further = []
        for visitor, row, is_spared in zip(visitors, rows, is_account(loop, rows), strict=True):
            if visitor not in gone and not is_spared:
                gone.add(visitor)
                further += loop.logins.visitors_of(visitor)
                yield visitor, row
        visitors = further
