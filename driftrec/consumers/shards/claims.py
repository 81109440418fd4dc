"""Choosing a shard. Whoever has a shard's store as its writer has the shard."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from driftrec.consumers.lag import lag_of, read_ends
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.topics import control_topic, exchange_topic
from driftrec.state.root import UNREAD, Position, TopicProgress
from driftrec.store.blobs import Blobs
from driftrec.store.format import DamagedError, Shard
from driftrec.store.loading import read_manifest

_MOST_TURNS = 4
"""A login takes three: the account's, the visitor's, and the account's again."""


def claim(stores: list[Blobs], wanted: Iterable[int]) -> int | None:
    """The first of these shards that was free."""
    return next((number for number in wanted if stores[number].acquire()), None)


def saved_shards(stores: list[Blobs]) -> dict[int, Shard]:
    """What each shard said of itself in its last checkpoint, if it has one."""
    found = {}
    for number, store in enumerate(stores):
        with suppress(DamagedError):  # its own trainer deals with that
            manifest = read_manifest(store)
            if manifest and manifest.shard:
                found[number] = manifest.shard
    return found


def mixed_partitions(shards: Iterable[Shard]) -> dict[int, int]:
    return {number: offset for shard in shards for number, offset in shard.mixed.items()}


class Backlog:
    """Which shards have yet to learn what the topic held when this was made."""

    def __init__(self, cluster: Cluster, topic: str, shards: int) -> None:
        self.turns: Counter[int] = Counter()
        """How often this process has had each. Letters on a busy topic never end."""
        self._cluster = cluster
        self._topic = topic
        self._exchange = exchange_topic(topic, shards)
        self._ends = read_ends(cluster, (topic, control_topic(topic)))

    def behind(self, saved: dict[int, Shard], count: int) -> list[int]:
        """Those that have had the fewest turns come first."""
        ends = self._ends | read_ends(self._cluster, [self._exchange])
        mixed = mixed_partitions(saved.values())

        def is_behind(shard: Shard) -> bool:
            progress = {
                name: TopicProgress("", list(map(Position, offsets)))
                for name, offsets in shard.offsets.items()
            }
            offsets = dict(enumerate(shard.offsets.get(self._topic, ())))
            is_missing_some = any(offsets.get(number) == UNREAD.offset for number in mixed)
            return is_missing_some or not offsets or lag_of(progress, ends) > 0

        due = (number for number in range(count) if self.turns[number] < _MOST_TURNS)
        behind = (number for number in due if number not in saved or is_behind(saved[number]))
        return sorted(behind, key=self.turns.__getitem__)
