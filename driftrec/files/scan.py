"""The SQL that reads the rows of a file, whatever its format, as they are written."""

import glob
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import is_text, plain, without
from driftrec.events.batch import MAX_ID_BYTES
from driftrec.events.columns import Columns
from driftrec.events.details import MAX_CATEGORIES
from driftrec.events.recognition import SAMPLE_ROWS
from driftrec.events.roles import Vocabulary
from driftrec.files.layout import MAX_COLUMNS, SPACED_FIELD, Dialect, Layout, find_layout
from driftrec.files.unpack import is_parquet

MAX_LINE_BYTES = 2_000_000
LONG_LINE = (
    f"A line is over {MAX_LINE_BYTES:,} bytes. A line end or a closing quote may be missing."
)

_HEAD_CHARACTERS = 2**22
# A separator that does not occur in text, so that each line is one field.
_WHOLE_LINES = Dialect("\x1f")


class Scan(ABC):
    """A file's columns and first values, and the query for its rows."""

    names: Sequence[str]
    """Empty text for a column without a name."""
    layout: Layout | None = None
    """Of delimited text."""

    @abstractmethod
    def sample(self, index: int) -> pa.Array:
        """The first values of a column."""

    @abstractmethod
    def query(self, roles: Mapping[str, int]) -> str:
        """SQL for a column for each role, and three more.

        They are `record` (counted from 1), `multiline` (whether a quoted field holds a line break)
        and `fault` (why the row is malformed, or null).
        """

    def tidy(self, values: pa.Array) -> pa.Array:
        """A column of the query, with null for what is missing."""
        return without(plain(values), [""])

    def places(self, records: Sequence[int]) -> Iterator[str]:
        """Where the records, in rising order, are in the file."""
        return (f"row {record}" for record in records)

    def first_row(self) -> str:
        values = (self.sample(index)[:1].to_pylist() for index in range(min(len(self.names), 8)))
        shown = [repr(str("" if each in ([], [None]) else each[0])[:30]) for each in values]
        return ", ".join([*shown, "…"] if len(self.names) > len(shown) else shown)


class _Parquet(Scan):
    def __init__(self, database: duckdb.DuckDBPyConnection, parts: Sequence[Path]) -> None:
        self._database = database
        # In a folder of parts, a folder such as `type=view` stands for a column.
        hive = "true, hive_types_autocast = false" if len(parts) > 1 else "false"
        self._rows = f"""read_parquet(
            [{", ".join(map(_path, parts))}], union_by_name = true, hive_partitioning = {hive})"""
        relation = database.sql(f"FROM {self._rows}")
        self.names = relation.columns
        self._types = list(map(str, relation.types))

    def _cell(self, index: int, role: str = "") -> str:
        cell = f"#{index + 1}"
        if self._types[index] == "BLOB":
            return _shortened(f"decode({cell})", role)
        return _shortened(cell, role) if self._types[index] == "VARCHAR" else cell

    def sample(self, index: int) -> pa.Array:
        if re.search(r"BLOB|\[|STRUCT|MAP", self._types[index]):
            return pa.nulls(0)
        query = f"SELECT {self._cell(index)} FROM {self._rows} LIMIT {SAMPLE_ROWS}"
        return self.tidy(self._database.sql(query).to_arrow_table()[0])

    def query(self, roles: Mapping[str, int]) -> str:
        fields = ", ".join(f'{self._cell(at, role)} AS "{role}"' for role, at in roles.items())
        return f"""
            SELECT {fields}, row_number() OVER () AS record, false AS multiline, NULL::TEXT AS fault
            FROM {self._rows}"""


class _Text(Scan):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self._path = path
        self._dialect = dialect

    def places(self, records: Sequence[int]) -> Iterator[str]:
        """DuckDB does not count lines."""
        with self._path.open(encoding="utf-8-sig", errors="replace") as file:
            starts = self._dialect.records(file)
            for previous, record in zip([0, *records], records, strict=False):
                found = next(islice(starts, record - previous - 1, None), None)
                yield f"line {found[0]}" if found else f"row {record}"

    def _records(self, dialect: Dialect, width: int) -> str:
        """Text columns c0 to c<width>: null where a row is short, the last filled if it is long."""
        names = dict.fromkeys((f"c{index}" for index in range(width + 1)), "TEXT")
        quote = _text('"' if dialect.quoted else "")
        return f"""(SELECT *, row_number() OVER () AS record FROM read_csv(
            {_path(self._path)}, columns = {names}, delim = {_text(dialect.separator)},
            quote = {quote}, escape = {quote}, nullstr = '\x1e', header = false,
            auto_detect = false, null_padding = true, strict_mode = false, parallel = false,
            compression = 'none', hive_partitioning = false))"""


