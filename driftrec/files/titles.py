"""Titles and genres, from the movies file that comes with MovieLens ratings."""

import csv
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath

from driftrec.errors import DriftrecError
from driftrec.events.details import Details
from driftrec.files import movielens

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
        name, data = found
        data = gzip.decompress(data) if name.endswith(".gz") else data
        return {
            item: Details(title.strip(), [genre for genre in genres if genre not in _NO_GENRE])
            for item, title, genres in _movies(_kind(name), _decoded(data))
        }
    except (OSError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise DriftrecError(f"The movies file of {source} cannot be read: {error}") from error


def has_no_header(path: Path) -> bool:
    """Whether this is one of the movies files that only `read_titles` can read."""
    return _kind(path.name) in ("movies.dat", "u.item")


def _kind(name: str) -> str:
    return PurePath(name).name.lower().removesuffix(".gz")


def _movies_file(path: Path) -> tuple[str, bytes] | None:
    if not path.exists():
        return None
    if has_no_header(path):
        return path.name, path.read_bytes()
    if path.is_file() and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if _kind(name) in _MOVIES_FILES)
            return (names[0], archive.read(names[0])) if names else None
    near = [*path.glob("*"), *path.glob("*/*")] if path.is_dir() else path.parent.glob("*")
    files = [file for file in near if _kind(file.name) in _MOVIES_FILES and file != path]
    return (min(files).name, min(files).read_bytes()) if files else None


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
