"""Turns each event into an example: what the user had just chosen, and what they passed over."""

from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import scramble
from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula
from driftrec.models.ranking import seen
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

CONTEXT = 16
NEGATIVES = 47

EXAMPLE = np.dtype(
    [
        ("user", np.int32),  # VOID unless the event counts
        ("fading", np.float32),  # the share of the pool that this event replaces
        ("context", np.int32, CONTEXT),  # newest first
        ("items", np.int32, 1 + NEGATIVES),  # the chosen one first, and any VOID last
    ]
)

BLOCK = 256
"""The embedding learns this many examples at a time, so that it can fetch their rows ahead."""

_LEAST_POOL, _MOST_POOL = 2**15, 2**20
_POOLED, _ITEM_ROWS, _WAITING = range(3)


class ExampleTables(NamedTuple):
    """`Examples`, for kernels."""

    block: Array
    block_changed: Array
    pool: Array
    pool_changed: Array
    counters: Array
    key: int


def end_of_block(number: int) -> int:
    """The number after the block that holds event `number`. The first blocks are short."""
    length = min(1 << max(number.bit_length() - 9, 0), BLOCK)
    return (number | (length - 1)) + 1


@formula
def _draw_negatives(items: Array, pool: Array, passed: Array, key: int) -> None:
    """Fill `items[1:]` from the pool, leaving out the chosen item and the set `passed`."""
    bits = np.uint64(0)
    kept = 1
    if len(pool):
        for place in range(1, len(items)):
            bits = scramble(key + place) if place % 2 else bits << np.uint64(32)
            items[place] = pool[(bits >> np.uint64(32)) * np.uint64(len(pool)) >> np.uint64(32)]
            prefetch(passed, seen.home(passed, items[place]))
        for place in range(1, len(items)):
            negative = items[kept] = items[place]
            kept += (negative != VOID) & (negative != items[0]) & (not seen.holds(passed, negative))
    items[kept:] = VOID


@formula
def add_void(tables: ExampleTables, item: int) -> Any:
    """Every event has a place in the block. Returns this one's."""
    counters = tables.counters
    counters[_ITEM_ROWS] = max(counters[_ITEM_ROWS], item + 1)
    example = tables.block[counters[_WAITING]]
    tables.block_changed[counters[_WAITING]] = True
    counters[_WAITING] += 1
    example.user = VOID
    example.fading = 0
    example.context[:] = VOID
    example.items[:] = VOID
    return example


@formula
def fill(tables: ExampleTables, example: Any, event: Any, number: int, had: Array) -> None:
    """All but the context. Negatives are drawn from the items that are not in the set `had`."""
    counters = tables.counters
    draws = tables.key + (number << 6)
    pooled = counters[_POOLED]
    example.user = event.user
    example.items[0] = event.item
    _draw_negatives(example.items, tables.pool[:pooled], had, draws)
    # Replacing a random entry gives the pool the same fading as the embedding's popularity.
    if pooled & (pooled - 1) or pooled < min(
        max(2 * counters[_ITEM_ROWS], _LEAST_POOL), _MOST_POOL
    ):
        place = pooled
        counters[_POOLED] += 1
    else:
        place = int(scramble(draws) >> np.uint64(1)) & (pooled - 1)
        example.fading = 1 / pooled
    tables.pool[place] = event.item
    tables.pool_changed[place] = True


class Examples(Stateful):
    """The examples that wait for their block to end, and the pool that negatives come from."""

    _block: Rows = stored("block")
    _pool: Rows = stored("pool")
    _counters: Array = stored(
        "counters", columns={"pooled": _POOLED, "item_rows": _ITEM_ROWS, "waiting": _WAITING}
    )

    def __init__(self, key: int) -> None:
        self._block = Rows(EXAMPLE, size=BLOCK)
        self._block.values["user"] = VOID
        self._pool = Rows(np.int32)
        self._counters = np.zeros(3, np.int64)
        self._key = key

    def restored(self) -> None:
        self._counters[_POOLED] = self._pool.size

    @property
    def item_rows(self) -> int:
        return int(self._counters[_ITEM_ROWS])

    def view(self) -> ExampleTables:
        block, pool = self._block, self._pool
        return ExampleTables(
            block.values, block.changed, pool.values, pool.changed, self._counters, self._key
        )

    def make_room(self, events: int) -> None:
        self._pool.reserve(min(self._pool.size + events, _MOST_POOL))

    def settle(self) -> None:
        self._pool.size = int(self._counters[_POOLED])

    def take_block(self) -> Array:
        """Valid until the next event."""
        waiting = self._block.values[: self._counters[_WAITING]]
        self._counters[_WAITING] = 0
        return waiting

    def forget(self, users: Array, items: Array) -> None:
        """Items may only go between blocks."""
        self._block.changed[forget_examples(self._block.values, users)] = True
        if len(items):
            self._pool.put(np.flatnonzero(np.isin(self._pool.used, items)), VOID)


def forget_examples(examples: Array, users: Array) -> Array:
    """Void those of these users. Returns their indices."""
    gone = np.flatnonzero(np.isin(examples["user"], users))
    examples["user"][gone] = examples["context"][gone] = examples["items"][gone] = VOID
    return gone
