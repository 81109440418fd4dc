"""Turning the columns of a file or a frame into a batch."""

import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import is_text, keep, to_floats, without
from driftrec.events.batch import Batch, make_batch
from driftrec.events.columns import Columns
from driftrec.events.times import settle_time_format, to_timestamps

_GROUPED = r"^[+-]?[1-9]\d{0,2}"


def settle_formats(sample: Mapping[str, pa.Array], columns: Columns) -> Columns:
    """Fix the decimal mark and the order of dates from a sample, for all the rows alike."""
    settled = {}
    if "rating" in sample and columns.decimal is None and is_text(sample["rating"]):
        settled["decimal"] = _settle_decimal(sample["rating"])
    if "timestamp" in sample and columns.time_format is None:
        settled["time_format"] = settle_time_format(sample["timestamp"])
    return columns.model_copy(update=settled)


def convert(fields: Mapping[str, pa.Array], columns: Columns) -> Batch:
    """Make an event of every row. An unreadable rating becomes NaN and an unreadable time null."""
    absent = pa.nulls(len(fields["user"]))
    users = to_ids(fields["user"])
    visitors = None
    if "session" in fields:
        accounts = without(users, columns.null_markers)
        sessions = _session_ids(fields["session"], columns)
        users = pc.coalesce(accounts, sessions)
        visitors = keep(sessions, accounts.is_valid())
    given = without(fields.get("rating", absent), columns.null_markers)
    ratings = _to_ratings(given, columns.decimal)
    if columns.no_rating is not None:
        ratings = keep(ratings, pc.not_equal(ratings, columns.no_rating))
    return make_batch(
        users,
        to_ids(fields["item"]),
        ratings,
        to_timestamps(fields.get("timestamp", absent), columns.time_format),
        types=without(to_ids(fields.get("type", absent)), columns.null_markers),
        visitors=visitors,
    )


def suspected_code(ratings: pa.Array) -> float | None:
    """A value that stands apart from the scale, as a code for "not rated" does."""
    values, counts = np.unique(ratings.drop_null().to_numpy(), return_counts=True)
    if len(values) < 3:
        return None
    if values[-1] in (99, 999, 9999) and values[-2] <= 10:
        return float(values[-1])
    lone_negative = values[0] < 0 <= values[1] and values[-1] > 1
    commonest_zero = values[0] == 0 and counts.argmax() == 0 and 5 <= values[-1] <= 10
    if lone_negative or commonest_zero:
        return float(values[0])
    return None


def _session_ids(values: pa.Array, columns: Columns) -> pa.Array:
    """Session 7 is not user 7, so a session that is only a number gets a prefix."""
    sessions = without(to_ids(values), columns.null_markers)
    is_number = pc.ascii_is_decimal(sessions)
    if not is_number.true_count:
        return sessions
    return pc.if_else(is_number, pc.binary_join_element_wise("session", sessions, ":"), sessions)


def to_ids(values: pa.Array) -> pa.Array:
    if not pa.types.is_floating(values.type):
        return values.cast(pa.string())
    # pandas turns whole numbers into floats as soon as one is missing: 7.0 is still "7".
    values = keep(values, pc.is_finite(values)).cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
    digits = keep(values, whole).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(digits, values.cast(pa.string()))


def _to_ratings(values: pa.Array, decimal: str | None) -> pa.Array:
    if not is_text(values):
        return to_floats(values)
    if decimal != "comma" and (ratings := to_floats(values)).null_count == values.null_count:
        return ratings
    text = pc.replace_substring(pc.utf8_trim_whitespace(values), "\N{MINUS SIGN}", "-")
    text = pc.replace_substring_regex(text, r"(\d)\p{Zs}(\d{3})", r"\1\2")
    thousands, mark = (".", ",") if decimal == "comma" else (",", ".")
    grouped = pc.match_substring_regex(text, rf"{_GROUPED}([{thousands}]\d{{3}})+([{mark}]\d*)?$")
    # Until the mark is settled, 1,234 is unreadable rather than a guess.
    ungrouped = pc.replace_substring(text, thousands, "") if decimal else "?"
    ratings = to_floats(pc.replace_substring(pc.if_else(grouped, ungrouped, text), ",", "."))
    return keep(ratings.fill_null(math.nan), pc.not_equal(text, ""))


def _settle_decimal(ratings: pa.Array) -> str | None:
    ratings = ratings.unique()
    unclear = pc.match_substring_regex(ratings, _GROUPED + r"[.,]\d{3}$")
    clear = ratings.filter(pc.invert(unclear))
    point, comma = (
        pc.any(pc.match_substring_regex(clear, rf"^[^{mark}]*\d[{mark}]\d+$")).as_py()
        for mark in ".,"
    )
    if bool(point) != bool(comma):
        return "point" if point else "comma"
    doubtful = ratings.filter(pc.and_(unclear, pc.match_substring(ratings, ",")))
    if len(doubtful):
        raise DriftrecError(
            f"The comma in the rating {doubtful[0].as_py()!r} could mark decimals or thousands. "
            "Add --set columns.decimal=comma or =point."
        )
    return None
