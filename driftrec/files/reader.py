"""A file of events, checked once and replayed in time order."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from driftrec.errors import DriftrecError
from driftrec.events.batch import SCHEMA, Batch
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.roles import EVENTS, ROLES
from driftrec.events.values import convert, settle_formats
from driftrec.files.bad_rows import BadRows
from driftrec.files.database import Database
from driftrec.files.scan import Scan


class EventFile:
    """The events of a file, a folder, a zip or a MovieLens edition, as batches in time order.

    Ties, and files without times, keep the order of the file. The whole file is read when the
    object is made; it can then be iterated any number of times.

    Attributes:
        total: the number of events.
        rated: the number of those that have a rating.
        rejected: the number of bad rows, which are left out.
        notes: lines for the user on the columns that were taken and on the first bad rows.
    """

    def __init__(self, source: str | Path, columns: Columns = RECOGNISE) -> None:
        self.total = self.rated = 0
        self.rejected = 0
        self.notes: list[str] = []
        self._database = Database()
        self._database.connection.from_arrow(SCHEMA.empty_table()).create("events")
        with self._database.scanning(source, columns, EVENTS) as scan:
            self._load(scan, columns)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._database.batches("FROM events ORDER BY timestamp, rowid"):
            yield batch.cast(SCHEMA)

    def _load(self, scan: Scan, columns: Columns) -> None:
        roles = {role: scan.roles[role] for role in ROLES if role in scan.roles}
        bad_rows = BadRows(scan)
        for number, rows in enumerate(self._database.batches(scan.query)):
            fields = {role: values for role, values in scan.fields(rows).items() if role in roles}
            if number == 0:
                untimed = "timestamp" in roles and fields["timestamp"].null_count == len(rows)
                if untimed and columns.timestamp is None:
                    del roles["timestamp"], fields["timestamp"]
                columns = settle_formats(fields, columns)
            events = bad_rows.drop(convert(fields, columns), rows, fields)
            self._database.connection.from_arrow(pa.table(events)).insert_into("events")
            self.total += len(events)
            self.rated += len(events) - events["rating"].null_count
        self.rejected = bad_rows.count
        self.notes = _describe_columns(scan, roles, columns)
        if not self.total and not self.rejected:
            raise DriftrecError("There are no rows.")
        if not self.total:
            raise DriftrecError(
                f"No row can be read; {bad_rows.examples()[0]}. {self.notes[0]} "
                "Name others as in --set columns.rating=NAME, or spell out the time as in "
                "--set columns.time_format=%d/%m/%y"
            )
        if (unrated := self.total - self.rated) and "rating" in roles:
            self.notes.append(f"Rows with an empty rating, kept as unrated events: {unrated:,}.")
        self.notes += bad_rows.notes()


def _describe_columns(scan: Scan, roles: Mapping[str, int], columns: Columns) -> list[str]:
    def label(index: int) -> str:
        return repr(scan.names[index]) if scan.names[index] else f"column {index + 1}"

    taken = (f"{role} = {label(roles[role]) if role in roles else 'none'}" for role in ROLES)
    notes = [f"Columns: {', '.join(taken)}."]
    unused = [repr(name) for i, name in enumerate(scan.names) if name and i not in roles.values()]
    lacking = [role for role in ROLES if role not in roles and getattr(columns, role) is None]
    if unused and lacking:
        flags = " or ".join(f"--set columns.{role}=NAME" for role in lacking)
        notes.append(f"Not used: {', '.join(unused[:10])}. To use one, add {flags}")
    if columns.time_format in ("day-first", "month-first"):
        notes.append(f"Dates are read {columns.time_format}.")
    if scan.title_lines:
        notes.append(f"The table starts on line {scan.title_lines + 1}.")
    return notes
