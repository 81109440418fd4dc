"""Where a topic's partitions ended at some moment, as a message header."""

from typing import Annotated, Any, Self

import msgspec

from driftrec.kafka.cluster import Cluster

Offset = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

_HEADER = "driftrec.ends"


class Ends(msgspec.Struct, frozen=True):
    """A topic's id, and the offset of the next message of each of its partitions."""

    topic_id: str
    offsets: tuple[Offset, ...]

    @classmethod
    def now(cls, cluster: Cluster, topic: str) -> Self | None:
        """None if there is no such topic."""
        return cls._at(cluster, topic, "latest")

    @classmethod
    def _at(cls, cluster: Cluster, topic: str, at: str | int) -> Self | None:
        if not (facts := cluster.facts(topic)):
            return None
        offsets = cluster.offsets(topic, range(facts.partitions), at, uncommitted=True)
        return cls(facts.id, tuple(offsets))

    @classmethod
    def before(cls, cluster: Cluster, topic: str, message: Any) -> Self | None:
        """When a message was written to another topic."""
        try:
            return msgspec.json.decode(dict(message.headers() or ()).get(_HEADER) or b"", type=cls)
        except (ValueError, msgspec.DecodeError, RecursionError):
            # Another program wrote it, so only Kafka's timestamps tell what came before.
            return cls._at(cluster, topic, message.timestamp()[1] + 1)

    def as_headers(self) -> dict[str, bytes]:
        return {_HEADER: msgspec.json.encode(self)}
