"""Finds the mapped fields in a record of any shape, and says what is wrong with them."""

from collections.abc import Iterator
from itertools import islice
from math import nan
from typing import Any, NamedTuple

import msgspec

from driftrec.events.batch import MAX_ID_BYTES
from driftrec.events.input import ROLES, InputSettings

type Path = list[str]

FIELD_TYPES: dict[str, Any] = {
    "user": str | int | None,
    "item": str | int | None,
    "rating": float | bool | None,
    "timestamp": float | str | None,
    "type": str | int | bool | None,
    "visitor": str | int | None,
}
OUTSIDE = ("@key", "@header", "@record")
"""A path that begins with one of these names something around the message's value."""

MAX_EVENTS = 65_536

_FAULTS = {
    "user": "the user id is neither text nor a whole number",
    "item": "the item id is neither text nor a whole number",
    "rating": "the rating is not a number",
}
_TOO_LONG = 10**MAX_ID_BYTES
_MOST_NAMES = 60
_DEEPEST_NAME = 6


class Content(NamedTuple):
    """A message's value, and the name of its Avro record, without the namespace."""

    value: Any
    record_name: str | None = None
    is_from_union: bool = False


class Row(NamedTuple):
    """The fields of one event, each of its type in `FIELD_TYPES`."""

    user: str | int | None
    item: str | int | None
    rating: float | None
    timestamp: float | str | None
    type: str | int | None
    visitor: str | int | None = None
    fault: str = ""
    """Why an id is None, or the rating NaN, although the field was there."""


class FieldFinder:
    """Makes a row of a record, or one for each item of a list that the item's path enters."""

    def __init__(self, settings: InputSettings) -> None:
        self._paths = {role: settings.paths(role) for role in ROLES}
        self._paths["visitor"] = settings.visitor_paths
        every_path = [path for paths in self._paths.values() for path in paths]
        self._names = {name for path in every_path for name in path}
        self.outside = [name for name in OUTSIDE if any(path[0] == name for path in every_path)]
        """Those that the mapping reads."""

    def rows(self, content: Content, outside: dict[str, Any]) -> list[Row]:
        """The value is a record or a list of them. Raises ValueError if it has too many events."""
        records: Any = content.value if isinstance(content.value, list) else [content.value]
        if outside:
            records = (each | outside if isinstance(each, dict) else each for each in records)
        for number in range(len(self._paths["item"])):
            records = self._split(records, number)
        records = list(islice(records, MAX_EVENTS + 1))
        if len(records) > MAX_EVENTS:
            raise ValueError(f"the message has over {MAX_EVENTS:,} events")
        rows = list(map(self._row, records))
        if content.is_from_union and self._paths["type"]:
            return [
                row._replace(type=content.record_name) if row.type is None else row for row in rows
            ]
        return rows

    def _split(self, records: Any, number: int) -> Iterator[Any]:
        """Those that have no item so far are split along the item's path of this number."""
        *earlier, path = self._paths["item"][: number + 1]
        for record in records:
            if _first_present(record, earlier) is None:
                yield from self._unnested(record, path)
            else:
                yield record

    def _unnested(self, value: Any, path: Path) -> Iterator[Any]:
        """Copies of `value`, each with one element in the place of a list on the path."""
        if isinstance(value, list):
            for element in value or [None]:
                yield from self._unnested(element, path)
        elif isinstance(value, dict) and path and isinstance(value.get(path[0]), list | dict):
            mapped = {name: value[name] for name in self._names if name in value}
            for inner in self._unnested(value[path[0]], path[1:]):
                yield mapped | {path[0]: inner}
        else:
            yield value

    def _row(self, record: Any) -> Row:
        if not isinstance(record, dict):
            fault = f"an event is not an object: {_shown(record)}"
            return Row(None, None, None, None, None, fault=fault)
        values = []
        fault = ""
        for role, paths in self._paths.items():
            value = _first_present(record, paths)
            try:
                values.append(_converted(value, role))
            except (ValueError, TypeError, OverflowError):
                values.append(nan if role == "rating" else None)
                if role in _FAULTS and not fault:
                    fault = f"{_FAULTS[role]}: {_shown(value)}"
        return Row._make([*values, fault])


def _first_present(record: Any, paths: list[Path]) -> Any:
    """An object or a list is taken only if no path has a plain value."""
    nested = None
    for path in paths:
        value = record
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        if isinstance(value, list | dict):
            nested = nested or value
        elif value is not None and value != "":
            return value
    return nested


def _converted(value: Any, role: str) -> Any:
    """It takes little time for any value, since every item of a list may repeat it."""
    is_number = role in ("rating", "timestamp")
    if value is None or (is_number and type(value) is float):
        return value
    if type(value) is int:
        return float(value) if is_number else str(min(max(value, -_TOO_LONG), _TOO_LONG))
    if isinstance(value, str | bytes):
        value = value[: MAX_ID_BYTES + 1]
    if type(value) is str and role != "rating":
        return value if value.isascii() else value.encode().decode()  # half a character raises
    if isinstance(value, list | dict):
        raise TypeError
    return msgspec.convert(msgspec.to_builtins(value), FIELD_TYPES[role], strict=False)


def _shown(value: Any) -> str:
    """The start of a value, whatever its size."""
    if isinstance(value, dict):
        return repr({name[:20]: _start(inner) for name, inner in islice(value.items(), 3)})
    if isinstance(value, list):
        return repr(list(map(_start, value[:3])))
    return repr(_start(value))


def _start(value: Any) -> Any:
    if isinstance(value, list | dict) or (isinstance(value, int) and abs(value) > 10**40):
        return "..."
    return value[:40] if isinstance(value, str | bytes) else value


def field_names(value: Any) -> list[str]:
    """The paths of a record's first fields, as a mapping would name them."""
    return list(islice(_field_names(value, []), _MOST_NAMES))


def _field_names(value: Any, path: Path) -> Iterator[str]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict) and len(path) < _DEEPEST_NAME:
        for name, inner in value.items():
            yield from _field_names(inner, [*path, name[:40]])
    elif path:
        name = ".".join(path)
        yield name if name.isprintable() else ascii(name)
