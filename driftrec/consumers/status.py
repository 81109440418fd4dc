"""How a trainer is doing, and how it waits for a service that is away."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from prometheus_client import Histogram

from driftrec.consumers.lag import lag_of
from driftrec.errors import RefusedError, UnavailableError
from driftrec.kafka.ends import Ends
from driftrec.loop.prequential import Loop
from driftrec.state.history import History
from driftrec.state.root import TopicProgress

Service = Literal["kafka", "store"]

_LOG = logging.getLogger(__name__)
_RETRY_SECONDS = 0.5
_REMINDER_SECONDS = 60.0


LATENCY_BUCKETS = [float(f"{digit}e{power}") for power in range(-4, 1) for digit in (1, 2.5, 5)]


def _batch_histogram() -> Histogram:
    meaning = "Time to learn a batch."
    return Histogram("driftrec_batch_seconds", meaning, registry=None, buckets=LATENCY_BUCKETS)


class StoppedError(Exception):
    """The trainer was told to stop while it waited."""


@dataclass
class TrainerStatus:
    """What other threads may read about a running trainer."""

    role: Literal["starting", "standby", "training"] = "starting"
    shard_count: int = 1
    shard: int | None = None
    """The one that it has, if there are several."""
    shared_partitions: int = 0
    """Those of the topic that it reads though they are another shard's."""
    loop: Loop | None = None
    history: History | None = None
    standby_events: int | None = None
    """Those in the copy that a standby holds."""
    kafka_trouble: str | None = None
    store_trouble: str | None = None
    ends: dict[str, Ends] = field(default_factory=dict)
    """Where each topic ended a moment ago."""
    progress: dict[str, TopicProgress] = field(default_factory=dict)
    """How far each topic has been learned."""
    checkpoints: int = 0
    checkpoint_seconds: float = 0
    checkpoint_bytes: int = 0
    """Both include updates."""
    updates: int = 0
    update_bytes: int = 0
    checkpointed_at: float = 0
    fallbacks: int = 0
    repairs: int = 0
    batch_seconds: Histogram = field(default_factory=_batch_histogram)

    @property
    def lag(self) -> int | None:
        """Messages not yet learned. None until that is known."""
        return lag_of(self.progress, self.ends.copy()) if self.ends and self.progress else None


class RetryPolicy:
    """Waits out outages of Kafka and the store, and reports them in the status and the log."""

    def __init__(self, status: TrainerStatus, stop: threading.Event) -> None:
        self.fatal: tuple[type[UnavailableError], ...] = (RefusedError,)
        """Errors that are not worth waiting out."""
        self._status = status
        self._stop = stop
        self._logged_at: dict[Service, float] = {}

    def note(self, service: Service, error: UnavailableError | None) -> None:
        if isinstance(error, self.fatal):
            raise error
        setattr(self._status, f"{service}_trouble", error and str(error))
        if not error and service in self._logged_at:
            del self._logged_at[service]
            _LOG.info("The wait for %s is over.", "Kafka" if service == "kafka" else "the store")
        logged_at = self._logged_at.get(service, -_REMINDER_SECONDS)
        if error and time.monotonic() - logged_at >= _REMINDER_SECONDS:
            _LOG.warning("%s Waiting.", error)
            self._logged_at[service] = time.monotonic()

    def retry[Result](self, service: Service, action: Callable[[], Result]) -> Result:
        while True:
            try:
                result = action()
            except UnavailableError as error:
                self.note(service, error)
                self.pause()
            else:
                self.note(service, None)
                return result

    def check_stop(self) -> None:
        if self._stop.is_set():
            raise StoppedError

    def pause(self) -> None:
        # Not `stop.wait`: a signal handler that sets it meanwhile could deadlock.
        self.check_stop()
        time.sleep(_RETRY_SECONDS)
