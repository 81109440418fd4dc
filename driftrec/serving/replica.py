"""A read-only copy of a trainer's state, which a thread keeps up to date."""

import logging
import threading
from collections.abc import Callable
from typing import Any, Protocol

from driftrec.errors import DriftrecError, UnavailableError
from driftrec.queries.queries import Queries
from driftrec.state.root import Offsets, StateFollower
from driftrec.store.blobs import Blobs
from driftrec.store.format import Manifest, ShardedError

_LOG = logging.getLogger(__name__)
_POLL_SECONDS = 0.02
_RETRY_SECONDS = 0.5


class Answering(Protocol):
    """A replica, or several of which any may answer."""

    @property
    def ready(self) -> bool: ...

    @property
    def trouble(self) -> str | None: ...

    @property
    def manifest(self) -> Manifest | None: ...

    @property
    def offsets(self) -> Offsets | None: ...

    def ask[Answer](
        self, question: Callable[..., Answer], *arguments: Any, **named: Any
    ) -> Answer: ...


class Replica:
    """A read-only copy of a trainer's state, which follows its checkpoints and updates.

    As a context manager, it is the lock under which its follower changes the state.
    """

    def __init__(self, blobs: Blobs) -> None:
        self.trouble: str | None = None
        """Why the store cannot be followed, while that is so."""
        self.has_looked = False
        """Whether its first load is over, whatever came of it."""
        self._blobs = blobs
        self._lock = threading.Lock()
        self._follower = self._new_follower()
        self._queries: Queries | None = None

    @property
    def ready(self) -> bool:
        return self._queries is not None

    @property
    def manifest(self) -> Manifest | None:
        return self._follower.manifest

    @property
    def offsets(self) -> Offsets | None:
        return self._follower.root.offsets if self._follower.root else None

    def ask[Answer](self, question: Callable[..., Answer], *arguments: Any, **named: Any) -> Answer:
        """Call a method of `Queries` between two deltas."""
        if self._queries:  # or it would wait for the lock while the kernels load
            with self._lock:
                if self._queries:
                    return question(self._queries, *arguments, **named)
        raise UnavailableError("There is no model yet. It comes with a trainer's first checkpoint.")

    def follow(self, stop: threading.Event) -> None:
        is_announced = False
        while not stop.is_set():
            try:
                self._follower.poll()
            except ShardedError:
                pass  # the server is about to notice
            except DriftrecError as error:
                self._note(str(error))
            except Exception as error:
                _LOG.exception("The state could not be read.")
                self._note(f"The state could not be read: {error!r}.")
                if not self._queries:
                    self._follower = self._new_follower()
            else:
                damage = self._follower.damage
                self._note(damage and f"{damage} The model is an older one.")
                if not self.ready and not is_announced:
                    _LOG.info("There is no state in %s yet. Waiting.", self._blobs.location)
                is_announced = True
            self.has_looked = True
            stop.wait(_RETRY_SECONDS if self.trouble else _POLL_SECONDS)

    def _new_follower(self) -> StateFollower:
        return StateFollower(self._blobs, self, takes_updates=True)

    def _note(self, trouble: str | None) -> None:
        if bool(trouble) != bool(self.trouble):
            _LOG.warning("%s", f"{trouble} Trying again." if trouble else "Following the store.")
        self.trouble = trouble

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        queries = self._queries
        root = self._follower.root
        try:
            if failure or not root:
                self._queries = None  # half of a delta is no state to answer from
            elif queries and queries.loop is root.loop:
                queries.refresh()
                queries.catch_up()
            else:
                queries = Queries(root.loop)
                queries.warm_up()
                self._queries = queries
        finally:
            self._lock.release()
