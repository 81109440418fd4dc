"""Turns messages of any supported format into events. A bad message never raises."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftrec.errors import UnavailableError
from driftrec.events.batch import Batch, joined, make_batch
from driftrec.events.input import InputSettings
from driftrec.events.meaning import TOMBSTONE, Interpreted, Meanings
from driftrec.events.validity import find_faults
from driftrec.events.wire import arrow
from driftrec.events.wire.contents import ContentReader, Envelope, unframed
from driftrec.events.wire.fields import OUTSIDE, FieldFinder, Row, field_names
from driftrec.events.wire.records import RecordReader

MAX_MESSAGE_BYTES = 16 * 2**20

_BAD_MESSAGE = (ValueError, RecursionError, TypeError)
_BYTES_PER_EVENT = 64
_BYTES_AT_ONCE = 32 * 2**20


class Decoded(NamedTuple):
    """The events of some messages, and which of them must be rejected."""

    batch: Batch
    """In message order. A tombstone or an unreadable message becomes one event without ids."""
    counts: NDArray[np.int64]
    """How many of the events each message gave."""
    faults: dict[int, str]
    """Why events will be rejected, by their index."""
    interpreted: Interpreted
    """What the loop will make of their types."""
    beyond_settings: Sequence[int] = ()
    """The messages whose faults no setting could mend: Arrow's, unless its layout is at fault."""

    @property
    def owners(self) -> NDArray[np.int64]:
        """The number of each event's message."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def faults_by_message(self) -> dict[int, NDArray[np.int64]]:
        """The indices of the faulty events, for each message that has any. Both are in order."""
        faulty = np.sort(np.fromiter(self.faults, np.int64))
        messages, starts = np.unique(self.owners[faulty], return_index=True)
        return dict(zip(messages.tolist(), np.split(faulty, starts)[1:], strict=True))


class Unreadable(NamedTuple):
    """A message that gives no event."""

    reason: str
    is_beyond_settings: bool = False


class _Tombstone:
    pass


class Decoder:
    """Turns JSON, Avro and Arrow messages, in any mix, into one batch."""

    def __init__(self, settings: InputSettings) -> None:
        self._records = RecordReader(settings)
        self._fields = FieldFinder(settings)
        self._meanings = Meanings(settings.types)
        registry = settings.schema_registry
        self._contents = ContentReader(registry.get_secret_value() if registry else None)

    def decode(self, messages: list[Any], envelopes: Sequence[Envelope] = ()) -> Decoded:
        """`messages` are bytes, or None for a tombstone.

        It stops early, after at least one, if the events take much memory or the Schema Registry
        is away. An UnavailableError is thus about the first message.
        """
        records = None
        if from_json := self._records.from_json:
            with suppress(*_BAD_MESSAGE):
                if max(map(len, messages)) <= MAX_MESSAGE_BYTES:
                    records = list(map(from_json, messages))
        if records is None:
            return self.assemble(self._read_some(messages, envelopes))
        return self._checked(self._records.from_records(records), np.ones(len(records), np.int64))

    def field_names(self, message: bytes | None, envelope: Envelope | None) -> list[str]:
        """The paths that a mapping could name in this message."""
        names = []
        if message and len(message) <= MAX_MESSAGE_BYTES:
            with suppress(*_BAD_MESSAGE, UnavailableError):
                content = self._contents.value(message, envelope)
                names += field_names(content.value)
                outside = self._contents.outside(OUTSIDE, content, envelope)
                names += field_names({name: found for name, found in outside.items() if found})
        return names

    def assemble(self, contents: list[Any]) -> Decoded:
        """Each sort of content is converted in one go, and then the events are put in order."""
        sorts: dict[type, list[int]] = {
            Batch: [],
            list: [],
            Unreadable: [],
            _Tombstone: [],
            object: [],
        }
        for number, content in enumerate(contents):
            sorts.get(type(content), sorts[object]).append(number)
        batches, rows, unreadable, tombstones, records = (
            [contents[number] for number in numbers] for numbers in sorts.values()
        )
        counts = np.ones(len(contents), np.int64)
        counts[sorts[Batch]] = list(map(len, batches))
        counts[sorts[list]] = list(map(len, rows))
        if any(rows):
            batches.append(self._records.from_rows(chain.from_iterable(rows)))
        if types := [None] * len(unreadable) + [TOMBSTONE] * len(tombstones):
            nothing = [None] * len(types)
            batches.append(make_batch(nothing, nothing, nothing, types=types))
        if records:
            batches.append(self._records.from_records(records))
        batch = joined(batches)
        if sum(map(bool, sorts.values())) > 1:
            order = np.concatenate([np.array(numbers, int) for numbers in sorts.values()])
            batch = batch.take(np.repeat(order, counts[order]).argsort(kind="stable"))

        decoded = self._checked(batch, counts)
        starts = counts.cumsum() - counts
        for start, each in zip(starts[sorts[Unreadable]].tolist(), unreadable, strict=True):
            decoded.faults[start] = each.reason
        for start, each in zip(starts[sorts[list]].tolist(), rows, strict=True):
            for index, row in enumerate(each, start):
                if row.fault and index in decoded.faults:
                    decoded.faults[index] = row.fault
        damaged = [number for number in sorts[Unreadable] if contents[number].is_beyond_settings]
        return decoded._replace(beyond_settings=sorts[Batch] + damaged)

    def _checked(self, batch: Batch, counts: NDArray[np.int64]) -> Decoded:
        interpreted = self._meanings.interpret(batch)
        faults = find_faults(interpreted.batch, passed_over=interpreted.passed_over)
        return Decoded(batch, counts, faults, interpreted)

    def _read_some(self, messages: list[Any], envelopes: Sequence[Envelope]) -> list[Any]:
        from_json = self._records.from_json
        contents: list[Any] = []
        room = _BYTES_AT_ONCE
        for message in messages:
            if from_json and message and len(message) <= MAX_MESSAGE_BYTES:
                try:
                    contents.append(from_json(message if message[0] else unframed(message)))
                    continue
                except _BAD_MESSAGE:
                    pass
            try:
                content, size = self._read(message, envelopes[len(contents)] if envelopes else None)
            except UnavailableError:
                if not contents:
                    raise
                break
            contents.append(content)
            room -= size
            if room < 0:
                break
        return contents

    def _read(self, message: bytes | None, envelope: Envelope | None) -> tuple[Any, int]:
        """A batch, rows, a tombstone or an `Unreadable`, and about how many bytes it takes."""
        if message is None or message == b"null":
            return _Tombstone(), 0
        if len(message) > MAX_MESSAGE_BYTES:
            return Unreadable(f"the message is over {MAX_MESSAGE_BYTES} bytes", True), 0
        is_arrow = message.startswith(arrow.MAGIC)
        try:
            if is_arrow:
                batch = arrow.decode(message)
                return batch, _BYTES_PER_EVENT * len(batch)
            content = self._contents.value(message, envelope)
            outside = self._contents.outside(self._fields.outside, content, envelope)
            rows = self._fields.rows(content, outside)
            return rows, _size(rows)
        except RecursionError:
            return Unreadable("the message is nested too deeply", False), 0
        except _BAD_MESSAGE as error:
            is_damaged = is_arrow and not isinstance(error, arrow.LayoutError)
            return Unreadable(str(error)[:300], is_damaged), 0


def _size(rows: list[Row]) -> int:
    """Each item of a list repeats the other fields, so a small message can give much text."""
    text = sum(len(value) for row in rows for value in row if type(value) is str)
    if text > MAX_MESSAGE_BYTES:
        raise ValueError(f"the message's events are over {MAX_MESSAGE_BYTES} bytes")
    return text + 4 * _BYTES_PER_EVENT * len(rows)
