"""Gives back the memory that working off a backlog has left behind."""

import ctypes
import mmap

import numpy as np
import pyarrow as pa

from driftrec.tables.stored import Stateful, all_tables

_LARGE = 2**20


def release_spare_memory(root: Stateful) -> None:
    for rows in all_tables(root):
        if rows.size > _LARGE and not rows.changed.any():
            # Pages that were never written take no memory, and are quick to search for marks.
            untouched = mmap.mmap(-1, len(rows.changed), access=mmap.ACCESS_COPY)
            rows.changed = np.frombuffer(untouched, np.bool_)
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it, or needs it
        trim(0)
