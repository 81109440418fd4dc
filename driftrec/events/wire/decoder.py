"""Turns messages of any supported format into events. A bad message never raises."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from driftrec.events.batch import Batch, joined, make_batch
from driftrec.events.input import InputSettings
from driftrec.events.meaning import Interpreted, Meanings
from driftrec.events.validity import find_faults
from driftrec.events.wire import arrow, avro
from driftrec.events.wire.records import RecordReader

MAX_MESSAGE_BYTES = 16 * 2**20

_BAD_MESSAGE = (ValueError, msgspec.MsgspecError, RecursionError, TypeError)


class Decoded(NamedTuple):
    """The events of some messages, and which of them must be rejected."""

    batch: Batch
    """In message order. An unreadable message becomes one event without ids."""
    counts: NDArray[np.int64]
    """How many of the events each message gave."""
    faults: dict[int, str]
    """Why events will be rejected, by their index."""
    interpreted: Interpreted
    """What the loop will make of their types."""


class Decoder:
    """Turns JSON, Avro and Arrow messages, in any mix, into one batch."""

    def __init__(self, settings: InputSettings) -> None:
        self._records = RecordReader(settings)
        self._meanings = Meanings(settings.types)
        registry = settings.schema_registry
        self._avro = avro.AvroReader(registry.get_secret_value()) if registry else None

    def decode(self, messages: list[Any]) -> Decoded:
        """`messages` are bytes, or None for a tombstone."""
        try:
            if max(map(len, messages)) > MAX_MESSAGE_BYTES:
                raise ValueError
            records = list(map(self._records.from_json, messages))
        except _BAD_MESSAGE:
            return self._decode_mixed(messages)
        return self._checked(self._records.to_batch(records), np.ones(len(records), np.int64), {})

    def _checked(self, batch: Batch, counts: NDArray[np.int64], unread: dict[int, str]) -> Decoded:
        interpreted = self._meanings.interpret(batch)
        faults = find_faults(interpreted.batch, passed_over=interpreted.passed_over)
        return Decoded(batch, counts, faults | unread, interpreted)

    def _decode_mixed(self, messages: list[Any]) -> Decoded:
        """Each sort of message is converted in one go, and then the events are put in order."""
        contents = list(map(self._read, messages))
        sorts: dict[type, list[int]] = {Batch: [], str: [], object: []}
        for number, content in enumerate(contents):
            sorts.get(type(content), sorts[object]).append(number)
        batches, reasons, records = ([contents[n] for n in numbers] for numbers in sorts.values())
        counts = np.ones(len(messages), np.int64)
        counts[sorts[Batch]] = list(map(len, batches))
        if reasons:
            nothing = [None] * len(reasons)
            batches.append(make_batch(nothing, nothing, nothing))
        if records:
            batches.append(self._records.to_batch(records))
        batch = joined(batches)
        if sum(map(bool, sorts.values())) > 1:
            order = np.array([number for numbers in sorts.values() for number in numbers])
            batch = batch.take(np.repeat(order, counts[order]).argsort(kind="stable"))
        places = (counts.cumsum() - 1)[sorts[str]].tolist()
        return self._checked(batch, counts, dict(zip(places, reasons, strict=True)))

    def _read(self, message: bytes | None) -> Any:
        """A batch, a record, or the reason why the message is neither."""
        if message is None:
            return "a tombstone, which has no value"
        if len(message) > MAX_MESSAGE_BYTES:
            return f"the message is over {MAX_MESSAGE_BYTES} bytes"
        try:
            if message.startswith(arrow.MAGIC):
                return arrow.decode(message)
            if not message.startswith(avro.MAGIC):
                return self._records.from_json(message)
            if self._avro:
                return self._records.from_mapping(self._avro.read(message))
        except _BAD_MESSAGE as error:
            return str(error)[:300]
        return "it looks like Avro, but input.schema_registry is not set"
