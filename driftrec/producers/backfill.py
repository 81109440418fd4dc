"""Filling the archive with writes that were made without it."""

from collections.abc import Iterable

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING

from driftrec.archive import Entry, Origin, entries_of, lasting
from driftrec.events.batch import Batch, Kind, control_events, joined, numbers
from driftrec.events.details import Details, detail_events
from driftrec.events.input import InputSettings
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends
from driftrec.kafka.scan import scan
from driftrec.kafka.topics import control_topic
from driftrec.loop.prequential import Loop
from driftrec.producers.archiving import ArchiveWriter
from driftrec.queries.labels import Labels


def backfill(cluster: Cluster, topic: str, loop: Loop | None) -> int:
    """Archive a state's catalogue, and then what the control topic has. Returns how many writes."""
    writer = ArchiveWriter(cluster, topic)
    count = writer.write(entries_of(_catalogue_writes(loop), Origin(), None)) if loop else 0
    start = OFFSET_BEGINNING
    # Until a pass finds nothing new, or an old write could land after a newer one.
    while entries := _control_entries(cluster, topic, start):
        count += writer.write(entries)
        start = entries[-1].origin.end
    return count


def _catalogue_writes(loop: Loop) -> Batch:
    ids = loop.catalogue.ids
    rows = np.arange(ids.row_count)
    items = list(map(Labels(loop).item, ids.text(rows[ids.in_use(rows)]).to_pylist()))
    details = [(each.item, msgspec.convert(each, Details, from_attributes=True)) for each in items]
    hides = control_events(Kind.HIDE, items=[each.item for each in items if each.hidden])
    return joined([detail_events(details), hides])


def _control_entries(cluster: Cluster, topic: str, start: int) -> list[Entry]:
    if not (facts := cluster.facts(control_topic(topic))):
        return []
    decoder = Decoder(InputSettings())
    entries: list[Entry] = []
    for message in scan(cluster, control_topic(topic), start):
        decoded = decoder.decode([message.value()])
        batch = lasting(_without(decoded.batch, decoded.faults))
        erases = (numbers(batch["kind"], 0) == Kind.ERASE).any()
        ends = Ends.before(cluster, topic, message) if erases else None
        entries += entries_of(batch, Origin(facts.id, message.offset(), message.offset() + 1), ends)
    return entries


def _without(batch: Batch, faults: Iterable[int]) -> Batch:
    usable = np.ones(len(batch), np.bool_)
    usable[list(faults)] = False
    return batch.filter(usable)
