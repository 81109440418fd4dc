"""Text ids to row numbers."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftrec.compute.jit import Array
from driftrec.events.batch import MAX_ID_BYTES
from driftrec.tables import handover, id_slots
from driftrec.tables.handover import Keyed
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

UNKNOWN = id_slots.UNKNOWN

_FIRST_SLOTS = 1 << 10
_ROWS_AT_ONCE = 2**18
_FINGERPRINT_TO_KEY = np.uint64(pow(int(id_slots.FIRST_MULTIPLIER), -1, 2**64))


class _Density(NamedTuple):
    """How full a table may get, and the longest probe that chance would then explain."""

    load: float
    longest_probe: int


# A small table is kept sparse for speed, and a large one dense for memory.
_SPARSE = _Density(0.35, 48)
_DENSE = _Density(0.7, 384)


@dataclass
class _Counts:
    ids: int = 0
    free_row_plus_one: int = 0


def fingerprints(ids: pa.StringArray) -> Array:
    """A quick 64-bit hash of each id. An id of up to eight bytes can be worked out from it."""
    *_, keys = _keyed(ids, id_slots.FIRST_MULTIPLIER)
    return keys * id_slots.FIRST_MULTIPLIER


def one_way(hashes: Array) -> Array:
    """64 bits of the BLAKE2b of each of these fingerprints, which only a guess can undo."""
    distinct, places = np.unique(hashes, return_inverse=True)
    each = distinct.astype("<u8").view("V8").tolist()
    digests = b"".join([hashlib.blake2b(bits, digest_size=8).digest() for bits in each])
    return np.frombuffer(digests, "<u8")[places]


def _keyed(ids: pa.StringArray, multiplier: np.uint64) -> Keyed:
    _, offset_buffer, data_buffer = ids.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(ids) + 1, 4 * ids.offset)
    data = np.frombuffer(data_buffer, np.uint8)
    # One array type, whoever owns the buffers, means one compiled kernel.
    offsets.flags.writeable = data.flags.writeable = False
    keys = np.empty(len(ids), np.uint64)
    id_slots.make_keys(data, offsets, multiplier, keys)
    return Keyed(data, offsets, keys)


class IdTable(Stateful):
    """A map from ids to row numbers, given in order of arrival. Released rows are used again.

    Ids that are added must have 1 to `MAX_ID_BYTES` bytes.

    Ids can be crafted to collide under a known hash function. So when a probe is too long for
    chance, the table takes another one. That follows from all the ids that it holds: a restart
    finds the same, but an outsider cannot.
    """

    _slots: Rows = stored("slots")
    _spans: Rows = stored("spans")
    _words: Rows = stored("words")
    _free_words: Array = stored("free_words")
    _counts: _Counts = stored("counts")
    _multiplier: Array = stored("multiplier")

    def __init__(self) -> None:
        self._slots = Rows(id_slots.SLOT, size=_FIRST_SLOTS)
        self._spans = Rows(id_slots.SPAN)
        self._words = Rows(np.uint64)
        self._free_words = np.zeros(id_slots.word_count(MAX_ID_BYTES) + 1, np.int64)
        self._counts = _Counts()
        self._multiplier = np.array([id_slots.FIRST_MULTIPLIER])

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

    def find_fingerprints(self, wanted: Array) -> Array:
        """For each of these fingerprints, the row of an id that has it, or `UNKNOWN`."""
        if self._multiplier[0] != id_slots.FIRST_MULTIPLIER:
            rows = self.search(lambda ids: np.isin(fingerprints(ids), wanted))
            found = dict(zip(fingerprints(self.text(rows)).tolist(), rows.tolist(), strict=True))
            return np.array([found.get(each, UNKNOWN) for each in wanted.tolist()], np.int32)
        rows = np.empty(len(wanted), np.int32)
        id_slots.find_keys(self._slots.values, wanted * _FINGERPRINT_TO_KEY, rows)
        return rows

    def search(self, matches: Callable[[pa.StringArray], Array]) -> Array:
        """The rows of the ids that `matches` marks, in order. It reads all of them."""
        rows = np.arange(self.row_count, dtype=np.int32)
        parts = np.array_split(rows[self.in_use(rows)], 1 + len(rows) // _ROWS_AT_ONCE)
        return np.concatenate([part[matches(self.text(part))] for part in parts])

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
        keyed = _keyed(ids, self._multiplier[0])
        id_slots.glance(self._slots.values, self._multiplier[0], keyed.keys, rows)
        may_add = np.ones(len(ids), np.bool_) if where is None else where
        if where is None or where.any():
            self._reserve(keyed)
        self._look_up(id_slots.look_up, [ids], [keyed], may_add, rows)
        return rows

    def add_with_handovers(
        self,
        ids: pa.StringArray,
        former_ids: pa.StringArray,
        roles: Array,
        is_kept: Rows,
    ) -> tuple[Array, Array]:
        """As `add`, but each id may end a former one first. `handover` has the roles and rules.

        Returns each id's row, and the row of the id that it ended or else `UNKNOWN`. Where the two
        differ, the latter is retired: it has no id, and is not used until it is given to `free`.
        """
        rows, ended = np.full((2, len(ids)), UNKNOWN, np.int32)
        keyed = [_keyed(each, self._multiplier[0]) for each in (ids, former_ids)]
        self._reserve(keyed[0])
        is_kept.reserve(self.row_count + len(ids))
        flags = handover.Flags(is_kept.values, is_kept.changed)
        look_up = partial(handover.look_up, flags)
        self._look_up(look_up, [ids, former_ids], keyed, roles, rows, ended)
        is_kept.grow(int(rows[roles & handover.FOLLOWS > 0].max(initial=UNKNOWN)) + 1)
        return rows, ended

    def _reserve(self, keyed: Keyed) -> None:
        count = len(keyed.keys)
        text_bytes = int(keyed.offsets[-1] - keyed.offsets[0])
        self._spans.reserve(self._spans.size + count)
        self._words.reserve(self._words.size + count + text_bytes // id_slots.WORD)

    def _look_up(
        self,
        look_up: Callable[..., tuple[int, int, int, int, int]],
        ids: list[pa.StringArray],
        keyed: list[Keyed],
        *columns: Array,
    ) -> None:
        """Run a kernel over the ids, and give it a larger table or another hash when it stops."""
        spans = self._spans
        words = self._words
        counts = self._counts
        done = 0
        while True:
            density = _DENSE if self._slots.size > 2**20 else _SPARSE
            limit = int(self._slots.size * density.load)
            found, room, spans.size, words.size, counts.free_row_plus_one = look_up(
                self._table(),
                *(part for each in keyed for part in each.after(done)),
                *(column[done:] for column in columns),
                limit - counts.ids,
                density.longest_probe,
                spans.size,
                words.size,
                counts.free_row_plus_one,
            )
            counts.ids = limit - room
            done += found
            if done == len(columns[0]):
                return
            if room:
                self._change_hash_function()
                keyed = [_keyed(each, self._multiplier[0]) for each in ids]
            else:
                self._fill_new_slots(self._slots.values, 2 * self._slots.size)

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

    def raw_text(self) -> tuple[Array, Array]:
        """For kernels: each row's `SPAN`, and the bytes that those point into."""
        return self._spans.values, self._words.values.view(np.uint8)

    def release(self, rows: Array) -> None:
        """Forget the ids that have these rows, and wipe their text. No row may be named twice."""
        self._counts.free_row_plus_one = self._remove(rows, self._counts.free_row_plus_one)

    def retire(self, rows: Array) -> None:
        """As `release`, but no new id gets these rows until they are freed."""
        self._remove(rows, 0)

    def _remove(self, rows: Array, free_row_plus_one: int) -> int:
        *_, keys = _keyed(self.text(rows), self._multiplier[0])
        self._counts.ids -= len(rows)
        return id_slots.release(self._table(), rows.astype(int), keys, free_row_plus_one)

    def free(self, retired: Array) -> None:
        """Let new ids have these retired rows."""
        if len(retired):
            links = np.concatenate([[self._counts.free_row_plus_one], retired + 1])
            self._spans.values["start"][retired] = links[:-1]
            self._spans.changed[retired] = True
            self._counts.free_row_plus_one = int(links[-1])

    def _change_hash_function(self) -> None:
        digest = hashlib.sha256(self._multiplier.tobytes() + self._slots.used.tobytes()).digest()
        self._multiplier = np.frombuffer(digest, "<u8", 1) | np.uint64(1)
        held = self._slots.used[self._slots.used["key"] != 0]
        for start in range(0, len(held), _ROWS_AT_ONCE):
            part = held[start : start + _ROWS_AT_ONCE]
            *_, part["key"] = _keyed(self.text(part["row"]), self._multiplier[0])
        self._fill_new_slots(held, self._slots.size)

    def _fill_new_slots(self, held: Array, size: int) -> None:
        self._slots = Rows(id_slots.SLOT, size=size)
        id_slots.move_slots(held, self._slots.values, self._multiplier[0])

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
            self._multiplier[0],
        )
