"""The object that a checkpoint holds, and the ways to read it from a store."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.seeding import new_loop
from driftrec.settings import Settings, make_settings
from driftrec.state.compatibility import resumed_settings, stored_settings
from driftrec.state.history import History
from driftrec.state.migrations import Migrator
from driftrec.store.blobs import Blobs
from driftrec.store.format import LAYOUT, Manifest, pack
from driftrec.store.loading import Follower, read_manifest
from driftrec.store.saving import Saver
from driftrec.store.shards import read_layout, shard_stores
from driftrec.tables.stored import Stateful, stored


class NoStateError(DriftrecError):
    """Nothing has been saved in a store."""


class Position(NamedTuple):
    """The next event to learn: in the message at `offset`, after `skip` of its events."""

    offset: int
    skip: int = 0


UNREAD = Position(-1)
"""That of a partition which a shard leaves to the others."""


@dataclass
class TopicProgress:
    """Which topic it is, by the id that Kafka gave it, and a position for each partition."""

    id: str
    positions: list[Position] = field(default_factory=list)
    epochs: list[int] = field(default_factory=list)
    """The leader epoch of each partition's last fetched message, or -1. It shows a truncation."""


@dataclass(frozen=True)
class Horizon:
    """Erasures, and where the topic's partitions ended when they were sent."""

    ends: tuple[int, ...]
    erasures: tuple[tuple[int, int], ...]
    """For each, a hash of the user's id and the time."""

    def end(self, partition: int) -> int:
        return self.ends[partition] if partition < len(self.ends) else 0


@dataclass
class Offsets:
    """How far a state has learned."""

    topics: dict[str, TopicProgress] = field(default_factory=dict)
    proven_mapping: str = ""
    """The input settings that last gave something to learn from."""
    horizons: tuple[Horizon, ...] = ()
    """Those that the positions have not reached."""


class SavedState(Stateful):
    """A loop, the place in Kafka from which it goes on, and the files that it began with."""

    loop: Loop = stored("loop")
    offsets: Offsets = stored("offsets")
    history: History = stored("history")

    def __init__(self, settings: Settings) -> None:
        self.loop = new_loop(settings)
        self.settings = settings.with_origin(self.loop.settings.seeding.origin)
        self.offsets = Offsets()
        self.history = History()


class StateFollower(Follower[SavedState]):
    """Follows a trainer's state, with its settings, or as a command with `settings` would."""

    def __init__(
        self,
        blobs: Blobs,
        lock: AbstractContextManager[Any] | None = None,
        settings: Settings | None = None,
        announce: bool = True,
        takes_updates: bool = False,
    ) -> None:
        def make(manifest: Manifest) -> SavedState:
            if settings:
                return SavedState(resumed_settings(blobs.location, manifest, settings))
            return SavedState(make_settings(stored_settings(manifest)))

        super().__init__(blobs, make, Migrator, lock, announce, takes_updates)

    def repair(self, root: SavedState, manifest: Manifest) -> None:
        if manifest.erasures:
            root.loop.erase_again(manifest.erasures)


def load_newest(
    blobs: Blobs,
    announce: bool = True,
    settings: Settings | None = None,
    takes_updates: bool = False,
) -> tuple[Manifest, SavedState]:
    """The newest whole checkpoint. See `Follower` for the options."""
    follower = StateFollower(
        blobs, settings=settings, announce=announce, takes_updates=takes_updates
    )
    follower.poll()
    if not follower.manifest or not follower.root:
        raise NoStateError(f"There is no state in {blobs.location}.")
    return follower.manifest, follower.root


def copy_state(source: Blobs, target: Blobs) -> int:
    """Returns the number of events in the copy."""
    if layout := read_layout(source):
        with _writing_anew(target):
            shards = shard_stores(source, layout), shard_stores(target, layout)
            events = sum(map(copy_state, *shards))
            target.put(LAYOUT, pack(layout))
        return events
    manifest, state = load_newest(source, announce=False)
    copy = Manifest(topic=manifest.topic, settings=stored_settings(manifest), shard=manifest.shard)
    with _writing_anew(target):
        Saver(target, state, copy).save()
    return state.loop.counts.events - state.loop.logins.repeated


@contextmanager
def _writing_anew(target: Blobs) -> Iterator[None]:
    taken = DriftrecError(f"{target.location} already holds a state, which is left as it is.")
    if not target.acquire():
        raise taken
    try:
        if read_layout(target) or read_manifest(target):
            raise taken
        yield
    finally:
        target.release()
