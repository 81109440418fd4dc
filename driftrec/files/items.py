"""A source's catalogue: the titles and categories of its items."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow.csv import write_csv

from driftrec.errors import DriftrecError
from driftrec.events.batch import NO_EVENTS, Batch
from driftrec.events.columns import RECOGNISE, Columns
from driftrec.events.details import Details, detail_events
from driftrec.events.roles import CATALOGUE, find_roles
from driftrec.events.validity import find_faults
from driftrec.events.values import to_ids
from driftrec.files import movielens, titles
from driftrec.files.bad_rows import multiline_note
from driftrec.files.database import Database

NO_ITEMS = "none"
MAX_ITEMS = 2**21

_ROWS_AT_ONCE = 4096
_read_list = msgspec.json.Decoder(list[str | int]).decode


@dataclass
class Items:
    """The events that describe a source's items, and lines for the user on their reading."""

    events: Batch = field(default_factory=lambda: NO_EVENTS)
    notes: list[str] = field(default_factory=list)


def described(details: dict[str, Details], origin: object, bad_rows: int = 0) -> Items:
    # Dated before any event, so that a trainer with a backlog takes them first.
    events = detail_events(details.items(), at=0)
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


def read_items(path: str | Path, encoding: str | None = None) -> Items:
    """The catalogue in a file. Of two rows about one item, the later one counts."""
    if str(path) == NO_ITEMS:
        return Items()
    if not Path(path).expanduser().exists():
        raise DriftrecError(f"{path}: No such file.")
    if titles.has_no_header(Path(path)):
        return described(titles.read_titles(path), path)
    database = Database()
    details: dict[str, Details] = {}
    bad_rows = 0
    multiline = []
    with database.scanning(path, Columns(encoding=encoding), CATALOGUE) as scan:
        roles = find_roles(scan.names, RECOGNISE, CATALOGUE)
        if len(roles) == 1:
            raise DriftrecError(f"Found no titles and no categories. {CATALOGUE.fix}")
        for rows in database.batches(scan.query(roles), _ROWS_AT_ONCE):
            fields = {role: scan.tidy(rows[role]) for role in roles}
            multiline += rows["record"].filter(rows["multiline"])[:1].to_pylist()
            absent = pa.nulls(len(rows))
            for item, title, categories, fault in zip(
                to_ids(fields["item"]).to_pylist(),
                to_ids(fields.get("title", absent)).to_pylist(),
                fields.get("categories", absent).to_pylist(),
                rows["fault"].to_pylist(),
                strict=True,
            ):
                if item is None or fault:
                    bad_rows += 1
                else:
                    details[item] = Details(title, _categories(categories))
            if len(details) > MAX_ITEMS:
                raise DriftrecError(f"It describes over {MAX_ITEMS:,} items.")
        if not details:
            raise DriftrecError("No row describes an item.")
        items = described(details, path, bad_rows)
        items.notes += [f"  {multiline_note(place)}" for place in scan.places(multiline[:1])]
    return items


def find_items(source: str | Path, encoding: str | None = None) -> Items:
    """From `items.*` beside the source, or else from the movies file of a MovieLens edition.

    Nobody asked for these files, so one that cannot be read gives only a note.
    """
    path = movielens.locate(source)
    folders = [path, path.absolute().parent] if path.is_dir() else [path.parent]
    beside = [file for folder in folders for file in sorted(folder.glob("items.*")) if file != path]
    notes = []
    for file in beside:
        try:
            return read_items(file, encoding)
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
    write_csv(pa.table(columns), path)


def _categories(value: object) -> list[str] | None:
    """From a list, its JSON text, or names with `|` between them."""
    if value is None:
        return None
    if isinstance(value, str) and value.startswith("["):
        with suppress(msgspec.DecodeError):
            value = _read_list(value)
    given = value if isinstance(value, list) else str(value).split("|")
    names = (str(name).strip() for name in given if name is not None)
    return [name for name in names if name not in ("", titles.NO_GENRES)]
