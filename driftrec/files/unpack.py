"""From a source (a name, a folder, a zip or a compressed file) to the plain files of events."""

import bz2
import gzip
import lzma
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from driftrec.errors import DriftrecError
from driftrec.files import movielens

MAX_GROWTH = 200
"""How many times its own size an archive may give, past `_FREE_BYTES`. Logs give 3 to 30."""

_FREE_BYTES = 2**26
_CHUNK_BYTES = 2**20
_RATINGS_FILES = ("ratings.csv", "ratings.dat", "u.data")
_COMPRESSED = r"\.(gz|bz2|xz|zst)$"
_ZIP = rb"PK\x03\x04"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
}
_REFUSED = {
    rb".{257}ustar": "a tar archive. Unpack it first",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7-Zip or RAR archive. Unpack it first",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    rb"ARROW1\x00|Obj\x01|ORC[\x00-\x1f]": "an Arrow, Avro or ORC file. Save it as Parquet",
}
_UNPACK_ERRORS = (EOFError, OSError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def unpack(source: str | Path, scratch: Path, encoding: str | None) -> list[Path]:
    """The source as one uncompressed file in UTF-8, or as Parquet parts. Copies go in `scratch`."""
    path = movielens.locate(source)
    if path.is_dir():
        if parts := _parquet_parts(path):
            return parts
        files = (file for file in (*path.glob("*"), *path.glob("*/*")) if file.is_file())
        path /= _events_file(str(file.relative_to(path)) for file in files)
    if not path.is_file():
        raise DriftrecError(f"No such file. The MovieLens names: {', '.join(movielens.EDITIONS)}.")
    path = decompress(path, scratch, _events_file)
    if is_parquet(path):
        return [path]
    for signature, what in _REFUSED.items():
        if _starts_with(path, signature):
            raise DriftrecError(f"This is {what}.")
    if encoding:
        with (
            path.open(encoding=encoding) as text,
            (path := scratch / "decoded").open("w", encoding="utf-8") as decoded,
        ):
            shutil.copyfileobj(text, decoded)
    return [path]


def decompress(path: Path, scratch: Path, choose: Callable[[Iterable[str]], str]) -> Path:
    """The file without its compression. Of a zip, it is the member that `choose` names."""
    try:
        if is_zip(path):
            with path.open("rb") as packed, zipfile.ZipFile(packed) as archive:
                name = choose(name for name in archive.namelist() if not name.endswith("/"))
                # zipfile unpacks the other methods without a bound on memory.
                if archive.getinfo(name).compress_type > zipfile.ZIP_DEFLATED:
                    raise DriftrecError("The zip is not packed with Deflate. Unpack it first.")
                path = _copy(archive.open(name), packed, scratch / "unzipped")
        for signature, opener in _DECOMPRESSORS.items():
            if _starts_with(path, signature):
                with path.open("rb") as packed:
                    return _copy(opener(packed), packed, scratch / "decompressed")
    except _UNPACK_ERRORS as error:
        raise DriftrecError(f"The archive cannot be unpacked: {error}") from error
    return path


def is_parquet(path: Path) -> bool:
    return _starts_with(path, b"PAR1")


def is_zip(path: Path) -> bool:
    return _starts_with(path, _ZIP)


def plain_name(name: str) -> str:
    """The last part of a path, in lower case and without the extension of a compression."""
    return re.sub(_COMPRESSED, "", PurePath(name).name.lower())


def _starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return bool(re.match(signature, file.read(512), re.DOTALL))


def _copy(unpacked: IO[bytes], packed: IO[bytes], target: Path) -> Path:
    with unpacked, target.open("wb") as out:
        while chunk := unpacked.read(_CHUNK_BYTES):
            out.write(chunk)
            if out.tell() > _FREE_BYTES + MAX_GROWTH * packed.tell():
                raise DriftrecError(
                    f"The archive unpacks to over {MAX_GROWTH} times its size. "
                    "If that is right, unpack it yourself."
                )
    return target


def _is_data(name: str) -> bool:
    """Not a hidden file, a marker such as Spark's `_SUCCESS`, a readme or the catalogue."""
    hidden = any(part.startswith((".", "_")) for part in PurePath(name).parts)
    return not hidden and not plain_name(name).startswith(("items.", "readme"))


def _parquet_parts(folder: Path) -> list[Path]:
    """All the data in a folder, if all of it is Parquet. Part 2 comes before part 10."""
    if (folder / "_delta_log").exists():
        raise DriftrecError("This is a Delta table, whose files include deleted rows. Export it.")
    parts = []
    for file in folder.rglob("*"):
        if file.is_file() and _is_data(str(file.relative_to(folder))) and file.stat().st_size:
            if not is_parquet(file):
                return []
            parts.append(file)
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))
    names = [set(pq.read_schema(part).names) for part in parts]
    widest = max(names, key=len, default=set())
    for part, columns in zip(parts, names, strict=True):
        if columns != widest:
            raise DriftrecError(
                f"These are not parts of one table: {part.name} has no column "
                f"{min(widest - columns)!r}. Give the file of events itself."
            )
    return parts


def _events_file(names: Iterable[str]) -> str:
    visible = sorted(name for name in names if not PurePath(name).name.startswith("."))
    if "xl/workbook.xml" in visible:
        raise DriftrecError("This is an Excel workbook. Save the sheet as CSV.")
    usual = [name for name in visible if plain_name(name) in _RATINGS_FILES]
    found = usual or list(filter(_is_data, visible)) or visible
    if len(found) != 1:
        raise DriftrecError(
            f"Expected one of {', '.join(_RATINGS_FILES)} in it, but found "
            f"{', '.join(found[:5]) or 'nothing'}. Give the file of events itself."
        )
    return found[0]
