"""What the cells of a text file's column stand for: numbers, booleans, dates, text or lists."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import most, to_floats
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.recognition import SAMPLE_ROWS
from driftrec.events.times import holds_times, settle_time_format, to_timestamps
from driftrec.events.values import convert, settle_formats

Decimal = Literal["point", "comma"]

_BOOLEANS = {"true": True, "false": False}
_NUMBER_LIKE = r"^[+\-−]?[\d.,\p{Zs}]*\d([eE][+-]?\d+)?$"  # noqa: RUF001
_CODE = r"^(0\d|\+?\d{16,}$)"
"""A number would lose the zeros of a postcode, or the last digits of a long one."""
_AMOUNT = r"^(\p{Sc} ?[\d.,]+|[\d.,]+(\p{Zs}?\p{Sc}| [A-Z]{3}))$"
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_JSON_LIST = re.compile(r"\[.*\]", re.DOTALL)
_read_list = msgspec.json.Decoder(list[str | bool | int | float]).decode


def entries_in(cell: str) -> list[Any]:
    """Those of a JSON list, or the names that have `|` between them. Other text is one entry."""
    if _JSON_LIST.fullmatch(cell):
        with suppress(msgspec.DecodeError):
            return _read_list(cell)
    return [entry.strip() for entry in cell.split("|") if entry.strip()]


def as_cell(value: object) -> str:
    """An attribute as a text file holds it."""
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode()


class ColumnKind(NamedTuple):
    """How the cells of one column are read."""

    label: str
    values: Mapping[str, Any]
    """What each text stands for, unless that is itself."""
    note: str | None = None

    def read(self, cell: str) -> Any:
        if "|" not in cell and not cell.startswith("["):
            return self.values.get(cell, cell)
        entries = entries_in(cell)
        if entries == [cell]:
            return cell
        is_json = _JSON_LIST.fullmatch(cell)
        return entries if is_json else [self.values.get(entry, entry) for entry in entries]


class _Entries(NamedTuple):
    """Those of a column's cells, apart from JSON lists, which have types of their own."""

    every: pa.StringArray
    distinct: pa.StringArray
    numerals: pa.StringArray
    """The distinct ones that look like numbers. Empty unless the column seems to hold numbers."""


def column_kinds(
    columns: Iterable[tuple[str, pa.StringArray]], decimal: Decimal | None
) -> dict[str, ColumnKind]:
    """From each column's name and cells. One column's decimal mark settles another's `1.500`."""
    entries = {name: _entries(cells) for name, cells in columns}
    if entries and not decimal:
        with suppress(DriftrecError):
            numerals = pa.concat_arrays([each.numerals for each in entries.values()])
            decimal = settle_formats({"rating": numerals}, RECOGNISE).decimal
    return {name: _kind(each, decimal) for name, each in entries.items()}


def _entries(cells: pa.StringArray) -> _Entries:
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, r"(?s)^\[.*\]$")))
    every = pc.utf8_trim_whitespace(pc.split_pattern(cells, "|").flatten())
    every = every.filter(pc.not_equal(every, ""))
    distinct = every.unique()
    numerals = distinct.filter(pc.match_substring_regex(distinct, _NUMBER_LIKE))
    has_codes = pc.match_substring_regex(numerals, _CODE).true_count
    is_numeric = most(pc.is_in(every, numerals)) and not has_codes
    return _Entries(every, distinct, numerals if is_numeric else numerals[:0])


def _kind(entries: _Entries, decimal: Decimal | None) -> ColumnKind:
    distinct = entries.distinct
    if not len(distinct):
        return ColumnKind("lists or empty", {})
    if pc.all(pc.is_in(pc.utf8_lower(distinct), pa.array(_BOOLEANS))).as_py():
        return ColumnKind("booleans", {text: _BOOLEANS[text.lower()] for text in distinct.tolist()})
    if kind := _numbers(entries, decimal) or _dates(distinct):
        return kind
    if most(pc.match_substring_regex(distinct, _AMOUNT)):
        example = distinct[0].as_py()[:40]
        return ColumnKind("text", {}, f"values such as {example!r} cannot be compared as numbers")
    return ColumnKind("text", {})


def _numbers(entries: _Entries, decimal: Decimal | None) -> ColumnKind | None:
    if not len(entries.numerals):
        return None
    try:
        numbers = _as_numbers(entries.numerals, decimal)
    except DriftrecError:
        advice = "Add --set columns.decimal=comma or =point"
        return ColumnKind("text", {}, f"commas could mark decimals or thousands. {advice}")
    is_number = pc.is_finite(numbers)
    readable = entries.numerals.filter(is_number)
    is_read = pc.is_in(entries.every, readable)
    if not most(is_read):
        return None
    others = entries.every.filter(pc.invert(is_read))
    note = None
    if len(others):
        note = f"values that stay text: {len(others):,}, such as {others[0].as_py()[:40]!r}"
    values = dict(zip(readable.tolist(), numbers.filter(is_number).tolist(), strict=True))
    return ColumnKind("numbers", values, note)


def _dates(distinct: pa.StringArray) -> ColumnKind | None:
    """Those of another spelling become ISO text, since only that compares in the order of time."""
    if not holds_times(distinct[:SAMPLE_ROWS]):
        return None
    is_iso = pc.match_substring_regex(distinct, _ISO_DATE)
    spelled = distinct.filter(pc.and_not(to_floats(distinct).is_null(), is_iso))
    try:
        times = to_timestamps(spelled, settle_time_format(spelled)).cast(pa.timestamp("ms"))
    except DriftrecError:
        return ColumnKind("text", {}, "the day or the month could be first. Write 2026-01-31")
    values = {
        text: time.isoformat().removesuffix("T00:00:00")
        for text, time in zip(spelled.tolist(), times.tolist(), strict=True)
        if time
    }
    return ColumnKind("dates", values) if values or is_iso.true_count else None


def _as_numbers(texts: pa.StringArray, decimal: Decimal | None) -> pa.DoubleArray:
    """Read as ratings are, with either decimal mark. NaN where there is none."""
    fields = {"user": texts, "item": texts, "rating": texts}
    return convert(fields, settle_formats(fields, Columns(decimal=decimal)))["rating"]
