"""Finding the rows of a file that make no event, and telling the user where they are."""

from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.batch import MAX_ID_BYTES, Batch, Kind
from driftrec.events.meaning import Interpreted, Meanings
from driftrec.files.scan import Scan

_SHOWN = 5


class BadRows:
    """Counts the bad rows of one scan and remembers the first few."""

    def __init__(self, scan: Scan, meanings: Meanings) -> None:
        self.count = 0
        self._scan = scan
        self._meanings = meanings
        self._first: dict[int, str] = {}
        self._first_multiline: int | None = None

    def drop(self, events: Batch, rows: pa.RecordBatch, fields: Mapping[str, pa.Array]) -> Batch:
        """The good ones among `events`, which were made from the `fields` of `rows`."""
        self._check_quotes(rows, fields)
        faults = _find_faults(
            self._meanings.interpret(events), rows["fault"], timed="timestamp" in fields
        )
        bad = pc.indices_nonzero(faults.is_valid())
        self.count += len(bad)
        for index in bad[: _SHOWN - len(self._first)].to_pylist():
            texts = (values[index : index + 1].cast(pa.string())[0] for values in fields.values())
            shown = ", ".join(repr((text.as_py() or "")[:40]) for text in texts)
            self._first[rows["record"][index].as_py()] = f"{faults[index]} ({shown})"
        return events.filter(faults.is_null()) if len(bad) else events

    def examples(self) -> list[str]:
        places = self._scan.places(list(self._first))
        return [f"{at}: {why}" for at, why in zip(places, self._first.values(), strict=True)]

    def notes(self) -> list[str]:
        notes = []
        if self._first_multiline:
            place = next(self._scan.places([self._first_multiline]))
            notes.append(multiline_note(place))
        if self.count:
            notes.append(f"Bad rows left out: {self.count:,}.")
        return notes + [f"  {example}" for example in self.examples()]

    def _check_quotes(self, rows: pa.RecordBatch, roles: Iterable[str]) -> None:
        """An open quote swallows the rows after it, so it cannot be counted as one bad row."""
        if not rows["multiline"].true_count:
            return
        rows = rows.filter(rows["multiline"])
        self._first_multiline = self._first_multiline or rows["record"][0].as_py()
        for role in roles:
            if broken := rows["record"].filter(pc.match_substring(rows[role], "\n")).to_pylist():
                place = next(self._scan.places(broken[:1]))
                raise DriftrecError(
                    f"The {role} on {place} opens a quote and does not close it on that line."
                )


def multiline_note(place: str) -> str:
    return f"A quoted field runs over several lines from {place}; they are one row."


def _find_faults(interpreted: Interpreted, malformed: pa.Array, timed: bool) -> pa.Array:
    """For each row, the first thing that is wrong with it, or null."""
    events = interpreted.batch
    wanted = ~interpreted.passed_over
    needed = {"user": wanted, "item": wanted & (events["kind"].to_numpy() == Kind.RATING)}
    checks = {}
    for role in ("user", "item"):
        checks[f"no {role}"] = pc.and_(events[role].is_null(), needed[role])
        too_long = pc.greater(pc.binary_length(events[role]), MAX_ID_BYTES)
        checks[f"{role} id over {MAX_ID_BYTES} bytes"] = too_long
    checks["unreadable rating"] = pc.invert(pc.is_finite(events["rating"]))
    if timed:
        checks["unreadable time"] = events["timestamp"].is_null()
    failed = (pc.if_else(mask, why, None) for why, mask in checks.items() if mask.true_count)
    return pc.coalesce(malformed, *failed)
