"""The kernel that looks ids up while some of them take the place of others, as in a login.

An id that follows a former one ends it. If the id is new, it gets the former one's row. If it has
a row, the former one's is retired. Rows of ids that have followed another are flagged as kept, and
only an id that insists can end those.
"""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.tables import id_slots
from driftrec.tables.id_slots import LOOK_AHEAD, UNKNOWN, Table

# An id's role has these bits.
ADDS = 1
"""If it is new, it gets a row even without a former id to take one from."""
FOLLOWS = 2
INSISTS = 4


class Keyed(NamedTuple):
    """Ids as Arrow lays them out, with their keys."""

    data: Array
    offsets: Array
    keys: Array

    def after(self, count: int) -> "Keyed":
        return Keyed(self.data, self.offsets[count:], self.keys[count:])


class Flags(NamedTuple):
    """For each row, whether it is kept."""

    is_kept: Array
    changed: Array


@formula
def _place(table: Table, ids: Keyed, index: int) -> np.uint32:
    if index + 3 * LOOK_AHEAD < len(ids.keys):
        id_slots.fetch_ahead(table, ids.keys[index:])
    start, end = np.int64(ids.offsets[index]), np.int64(ids.offsets[index + 1])
    return id_slots.probe(table, ids.keys[index], ids.data, start, end)


@formula
def _row_at(table: Table, place: np.uint32) -> int:
    return table.slots[place].row if table.slots[place].key else UNKNOWN


@formula
def _row_to_end(table: Table, flags: Flags, former_ids: Keyed, index: int, role: int) -> int:
    row = _row_at(table, _place(table, former_ids, index)) if role & FOLLOWS else UNKNOWN
    return UNKNOWN if row == UNKNOWN or (flags.is_kept[row] and not role & INSISTS) else row


@kernel
def look_up(
    flags: Flags,
    table: Table,
    data: Array,
    offsets: Array,
    keys: Array,
    former_data: Array,
    former_offsets: Array,
    former_keys: Array,
    roles: Array,
    rows: Array,
    ended: Array,
    room: int,
    longest_probe: int,
    used_rows: int,
    used_words: int,
    free_row_plus_one: int,
) -> tuple[int, int, int, int, int]:
    """As `id_slots.look_up`. No id may be its own former one."""
    ids = Keyed(data, offsets, keys)
    former_ids = Keyed(former_data, former_offsets, former_keys)
    for index, role in enumerate(roles):
        if not role & (ADDS | FOLLOWS):
            continue
        place = _place(table, ids, index)
        row = _row_at(table, place)
        former_row = _row_to_end(table, flags, former_ids, index, role)
        enters = row == UNKNOWN and (former_row != UNKNOWN or role & ADDS != 0)
        if enters and (room == 0 or id_slots.is_far(table, place, keys[index], longest_probe)):
            return index, room, used_rows, used_words, free_row_plus_one
        if former_row != UNKNOWN:
            id_slots.empty_slot(table, _place(table, former_ids, index))
            id_slots.wipe_text(table, former_row)
            room += 1
            place = _place(table, ids, index)  # the slots have moved
        if enters:
            row = former_row
            if row == UNKNOWN:
                row, used_rows, free_row_plus_one = id_slots.take_row(
                    table, used_rows, free_row_plus_one
                )
            start, end = np.int64(offsets[index]), np.int64(offsets[index + 1])
            used_words = id_slots.write_text(table, row, used_words, data, start, end)
            id_slots.fill_slot(table, place, keys[index], row)
            room -= 1
        if role & FOLLOWS and row != UNKNOWN and not flags.is_kept[row]:
            flags.is_kept[row] = flags.changed[row] = True
        rows[index] = row
        ended[index] = former_row
    return len(rows), room, used_rows, used_words, free_row_plus_one
