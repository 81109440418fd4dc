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


def find_layout(head: Sequence[str], columns: Columns, vocabulary: Vocabulary) -> Layout:
    """Work out the layout from the first lines of a file."""
    dialect = _find_dialect(head, columns, vocabulary)
    lines, records = zip(*dialect.records(head), strict=True)
    rows = [[cell.strip() for cell in record] for record in records]
    start, has_header = _find_start(rows, columns, vocabulary)
    data = [row for row in rows[start + has_header :] if any(row)]
    if not data:
        raise DriftrecError("There are no rows under the header.")
    width, _ = _usual_width(data)
    return Layout(
        dialect,
        header=rows[start] if has_header else None,
        title_lines=lines[start] - 1 if any(map(any, rows[:start])) else 0,
        skipped_records=start + has_header,
        rows=[row for row in data if len(row) == width],
    )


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
    # A header that we do not know is a row of words just above rows that hold numbers.
    if 2 * len(numeric) >= len(wide) and numeric[0] > wide[0]:
        above = wide[wide.index(numeric[0]) - 1]
        if len(top[above]) >= len(top[numeric[0]]) - 1:
            return above, True
    return wide[0], bool(columns.header or (named[wide[0]] and wide[0] not in numeric))


def _count_roles(row: list[str], columns: Columns, vocabulary: Vocabulary) -> int:
    """How many roles the row names, by the usual names or by those given."""
    return sum(
        any(candidates(role, row, by, vocabulary) for by in (columns, RECOGNISE))
        for role in vocabulary.names
    )


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The most common number of fields, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
