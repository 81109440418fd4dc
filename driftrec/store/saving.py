"""Writing checkpoints: deltas of what has changed, and a new base once that would halve them."""

import secrets
import time

from msgspec.structs import replace

from driftrec.store.blobs import Blobs
from driftrec.store.format import (
    MANIFESTS,
    VERSION,
    Chain,
    Chunk,
    DamagedError,
    Manifest,
    chunk_name,
    pack,
    piece_of,
    read,
)
from driftrec.store.parts import grouped
from driftrec.store.quick import QuickChanges, UpdatePlan
from driftrec.store.schema import IncompatibleError, schema_of
from driftrec.store.scrubbing import Scrubber
from driftrec.store.updates import UpdateWriter
from driftrec.tables.stored import Stateful

_LEAST_DELTA_BYTES = 2**16
"""What a delta counts as, however small, so that their number is bounded too."""
_MOST_ERASURES = 10_000


class Saver:
    """Writes the checkpoints and updates of one object, for the process that has acquired `blobs`.

    A save that fails can be tried again.
    """

    def __init__(
        self,
        blobs: Blobs,
        root: Stateful,
        manifest: Manifest,
        in_step: bool = False,
        whole: Chain | None = None,
        plan: UpdatePlan | None = None,
    ) -> None:
        """`in_step` says that `root` is just what the manifest's last piece holds.

        `whole` names the pieces to keep as a fallback, if the manifest's last ones are damaged.
        `plan` says what updates leave out.
        """
        self.manifest = manifest
        self.bytes_written = 0
        self.scrubber = Scrubber(blobs)
        self._blobs = blobs
        self._changes = QuickChanges(root, plan or UpdatePlan())
        self.updates = UpdateWriter(blobs)
        self._schema = schema_of(root)
        self._whole = whole
        self._in_step = in_step and manifest.format == VERSION
        self._published = True
        self._tidy = False
        self._lacks_fallback = False
        if self._in_step:
            self.scrubber.adopt(manifest.chains[-1])
            for _ in self._changes.parts(everything=True):
                pass
            self._changes.saved()

    @property
    def whole_bytes(self) -> int:
        """About the size of a base."""
        return self._changes.whole_bytes

    def note_erasures(self, tombstones: list[tuple[int, int]]) -> None:
        if tombstones:
            self.manifest.erasures += tombstones
            self.manifest.erasing_since = self.manifest.erasing_since or time.time()

    def purge_due(self, delay: float) -> bool:
        since = self.manifest.erasing_since
        many = len(self.manifest.erasures) > _MOST_ERASURES
        return since is not None and (many or time.time() >= since + delay)

    def store_is_intact(self) -> bool:
        """False if the store has lost or changed our last checkpoint, as in a Redis failover."""
        try:
            stored = read(self._blobs, MANIFESTS[0], Manifest)
            is_ours = stored.stamp == self.manifest.stamp and stored.last == self.manifest.last
        except (DamagedError, IncompatibleError):  # a newer trainer would have fenced us off
            is_ours = False
        if self._in_step and not is_ours:
            self._in_step = False
            self._lacks_fallback = True  # the chain before the next base has gaps too
        return self._in_step

    def save(self) -> None:
        self._write(secrets.token_hex(8), as_base=not self.store_is_intact())
        if self._lacks_fallback or self.manifest.chain_bytes > 2 * self.whole_bytes:
            self._compact()

    def update(self, events: int) -> None:
        """Bring replicas up to date after this many events. Only if `updates.is_intact()`."""
        self.updates.write(self._changes.update(events))

    def purge(self) -> None:
        """Leave no erased user and no damage: two new bases, so that one is a fallback."""
        self.save()
        if self.manifest.last > self.manifest.chains[-1].base:
            self._compact()
        self._compact()
        self._publish(replace(self.manifest, erasures=[], erasing_since=None))

    def _compact(self) -> None:
        """The base takes the stamp of the piece that it equals, so followers need not read it."""
        self._write(self.manifest.stamp, as_base=True)
        self._lacks_fallback = False

    def _write(self, stamp: str, as_base: bool) -> None:
        if not self._published:
            self._publish(self.manifest)
        self._remove_unused()
        self._tidy = False
        old = self.manifest
        piece = old.last + 1
        parent = "" if as_base else old.stamp
        saved_at = time.time()
        updates = self.updates.pause()
        sizes = {}
        for number, (parts, is_last) in enumerate(grouped(self._changes.parts(as_base))):
            schema = self._schema if as_base and number == 0 else None
            chunk = Chunk(stamp, parent, number, is_last, parts, VERSION, schema, saved_at, updates)
            blob = pack(chunk)
            self._blobs.put(chunk_name(piece, number), blob)
            sizes[chunk_name(piece, number)] = len(blob)
        size = sum(sizes.values())
        new = replace(old, format=VERSION, stamp=stamp, saved_at=saved_at)
        if as_base:
            fallback = [self._whole] if self._whole else old.chains[-1:]
            new.chains = [*fallback, Chain(piece, piece, stamp)]
            self._whole = None
            new.chain_bytes = self.whole_bytes
        else:
            new.chains = [*old.chains[:-1], old.chains[-1]._replace(last=piece)]
            new.chain_bytes += max(size, _LEAST_DELTA_BYTES)
        # If this fails, the store may hold either manifest, so nothing goes until it has worked.
        self.manifest = new
        self._in_step = self._published = False
        self._publish(new)
        self.scrubber.note_written(new.chains[-1], sizes)
        self._changes.saved()
        self._in_step = True
        self._tidy = not as_base
        self.bytes_written += size
        self.updates.begin_after(stamp)
        self._remove_unused()

    def _publish(self, manifest: Manifest) -> None:
        for name in MANIFESTS:
            self._blobs.put(name, pack(manifest))
        self.manifest = manifest
        self._published = True

    def _remove_unused(self) -> None:
        if not self._tidy:
            kept = [range(chain.base, chain.last + 1) for chain in self.manifest.chains]
            pieces = {name: piece_of(name) for name in self._blobs.names()}
            self._blobs.delete(
                [
                    name
                    for name, piece in pieces.items()
                    if piece is not None and not any(piece in chain for chain in kept)
                ]
            )
            self._tidy = True
