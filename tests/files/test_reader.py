import bz2
import gzip
import io
import json
import lzma
import tempfile
import zipfile
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.errors import DriftrecError
from driftrec.events.batch import MAX_ID_BYTES, SCHEMA
from driftrec.events.columns import Columns
from driftrec.files.database import BATCH_ROWS
from driftrec.files.reader import EventFile
from tests.support.files import events_of

HEADER = "user,item,rating,timestamp\n"
ROWS = "007,b,3.5,1706659200\n7,a,4,1706486400\n8,a,-1,1706659200\n"
CLEAN = HEADER + ROWS
JAN_29 = datetime(2024, 1, 29, tzinfo=UTC)
JAN_31 = datetime(2024, 1, 31, tzinfo=UTC)
EVENTS = [("7", "a", 4.0, JAN_29), ("007", "b", 3.5, JAN_31), ("8", "a", -1.0, JAN_31)]


def dated(earlier, later, separator=","):
    text = CLEAN.replace(",", separator)
    return text.replace("1706486400", earlier).replace("1706659200", later)


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


SAME_EVENTS = {
    "clean": CLEAN,
    "no header": ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "colons": ROWS.replace(",", "::"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": ROWS.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, no header": ROWS.replace(",", ";").replace(".", ","),
    "quoted decimal comma": CLEAN.replace("3.5", '"3,5"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "bom, no header": "\ufeff" + ROWS,
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "title rows": 'Our ratings,,,\n\nDate,2024-02-01\n"A note on\ntwo lines"\n' + CLEAN,
    "title, no header": "Our ratings\n" + ROWS,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "padded": CLEAN.replace(",", " , "),
    "trailing separator": HEADER + ROWS.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + ROWS,
    "all quoted": "".join('"' + row.replace(",", '";"') + '"\n' for row in CLEAN.split()),
    "usual names": "User-ID,MOVIE_ID,Score,Rated At\n" + ROWS,
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "milliseconds": dated("1706486400000", "1706659200000"),
    "iso": dated("2024-01-29", "2024-01-31T05:30:00+05:30"),
    "day first": dated("29/01/2024", "31/01/2024"),
    "month first": dated("1/29/2024 12:00 AM", "1/31/2024 12:00 AM"),
    "dots": dated("29.01.2024", "31.01.2024 00:00"),
    "month names": dated("29 Jan 2024", "January 31, 2024", ";"),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstandard": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "time under any name": CLEAN.replace("timestamp", "Zeitpunkt"),
    "date under any name": dated("29 Jan 2024", "31 Jan 2024").replace("timestamp", "t_dat"),
    "a list in the last column": "user,item,rating,ts,features\n" + ROWS.replace("\n", ",1,2,3\n"),
    "a review, no header": ROWS.replace("\n", ",Very good\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": zipped({"ml/ratings.csv": CLEAN, "ml/tags.csv": "x", "__MACOSX/._ratings.csv": "x"}),
    "json lines": "\ufeff"
    + "\r\n\r\n".join(
        json.dumps(event)
        for event in [
            {"user": "007", "item": "b", "rating": 3.5, "timestamp": 1706659200},
            {"item": "a", "user": 7, "rating": "4", "timestamp": "2024-01-29"},
            {"user": 8.0, "item": "a", "rating": -1, "timestamp": 1706659200000, "more": [1]},
        ]
    ),
}


@pytest.mark.parametrize("content", SAME_EVENTS.values(), ids=SAME_EVENTS)
def test_every_way_of_saving_gives_the_same_events(read, content):
    file = read(content)
    assert events_of(file) == EVENTS
    assert (file.total, file.rejected) == (3, 0)


def test_parquet_numbers_are_ids_and_bad_rows_are_numbered(tmp_path):
    times = pa.array([JAN_31, JAN_29, JAN_29], pa.timestamp("ns", "Asia/Tokyo"))
    table = pa.table({"ts": times, "item": [1.0, 2.0, None], "USER": [7, 8, 9], "stars": [1, 2, 3]})
    pq.write_table(table, tmp_path / "events")
    file = EventFile(tmp_path / "events")
    assert events_of(file) == [("8", "2", 2.0, JAN_29), ("7", "1", 1.0, JAN_31)]
    assert "row 3: no item" in file.notes[-1]


@pytest.mark.parametrize(
    ("content", "hint", "setting"),
    [
        ("kunde,item,rating,timestamp\n" + ROWS, "columns.user=", {"user": "KUNDE"}),
        (
            "a,b,c,d\n" + ROWS,
            "columns.user=",
            {"user": 1, "item": "2", "rating": "c", "timestamp": 4},
        ),
        ("user,item,rating,RATING\n" + ROWS, "columns.rating=", {"rating": 3, "timestamp": 4}),
        (dated("45320", "45322"), "time_format=spreadsheet", {"time_format": "spreadsheet"}),
        (
            dated("45320", "45322").replace("timestamp", "ordered_on"),
            "time_format=spreadsheet",
            {"time_format": "spreadsheet"},
        ),
        (dated("20240129", "20240131"), "time_format=%Y%m%d", {"time_format": "%Y%m%d"}),
        (dated("29/01/24", "31/01/24"), "time_format=%d/%m/%y", {"time_format": "%d/%m/%y"}),
        (CLEAN.encode("utf-16"), "columns.encoding=", {"encoding": "utf-16"}),
        ("us\xe9r".encode("latin-1") + b"\n" + CLEAN.encode(), "UTF-8", {"encoding": "latin-1"}),
    ],
)
def test_the_message_names_the_setting_that_settles_it(read, content, hint, setting):
    with pytest.raises(DriftrecError, match=hint):
        read(content)
    assert events_of(read(content, **setting)) == EVENTS


def test_dates_that_fit_both_orders_are_not_guessed(read):
    content = "user,item,date\na,x,01/02/2024\nb,x,02/01/2024\n"
    with pytest.raises(DriftrecError, match=r"01/02/2024.*time_format=day-first"):
        read(content)
    assert events_of(read(content, time_format="day-first"))[0][0] == "b"
    assert events_of(read(content, time_format="month-first"))[0][0] == "a"


def test_a_comma_before_three_digits_needs_evidence(read):
    content = "user;item;rating\na;x;1,234\n"
    with pytest.raises(DriftrecError, match=r"columns\.decimal=comma"):
        read(content)
    assert events_of(read(content, decimal="point"))[0][2] == 1234
    assert events_of(read(content + "b;x;2.5\n"))[0][2] == 1234
    assert [e[2] for e in events_of(read(content + "b;x;1.002,5\nc;x;2 000\n"))] == [
        1.234,
        1002.5,
        2000,
    ]


def test_notes_say_which_column_was_taken(read):
    file = read("title,note,movieId,userId,when\nHeat,4,1,2,yesterday\n")
    assert events_of(file) == [("2", "1", None, None)]
    assert "user = 'userId', item = 'movieId', rating = none, timestamp = none" in file.notes[0]
    assert "'note', 'when'" in file.notes[1]


def test_a_column_can_be_left_out(read):
    expected = [("007", "b", None, None), ("7", "a", None, None), ("8", "a", None, None)]
    assert events_of(read(CLEAN, rating="none", timestamp="none")) == expected
    assert events_of(read(ROWS, rating="none", timestamp="none")) == expected


def test_the_layout_can_be_given(read):
    assert events_of(read("a;b|c\n", separator="|")) == [("a;b", "c", None, None)]
    assert read("user,item\nann,mug\n", header=False).total == 2
    assert read("who,what\nann,mug\n", header=True, user=1, item=2).total == 1


def test_a_third_column_of_times_is_not_taken_for_ratings(read):
    assert events_of(read("1,2,1706486400\n")) == [("1", "2", None, JAN_29)]


def test_an_empty_rating_is_an_unrated_event(read):
    file = read(CLEAN.replace("3.5", ""))
    assert events_of(file)[1] == ("007", "b", None, JAN_31)
    assert "unrated events: 1" in file.notes[-1]


def test_an_empty_time_column_keeps_the_order_of_the_file(read):
    assert [event[0] for event in events_of(read(dated("", "")))] == ["007", "7", "8"]


def test_bare_quotes_in_a_tab_file_are_part_of_the_id(read):
    assert events_of(read('1\t"Weird Al" Yankovic\t3\n2\t"Heroes\t4\n'))[1][1] == '"Heroes'


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (",a,1,5", "no user"),
        ("1, ,1,5", "no item"),
        ("1," + "é" * (MAX_ID_BYTES // 2 + 1) + ",1,5", "item id over"),
        ("x" * 200_000 + ",a,1,5", "user id over"),
        ("1,a,good,5", "unreadable rating"),
        ("1,a,inf,5", "unreadable rating"),
        ("1,a,1e999,5", "unreadable rating"),
        ("1,a,1,2024-02-30", "unreadable time"),
        ("1,a,1,", "unreadable time"),
        ("1,a,1", "fewer than 4 fields"),
        ("1,a,1,5,5", "more than 4 fields"),
        (HEADER.strip(), "unreadable rating"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_row_is_counted_and_shown_by_line(read, row, reason):
    file = read(f"Title\n{HEADER}\n{row}\n{ROWS}")
    assert events_of(file) == EVENTS
    assert (file.total, file.rejected) == (3, 1)
    assert f"line 4: {reason}" in file.notes[-1]
    assert len(file.notes[-1]) < 200


@settings(max_examples=30, deadline=None)
@given(
    lines=st.lists(st.sampled_from(["", " ", ",,", "1,2,3", "1,2,3", "1,2"]), max_size=8),
    separator=st.sampled_from([",", "\t", "::", " "]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_line_numbers_survive_empty_lines(lines, separator, line_end):
    lines = ["", "user,item,rating", "1,2,3", *lines, "1,2,bad"]
    with tempfile.NamedTemporaryFile(buffering=0) as saved:
        saved.write(line_end.join(lines).replace(",", separator).encode())
        file = EventFile(saved.name, Columns(most_rejected=1))
    bad = [number for number, line in enumerate(lines, 1) if line in ("1,2", "1,2,bad")]
    assert (file.total, file.rejected) == (lines.count("1,2,3"), len(bad))
    shown = [int(note.split()[1].rstrip(":")) for note in file.notes if note.startswith("  line")]
    assert shown == bad[:5]


def test_line_numbers_count_the_lines_inside_quotes(read):
    file = read('user,item,rating,review\n1,a,3,"Good.\n\nVery good."\n2,a,bad,\n')
    assert (file.total, file.rejected) == (1, 1)
    assert "several lines from line 2" in file.notes[-3]
    assert "line 5: unreadable rating" in file.notes[-1]


def test_bad_json_lines_are_counted(read):
    file = read(
        '# events\n{"user": 1, "item": "7.0"}\n\n{"user": 1, "it\n{"user": 1}\n[1]\n',
        most_rejected=1,
    )
    assert events_of(file) == [("1", "7.0", None, None)]
    assert file.rejected == 4
    assert "line 4: not valid JSON" in file.notes[-3]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        ("one\ntwo\n", "columns.separator"),
        (CLEAN + '1,"open,3,5\n' + ROWS, "item on line 5 opens a quote"),
        ('[\n{"user": 1, "item": 2}]', "JSON array"),
        ('{\n"user": 1\n}', "not JSON Lines"),
        (b"PAR1 and no more", "cannot be read"),
        ((CLEAN + ROWS * 5000).encode() + b"1,\xe9,3,5\n", "not UTF-8"),
        (gzip.compress(CLEAN.encode())[:-10], "cannot be unpacked"),
        (zipped({"ratings.csv": CLEAN})[:-30], "cannot be unpacked"),
        (zipped({"a.csv": CLEAN, "b.csv": CLEAN}), "a.csv, b.csv"),
        (bz2.compress(CLEAN.encode())[:-10], "cannot be unpacked"),
        (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-10], "cannot be unpacked"),
        (gzip.compress(b"a.csv".ljust(257, b"\0") + b"ustar"), "tar archive"),
        (zipped({"xl/workbook.xml": ""}), "Save the sheet as CSV"),
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else value[:20],  # archives hold the time
)
def test_an_unreadable_file_gives_one_short_line(read, content, message):
    with pytest.raises(DriftrecError, match=message) as raised:
        read(content)
    assert "events.csv" in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_missing_file_lists_the_movielens_names(tmp_path):
    with pytest.raises(DriftrecError, match=r"No such file.*ml-1m"):
        EventFile(tmp_path / "absent.csv")


@pytest.mark.parametrize("name", ["it's.csv", "*.csv", "[a].csv", "?.csv", "a\\b.csv", "é x.GZ"])
def test_a_file_name_is_only_text(read, name):
    read("9,9,9\n", name="a.csv")
    assert events_of(read(CLEAN, name=name)) == EVENTS


@pytest.mark.parametrize("name", ["it's", 'a"b', "*", "$.a/b~", "a; --"])
def test_a_column_name_is_only_text(read, name):
    parquet = io.BytesIO()
    pq.write_table(pa.table({name: ["u"], "item": ["i"]}), parquet)
    for content in (json.dumps({name: "u", "item": "i"}), parquet.getvalue(), f"{name},item\nu,i"):
        assert events_of(read(content, user=name)) == [("u", "i", None, None)]


@pytest.mark.parametrize("timed", [True, False])
def test_many_batches_keep_ties_in_file_order_each_time(read, timed):
    times = np.random.default_rng(0).integers(0, 50, 3 * BATCH_ROWS)
    rows = "".join(f"{row},a,1,{time}\n" for row, time in enumerate(times))
    file = read(HEADER + rows + "last,a,bad,1\n", timestamp=None if timed else "none")
    expected = np.argsort(times, kind="stable") if timed else np.arange(len(times))
    for first, second in zip(file, file, strict=True):
        assert first.equals(second)
        assert first.schema == SCHEMA
        assert len(first) <= BATCH_ROWS
    assert np.array_equal(pa.Table.from_batches(file)["user"].cast(pa.int64()), expected)
    assert f"line {len(times) + 2}:" in file.notes[-1]


def test_temporary_files_go_with_the_object(read, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert events_of(read(gzip.compress(CLEAN.encode()))) == EVENTS
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("source", "total", "first"),
    [
        ("ml-100k", 100_000, ("259", "255", 4.0)),
        ("ml-1m/ratings.dat.gz", 1_000_209, ("6040", "858", 4.0)),
        ("ml-latest-small.zip", 100_004, ("383", "21", 3.0)),
        ("movietweetings/ratings.dat", 100_000, ("12620", "2171847", 6.0)),
        ("jester/ratings.csv.gz", 363_209, ("u7452", "j1", -1.6)),
        (
            "layouts/amazon-beauty-header-trailing-comma.csv",
            499,
            ("A2C55XULIQ3F8I", "5357955867", 4),
        ),
        ("layouts/amazon2018-item-first.csv", 500, ("A1Y4463V55P6B", "B00005N7OD", 5.0)),
        ("layouts/book-crossing-quoted.csv", 500, ("43842", "0739432540", 0.0)),
        ("layouts/goodbooks-ratings-sample.csv", 99, ("1", "258", 5.0)),
        ("layouts/recbole-ml-100k.inter", 499, ("259", "255", 4.0)),
        ("layouts/steam-play-hours.csv", 499, ("151603712", "The Elder Scrolls V Skyrim", 273.0)),
    ],
)
def test_real_data(data_dir, source, total, first):
    file = EventFile(data_dir / source)
    assert (file.total, file.rejected) == (total, 0)
    assert events_of([next(iter(file))[:1]])[0][:3] == first
