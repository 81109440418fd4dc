"""A file of events, checked once and replayed in time order."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from driftrec.errors import DriftrecError
from driftrec.events.batch import SCHEMA, Batch
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.meaning import USUAL, Meanings
from driftrec.events.recognition import Recognised, recognise
from driftrec.events.roles import EVENTS, ROLES
from driftrec.events.values import convert, settle_formats, suspected_code
from driftrec.files.bad_rows import BadRows
from driftrec.files.database import Database
from driftrec.files.positions import with_positions
from driftrec.files.scan import Scan

_ALWAYS_ALLOWED = 2
"""Bad rows beyond `columns.most_rejected`. In a tiny file, a share says little."""


class EventFile:
    """The events of a file, a folder, a zip or a MovieLens edition, as batches in time order.

    Ties, and files without times, keep the order of the file. The whole file is read when the
    object is made; it can then be iterated any number of times. Types are left as they are
    written: `meanings` only says which rows need no item, and which have a rating.

    Attributes:
        total: the number of events.
        rated: the number of those that have a rating.
        rejected: the number of bad rows, which are left out.
        notes: lines for the user on the columns that were taken and on the first bad rows.
    """

    def __init__(
        self, source: str | Path, columns: Columns = RECOGNISE, meanings: Meanings = USUAL
    ) -> None:
        self.total = 0
        self.rated = 0
        self.rejected = 0
        self.notes: list[str] = []
        self._database = Database()
        self._database.connection.from_arrow(SCHEMA.empty_table()).create("events")
        with self._database.scanning(source, columns, EVENTS) as scan:
            self._load(scan, columns, meanings)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self._database.batches("FROM events ORDER BY timestamp, rowid"):
            yield batch.cast(SCHEMA)

    def _load(self, scan: Scan, columns: Columns, meanings: Meanings) -> None:
        recognised, notes = _recognise(scan, columns, meanings)
        roles = {role: recognised[role] for role in EVENTS.names if role in recognised}
        bad_rows = BadRows(scan, meanings)
        for number, rows in enumerate(self._database.batches(scan.query(roles))):
            fields = {role: scan.tidy(rows[role]) for role in roles}
            if number == 0:
                untimed = "timestamp" in roles and fields["timestamp"].null_count == len(rows)
                if untimed and columns.timestamp is None:
                    del roles["timestamp"], fields["timestamp"]
                columns = settle_formats(fields, columns)
            events = bad_rows.drop(convert(fields, columns), rows, fields)
            if number == 0 and columns.no_rating is None:
                notes += _warn_of_code(events)
            self._database.connection.from_arrow(pa.table(events)).insert_into("events")
            self.total += len(events)
            self.rated += len(events) - meanings.interpret(events).batch["rating"].null_count
        self.rejected = bad_rows.count
        self.notes = _describe_columns(scan, roles, columns) + notes
        self._check_rejected(scan, bad_rows, columns)
        if (unrated := self.total - self.rated) and "rating" in roles:
            self.notes.append(f"Rows without a rating, kept as unrated events: {unrated:,}.")
        self.notes += bad_rows.notes()

    def _check_rejected(self, scan: Scan, bad_rows: BadRows, columns: Columns) -> None:
        rows = self.total + self.rejected
        if not rows:
            raise DriftrecError("There are no rows.")
        if self.total and self.rejected <= columns.most_rejected * rows + _ALWAYS_ALLOWED:
            return
        count = f"{self.rejected:,} of {rows:,} rows cannot" if self.total else "No row can"
        go_on = " To go on without them, add --set columns.most_rejected=1" if self.total else ""
        raise DriftrecError(
            f"{count} be read; {bad_rows.examples()[0]}. The first row is {scan.first_row()}. "
            f"{self.notes[0]} Name others with --set columns.user=NAME, and likewise columns.item, "
            "columns.rating and columns.timestamp, or spell out the time as in "
            f"--set columns.time_format=%d/%m/%y.{go_on}"
        )


def _recognise(scan: Scan, columns: Columns, meanings: Meanings) -> Recognised:
    try:
        if scan.layout and scan.layout.header is None:
            sample = [scan.sample(index) for index in range(len(scan.names))]
            columns = with_positions(sample, scan.layout.ragged, columns)
        return recognise(scan.names, scan.sample, columns, meanings)
    except DriftrecError as error:
        raise DriftrecError(f"{error} The first row is {scan.first_row()}.") from None


def _warn_of_code(events: Batch) -> list[str]:
    code = suspected_code(events["rating"])
    if code is None:
        return []
    return [f'If the rating {code:g} means "not rated", add --set columns.no_rating={code:g}']


def _describe_columns(scan: Scan, roles: Mapping[str, int], columns: Columns) -> list[str]:
    def label(index: int) -> str:
        return repr(scan.names[index]) if scan.names[index] else f"column {index + 1}"

    taken = [f"{role} = {label(roles[role]) if role in roles else 'none'}" for role in ROLES]
    if "type" in roles:
        taken.append(f"type = {label(roles['type'])}")
    notes = [f"Columns: {', '.join(taken)}."]
    if "session" in roles:
        notes.append(
            f"Where there is no user, {label(roles['session'])} stands in. A row with both gives "
            "its history to the user."
        )
    unused = [
        label(index)
        for index, name in enumerate(scan.names)
        if index not in roles.values() and (name or scan.sample(index).drop_null())
    ]
    optional = ("rating", "timestamp", "type")
    lacking = [role for role in optional if role not in roles and getattr(columns, role) is None]
    if unused and lacking:
        flags = " or ".join(f"--set columns.{role}=NAME" for role in lacking)
        notes.append(f"Not used: {', '.join(unused[:10])}. To use one, add {flags}")
    if columns.time_format in ("day-first", "month-first"):
        notes.append(f"Dates are read {columns.time_format}.")
    if scan.layout and scan.layout.open_ended:
        notes.append(f"Rows go on past the header's {len(scan.names)} names. The rest is not used.")
    if scan.layout and scan.layout.title_lines:
        notes.append(f"The table starts on line {scan.layout.title_lines + 1}.")
    return notes
