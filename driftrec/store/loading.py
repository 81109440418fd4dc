"""Reading checkpoints: the newest whole one, and later the deltas that follow it."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Generic, Protocol, TypeVar

from driftrec.store.blobs import Blobs
from driftrec.store.format import (
    MANIFESTS,
    VERSION,
    Chain,
    DamagedError,
    Manifest,
    piece_of,
    read,
    read_piece,
)
from driftrec.store.parts import Part, Update, announce_restored
from driftrec.store.schema import differences, refuse, schema_of
from driftrec.tables.stored import Stateful, leaves

Root = TypeVar("Root", bound=Stateful)

_LOG = logging.getLogger(__name__)


def read_manifest(blobs: Blobs) -> Manifest | None:
    """None if nothing has been saved here yet."""
    with suppress(DamagedError):
        return read(blobs, MANIFESTS[0], Manifest)
    # Only a first checkpoint can have been cut off before there was a manifest.
    if all(piece_of(name) == 1 for name in blobs.names()):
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

    def is_added(self, path: str) -> bool:
        """Whether the chain's format did not have this path."""


class Follower(Generic[Root]):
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
    ) -> None:
        """Without `announce`, `restored` is never called, so `root` is just what was stored."""
        self.root: Root | None = None
        """None until there is a state. A full load replaces it with another object."""
        self.manifest: Manifest | None = None
        """The one last followed."""
        self.chain = Chain(0, 0, "")
        """The pieces that `root` stands for."""
        self._blobs = blobs
        self._make = make
        self._make_migrator = migrator
        self._migrator = migrator(VERSION)
        self._announce = announce
        self._lock = lock or nullcontext()
        self._stamp = ""
        self._fell_back_in: tuple[str, int] | None = None

    @property
    def fell_back(self) -> bool:
        """Whether damage keeps `root` behind the manifest."""
        return self._fell_back_in is not None

    def poll(self) -> bool:
        """Returns whether `root` changed. If nothing is new, this costs one small read.

        It raises a DriftrecError while the store is away or holds nothing readable. Then `root`
        is still a whole checkpoint, and a later poll goes on from there.
        """
        before = self.root, self._stamp
        while (manifest := read_manifest(self._blobs)) and not self._reach(manifest):
            pass
        self.manifest = manifest or self.manifest
        return before != (self.root, self._stamp)

    def repair(self, root: Root, manifest: Manifest) -> None:
        """Called on an older checkpoint that stands in for a damaged one, before it is used."""

    def _reach(self, manifest: Manifest) -> bool:
        """False if the writer has meanwhile removed the pieces that this manifest names."""
        # Deltas cannot mend damage, so then only a new base or erasure is worth another load.
        if self._fell_back_in == (manifest.chains[-1].stamp, len(manifest.erasures)):
            return True
        if self.root is not None and not self.fell_back:
            with suppress(DamagedError):
                self._apply_deltas(self.root, manifest)
            if self._stamp == manifest.stamp:
                return True
        return self._load(manifest)

    def _apply_deltas(self, root: Root, manifest: Manifest) -> None:
        for chain in manifest.chains:
            if chain.stamp == self._stamp:  # compaction: this base holds what we have
                self.chain = chain._replace(last=chain.base)
            while chain.stamp == self.chain.stamp and self.chain.last < chain.last:
                chunks = list(read_piece(self._blobs, self.chain.last + 1, self._stamp))
                parts = [part for chunk in chunks for part in chunk.parts]
                update = Update(root, self._migrator.parts(parts))
                with self._lock:
                    update.apply(mark=True)
                    if self._announce:
                        announce_restored(root, update.paths)
                self.chain = chain._replace(last=self.chain.last + 1)
                self._stamp = chunks[0].stamp

    def _load(self, manifest: Manifest) -> bool:
        chains = list(manifest.chains)
        location = self._blobs.location
        while chains:
            chain = chains.pop()
            root = self._make(manifest)
            piece = chain.base
            try:
                migrator, stamp = self._load_base(root, piece)
                for piece in range(chain.base + 1, chain.last + 1):
                    for chunk in read_piece(self._blobs, piece, stamp):
                        Update(root, migrator.parts(chunk.parts)).apply()
                    stamp = chunk.stamp
            except DamagedError as error:
                newer = read_manifest(self._blobs)
                if not newer or newer.chains[0].base != manifest.chains[0].base:
                    return False
                _LOG.error("%s is damaged: %s. Trying the checkpoint before.", location, error)
                if piece > chain.base:
                    chains.append(chain._replace(last=piece - 1))
                continue
            self._fell_back_in = None
            if chain != manifest.chains[-1]:
                self._fell_back_in = manifest.chains[-1].stamp, len(manifest.erasures)
            if self._announce or self.fell_back:
                announce_restored(root)
            if self.fell_back:
                self.repair(root, manifest)
            with self._lock:
                self.root = root
                self.chain = chain
                self._stamp = stamp
                self._migrator = migrator
            return True
        raise DamagedError(f"{location} has no whole checkpoint left. Use a new --state.")

    def _load_base(self, root: Root, piece: int) -> tuple[Migrator, str]:
        """Returns what reads the deltas that follow, and the stamp that they start from."""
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
        return migrator, chunk.stamp
