"""Small steps on Arrow arrays that the readers of ids, ratings and times share."""

from collections.abc import Sequence
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.string_view())


def is_number(values: pa.Array) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(is_kind(values.type) for is_kind in kinds)


def plain(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The values in one piece, without a dictionary, and with one type for text and UUIDs."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if pa.types.is_dictionary(values.type):
        values = plain(values.dictionary).take(values.indices)
    if values.type in (pa.uuid(), pa.binary(16)):
        raw = values.cast(pa.binary(16)).to_pylist()
        return pa.array([each and str(UUID(bytes=each)) for each in raw], pa.string())
    return values.cast(pa.string()) if is_text(values) else values


def keep(values: pa.Array, mask: pa.Array) -> pa.Array:
    """The values where the mask is true, and null elsewhere."""
    return pc.if_else(mask, values, pa.nulls(len(values), values.type))


def without(values: pa.Array, markers: Sequence[str]) -> pa.Array:
    """The values, with null for text that is one of the markers."""
    if not is_text(values):
        return values
    marked = pc.is_in(values, pa.array(markers, pa.string()))
    return keep(values, pc.invert(marked)) if marked.true_count else values


def most(mask: pa.Array) -> bool:
    """Whether it is true for three values in four, or more. A file may have some bad rows."""
    return 4 * mask.true_count >= 3 * len(mask) > 0


def to_floats(values: pa.Array) -> pa.Array:
    """The values as floats, with null for text that is not a number."""
    try:
        return values.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        return keep(values, pc.match_substring_regex(values, _NUMBER)).cast(pa.float64())
