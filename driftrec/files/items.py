"""A source's catalogue: the titles, categories and attributes of its items."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from pyarrow.csv import write_csv

from driftrec.errors import DriftrecError
from driftrec.events.batch import NO_EVENTS, Batch, Kind, control_events
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.details import Details, details_text
from driftrec.events.roles import CATALOGUE, find_roles
from driftrec.events.validity import find_faults
from driftrec.events.values import to_ids
from driftrec.files import movielens, titles
from driftrec.files.attributes import REAL_WORDS, AttributeReader, attribute_reader
from driftrec.files.bad_rows import multiline_note
from driftrec.files.cells import Decimal, as_cell, entries_in
from driftrec.files.database import Database
from driftrec.files.scan import Scan
from driftrec.files.unpack import unpack

NO_ITEMS = "none"
MAX_ITEMS = 2**21
MAX_BYTES = 2**30
"""Of a file's cells, and of its details as JSON. Both are held in memory."""

_MISSING = ",".join(mark for mark in Columns().null_markers if mark not in REAL_WORDS)
_ROWS_AT_ONCE = 4096
_TOO_LARGE = f"It holds over {MAX_BYTES:,} bytes of details. Split it, and use `driftrec items`."


@dataclass
class Items:
    """The events that describe a source's items, and lines for the user on their reading."""

    events: Batch = field(default_factory=lambda: NO_EVENTS)
    notes: list[str] = field(default_factory=list)


def described(details: dict[str, Details], origin: object) -> Items:
    return _from_texts({item: details_text(each) for item, each in details.items()}, origin, 0)


def _from_texts(texts: dict[str, str], origin: object, bad_rows: int) -> Items:
    # Dated before any event, so that a trainer with a backlog takes them first.
    events = control_events(Kind.DETAILS, list(texts.values()), list(texts), at=0)
    faults = find_faults(events)
    usable = np.ones(len(events), np.bool_)
    usable[list(faults)] = False
    notes = [f"Items described by {origin}: {usable.sum():,}."]
    if bad_rows:
        notes.append(f"  Rows with no item or the wrong number of fields, left out: {bad_rows:,}.")
    if faults:
        first = min(faults)
        example = f"In {events['item'][first].as_py()[:40]!r}, {faults[first]}"
        notes.append(f"  Items left out: {len(faults):,}. {example}.")
    return Items(events.filter(usable), notes)


def read_items(
    path: str | Path, encoding: str | None = None, decimal: Decimal | None = None
) -> Items:
    """The catalogue in a file. Of two rows about one item, the later one counts."""
    if str(path) == NO_ITEMS:
        return Items()
    if not Path(path).expanduser().exists():
        raise DriftrecError(f"{path}: No such file.")
    if titles.has_no_header(Path(path)):
        return described(titles.read_titles(path), path)
    database = Database()
    with (
        database.scanning(path, Columns(encoding=encoding, missing=_MISSING), CATALOGUE) as scan,
        TemporaryDirectory(prefix="driftrec-") as scratch,
    ):
        roles = find_roles(scan.names, RECOGNISE, CATALOGUE)
        file = None if scan.layout else unpack(path, Path(scratch), encoding)[0]
        attributes = attribute_reader(scan, roles.values(), file, decimal)
        if len(roles) == 1 and not attributes.names:
            raise DriftrecError(f"Found no titles, categories or attributes. {CATALOGUE.fix}")
        rows = _read_rows(database, scan.query(roles | attributes.roles))
        well_formed = rows.filter(rows["fault"].is_null())
        attributes.settle(well_formed)
        texts: dict[str, str] = {}
        bad_rows = len(rows)
        size = 0
        for item, details in _details(well_formed, scan, roles, attributes):
            texts[item] = details_text(details)
            bad_rows -= 1
            size += len(texts[item].encode())
            if len(texts) > MAX_ITEMS:
                raise DriftrecError(f"It describes over {MAX_ITEMS:,} items.")
            if size > MAX_BYTES:
                raise DriftrecError(_TOO_LARGE)
        if not texts:
            raise DriftrecError("No row describes an item.")
        items = _from_texts(texts, path, bad_rows)
        multiline = rows["record"].filter(rows["multiline"])[:1].to_pylist()
        notes = [*attributes.notes(), *map(multiline_note, scan.places(multiline))]
        items.notes += [f"  {note}" for note in notes]
    return items


def _read_rows(database: Database, query: str) -> pa.Table:
    """All at once, since the whole of a column decides whether it holds numbers."""
    batches = []
    size = 0
    for batch in database.batches(query, _ROWS_AT_ONCE):
        batches.append(batch)
        size += batch.nbytes
        if size > MAX_BYTES:
            raise DriftrecError(_TOO_LARGE)
    if not batches:
        raise DriftrecError("No row describes an item.")
    return pa.Table.from_batches(batches)


def _details(
    table: pa.Table, scan: Scan, roles: Mapping[str, int], attributes: AttributeReader
) -> Iterator[tuple[str, Details]]:
    """Of the rows that have an item."""
    for rows in table.to_batches():
        fields = {role: scan.tidy(rows[role]) for role in roles}
        absent = pa.nulls(len(rows))
        for item, title, categories, values in zip(
            to_ids(fields["item"]).to_pylist(),
            to_ids(fields.get("title", absent)).to_pylist(),
            fields.get("categories", absent).to_pylist(),
            attributes.read(rows),
            strict=True,
        ):
            if item is not None:
                yield item, Details(title, _categories(categories), values or None)


def find_items(
    source: str | Path, encoding: str | None = None, decimal: Decimal | None = None
) -> Items:
    """From `items.*` beside the source, or else from the movies file of a MovieLens edition.

    Nobody asked for these files, so one that cannot be read gives only a note.
    """
    path = movielens.locate(source)
    folders = [path, path.absolute().parent] if path.is_dir() else [path.parent]
    beside = [file for folder in folders for file in sorted(folder.glob("items.*")) if file != path]
    notes = []
    for file in beside:
        try:
            return read_items(file, encoding, decimal)
        except DriftrecError as error:
            notes.append(f"Not used as the catalogue: {error}")
    try:
        movies = titles.read_titles(path)
    except DriftrecError as error:
        return Items(notes=[*notes, str(error)])
    found = described(movies, "the movies file") if movies else Items()
    return Items(found.events, notes + found.notes)


def write_items(details: dict[str, Details], path: Path) -> None:
    """As a CSV file that `read_items` reads."""
    columns = {
        "item": list(details),
        "title": [each.title for each in details.values()],
        "categories": ["|".join(each.categories or []) for each in details.values()],
    }
    attributes = [each.attributes or {} for each in details.values()]
    for name in dict.fromkeys(name for each in attributes for name in each):
        columns[name] = [as_cell(each.get(name)) for each in attributes]
    write_csv(pa.table(columns), path)


def _categories(value: object) -> list[str] | None:
    """From a list, its JSON text, or names with `|` between them."""
    if value is None:
        return None
    given = value if isinstance(value, list) else entries_in(str(value))
    names = (str(name).strip() for name in given if name is not None)
    return [name for name in names if name not in ("", titles.NO_GENRES)]
