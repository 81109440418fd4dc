"""Reading times: numbers since 1970, ISO text and the other usual spellings of a date."""

from contextlib import suppress

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import is_number, is_text, keep, most, plain, to_floats
from driftrec.events.batch import SCHEMA

Floats = npt.NDArray[np.float64]

_DAY_MS = 86_400_000
_YEAR_1_MS, _YEAR_10000_MS = -62_135_596_800_000, 253_402_300_800_000
_YEAR_1990_MS, _YEAR_2040_MS = 631_152_000_000, 2_208_988_800_000
_SPREADSHEET_DAYS_TO_1970 = 25_569
_SPREADSHEET_DAYS = (30_000, 60_000)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d{1,3})?)\d*)?)?"
    r" ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)[- ](?P<month>[a-z]{3})[a-z]*[- ](?P<year>\d{4})",
    r"(?P<month>[a-z]{3})[a-z]* (?P<day>\d\d?),? (?P<year>\d{4})",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
)
_ORDERED_DATES = {
    "day-first": r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})",
    "month-first": r"(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4})",
}
_DAY = r"(0?[1-9]|[12]\d|3[01])"
_MONTH = rf"(0?[1-9]|1[0-2]|({'|'.join(_MONTHS)})[a-z]*)"
_YEAR = r"(19|20)\d\d"
# Wider than what can be read, so that a date of an odd shape is asked about, and not left unused.
_PLAIN_DATE = "|".join(
    [
        rf"^{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}($|[t ,])",
        rf"^([a-z]{{3}},? )?({_DAY}[-/. ]{_MONTH}|{_MONTH}[-/. ]{_DAY}),?[-/. ]{_YEAR}($|[t ,:])",
        rf"^({_DAY}[-/]{_MONTH}|{_MONTH}/{_DAY})[-/]\d\d($| )",
        rf"^[a-z]{{3}} {_MONTH} +{_DAY} \d\d:\d\d",
        rf"^{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(t?\d{{6}}z?)?$",
    ]
)


def to_timestamps(array: pa.Array | pa.ChunkedArray, time_format: str | None = None) -> pa.Array:
    """Turn numbers, text or Arrow times into the schema's timestamps, null where unreadable.

    Each value is read on its own, so the result never depends on batching. A number under 1e11 is
    seconds, under 1e14 milliseconds, under 1e17 microseconds, and beyond that nanoseconds. A time
    without a zone is UTC. `time_format` is that of `Columns`.
    """
    array = plain(array)
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        milliseconds = _from_arrow_times(array)
    elif not is_text(array) and not is_number(array):
        milliseconds = np.full(len(array), np.nan)
    elif time_format and "%" in time_format:
        text = array.cast(pa.string())
        milliseconds = _from_arrow_times(pc.strptime(text, time_format, "ms", error_is_null=True))
    elif is_text(array):
        milliseconds = _from_text(pc.ascii_trim_whitespace(array), time_format)
    else:
        milliseconds = _from_numbers(_to_numpy(array), time_format)
    readable = (milliseconds >= _YEAR_1_MS) & (milliseconds < _YEAR_10000_MS)
    whole = np.where(readable, milliseconds, 0).round().astype(np.int64)
    return pa.array(whole, SCHEMA.field("timestamp").type, mask=~readable)


def settle_time_format(sample: pa.Array) -> str | None:
    """The format that a column's values show it to have. Raises if they fit two."""
    if not is_text(sample) and not is_number(sample):
        return None
    sample = sample.drop_null()
    numbers = _to_numpy(sample)
    if np.isfinite(numbers).any():
        low, high = np.nanquantile(numbers, [0.1, 0.9], method="nearest")
        for first, last, meaning, setting in (
            (*_SPREADSHEET_DAYS, "a spreadsheet's count of days", "spreadsheet"),
            (19_000_101, 21_001_231, "a date", "%Y%m%d"),
            (19_000_101e6, 21_001_232e6, "a date and time", "%Y%m%d%H%M%S"),
        ):
            # A spreadsheet reaches us as text; small numbers of a numeric type are counters.
            if first <= low and high <= last and (is_text(sample) or setting != "spreadsheet"):
                raise DriftrecError(
                    f"The time {low:.15g} could be {meaning} or a time since 1970. "
                    f"Add --set columns.time_format={setting} (or =seconds, or =milliseconds)."
                )
    if not is_text(sample) or np.isfinite(numbers).all():
        return None
    dates = sample.filter(pc.match_substring_regex(sample, r"^\d\d?[-/]\d\d?[-/]\d{4}"))
    day, month = (to_timestamps(dates, order) for order in _ORDERED_DATES)
    if day.null_count == len(dates) == month.null_count:
        return None
    if day.null_count == month.null_count:
        raise DriftrecError(
            f"The date {dates[0].as_py()!r} could have the day or the month first. "
            "Add --set columns.time_format=day-first or =month-first."
        )
    return "day-first" if day.null_count < month.null_count else "month-first"


