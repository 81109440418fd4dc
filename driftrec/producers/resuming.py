"""A replay that can be stopped or killed, and goes on without sending an event twice.

Each batch is written in one Kafka transaction with a bookmark, so the two cannot disagree. The
bookmarks have a compacted topic of their own, and so outlive the events' retention.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec
from confluent_kafka import KafkaException

from driftrec.errors import DriftrecError, UnavailableError
from driftrec.events.batch import Batch, with_column
from driftrec.events.wire.records import to_json
from driftrec.generator.stream import SyntheticStream
from driftrec.kafka.cluster import Cluster, describe
from driftrec.kafka.scan import scan
from driftrec.kafka.sender import Sender
from driftrec.sources import Source

# Nothing else, since managed clusters refuse small segments.
_COMPACTED = {"cleanup.policy": "compact"}
_FIRST_LOOK = 64
_SECONDS_TO_COMMIT = 60


class Bookmark(msgspec.Struct, frozen=True):
    """How far a replay has got in its source."""

    events: int = 0
    """How many of the source's events have been sent."""
    last: str = ""
    """A hash of the last one, by which another source is noticed."""


def bookmark_topic(topic: str) -> str:
    return f"{topic}.driftrec.replay"


class ResumableSender(Sender):
    """A sender that commits each batch together with a bookmark, so that a replay can resume.

    Making one ends any earlier one for the topic, and withdraws the batch that it left open.
    """

    def __init__(self, cluster: Cluster, topic: str, partitions: int) -> None:
        super().__init__(cluster, _SECONDS_TO_COMMIT, transactional_id=bookmark_topic(topic))
        self._topic = topic
        # By id, so that a topic that is deleted and made again starts afresh.
        self._key = cluster.ensure_topic(topic, partitions).id.encode()
        cluster.ensure_topic(bookmark_topic(topic), config=_COMPACTED)
        with self._explaining():
            self._producer.init_transactions(_SECONDS_TO_COMMIT)
        self.found = _read_bookmark(cluster, bookmark_topic(topic), self._key)
        """Where an earlier run stopped."""

    def unsent(self, source: Source) -> Iterator[Batch]:
        if not (self.found and self.found.events):
            yield from source
            return
        batches = _from_event(source, self.found.events - 1)
        first = next(batches, None)
        if first is None or _hash(first[:1]) != self.found.last:
            raise DriftrecError(
                f"The {self.found.events:,} events sent to {self._topic} are not the start of this "
                "source. Give the same source and settings, or choose another topic."
            )
        if len(first) > 1:
            yield first[1:]
        yield from batches

    def committing(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """What is sent while a batch is out counts once the next one is asked for."""
        bookmark = self.found or Bookmark()
        # So that a first batch that is cut short is not taken for somebody else's events.
        with self._transaction(bookmark):
            pass
        for batch in filter(len, batches):
            bookmark = Bookmark(bookmark.events + len(batch), _hash(batch[-1:]))
            with self._transaction(bookmark):
                yield batch

    @contextmanager
    def _transaction(self, bookmark: Bookmark) -> Iterator[None]:
        with self._explaining():
            self._producer.begin_transaction()
            yield
            value = msgspec.json.encode(bookmark)
            self.send(bookmark_topic(self._topic), value, key=self._key, partition=0)
            self._producer.commit_transaction(_SECONDS_TO_COMMIT)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise UnavailableError(f"Cannot send to {self._topic}: {describe(error)}") from None


def _hash(event: Batch) -> str:
    for name in ("type", "visitor"):  # a bookmark may be older than these
        event = with_column(event, name, [None])
    return hashlib.sha256(to_json(event)[0]).hexdigest()[:16]


def _from_event(source: Source, start: int) -> Iterator[Batch]:
    if isinstance(source.events, SyntheticStream):
        yield from source.events.from_event(start)
        return
    for batch in source:
        if start < len(batch):
            yield batch[start:]
        start = max(start - len(batch), 0)


def _read_bookmark(cluster: Cluster, topic: str, key: bytes) -> Bookmark | None:
    """From the end backwards: the newest segment is never compacted, and can hold millions."""
    first, end = (cluster.offsets(topic, range(1), at)[0] for at in ("earliest", "latest"))
    look = _FIRST_LOOK
    while not (latest := _last_value(cluster, topic, key, max(end - look, first))):
        if end - look <= first:
            return None
        look *= 16
    try:
        return msgspec.json.decode(latest, type=Bookmark)
    except msgspec.MsgspecError as error:
        raise DriftrecError(f"The bookmark in {topic} is damaged: {error}.") from None


def _last_value(cluster: Cluster, topic: str, key: bytes, start: int) -> bytes | None:
    return {message.key(): message.value() for message in scan(cluster, topic, start)}.get(key)
