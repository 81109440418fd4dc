"""The columns of a file without a header: user, item, rating and time, where that is plain."""

from collections.abc import Sequence
from typing import NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import most, to_floats
from driftrec.events.columns import NO_COLUMN, Columns
from driftrec.events.roles import EVENTS
from driftrec.events.times import holds_times

_HIGHEST_RATING = 10
_LEAST_ROWS_OF_STARS = 4


def with_positions(sample: Sequence[pa.Array], ragged: bool, columns: Columns) -> Columns:
    """Fill in the positions that were not given, from the first values of each column."""
    taken = {str(getattr(columns, role)) for role in EVENTS.names}
    free = {at: values for at, values in enumerate(sample, 1) if str(at) not in taken}
    unset_ids = [role for role in EVENTS.required if getattr(columns, role) is None]
    ids = dict(zip(unset_ids, free, strict=False))
    rest = {position: values for position, values in free.items() if position not in ids.values()}
    times = [at for at, values in rest.items() if holds_times(values, columns.time_format)]
    others = {position: values for position, values in rest.items() if position not in times}
    found: dict[str, int | str] = {**ids}

    if ids and ragged:
        _ask("the rows differ in length")
    for position in ids.values():
        _check_ids(position, free[position], timed=bool(times))
    if len(ids) == 2 and _are_amazon_items_first(*(free[at] for at in ids.values())):
        found = {"user": ids["item"], "item": ids["user"]}

    if columns.timestamp is None:
        if columns.time_format and not times and others:
            times.append(others.popitem()[0])
        if len(times) > 1:
            _ask(f"columns {times[0]} and {times[1]} both hold times")
        found["timestamp"] = times[0] if times else NO_COLUMN
    if columns.rating is None:
        found["rating"] = _find_rating(others, guessed_ids=bool(ids))
        unrated = found["rating"] == NO_COLUMN
        if unrated and times and "item" in ids and _are_stars(*(free[at] for at in ids.values())):
            _ask(f"column {ids['item']} looks like ratings")
    return columns.model_copy(update=found)


def _ask(reason: str) -> NoReturn:
    raise DriftrecError(
        f"There is no header, and the columns are not plainly user, item, rating and time: "
        f"{reason}. Each row must be one event. Give the positions from 1, as in "
        "--set columns.user=1 --set columns.item=2 --set columns.rating=none "
        "--set columns.timestamp=3, and any types as columns.type."
    )


def _check_ids(position: int, values: pa.Array, timed: bool) -> None:
    # Beside a column of times, long numbers are ids.
    if holds_times(values) and not (timed and _match(r"\d+", values)):
        _ask(f"column {position} holds times")
    if 4 * pc.match_substring_regex(values, r"^-?\d+[.,]\d*[1-9]0*$").true_count > len(values):
        _ask(f"column {position} holds fractions")


def _find_rating(others: dict[int, pa.Array], guessed_ids: bool) -> int | str:
    """The first of the other columns. Only text, such as a review, may follow it."""
    if not guessed_ids:
        others = {at: values for at, values in others.items() if len(values.unique()) > 1}
    if not others:
        return NO_COLUMN
    first, *further = others
    if others[first].drop_null() and not _are_ratings(others[first]):
        _ask(f"column {first} holds neither times nor ratings up to {_HIGHEST_RATING}")
    for position in further:
        if most(_numbers(others[position]).is_valid()):
            _ask(f"column {position} holds numbers too")
    return first


def _numbers(values: pa.Array) -> pa.Array:
    text = pc.replace_substring(values.drop_null(), "\N{MINUS SIGN}", "-")
    return to_floats(pc.replace_substring(text, ",", "."))


def _are_ratings(values: pa.Array) -> bool:
    return most(pc.less_equal(pc.abs(_numbers(values)), _HIGHEST_RATING))


def _are_stars(*ids: pa.Array) -> bool:
    """Whether the last of the supposed ids, alone among them, is a small number."""
    *users, items = ids
    small = _match(r"(\d|10)(\.0)?", items) and len(items) >= _LEAST_ROWS_OF_STARS
    return small and not any(map(_are_ratings, users))


def _are_amazon_items_first(first: pa.Array, second: pa.Array) -> bool:
    """Amazon's 2018 review files put the product first; its two kinds of id are unmistakable."""
    return _match(r"B\w{9}|\d{9}[\dX]", first) and _match(r"A[0-9A-Z]{9,20}", second)


def _match(pattern: str, values: pa.Array) -> bool:
    return most(pc.match_substring_regex(values, f"^({pattern})$"))
