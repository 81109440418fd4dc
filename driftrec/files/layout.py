"""Finding the table in a text file: its separator, its header and its first row.

DuckDB's sniffer knows neither `::` nor spaces, and a bad row near the top misleads it.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from driftrec.errors import DriftrecError
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.roles import Vocabulary, candidates

# In order of preference, since a file with semicolons may also have a comma on every line.
SEPARATORS = {"::": "::", "tab": "\t", ";": ";", ",": ",", "|": "|", "space": " "}
SPACED_FIELD = r'"[^"]*"|[^ \t\r\n]+'

MAX_COLUMNS = 10_000

_MAX_TITLE_ROWS = 30

# The csv module must accept every line that DuckDB does, to number the lines of bad rows.
csv.field_size_limit(max(csv.field_size_limit(), 2**21))


@dataclass(frozen=True)
class Dialect:
    """How a delimited text file separates and quotes its fields."""

    separator: str
    quoted: bool = False

    def records(self, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
        """Each record with the line it starts on. Like DuckDB, this passes over empty lines."""
        if self.quoted:
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            start = 1
            for fields in reader:
                if fields:
                    yield start, fields
                start = reader.line_num + 1
            return
        for number, line in enumerate(lines, 1):
            if line != "\n" and self.separator == " ":
                yield number, [field.strip('"') for field in re.findall(SPACED_FIELD, line)]
            elif line != "\n":
                yield number, line.split(self.separator)


@dataclass(frozen=True)
class Layout:
    """The shape of a delimited text file, as its first lines show it."""

    dialect: Dialect
    header: list[str] | None
    title_lines: int
    skipped_records: int
    rows: list[list[str]]
    """The first rows of data that have the usual number of fields."""
    ragged: bool
    """Whether many of the first rows have another number."""
    open_ended: bool
    """Whether rows go on past the header, as when its last name stands for a list."""


def find_layout(head: Sequence[str], columns: Columns, vocabulary: Vocabulary) -> Layout:
    """Work out the layout from the first lines of a file."""
    dialect = _find_dialect(head, columns, vocabulary)
    lines, records = zip(*dialect.records(head), strict=True)
    if max(map(len, records)) > MAX_COLUMNS:
        raise DriftrecError(f"A row has over {MAX_COLUMNS:,} fields.")
    rows = [[cell.strip() for cell in record] for record in records]
    start, has_header = _find_start(rows, columns, vocabulary)
    data = [row for row in rows[start + has_header :] if any(row)]
    if not data:
        raise DriftrecError("There are no rows under the header.")
    width, usual_rows = _usual_width(data)
    return Layout(
        dialect,
        header=rows[start] if has_header else None,
        title_lines=lines[start] - 1 if any(map(any, rows[:start])) else 0,
        skipped_records=start + has_header,
        rows=[row for row in data if len(row) == width],
        ragged=len(data) - usual_rows > max(1, len(data) // 4),
        open_ended=has_header and _is_open_ended(rows[start], data, dialect),
    )


def _is_open_ended(header: list[str], data: list[list[str]], dialect: Dialect) -> bool:
    """Most rows are longer than the header, and nothing suggests that their fields are shifted."""
    longer = [row for row in data if any(row[len(header) :])]
    if 4 * len(longer) < 3 * len(data):
        return False
    if dialect.separator == " ":  # a date and its time of day are two fields
        return False
    if any(len(row) > len(header) + 1 for row in longer):
        return True
    numbered = all(row[0] == str(number) for number, row in enumerate(data, 1))  # as R writes
    decimal_commas = all(re.fullmatch(r"-?\d+,\d\d?", ",".join(row[-2:])) for row in longer)
    return not numbered and not (decimal_commas and dialect.separator == ",")


def _find_dialect(head: Sequence[str], columns: Columns, vocabulary: Vocabulary) -> Dialect:
    scores = {}
    for name in [columns.separator] if columns.separator else SEPARATORS:
        separator = SEPARATORS[name]
        # Files with tabs often hold bare quotes in titles, so quoting needs evidence there.
        quoted = name in (";", ",") or (
            name in ("tab", "|") and bool(re.search(r'(?m)(^|[\t|])".*"([\t|]|$)', "".join(head)))
        )
        dialect = Dialect(separator, quoted)
        rows = [row for _, row in dialect.records(head) if "".join(row).strip()]
        width, count = _usual_width(rows)
        named = any(_count_roles(row, columns, vocabulary) > 1 for row in rows[:_MAX_TITLE_ROWS])
        if width > 1 or named:
            # Spaces occur inside titles and dates, so they are the last resort.
            scores[dialect] = (name != "space" and named, name != "space", count)
    if not scores:
        raise DriftrecError(
            "Found no columns of users and items. "
            f"The separator, set with --set columns.separator=…, is one of {' '.join(SEPARATORS)}"
        )
    return max(scores, key=scores.__getitem__)


def _find_start(
    rows: list[list[str]], columns: Columns, vocabulary: Vocabulary
) -> tuple[int, bool]:
    """The index of the table's first row, and whether that row is a header."""
    top = rows[:_MAX_TITLE_ROWS]
    named = [_count_roles(row, columns, vocabulary) for row in top]
    if max(named) > 1 and columns.header is not False:
        return named.index(max(named)), True
    wide = [index for index, row in enumerate(top) if sum(map(bool, row)) > 1] or [0]
    numeric = [index for index in wide if any(re.match(r"-?\d", cell) for cell in top[index])]
    if columns.header is False:
        return wide[0], False
    if _numbers_the_columns(top[wide[0]], columns):
        return wide[0], True
    # A header that we do not know is a row of words just above rows that hold numbers.
    if 2 * len(numeric) >= len(wide) and numeric[0] > wide[0]:
        above = wide[wide.index(numeric[0]) - 1]
        if len(top[above]) >= len(top[numeric[0]]) - 1:
            return above, True
    # A matrix has the name of its rows in the corner, and ids for the other names.
    corner = _count_roles(top[wide[0]][:1], columns, vocabulary)
    return wide[0], bool(columns.header or corner or (named[wide[0]] and wide[0] not in numeric))


def _numbers_the_columns(row: list[str], columns: Columns) -> bool:
    """Whether it is the header that pandas writes for columns without names: 0, 1, 2 and so on."""
    numbers = row[1:] if row[:1] == [""] else row
    if len(row) < 3 or numbers != [str(number) for number in range(len(numbers))]:
        return False
    if row == ["0", "1", "2"] and columns.header is None:
        raise DriftrecError(
            "The first row, 0, 1, 2, could be a header or an event. "
            "Add --set columns.header=true or =false."
        )
    return True


def _count_roles(row: list[str], columns: Columns, vocabulary: Vocabulary) -> int:
    """How many roles the row names, by the usual names or by those given."""
    return sum(
        any(candidates(role, row, by, vocabulary) for by in (columns, RECOGNISE))
        for role in vocabulary.names
        if role not in vocabulary.by_values
    )


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The most common number of fields, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
