"""Events as a network sees them: each with a few partners from the histories of its two sides."""

import numpy as np

from driftrec.compute.draws import uniform
from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.neural.architecture import Architecture
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

RECENT = 16
NEGATIVES = 15


def _event(items: int) -> np.dtype[np.void]:
    return np.dtype(
        [
            ("user", np.int32),
            ("target", np.float32),
            ("items", np.int32, (items,)),  # its own first, then any negatives
            ("user_history", np.int32, RECENT),
            ("item_history", np.int32, RECENT),  # dealt out among `items` in turn
            # For each place in a history, a bit that says whether the target was above 0.
            ("user_levels", np.int32),
            ("item_levels", np.int32),
        ]
    )


RATED = _event(1)
CHOSEN = _event(1 + NEGATIVES)
_ROW_FIELDS = ("user", "items", "user_history", "item_history")


def void_events(dtype: np.dtype[np.void], count: int) -> Array:
    events = np.zeros(count, dtype)
    for field in _ROW_FIELDS:
        events[field] = VOID
    return events


def forget_events(events: Array, users: Array) -> Array:
    """Void these users' events, and take them out of the others'. Returns what changed."""
    own = np.isin(events["user"], users)
    events[own] = void_events(events.dtype, 1)
    named = np.isin(events["item_history"], users)
    events["item_history"][named] = VOID
    events["item_levels"] &= ~(named @ (1 << np.arange(RECENT))).astype(np.int32)
    return np.flatnonzero(own | named.any(1))


@kernel
def draw_negatives(events: Array, catalogue: Array, key: int, first: int) -> None:
    """Uniformly from the item rows in use at each event, as in the search."""
    for index in range(len(events)):
        items = events[index].items
        for place in range(1, len(items)):
            negative = int(uniform(key, (first + index) * len(items) + place) * catalogue[index])
            items[place] = VOID if items[0] in (negative, VOID) else negative


@formula
def _recall(entry: int, history: Array, place: int) -> int:
    history[place] = entry // 2 - 1
    return entry % 2 << place


@formula
def _push(entries: Array, partner: int, above: bool) -> None:
    for place in range(RECENT - 1, 0, -1):
        entries[place] = entries[place - 1]
    entries[0] = 2 * (partner + 1) + above


@kernel
def _follow_users(events: Array, recent: Array, changed: Array) -> None:
    for event in events:
        if event.user != VOID:
            for place in range(RECENT):
                event.user_levels |= _recall(recent[event.user, place], event.user_history, place)
            _push(recent[event.user], event.items[0], event.target > 0)
            changed[event.user] = True


@kernel
def _follow_items(events: Array, recent: Array, changed: Array) -> None:
    for event in events:
        if event.user != VOID:
            for place in range(RECENT):
                item = event.items[place % len(event.items)]
                if item != VOID:
                    entry = recent[item, place // len(event.items)]
                    event.item_levels |= _recall(entry, event.item_history, place)
            _push(recent[event.items[0]], event.user, event.target > 0)
            changed[event.items[0]] = True


@kernel
def _forget_partners(recent: Array, changed: Array, is_forgotten: Array) -> None:
    for owner, entries in enumerate(recent):
        for place, entry in enumerate(entries):
            if entry // 2 < len(is_forgotten) and is_forgotten[entry // 2]:
                entries[place] = 0
                changed[owner] = True


class RecentPartners(Stateful):
    """The last 16 items of each user and users of each item, where that side pools a history."""

    users: Rows = stored("users", per="user")
    items: Rows = stored("items", per="item")

    def __init__(self, architecture: Architecture) -> None:
        self._architecture = architecture
        # Newest first. An entry is 2 · (partner + 1) + level, or 0.
        self.users = Rows(np.int32, RECENT)
        self.items = Rows(np.int32, RECENT)

    def follow(self, events: Array) -> None:
        """Fill in each event's histories, and then add it to them."""
        if self._architecture.user != "id":
            self.users.grow(int(events["user"].max(initial=VOID)) + 1)
            _follow_users(events, self.users.values, self.users.changed)
        if self._architecture.item != "id":
            self.items.grow(int(events["items"].max(initial=VOID)) + 1)
            _follow_items(events, self.items.values, self.items.changed)

    def forget(self, users: Array, items: Array) -> None:
        """Also wipe these rows from the histories. That reads all the other side's entries."""
        super().forget(users, items)
        for forgotten, other in ((users, self.items), (items, self.users)):
            if len(forgotten):
                is_forgotten = np.zeros(forgotten.max() + 2, np.bool_)
                is_forgotten[forgotten + 1] = True
                _forget_partners(other.used, other.changed, is_forgotten)
