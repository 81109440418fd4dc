"""Reading checkpoints: the newest whole one, and later the deltas that follow it."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from driftrec.store.blobs import Blobs
from driftrec.store.format import (
    LAYOUT,
    MANIFESTS,
    VERSION,
    Chain,
    Chunk,
    DamagedError,
    Layout,
    Manifest,
    ShardedError,
    is_update,
    piece_of,
    read,
    read_piece,
)
from driftrec.store.parts import Part, Update, announce_restored
from driftrec.store.schema import differences, refuse, schema_of
from driftrec.store.updates import UpdateReader
from driftrec.tables.stored import Stateful, leaves

_LOG = logging.getLogger(__name__)
_LEAST_RELOAD_SECONDS = 5.0
_RELOAD_SHARE = 0.05
"""Of its time, what a follower spends on finding out whether damage has gone."""


def read_manifest(blobs: Blobs) -> Manifest | None:
    """None if nothing has been saved here yet."""
    with suppress(DamagedError):
        return read(blobs, MANIFESTS[0], Manifest)
    names = blobs.names()
    if LAYOUT in names:
        count = read(blobs, LAYOUT, Layout).count
        raise ShardedError(
            f"{blobs.location} has {count} shards. Train it with --shards {count}, or read one of "
            f"them, such as {blobs.within('shard-0').location}."
        )
    # Only a first checkpoint can have been cut off before there was a manifest.
    if all(piece_of(name) == 1 or is_update(name) for name in names):
        return None
    faults = []
    for name in MANIFESTS:
        try:
            manifest = read(blobs, name, Manifest)
        except DamagedError as error:
            faults.append(str(error))
            continue
        if faults:
            _LOG.error("%s is damaged: %s. Using its copy.", blobs.location, faults[0])
        return manifest
    raise DamagedError(f"{blobs.location} is damaged: {' and '.join(faults)}. Use a new --state.")


class Migrator(Protocol):
    """Turns the parts of one chain into today's format."""

    def parts(self, parts: list[Part]) -> list[Part]: ...

    def erasures(self, stored: list[tuple[int, int]]) -> list[tuple[int, int]]: ...

    def is_added(self, path: str) -> bool:
        """Whether the chain's format did not have this path."""


class _Loaded[Root: Stateful](NamedTuple):
    root: Root
    chain: Chain
    stamp: str
    saved_at: float
    migrator: Migrator
    updates: UpdateReader


class _Damage(NamedTuple):
    """Deltas cannot mend damage, so only a new base, an erasure or time is worth another load."""

    cause: str
    seen_in: tuple[int, str, int]
    retry_at: float


def _base_and_erasures(manifest: Manifest) -> tuple[int, str, int]:
    chain = manifest.chains[-1]
    return chain.base, chain.stamp, len(manifest.erasures)


