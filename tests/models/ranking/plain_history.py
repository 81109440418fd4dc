"""A user's history as a plain list, oldest first."""

from typing import NamedTuple

from driftrec.models.ranking.profiles import _LONGEST_BURST


class Entry(NamedTuple):
    item: int
    is_liked: bool
    counts: bool
    time: int = 0
    number: int = 0


def with_entry(entries, new):
    """A repeat renews its item's entry if that is the newest, or if both lie in one burst."""
    is_repeat = new.is_liked and not new.counts
    for age, old in enumerate(entries[::-1][: _LONGEST_BURST * is_repeat]):
        if old.item == new.item and old.is_liked and not (age and old.counts):
            place = len(entries) - 1 - age
            return [*entries[:place], *entries[place + 1 :], old._replace(time=new.time)]
        if old.counts or not old.is_liked:
            break
    return [*entries, new]
