"""What a trainer looks up in Kafka on behalf of a history, before it reads the topic in earnest."""

from collections.abc import Generator
from contextlib import closing, suppress
from itertools import islice

from driftrec.archive import as_batch, read_archive
from driftrec.consumers.reader import with_times
from driftrec.errors import RefusedError, UnavailableError
from driftrec.events.batch import Batch, Kind, joined
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.scan import scan
from driftrec.kafka.topics import control_topic
from driftrec.state.history import has_kind

_FIRST_EVENTS = 256
"""Of each partition."""


def standing_erasures(cluster: Cluster, topic: str, decoder: Decoder) -> Batch:
    """Those of the archive and the control topic."""
    control = control_topic(topic)
    found = []
    if cluster.facts(control):
        for batch in _batches(cluster, control, 0, 0, decoder, Kind.ERASE):
            if len(batch):
                found.append(batch)
    # Afterwards, so that none slips from the one to the other. A refusal is logged by `recover`.
    with suppress(RefusedError):
        archived = [e for e in read_archive(cluster, topic) if e.kind == Kind.ERASE and e.user]
        found.append(as_batch(archived))
    return joined(found)


def first_events(cluster: Cluster, topic: str, start: str | int, decoder: Decoder) -> Batch:
    """Some from where each partition of the topic and its control topic will be read."""
    found = []
    for name, at in ((topic, start), (control_topic(topic), "earliest")):
        facts = cluster.facts(name)
        if not facts and name == topic:
            raise UnavailableError(f"There is no topic {topic} at {cluster.brokers}.")
        offsets = cluster.offsets(name, range(facts.partitions), at) if facts else []
        for partition, offset in enumerate(offsets):
            wanted = _FIRST_EVENTS
            with closing(_batches(cluster, name, partition, offset, decoder, Kind.RATING)) as read:
                for batch in islice(read, _FIRST_EVENTS):
                    found.append(batch[:wanted])
                    wanted -= len(batch)
                    if wanted <= 0:
                        break
    return joined(found)


def _batches(
    cluster: Cluster, topic: str, partition: int, offset: int, decoder: Decoder, kind: Kind
) -> Generator[Batch, None, None]:
    """Each message's good events of this kind."""
    for message in scan(cluster, topic, offset, partition):
        decoded = decoder.decode([message.value()], [message])
        wanted = has_kind(decoded.interpreted, kind)
        wanted[list(decoded.faults)] = False
        yield with_times(decoded.batch, [message], decoded.counts).filter(wanted)
