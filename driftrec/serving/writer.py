"""The API's side of Kafka: it sends writes, and measures how far behind the replica is."""

import logging
import threading

from driftrec.consumers.lag import lag_of, read_ends
from driftrec.errors import DriftrecError, UnavailableError
from driftrec.events.batch import Batch
from driftrec.events.validity import refuse_faults
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends
from driftrec.kafka.topics import control_topic
from driftrec.producers.control import ControlWriter
from driftrec.serving.replica import Answering
from driftrec.store.format import Layout, Manifest

_LOG = logging.getLogger(__name__)
_POLL_SECONDS = 1.0
_RETRY_SECONDS = 0.2
_WAIT_FOR_TOPIC = 3.0


def check_topic(manifest: Manifest | Layout | None, topic: str) -> None:
    if manifest and manifest.topic != topic:
        raise DriftrecError(
            f"The state has learned from topic {manifest.topic}, so writes for {topic} would "
            "never reach it. Correct --topic."
        )


class KafkaWriter:
    """Sends the API's writes to Kafka, and measures the replica's lag.

    Reads never wait for it, so they go on while Kafka is away.
    """

    def __init__(self, cluster: Cluster, topic: str, replica: Answering) -> None:
        self.lag: int | None = None
        """Messages that the replica's model has not learned. None if that is not known."""
        self.ends: dict[str, Ends] = {}
        """Where the topics ended when that was measured."""
        self.trouble: str | None = None
        self._cluster = cluster
        self._topic = topic
        self._replica = replica
        self._writer: ControlWriter | None = None
        self._connected = threading.Event()

    def write(self, batch: Batch) -> None:
        """Returns once Kafka has all of the events."""
        refuse_faults(batch)
        check_topic(self._replica.manifest, self._topic)
        self._connected.wait(_WAIT_FOR_TOPIC)
        if not self._writer:
            raise UnavailableError(self.trouble or "Kafka has not answered yet.")
        self._writer.write(batch)

    def watch(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._connect()
                self.lag = self._measure_lag()
                self.trouble = None
            except DriftrecError as error:
                if not self.trouble:
                    _LOG.warning("%s Trying again.", error)
                self.lag = None
                self.ends = {}
                self.trouble = str(error)
            stop.wait(_POLL_SECONDS if self._writer else _RETRY_SECONDS)

    def _connect(self) -> None:
        if not self._writer:
            if not self._cluster.facts(self._topic):
                raise UnavailableError(f"There is no topic {self._topic}.")
            self._writer = ControlWriter(self._cluster, self._topic)
            self._connected.set()

    def _measure_lag(self) -> int | None:
        self.ends = read_ends(self._cluster, (self._topic, control_topic(self._topic)))
        offsets = self._replica.offsets
        return lag_of(offsets.topics, self.ends) if offsets else None
