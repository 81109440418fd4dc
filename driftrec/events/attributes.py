"""What an item's attributes may be: numbers, text, booleans, and lists of those."""

import math
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np

from driftrec.errors import DriftrecError
from driftrec.events.batch import MAX_ID_BYTES

Scalar = bool | int | float | str
Attribute = Scalar | list[Scalar]

CATEGORIES = "categories"
"""Filters use this name for an item's categories, so no attribute may have it."""

MAX_ATTRIBUTES = 256
MAX_VALUES = 1024
"""In one write about one item. Each entry of a list counts."""
MAX_NAME_BYTES = 256
MAX_WHOLE_NUMBER = 2**53
"""Numbers are kept as doubles, which would change a larger one."""


def is_over(text: str, limit: int) -> bool:
    """Whether it has more than `limit` bytes."""
    return 4 * len(text) > limit and len(text.encode(errors="replace")) > limit


def name_fault(name: object) -> str | None:
    if isinstance(name, str) and name and not is_over(name, MAX_NAME_BYTES):
        return None
    return f"a name must be text of 1 to {MAX_NAME_BYTES} bytes"


def scalar_fault(value: Any) -> str | None:
    kind = type(value)
    if kind is str:
        return f"text is over {MAX_ID_BYTES} bytes" if is_over(value, MAX_ID_BYTES) else None
    if kind is float:
        return None if math.isfinite(value) else "a number must be finite"
    if kind is int or kind is bool:
        return "a whole number over 2^53 must be text" if abs(value) > MAX_WHOLE_NUMBER else None
    return "a value must be a number, text, true or false, or a list of those"


def attribute_fault(value: Any) -> str | None:
    if type(value) is not list:
        return None if value is None else scalar_fault(value)
    if len(value) > MAX_VALUES:
        return f"a list has over {MAX_VALUES} values"
    if "" in value:
        return "a list has empty text"
    return next(filter(None, map(scalar_fault, value)), None)


def attributes_fault(attributes: Mapping[str, Any]) -> str | None:
    if len(attributes) > MAX_ATTRIBUTES:
        return f"the item has over {MAX_ATTRIBUTES} attributes"
    if CATEGORIES in attributes:
        return f"{CATEGORIES!r} is a field of its own, and cannot name an attribute"
    values = 0
    for name, value in attributes.items():
        if fault := name_fault(name) or attribute_fault(value):
            return f"attribute {str(name)[:40]!r}: {fault}"
        values += len(value) if type(value) is list else 1
    return f"the item's attributes have over {MAX_VALUES} values" if values > MAX_VALUES else None


def plain_scalar(value: Any) -> Any:
    """One of numpy's or Python's values as JSON has it. Anything else is left for the checks.

    A date becomes ISO text, which sorts as time does. NaN and its like become None.
    """
    kind = type(value)
    if kind is str or kind is int or kind is bool:
        return value
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if isinstance(value, np.datetime64):
        return plain_scalar(
            value.item() if value.dtype == "M8[D]" else value.astype("M8[us]").item()
        )
    if isinstance(value, np.generic):
        return plain_scalar(float(value) if isinstance(value, np.floating) else value.item())
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if kind.__name__ in ("NaTType", "NAType"):  # pandas is not a dependency
        return None
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    if isinstance(value, date):
        return value.isoformat()
    return str(value) if isinstance(value, UUID) else value


def is_list(value: object) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Mapping)


def plain_attribute(value: Any) -> Any:
    if type(value) is str or type(value) is int:
        return value
    if type(value) is float or not is_list(value):
        return plain_scalar(value)
    # A set's order changes from run to run, and the state must not.
    ordered = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    return list(map(plain_scalar, ordered))


def checked_attributes(item: str, given: object) -> dict[str, Any]:
    """A caller's attributes as they are written. JSON would turn some bad ones into good ones."""
    if not isinstance(given, Mapping):
        raise DriftrecError(f"In {item[:40]!r}, the attributes must map names to values.")
    attributes = {plain_scalar(name): plain_attribute(value) for name, value in given.items()}
    if fault := attributes_fault(attributes):
        raise DriftrecError(f"In {item[:40]!r}, {fault}.")
    return attributes
