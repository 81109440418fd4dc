"""A shard's checkpoints, whose manifests also tell the other shards which partitions to read."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from driftrec.consumers.checkpoints import Checkpointer
from driftrec.consumers.reader import Polled
from driftrec.consumers.shards.ownership import Ownership
from driftrec.consumers.shards.reader import ShardReader
from driftrec.errors import UnavailableError
from driftrec.state.root import UNREAD
from driftrec.store.format import Shard

_SECONDS_PER_SHARD = 0.25
"""Between looks at the others, each of which reads all their manifests."""


class ShardCheckpointer(Checkpointer):
    """Saves at once when a partition turns out to be mixed. Now and then it looks around."""

    reader: ShardReader | None

    def __init__(
        self, ownership: Ownership, look_around: Callable[[ShardReader], None], *arguments: Any
    ) -> None:
        super().__init__(*arguments)
        assert self._saver
        self._ownership = ownership
        self._look_around = look_around
        self._look_at = 0.0
        stored = self._saver.manifest.shard
        self.mixed = dict(stored.mixed) if stored else {}
        """As the last checkpoint has them."""

    def consider(self, polled: Polled) -> None:
        reader = self.reader
        if reader and reader.mixed != self.mixed:
            self.save_now(polled)
        super().consider(polled)
        if reader and time.monotonic() >= self._look_at:
            with suppress(UnavailableError):  # the next checkpoint waits for the store
                self._look_around(reader)
            self._look_at = time.monotonic() + _SECONDS_PER_SHARD * self._ownership.shards
            self._count_shared(polled, reader.layout.topic)

    def _checkpoint(self, purge: bool) -> None:
        assert self._saver
        if self.reader and self.reader.mixed != self.mixed:
            self.mixed = dict(self.reader.mixed)
            self._is_unsaved = True
        offsets = {
            name: [position.offset for position in progress.positions]
            for name, progress in self._state.offsets.topics.items()
        }
        self._saver.manifest.shard = Shard(*self._ownership, self.mixed, offsets)
        super()._checkpoint(purge)

    def _count_shared(self, polled: Polled, topic: str) -> None:
        self._status.shared_partitions = sum(
            position != UNREAD and not self._ownership.is_home_of(number)
            for number, position in enumerate(polled.offsets.topics[topic].positions)
        )
