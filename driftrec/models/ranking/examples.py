"""Turns each event into an example: what the user had just chosen, and what they passed over."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import scramble
from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.ranking import seen
from driftrec.models.ranking.seen import Seen, Sets
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

CONTEXT, NEGATIVES = 16, 47

EXAMPLE = np.dtype(
    [
        ("user", np.int32),  # VOID unless they liked the item
        ("fading", np.float32),  # the share of the pool that this event replaces
        ("context", np.int32, CONTEXT),  # newest first
        ("items", np.int32, 1 + NEGATIVES),  # the chosen one first, and any VOID last
    ]
)

_LEAST_POOL, _MOST_POOL = 2**15, 2**20


class Drawn(NamedTuple):
    examples: Array
    fresh: Array
    """Whether the user had not had the item before."""
    catalogue: Array
    """The item rows in use at each event."""


class _Tables(NamedTuple):
    contexts: Array
    contexts_changed: Array
    pool: Array
    pool_changed: Array


@dataclass
class _Progress:
    catalogue: int = 0


@formula
def _draw_negatives(items: Array, pool: Array, passed: Array, key: int) -> None:
    """Fill `items[1:]` from the pool, leaving out the chosen item and the set `passed`."""
    bits, kept = np.uint64(0), 1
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
def _remember(tables: _Tables, example: Any) -> None:
    recent = tables.contexts[example.user]
    for age in range(CONTEXT):
        example.context[age] = recent[age] - 1
    for age in range(1, CONTEXT):
        recent[age] = example.context[age - 1] + 1
    recent[0] = example.items[0] + 1
    tables.contexts_changed[example.user] = True


@kernel
def _draw(
    tables: _Tables,
    sets: Sets,
    users: Array,
    items: Array,
    liked: Array,
    drawn: Drawn,
    repeats: bool,
    key: int,
    first: int,
    pooled: int,
    catalogue: int,
) -> tuple[int, int, int]:
    """Go on until the sets are out of room. Returns how far it got, `pooled` and `catalogue`."""
    for index in range(len(users)):
        user, item, example = users[index], items[index], drawn.examples[index]
        if not seen.has_room(sets, user):
            return index, pooled, catalogue
        drawn.catalogue[index] = catalogue = max(catalogue, item + 1)
        had = sets.slots[seen.span(sets, user)]
        drawn.fresh[index] = not seen.holds(had, item)
        example.user, example.fading = VOID, 0
        if liked[index]:
            draws = key + ((first + index) << 6)
            example.user, example.items[0] = user, item
            _remember(tables, example)
            _draw_negatives(example.items, tables.pool[:pooled], had[:0] if repeats else had, draws)
            # Replacing a random entry gives the pool the same fading as the ranker's popularity.
            if pooled & (pooled - 1) or pooled < min(max(2 * catalogue, _LEAST_POOL), _MOST_POOL):
                place, pooled = pooled, pooled + 1
            else:
                place, example.fading = (
                    int(scramble(draws) >> np.uint64(1)) & (pooled - 1),
                    1 / pooled,
                )
            tables.pool[place], tables.pool_changed[place] = item, True
        else:
            example.context[:] = VOID
            example.items[:] = VOID
        if drawn.fresh[index]:
            seen.add(sets, user, item)
    return len(users), pooled, catalogue


class Examples(Stateful):
    """Negatives come from a pool of recent events, so in proportion to their popularity."""

    seen: Seen = stored("seen")
    _contexts: Rows = stored("contexts", per="user")
    _pool: Rows = stored("pool")
    _progress: _Progress = stored("progress")

    def __init__(self, repeats: bool, key: int) -> None:
        self.seen = Seen()
        self._contexts = Rows(np.int32, CONTEXT)  # items plus one
        self._pool, self._progress = Rows(np.int32), _Progress()
        self._repeats, self._key = repeats, key

    def draw(self, users: Array, items: Array, liked: Array, first: int) -> Drawn:
        count, contexts, pool, done = len(users), self._contexts, self._pool, 0
        drawn = Drawn(np.empty(count, EXAMPLE), np.empty(count, bool), np.empty(count, np.int32))
        contexts.grow(int(users.max()) + 1)
        pool.reserve(min(pool.size + count, _MOST_POOL))
        while done < count:
            made, pool.size, self._progress.catalogue = _draw(
                _Tables(contexts.values, contexts.changed, pool.values, pool.changed),
                self.seen.sets(contexts.size),
                users[done:],
                items[done:],
                liked[done:],
                Drawn(*(column[done:] for column in drawn)),
                self._repeats,
                self._key,
                first + done,
                pool.size,
                self._progress.catalogue,
            )
            done += made
            self.seen.settle(out_of_room=done < count)
        return drawn

    def context(self, user: int) -> Array:
        """The items that `user` liked last, newest first, with `VOID` in empty places."""
        if not 0 <= user < self._contexts.size:
            return np.full(CONTEXT, VOID, np.int32)
        return self._contexts.values[user] - 1

    def forget(self, users: Array, items: Array) -> None:
        super().forget(users, items)
        if len(items):
            gone = np.zeros(1 + self._progress.catalogue, bool)  # the last stands for VOID
            gone[items] = True
            self._pool.put(np.flatnonzero(gone[self._pool.used]), VOID)
            holders, ages = np.nonzero(gone[self._contexts.used - 1])
            self._contexts.values[holders, ages], self._contexts.changed[holders] = 0, True
