"""Frees the rows of merged visitors and of idle ids, once no tuner's window needs them."""

from typing import TYPE_CHECKING

import numpy as np

from driftrec.compute.jit import Array
from driftrec.loop.expiry import Expiry
from driftrec.tables.stored import Side, Stateful

if TYPE_CHECKING:
    from driftrec.loop.prequential import Loop


def free_retired(loop: "Loop") -> None:
    """The rows of merged visitors go together, since forgetting is too slow for each login."""
    rows = loop.logins.retired.copy()
    is_needed = _are_needed(loop, "user", rows)
    if not is_needed.all():
        loop.logins.keep_retired(is_needed)
        Stateful.forget(loop, rows[~is_needed], rows[:0])  # their ids have gone already
        loop.users.free(rows[~is_needed])


def expire(loop: "Loop", expiry: Expiry) -> None:
    users, items = expiry.idle_rows()
    users = users[loop.users.in_use(users)]
    items = items[loop.items.in_use(items)]
    users = users[~_are_needed(loop, "user", users)]
    items = items[~_are_needed(loop, "item", items)]
    if loop.ranking and not loop.ranking.can_release(len(items), loop.counts.events):
        items = items[:0]
    loop.forget(users, items)
    loop.counts.expired += len(users) + len(items)
    if (idle_before := expiry.users_idle_before) is not None:
        loop.logins.expire(loop.users, idle_before)


def _are_needed(loop: "Loop", side: Side, rows: Array) -> Array:
    is_needed = np.zeros(len(rows), np.bool_)
    for tuner in loop.tuners.values():
        is_needed |= tuner.needs(side, rows)
    return is_needed
