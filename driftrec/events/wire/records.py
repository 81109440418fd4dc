"""One event a message: from JSON, or from any nested record, to a batch."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import msgspec
import pyarrow as pa

from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch, make_batch
from driftrec.events.input import InputSettings
from driftrec.events.meaning import NO_TYPE, Meanings
from driftrec.events.times import to_timestamps

_TYPES: dict[str, Any] = {
    "user": str | int | None,
    "item": str | int | None,
    "rating": float | None,
    "timestamp": float | str | None,
    "type": str | int | None,
}


def _record_type(
    paths: Mapping[str, list[str]], required: set[str], getters: dict[str, str], at: str = ""
) -> Any:
    """A struct for the fields at these paths. Adds to `getters` where each role is found in it."""
    fields: list[tuple[Any, ...]] = []
    blanks: dict[str, Any] = {}
    names = {f"f{number}": name for number, name in enumerate({p[0]: 0 for p in paths.values()})}
    for attribute, name in names.items():
        inner = {role: path[1:] for role, path in paths.items() if path[0] == name}
        if all(inner.values()):
            struct = _record_type(inner, required, getters, f"{at}{attribute}.")
            if required & set(inner):
                fields.append((attribute, struct))
            else:
                fields.append((attribute, struct | None, None))
                blanks[attribute] = struct()
        elif len(inner) > 1:
            raise DriftrecError(f"input.{' and input.'.join(inner)} name the same field, {name}.")
        else:
            (role,) = inner
            getters[role] = at + attribute
            if role in required:
                fields.append((attribute, _TYPES[role]))
            else:
                fields.append((attribute, _TYPES[role], None))

    def fill_in(record: Any) -> None:
        """An object that is absent or null has none of its fields."""
        for attribute, blank in blanks.items():
            if getattr(record, attribute) is None:
                setattr(record, attribute, blank)

    hooks = {"__post_init__": fill_in} if blanks else {}
    return msgspec.defstruct(
        "Record", fields, rename=names, kw_only=True, gc=False, namespace=hooks
    )


def _as_text(values: list[Any]) -> pa.StringArray:
    try:
        return pa.array(values, pa.string())
    except pa.ArrowTypeError:  # there are numbers among them
        return pa.array([value if value is None else str(value) for value in values], pa.string())


class RecordReader:
    """Turns JSON or nested records into events, by the field paths in the input settings."""

    def __init__(self, settings: InputSettings) -> None:
        self._getters: dict[str, str] = {}
        paths = {role: getattr(settings, role).split(".") for role in _TYPES}
        self._needs_type = Meanings(settings.types).is_closed
        required = {"type"} if self._needs_type else set()
        self._type = _record_type(paths, required, self._getters)
        self.from_json = msgspec.json.Decoder(self._type, strict=False).decode

    def from_mapping(self, record: Any) -> Any:
        return msgspec.convert(msgspec.to_builtins(record), self._type, strict=False)

    def to_batch(self, records: list[Any]) -> Batch:
        """An event for each record."""
        column = {
            role: list(map(attrgetter(path), records)) for role, path in self._getters.items()
        }
        types = _as_text(column["type"])
        if self._needs_type:
            types = types.fill_null(NO_TYPE)
        try:
            times = pa.array(column["timestamp"], pa.float64())
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # there is text among them
            times = _as_text(column["timestamp"])
        users, items = _as_text(column["user"]), _as_text(column["item"])
        return make_batch(users, items, column["rating"], to_timestamps(times), types=types)


class _Event(msgspec.Struct, omit_defaults=True, gc=False):
    user: str
    item: str
    rating: float | None = None
    timestamp: float | None = None
    type: str | None = None


def to_json(batch: Batch) -> list[bytes]:
    """A message for each event, with its time in seconds."""
    milliseconds = batch["timestamp"].view(pa.int64()).to_pylist()
    seconds = [None if time is None else time / 1000 for time in milliseconds]
    columns = (batch[name].to_pylist() for name in ("user", "item", "rating"))
    events = map(_Event, *columns, seconds, batch["type"].to_pylist())
    return list(map(msgspec.json.Encoder().encode, events))
