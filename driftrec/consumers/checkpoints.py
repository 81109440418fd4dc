"""When a trainer checkpoints, and in what order."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from driftrec.consumers.reader import Polled, TopicReader
from driftrec.consumers.spare_memory import release_spare_memory
from driftrec.consumers.status import RetryPolicy, StoppedError, TrainerStatus
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.state.root import SavedState
from driftrec.store.format import DamagedError
from driftrec.store.saving import Saver
from driftrec.store.scrubbing import Scrubber
from driftrec.store.settings import CheckpointSettings

_LOG = logging.getLogger(__name__)
_LONGEST_PAUSE = 120.0
_SLOW_BYTES_PER_SECOND = 50e6
_EVENTS_PER_RELEASE = 1_000_000
_SCRUB_SECONDS = 1.0
_SIZES_PER_SCRUB = 1000
_LAST_SCRUB_BYTES = 256 * 2**20
"""The most that is read back before an exit, which a standby or a supervisor is waiting for."""


class Checkpointer:
    """Decides when a trainer checkpoints, and takes the steps in a safe order.

    Without a `saver`, only the dead letters and the group's offsets are seen to.
    """

    def __init__(
        self,
        settings: CheckpointSettings,
        state: SavedState,
        saver: Saver | None,
        reader: TopicReader,
        status: TrainerStatus,
        retries: RetryPolicy,
    ) -> None:
        self._settings = settings
        self._state = state
        self._saver = saver
        self._reader = reader
        self._status = status
        self._retries = retries
        self._took = 0.0
        self._ended_at = -math.inf
        self._released_at = 0
        self._scrub_at = 0.0

    def note_erasures(self, tombstones: list[tuple[int, int]]) -> None:
        """The store is to be purged of these users."""
        if self._saver:
            self._saver.note_erasures(tombstones)

    def consider(self, polled: Polled) -> None:
        """Checkpoint if it is time. All the events of `polled` have been learned."""
        settings = self._settings
        if time.monotonic() >= self._scrub_at:
            self._repair_if_damaged(polled, self._scrub)
        began = time.monotonic()
        # Only when there is a backlog is time for checkpoints taken from learning.
        pause = 0 if polled.caught_up else min(self._took / settings.share, _LONGEST_PAUSE)
        purge = self._saver is not None and self._saver.purge_due(self._purge_delay(self._saver))
        if purge or began - self._ended_at >= max(settings.interval, pause):
            self._checkpoint(polled, purge)
            self._ended_at = time.monotonic()
            self._took = self._ended_at - began
            events = self._state.loop.counts.events
            if polled.caught_up and events - self._released_at >= _EVENTS_PER_RELEASE:
                release_spare_memory(self._state)
                self._released_at = events

    def finish(self, polled: Polled) -> None:
        """After this nobody may be left to purge or repair the store, so that is done now."""
        self._checkpoint(polled, self._saver is not None and self._saver.purge_due(0))
        self._repair_if_damaged(polled, _scrub_before_exit)

    def _scrub(self, scrubber: Scrubber) -> None:
        rate = 1e6 * self._settings.scrub_rate
        self._scrub_at = time.monotonic() + _SCRUB_SECONDS
        scrubber.check_sizes(_SIZES_PER_SCRUB)
        spent = scrubber.check_contents(rate * _SCRUB_SECONDS)
        self._scrub_at = time.monotonic() + max(spent / rate, _SCRUB_SECONDS)

    def _repair_if_damaged(self, polled: Polled, check: Callable[[Scrubber], None]) -> None:
        if not self._saver:
            return
        try:
            check(self._saver.scrubber)
        except UnavailableError:
            pass  # the next checkpoint waits for the store
        except DamagedError as error:
            # Logged afterwards: to a fenced trainer, its successor's writes look like damage.
            self._checkpoint(polled, purge=True)
            _LOG.error("The store was damaged: %s. The state has been written again.", error)
            self._status.repairs += 1

    def _purge_delay(self, saver: Saver) -> float:
        """As soon as its two bases fit into the share, and early enough to end in time."""
        cost = 2 * saver.whole_bytes / _SLOW_BYTES_PER_SECOND
        return min(cost / self._settings.share, self._settings.erase_within - cost)

    def _checkpoint(self, polled: Polled, purge: bool) -> None:
        """Dead letters first, then the state with its offsets, then the group's offsets."""
        moved = polled.offsets != self._state.offsets
        self._state.offsets = polled.offsets
        if moved:
            with suppress(StoppedError):  # the state matters more
                self._retries.retry("kafka", self._reader.dead_letters.flush)
        if saver := self._saver:
            try:
                self._retries.retry("store", lambda: self._save(saver, moved, purge))
            except StoppedError:
                raise DriftrecError(
                    "Stopped without a last checkpoint, so the next start learns the latest "
                    f"events again. {self._status.store_trouble}"
                ) from None
        if moved:
            self._reader.assignment.commit(polled.offsets.topics)

    def _save(self, saver: Saver, moved: bool, purge: bool) -> None:
        status = self._status
        began = time.monotonic()
        written = saver.bytes_written
        if moved or purge or not saver.store_is_intact():
            if purge:
                saver.purge()
            else:
                saver.save()
            status.checkpoints += 1
            status.checkpoint_seconds += time.monotonic() - began
            status.checkpoint_bytes += saver.bytes_written - written
        status.checkpointed_at = time.time()


def _scrub_before_exit(scrubber: Scrubber) -> None:
    scrubber.check_sizes()
    scrubber.check_contents(_LAST_SCRUB_BYTES, from_start=True)
