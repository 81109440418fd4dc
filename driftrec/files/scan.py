"""The SQL that reads the rows of a file, whatever its format, as they are written."""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import is_text, keep, plain
from driftrec.events.columns import Columns
from driftrec.events.roles import EVENTS, Vocabulary, find_roles, roles_by_position
from driftrec.files.layout import SPACED_FIELD, Dialect, find_layout
from driftrec.files.unpack import starts_with

_HEAD_LINES = 1000
# A separator that does not occur in text, so that each line is one field.
_WHOLE_LINES = Dialect("\x1f")


@dataclass(frozen=True)
class Scan:
    """A query that gives the rows of a file, and what is needed to talk about them.

    It has a column for each role, `record` (counted from 1), `multiline` (whether a quoted field
    holds a line break) and `fault` (why the row is malformed, or null).
    """

    path: Path
    query: str
    names: Sequence[str]
    roles: dict[str, int]
    dialect: Dialect | None = None
    title_lines: int = 0

    def fields(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """The values of each role in some of the query's rows."""
        padded = self.dialect not in (None, _WHOLE_LINES)
        return {role: _tidy(rows[role], padded) for role in self.roles}

    def places(self, records: Sequence[int]) -> Iterator[str]:
        """Where the records, in rising order, are in the file. DuckDB does not count lines."""
        if self.dialect is None:
            yield from (f"row {record}" for record in records)
            return
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            starts = self.dialect.records(file)
            for previous, record in zip([0, *records], records, strict=False):
                found = next(islice(starts, record - previous - 1, None), None)
                yield f"line {found[0]}" if found else f"row {record}"


def plan_scan(
    database: duckdb.DuckDBPyConnection, path: Path, columns: Columns, vocabulary: Vocabulary
) -> Scan:
    if starts_with(path, b"PAR1"):
        return _parquet(database, path, columns, vocabulary)
    with path.open(encoding="utf-8-sig") as file:
        head = list(islice(file, _HEAD_LINES))
    text = "".join(head).strip()
    if not text:
        raise DriftrecError("The file is empty.")
    if text.startswith("[") and text[1:].lstrip().startswith("{"):
        raise DriftrecError("This is a JSON array. Save it as JSON Lines, one object a line.")
    if any(re.match(r'\s*\{\s*("|$)', line) for line in head[:10]) and not columns.separator:
        return _json_lines(path, head, columns, vocabulary)
    return _delimited(path, head, columns, vocabulary)


def _parquet(
    database: duckdb.DuckDBPyConnection, path: Path, columns: Columns, vocabulary: Vocabulary
) -> Scan:
    rows = f"read_parquet({_path(path)}, hive_partitioning = false)"
    names = database.sql(f"FROM {rows}").columns
    roles = find_roles(names, columns, vocabulary)
    fields = ", ".join(f"#{index + 1} AS {role}" for role, index in roles.items())
    query = f"""
        SELECT {fields}, row_number() OVER () AS record, false AS multiline, NULL::TEXT AS fault
        FROM {rows}"""
    return Scan(path, query, names, roles)


def _json_lines(path: Path, head: Sequence[str], columns: Columns, vocabulary: Vocabulary) -> Scan:
    keys: dict[str, object] = {}
    for line in head:
        with suppress(ValueError, TypeError):
            keys = {**keys, **json.loads(line)}
    if not keys:
        raise DriftrecError("This is not JSON Lines, which has one whole object on each line.")
    names = list(keys)
    roles = find_roles(names, columns, vocabulary)
    pointers = [_text("/" + names[i].replace("~", "~0").replace("/", "~1")) for i in roles.values()]
    # The number 7.0 is the id "7", but the text "7.0" is an id of its own.
    fields = ", ".join(
        f"""CASE WHEN cells[{at}] LIKE '%.0' AND json_type(object, {pointer}) = 'DOUBLE'
            THEN cells[{at}][:-3] ELSE cells[{at}] END AS {role}"""
        for at, (role, pointer) in enumerate(zip(roles, pointers, strict=True), 1)
    )
    query = f"""
        SELECT {fields}, record, false AS multiline,
            if(object IS NULL, 'not valid JSON', NULL) AS fault
        FROM (
            SELECT record, if(json_valid(c0), c0, NULL) AS object,
                json_extract_string(object, [{", ".join(pointers)}]) AS cells
            FROM {_records(path, _WHOLE_LINES, 1)} WHERE trim(c0, ' \t') <> ''
        )"""
    return Scan(path, query, names, roles, _WHOLE_LINES)


def _delimited(path: Path, head: Sequence[str], columns: Columns, vocabulary: Vocabulary) -> Scan:
    layout = find_layout(head, columns, vocabulary)
    names = layout.header or [""] * len(layout.rows[0])
    if layout.header is None and vocabulary is EVENTS:
        columns = roles_by_position(layout.rows, columns)
    roles = find_roles(names, columns, vocabulary)
    # Empty fields at the end of a row are a spreadsheet's padding, not a wrong count.
    needed = 1 + max(*roles.values(), *(index for index, name in enumerate(names) if name))
    if layout.dialect.separator == " ":
        split = f"regexp_extract_all(c0, {_text(SPACED_FIELD)})"
        rows = f"(SELECT record, {split} AS cells FROM {_records(path, _WHOLE_LINES, 1)})"
        cells = [f"""trim(cells[{index + 1}], '"')""" for index in range(len(names) + 1)]
    else:
        rows = _records(path, layout.dialect, len(names))
        cells = [f"c{index}" for index in range(len(names) + 1)]
    fields = ", ".join(f"{cells[index]} AS {role}" for role, index in roles.items())
    multiline = (
        [f"contains({cell}, '\n')" for cell in cells] if layout.dialect.quoted else ["false"]
    )
    query = f"""
        SELECT {fields}, record, {" OR ".join(multiline)} AS multiline, CASE
            WHEN {cells[needed - 1]} IS NULL THEN 'fewer than {needed} fields'
            WHEN trim({cells[-1]}) <> '' THEN 'more than {len(names)} fields'
        END AS fault
        FROM {rows}
        WHERE record > {layout.skipped_records}
            AND ({cells[0]} > '!' OR trim(concat({", ".join(cells)}), ' \t') <> '')"""
    return Scan(path, query, names, roles, layout.dialect, layout.title_lines)


def _tidy(values: pa.Array, padded: bool) -> pa.Array:
    """Empty text is a missing value, and the spaces around a separator are not part of a field."""
    values = plain(values)
    if not is_text(values):
        return values
    if padded:
        values = pc.utf8_trim_whitespace(values)
    return keep(values, pc.not_equal(values, ""))


def _records(path: Path, dialect: Dialect, width: int) -> str:
    """Text columns c0 to c<width>: null where a row is short, the last one filled if it is long."""
    names = [f"c{index}" for index in range(width + 1)]
    quote = _text('"' if dialect.quoted else "")
    return f"""(SELECT *, row_number() OVER () AS record FROM read_csv(
        {_path(path)}, columns = {dict.fromkeys(names, "TEXT")}, delim = {_text(dialect.separator)},
        quote = {quote}, escape = {quote}, nullstr = '\x1e', header = false, auto_detect = false,
        null_padding = true, strict_mode = false, parallel = false, compression = 'none',
        hive_partitioning = false))"""


def _path(path: Path) -> str:
    return _text(glob.escape(str(path.resolve())))


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
