"""The flat form of a `Stateful` object: a sequence of parts, each named by its path."""

import hashlib
import math
from collections.abc import Collection, Iterator
from typing import Any

import msgspec
import numpy as np
from pydantic import BaseModel

from driftrec.compute.jit import Array
from driftrec.store.schema import refuse
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Leaf, Stateful, leaves

PART_BYTES = 8 * 2**20


class Value(msgspec.Struct, tag="Value", array_like=True):
    """A small array as its bytes, or anything else as MessagePack."""

    path: str
    data: bytes


class SomeRows(msgspec.Struct, tag="SomeRows", array_like=True):
    """Rows of a table, as their bytes."""

    path: str
    shape: tuple[int, ...]
    """Of the whole table."""
    replace: bool
    """Whether to start from zeros."""
    index: int | bytes
    """The first of consecutive rows, or each row's number as a little-endian uint32."""
    data: memoryview

    def decoded(self, dtype: np.dtype[Any]) -> tuple[Array | slice, Array]:
        """Which rows these are, and their values."""
        values = np.frombuffer(self.data, dtype).reshape(-1, *self.shape[1:])
        if isinstance(self.index, int):
            return slice(self.index, self.index + len(values)), values
        return np.frombuffer(self.index, "<u4"), values


Part = Value | SomeRows


def bytes_of(values: Array) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def encoded(value: Any) -> bytes:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return msgspec.msgpack.encode(value.model_dump() if isinstance(value, BaseModel) else value)


def _decoded(data: bytes, like: Any) -> Any:
    if isinstance(like, np.ndarray):
        return np.frombuffer(data, like.dtype).reshape(like.shape).copy()
    if isinstance(like, BaseModel):
        return like.model_validate(msgspec.msgpack.decode(data))
    return msgspec.msgpack.decode(data, type=type(like))


def _rows_per_part(values: Array) -> int:
    return PART_BYTES // (values.itemsize * math.prod(values.shape[1:]))


def whole_table(path: str, values: Array) -> Iterator[SomeRows]:
    step = _rows_per_part(values)
    for start in range(0, max(len(values), 1), step):
        yield SomeRows(
            path, values.shape, start == 0, start, bytes_of(values[start : start + step])
        )


def changed_rows(path: str, values: Array, changed: Array) -> Iterator[SomeRows]:
    step = _rows_per_part(values)
    for start in range(0, max(len(changed), 1), step):
        index = changed[start : start + step]
        if len(index) and index[-1] - index[0] == len(index) - 1:
            run = values[index[0] : index[-1] + 1]
            yield SomeRows(path, values.shape, False, int(index[0]), bytes_of(run))
        else:
            numbers = index.astype("<u4").tobytes()
            yield SomeRows(path, values.shape, False, numbers, bytes_of(values.take(index, 0)))


def blank_rows(path: str, values: Array, index: Array) -> Iterator[SomeRows]:
    """Zeros in place of these rows."""
    for part in changed_rows(path, values, index):
        yield msgspec.structs.replace(part, data=memoryview(bytes(len(part.data))))


def grouped(parts: Iterator[Part]) -> Iterator[tuple[list[Part], bool]]:
    """As many as fit into a blob, and whether they are the last."""
    group: list[Part] = []
    size = 0
    for part in parts:
        if group and size + len(part.data) > PART_BYTES:
            yield group, False
            group = []
            size = 0
        group.append(part)
        size += len(part.data)
    yield group, True


