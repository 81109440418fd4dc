"""Finds the users and items that have been idle for too long, by the events' own clock."""

import logging
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from driftrec.compute.jit import Array
from driftrec.models.events import NO_TIME, Events
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

_LOG = logging.getLogger(__name__)

_DAY = 86_400_000
_SAMPLE = 255
_EPOCHS = 32
"""Idleness is measured in steps of the limit divided by this."""
_SWEPT_ROWS = 262_144
_MOST_UNTIMED = 32_768


class ExpirySettings(BaseModel):
    """How long a user or an item may be idle before it is forgotten."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    user_days: float | None = Field(None, gt=0, description="Forget a user idle for this long.")
    item_days: float | None = Field(None, gt=0, description="Forget an item idle for this long.")


@dataclass
class _Epochs:
    first: int = 0
    ends: list[float] = field(default_factory=list)
    """When each epoch from `first` on ended. The current one is not listed."""
    next_row: int = 0


class _Side(Stateful):
    _last_seen: Rows = stored("last_seen")
    _epochs: _Epochs = stored("epochs")

    def __init__(self, days: float | None) -> None:
        self.limit = (days or 0) * _DAY
        self._last_seen = Rows(np.uint32)
        self._epochs = _Epochs()

    def restored(self) -> None:
        if not self.limit:  # nothing is stamped meanwhile, so what is known would go stale
            self._last_seen = Rows(np.uint32)
            self._epochs = _Epochs()

    def see(self, rows: Array) -> None:
        if self.limit:
            self._last_seen.grow(int(rows.max(initial=-1)) + 1)
            self._last_seen.put(rows, self._epochs.first + len(self._epochs.ends))

    def idle_rows(self, earliest_now: float, latest_now: float) -> Array:
        """Those among the next few rows, so that the cost does not depend on the table's size."""
        epochs = self._epochs
        if not self.limit:
            return np.empty(0, int)
        epochs.ends = [min(end, latest_now + self.limit) for end in epochs.ends]
        if not epochs.ends or latest_now - epochs.ends[-1] >= self.limit / _EPOCHS:
            epochs.ends.append(latest_now)
        while epochs.ends and epochs.ends[0] < earliest_now - self.limit:
            epochs.first += 1
            epochs.ends = epochs.ends[1:]
        start, stop = epochs.next_row, epochs.next_row + _SWEPT_ROWS
        epochs.next_row = stop if stop < self._last_seen.size else 0
        return start + np.flatnonzero(self._last_seen.used[start:stop] < epochs.first)


@dataclass
class _Clock:
    times: list[int] = field(default_factory=list)
    previous: float | None = None
    reached: float | None = None
    """It never goes back, or the end of a backfill of old events would look like a long pause."""


class Expiry(Stateful):
    """A record of when each user and item was last seen, which finds the idle ones."""

    _users: _Side = stored("users")
    _items: _Side = stored("items")
    _clock: _Clock = stored("clock")

    def __init__(self, settings: ExpirySettings) -> None:
        self.enabled = bool(settings.user_days or settings.item_days)
        self._users = _Side(settings.user_days)
        self._items = _Side(settings.item_days)
        self._clock = _Clock()
        self._untimed_in_a_row = 0
        self._has_warned = False

    def restored(self) -> None:
        if not self.enabled:
            self._clock = _Clock()

    @property
    def users_idle_before(self) -> float | None:
        """The time of a last event that is too long ago, as of the latest check."""
        limit = self._users.limit
        return self._clock.reached - limit if limit and self._clock.reached is not None else None

    def see_users(self, rows: Array) -> None:
        self._users.see(rows)

    def see_items(self, rows: Array) -> None:
        self._items.see(rows)

    def see(self, events: Events) -> None:
        if self.enabled:
            self._users.see(events.users)
            self._items.see(events.items)
            latest = events.times[events.times != NO_TIME][-_SAMPLE:].tolist()
            self._clock.times = (self._clock.times + latest)[-_SAMPLE:]
            self._untimed_in_a_row = 0 if latest else self._untimed_in_a_row + len(events.times)
            if not self._clock.times or self._untimed_in_a_row >= _MOST_UNTIMED:
                self._warn()

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            _LOG.warning(
                "Expiry is set, but these events have no times, so nothing expires. Give them "
                "one, or name its column or field with columns.timestamp or input.timestamp."
            )

    def idle_rows(self) -> tuple[Array, Array]:
        """Users and items. The time is a median that must hold twice, so no absurd one counts."""
        clock = self._clock
        if not clock.times:
            return np.empty(0, int), np.empty(0, int)
        now = float(np.median(clock.times))
        confirmed = now if clock.previous is None else min(now, clock.previous)
        if clock.previous is not None:
            confirmed = clock.reached = max(confirmed, clock.reached or confirmed)
        clock.previous = now
        latest = max(now, confirmed)
        return self._users.idle_rows(confirmed, latest), self._items.idle_rows(confirmed, latest)
