"""The kernels of an id table: open addressing over Arrow's bytes."""

from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.intrinsics import load_word, prefetch
from driftrec.compute.jit import Array, formula, kernel, signed

UNKNOWN = -1

type _Byte = Any
"""A place in the ids' bytes, of whichever integer type."""

WORD = 8
SLOT = np.dtype([("key", np.uint64), ("row", np.int32)])  # empty if its key is 0
_HASHED = np.uint64(1 << 63)
# A free row has length 0, and `start` is the next free row plus one.
SPAN = np.dtype([("start", np.uint32), ("length", np.int32)], align=True)
LOOK_AHEAD = 16
FIRST_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Table(NamedTuple):
    """The arrays of an id table, as its kernels take them."""

    slots: Array
    slots_changed: Array
    spans: Array
    spans_changed: Array
    words: Array
    words_changed: Array
    free_words: Array
    multiplier: np.uint64
    """An odd number that chooses the hash function."""


@formula
def word_count(length: _Byte) -> int:
    return (length + WORD - 1) // WORD


@formula
def _word(data: Array, start: _Byte, end: _Byte) -> np.uint64:
    """Up to eight bytes of `data[start:end]`, padded with zeros."""
    length = min(end - start, WORD)
    if start + WORD <= len(data):
        return load_word(data, start) & (np.uint64(2**64 - 1) >> np.uint64(64 - 8 * length))
    word = np.uint64(0)
    for byte in range(length):
        word |= np.uint64(data[start + byte]) << np.uint64(8 * byte)
    return word


@formula
def _mix(bits: np.uint64, multiplier: np.uint64) -> np.uint64:
    bits *= multiplier
    return bits ^ (bits >> np.uint64(32))


@formula
def _key(data: Array, start: _Byte, end: _Byte, multiplier: np.uint64) -> np.uint64:
    """A short id is its own key, beside its length. A long one has a hash, with the top bit set."""
    key = np.uint64(end - start) << np.uint64(56)
    if 0 < end - start < WORD:
        return key | _word(data, start, end)
    while start < end:
        key = _mix(key ^ _word(data, start, end), multiplier)
        if multiplier != FIRST_MULTIPLIER:  # in one round, some ids collide under any multiplier
            key = _mix(key, multiplier)
        start += WORD
    return key | _HASHED


@kernel
def make_keys(data: Array, offsets: Array, multiplier: np.uint64, keys: Array) -> None:
    for index in range(len(keys)):
        keys[index] = _key(data, np.int64(offsets[index]), np.int64(offsets[index + 1]), multiplier)


@formula
def _home(slots: Array, key: np.uint64, multiplier: np.uint64) -> np.uint32:
    return np.uint32(_mix(_mix(key, multiplier), multiplier) & np.uint64(len(slots) - 1))


@formula
def _next(slots: Array, place: np.uint32) -> np.uint32:
    return np.uint32((place + 1) & (len(slots) - 1))


@formula
def _holds(table: Table, row: int, data: Array, start: _Byte, end: _Byte) -> bool:
    span = table.spans[np.uint32(row)]
    if span.length != end - start:
        return False
    word = np.uint64(span.start)
    while start < end and table.words[word] == _word(data, start, end):
        start += WORD
        word += np.uint64(1)
    return start >= end


@formula
def probe(table: Table, key: np.uint64, data: Array, start: _Byte, end: _Byte) -> np.uint32:
    """The slot that holds this id, or the empty one where it belongs."""
    place = _home(table.slots, key, table.multiplier)
    while True:
        slot = table.slots[place]
        if slot.key == key and (key < _HASHED or _holds(table, slot.row, data, start, end)):
            return place
        if slot.key == 0:
            return place
        place = _next(table.slots, place)


@kernel
def row_of(table: Table, data: Array) -> int:
    key = _key(data, 0, len(data), table.multiplier)
    slot = table.slots[probe(table, key, data, 0, len(data))]
    return slot.row if slot.key else UNKNOWN


@formula
def write_text(
    table: Table, row: int, used_words: int, data: Array, start: _Byte, end: _Byte
) -> int:
    """Store an id's text, where one of its size was freed if possible. Returns the words in use."""
    size = word_count(end - start)
    if table.free_words[size]:
        first = table.free_words[size] - 1
        table.free_words[size] = table.words[first]
    else:
        first = used_words
        used_words += size
    for word in range(size):
        table.words[first + word] = _word(data, start + word * WORD, end)
        table.words_changed[first + word] = True
    table.spans[row].start = first
    table.spans[row].length = end - start
    table.spans_changed[row] = True
    return used_words


@formula
def fetch_ahead(table: Table, keys: Array) -> None:
    """Looking up a long id reads a slot, a span and text. Start on each for one id to come."""
    slots = table.slots
    prefetch(slots, _home(slots, keys[3 * LOOK_AHEAD], table.multiplier))
    if keys[LOOK_AHEAD] >= _HASHED:
        prefetch(table.spans, slots[_home(slots, keys[2 * LOOK_AHEAD], table.multiplier)].row)
        slot = slots[_home(slots, keys[LOOK_AHEAD], table.multiplier)]
        if slot.key:
            prefetch(table.words, table.spans[np.uint32(slot.row)].start)