class Changes:
    """Lists what has changed in an object since it was last `saved`."""

    def __init__(self, root: Stateful) -> None:
        self.whole_bytes = 0
        """The size of all the state, as last listed."""
        self._root = root
        self._saved: dict[str, bytes | int] = {}
        self._listed: dict[str, bytes | int] = {}
        self._tables: list[Rows] = []

    def parts(self, everything: bool) -> Iterator[Part]:
        """These refer to live memory, so use each before the object changes."""
        self._listed = {}
        self._tables = []
        self.whole_bytes = 0
        for leaf in leaves(self._root):
            if isinstance(leaf.value, Rows):
                yield from self._table_parts(leaf.path, leaf.value, everything)
                continue
            data = self._listed[leaf.path] = encoded(leaf.value)
            self.whole_bytes += len(data)
            if everything or not self._is_known(leaf.path, data):
                yield Value(leaf.path, data)

    def saved(self) -> None:
        """The parts last listed are safely stored."""
        self._saved = self._listed
        for rows in self._tables:
            rows.acknowledge(self)
        self._tables = []

    def _table_parts(self, path: str, rows: Rows, everything: bool) -> Iterator[SomeRows]:
        self._listed[path] = rows.size
        self._tables.append(rows)
        self.whole_bytes += rows.used.nbytes
        changed = self._unsaved_rows(path, rows)
        if everything or changed is None:
            yield from whole_table(path, rows.used)
        elif len(changed) or not self._is_known(path, rows.size):
            yield from changed_rows(path, rows.used, changed)

    def _is_known(self, path: str, content: bytes | int) -> bool:
        """Whether every reader has this value, or this size of a table."""
        return content == self._saved.get(path)

    def _unsaved_rows(self, path: str, rows: Rows) -> Array | None:
        """None if it is another table than the one that was saved."""
        return rows.changes_for(self)


class Update:
    """Parts that have been decoded and found to fit `root`, which only `apply` changes."""

    def __init__(self, root: Stateful, parts: list[Part]) -> None:
        self.paths = {part.path for part in parts}
        known = {leaf.path: leaf for leaf in leaves(root)}
        unknown = sorted(self.paths - known.keys())
        refuse([f"it holds {path}, which this driftrec does not know" for path in unknown])
        self._changes = [(known[p.path], p, _fitted(known[p.path], p)) for p in parts]

    def apply(self, mark: bool = False) -> None:
        """With `mark`, the rows that change are flagged as dirty."""
        for leaf, part, content in self._changes:
            if isinstance(part, Value):
                setattr(leaf.owner, leaf.attribute, content)
                continue
            size = part.shape[0]
            if part.replace:
                setattr(leaf.owner, leaf.attribute, _blank_table(leaf.value, part.shape))
            rows: Rows = leaf.value
            rows.grow(size)
            rows.size = size
            index, values = content
            rows.values[index] = values
            if mark:
                rows.changed[index] = True


def _fitted(leaf: Leaf, part: Part) -> Any:
    try:
        if isinstance(part, Value):
            return _decoded(part.data, leaf.value)
        return part.decoded(leaf.value.values.dtype)
    except (ValueError, msgspec.DecodeError) as error:
        refuse([f"its {leaf.path} cannot be read ({error})"])


def _blank_table(like: Rows, shape: tuple[int, ...]) -> Rows:
    size, *row_shape = shape
    if like.size:  # it must have no spare rows: a hash table's length decides where its keys lie
        return Rows(like.values.dtype, *row_shape, size=size)
    rows = Rows(like.values.dtype, *row_shape)
    rows.reserve(2 * size)  # a table that starts empty grows, and its next row would have it copied
    return rows


def announce_restored(
    owner: Stateful, paths: Collection[str] | None = None, prefix: str = ""
) -> None:
    """Call `restored`, inner objects first: on all, or on those that hold one of these paths."""
    if paths is not None and not any(path.startswith(prefix) for path in paths):
        return
    for attribute, declaration in owner.DECLARED.items():
        part = getattr(owner, attribute)
        if isinstance(part, Stateful):
            announce_restored(part, paths, f"{prefix}{declaration.name}.")
    owner.restored()


def digest(root: Stateful) -> str:
    """Equal for two objects exactly if their states are equal, bit for bit."""
    checksum = hashlib.sha256()
    for leaf in leaves(root):
        if isinstance(leaf.value, Rows):
            parts: list[Part] = [*whole_table(leaf.path, leaf.value.used)]
        else:  # as it would be loaded: a float field's 0 becomes 0.0
            parts = [Value(leaf.path, encoded(_decoded(encoded(leaf.value), leaf.value)))]
        for part in parts:
            checksum.update(msgspec.msgpack.encode(part))
    return checksum.hexdigest()
