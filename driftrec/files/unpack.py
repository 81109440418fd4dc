"""From a source (a name, a folder, a zip or a gzipped file) to the one plain file of ratings."""

import gzip
import shutil
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePath

from driftrec.errors import DriftrecError
from driftrec.files import movielens

_RATINGS_FILES = ("ratings.csv", "ratings.dat", "u.data")


def unpack(source: str | Path, scratch: Path, encoding: str | None) -> Path:
    """The source's ratings, uncompressed and in UTF-8. Any copy is made in `scratch`."""
    path = movielens.locate(source)
    if path.is_dir():
        files = (file for file in (*path.glob("*"), *path.glob("*/*")) if file.is_file())
        path /= _ratings_file(str(file.relative_to(path)) for file in files)
    if not path.is_file():
        raise DriftrecError(f"No such file. The MovieLens names: {', '.join(movielens.EDITIONS)}.")
    try:
        path = _decompress(path, scratch)
    except (EOFError, RuntimeError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise DriftrecError(f"The archive cannot be unpacked: {error}") from error
    if encoding and not starts_with(path, b"PAR1"):
        with (
            path.open(encoding=encoding) as text,
            (path := scratch / "decoded").open("w", encoding="utf-8") as decoded,
        ):
            shutil.copyfileobj(text, decoded)
    return path


def starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def _decompress(path: Path, scratch: Path) -> Path:
    if starts_with(path, b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            member = _ratings_file(name for name in archive.namelist() if not name.endswith("/"))
            path = Path(archive.extract(member, scratch / "unzipped"))
    if starts_with(path, b"\x1f\x8b"):
        with gzip.open(path) as packed, (path := scratch / "gunzipped").open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    return path


def _ratings_file(names: Iterable[str]) -> str:
    visible = sorted(name for name in names if not PurePath(name).name.startswith("."))
    if "xl/workbook.xml" in visible:
        raise DriftrecError("This is an Excel workbook. Save the sheet as CSV.")
    usual = [n for n in visible if PurePath(n).name.lower().removesuffix(".gz") in _RATINGS_FILES]
    found = usual or visible
    if len(found) != 1:
        raise DriftrecError(
            f"Expected one of {', '.join(_RATINGS_FILES)} in it, but found "
            f"{', '.join(found[:5]) or 'nothing'}. Give the file of ratings itself."
        )
    return found[0]
