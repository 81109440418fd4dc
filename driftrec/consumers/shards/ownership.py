"""Which events are a shard's own."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, Kind, numbers, with_column
from driftrec.events.meaning import Interpreted
from driftrec.loop.admission import find_logins
from driftrec.tables.partitioning import homes_of

# Kinds that only a shard's reader gives.
_UNKNOWN = 253
LETTER = 254
"""It comes from another shard."""
_FOREIGN = 255
"""It only holds its place in a partition, and is dropped after the merge."""


class Sorted(NamedTuple):
    """For each of some events, which shards it concerns."""

    is_kept: Array
    is_stray: Array
    """Whether another shard must read it too."""


class Ownership(NamedTuple):
    """A shard's number, and how many there are."""

    number: int
    shards: int

    def owns(self, users: pa.StringArray) -> Array:
        return homes_of(users, self.shards) == self.number

    def is_home_of(self, partition: int) -> bool:
        return partition % self.shards == self.number

    def sort(self, events: Interpreted, faults: Iterable[int], is_home: bool) -> Sorted:
        """Only the shard that `is_home` to their partition counts those that teach nothing.

        Every shard keeps erasures and writes about items. But an erasure is no stray in its user's
        shard, which passes it on.
        """
        batch = events.batch
        kinds = numbers(batch["kind"], 0)
        is_skipped = events.passed_over & ~find_logins(batch)
        is_skipped[list(faults)] = True
        is_personal = (kinds == Kind.RATING) | (kinds == Kind.MERGE)
        is_own = self.owns(batch["user"]) & (is_personal | (kinds == Kind.ERASE))
        return Sorted(np.where(is_skipped, is_home, is_own | ~is_personal), ~is_skipped & ~is_own)


def mark_foreign(batch: Batch, is_kept: Array) -> Batch:
    """Any unknown kind stays unknown, and so is rejected."""
    kinds = numbers(batch["kind"], _UNKNOWN).clip(max=_UNKNOWN)
    return with_column(batch, "kind", np.where(is_kept, kinds, np.uint8(_FOREIGN)))


def without_foreign(batch: Batch) -> Batch:
    is_kept = numbers(batch["kind"], 0) != _FOREIGN
    return batch if is_kept.all() else batch.filter(is_kept)
