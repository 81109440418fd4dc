"""How far a server has come towards its first model."""

import threading
import time
from dataclasses import dataclass

from numba.core.event import Event, Listener, install_listener

from driftrec.serving.replica import Answering

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Progress:
    """What a server that has no model yet has been doing."""

    seconds: float
    compiled: int
    """Functions that this process has compiled, because no earlier one left them in the cache."""


class Startup(Listener):  # type: ignore[misc]
    """Counts what this process compiles until a replica has its first model."""

    def __init__(self) -> None:
        self.ready = threading.Event()
        self._began = time.monotonic()
        self._compiled = 0

    @property
    def progress(self) -> Progress:
        return Progress(time.monotonic() - self._began, self._compiled)

    def watch(self, replica: Answering, stop: threading.Event) -> None:
        with install_listener("numba:compile", self):
            while not replica.ready:
                if stop.wait(_POLL_SECONDS):
                    return
        self._compiled = 0
        self.ready.set()

    def on_start(self, event: Event) -> None:
        pass

    def on_end(self, event: Event) -> None:
        self._compiled += 1
