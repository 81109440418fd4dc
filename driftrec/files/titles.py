"""Titles and genres, from the movies file that comes with MovieLens ratings."""

import csv
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from driftrec.errors import DriftrecError
from driftrec.events.details import Details
from driftrec.files import movielens
from driftrec.files.unpack import decompress, is_zip, plain_name

_MAX_BYTES = 2**26
_MOVIES_FILES = ("movies.csv", "movies.dat", "u.item")
NO_GENRES = "(no genres listed)"
_NO_GENRE = ("", "unknown", NO_GENRES)
_GENRE_FLAGS = (
    *("unknown", "Action", "Adventure", "Animation", "Children's", "Comedy", "Crime"),
    *("Documentary", "Drama", "Fantasy", "Film-Noir", "Horror", "Musical", "Mystery", "Romance"),
    *("Sci-Fi", "Thriller", "War", "Western"),
)


def read_titles(source: str | Path) -> dict[str, Details]:
    """By item id. Empty if the zip, the folder or the file's own folder has no movies file."""
    try:
        if not (found := _movies_file(movielens.locate(source))):
            return {}
        path, name = found
        with TemporaryDirectory(prefix="driftrec-") as scratch:
            path = decompress(path, Path(scratch), lambda _: name)
            if path.stat().st_size > _MAX_BYTES:
                raise DriftrecError(f"It is over {_MAX_BYTES:,} bytes.")
            text = _decoded(path.read_bytes())
        return {
            item: Details(title.strip(), [genre for genre in genres if genre not in _NO_GENRE])
            for item, title, genres in _movies(plain_name(name), text)
        }
    except (DriftrecError, OSError, csv.Error, zipfile.BadZipFile) as error:
        raise DriftrecError(f"The movies file of {source} cannot be read: {error}") from error


def has_no_header(path: Path) -> bool:
    """Whether this is one of the movies files that only `read_titles` can read."""
    return plain_name(path.name) in ("movies.dat", "u.item")


def _movies_file(path: Path) -> tuple[Path, str] | None:
    """The file, or the zip that it is in, and its name."""
    if not path.exists():
        return None
    if has_no_header(path):
        return path, path.name
    if path.is_file() and is_zip(path):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if plain_name(name) in _MOVIES_FILES]
        return (path, min(names)) if names else None
    near = [*path.glob("*"), *path.glob("*/*")] if path.is_dir() else path.parent.glob("*")
    files = [file for file in near if plain_name(file.name) in _MOVIES_FILES and file != path]
    return (min(files), min(files).name) if files else None


def _decoded(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:  # the 100K and 1M editions
        return data.decode("latin-1")


def _movies(kind: str, text: str) -> Iterator[tuple[str, str, list[str]]]:
    if kind == "movies.csv":
        for row in csv.DictReader(io.StringIO(text, newline="")):
            if row.get("movieId") and row.get("title"):
                yield row["movieId"], row["title"], (row.get("genres") or "").split("|")
        return
    for line in io.StringIO(text, newline=None):
        fields = line.rstrip("\n").split("|" if kind == "u.item" else "::")
        if kind == "u.item" and len(fields) > len(_GENRE_FLAGS) + 1:
            flags = zip(_GENRE_FLAGS, fields[-len(_GENRE_FLAGS) :], strict=True)
            yield fields[0], fields[1], [genre for genre, flag in flags if flag == "1"]
        elif kind == "movies.dat" and len(fields) >= 3:
            yield fields[0], "::".join(fields[1:-1]), fields[-1].split("|")
