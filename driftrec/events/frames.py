"""Events from data in memory, for the Python API."""

from collections.abc import Mapping, Sized
from typing import Any

import pyarrow as pa

from driftrec.errors import DriftrecError
from driftrec.events.arrays import plain
from driftrec.events.batch import SCHEMA, UNTYPED_SCHEMA, Batch, make_batch
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.meaning import USUAL, Meanings
from driftrec.events.recognition import SAMPLE_ROWS, recognise
from driftrec.events.values import convert, settle_formats


def to_batch(data: Any, columns: Columns = RECOGNISE, meanings: Meanings = USUAL) -> Batch:
    """Make an event of each row of a pandas or polars frame, an Arrow table or a mapping.

    Every row is kept, in the given order: a missing value or an unreadable time becomes null,
    and an unreadable rating NaN. `meanings` helps to recognise the column of types.
    """
    if isinstance(data, pa.Table | pa.RecordBatch):
        is_batch = set(UNTYPED_SCHEMA) <= set(data.schema) <= set(SCHEMA)
        if is_batch and columns == RECOGNISE:
            given = dict(zip(data.column_names, map(plain, data.columns), strict=True))
            return make_batch(*map(given.get, SCHEMA.names))
        names = data.column_names
    elif isinstance(data, Mapping) or hasattr(data, "columns"):
        names = list(data if isinstance(data, Mapping) else data.columns)
    else:
        raise DriftrecError(
            f"Expected a frame, an Arrow table or a dict of columns, not {type(data).__name__}."
        )
    roles, _ = recognise(
        [str(name) for name in names], lambda index: _sample(data[names[index]]), columns, meanings
    )
    try:
        fields = {role: plain(_to_array(data[names[index]])) for role, index in roles.items()}
        if len({len(values) for values in fields.values()}) > 1:
            lengths = ", ".join(f"{role} {len(values)}" for role, values in fields.items())
            raise DriftrecError(f"The columns differ in length: {lengths}.")
        return convert(fields, settle_formats(fields, columns))
    except (pa.ArrowException, TypeError) as error:
        raise DriftrecError(f"Each column must be a list of numbers or text: {error}") from error


def from_arrays(
    users: Any, items: Any, ratings: Any = None, timestamps: Any = None, types: Any = None
) -> Batch:
    """As `to_batch`. A single value in place of an array stands for every row."""
    given = {
        "user": users,
        "item": items,
        "rating": ratings,
        "timestamp": timestamps,
        "type": types,
    }
    given = {role: values for role, values in given.items() if values is not None}
    single = {
        role: [values]
        for role, values in given.items()
        if isinstance(values, str) or not isinstance(values, Sized)
    }
    length = next((len(given[role]) for role in given if role not in single), 1)
    data = given | {role: values * length for role, values in single.items()}
    return to_batch(data, RECOGNISE if types is None else Columns(type="type"))


def _sample(values: Any) -> pa.Array:
    """A column that may go unused can hold anything."""
    try:
        first = values.head(SAMPLE_ROWS) if hasattr(values, "head") else values[:SAMPLE_ROWS]
        return plain(_to_array(first))
    except (pa.ArrowException, TypeError, KeyError, IndexError):
        return pa.nulls(0)


def _to_array(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes):
        raise TypeError(f"got {values!r}")
    if hasattr(values, "to_arrow"):
        # Of a column of Python objects, such as UUIDs, polars would give the addresses.
        return _to_array(list(values)) if str(values.dtype) == "Object" else values.to_arrow()
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Values of mixed types, such as 7 and "x7", are read as a text file would give them.
        return pa.array([_to_text(value) for value in values], pa.string())


def _to_text(value: Any) -> str | None:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if is_missing(value) else str(value)


def is_missing(value: Any) -> bool:
    """None, or one of the marks that numpy and pandas have for it."""
    return not isinstance(value, Sized) and str(value) in ("None", "nan", "NaT", "<NA>")
