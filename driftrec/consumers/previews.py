"""What a trainer looks up in Kafka, before it reads the topic in earnest."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from confluent_kafka import OFFSET_BEGINNING

from driftrec.consumers.reader import with_times
from driftrec.errors import UnavailableError
from driftrec.events.batch import Batch, Kind, joined, numbers
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.scan import UnreadableError, scan
from driftrec.kafka.topics import control_topic
from driftrec.loop.erasure import Tombstone
from driftrec.loop.tombstones import digests
from driftrec.state.history import has_kind

_MESSAGES_AT_ONCE = 256
_FIRST_EVENTS = 256
"""Of each partition."""


def unread_erasures(
    cluster: Cluster, topic: str, decoder: Decoder, check_stop: Callable[[], None]
) -> list[Tombstone]:
    """Those of the control topic."""
    control = control_topic(topic)
    if not cluster.facts(control):
        return []
    found: list[Tombstone] = []
    messages = _readable(cluster, control, 0, OFFSET_BEGINNING)
    while waiting := list(islice(messages, _MESSAGES_AT_ONCE)):
        check_stop()
        while waiting:
            erasures = _take_events(waiting, decoder, Kind.ERASE)
            if len(erasures):
                times = numbers(erasures["timestamp"], 0).tolist()
                found += zip(digests(erasures["user"]).tolist(), times, strict=True)
    return found


def first_events(cluster: Cluster, topic: str, start: str | int, decoder: Decoder) -> Batch:
    """Some from where each partition of the topic and its control topic will be read."""
    found = []
    for name, at in ((topic, start), (control_topic(topic), "earliest")):
        facts = cluster.facts(name)
        if not facts and name == topic:
            raise UnavailableError(f"There is no topic {topic} at {cluster.brokers}.")
        offsets = cluster.offsets(name, range(facts.partitions), at) if facts else []
        found += [events_from(cluster, name, *place, decoder) for place in enumerate(offsets)]
    return joined(found)


def events_from(
    cluster: Cluster, topic: str, partition: int, offset: int, decoder: Decoder
) -> Batch:
    """A partition's first few good events from this offset on."""
    found = []
    wanted = _FIRST_EVENTS
    with closing(_readable(cluster, topic, partition, offset)) as messages:
        for message in islice(messages, _FIRST_EVENTS):
            events = _take_events([message], decoder, Kind.RATING)[:wanted]
            found.append(events)
            wanted -= len(events)
            if not wanted:
                break
    return joined(found)


def _readable(
    cluster: Cluster, topic: str, partition: int, offset: int
) -> Generator[Any, None, None]:
    """Its messages up to any that cannot be unpacked. The trainer's reader deals with those."""
    with suppress(UnreadableError):
        yield from scan(cluster, topic, offset, partition)


def _take_events(waiting: list[Any], decoder: Decoder, kind: Kind) -> Batch:
    """Takes messages from the start of `waiting`, and returns their good events of this kind."""
    decoded = decoder.decode([message.value() for message in waiting], waiting)
    batch = with_times(decoded.batch, waiting[: len(decoded.counts)], decoded.counts)
    del waiting[: len(decoded.counts)]
    wanted = has_kind(decoded.interpreted, kind)
    wanted[list(decoded.faults)] = False
    return batch.filter(wanted)