def holds_times(sample: pa.Array, time_format: str | None = None) -> bool:
    """Whether most of a column's values are plainly times: dates, or numbers for 1990 to 2040."""
    if pa.types.is_timestamp(sample.type) or pa.types.is_date(sample.type):
        return most(sample.is_valid())
    if not is_text(sample) and not is_number(sample):
        return False
    text = sample.cast(pa.string())
    if time_format and "%" in time_format:
        return most(to_timestamps(text, time_format).is_valid())
    if most(pc.match_substring_regex(text, _PLAIN_DATE, ignore_case=True)):
        return True
    milliseconds = _from_numbers(_to_numpy(sample), None)
    return most(pa.array((milliseconds >= _YEAR_1990_MS) & (milliseconds < _YEAR_2040_MS)))


def holds_spreadsheet_days(sample: pa.Array) -> bool:
    """Whether most of a column's values could be days since 1900, saved as text."""
    if not is_text(sample):
        return False
    first, last = _SPREADSHEET_DAYS
    numbers = _to_numpy(sample)
    return most(pa.array((numbers >= first) & (numbers <= last)))


def _to_numpy(values: pa.Array) -> Floats:
    return to_floats(values).to_numpy(zero_copy_only=False)


def _from_arrow_times(times: pa.Array) -> Floats:
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("ms"))
    if times.type.unit in ("us", "ns"):
        times = pc.floor_temporal(times.cast(pa.timestamp(times.type.unit)), unit="millisecond")
    return _to_numpy(times.cast(pa.timestamp("ms"), safe=False).cast(pa.int64()))


def _from_numbers(numbers: Floats, time_format: str | None) -> Floats:
    numbers = np.where(np.abs(numbers) < 1e20, numbers, np.nan)
    if time_format == "spreadsheet":
        # A fraction of a day is rarely saved with enough digits to give milliseconds.
        return ((numbers - _SPREADSHEET_DAYS_TO_1970) * 86_400).round() * 1e3
    if time_format in ("seconds", "milliseconds"):
        return numbers * (1e3 if time_format == "seconds" else 1)
    size = np.abs(numbers)
    return numbers * np.select([size < 1e11, size < 1e14, size < 1e17], [1e3, 1, 1e-3], 1e-6)


def _from_text(text: pa.Array, time_format: str | None) -> Floats:
    # Arrow reads a column of clean ISO text ten times as fast as the patterns do.
    for iso in (pa.timestamp("us", "UTC"), pa.timestamp("us")):
        with suppress(pa.ArrowInvalid):
            text[:1].cast(iso)
            return _from_arrow_times(text.cast(iso))
    milliseconds = _from_numbers(_to_numpy(text), time_format)
    ordered = [_ORDERED_DATES[time_format]] if time_format in _ORDERED_DATES else []
    for date in [*_DATES[:-1], *(ordered or _DATES[-1:])]:
        unread = np.isnan(milliseconds)
        if not unread.any():
            break
        parts = pc.extract_regex(pc.ascii_lower(text.filter(unread)), f"^{date}{_CLOCK}$")
        milliseconds[unread] = _from_parts(parts)
    return milliseconds


def _from_parts(parts: pa.StructArray) -> Floats:
    def number(name: str) -> Floats:
        digits = pc.struct_field(parts, name)
        if name == "month":
            by_name = pc.add(pc.index_in(digits, pa.array(_MONTHS)), 1)
            digits = pc.coalesce(by_name.cast(pa.string()), digits)
        return np.nan_to_num(_to_numpy(keep(digits, pc.not_equal(digits, ""))), posinf=0)

    def has(name: str, text: str) -> npt.NDArray[np.bool_]:
        return pc.equal(parts.field(name), text).fill_null(False).to_numpy(zero_copy_only=False)

    year, month, day, hour, minute, second = map(
        number, ("year", "month", "day", "hour", "minute", "second")
    )
    months = ((year - 1970) * 12 + month - 1).astype(np.int64).astype("datetime64[M]")
    days = months + (day - 1).astype(np.int64).astype("timedelta64[D]")
    exists = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    exists &= (hour < 24) & (minute < 60) & (second < 61)
    hour = np.select([has("half", "am"), has("half", "pm")], [hour % 12, hour % 12 + 12], hour)
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(has("sign", "-"), -1, 1)
    clock = ((hour * 60 + minute - zone) * 60 + second) * 1e3
    return np.where(exists, days.astype(np.int64) * _DAY_MS + clock, np.nan)
