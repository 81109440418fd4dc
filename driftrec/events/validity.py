"""Which events can be learned from. The rest are counted and skipped."""

from collections.abc import Collection
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from driftrec.errors import DriftrecError
from driftrec.events.batch import MAX_ID_BYTES, Batch, Kind, numbers, with_column
from driftrec.events.details import details_fault

MAX_RATING = 1e100
"""Squared errors of larger ratings could not be summed."""

_BAD_KIND, _BAD_USER, _BAD_ITEM, _BAD_RATING, _BAD_VISITOR, _UNREAD_DETAILS, _UNREAD_MERGE = range(
    1, 8
)
_REASONS = {
    _BAD_KIND: "unknown kind of event",
    _BAD_USER: f"the user id is missing or over {MAX_ID_BYTES} bytes",
    _BAD_ITEM: f"the item id is missing or over {MAX_ID_BYTES} bytes",
    _BAD_RATING: "the rating is not a finite number",
    _BAD_VISITOR: f"the visitor id is missing or over {MAX_ID_BYTES} bytes",
}
_ERASE = Kind.ERASE.value
_DETAILS = Kind.DETAILS.value
_MERGE = Kind.MERGE.value
_LAST_KIND = max(Kind).value


@numba.njit(cache=True, nogil=True)
def _check(kinds: Any, users: Any, items: Any, ratings: Any, reasons: Any) -> int:
    faults = 0
    for index in range(len(reasons)):
        user_bytes = users[index + 1] - users[index]
        item_bytes = items[index + 1] - items[index]
        is_merge = kinds[index] == _MERGE
        needs_item = (kinds[index] != _ERASE) & (not is_merge)
        needs_user = (kinds[index] <= _ERASE) | is_merge
        bad_item = (item_bytes == 0) & needs_item | (item_bytes > MAX_ID_BYTES)
        bad_user = ((user_bytes == 0) | (user_bytes > MAX_ID_BYTES)) & needs_user
        reason = 0 if abs(ratings[index]) <= MAX_RATING else _BAD_RATING
        reason = _UNREAD_MERGE if is_merge else reason
        reason = _UNREAD_DETAILS if kinds[index] == _DETAILS else reason
        reason = _BAD_ITEM if bad_item else reason
        reason = _BAD_USER if bad_user else reason
        reason = _BAD_KIND if kinds[index] > _LAST_KIND else reason
        reasons[index] = reason
        faults += reason > 0
    return faults


def _offsets(ids: pa.StringArray) -> NDArray[np.int32]:
    ids = ids.fill_null("") if ids.null_count else ids
    offsets = np.frombuffer(ids.buffers()[1], np.int32, len(ids) + 1, 4 * ids.offset)
    offsets.flags.writeable = False  # one array type, so one compiled kernel
    return offsets


def is_id(ids: pa.StringArray) -> NDArray[np.bool_]:
    """Whether each is there, and is neither empty nor too long."""
    lengths = numbers(pc.binary_length(ids), 0)
    return (lengths > 0) & (lengths <= MAX_ID_BYTES)


def find_faults(
    batch: Batch, details_checked: bool = False, passed_over: NDArray[np.bool_] | None = None
) -> dict[int, str]:
    """The reason for each event that must be skipped, by its index.

    Item details are slow to read. A batch from `mark_bad_details` has its `details_checked`.
    An event that is `passed_over` has no faults.
    """
    if not len(batch):
        return {}
    kinds = numbers(batch["kind"], missing=255)
    ratings = numbers(batch["rating"], missing=0)
    reasons = np.empty(len(batch), np.uint8)
    if not _check(kinds, _offsets(batch["user"]), _offsets(batch["item"]), ratings, reasons):
        return {}
    if passed_over is not None:
        reasons[passed_over] = 0
    merges = np.flatnonzero(reasons == _UNREAD_MERGE)
    reasons[merges] = np.where(is_id(batch["visitor"].take(merges)), 0, _BAD_VISITOR)
    unread = np.flatnonzero(reasons == _UNREAD_DETAILS)
    reasons[unread] = 0
    faults = {index: _REASONS[reasons[index]] for index in np.flatnonzero(reasons).tolist()}
    if details_checked:
        return faults
    for index, text in zip(unread.tolist(), batch["user"].take(unread).to_pylist(), strict=True):
        if fault := details_fault(text):
            faults[index] = fault
    return faults


def mark_bad_details(batch: Batch, faults: Collection[int]) -> Batch:
    """Take the item id from the faulty details, so that they are rejected without being read."""
    if not faults:
        return batch
    faulty = np.zeros(len(batch), np.bool_)
    faulty[list(faults)] = True
    bad_details = faulty & (numbers(batch["kind"], missing=255) == _DETAILS)
    items = pc.if_else(bad_details, None, batch["item"])
    return with_column(batch, "item", items)


def refuse_faults(batch: Batch, passed_over: NDArray[np.bool_] | None = None) -> None:
    """For a write that must be taken whole or not at all."""
    if faults := find_faults(batch, passed_over=passed_over):
        raise DriftrecError(f"Entry {min(faults)}: {faults[min(faults)]}.")
