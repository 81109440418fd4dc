"""Many small arrays that grow, one for each user or item, packed into one table.

Each is a run of cells whose number is a power of two. A freed run is zeroed and used again.
"""

from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel, signed
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

RUN = np.dtype([("cell", np.uint32), ("slots", np.uint32), ("items", np.uint32)], align=True)
"""Where an owner's run starts, how many slots it has, and how many things were put into it."""

_SIZES = 32


class Runs(NamedTuple):
    """An arena, for kernels."""

    owners: Array
    owners_changed: Array
    slots: Array
    words: Array
    """The same memory as a row of int32 for each cell. In a free run, the first links the next."""
    cells_changed: Array
    free: Array
    """For each size, the first free run's cell plus one. At the end, the cells in use."""
    cell_slots: int


@formula
def start_of(runs: Runs, owner: int) -> int:
    return signed(runs.owners[owner].cell) * runs.cell_slots


@formula
def span(runs: Runs, owner: int) -> slice:
    start = start_of(runs, owner)
    return slice(start, start + signed(runs.owners[owner].slots))


@formula
def touch(runs: Runs, slot: int) -> None:
    runs.cells_changed[slot // runs.cell_slots] = True


@formula
def has_room(runs: Runs, slots: Any) -> bool:
    """Whether the table is long enough for new runs with this many slots in all."""
    return runs.free[_SIZES] * runs.cell_slots + slots <= len(runs.slots)


@formula
def _size_class(runs: Runs, slots: Any) -> int:
    size = 0
    while runs.cell_slots << size < slots:
        size += 1
    return size


@formula
def allocate(runs: Runs, owner: int, slots: Any) -> None:
    """Give `owner` an empty run of at least this many slots. The caller frees the old one."""
    size = _size_class(runs, slots)
    if runs.free[size]:
        cell = runs.free[size] - 1
        runs.free[size] = runs.words[cell, 0]
        runs.words[cell, 0] = 0
    else:
        cell = runs.free[_SIZES]
        runs.free[_SIZES] += 1 << size
    runs.owners[owner].cell = cell
    runs.owners[owner].slots = runs.cell_slots << size
    runs.owners_changed[owner] = True
    for changed in range(cell, cell + (1 << size)):
        runs.cells_changed[changed] = True


@formula
def free(runs: Runs, run: slice) -> None:
    if run.stop > run.start:
        first = run.start // runs.cell_slots
        for cell in range(first, run.stop // runs.cell_slots):
            for word in range(runs.words.shape[1]):
                runs.words[cell, word] = 0
            runs.cells_changed[cell] = True
        size = _size_class(runs, run.stop - run.start)
        runs.words[first, 0] = runs.free[size]
        runs.free[size] = first + 1


@formula
def push(runs: Runs, owner: int, limit: int) -> int:
    """Use the run as a ring of the last `limit` things. Returns the slot for one more.

    The nth thing ever pushed lies at n modulo the run's length.
    """
    run = runs.owners[owner]
    if run.items == run.slots and run.slots < limit:
        old = span(runs, owner)
        allocate(runs, owner, 2 * signed(run.slots))
        for place in range(old.stop - old.start):
            runs.slots[start_of(runs, owner) + place] = runs.slots[old.start + place]
        free(runs, old)
    slot = start_of(runs, owner) + (signed(run.items) & (signed(run.slots) - 1))
    run.items += 1
    runs.owners_changed[owner] = True
    touch(runs, slot)
    return slot


@kernel
def _free_all(runs: Runs, owners: Array) -> None:
    for owner in owners:
        free(runs, span(runs, owner))


class Arena(Stateful):
    """The table of runs. A subclass declares whether users or items own them."""

    owners: Rows = stored("owners")
    cells: Rows = stored("cells")
    _free: Array = stored("free")

    def __init__(self, slot: Any, cell_slots: int) -> None:
        self.owners = Rows(RUN)
        self.cells = Rows(slot, cell_slots)
        self._free = np.zeros(_SIZES + 1, np.int64)

    @property
    def slot_count(self) -> int:
        return self.cells.used.size

    def runs(self) -> Runs:
        """Call `settle` after a kernel that allocates."""
        owners = self.owners
        cells = self.cells.values
        words = cells.view(np.int32)
        return Runs(
            owners.values,
            owners.changed,
            cells.reshape(-1),
            words,
            self.cells.changed,
            self._free,
            cells.shape[1],
        )

    def make_room(self, owners: int, slots: int) -> None:
        """Have this many owners, and room for new runs with this many slots in all."""
        self.owners.grow(owners)
        self.cells.reserve(self.cells.size + slots // self.cells.values.shape[1] + 1)

    def settle(self) -> None:
        self.cells.size = int(self._free[_SIZES])

    def free_runs(self, owners: Array) -> None:
        _free_all(self.runs(), owners[owners < self.owners.size].astype(np.int64))
