"""The life cycle of a server that runs as a child process."""

import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import ClassVar, Self

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 120


class ServiceUnavailableError(RuntimeError):
    """This machine cannot run the service. The message says what to install."""


def find_program(name: str, debian_package: str) -> str:
    if path := shutil.which(name):
        return path
    raise ServiceUnavailableError(f"{name} is not on PATH: apt-get install {debian_package}")


def free_ports(count: int) -> list[int]:
    # All are held at once, so that none is handed out twice.
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


class LocalServer(ABC):
    """A server on loopback whose address and data outlive `stop`, until the `with` block ends."""

    ready_message: ClassVar[str]
    address: str

    def __init__(self) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="driftrec-", ignore_cleanup_errors=True)
        self.directory = Path(self._scratch.name)
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _command(self) -> list[str]:
        """The command line, which runs in `directory`."""

    def start(self) -> None:
        """Return once the server accepts clients. Does nothing if it already runs."""
        if self._process and self._process.poll() is None:
            return
        log_path = self.directory / "server.log"
        with log_path.open("wb") as log:
            self._process = subprocess.Popen(
                self._command(),
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.ready_message not in log_path.read_text(errors="replace"):
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                output = log_path.read_text(errors="replace")
                raise RuntimeError(f"{type(self).__name__} did not start:\n{output}")
            time.sleep(0.02)

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process:
            self._process.terminate()
            self._process.wait(TIMEOUT_SECONDS)

    def kill(self) -> None:
        """End as in a crash."""
        if self._process:
            self._process.kill()
            self._process.wait()

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Be down inside the block and up after it, even if it fails: servers are shared."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()  # The data is about to go, so a clean shutdown would only cost time.
        self._scratch.cleanup()
