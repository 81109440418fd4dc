"""What the cells of a text file's column stand for: numbers, booleans, text or lists of those."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import most
from driftrec.events.columns import Columns
from driftrec.events.values import convert, settle_formats

Decimal = Literal["point", "comma"]

_BOOLEANS = {"true": True, "false": False}
_NUMBER_LIKE = r"^[+\-−]?[\d.,\p{Zs}]*\d([eE][+-]?\d+)?$"  # noqa: RUF001
_CODE = r"^(0\d|\+?\d{16,}$)"
"""A number would lose the zeros of a postcode, or the last digits of a long one."""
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


def kind_of(cells: pa.StringArray, decimal: Decimal | None) -> ColumnKind:
    """From all the cells that are not empty."""
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, r"(?s)^\[.*\]$")))
    entries = pc.utf8_trim_whitespace(pc.split_pattern(cells, "|").flatten())
    entries = entries.filter(pc.not_equal(entries, ""))
    distinct = entries.unique()
    if not len(distinct):
        return ColumnKind("lists", {})
    if pc.all(pc.is_in(pc.utf8_lower(distinct), pa.array(_BOOLEANS))).as_py():
        return ColumnKind("booleans", {text: _BOOLEANS[text.lower()] for text in distinct.tolist()})
    candidates = distinct.filter(pc.match_substring_regex(distinct, _NUMBER_LIKE))
    if (
        not most(pc.is_in(entries, candidates))
        or pc.match_substring_regex(candidates, _CODE).true_count
    ):
        return ColumnKind("text", {})
    try:
        numbers = _as_numbers(candidates, decimal)
    except DriftrecError:
        advice = "Add --set columns.decimal=comma or =point"
        return ColumnKind("text", {}, f"its commas could mark decimals or thousands. {advice}")
    is_number = pc.is_finite(numbers)
    readable = candidates.filter(is_number)
    is_read = pc.is_in(entries, readable)
    if not most(is_read):
        return ColumnKind("text", {})
    others = entries.filter(pc.invert(is_read))
    note = None
    if len(others):
        note = f"values that stay text: {len(others):,}, such as {others[0].as_py()[:40]!r}"
    values = dict(zip(readable.tolist(), numbers.filter(is_number).tolist(), strict=True))
    return ColumnKind("numbers", values, note)


def _as_numbers(texts: pa.StringArray, decimal: Decimal | None) -> pa.DoubleArray:
    """Read as ratings are, with either decimal mark. NaN where there is none."""
    fields = {"user": texts, "item": texts, "rating": texts}
    return convert(fields, settle_formats(fields, Columns(decimal=decimal)))["rating"]
