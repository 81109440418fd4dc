"""Updates: small blobs that keep replicas fresh between checkpoints, and that restarts ignore.

They are numbered from the checkpoint that they follow, and only that checkpoint's writer adds any.
The manifest does not name them: a reader asks for the next one. The next checkpoint removes them.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator

import msgspec
import pyarrow as pa

from driftrec.store.blobs import Blobs
from driftrec.store.format import (
    DamagedError,
    MissingError,
    UpdateChunk,
    is_update,
    pack,
    read,
    update_name,
)
from driftrec.store.parts import PART_BYTES, Part, grouped

_LOG = logging.getLogger(__name__)
_CODEC = pa.Codec("zstd", 1)
_SCRUBBED_BYTES = 2**17
_LEAST_BYTES = 2**12
"""What reading a blob counts as, however small, so that the number of requests is bounded too."""


class UpdateWriter:
    """Writes updates, for the process that has acquired `blobs`."""

    def __init__(self, blobs: Blobs) -> None:
        self.stored_bytes = 0
        self._blobs = blobs
        self._stamp: str | None = None
        """None while the next thing written must be a checkpoint."""
        self._count = 0
        self._last = ("", 0)
        """The name and size of the last blob."""
        self._names: deque[str] = deque()
        """All to be removed, with those longest unchecked first."""
        self._names += filter(is_update, blobs.names())
        self.has_leftovers = bool(self._names)
        """Whether an earlier writer ended with updates, so that replicas are ahead of this one."""

    def is_intact(self) -> bool:
        """Whether an update may be written. A store that fails over loses the last ones first."""
        name, size = self._last
        if self._stamp and self._count and self._blobs.sizes([name]) != [size]:
            self._stamp = None
        return self._stamp is not None

    def write(self, parts: Iterator[Part]) -> None:
        stamp = self._stamp
        assert stamp, "an update follows a checkpoint of the same writer"
        self._stamp = None  # unless all of it is written
        saved_at = time.time()
        for group, is_last in grouped(parts):
            encoded = msgspec.msgpack.encode(group)
            compressed = _CODEC.compress(encoded, asbytes=True)
            blob = pack(UpdateChunk(is_last, saved_at, len(encoded), compressed))
            name = update_name(stamp, self._count)
            self._count += 1  # a write that fails may yet have taken effect
            self._names.appendleft(name)
            self._blobs.put(name, blob, durable=False)
            self._last = name, len(blob)
            self.stored_bytes += len(blob)
        self._stamp = stamp

    def scrub(self) -> None:
        """Read some back. A checkpoint mends any damage, so then that is next."""
        spent = 0
        for _ in range(len(self._names) if self._stamp else 0):
            try:
                chunk = read(self._blobs, self._names[0], UpdateChunk)
            except DamagedError:
                self._stamp = None
                return
            self._names.rotate(-1)
            spent += max(len(chunk.compressed), _LEAST_BYTES)
            if spent >= _SCRUBBED_BYTES:
                return

    def pause(self) -> int:
        """A checkpoint is being written. Returns how many blobs a reader may have taken."""
        self._stamp = None
        return self._count

    def begin_after(self, stamp: str) -> None:
        """The checkpoint with this stamp is in the manifest."""
        self._count = 0
        if self._names:
            self._blobs.delete(list(self._names))
        self._names.clear()
        self.stored_bytes = 0
        self.has_leftovers = False
        self._stamp = stamp


class UpdateReader:
    """Reads the updates that follow one checkpoint."""

    def __init__(self, blobs: Blobs, stamp: str) -> None:
        self.taken = 0
        """The blobs whose parts have been used."""
        self._blobs = blobs
        self._stamp = stamp
        self._held: list[UpdateChunk] = []
        """Read, and not yet taken."""
        self._has_warned = False

    def read(self) -> Iterator[tuple[list[Part], float]]:
        """The parts of whole updates, many at a time, and when the last of them was written."""
        while chunks := self._read_some():
            parts = [part for chunk in chunks for part in _parts_of(chunk)]
            yield parts, chunks[-1].saved_at
            self.taken += len(chunks)  # only now, so that none is skipped after an error
            del self._held[: len(chunks)]
            if sum(chunk.size for chunk in chunks) < PART_BYTES:
                return

    def _read_some(self) -> list[UpdateChunk]:
        chunks = self._held
        size = sum(chunk.size for chunk in chunks)
        while size < PART_BYTES or not chunks[-1].is_last:
            try:
                name = update_name(self._stamp, self.taken + len(chunks))
                chunks.append(read(self._blobs, name, UpdateChunk))
            except MissingError:
                break
            except DamagedError as error:
                if not self._has_warned:
                    _LOG.warning("%s. Waiting for the next checkpoint.", error)
                self._has_warned = True
                break
            size += chunks[-1].size
        whole = max((count for count, chunk in enumerate(chunks, 1) if chunk.is_last), default=0)
        return chunks[:whole]


def _parts_of(chunk: UpdateChunk) -> list[Part]:
    encoded = _CODEC.decompress(chunk.compressed, chunk.size, asbytes=True)
    return msgspec.msgpack.decode(encoded, type=list[Part])
