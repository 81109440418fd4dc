"""When a trainer's next checkpoint is due. Updates keep replicas fresh, so it need not be soon."""

import math

from driftrec.store.settings import CheckpointSettings

LONGEST_PAUSE = 240.0
LONGEST_CATCH_UP = 40.0
"""Seconds of learning that a restart may have to do again."""

_SLOW_EVENTS_PER_SECOND = 5000
"""A trainer that keeps up mostly waits, so its catching up is reckoned from this."""
_LEAST_BYTES = 2**16
"""What a checkpoint counts as, however small, so that their number is bounded too."""
_MOST_DEBT = 1800.0
_CREDIT_PER_IDLE_SECOND = 60.0
_CREDIT_FOR_ERASURE = 600.0


class Pace:
    """A budget in bytes for checkpoints, and the limits that override it.

    A checkpoint's size, over `write_rate`, is a debt in seconds, and the next one waits until that
    is paid. An idle topic and an erasure get theirs on credit, so the rate holds over time.
    """

    def __init__(self, settings: CheckpointSettings, now: float) -> None:
        self._settings = settings
        self._paid_at = now
        self._polled_at = now
        self._busy_at = now
        self._saved_at = now
        self._unsaved_since: float | None = None
        self._written_at = -math.inf
        self._checkpoint_took = 0.0
        self._update_took = 0.0
        self._catch_up = 0.0
        self._is_behind = False
        self._has_erasure = False

    def note_poll(self, now: float, events: int, keeps_up: bool) -> None:
        """These events have been learned since the last call."""
        seconds = now - self._polled_at
        self._polled_at = now
        self._is_behind = not keeps_up
        if events:
            self._catch_up += (
                min(seconds, events / _SLOW_EVENTS_PER_SECOND) if keeps_up else seconds
            )
            self._busy_at = now
            if self._unsaved_since is None:
                self._unsaved_since = now

    def note_erasure(self) -> None:
        self._has_erasure = True

    def note_update(self, began: float, ended: float) -> None:
        self._update_took = ended - began
        self._written_at = ended

    def note_checkpoint(self, began: float, ended: float, size: int) -> None:
        debt = max(size, _LEAST_BYTES) / (1e6 * self._settings.write_rate)
        self._paid_at = min(max(self._paid_at, began) + debt, ended + _MOST_DEBT)
        self._checkpoint_took = ended - began
        self._written_at = self._saved_at = self._polled_at = ended
        self._unsaved_since = None
        self._catch_up = 0
        self._has_erasure = False

    def may_write(self, now: float) -> bool:
        """Whether it is time for an update, or for a checkpoint in its place."""
        pause = 0 if self.is_overdue(now) else self._pause_after(self._update_took)
        return now - self._written_at >= max(self._settings.interval, pause)

    def is_overdue(self, now: float) -> bool:
        waited = 0 if self._unsaved_since is None else now - self._unsaved_since
        return self._catch_up >= LONGEST_CATCH_UP or waited >= LONGEST_PAUSE

    def is_checkpoint_due(self, now: float) -> bool:
        credit = _CREDIT_PER_IDLE_SECOND * (now - self._busy_at)
        if self._has_erasure:
            credit += _CREDIT_FOR_ERASURE
        is_paid = now + credit >= self._paid_at
        has_time = now - self._saved_at >= self._pause_after(self._checkpoint_took)
        return (is_paid and has_time) or self.is_overdue(now)

    def _pause_after(self, took: float) -> float:
        """Only when there is a backlog is time for writing taken from learning."""
        return took / self._settings.share if self._is_behind else 0
