"""Id tables that hold the catalogue's texts. A text's number is its row plus one, and 0 is none."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.tables.ids import IdTable


def numbered(table: IdTable, texts: list[str]) -> Array:
    """Each text's number. New ones are added, and an empty one is none."""
    column = pa.array(texts, pa.string())
    return table.add(column, pc.binary_length(column).to_numpy() > 0) + 1


def release_unused(table: IdTable, used: Array) -> None:
    unused = np.ones(1 + table.row_count, np.bool_)
    unused[used] = False
    rows = np.flatnonzero(unused[1:])
    table.release(rows[table.in_use(rows)])
