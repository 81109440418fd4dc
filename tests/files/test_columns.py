"""Which column is taken for what, and when reading stops to ask."""

import io
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftrec import Recommender, evaluate
from driftrec.errors import DriftrecError
from driftrec.events.columns import Columns
from driftrec.events.frames import to_batch
from driftrec.events.meaning import Meanings
from tests.support.files import column, events_of


def lines(template, count=12, header=None):
    rows = (
        template.format(
            n=n,
            user=500 + n % 5,
            item=40 + n * 7 % 23,
            stars=1 + n % 5,
            date=f"2020-03-{28 - n:02}",
            epoch=1_600_000_000 - n,
        )
        for n in range(count)
    )
    return "\n".join([header, *rows] if header else rows) + "\n"


NOT_PLAIN = {
    "time second": lines("{user},{date}T10:00:00Z,2145{item}502,0"),
    "time first": lines("{epoch},{user},{stars}"),
    "check-ins": lines("{user}\t{date}\t30.23{n}\t-97.79{n}\t{item}"),
    "stars second": "7:\n" + lines("{user},{stars},{date}"),
    "stars before the item": lines("{user},{stars},{item}"),
    "half stars second": lines("{user},3.5,{date}"),
    "row numbers": lines("{n},{user},{item},{stars},{epoch}"),
    "row numbers, no rating": lines("{n},{user},{item}"),
    "pandas with index": lines("{n},{user},{stars}", header=",0,1"),
    "pandas without index": lines("{user},{item},{stars},{epoch}", header="0,1,2,3"),
    "pandas, three columns": lines("{user},{item},{stars}", header="0,1,2"),
    "category third": lines("{user},{item},25{item}77,pv,{epoch}"),
    "category, then stars": lines("{user} {item} {stars} {stars} {epoch}"),
    "a small fourth number": lines("{user},{item},{stars},{item}"),
    "two times": lines("{user},{item},{date},{epoch}"),
    "lists of items": "0 4 1\n1 7 5 8 6\n2 9 8\n3 2\n4 5 4 1\n5 1 2\n",
    "matrix": lines("{user},{stars},{stars}", header="user,31,32"),
    "matrix, empty corner": lines("{user},{stars},,{stars}", header=",31,32,33"),
    "matrix, no header": lines("{stars},{stars},{stars},{stars},{stars}"),
    "row names, as R writes": "user,item,rating\n1,7,31,4\n2,7,32,5\n3,8,31,1\n",
    "unquoted decimal commas": lines("{user},{item},{stars},5", header="user,item,rating"),
    "half of the rows bad": lines("{user},{item},4\n{user},{item},good", header="user,item,rating"),
}


@pytest.mark.parametrize("content", NOT_PLAIN.values(), ids=NOT_PLAIN)
def test_a_layout_that_is_not_plain_stops_with_the_first_row_and_the_settings(read, content):
    with pytest.raises(DriftrecError, match=r"--set columns\.") as raised:
        read(content)
    assert "The first row" in str(raised.value)


@pytest.mark.parametrize(
    ("name", "settings", "first"),
    [
        ("time second", {"user": 1, "item": 3}, ("501", "214548502", None)),
        ("row numbers", {"user": 2, "item": 3, "rating": 4}, ("501", "48", 2)),
        ("pandas with index", {"user": 2, "item": 3}, ("500", "1", None)),
        ("pandas, three columns", {"header": False}, ("0", "1", 2)),
        ("category third", {"rating": "none", "type": 4}, ("501", "48", None)),
        ("a small fourth number", {"timestamp": 4}, ("500", "40", 1)),
        ("a small fourth number", {"time_format": "seconds"}, ("500", "40", 1)),
        ("half of the rows bad", {"most_rejected": 1}, ("500", "40", 4)),
    ],
)
def test_the_named_settings_settle_it(read, name, settings, first):
    events = events_of(read(NOT_PLAIN[name], **settings))
    assert (len(events), events[0][:3]) == (13 if "header" in settings else 12, first)


def test_small_numbers_do_not_become_the_time(read):
    file = read(lines("{user},Game {item},play,{stars}.5,0"), rating="none")
    assert set(column(file, "timestamp")) == {None}
    assert "Not used: column 3, column 4, column 5" in file.notes[1]


def as_csv(data):
    return pd.DataFrame(data).to_csv(index=False)


def as_json_lines(data):
    return "\n".join(map(json.dumps, pa.table(data).to_pylist()))


def as_parquet(data):
    out = io.BytesIO()
    pq.write_table(pa.table(data), out)
    return out.getvalue()


@pytest.fixture(params=[as_csv, as_json_lines, as_parquet, None], ids=lambda f: f and f.__name__)
def take(request, read):
    """The batches that columns give in each format of file, and as a frame."""

    def take(data, types=None, **columns):
        if request.param:
            return read(request.param(data), types=types, **columns)
        return [to_batch(pd.DataFrame(data), Columns(**columns), Meanings(types or {}))]

    return take


IDS = {"user": ["a", "b", "c", "d"], "item": ["w", "x", "y", "z"]}
DATES = ["2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"]
EPOCHS = [1704067200 + 86_400 * day for day in range(4)]


def days(batches):
    return [time and time.day for time in column(batches, "timestamp")]


