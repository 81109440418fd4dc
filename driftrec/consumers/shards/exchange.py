"""The letters that shards send each other, about logins and erasures that concern two of them.

A letter is a row of an Arrow message, and its `type` says what it is. It is sent before the
checkpoint that covers its cause, so a crash may repeat it, and cannot lose it.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.consumers.shards.ownership import LETTER, mark_foreign
from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch, Kind, numbers, with_column
from driftrec.events.wire.arrow import arrow_messages
from driftrec.events.wire.decoder import Decoded
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import exchange_topic
from driftrec.loop.moving import Moves
from driftrec.store.format import Layout

_MOVES = pa.array(["plain", "view", "intent", "purchase", "dislike"])
"""The type of a visitor's event, by its action."""
_LOGIN = "login"
_MERGE = "merge"


class Letters(NamedTuple):
    """What other shards have sent, apart from erasures."""

    logins: Batch
    insists: Array
    """Whether each was a merge by name."""
    moves: Moves


class Exchange:
    """Sends letters to the other shards of a state."""

    def __init__(self, cluster: Cluster, topic: str, shards: int) -> None:
        self.name = exchange_topic(topic, shards)
        self._cluster = cluster
        self._topic = topic
        self._shards = shards
        self._sender = Sender(cluster, TIMEOUT_SECONDS)

    def ensure_topic(self) -> str:
        """Returns its id."""
        facts = self._cluster.ensure_topic_beside(self._topic, self.name, self._shards)
        if facts.partitions != self._shards:
            raise DriftrecError(f"Topic {self.name} must have {self._shards} partitions.")
        return facts.id

    def send(self, layout: Layout, letters: Batch, recipients: Array) -> None:
        """Returns once Kafka has them."""
        self.ensure_topic()
        for shard in np.unique(recipients).tolist():
            for message in arrow_messages(letters.filter(recipients == shard)):
                self._sender.send(self.name, message, key=layout.id, partition=shard)
        self._sender.flush()


def login_letters(logins: Batch) -> Batch:
    insists = numbers(logins["kind"], 0) == Kind.MERGE
    nothing = [None] * len(logins)
    logins = with_column(with_column(logins, "item", nothing), "rating", nothing)
    return _as_sent(logins, pa.array(np.where(insists, _MERGE, _LOGIN)))


def move_letters(moves: Moves) -> Batch:
    return _as_sent(moves.events, _MOVES.take(moves.actions))


def as_letters(messages: list[Any], decoded: Decoded, layout_id: str) -> Batch:
    """The rows of these messages, marked as letters or erasures if they are for this state."""
    is_ours = np.repeat([each.key() == layout_id.encode() for each in messages], decoded.counts)
    is_ours[list(decoded.faults)] = False
    kinds = numbers(decoded.batch["kind"], 0)
    is_erasure = is_ours & (kinds == Kind.ERASE)
    marked = numbers(mark_foreign(decoded.batch, is_erasure)["kind"], 0).copy()
    marked[is_ours & (kinds == Kind.MERGE)] = LETTER
    return with_column(decoded.batch, "kind", marked)


def open_letters(letters: Batch) -> Letters:
    actions = pc.index_in(letters["type"], _MOVES)
    logins = letters.filter(actions.is_null())
    events = letters.filter(actions.is_valid())
    events = with_column(events, "type", [None] * len(events))
    events = with_column(events, "kind", np.full(len(events), Kind.RATING, np.uint8))
    insists = np.array(pc.equal(logins["type"], _MERGE).fill_null(False), np.bool_)
    return Letters(logins, insists, Moves(events, np.array(actions.drop_null(), np.uint8)))


def _as_sent(batch: Batch, types: pa.StringArray) -> Batch:
    batch = with_column(batch, "kind", np.full(len(batch), Kind.MERGE, np.uint8))
    return with_column(with_column(batch, "type", types), "arrived_by", [None] * len(batch))
