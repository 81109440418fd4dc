"""The steps of a trainer's checkpoints and updates."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from driftrec.consumers.pace import Pace
from driftrec.consumers.reader import Polled, TopicReader
from driftrec.consumers.spare_memory import release_spare_memory
from driftrec.consumers.status import RetryPolicy, StoppedError, TrainerStatus
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.state.root import SavedState
from driftrec.store.format import DamagedError
from driftrec.store.saving import Saver

_LOG = logging.getLogger(__name__)
_CHECK_SECONDS = 0.25
"""Between commits to the group, and between an idle trainer's looks at its store."""
_UPDATE_BYTES = 32 * 2**20
"""What updates may add up to, however small the state."""
_SLOW_BYTES_PER_SECOND = 50e6
_EVENTS_PER_RELEASE = 1_000_000
_SCRUB_SECONDS = 1.0
_SIZES_PER_SCRUB = 1000
_LAST_SCRUB_BYTES = 256 * 2**20
"""The most that is read back before an exit, which a standby or a supervisor is waiting for."""


class Checkpointer:
    """Writes a trainer's checkpoints and updates when they are due, in a safe order.

    Without a `saver`, only the dead letters and the group's offsets are seen to.
    """

    def __init__(
        self, state: SavedState, saver: Saver | None, status: TrainerStatus, retries: RetryPolicy
    ) -> None:
        self.reader: TopicReader | None = None
        """None during a history."""
        self._settings = state.settings.checkpoint
        self._state = state
        self._saver = saver
        self._status = status
        self._retries = retries
        self._pace = Pace(self._settings, time.monotonic())
        self._is_unsaved = False
        self._is_unsent = False
        """Whether the state has changed since the last checkpoint, and since the last update."""
        self._sent_events = 0
        self._released_at = 0
        self._scrub_at = 0.0
        self._check_at = 0.0

    def note_learned(self, erasures: list[tuple[int, int]]) -> None:
        """The state has changed, and the store is to be purged of these users."""
        self._is_unsaved = self._is_unsent = True
        if self._saver and erasures:
            self._saver.note_erasures(erasures)
            self._pace.note_erasure()

    def consider(self, polled: Polled) -> None:
        """Write whatever is due. All the events of `polled` have been learned."""
        self._take_offsets(polled)
        pace = self._pace
        saver = self._saver
        if time.monotonic() >= self._scrub_at:
            self._repair_if_damaged(self._scrub)
        now = time.monotonic()
        pace.note_poll(now, len(polled.batch), polled.caught_up or polled.has_waited)
        if saver and saver.purge_due(self._purge_delay(saver)):
            self._checkpoint(purge=True)
        elif saver and saver.updates.has_leftovers:
            # Replicas are ahead of this trainer, and stay as they are until it has caught up.
            # The events that it learns again may have been waiting for a purge for a while.
            if polled.caught_up or pace.is_overdue(now):
                self._checkpoint(saver.purge_due(0))
        elif pace.may_write(now):
            if self._is_unsaved and pace.is_checkpoint_due(now):
                self._checkpoint(purge=False)
            elif self._is_unsent or now >= self._check_at:
                self._update_or_checkpoint()
        events = self._state.loop.counts.events
        if polled.caught_up and events - self._released_at >= _EVENTS_PER_RELEASE:
            release_spare_memory(self._state)
            self._released_at = events

    def save_now(self, polled: Polled) -> None:
        self._take_offsets(polled)
        self._is_unsaved = True
        self._checkpoint(purge=False)

    def finish(self, polled: Polled) -> None:
        """After this nobody may be left to purge or repair the store, so that is done now."""
        self._take_offsets(polled)
        self._checkpoint(self._saver is not None and self._saver.purge_due(0))
        self._repair_if_damaged(_scrub_before_exit)

    def _take_offsets(self, polled: Polled) -> None:
        if polled.offsets != self._state.offsets:
            self._state.offsets = polled.offsets
            self._is_unsaved = self._is_unsent = True

    def _scrub(self, saver: Saver) -> None:
        rate = 1e6 * self._settings.scrub_rate
        self._scrub_at = time.monotonic() + _SCRUB_SECONDS
        saver.updates.scrub()
        saver.scrubber.check_sizes(_SIZES_PER_SCRUB)
        spent = saver.scrubber.check_contents(rate * _SCRUB_SECONDS)
        self._scrub_at = time.monotonic() + max(spent / rate, _SCRUB_SECONDS)

    def _repair_if_damaged(self, check: Callable[[Saver], None]) -> None:
        if not self._saver:
            return
        try:
            check(self._saver)
        except UnavailableError:
            pass  # the next checkpoint waits for the store
        except DamagedError as error:
            # Logged afterwards: to a fenced trainer, its successor's writes look like damage.
            self._checkpoint(purge=True)
            _LOG.error("The store was damaged: %s. The state has been written again.", error)
            self._status.repairs += 1

    def _purge_delay(self, saver: Saver) -> float:
        """As soon as its two bases fit into the share, and early enough to end in time."""
        cost = 2 * saver.whole_bytes / _SLOW_BYTES_PER_SECOND
        return min(cost / self._settings.share, self._settings.erase_within - cost)

    def _update_or_checkpoint(self) -> None:
        began = time.monotonic()
        saver = self._saver
        if saver and not self._with_store(partial(self._update, saver)):
            self._checkpoint(purge=False)
        if self._is_unsent:
            self._pace.note_update(began, time.monotonic())
            self._is_unsent = False
        if began >= self._check_at:
            self._check_at = began + _CHECK_SECONDS
            self._commit()  # or lag tools would show minutes of lag that is not there

    def _update(self, saver: Saver) -> bool:
        """False if that takes a checkpoint."""
        status = self._status
        updates = saver.updates
        if not saver.store_is_intact():
            return False
        if not self._is_unsaved:
            status.checkpointed_at = time.time()
            return True
        # A replica that starts reads them all, and the store has to hold them.
        is_full = updates.stored_bytes > max(saver.whole_bytes, _UPDATE_BYTES)
        if not updates.is_intact() or is_full:
            return False
        if self._is_unsent:
            began = time.monotonic()
            before = updates.stored_bytes
            events = self._state.loop.counts.events
            saver.update(events - self._sent_events)
            self._sent_events = events
            status.updates += 1
            status.update_bytes += updates.stored_bytes - before
            status.checkpoint_bytes += updates.stored_bytes - before
            status.checkpoint_seconds += time.monotonic() - began
        return True

    def _checkpoint(self, purge: bool) -> None:
        """Dead letters first, then the state with its offsets, then the group's offsets."""
        began = time.monotonic()
        if self._is_unsaved and self.reader:
            with suppress(StoppedError):  # the state matters more
                self._retries.retry("kafka", self.reader.dead_letters.flush)
        size = self._with_store(partial(self._save, self._saver, purge)) if self._saver else 0
        self._commit()
        self._is_unsaved = self._is_unsent = False
        self._sent_events = self._state.loop.counts.events
        self._pace.note_checkpoint(began, time.monotonic(), 0 if purge else size)

    def _save(self, saver: Saver, purge: bool) -> int:
        """Returns the bytes written."""
        status = self._status
        began = time.monotonic()
        before = saver.bytes_written
        if self._is_unsaved or purge or saver.updates.has_leftovers or not saver.store_is_intact():
            if purge:
                saver.purge()
            else:
                saver.save()
            status.checkpoints += 1
            status.checkpoint_seconds += time.monotonic() - began
            status.checkpoint_bytes += saver.bytes_written - before
        status.checkpointed_at = time.time()
        return saver.bytes_written - before

    def _with_store[Result](self, action: Callable[[], Result]) -> Result:
        try:
            return self._retries.retry("store", action)
        except StoppedError:
            raise DriftrecError(
                "Stopped without a last checkpoint, so the next start learns the latest "
                f"events again. {self._status.store_trouble}"
            ) from None

    def _commit(self) -> None:
        if self.reader and self._is_unsaved:
            self.reader.assignment.commit(self._state.offsets.topics)


def _scrub_before_exit(saver: Saver) -> None:
    saver.scrubber.check_sizes()
    saver.scrubber.check_contents(_LAST_SCRUB_BYTES, from_start=True)
