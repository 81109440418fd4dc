"""One event a message: from JSON, or from any nested record, to a batch."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from driftrec.errors import DriftrecError
from driftrec.events.batch import Batch, Kind, make_batch
from driftrec.events.input import InputSettings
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
        self._meanings = settings.types
        roles = [role for role in _TYPES if role != "type" or settings.types]
        self._getters: dict[str, str] = {}
        paths = {role: getattr(settings, role).split(".") for role in roles}
        required = {"type"} if settings.types else {"user", "item"}
        self._type = _record_type(paths, required, self._getters)
        self.from_json = msgspec.json.Decoder(self._type, strict=False).decode

    def from_mapping(self, record: Any) -> Any:
        return msgspec.convert(msgspec.to_builtins(record), self._type, strict=False)

    def to_batch(self, records: list[Any]) -> tuple[Batch, np.typing.NDArray[np.bool_]]:
        """An event for each record whose type is wanted, and which records those are."""
        column = {
            role: list(map(attrgetter(path), records)) for role, path in self._getters.items()
        }
        ratings = column["rating"]
        kinds = None
        wanted = np.ones(len(records), np.bool_)
        if self._meanings:
            meanings = [self._meanings.get(str(name)) for name in column["type"]]
            wanted[:] = [meaning is not None for meaning in meanings]
            kinds = [Kind.ERASE if meaning == "erase" else Kind.RATING for meaning in meanings]
            ratings = [
                meaning if isinstance(meaning, float) else rating
                for meaning, rating in zip(meanings, ratings, strict=True)
            ]
        try:
            times = pa.array(column["timestamp"], pa.float64())
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # there is text among them
            times = _as_text(column["timestamp"])
        users, items = _as_text(column["user"]), _as_text(column["item"])
        batch = make_batch(users, items, ratings, to_timestamps(times), kinds)
        return batch if wanted.all() else batch.filter(wanted), wanted


class _Event(msgspec.Struct, omit_defaults=True, gc=False):
    user: str
    item: str
    rating: float | None = None
    timestamp: float | None = None


def to_json(batch: Batch) -> list[bytes]:
    """A message for each event, with its time in seconds."""
    milliseconds = batch["timestamp"].view(pa.int64()).to_pylist()
    seconds = [None if time is None else time / 1000 for time in milliseconds]
    columns = (batch[name].to_pylist() for name in ("user", "item", "rating"))
    return list(map(msgspec.json.Encoder().encode, map(_Event, *columns, seconds)))
