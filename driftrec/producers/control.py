"""Writing to the control topic, which a trainer reads beside the user's own."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future

from driftrec.archive import Entry, Origin, entries_of, lasting
from driftrec.errors import RefusedError
from driftrec.events.batch import Batch, Kind, joined, numbers
from driftrec.events.validity import refuse_faults
from driftrec.events.wire.arrow import arrow_messages
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster, TopicFacts
from driftrec.kafka.ends import Ends
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import archive_topic, control_topic
from driftrec.producers.archiving import ArchiveWriter

_LOG = logging.getLogger(__name__)
_SECONDS_PER_WARNING = 60


class ControlWriter:
    """Sends events to a topic's control topic, and waits until Kafka has them.

    Those that must outlast it also go to the archive. Threads may share it.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._control = control_topic(topic)
        self._ensure_topic()
        self._check_settings()
        self._sender = Sender(cluster, timeout_seconds=TIMEOUT_SECONDS)
        self._archive = ArchiveWriter(cluster, topic)
        self._warned_at = -math.inf
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Batch, Future[None]]] = deque()

    def write(self, batch: Batch) -> None:
        """Returns once Kafka has all of the events. If one is bad, none is sent."""
        refuse_faults(batch)
        outcome: Future[None] = Future()
        self._waiting.append((batch, outcome))
        with self._lock:
            if not outcome.done():
                self._send_waiting()
        outcome.result()

    def _send_waiting(self) -> None:
        """Writes that came during the last round trip share the next, and its outcome."""
        batches, outcomes = zip(
            *[self._waiting.popleft() for _ in range(len(self._waiting))], strict=True
        )
        try:
            self._send(joined(list(batches)))
        except Exception as error:
            for outcome in outcomes:
                outcome.set_exception(error)
        else:
            for outcome in outcomes:
                outcome.set_result(None)

    def _send(self, batch: Batch) -> None:
        topic_id = self._ensure_topic().id
        kept = lasting(batch)
        erases = (numbers(kept["kind"], 0) == Kind.ERASE).any()
        ends = Ends.now(self._cluster, self._topic) if erases else None
        start = self._end() if len(kept) else 0
        headers = ends.as_headers() if ends else {}
        for message in arrow_messages(batch):
            self._sender.send(self._control, message, partition=0, headers=headers)
        self._sender.flush()
        if len(kept):
            self._keep(entries_of(kept, Origin(topic_id, start, self._end()), ends))

    def _keep(self, entries: Iterable[Entry]) -> None:
        try:
            self._archive.write(entries)
        except RefusedError as error:  # the write has taken effect, and trying again would not help
            if time.monotonic() - self._warned_at > _SECONDS_PER_WARNING:
                self._warned_at = time.monotonic()
                _LOG.warning(
                    "%s Writes last only as long as %s keeps them. Create %s with "
                    "cleanup.policy=compact, allow Write on it, and run `driftrec archive`.",
                    error,
                    self._control,
                    archive_topic(self._topic),
                )

    def _ensure_topic(self) -> TopicFacts:
        """Before each write, since it may have been deleted."""
        return self._cluster.ensure_topic_beside(self._topic, self._control)

    def _check_settings(self) -> None:
        """Somebody else may have made the topics, and a shorter retention would delete data."""
        archive = archive_topic(self._topic)
        retention = (self._cluster.own_settings(self._topic) or {}).get("retention.ms")
        for name, setting, wanted in (
            (self._control, "retention.ms", retention),
            (archive, "cleanup.policy", "compact"),
        ):
            own = self._cluster.own_settings(name)
            if wanted and own is not None and own.get(setting) != wanted:
                _LOG.warning("Topic %s should have %s=%s.", name, setting, wanted)

    def _end(self) -> int:
        return self._cluster.offsets(self._control, range(1), "latest", uncommitted=True)[0]
