"""Writing every user's list and all vectors as Parquet."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from driftrec.errors import DriftrecError
from driftrec.queries.queries import Queries
from driftrec.queries.vectors import ids_of, rows_in_use, vector_size, vectors_of
from driftrec.tables.stored import SIDES, Side

LISTS = "lists.parquet"
VECTORS = {side: f"{side}_vectors.parquet" for side in SIDES}

_ROWS_AT_ONCE = 2**16
_ITEM_FIELDS = {
    "item": pa.string(),
    "score": pa.float64(),
    "title": pa.string(),
    "categories": pa.list_(pa.string()),
}
"""Those of `ScoredItem`."""
_REASON_FIELDS = {"reason": "source", "reason_item": "item", "reason_title": "title"}
_LIST_SCHEMA = pa.schema(
    {"user": pa.string(), "rank": pa.int32(), **_ITEM_FIELDS, "strategy": pa.string()}
    | dict.fromkeys(_REASON_FIELDS, pa.string())
)


class _Content(NamedTuple):
    """What one model has for one file."""

    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]


_Models = Sequence[Callable[[], dict[str, _Content]]]


def export(
    queries: Queries, folder: Path, n: int, advance: Callable[[int], None] = lambda users: None
) -> dict[str, int]:
    """Returns each file's number of rows."""
    return _export([lambda: _contents(queries, n, advance)], folder, n)


def export_shards(
    shards: Sequence[Callable[[], Queries]], folder: Path, n: int, advance: Callable[[int], None]
) -> dict[str, int]:
    """Into the same files. Each shard is loaded when its turn comes, and then let go."""

    def contents(number: int) -> dict[str, _Content]:
        own = _contents(shards[number](), n, advance)
        return own | {name: _of_shard(own[name], number) for name in VECTORS.values()}

    return _export([partial(contents, number) for number in range(len(shards))], folder, n)


def _export(models: _Models, folder: Path, n: int) -> dict[str, int]:
    """The files get their names once all are whole.

    The lists go first and come back last, so where they are, the vectors beside them are of the
    same export.
    """
    if n < 1:
        raise DriftrecError("n must be at least 1.")
    # Readers of a folder of Parquet files pass over names that start with a dot.
    unfinished = {name: folder / f".{name}.partial" for name in (*VECTORS.values(), LISTS)}
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".export.lock").acquire(blocking=False)
    except Timeout:
        raise DriftrecError(f"Another export is writing to {folder}.") from None
    with lock:
        try:
            rows = _write(models, unfinished)
            for name in reversed(unfinished):
                (folder / name).unlink(missing_ok=True)
            for name, path in unfinished.items():
                path.replace(folder / name)
        finally:
            for path in unfinished.values():
                path.unlink(missing_ok=True)
    return rows


def _write(models: _Models, paths: dict[str, Path]) -> dict[str, int]:
    rows = dict.fromkeys(paths, 0)
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as stack:
        for contents in models:
            for name, (schema, batches) in contents().items():
                if name not in writers:
                    writers[name] = stack.enter_context(_writing(paths[name], schema))
                for batch in batches:
                    writers[name].write_batch(batch)
                    rows[name] += len(batch)
            gc.collect()  # before the next shard is loaded
    return rows


@contextmanager
def _writing(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    with path.open("wb") as file:
        with pq.ParquetWriter(file, schema, compression="zstd") as writer:
            yield writer
        file.flush()
        os.fsync(file.fileno())


def _contents(queries: Queries, n: int, advance: Callable[[int], None]) -> dict[str, _Content]:
    vectors = {name: _vectors(queries, side) for side, name in VECTORS.items()}
    return vectors | {LISTS: _Content(_LIST_SCHEMA, _lists(queries, n, advance))}


def _of_shard(vectors: _Content, number: int) -> _Content:
    """Each shard's vectors have a space of their own, and may have another size."""
    ids = vectors.schema.field(0)
    schema = pa.schema([ids, ("vector", pa.list_(pa.float32())), ("shard", pa.int32())])

    def tagged(batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch.append_column("shard", pa.repeat(number, len(batch))).cast(schema)

    return _Content(schema, map(tagged, vectors.batches))


def _vectors(queries: Queries, side: Side) -> _Content:
    loop = queries.loop
    size = vector_size(loop)
    schema = pa.schema({side: pa.string(), "vector": pa.list_(pa.float32(), size)})
    rows = rows_in_use(ids_of(loop, side))

    def batch(start: int) -> pa.RecordBatch:
        ids, vectors = vectors_of(loop, side, rows[start : start + _ROWS_AT_ONCE])
        lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), size)
        return pa.record_batch([ids, lists], schema=schema)

    return _Content(schema, map(batch, range(0, len(rows), _ROWS_AT_ONCE)))


def _lists(queries: Queries, n: int, advance: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    ids = queries.loop.users
    rows = rows_in_use(ids)
    users_at_once = max(_ROWS_AT_ONCE // n, 1)
    for start in range(0, len(rows), users_at_once):
        columns: dict[str, list[object]] = {name: [] for name in _LIST_SCHEMA.names}
        for user in ids.text(rows[start : start + users_at_once]).to_pylist():
            answer = queries.recommend(user, n)
            columns["user"] += [user] * len(answer.items)
            columns["rank"] += range(1, 1 + len(answer.items))
            columns["strategy"] += [answer.strategy] * len(answer.items)
            for name in _ITEM_FIELDS:
                columns[name] += [getattr(item, name) for item in answer.items]
            for name, field in _REASON_FIELDS.items():
                columns[name] += [getattr(item.reason, field) for item in answer.items]
            advance(1)
        yield pa.record_batch(columns, schema=_LIST_SCHEMA)
