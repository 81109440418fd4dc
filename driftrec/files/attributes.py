"""The further columns of a catalogue file, as attributes.

A value that no attribute can hold is left out and counted, so that it does not cost the item.
"""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from driftrec.events.arrays import without
from driftrec.events.attributes import (
    CATEGORIES,
    MAX_ATTRIBUTES,
    attribute_fault,
    is_over,
    name_fault,
    plain_attribute,
)
from driftrec.events.batch import MAX_ID_BYTES
from driftrec.files.cells import ColumnKind, Decimal, column_kinds
from driftrec.files.scan import Scan
from driftrec.files.unpack import is_parquet

REAL_WORDS = ("NA", "None")
"""Marks of a missing value that a region or a colour may be called. Among text, they are text."""

_SHOWN = 12
_LEFT_OUT = object()
_NESTED = "attributes"
"""A line may have them in an object of this name, as the HTTP API takes them."""


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(name[:60] for name in islice(names, _SHOWN)) + more


class AttributeReader(ABC):
    """Reads the attributes of a scan's rows, in their order."""

    def __init__(self, scan: Scan, taken: Collection[int]) -> None:
        self._scan = scan
        self._taken = {scan.names[index] for index in taken}
        self._unused: list[str] = []
        self._left_out: Counter[str] = Counter()
        self._first_fault = ""
        self.names: dict[str, int] = {}
        """The index of each attribute's column."""
        for index, name in enumerate(scan.names):
            if index in taken or not name:
                continue
            is_free = name not in self.names and name not in self._taken and name != CATEGORIES
            has_room = len(self.names) < MAX_ATTRIBUTES
            if is_free and has_room and not name_fault(name) and self._is_readable(name):
                self.names[name] = index
            else:
                self._unused.append(name)

    @property
    def roles(self) -> dict[str, int]:
        """The columns that the scan's query must also have."""
        return {_role(index): index for index in self.names.values()}

    def settle(self, rows: pa.Table) -> None:  # noqa: B027
        """Look at all the rows before the first is read."""

    @abstractmethod
    def read(self, rows: pa.RecordBatch) -> list[dict[str, Any]]: ...

    def notes(self) -> list[str]:
        notes = []
        if self.names:
            notes.append(f"Attributes: {_listed(list(map(self._label, self.names)))}.")
        if self._unused:
            notes.append(f"Columns that cannot be attributes: {_listed(self._unused)}.")
        if self._left_out:
            total = f"{self._left_out.total():,}, of {_listed(self._left_out)}"
            notes.append(f"Values left out: {total}. In the first, {self._first_fault}.")
        return notes

    def _is_readable(self, name: str) -> bool:
        return True

    def _label(self, name: str) -> str:
        return name

    def _leave_out(self, name: str, fault: str, count: int = 1) -> None:
        self._left_out[name] += count
        self._first_fault = self._first_fault or fault


def _role(index: int) -> str:
    return f"attribute {index}"


class _Tabular(AttributeReader):
    """For a format in which every row has every column. An empty cell removes the attribute."""

    def read(self, rows: pa.RecordBatch) -> list[dict[str, Any]]:
        if not self.names:
            return [{}] * len(rows)
        left_out = self._left_out.total()
        columns = [self._values(name, rows[_role(index)]) for name, index in self.names.items()]
        found = [dict(zip(self.names, row, strict=True)) for row in zip(*columns, strict=True)]
        if self._left_out.total() == left_out:
            return found
        return [{name: v for name, v in each.items() if v is not _LEFT_OUT} for each in found]

    def _values(self, name: str, cells: pa.Array) -> list[Any]:
        cells = self._scan.tidy(cells)
        if pa.types.is_nested(cells.type):
            return [self._checked(name, self._value(name, cell), 1) for cell in cells.to_pylist()]
        encoded = cells.dictionary_encode(null_encoding="encode")
        counts = encoded.indices.value_counts().field("counts").to_pylist()
        distinct = [
            self._checked(name, None if cell is None else self._value(name, cell), count)
            for cell, count in zip(encoded.dictionary.to_pylist(), counts, strict=True)
        ]
        return list(map(distinct.__getitem__, encoded.indices.to_numpy().tolist()))

    @abstractmethod
    def _value(self, name: str, cell: Any) -> Any: ...

    def _checked(self, name: str, value: Any, count: int) -> Any:
        if fault := attribute_fault(value):
            self._leave_out(name, fault, count)
            return _LEFT_OUT
        return value


