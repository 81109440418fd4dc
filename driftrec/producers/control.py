"""Writing to the control topic, which a trainer reads beside the user's own."""

import threading
from collections import deque
from concurrent.futures import Future

from driftrec.events.batch import Batch, Kind, joined, numbers
from driftrec.events.validity import refuse_faults
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster
from driftrec.kafka.ends import Ends
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import control_topic
from driftrec.producers.replay import arrow_messages


class ControlWriter:
    """Sends events to a topic's control topic, and waits until Kafka has them.

    Threads may share it.
    """

    def __init__(self, cluster: Cluster, topic: str) -> None:
        cluster.ensure_topic(control_topic(topic))
        self._sender = Sender(cluster, timeout_seconds=TIMEOUT_SECONDS)
        self._cluster = cluster
        self._topic = topic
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
        erases = (numbers(batch["kind"], 0) == Kind.ERASE).any()
        ends = Ends.now(self._cluster, self._topic) if erases else None
        headers = ends.as_headers() if ends else {}
        for message in arrow_messages(batch):
            self._sender.send(control_topic(self._topic), message, partition=0, headers=headers)
        self._sender.flush()
