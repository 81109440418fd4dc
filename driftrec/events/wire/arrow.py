"""A mini-batch as a message: one uncompressed Arrow IPC stream."""

import struct
from collections.abc import Iterator

import pyarrow as pa

from driftrec.events.batch import (
    SCHEMA,
    UNTYPED_SCHEMA,
    Batch,
    joined,
    make_batch,
    numbers,
    without_empty_columns,
)

MAGIC = b"\xff\xff\xff\xff"
"""How every Arrow stream starts, and no JSON or Avro message does."""

MAX_EVENTS = 2**20
BATCH_SIZE = 16_384
_MOST_BYTES = 900_000
"""Brokers refuse a message over 1 MB by default."""

_FORMAT_KEY = b"driftrec.format"
_COLUMNS = {field.name: field.type for field in SCHEMA if field.name != "arrived_by"}
_MOST_METADATA_BYTES = 2**16
_READ_OPTIONS = pa.ipc.IpcReadOptions(
    ensure_native_endian=False,  # it would swap the bytes before they are validated
    ensure_alignment=pa.ipc.Alignment.DataTypeSpecific,
    use_threads=False,
)


class LayoutError(ValueError):
    """A stream that is whole, but that its producer lays out in a way that is not read."""


def encode(batch: Batch) -> bytes:
    """In the oldest format that can hold these events, so that older trainers can read them."""
    batch = without_empty_columns(batch)
    version = b"1" if batch.schema == UNTYPED_SCHEMA else b"2"
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema.with_metadata({_FORMAT_KEY: version})) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def arrow_messages(batch: Batch, batch_size: int = BATCH_SIZE) -> Iterator[bytes]:
    for start in range(0, len(batch), batch_size):
        part = batch[start : start + batch_size]
        message = encode(part)
        if len(message) <= _MOST_BYTES or len(part) == 1:
            yield message
        else:
            yield from arrow_messages(part, -(-len(part) // (1 + len(message) // _MOST_BYTES)))


def decode(message: bytes) -> Batch:
    """Raises ValueError, with the reason, if this is not a well-formed batch of events."""
    try:
        _check_unpacked_size(message)
        reader = pa.ipc.open_stream(message, options=_READ_OPTIONS)
        schema = reader.schema
        _check_schema(schema)
        batches = list(reader)
        for batch in batches:
            batch.validate(full=True)
    except (pa.ArrowException, OSError, struct.error) as error:
        raise ValueError(f"unreadable Arrow stream: {error}") from error
    if sum(map(len, batches)) > MAX_EVENTS:
        raise ValueError(f"the message has over {MAX_EVENTS:,} events")
    batch = joined([_completed(batch) for batch in batches])
    # Another producer's column named `kind` must not erase users or hide items.
    if _FORMAT_KEY not in (schema.metadata or {}) and numbers(batch["kind"], 0).any():
        raise LayoutError("a kind other than 0 needs driftrec.format=1 in the schema's metadata")
    return batch


def _check_unpacked_size(message: bytes) -> None:
    for part in pa.ipc.MessageReader.open_stream(message):
        if part.metadata.size > _MOST_METADATA_BYTES:
            raise ValueError(f"the Arrow metadata is over {_MOST_METADATA_BYTES} bytes")
        if part.type == "dictionary":
            raise LayoutError("Arrow columns with a dictionary are not read")
        if part.type == "record batch" and _is_compressed(part):
            raise LayoutError("compressed Arrow batches are not read; let Kafka compress them")


def _check_schema(schema: pa.Schema) -> None:
    if (version := (schema.metadata or {}).get(_FORMAT_KEY, b"1")) not in (b"1", b"2"):
        raise LayoutError(f"message format {version!r} needs a newer driftrec")
    if schema in (UNTYPED_SCHEMA, SCHEMA):
        return
    for field in schema:
        if field.type != _COLUMNS.get(field.name):
            raise LayoutError(f"unexpected Arrow column {field.name!r}: {field.type}")
    if len(set(schema.names)) < len(schema) or not {"user", "item"} <= set(schema.names):
        raise LayoutError("an Arrow batch needs the columns user and item, and no name twice")


def _completed(batch: Batch) -> Batch:
    given = dict(zip(batch.schema.names, batch.columns, strict=True))
    return make_batch(*map(given.get, _COLUMNS))


def _is_compressed(part: pa.ipc.Message) -> bool:
    """A compressed batch can unpack to any size, and pyarrow cannot be asked before it does."""
    flatbuffer = part.metadata.to_pybytes()
    if b"ARROW:experimental_compression" in flatbuffer:  # as Arrow before 1.0 said it
        return True

    def read(code: str, position: int) -> int:
        return struct.unpack_from(code, flatbuffer, position)[0]

    def field(table: int, number: int) -> int:
        offsets = table - read("<i", table)
        return read("<H", offsets + 4 + 2 * number) if 4 + 2 * number < read("<H", offsets) else 0

    header_field = 2  # field numbers from Message.fbs
    compression_field = 3
    message = read("<I", 0)
    header = message + field(message, header_field)
    return field(header + read("<I", header), compression_field) != 0
