"""Ids of a known shard, and what the shards of a state hold."""

from itertools import count, islice

from confluent_kafka import murmur2

from driftrec.queries.queries import Queries
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.shards import ensure_layout, new_layout, read_layout, shard_stores
from driftrec.tables.partitioning import homes_of
from tests.support.servers import Writer, tastes, titles


def shard_of(user, shards=2):
    return murmur2(user.encode(), shards)


def ids_in(shard, shards=2, prefix="x", many=1):
    names = (f"{prefix}{number}" for number in count())
    return list(islice((name for name in names if shard_of(name, shards) == shard), many))


def loops_of(location):
    root = open_blobs(location)
    return [load_newest(store)[1].loop for store in shard_stores(root, read_layout(root))]


def recent(loop, user):
    """The items that a loop knows the user to like, oldest first. None if it does not know them."""
    found = Queries(loop).user(user)
    return [each.item for each in found.recent] if found.known else None


def write_shards(root, topic="ratings"):
    """Two shards that have learned `tastes`, without Kafka. Returns their writers."""
    layout = ensure_layout(root, new_layout(topic, 2))
    events = tastes()
    homes = homes_of(events["user"], 2)
    return [
        Writer(store, topic=topic).learn(titles(), events.filter(homes == number))
        for number, store in enumerate(shard_stores(root, layout))
    ]
