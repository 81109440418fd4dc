"""Runs a producer and a trainer side by side."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import Self

from driftrec.consumers.trainer import Trainer
from driftrec.demo.broker import KEPT_BYTES
from driftrec.events.batch import Batch
from driftrec.events.wire.arrow import arrow_messages
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import control_topic
from driftrec.loop.report import Report
from driftrec.producers.pacing import paced
from driftrec.sources import Source

_MOST_UNREAD = KEPT_BYTES // 4
_PAUSE = 0.01


class _StoppedError(Exception):
    pass


class Pipeline:
    """The demo's producer and trainer, each in a thread.

    It runs while it is entered. Leaving it stops both threads, and raises what they raised.
    """

    def __init__(
        self,
        trainer: Trainer,
        cluster: Cluster,
        topic: str,
        source: Source,
        rate: float,
        ready: threading.Event,
    ) -> None:
        """The source's events start to flow once the trainer runs and `ready` is set."""
        self.trainer = trainer
        self.report: Report | None = None
        self.is_flowing = False
        self._cluster = cluster
        self._topic = topic
        self._source = source
        self._rate = rate
        self._ready = ready
        self._sender = Sender(cluster)
        self._pool = ThreadPoolExecutor(2, "demo")

    def __enter__(self) -> Self:
        self._training = self._pool.submit(self.trainer.run)
        self._producing = self._pool.submit(self._produce)
        return self

    def __exit__(self, *_: object) -> None:
        self.trainer.stop.set()
        self._pool.shutdown()
        self.report = self._training.result()
        self._producing.result()

    @property
    def failed(self) -> bool:
        return self._training.done() or bool(self._producing.done() and self._producing.exception())

    @property
    def finished(self) -> bool:
        """Whether the source has ended, and all of it is learned."""
        return self._producing.done()

    def _produce(self) -> None:
        with suppress(_StoppedError):
            for topic, run in groupby(self._addressed_batches(), itemgetter(0)):
                self._send(topic, map(itemgetter(1), run))

    def _addressed_batches(self) -> Iterator[tuple[str, Batch]]:
        """Each with its topic."""
        control = control_topic(self._topic)
        batches = iter(self._source)
        first = list(islice(batches, 1))  # before the clock starts, since it may compile kernels
        yield control, self._source.catalogue
        while not self._ready.wait(_PAUSE):
            if self.trainer.stop.is_set():
                raise _StoppedError
        self.is_flowing = True
        events = paced(chain(first, batches), self._rate, None)
        for details, batch in self._source.with_details(events):
            if len(details):
                yield control, details
            yield self._topic, batch

    def _send(self, topic: str, batches: Iterable[Batch]) -> None:
        """Returns when they are learned, so that the two topics keep in step."""
        unread: deque[tuple[int, int]] = deque()  # each message's offset and size
        self._wait_for_trainer(topic, unread, 0)
        [end] = self._cluster.offsets(topic, range(1), "latest")
        messages = (message for batch in batches for message in arrow_messages(batch))
        for offset, message in enumerate(messages, end):
            self._wait_for_trainer(topic, unread, _MOST_UNREAD)
            self._sender.send(topic, message, partition=0)
            self._sender.check()
            unread.append((offset, len(message)))
        self._sender.flush()
        self._wait_for_trainer(topic, unread, 0)

    def _wait_for_trainer(self, topic: str, unread: deque[tuple[int, int]], most: int) -> None:
        """Until it has started, and is at most `most` bytes behind."""
        while not self.trainer.stop.is_set():
            if progress := self.trainer.status.progress.get(topic):
                while unread and unread[0][0] < progress.positions[0].offset:
                    unread.popleft()
                if sum(size for _, size in unread) <= most:
                    return
            self.trainer.stop.wait(_PAUSE)
        raise _StoppedError