class _Delimited(_Tabular):
    def __init__(self, scan: Scan, taken: Collection[int], decimal: Decimal | None) -> None:
        super().__init__(scan, taken)
        self._decimal = decimal
        self._kinds: dict[str, ColumnKind] = {}

    def settle(self, rows: pa.Table) -> None:
        columns = (
            (name, without(self._scan.tidy(rows[_role(index)]), list(REAL_WORDS)).drop_null())
            for name, index in self.names.items()
        )
        self._kinds = column_kinds(columns, self._decimal)

    def notes(self) -> list[str]:
        own = [f"In {name}, {kind.note}." for name, kind in self._kinds.items() if kind.note]
        return super().notes() + own[:_SHOWN]

    def _label(self, name: str) -> str:
        return f"{name[:40]} ({self._kinds[name].label})"

    def _value(self, name: str, cell: str) -> Any:
        if cell in REAL_WORDS and self._kinds[name].values:
            return None
        # The scan cuts a long cell short, and half a list must not pass for a whole one.
        return cell if is_over(cell, MAX_ID_BYTES) else self._kinds[name].read(cell)


class _Parquet(_Tabular):
    def __init__(self, scan: Scan, taken: Collection[int], file: Path) -> None:
        self._types = {field.name: field.type for field in pq.read_schema(file)}
        super().__init__(scan, taken)

    def _is_readable(self, name: str) -> bool:
        kind = self._types.get(name, pa.string())
        is_bytes = pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
        is_pandas_index = name.startswith("__index_level_")
        return not (
            is_bytes or pa.types.is_struct(kind) or pa.types.is_map(kind) or is_pandas_index
        )

    def _values(self, name: str, cells: pa.Array) -> list[Any]:
        if pa.types.is_float32(cells.type):  # so that 0.1 does not become 0.10000000149
            cells = cells.cast(pa.string()).cast(pa.float64())
        elif pa.types.is_timestamp(cells.type):
            cells = pc.cast(cells, pa.timestamp("us"), safe=False)  # in UTC
        return super()._values(name, cells)

    def _value(self, name: str, cell: Any) -> Any:
        return plain_attribute(cell)


class _JsonLines(AttributeReader):
    """It reads the lines itself: the scan has no types, and takes a missing key for null."""

    def __init__(self, scan: Scan, taken: Collection[int], file: Path) -> None:
        super().__init__(scan, taken)
        self._unused.clear()
        self._lines = _numbered_lines(file)

    @property
    def roles(self) -> dict[str, int]:
        return {}

    def read(self, rows: pa.RecordBatch) -> list[dict[str, Any]]:
        return [
            self._attributes(next(line for number, line in self._lines if number == record))
            for record in rows["record"].to_pylist()
        ]

    def _attributes(self, line: str) -> dict[str, Any]:
        try:
            fields = {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            self._leave_out("whole lines", "the line is no JSON object")
            return {}
        if isinstance(fields.get(_NESTED), dict):
            fields |= fields.pop(_NESTED)
            self.names.pop(_NESTED, None)
        attributes = {}
        for name, given in fields.items():
            if name in self._taken or name == CATEGORIES:
                continue
            value = plain_attribute(given)
            if fault := name_fault(name) or attribute_fault(value):
                self._leave_out(name, fault)
            else:
                attributes[name] = value
                self.names.setdefault(name, 0)
        return attributes


def _numbered_lines(file: Path) -> Iterator[tuple[int, str]]:
    """As the scan numbers its records, which is without the empty lines."""
    with file.open(encoding="utf-8-sig") as lines:
        yield from enumerate((line for line in lines if line != "\n"), 1)


def attribute_reader(
    scan: Scan, taken: Collection[int], file: Path | None, decimal: Decimal | None
) -> AttributeReader:
    """For the columns that are not `taken`. `file` is the scan's, unless that is delimited text."""
    if file is None:
        return _Delimited(scan, taken, decimal)
    return _Parquet(scan, taken, file) if is_parquet(file) else _JsonLines(scan, taken, file)
