"""The shards that one server keeps in memory."""

import time
from collections.abc import Callable, Collection
from typing import Any

from driftrec.errors import DriftrecError
from driftrec.kafka.topics import control_topic
from driftrec.serving.replica import Replica
from driftrec.state.root import Offsets
from driftrec.store.blobs import Blobs
from driftrec.store.format import Layout, Manifest
from driftrec.store.shards import shard_store

_REVIEW_SECONDS = 0.5


class Holding:
    """A replica of each shard that is held. Any of them answers what concerns no user."""

    def __init__(self, root: Blobs, layout: Layout, numbers: Collection[int]) -> None:
        """Without `numbers`, it holds all."""
        if unknown := set(numbers) - set(range(layout.count)):
            raise DriftrecError(
                f"There is no shard {min(unknown)}: {root.location} has 0 to {layout.count - 1}."
            )
        numbers = sorted(set(numbers)) or range(layout.count)
        self.replicas = {number: Replica(shard_store(root, number)) for number in numbers}
        self._chosen = self.replicas[numbers[0]]
        self._most_writes = 0
        """What the best informed replica had read at the last review."""
        self._review_at = 0.0

    @property
    def with_models(self) -> dict[int, Replica]:
        return {number: replica for number, replica in self.replicas.items() if replica.ready}

    @property
    def ready(self) -> bool:
        """A shard that has no state yet must not keep the others' users waiting."""
        return bool(self.with_models) and all(each.has_looked for each in self.replicas.values())

    @property
    def trouble(self) -> str | None:
        return next(filter(None, (replica.trouble for replica in self.replicas.values())), None)

    @property
    def manifest(self) -> Manifest | None:
        return self._freshest.manifest

    @property
    def offsets(self) -> Offsets | None:
        """Each shard has its own."""
        return None

    def ask[Answer](self, question: Callable[..., Answer], *arguments: Any, **named: Any) -> Answer:
        return self._freshest.ask(question, *arguments, **named)

    @property
    def _freshest(self) -> Replica:
        """The same one, so that pages follow each other, until it misses a write for a while."""
        is_due = time.monotonic() >= self._review_at
        if is_due or not self._chosen.ready:
            best = max((self.with_models or self.replicas).values(), key=_writes_read)
            if not self._chosen.ready or _writes_read(self._chosen) < self._most_writes:
                self._chosen = best
            self._most_writes = _writes_read(best)
            self._review_at = time.monotonic() + _REVIEW_SECONDS
        return self._chosen


def _writes_read(replica: Replica) -> int:
    manifest = replica.manifest
    offsets = replica.offsets
    control = offsets.topics.get(control_topic(manifest.topic)) if manifest and offsets else None
    return sum(position.offset for position in control.positions) if control else 0
