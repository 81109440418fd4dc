"""How checkpoints are laid out as blobs.

A checkpoint is a numbered piece: a base with all of the state, or a delta on the piece before it.
A piece is written in chunks and exists once the manifest names it. Between checkpoints come
updates, which only replicas read. Every blob is

    "DRIFTREC" | format version (uint32) | CRC-32 of the rest (uint32) | MessagePack
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from driftrec.errors import DriftrecError
from driftrec.store.blobs import Blobs
from driftrec.store.parts import Part
from driftrec.store.schema import IncompatibleError, Schema

VERSION = 2
MANIFESTS = ("manifest", "manifest-copy")
LAYOUT = "shards"

_UPDATE = "update-"
_MAGIC = b"DRIFTREC"
_HEADER = struct.Struct("<8sII")


class DamagedError(DriftrecError):
    """A blob is missing, or is not what was written."""


class MissingError(DamagedError):
    """A blob is not there."""


class ShardedError(DriftrecError):
    """A store holds shards where one state was expected."""


class Layout(msgspec.Struct, frozen=True):
    """The only blob of a sharded state's own store."""

    topic: str
    count: int
    id: str
    """Random. It tells this state's shards from those of another state of the same topic."""


class Shard(msgspec.Struct, frozen=True):
    """Which shard a state is, and what the others need to know of it."""

    number: int
    count: int
    mixed: dict[int, int] = {}
    """Those of its partitions that have other shards' events, each with the offset of the first."""
    offsets: dict[str, list[int]] = {}
    """How far it has read each topic's partitions. -1 is one that it does not read."""


class Chain(NamedTuple):
    """The numbers of a base and of its last delta, and the stamp of the base."""

    base: int
    last: int
    stamp: str


class Manifest(msgspec.Struct, kw_only=True):
    """The one small blob that says which pieces make up the state."""

    topic: str
    settings: dict[str, Any]
    """Those that the model learns with."""
    format: int = 1
    """That of the settings and of the last chain. A fallback may be older."""
    chains: list[Chain] = []
    """The previous one, to fall back to, and the current one."""
    stamp: str = ""
    """That of the last piece."""
    chain_bytes: int = 0
    """What the current chain counts as, for compaction."""
    saved_at: float = 0
    erasures: list[tuple[int, int]] = []
    """Tombstones of the users who may still be found in stored pieces."""
    erasing_since: float | None = None
    shard: Shard | None = None

    @property
    def last(self) -> int:
        return self.chains[-1].last if self.chains else 0


class Chunk(msgspec.Struct, array_like=True):
    """One blob of a piece."""

    stamp: str
    """A random name for the state after this piece, which tells other attempts' chunks apart."""
    parent: str
    """The stamp of the piece that this one changes. Empty in a base."""
    number: int
    is_last: bool
    parts: list[Part]
    format: int = 1
    schema: Schema | None = None
    """In the first chunk of a base, from format 2 on."""
    saved_at: float = 0
    """From format 2 on."""
    updates: int = 0
    """How many blobs of updates came after the parent, all of whose changes this delta has too."""


class UpdateChunk(msgspec.Struct, array_like=True):
    """One blob of an update."""

    is_last: bool
    saved_at: float
    size: int
    compressed: bytes
    """Its parts as `size` bytes of MessagePack, under Zstandard."""


def chunk_name(piece: int, number: int) -> str:
    return f"{piece:010}-{number:05}"


def update_name(stamp: str, number: int) -> str:
    """Of that blob among the updates that follow the checkpoint with this stamp."""
    return f"{_UPDATE}{stamp}-{number:06}"


def is_update(name: str) -> bool:
    return name.startswith(_UPDATE)


def piece_of(name: str) -> int | None:
    piece = name.partition("-")[0]
    return int(piece) if piece.isdigit() else None


def pack(content: Manifest | Chunk | UpdateChunk | Layout) -> bytes:
    blob = bytearray(_HEADER.size)
    msgspec.msgpack.Encoder().encode_into(content, blob, _HEADER.size)
    _HEADER.pack_into(blob, 0, _MAGIC, VERSION, zlib.crc32(memoryview(blob)[_HEADER.size :]))
    return blob  # type: ignore[return-value]


def read[Content](blobs: Blobs, name: str, kind: type[Content]) -> Content:
    if (blob := blobs.get(name)) is None:
        raise MissingError(f"{name} is missing")
    magic, version, checksum = _HEADER.unpack_from(blob.ljust(_HEADER.size))
    body = memoryview(blob)[_HEADER.size :]
    if magic == _MAGIC and version > VERSION and name == MANIFESTS[0]:
        raise IncompatibleError(
            f"{blobs.location} has state of format {version}, and this driftrec reads up to "
            f"{VERSION}. Upgrade driftrec, or use a new --state."
        )
    if magic != _MAGIC or not 1 <= version <= VERSION or checksum != zlib.crc32(body):
        raise DamagedError(f"{name} fails its checksum")
    return msgspec.msgpack.decode(body, type=kind)


def read_piece(blobs: Blobs, piece: int, parent: str) -> Iterator[Chunk]:
    number = 0
    stamp = ""
    is_last = False
    while not is_last:
        name = chunk_name(piece, number)
        chunk = read(blobs, name, Chunk)
        if (chunk.parent, chunk.number, chunk.stamp) != (parent, number, stamp or chunk.stamp):
            raise DamagedError(f"{name} belongs to another checkpoint")
        number += 1
        stamp = chunk.stamp
        is_last = chunk.is_last
        yield chunk