class _JsonLines(_Text):
    def __init__(self, path: Path, head: Sequence[str]) -> None:
        super().__init__(path, _WHOLE_LINES)
        self._objects: list[dict[str, object]] = []
        for line in head:
            with suppress(ValueError, TypeError, RecursionError):
                self._objects.append({**json.loads(line)})
        self.names = list(dict.fromkeys(key for each in self._objects for key in each))
        if not self.names:
            raise DriftrecError("This is not JSON Lines, which has one whole object on each line.")
        if len(self.names) > MAX_COLUMNS:
            raise DriftrecError(f"The objects have over {MAX_COLUMNS:,} different keys.")

    def sample(self, index: int) -> pa.Array:
        values = (each.get(self.names[index]) for each in self._objects)
        texts = [str(value) if isinstance(value, str | int | float) else "" for value in values]
        return self.tidy(pa.array([text.encode(errors="replace") for text in texts], pa.string()))

    def query(self, roles: Mapping[str, int]) -> str:
        keys = (self.names[index].replace("~", "~0").replace("/", "~1") for index in roles.values())
        pointers = [_text(f"/{key}") for key in keys]
        # The number 7.0 is the id "7", but the text "7.0" is an id of its own.
        fields = ", ".join(
            f"""CASE WHEN cells[{at}] LIKE '%.0' AND json_type(object, {pointer}) = 'DOUBLE'
                THEN cells[{at}][:-3] ELSE {_shortened(f"cells[{at}]", role)} END AS "{role}" """
            for at, (role, pointer) in enumerate(zip(roles, pointers, strict=True), 1)
        )
        return f"""
            SELECT {fields}, record, false AS multiline,
                if(object IS NULL, 'not valid JSON', NULL) AS fault
            FROM (
                SELECT record, if(json_valid(c0), c0, NULL) AS object,
                    json_extract_string(object, [{", ".join(pointers)}]) AS cells
                FROM {self._records(_WHOLE_LINES, 1)} WHERE trim(c0, ' \t') <> ''
            )"""


class _Delimited(_Text):
    layout: Layout

    def __init__(self, path: Path, layout: Layout, null_markers: Sequence[str]) -> None:
        super().__init__(path, layout.dialect)
        self.layout = layout
        self.names = layout.header or [""] * len(layout.rows[0])
        self._null_markers = null_markers

    def tidy(self, values: pa.Array) -> pa.Array:
        """The spaces around a separator are not part of a field."""
        values = plain(values)
        trimmed = pc.utf8_trim_whitespace(values) if is_text(values) else values
        return without(trimmed, self._null_markers)

    def sample(self, index: int) -> pa.Array:
        cells = [row[index] if index < len(row) else "" for row in self.layout.rows]
        return self.tidy(pa.array(cells, pa.string()))

    def query(self, roles: Mapping[str, int]) -> str:
        width = len(self.names)
        # Empty fields at the end of a row are a spreadsheet's padding, not a wrong count.
        needed = 1 + max(*roles.values(), *(at for at, name in enumerate(self.names) if name), 0)
        if self._dialect.separator == " ":
            split = f"regexp_extract_all(c0, {_text(SPACED_FIELD)})"
            rows = f"(SELECT record, {split} AS cells FROM {self._records(_WHOLE_LINES, 1)})"
            cells = [f"""trim(cells[{index + 1}], '"')""" for index in range(width + 1)]
        else:
            rows = self._records(self._dialect, width)
            cells = [f"c{index}" for index in range(width + 1)]
        fields = ", ".join(
            f'{_shortened(cells[at], role)} AS "{role}"' for role, at in roles.items()
        )
        joined = f"concat({', '.join(cells)})"
        multiline = f"contains({joined}, '\n')" if self._dialect.quoted else "false"
        too_long = "false" if self.layout.open_ended else f"trim({cells[-1]}) <> ''"
        return f"""
            SELECT {fields}, record, {multiline} AS multiline, CASE
                WHEN {cells[needed - 1]} IS NULL THEN 'fewer than {needed} fields'
                WHEN {too_long} THEN 'more than {width} fields'
            END AS fault
            FROM {rows}
            WHERE record > {self.layout.skipped_records}
                AND ({cells[0]} > '!' OR trim({joined}, ' \t') <> '')"""


def plan_scan(
    database: duckdb.DuckDBPyConnection,
    files: Sequence[Path],
    columns: Columns,
    vocabulary: Vocabulary,
) -> Scan:
    """Only Parquet comes as several `files`."""
    path = files[0]
    if is_parquet(path):
        return _Parquet(database, files)
    head = _first_lines(path)
    text = "".join(head).strip()
    if not text:
        raise DriftrecError("The file is empty.")
    if any(re.match(r'\s*\{\s*("|$)', line) for line in head[:10]) and not columns.separator:
        return _JsonLines(path, head)
    return _Delimited(path, find_layout(head, columns, vocabulary), columns.null_markers)


def _first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        if re.match(r"\s*\[\s*\{", file.read(1000)):
            raise DriftrecError("This is a JSON array. Save it as JSON Lines, one object a line.")
        _refuse_long_lines(path)
        file.seek(0)
        return file.readlines(_HEAD_CHARACTERS)[:SAMPLE_ROWS]


def _refuse_long_lines(path: Path) -> None:
    """DuckDB has the same limit, but takes a last line of any length into memory."""
    length = 0
    with path.open("rb") as file:
        while chunk := file.read(MAX_LINE_BYTES):
            last_end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
            first_end = re.search(rb"[\r\n]", chunk) if last_end >= 0 else None
            length += first_end.start() if first_end else len(chunk)
            if length > MAX_LINE_BYTES:
                raise DriftrecError(LONG_LINE)
            if first_end:
                length = len(chunk) - last_end - 1


def _shortened(cell: str, role: str) -> str:
    """Text cut to a length that is still over its limit, so that a batch has a bounded size."""
    limit = (MAX_ID_BYTES + 64) * (MAX_CATEGORIES if role == "categories" else 1)
    return f"if(strlen({cell}) > {limit}, substring({cell}, 1, {limit}) || '…', {cell})"


def _path(path: Path) -> str:
    return _text(glob.escape(str(path.resolve())))


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"
