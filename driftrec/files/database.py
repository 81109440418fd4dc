"""The temporary DuckDB database through which a file is read."""

import csv
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from driftrec.errors import DriftrecError
from driftrec.events.columns import Columns
from driftrec.events.roles import Vocabulary
from driftrec.files.scan import LONG_LINE, Scan, plan_scan
from driftrec.files.unpack import unpack

BATCH_ROWS = 65_536
# Beyond this DuckDB keeps and sorts the events on disk. Each thread needs a share of the memory.
_LIMITS = {"memory_limit": "768MB", "threads": "2"}
_READ_ERRORS = (OSError, UnicodeError, csv.Error, duckdb.Error, pa.ArrowException)


class Database:
    """A DuckDB database under a memory cap. Its files go with the object."""

    def __init__(self) -> None:
        spill = TemporaryDirectory(prefix="driftrec-")
        self.connection = duckdb.connect(config={**_LIMITS, "temp_directory": spill.name})
        weakref.finalize(self, _discard, self.connection, spill)

    def batches(self, query: str, rows: int = BATCH_ROWS) -> Iterator[pa.RecordBatch]:
        # A cursor streams one result at a time, so each query has its own.
        with self.connection.cursor() as cursor:
            cursor.execute("SET enable_progress_bar = false")
            yield from cursor.sql(query).to_arrow_reader(rows)

    @contextmanager
    def scanning(
        self, source: str | Path, columns: Columns, vocabulary: Vocabulary
    ) -> Iterator[Scan]:
        """The scan of a file. Whatever goes wrong in reading it becomes one line for the user."""
        try:
            with TemporaryDirectory(prefix="driftrec-") as scratch:
                files = unpack(source, Path(scratch), columns.encoding)
                yield plan_scan(self.connection, files, columns, vocabulary)
        except (DriftrecError, *_READ_ERRORS) as error:
            raise DriftrecError(f"{source}: {_explain(error)}") from error


def _discard(database: duckdb.DuckDBPyConnection, spill: TemporaryDirectory[str]) -> None:
    database.close()
    spill.cleanup()


def _explain(error: Exception) -> str:
    if isinstance(error, DriftrecError):
        return str(error)
    if isinstance(error, UnicodeError) or "Invalid unicode" in str(error):
        return "This is not UTF-8 text. Name its encoding, as in --set columns.encoding=latin-1"
    if "Maximum line size" in str(error):
        return LONG_LINE
    return "It cannot be read: " + str(error).partition("\n")[0][:200]
