"""Writing to the archive."""

from collections.abc import Iterable

import msgspec
import numpy as np
from confluent_kafka import OFFSET_BEGINNING

from driftrec.archive import Entry, Origin, entries_of, lasting
from driftrec.events.batch import Batch, Kind, control_events, joined, numbers
from driftrec.events.details import Details, detail_events
from driftrec.events.input import InputSettings
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import TIMEOUT_SECONDS, Cluster
from driftrec.kafka.ends import Ends
from driftrec.kafka.scan import scan
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import archive_topic, control_topic
from driftrec.loop.prequential import Loop
from driftrec.queries.labels import Labels

# No other setting is asked for, since managed clusters refuse many.
_COMPACTED = {"cleanup.policy": "compact"}


class ArchiveWriter:
    """Sends entries to a topic's archive, which it creates whenever it is missing."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._name = archive_topic(topic)
        self._sender = Sender(cluster, timeout_seconds=TIMEOUT_SECONDS)

    def write(self, entries: Iterable[Entry]) -> int:
        """Returns their number, once Kafka has them all."""
        self._cluster.ensure_topic(self._name, config=_COMPACTED)
        count = 0
        for entry in entries:
            self._sender.send(self._name, msgspec.json.encode(entry), key=entry.key, partition=0)
            count += 1
        self._sender.flush()
        return count

    def copy_catalogue(self, loop: Loop) -> int:
        """Archive a state's details and hides. Follow it with `copy_control_topic`."""
        ids = loop.catalogue.ids
        rows = np.arange(ids.row_count)
        items = list(map(Labels(loop).item, ids.text(rows[ids.in_use(rows)]).to_pylist()))
        details = [(i.item, msgspec.convert(i, Details, from_attributes=True)) for i in items]
        hides = control_events(Kind.HIDE, items=[item.item for item in items if item.hidden])
        return self.write(entries_of(joined([detail_events(details), hides]), Origin(), None))

    def copy_control_topic(self) -> int:
        """Archive all that the control topic still has, whoever wrote it."""
        control = control_topic(self._topic)
        if not (facts := self._cluster.facts(control)):
            return 0
        decoder = Decoder(InputSettings())
        start = OFFSET_BEGINNING
        count = 0
        # Until a pass finds nothing new, or an old write could land after a newer one.
        while True:
            entries: list[Entry] = []
            for message in scan(self._cluster, control, start):
                start = message.offset() + 1
                decoded = decoder.decode([message.value()])
                batch = lasting(_without(decoded.batch, decoded.faults))
                erases = (numbers(batch["kind"], 0) == Kind.ERASE).any()
                ends = Ends.before(self._cluster, self._topic, message) if erases else None
                entries += entries_of(batch, Origin(facts.id, message.offset(), start), ends)
            if not entries:
                return count
            count += self.write(entries)


def _without(batch: Batch, faults: Iterable[int]) -> Batch:
    usable = np.ones(len(batch), np.bool_)
    usable[list(faults)] = False
    return batch.filter(usable)
