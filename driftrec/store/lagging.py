"""Tables of weights, of which every event moves many rows a little. Updates carry only a few."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.tables.rows import Rows

_SAVED_UP_EVENTS = 1024


class Allowance:
    """The bytes that updates may spend on one table, and the rows that are most worth them.

    Where a column counts each row's own events, those are the rows with the most events that
    replicas have not had, for their age. Any other table is sent all at once, when that is paid.
    """

    def __init__(self, bytes_per_event: int, count_column: int | None) -> None:
        self._bytes_per_event = bytes_per_event
        self._count_column = count_column
        self._bytes = 0
        self._known_counts = Rows(np.float32)

    def note_known(self, rows: Rows, known: Array | slice, is_blank: bool = False) -> None:
        """Replicas have these rows as they are now, or else blank."""
        if self._count_column is not None:
            self._known_counts.grow(rows.size)
            counts = 0 if is_blank else rows.used[known, self._count_column]
            self._known_counts.used[: rows.size][known] = counts

    def spend(self, rows: Rows, changed: Array, events: int) -> Array:
        """The rows to send, in order, after this many more events have changed those."""
        earned = events * self._bytes_per_event
        self._bytes += earned
        if self._count_column is None:
            if not len(changed) or self._bytes < rows.used.nbytes:
                return changed[:0]
            self._bytes = 0
            return np.arange(rows.size)
        self._bytes = min(self._bytes, earned + _SAVED_UP_EVENTS * self._bytes_per_event)
        if not len(changed):
            return changed
        self._known_counts.grow(rows.size)
        counts = rows.values[changed, self._count_column]
        news = (counts - self._known_counts.values[changed]) / np.sqrt(np.maximum(counts, 1))
        row_bytes = rows.values[0].nbytes
        most = min(self._bytes // row_bytes, np.count_nonzero(news > 0))
        chosen = np.sort(changed[np.argsort(-news)[:most]])
        self._bytes -= len(chosen) * row_bytes
        self.note_known(rows, chosen)
        return chosen
