import math
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from driftrec import Recommender
from driftrec.errors import DriftrecError
from driftrec.events.batch import SCHEMA, Kind, make_batch
from driftrec.events.columns import Columns
from driftrec.events.frames import to_batch
from driftrec.events.times import to_timestamps

DATA = {"userId": [7, 8], "Movie": ["007", "b"], "rating": [4, 3.5], "ts": [2000, 1000]}
BATCH = make_batch(["7", "8"], ["007", "b"], [4.0, 3.5], [2_000_000, 1_000_000])
NOON_MS = 1_706_702_400_000  # 2024-01-31 12:00 UTC


def milliseconds(array):
    return to_timestamps(array).cast(pa.int64()).to_pylist()


@pytest.mark.parametrize(
    "data",
    [
        DATA,
        {name: np.array(values) for name, values in DATA.items()},
        pd.DataFrame(DATA, index=[5, 3]),
        pd.DataFrame(DATA).astype("category"),
        pd.DataFrame(DATA).convert_dtypes(),
        pd.DataFrame({**DATA, "ts": pd.to_datetime(DATA["ts"], unit="s")}),
        pa.record_batch(DATA),
        pa.concat_tables([pa.table(DATA)[:1], pa.table(DATA)[1:]]),
        {**DATA, "Movie": pa.array(DATA["Movie"], pa.string_view()), "rating": ["4", "3,5"]},
    ],
)
def test_every_kind_of_frame_gives_the_same_batch_in_the_given_order(data):
    assert to_batch(data).equals(BATCH)


@pytest.mark.parametrize("convert", [list, pd.Series, pa.array, lambda ids: [ids[0], str(ids[1])]])
def test_a_uuid_is_its_usual_text(convert):
    ids = [UUID(int=7), UUID(int=2**127)]
    batch = to_batch({"user": convert(ids), "item": [ids[1], None]})
    assert batch["user"].to_pylist() == list(map(str, ids))
    assert batch["item"].to_pylist() == [str(ids[1]), None]


def test_a_learned_uuid_can_be_asked_about():
    user, item = UUID(int=1), UUID(int=2)
    with Recommender({"task": "ranking"}) as model:
        model.learn(user, item)
        assert model.item(item).item == str(item)


def test_an_unused_column_may_hold_anything():
    odd = {"a": [object(), {1: 2}], "b": [[1], [2]], "c": b"xy", "d": 5, "e": {3}, "f": [1j, 2j]}
    assert to_batch(DATA | odd | {"type": [[1], [2]]}).equals(BATCH)


def test_a_batch_keeps_its_kinds():
    batch = make_batch(["a"], [None], [None], kinds=[Kind.ERASE])
    assert to_batch(pa.table(batch)).equals(batch)


def test_a_number_is_a_position_even_where_it_is_also_a_name():
    batch = to_batch(pd.DataFrame([["u", "i"]]), Columns(user=1, item=2))
    assert batch.equals(make_batch(["u"], ["i"], [None]))


def test_bad_values_keep_their_rows():
    frame = pd.DataFrame(
        {
            "user": [12_345_678_901_234, None, 3],
            "item": [7, "x7", None],
            "rating": ["good", None, 2],
            "time": ["never", None, 5],
        }
    )
    batch = to_batch(frame).to_pydict()
    assert batch["user"] == ["12345678901234", None, "3"]
    assert batch["item"] == ["7", "x7", None]
    assert math.isnan(batch["rating"][0])
    assert batch["rating"][1:] == [None, 2]
    assert [time is None for time in batch["timestamp"]] == [True, True, False]


def test_no_rows_give_an_empty_batch():
    batch = to_batch({name: [] for name in DATA})
    assert (len(batch), batch.schema) == (0, SCHEMA)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1, 2], "not list"),
        ({"user": [1]}, "no item column"),
        ({"user": [1], "item": [1, 2]}, "differ in length"),
        ({"user": "ann", "item": "mug"}, "must be a list"),
        ({"user": 1, "item": 2}, "must be a list"),
        ({"user": [[1]], "item": [2]}, "must be a list"),
        ({"user": [1], "item": [2], "date": [20240131]}, "time_format=%Y%m%d"),
    ],
)
def test_unusable_data_is_explained(data, message):
    with pytest.raises(DriftrecError, match=message):
        to_batch(data)


@pytest.mark.parametrize("setting", [{"usr": "a"}, {"time_format": "iso"}, {"encoding": "morse"}])
def test_wrong_settings_are_refused(setting):
    with pytest.raises(ValidationError):
        Columns(**setting)


TIMES = {
    "1706702400": NOON_MS,
    "+1706702400.25": NOON_MS + 250,
    " 1706702400000 ": NOON_MS,
    "1706702400000000": NOON_MS,
    "1706702400000000000": NOON_MS,
    "-1": -1000,
    "2024-01-31T12:00:00Z": NOON_MS,
    "2024-01-31 12": NOON_MS,
    "2024-01-31T07:00-05": NOON_MS,
    "2024-01-31T17:30:00.123999+0530": NOON_MS + 123,
    "2024-01-31 12:00:00.123456789 UTC": NOON_MS + 123,
    "1969-12-31T23:59:59.9995": -1,
    "2024/1/31 12:00 PM": NOON_MS,
    "31-Jan-2024 12:00": NOON_MS,
    "2024-02-30": None,
    "2024-13-01": None,
    "2024-01-31T25:00": None,
    "31 Foo 2024": None,
    "01/02/2024": None,
    "1e300": None,
    "nan": None,
    "": None,
    None: None,
}


def test_a_time_is_read_the_same_alone_and_among_others():
    assert milliseconds(pa.array(list(TIMES))) == list(TIMES.values())
    assert {text: milliseconds(pa.array([text], pa.string()))[0] for text in TIMES} == TIMES


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([NOON_MS // 1000, NOON_MS, None]), [NOON_MS, NOON_MS, None]),
        (pa.array([0.5, math.inf, math.nan]), [500, None, None]),
        (pa.array([NOON_MS * 10**6 + 999_999], pa.timestamp("ns", "Asia/Tokyo")), [NOON_MS]),
        (pa.array([date(1970, 1, 2)]), [86_400_000]),
        (pa.array([True]), [None]),
        (pa.array([timedelta(1)]), [None]),
        (pa.nulls(1), [None]),
        (pa.array([], pa.string()), []),
    ],
)
def test_times_of_other_types(array, expected):
    assert milliseconds(array) == expected


@settings(deadline=None)
@given(st.datetimes(datetime(1000, 1, 1), datetime(9000, 1, 1)), st.integers(-720, 840))
def test_iso_text_agrees_with_python(moment, zone_minutes):
    moment = moment.replace(tzinfo=timezone(timedelta(minutes=zone_minutes)))
    expected = (moment - datetime(1970, 1, 1, tzinfo=UTC)) // timedelta(milliseconds=1)
    assert milliseconds(pa.array([moment.isoformat()])) == [expected]
    assert milliseconds(pa.array([moment.isoformat(), "?"])) == [expected, None]


@pytest.mark.parametrize(
    ("module", "heavy"), [("frames", {"duckdb", "pandas"}), ("columns", {"pyarrow", "numpy"})]
)
def test_imports_stay_light(module, heavy):
    code = f"import sys, driftrec.events.{module}; print(*sys.modules)"
    assert not heavy & set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
