"""Runs a producer and a trainer side by side."""

from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from driftrec.consumers.trainer import Trainer
from driftrec.demo.broker import KEPT_BYTES
from driftrec.events.batch import Batch
from driftrec.kafka.sender import Sender
from driftrec.loop.report import Report
from driftrec.producers.replay import arrow_messages

_MOST_UNREAD = KEPT_BYTES // 4
_PAUSE = 0.01


class _StoppedError(Exception):
    pass


class Pipeline:
    """The demo's producer and trainer, each in a thread.

    It runs while it is entered. Leaving it stops both threads, and raises what they raised.
    """

    def __init__(
        self, trainer: Trainer, sender: Sender, streams: Mapping[str, Iterable[Batch]]
    ) -> None:
        """Each of `streams` is sent to the topic that names it, one after another."""
        self.trainer = trainer
        self.report: Report | None = None
        self._sender = sender
        self._streams = streams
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
        """Whether the streams have ended, and all of them is learned."""
        return self._producing.done()

    def _produce(self) -> None:
        with suppress(_StoppedError):
            for topic, batches in self._streams.items():
                self._send(topic, batches)

    def _send(self, topic: str, batches: Iterable[Batch]) -> None:
        unread: deque[tuple[int, int]] = deque()  # each message's offset and size
        self._wait_for_trainer(topic, unread, 0)
        messages = (message for batch in batches for message in arrow_messages(batch))
        for offset, message in enumerate(messages):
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