@pytest.mark.parametrize("times", [DATES, EPOCHS])
def test_a_column_of_times_is_the_time_whatever_its_name(take, times):
    others = {"order_id": EPOCHS, "price": [9, 20, 3, 4], "sent": [DATES[0], None, None, None]}
    assert days(take({**IDS, "when": times, **others})) == [1, 2, 3, 4]


@pytest.mark.parametrize("other", [{"shipped": EPOCHS}, {"time": [30, 12, 7, 95]}])
def test_several_columns_of_times_are_asked_about(take, other):
    data = {**IDS, "ordered": DATES, **other}
    with pytest.raises(DriftrecError, match=r"could be .*'ordered'.*columns\.timestamp="):
        take(data)
    assert days(take(data, timestamp="ordered")) == [1, 2, 3, 4]
    assert days(take(data, timestamp="none")) == [None] * 4


def test_a_usual_name_decides_between_columns_of_times(take):
    assert days(take({**IDS, "born": DATES[::-1], "timestamp": EPOCHS})) == [1, 2, 3, 4]


@pytest.mark.parametrize("marker", ["NA", "NULL", r"\N", None])
def test_the_session_stands_in_for_a_missing_user(take, marker):
    data = {**IDS, "user": [marker, "7", marker, "8"], "session_id": ["7", "5", "s9", "6"]}
    assert column(take(data), "user") == ["session:7", "7", "s9", "8"]


def test_null_markers_are_missing_values(read):
    content = "user,item,rating\nNA,a,1\n1,\\N,2\n2,b,NULL\n3,c,NaN\nNadia,Null,4\n"
    file = read(content)
    expected = [("2", "b", None), ("3", "c", None), ("Nadia", "Null", 4)]
    assert ([event[:3] for event in events_of(file)], file.rejected) == (expected, 2)
    assert column(read(content, missing="NULL,NaN"), "user") == ["NA", "1", "2", "3", "Nadia"]


def test_where_a_format_has_its_own_null_an_id_is_only_text(read):
    assert column(read('{"user": "NA", "item": "None", "rating": "NA"}'), "rating") == [None]


@pytest.mark.parametrize(
    ("ratings", "code"),
    [
        ([8, -1, 10, 7], -1),
        ([0, 0, 10, 7], 0),
        ([-9.5, 99, 3.25, 7], 99),
        ([-1, 1, 1, 0], None),
        ([-2, -1, 1, 2], None),
        ([0, 4, 4, 5], None),
    ],
)
def test_a_code_for_not_rated_gets_a_notice_and_a_setting(read, ratings, code):
    content = as_csv({**IDS, "rating": ratings})
    notices = [note.rpartition(" ")[2] for note in read(content).notes if "not rated" in note]
    assert notices == ([] if code is None else [f"columns.no_rating={code}"])
    expected = [None if rating == code else rating for rating in ratings]
    assert column(read(content, no_rating=code), "rating") == expected


@pytest.mark.parametrize(
    ("name", "values", "types", "taken"),
    [
        ("event", ["View", "addtocart", "scroll", "transaction"], None, True),
        ("Action", ["return"] * 4, None, True),
        ("type", ["look", "look", "take", "x"], {"take": "purchase"}, True),
        ("behavior_type", [1, 1, 4, 2], None, True),
        ("type", ["TV", "Movie", "OVA", "TV"], {"view": 1}, False),
        ("type", ["single", "return", "group", "return"], None, False),
        ("type", ["watch", "ring", "chain", "ring"], {"scroll": "ignore"}, False),
        ("Action", [0, 1, 1, 0], {"view": 1}, False),
    ],
)
def test_a_column_of_types_is_known_by_its_name_and_values(take, name, values, types, taken):
    expected = list(map(str, values)) if taken else [None] * 4
    assert column(take({**IDS, name: values}, types), "type") == expected


def test_the_column_of_types_can_be_named_or_left_out(take):
    data = {**IDS, "type": ["track"] * 4, "event": ["view"] * 4, "what": list("pqrs")}
    assert column(take(data), "type") == ["view"] * 4
    assert column(take(data, type="what"), "type") == list("pqrs")
    assert column(take(data, type="none"), "type") == [None] * 4


def test_a_row_needs_only_what_its_type_needs(read):
    content = "user,item,type\na,x,view\na,,login\n,,ping\na,,view\nb,,forget\n"
    file = read(content, types={"forget": "erase", "view": 1})
    assert column(file, "type") == ["view", "login", "ping", "forget"]
    assert (file.rejected, file.rated) == (1, 1)


def test_files_frames_and_arrays_share_the_mapping(tmp_path):
    data = {**IDS, "item": ["w", None, "y", "z"], "event": ["buy", "login", "scroll", "Look"]}
    settings = {"task": "ranking", "input.types": {"look": "view"}}
    (tmp_path / "log.csv").write_text(as_csv(data))
    reports = [evaluate(tmp_path / "log.csv", settings), evaluate(data, settings)]
    with Recommender(settings) as by_frame, Recommender(settings) as by_arrays:
        by_frame.learn(pd.DataFrame(data))
        by_arrays.learn(data["user"], data["item"], types=data["event"])
        for model in (by_frame, by_arrays):
            assert (model.status().events, model.status().rejected) == (2, 0)
    for report in reports:
        assert (report.events, report.rejected) == (2, 0)
        assert report.passed_over == {"login": 1, "scroll": 1}
