"""Records as a batch: JSON of the expected shape at full speed, and rows from `fields`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from itertools import combinations, permutations
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import keep
from driftrec.events.batch import Batch, make_batch
from driftrec.events.input import ROLES, VISITOR_FIELD, InputSettings
from driftrec.events.meaning import NO_TYPE, Meanings
from driftrec.events.times import to_timestamps
from driftrec.events.wire.fields import FIELD_TYPES, OUTSIDE, Path, Row


def _record_type(leaves: dict[str, tuple[Path, Any]], getters: dict[str, str], at: str = "") -> Any:
    """A struct for these paths and their types. Adds to `getters` where each is found in it."""
    fields: list[tuple[Any, ...]] = []
    blanks: dict[str, Any] = {}
    first_names = dict.fromkeys(path[0] for path, _ in leaves.values())
    names = {f"f{number}": name for number, name in enumerate(first_names)}
    for attribute, name in names.items():
        inner = {key: (path[1:], kind) for key, (path, kind) in leaves.items() if path[0] == name}
        key, (rest, kind) = next(iter(inner.items()))
        if rest:
            struct = _record_type(inner, getters, f"{at}{attribute}.")
            fields.append((attribute, struct | None, None))
            blanks[attribute] = struct()
        else:
            getters[key] = at + attribute
            fields.append((attribute, kind, None))

    def fill_in(record: Any) -> None:
        """An object that is absent or null has none of its fields."""
        for attribute, blank in blanks.items():
            if getattr(record, attribute) is None:
                setattr(record, attribute, blank)

    hooks = {"__post_init__": fill_in} if blanks else {}
    return msgspec.defstruct(
        "Record", fields, rename=names, kw_only=True, gc=False, namespace=hooks
    )


@cache
def _column_getter(attributes: str) -> Callable[[list[Any]], list[Any]]:
    """Twice as fast as `attrgetter`. The attributes are our own, such as `f0.f1`."""
    return eval(f"lambda records: [record.{attributes} for record in records]")


def _as_text(values: Sequence[Any]) -> pa.StringArray:
    try:
        return pa.array(values, pa.string())
    except pa.ArrowTypeError:  # there are numbers or booleans among them
        texts = [v if v is None or type(v) is str else str(v).lower() for v in values]
        return pa.array(texts, pa.string())


def _first_present(first: list[Any], second: list[Any]) -> list[Any]:
    return [b if a is None or a == "" else a for a, b in zip(first, second, strict=True)]


def _is_empty(texts: pa.StringArray) -> pa.BooleanArray:
    return pc.equal(texts, "").fill_null(True)


def _other_ids(given: Sequence[Any], users: pa.StringArray) -> pa.StringArray | None:
    """A visitor who stands in for the user is no second id."""
    if given.count(None) == len(given):
        return None
    visitors = _as_text(given)
    return keep(visitors, pc.and_(pc.not_equal(visitors, users), pc.not_equal(visitors, "")))


class RecordReader:
    """Turns records into events, by the field paths in the input settings."""

    def __init__(self, settings: InputSettings) -> None:
        self._paths = {role: settings.paths(role) for role in ROLES}
        for one, other in combinations(ROLES, 2):
            if any(path in self._paths[other] for path in self._paths[one]):
                raise DriftrecError(f"input.{one} and input.{other} name the same field.")
        self._paths["visitor"] = settings.visitor_paths
        self._type_is_needed = Meanings(settings.types).is_closed
        self._type_is_named = settings.type not in ("type", "none")
        self._getters: dict[str, str] = {}
        self.from_json = self._json_decoder()
        """Raises ValueError unless each field is a plain value of the expected type, or absent.

        It is None for a mapping that only `FieldFinder` can follow.
        """

    def _json_decoder(self) -> Callable[[bytes], Any] | None:
        leaves = {
            ".".join(path): (path, FIELD_TYPES[role])
            for role, paths in self._paths.items()
            for path in paths
        }
        if any(path[0] in OUTSIDE for path, _ in leaves.values()):
            return None
        if any(inner.startswith(f"{outer}.") for outer, inner in permutations(leaves, 2)):
            return None
        return msgspec.json.Decoder(_record_type(leaves, self._getters), strict=False).decode

    def from_records(self, records: list[Any]) -> Batch:
        """An event for each result of `from_json`."""
        return self._to_batch(*(self._column(records, role) for role in self._paths))

    def from_rows(self, rows: Iterable[Row]) -> Batch:
        *columns, _faults = zip(*rows, strict=True)
        return self._to_batch(*columns)

    def _column(self, records: list[Any], role: str) -> list[Any]:
        attributes = [self._getters[".".join(path)] for path in self._paths[role]]
        columns = [_column_getter(each)(records) for each in attributes]
        return reduce(_first_present, columns) if columns else [None] * len(records)

    def _to_batch(self, *columns: Sequence[Any]) -> Batch:
        users, items, ratings, timestamps, types, visitors = columns
        try:
            times = pa.array(timestamps, pa.float64())
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # there is text among them
            times = _as_text(timestamps)
        user_ids = _as_text(users)
        item_ids = _as_text(items)
        return make_batch(
            user_ids,
            item_ids,
            pa.array(ratings, pa.float64()),
            to_timestamps(times),
            types=self._types(types, item_ids),
            visitors=_other_ids(visitors, user_ids),
        )

    def _types(self, given: Sequence[Any], items: pa.StringArray) -> pa.StringArray:
        """A message that lacks a type which the mapping expects is another sort of message."""
        has_none = given.count(None) == len(given)
        types = pa.nulls(len(given), pa.string()) if has_none else _as_text(given)
        if self._type_is_needed:
            return pc.if_else(_is_empty(types), NO_TYPE, types)
        if self._type_is_named:
            return pc.if_else(pc.and_(_is_empty(types), _is_empty(items)), NO_TYPE, types)
        return types


class _Event(msgspec.Struct, omit_defaults=True, gc=False, rename={"visitor": VISITOR_FIELD}):
    user: str
    item: str
    rating: float | None = None
    timestamp: float | None = None
    type: str | None = None
    visitor: str | None = None


def to_json(batch: Batch) -> list[bytes]:
    """A message for each event, with its time in seconds."""
    milliseconds = batch["timestamp"].view(pa.int64()).to_pylist()
    seconds = [None if time is None else time / 1000 for time in milliseconds]
    columns = (batch[name].to_pylist() for name in ("user", "item", "rating"))
    optional = (batch[name].to_pylist() for name in ("type", "visitor"))
    events = map(_Event, *columns, seconds, *optional)
    return list(map(msgspec.json.Encoder().encode, events))
