"""The events since some point in the stream, and the rows that they touch as they were before."""

from functools import cache

import numpy as np

from driftrec.compute.jit import Array, kernel
from driftrec.models.learner import AnyLearner, LearnerSettings
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import SIDES, Side, Stateful, stored

_NO_ROWS = np.empty(0, np.int32)
_MERGE = np.dtype([("visitor", np.int32), ("account", np.int32), ("after_events", np.int32)])


@kernel
def _localise(events: Array, columns: Array, places: Array, rows: Array, used: int) -> int:
    """Renumber the rows named in `columns` by first appearance. Returns how many there are now."""
    for index in range(len(events)):
        for column in columns:
            row = events[index, column]
            if row != VOID:
                if not places[np.uint32(row)]:
                    rows[used] = row
                    places[row] = used + 1
                    used += 1
                events[index, column] = places[np.uint32(row)] - 1
    return used


@cache
def _columns(event: np.dtype[np.void], fields: tuple[str, ...]) -> Array:
    """Where these fields lie, in an event seen as a row of 32-bit numbers."""
    numbered = np.arange(event.itemsize // 4, dtype=np.int32).view(event)
    return np.concatenate([numbered[field].ravel() for field in fields]).astype(np.uint64)


class _Side(Stateful):
    """Which of the learner's rows each of the window's rows is, and the reverse, plus one."""

    rows: Rows = stored("rows")

    def __init__(self) -> None:
        self.rows = Rows(np.int32)
        self.places = Rows(np.int32)

    def restored(self) -> None:
        self.places = Rows(np.int32, size=int(self.rows.used.max(initial=0)) + 1)
        self.places.values[self.rows.used] = np.arange(1, self.rows.size + 1)

    def find(self, rows: Array) -> Array:
        """Each row's number in the window, or -1."""
        self.places.grow(int(rows.max(initial=0)) + 1)
        return self.places.values[rows] - 1

    def localise(
        self,
        events: Array,
        fields: tuple[str, ...],
        tables: dict[str, Rows],
        copies: dict[str, Rows],
    ) -> None:
        """Renumber these fields of `events`, and add to `copies` the rows that are new here."""
        columns = _columns(events.dtype, fields)
        row_count = max(table.size for table in tables.values())
        rows = self.rows
        old_size = self.rows.size
        self.places.grow(row_count)
        rows.reserve(min(old_size + len(columns) * len(events), row_count))
        numbers = events.view(np.int32).reshape(len(events), -1)
        rows.size = _localise(numbers, columns, self.places.values, rows.values, old_size)
        rows.changed[old_size : rows.size] = True
        if rows.size > old_size:  # reading a GPU's table copies all that has changed
            for name, table in tables.items():
                copies[name].extend(table, rows.used[old_size:])


class Window(Stateful):
    """Recent events, with the learner as it was before them, for candidates to replay.

    `before` has only the touched rows, and `events` name them by their numbers there.
    """

    events: Rows = stored("events")
    before: AnyLearner = stored("before")
    _merges: Rows = stored("merges")
    _users: _Side = stored("users")
    _items: _Side = stored("items")

    def __init__(self, learner: AnyLearner) -> None:
        self.events = Rows(learner.EVENT)
        self.before = learner.excerpt(_NO_ROWS, _NO_ROWS)
        self._merges = Rows(_MERGE)
        self._users = _Side()
        self._items = _Side()

    def record(self, learner: AnyLearner, events: Array) -> None:
        """Add events that `learner` is about to learn."""
        self.events.append(events)
        added = self.events.used[-len(events) :]
        before = self.before
        self._users.localise(
            added, learner.USER_FIELDS, learner.tables("user"), before.tables("user")
        )
        self._items.localise(
            added, learner.ITEM_FIELDS, learner.tables("item"), before.tables("item")
        )

    def record_merge(self, learner: AnyLearner, visitor: int, account: int) -> None:
        """Add a merge of two users that `learner` is about to make."""
        merge = np.array([(visitor, account, self.events.size)], _MERGE)
        self._users.localise(
            merge, ("visitor", "account"), learner.tables("user"), self.before.tables("user")
        )
        self._merges.append(merge)

    def holds(self, side: Side, rows: Array) -> Array:
        return (self._users if side == "user" else self._items).find(rows) >= 0

    def forget(self, users: Array, items: Array) -> None:
        """Void these users' events and wipe their rows, which others may then use."""
        local = self._users.find(users)
        local = local[local >= 0]
        self.before.forget(local, _NO_ROWS)
        self.events.changed[self.before.forget_events(self.events.used, local)] = True
        merges = self._merges.used
        is_theirs = np.isin(merges["visitor"], local) | np.isin(merges["account"], local)
        if is_theirs.any():
            self._merges = Rows.of(merges[~is_theirs])

    def relearn(
        self,
        learner: AnyLearner,
        first: int,
        settings: LearnerSettings,
        count: int,
        onward: LearnerSettings,
    ) -> None:
        """Leave `learner` as if it had had other settings since the window began, at event `first`.

        Those are `settings` for `count` events, and then `onward`, which has the same size.
        """
        users, items = self._users.rows.used, self._items.rows.used

        def put_back(source: AnyLearner) -> None:
            for side, rows in zip(SIDES, (users, items), strict=True):
                for name, table in source.tables(side).items():
                    getattr(learner, name).put(rows, table.used)
            for name, table in source.tables(None).items():
                getattr(learner, name).put(slice(table.size), table.used)

        put_back(self.before)
        learner.configure(settings)
        after = learner.excerpt(users, items)
        learner.configure(onward)
        self.before = learner.excerpt(users, items)
        self._teach(after, first, 0, count)
        after.configure(onward)
        self._teach(after, first, count, self.events.size + 1)
        put_back(after)

    def _teach(self, learner: AnyLearner, first: int, start: int, stop: int) -> None:
        """The events from `start` to `stop`, each after the merges that came just before it."""
        for visitor, account, place in self._merges.used.tolist():
            if start <= place < stop:
                learner.learn(self.events.used[start:place], first + start)
                learner.merge(visitor, account)
                start = place
        learner.learn(self.events.used[start:stop], first + start)