class Follower[Root: Stateful]:
    """A copy of the stored state that `poll` keeps up to date, at the cost of what has changed.

    `make` gives the empty object that a manifest's state is loaded into, and `migrator` what reads
    a chain of some format. Other threads may use `root` while they hold `lock`: it is taken to
    change the object, never to wait for the store. Rows that a delta changes are flagged as dirty.
    """

    def __init__(
        self,
        blobs: Blobs,
        make: Callable[[Manifest], Root],
        migrator: Callable[[int], Migrator],
        lock: AbstractContextManager[Any] | None = None,
        announce: bool = True,
        takes_updates: bool = False,
    ) -> None:
        """Without `announce`, `restored` is never called, so `root` is just what was stored.

        If it `takes_updates`, `root` is newer than the checkpoint, and good only for reading.
        """
        self.root: Root | None = None
        """None until there is a state. A full load replaces it with another object."""
        self.manifest: Manifest | None = None
        """The one last followed. Its `saved_at` is that of `root`, even after a fallback."""
        self.chain = Chain(0, 0, "")
        """The pieces that `root` stands for."""
        self.fallback: Chain | None = None
        """While there is damage: the newest stored pieces that are whole, if any are."""
        self._blobs = blobs
        self._make = make
        self._make_migrator = migrator
        self._migrator = migrator(VERSION)
        self._announce = announce
        self._lock = lock or nullcontext()
        self._takes_updates = takes_updates
        self._updates = UpdateReader(blobs, "")
        self._stamp = ""
        self._saved_at = 0.0
        self._damage: _Damage | None = None

    @property
    def fell_back(self) -> bool:
        """Whether damage keeps `root` behind the manifest."""
        return self._damage is not None

    @property
    def damage(self) -> str | None:
        """What is damaged, while `fell_back`."""
        return self._damage.cause if self._damage else None

    def poll(self) -> bool:
        """Returns whether `root` changed. If nothing is new, this costs a small read or two.

        It raises a DriftrecError while the store is away or holds nothing readable. Then `root`
        is still a whole checkpoint, and a later poll goes on from there.
        """
        before = self.root, self._stamp, self._updates.taken
        while (manifest := self._read_manifest()) and not self._reach(manifest):
            pass
        if manifest:
            self.manifest = replace(manifest, saved_at=self._saved_at)
        return before != (self.root, self._stamp, self._updates.taken)

    def repair(self, root: Root, manifest: Manifest) -> None:
        """Called on an older checkpoint that stands in for a damaged one, before it is used."""

    def _read_manifest(self) -> Manifest | None:
        manifest = read_manifest(self._blobs)
        if manifest:
            manifest.erasures = self._make_migrator(manifest.format).erasures(manifest.erasures)
        return manifest

    def _reach(self, manifest: Manifest) -> bool:
        """False if the writer has meanwhile removed the pieces that this manifest names."""
        if damage := self._damage:
            is_same = damage.seen_in == _base_and_erasures(manifest)
            return (is_same and time.monotonic() < damage.retry_at) or self._load(manifest)
        if self.root is not None:
            with suppress(DamagedError):
                self._apply_deltas(self.root, manifest)
            if self._stamp == manifest.stamp:
                if not self._updates.taken:
                    self._saved_at = manifest.saved_at
                self._apply_updates(self.root)
                return True
        return self._load(manifest)

    def _apply_deltas(self, root: Root, manifest: Manifest) -> None:
        for chain in manifest.chains:
            if chain.stamp == self._stamp:  # compaction: this base holds what we have
                self.chain = chain._replace(last=chain.base)
            while chain.stamp == self.chain.stamp and self.chain.last < chain.last:
                chunks = list(read_piece(self._blobs, self.chain.last + 1, self._stamp))
                if chunks[0].updates < self._updates.taken:
                    return  # it is another writer's, and would leave some of them in place
                parts = [part for chunk in chunks for part in chunk.parts]
                self._apply(root, self._migrator.parts(parts))
                self.chain = chain._replace(last=self.chain.last + 1)
                self._stamp = chunks[0].stamp
                self._saved_at = chunks[0].saved_at
                self._updates = UpdateReader(self._blobs, self._stamp)

    def _apply_updates(self, root: Root) -> None:
        if self._takes_updates:
            for parts, saved_at in self._updates.read():
                self._apply(root, parts)
                self._saved_at = saved_at

    def _apply(self, root: Root, parts: list[Part]) -> None:
        update = Update(root, parts)
        with self._lock:
            update.apply(mark=True)
            if self._announce:
                announce_restored(root, update.paths)

    def _load(self, manifest: Manifest) -> bool:
        began = time.monotonic()
        chains = list(manifest.chains)
        faults = []
        loaded = None
        while chains and not loaded:
            try:
                loaded = self._load_chain(manifest, chains)
            except DamagedError as error:
                newer = read_manifest(self._blobs)
                if not newer or newer.chains[0].base != manifest.chains[0].base:
                    return False
                faults.append(f"{self._blobs.location} is damaged: {error}.")
                if not self._damage:
                    _LOG.error("%s Trying the checkpoint before.", faults[-1])
        if loaded and not faults:
            loaded = self._with_updates(loaded._replace(saved_at=manifest.saved_at))
            if self._announce:
                announce_restored(loaded.root)
            self._use(loaded)
            self._damage = None
            self.fallback = None
            return True
        self._fall_back(manifest, loaded)
        pause = max((time.monotonic() - began) / _RELOAD_SHARE, _LEAST_RELOAD_SECONDS)
        self._damage = _Damage(faults[0], _base_and_erasures(manifest), time.monotonic() + pause)
        return True

    def _with_updates(self, loaded: _Loaded[Root]) -> _Loaded[Root]:
        """Before it is used, or it would for a moment list what has been hidden since."""
        if self._takes_updates:
            for parts, saved_at in loaded.updates.read():
                Update(loaded.root, parts).apply()
                loaded = loaded._replace(saved_at=saved_at)
        return loaded

    def _fall_back(self, manifest: Manifest, loaded: _Loaded[Root] | None) -> None:
        """To what could be loaded, unless the copy in memory is as new."""
        if loaded and (self.root is None or loaded.chain.last > self.chain.last):
            announce_restored(loaded.root)
            self.repair(loaded.root, manifest)
            self._use(loaded)
        elif self.root is not None:
            if not self._damage or self._damage.seen_in != _base_and_erasures(manifest):
                with self._lock:
                    if not self._announce:
                        announce_restored(self.root)
                    self.repair(self.root, manifest)
        else:
            location = self._blobs.location
            raise DamagedError(f"{location} has no whole checkpoint left. Use a new --state.")
        self.fallback = loaded.chain if loaded else None

    def _use(self, loaded: _Loaded[Root]) -> None:
        with self._lock:
            self.root = loaded.root
            self.chain = loaded.chain
            self._stamp = loaded.stamp
            self._saved_at = loaded.saved_at
            self._migrator = loaded.migrator
            self._updates = loaded.updates

    def _load_chain(self, manifest: Manifest, chains: list[Chain]) -> _Loaded[Root]:
        """Takes the last of `chains`. If a delta is damaged, it puts back the pieces before it."""
        chain = chains.pop()
        root = self._make(manifest)
        migrator, chunk = self._load_base(root, chain.base)
        for piece in range(chain.base + 1, chain.last + 1):
            parent = chunk.stamp
            try:
                for chunk in read_piece(self._blobs, piece, parent):
                    Update(root, migrator.parts(chunk.parts)).apply()
            except DamagedError:
                chains.append(chain._replace(last=piece - 1))
                raise
        updates = UpdateReader(self._blobs, chunk.stamp)
        return _Loaded(root, chain, chunk.stamp, chunk.saved_at, migrator, updates)

    def _load_base(self, root: Root, piece: int) -> tuple[Migrator, Chunk]:
        """Returns what reads the deltas that follow, and the base's last chunk."""
        unfilled = {leaf.path for leaf in leaves(root)}
        for chunk in read_piece(self._blobs, piece, ""):
            if chunk.number == 0:
                migrator = self._make_migrator(chunk.format)
                if chunk.format == VERSION:
                    refuse(differences(chunk.schema or {}, schema_of(root)))
            update = Update(root, migrator.parts(chunk.parts))
            update.apply()
            unfilled -= update.paths
        refuse([f"it lacks {path}" for path in sorted(unfilled) if not migrator.is_added(path)])
        return migrator, chunk
