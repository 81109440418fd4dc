"""Where a topic's partitions ended at some moment, as a message header."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import msgspec

from driftrec.kafka.cluster import Cluster

_HEADER = "driftrec.ends"


class Ends(msgspec.Struct):
    """A topic's id, and the offset of the next message of each of its partitions."""

    topic_id: str
    offsets: tuple[Annotated[int, msgspec.Meta(ge=0, le=2**62)], ...]

    @classmethod
    def now(cls, cluster: Cluster, topic: str) -> Self | None:
        """None if there is no such topic."""
        if not (facts := cluster.facts(topic)):
            return None
        offsets = cluster.offsets(topic, range(facts.partitions), "latest", uncommitted=True)
        return cls(facts.id, tuple(offsets))

    @classmethod
    def from_headers(cls, headers: Sequence[tuple[str, Any]] | None) -> Self | None:
        try:
            return msgspec.json.decode(dict(headers or ()).get(_HEADER) or b"", type=cls)
        except (ValueError, msgspec.DecodeError, RecursionError):
            return None

    def as_headers(self) -> dict[str, bytes]:
        return {_HEADER: msgspec.json.encode(self)}
