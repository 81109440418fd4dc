"""Blobs as files. The writer holds the system's file lock, which ends with its process."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from driftrec.errors import RefusedError, UnavailableError
from driftrec.store.blobs import FencedError

_SUFFIX = ".driftrec"
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class DirectoryBlobs:
    """Blobs as files in a directory. The writer holds a file lock."""

    def __init__(self, directory: Path) -> None:
        self.location = str(directory)
        self._directory = directory
        self._unfinished = directory / "driftrec.unfinished"
        self._lock = FileLock(directory / "driftrec.lock", blocking=False, thread_local=False)
        self._locked: os.stat_result | None = None

    def within(self, name: str) -> "DirectoryBlobs":
        return DirectoryBlobs(self._directory / name)

    def acquire(self) -> bool:
        with self._explained():
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                return False
            self._locked = Path(self._lock.lock_file).stat()
            self._unfinished.unlink(missing_ok=True)
        return True

    def release(self) -> None:
        self._locked = None
        self._lock.release(force=True)

    def get(self, name: str) -> bytes | None:
        with self._explained():
            try:
                return self._path(name).read_bytes()
            except FileNotFoundError:
                return None

    def put(self, name: str, data: bytes, durable: bool = True) -> None:
        with self._explained():
            self._check_lock()
            try:
                self._unfinished.write_bytes(data)
                if durable:
                    _sync(self._unfinished)
                self._unfinished.replace(self._path(name))
            finally:
                self._unfinished.unlink(missing_ok=True)
            if durable:
                _sync(self._directory)

    def delete(self, names: list[str]) -> None:
        with self._explained():
            self._check_lock()
            for name in names:
                self._path(name).unlink(missing_ok=True)

    def names(self) -> list[str]:
        with self._explained():
            return [path.stem for path in self._directory.glob(f"*{_SUFFIX}")]

    def sizes(self, names: list[str]) -> list[int]:
        with self._explained():
            return [path.stat().st_size if path.exists() else 0 for path in map(self._path, names)]

    def _check_lock(self) -> None:
        """If the directory was removed or replaced, another trainer can have locked the new one."""
        file = Path(self._lock.lock_file)
        if not (self._locked and file.exists() and os.path.samestat(self._locked, file.stat())):
            raise FencedError(f"The lock on {self.location} is gone.")

    def _path(self, name: str) -> Path:
        return self._directory / f"{name}{_SUFFIX}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = RefusedError if error.errno in _REFUSALS else UnavailableError
            raise kind(f"Cannot use {self.location}: {error.strerror}.") from error