@kernel
def glance(slots: Array, multiplier: np.uint64, keys: Array, rows: Array) -> None:
    """Find, without a branch, the short ids that are in their own slot or the next: nearly all."""
    for index in range(len(keys)):
        key = keys[index]
        place = np.uint32(_home(slots, key, multiplier) * (key < _HASHED))
        own = slots[place]
        following = slots[_next(slots, place)]
        found = (own.key == key) * (own.row + 1) + (following.key == key) * (following.row + 1)
        rows[index] = found * (key < _HASHED) - 1


@formula
def is_far(table: Table, place: np.uint32, key: np.uint64, longest_probe: int) -> bool:
    home = _home(table.slots, key, table.multiplier)
    return (np.int64(place) - home) & (len(table.slots) - 1) > longest_probe


@formula
def take_row(table: Table, used_rows: int, free_row_plus_one: int) -> tuple[int, int, int]:
    """Returns a free row, and the two counts as they then are."""
    if free_row_plus_one:
        row = free_row_plus_one - 1
        return row, used_rows, signed(table.spans[row].start)
    return used_rows, used_rows + 1, free_row_plus_one


@formula
def fill_slot(table: Table, place: np.uint32, key: np.uint64, row: int) -> None:
    table.slots[place].key = key
    table.slots[place].row = row
    table.slots_changed[place] = True


@kernel
def look_up(
    table: Table,
    data: Array,
    offsets: Array,
    keys: Array,
    may_add: Array,
    rows: Array,
    room: int,
    longest_probe: int,
    used_rows: int,
    used_words: int,
    free_row_plus_one: int,
) -> tuple[int, int, int, int, int]:
    """Fill in the unknown `rows` until a new id finds no `room`, or none near its home.

    Returns how far it got.
    """
    for index in range(len(rows)):
        if rows[index] != UNKNOWN:
            continue
        if index + 3 * LOOK_AHEAD < len(rows):
            fetch_ahead(table, keys[index:])
        start, end = np.int64(offsets[index]), np.int64(offsets[index + 1])
        place = probe(table, keys[index], data, start, end)
        slot = table.slots[place]
        if slot.key == 0 and may_add[index]:
            if room == 0 or is_far(table, place, keys[index], longest_probe):
                return index, room, used_rows, used_words, free_row_plus_one
            room -= 1
            row, used_rows, free_row_plus_one = take_row(table, used_rows, free_row_plus_one)
            used_words = write_text(table, row, used_words, data, start, end)
            fill_slot(table, place, keys[index], row)
        rows[index] = slot.row if slot.key else UNKNOWN
    return len(rows), room, used_rows, used_words, free_row_plus_one


@kernel
def move_slots(old: Array, new: Array, multiplier: np.uint64) -> None:
    for index in range(len(old)):
        if old[index].key:
            place = _home(new, old[index].key, multiplier)
            while new[place].key:
                place = _next(new, place)
            new[place] = old[index]


@formula
def empty_slot(table: Table, hole: np.uint32) -> None:
    """Close the gap by moving later slots back, so that no probe stops short."""
    slots = table.slots
    mask = len(table.slots) - 1
    place = _next(slots, hole)
    while slots[place].key:
        here = np.int64(place)
        if (here - _home(slots, slots[place].key, table.multiplier)) & mask >= (here - hole) & mask:
            slots[hole] = slots[place]
            table.slots_changed[hole] = True
            hole = place
        place = _next(slots, place)
    slots[hole].key = 0
    slots[hole].row = 0
    table.slots_changed[hole] = True


@formula
def wipe_text(table: Table, row: int) -> None:
    span = table.spans[row]
    size = word_count(span.length)
    for word in range(span.start, span.start + size):
        table.words[word] = 0
        table.words_changed[word] = True
    table.words[span.start] = table.free_words[size]
    table.free_words[size] = span.start + 1
    span.start = 0
    span.length = 0
    table.spans_changed[row] = True


@kernel
def release(table: Table, rows: Array, keys: Array, free_row_plus_one: int) -> int:
    for index in range(len(rows)):
        row = rows[index]
        place = _home(table.slots, keys[index], table.multiplier)
        while table.slots[place].row != row:
            place = _next(table.slots, place)
        empty_slot(table, place)
        wipe_text(table, row)
        table.spans[row].start = free_row_plus_one
        free_row_plus_one = row + 1
    return free_row_plus_one


@kernel
def find_keys(slots: Array, keys: Array, rows: Array) -> None:
    """In a table that has the first hash function."""
    for index, key in enumerate(keys):
        place = _home(slots, key, FIRST_MULTIPLIER)
        while slots[place].key and slots[place].key != key:
            place = _next(slots, place)
        rows[index] = slots[place].row if slots[place].key else UNKNOWN


@kernel
def copy_text(text: Array, starts: Array, offsets: Array, data: Array) -> None:
    for index in range(len(starts)):
        for byte in range(offsets[index + 1] - offsets[index]):
            data[offsets[index] + byte] = text[starts[index] * WORD + byte]
