"""The archive: details, hides, merges and erasures, kept after the control topic has dropped them.

The control topic also has users' events, so it must not outlast the user's topic. The archive has
no events and is compacted: a message is one JSON entry, and its key is what the entry overwrites.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
import numpy as np

from driftrec.events.batch import Batch, Kind, make_batch, numbers
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends, Offset
from driftrec.kafka.scan import scan
from driftrec.kafka.topics import archive_topic

_LOG = logging.getLogger(__name__)


class Origin(msgspec.Struct, frozen=True, gc=False):
    """The control topic that had an entry's original, and two offsets between which it lay."""

    topic_id: str = ""
    start: Offset = 0
    end: Offset = 0


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """One write, with the columns of its event."""

    kind: Kind
    time: Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    origin: Origin
    user: str | None = None
    item: str | None = None
    ends: Ends | None = None
    """Of the user's topic, for an erasure."""
    visitor: str | None = None

    @property
    def key(self) -> bytes:
        if self.kind == Kind.ERASE:
            return msgspec.json.encode(["erased", self.user])
        if self.kind == Kind.MERGE:
            return msgspec.json.encode(["merged", self.user, self.visitor])
        if self.kind != Kind.DETAILS:
            return msgspec.json.encode(["hidden", self.item])
        # Details leave other fields as they were, so they only replace a write of the same fields.
        details = msgspec.json.decode(self.user or "{}")
        fields = {
            name: sorted(value) if isinstance(value, dict) else True
            for name, value in details.items()
            if value is not None
        }
        return msgspec.json.encode(["details", self.item, fields], order="sorted")


_decode = msgspec.json.Decoder(Entry).decode


def lasting(batch: Batch) -> Batch:
    """Those of its events that belong in the archive."""
    return batch.filter(numbers(batch["kind"], 0) != Kind.RATING)


def entries_of(batch: Batch, origin: Origin, ends: Ends | None) -> Iterator[Entry]:
    kinds = map(Kind, batch["kind"].to_pylist())
    times = numbers(batch["timestamp"], 0).tolist()
    columns = (batch[name].to_pylist() for name in ("user", "item", "visitor"))
    for kind, time, user, item, visitor in zip(kinds, times, *columns, strict=True):
        yield Entry(kind, time, origin, user, item, ends if kind == Kind.ERASE else None, visitor)


def as_batch(entries: Sequence[Entry]) -> Batch:
    return make_batch(
        [entry.user for entry in entries],
        [entry.item for entry in entries],
        [None] * len(entries),
        [entry.time for entry in entries],
        np.array([entry.kind for entry in entries], np.uint8),
        visitors=[entry.visitor for entry in entries],
    )


def read_archive(cluster: Cluster, topic: str) -> Iterator[Entry]:
    name = archive_topic(topic)
    if not cluster.facts(name):
        return
    for message in scan(cluster, name):
        if message.value() is None:  # how an operator removes a key
            continue
        try:
            yield _decode(message.value())
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            _LOG.warning("Offset %s of %s is skipped: %s", message.offset(), name, error)
