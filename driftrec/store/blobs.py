"""What checkpoints need of a place to live in: named blobs, and one writer at a time."""

from pathlib import Path
from typing import Protocol

from driftrec.errors import DriftrecError


class FencedError(DriftrecError):
    """Another trainer has taken over, so this one may not write."""


class Blobs(Protocol):
    """A place for named blobs, with one writer at a time.

    Every method raises UnavailableError while the place is away or full.
    """

    location: str
    """For messages: without any password."""

    def within(self, name: str) -> "Blobs":
        """Another place inside this one, with a writer of its own."""

    def acquire(self) -> bool:
        """Become the writer, unless another process is."""

    def release(self) -> None: ...

    def get(self, name: str) -> bytes | None: ...

    def put(self, name: str, data: bytes, durable: bool = True) -> None:
        """Write all of it or none. Only the writer may.

        Unless it is `durable`, a power cut may leave it missing or cut short.
        """

    def delete(self, names: list[str]) -> None: ...

    def names(self) -> list[str]: ...

    def sizes(self, names: list[str]) -> list[int]:
        """In bytes, without reading the blobs. A missing one has 0."""


def open_blobs(location: str | Path, lease_seconds: float = 10) -> Blobs:
    """A directory, or a `redis://`, `rediss://` or `unix://` URL."""
    if "://" in str(location):
        from driftrec.store.in_redis import RedisBlobs

        return RedisBlobs(str(location), lease_seconds)
    from driftrec.store.in_directory import DirectoryBlobs

    return DirectoryBlobs(Path(location))
