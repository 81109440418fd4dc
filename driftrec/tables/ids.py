"""Text ids to row numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.events.batch import MAX_ID_BYTES
from driftrec.tables import id_slots
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

UNKNOWN = id_slots.UNKNOWN

_FIRST_SLOTS = 1 << 10


@dataclass
class _Counts:
    ids: int = 0
    free_row_plus_one: int = 0


def fingerprints(ids: pa.StringArray) -> Array:
    """A 64-bit hash of each id, in which its text does not show."""
    return _keyed(ids)[2] * np.uint64(0x9E3779B97F4A7C15)


def _keyed(ids: pa.StringArray) -> tuple[Array, Array, Array]:
    _, offset_buffer, data_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset)
    data = np.frombuffer(data_buffer, np.uint8)
    # One array type, whoever owns the buffers, means one compiled kernel.
    offsets.flags.writeable = data.flags.writeable = False
    keys = np.empty(len(ids), np.uint64)
    id_slots.make_keys(data, offsets, keys)
    return data, offsets, keys


class IdTable(Stateful):
    """A map from ids to row numbers, given in order of arrival. Released rows are used again.

    Ids that are added must have 1 to `MAX_ID_BYTES` bytes.
    """

    _slots: Rows = stored("slots")
    _spans: Rows = stored("spans")
    _words: Rows = stored("words")
    _free_words: Array = stored("free_words")
    _counts: _Counts = stored("counts")

    def __init__(self) -> None:
        self._slots = Rows(id_slots.SLOT, size=_FIRST_SLOTS)
        self._spans = Rows(id_slots.SPAN)
        self._words = Rows(np.uint64)
        self._free_words = np.zeros(id_slots.word_count(MAX_ID_BYTES) + 1, np.int64)
        self._counts = _Counts()

    def __len__(self) -> int:
        return self._counts.ids

    @property
    def row_count(self) -> int:
        """One more than the highest row number ever given."""
        return self._spans.size

    def in_use(self, rows: Array) -> Array:
        return self._spans.values["length"][rows] > 0

    def find(self, ids: pa.StringArray) -> Array:
        """Each id's row, or `UNKNOWN`."""
        return self.add(ids, where=np.zeros(len(ids), np.bool_))

    def row_of(self, id_: str) -> int:
        """`find` for one id, without the cost of making arrays."""
        return id_slots.row_of(self._table(), np.frombuffer(id_.encode(), np.uint8))

    def text_of(self, row: int) -> str:
        start, length = self._spans.values.item(row)
        return (
            self._words.values[start : start + id_slots.word_count(length)]
            .tobytes()[:length]
            .decode()
        )

    def add(self, ids: pa.StringArray, where: Array | None = None) -> Array:
        """Each id's row. New ids get one: all of them, or those that `where` marks."""
        rows = np.empty(len(ids), np.int32)
        if not len(ids):
            return rows
        data, offsets, keys = _keyed(ids)
        id_slots.glance(self._slots.values, keys, rows)
        may_add = np.ones(len(ids), np.bool_) if where is None else where
        spans = self._spans
        words = self._words
        counts = self._counts
        if where is None or where.any():
            spans.reserve(spans.size + len(ids))
            words.reserve(words.size + len(ids) + int(offsets[-1] - offsets[0]) // id_slots.WORD)
        done = 0
        while True:
            # A small table is kept sparse for speed, and a large one dense for memory.
            limit = int(self._slots.size * (0.7 if self._slots.size > 2**20 else 0.35))
            found, room, spans.size, words.size, counts.free_row_plus_one = id_slots.look_up(
                self._table(),
                data,
                offsets[done:],
                keys[done:],
                may_add[done:],
                rows[done:],
                limit - counts.ids,
                spans.size,
                words.size,
                counts.free_row_plus_one,
            )
            counts.ids = limit - room
            done += found
            if done == len(ids):
                return rows
            old = self._slots
            self._slots = Rows(id_slots.SLOT, size=2 * self._slots.size)
            id_slots.move_slots(old.values, self._slots.values)

    def text(self, rows: Array) -> pa.StringArray:
        """The ids that have these rows."""
        spans = self._spans.values[rows]
        offsets = np.zeros(len(rows) + 1, np.int32)
        np.cumsum(spans["length"], out=offsets[1:])
        data = np.empty(offsets[-1], np.uint8)
        id_slots.copy_text(
            self._words.values.view(np.uint8), spans["start"].astype(int), offsets, data
        )
        return pa.StringArray.from_buffers(len(rows), pa.py_buffer(offsets), pa.py_buffer(data))

    def release(self, rows: Array) -> None:
        """Forget the ids that have these rows, and wipe their text. No row may be named twice."""
        *_, keys = _keyed(self.text(rows))
        counts = self._counts
        counts.free_row_plus_one = id_slots.release(
            self._table(), rows.astype(int), keys, counts.free_row_plus_one
        )
        counts.ids -= len(rows)

    def _table(self) -> id_slots.Table:
        slots = self._slots
        spans = self._spans
        words = self._words
        return id_slots.Table(
            slots.values,
            slots.changed,
            spans.values,
            spans.changed,
            words.values,
            words.changed,
            self._free_words,
        )
