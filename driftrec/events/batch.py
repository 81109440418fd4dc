"""A batch of events: an Arrow record batch with a fixed schema."""

import time
from collections.abc import Sequence
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Batch: TypeAlias = pa.RecordBatch  # noqa: UP040, since it is also used as a class

MAX_ID_BYTES = 1024


class Kind(IntEnum):
    """What an event does."""

    RATING = 0
    ERASE = 1
    HIDE = 2
    UNHIDE = 3
    DETAILS = 4
    """It has no user, so that column holds the item's details as JSON: see `details`."""
    MERGE = 5
    """It gives the history of the `visitor` to the `user`."""


SCHEMA = pa.schema(
    [
        ("user", pa.string()),
        ("item", pa.string()),
        ("rating", pa.float64()),
        ("timestamp", pa.timestamp("ms", tz="UTC")),
        ("kind", pa.uint8()),
        ("type", pa.string()),
        ("visitor", pa.string()),  # the user's other id, which makes the event a login
        ("arrived_by", pa.timestamp("ms", tz="UTC")),  # see `consumers.horizons`; it is never sent
    ]
)
_OPTIONAL = ("type", "visitor", "arrived_by")
UNTYPED_SCHEMA = pa.schema(field for field in SCHEMA if field.name not in _OPTIONAL)
"""How events without types and visitors are sent and stored."""
_TYPES = SCHEMA.types


def make_batch(
    users: Any,
    items: Any,
    ratings: Any,
    timestamps: Any = None,
    kinds: Any = None,
    types: Any = None,
    visitors: Any = None,
    arrived_by: Any = None,
) -> Batch:
    """Build a batch from columns that already have the schema's types.

    Whole numbers in `timestamps` are milliseconds since 1970. A null rating is an event without
    a rating, and a null timestamp an event without a time. `types` are the names as they came:
    see `meaning`.
    """
    if kinds is None:
        kinds = np.full(len(users), Kind.RATING, np.uint8)
    given = users, items, ratings, timestamps, kinds, types, visitors, arrived_by
    columns = [
        pa.nulls(len(users), type_) if values is None else values
        for values, type_ in zip(given, _TYPES, strict=True)
    ]
    return pa.record_batch(columns, schema=SCHEMA)


def has_types(events: Batch | pa.Table) -> bool:
    return events["type"].null_count < len(events)


def has_visitors(events: Batch) -> bool:
    return events["visitor"].null_count < len(events)


def without_empty_columns(events: Batch | pa.Table) -> Batch | pa.Table:
    """The events as they are sent and stored: with only those optional columns that they use."""
    return events.drop_columns(
        [name for name in _OPTIONAL if events[name].null_count == len(events)]
    )


def with_column(batch: Batch, name: str, values: Any) -> Batch:
    """The batch with other values in one of its columns."""
    field = SCHEMA.field(name)
    return batch.set_column(SCHEMA.get_field_index(name), field, pa.array(values, field.type))


def with_type_column(events: pa.Table) -> pa.Table:
    """Events that may lack `type` and the other optional columns, with all of the schema's."""
    for field in map(SCHEMA.field, _OPTIONAL):
        if field.name not in events.column_names:
            events = events.append_column(field, pa.nulls(len(events), field.type))
    return events.select(SCHEMA.names).cast(SCHEMA)


def numbers(column: pa.Array, missing: float) -> NDArray[Any]:
    """A numeric column for reading, with `missing` for null. Times become milliseconds."""
    if pa.types.is_timestamp(column.type):
        column = column.view(pa.int64())
    return (column.fill_null(missing) if column.null_count else column).to_numpy()


NO_EVENTS = pa.record_batch([pa.nulls(0, field.type) for field in SCHEMA], schema=SCHEMA)


def joined(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return pa.concat_batches(batches) if batches else NO_EVENTS


def now() -> int:
    """In milliseconds since 1970."""
    return time.time_ns() // 1_000_000


def control_events(
    kind: Kind,
    users: Sequence[str] | None = None,
    items: Sequence[str] | None = None,
    at: int | None = None,
) -> Batch:
    """Events of a kind that has no rating, dated `at` or else now."""
    count = len(users or items or ())
    nothing = [None] * count
    times = np.full(count, now() if at is None else at)
    return make_batch(
        users or nothing, items or nothing, nothing, times, np.full(count, kind, "u1")
    )


def erasures(users: Sequence[str]) -> Batch:
    """Events that erase these users as of now."""
    return control_events(Kind.ERASE, users)


def merges(visitors: Sequence[str], accounts: Sequence[str], at: int | None = None) -> Batch:
    """Events that give each visitor's history to the account beside it, dated `at` or else now."""
    return with_column(control_events(Kind.MERGE, accounts, at=at), "visitor", visitors)
