"""The further columns of a catalogue file."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftrec.errors import DriftrecError
from driftrec.events.details import Details, read_details
from driftrec.files import items as reading
from driftrec.files.items import read_items, write_items

ROWS = [
    {"item": "a", "price": 4.5, "region": ["DE", "UK"], "sale": True, "code": "007"},
    {"item": "b", "price": 1200.0, "region": ["FR"], "sale": False, "code": None},
]
EXPECTED = [{name: row[name] for name in list(row)[1:]} for row in ROWS]
HEADER = "item;price;region;sale;code\n"


def attributes_in(items):
    return [read_details(text).attributes for text in items.events["user"].to_pylist()]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        if isinstance(content, str):
            (tmp_path / "items").write_text(content)
        else:
            pq.write_table(content, tmp_path / "items")
        return read_items(tmp_path / "items", **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "a;4.5;DE|UK;true;007\nb;1,200.00;FR|;false;\n",
        HEADER + 'a;4,50;DE | UK;TRUE;007\nb;1.200,00;["FR"];False;NULL\n',
        "\n\n \n".join(map(json.dumps, ROWS)),
        "\n".join(
            json.dumps({"item": i, "attributes": e}) for i, e in zip("ab", EXPECTED, strict=True)
        ),
        pa.Table.from_pylist(ROWS),
    ],
    ids=["points", "commas", "json lines", "nested", "parquet"],
)
def test_every_format_gives_the_same_attributes(read, content):
    assert repr(attributes_in(read(content))) == repr(EXPECTED)


def test_what_is_written_is_read(tmp_path):
    write_items(
        {row["item"]: Details(None, None, e) for row, e in zip(ROWS, EXPECTED, strict=True)},
        tmp_path / "items",
    )
    assert attributes_in(read_items(tmp_path / "items")) == EXPECTED


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        ("1 2 3 ask", [1, 2, 3, "ask"], "stay text: 1, such as 'ask'"),
        ("38|40 42", [[38, 40], 42], "(numbers)"),
        ("NA EU None NULL", ["NA", "EU", "None", None], "(text)"),
        ("NA 2 None NA", [None, 2, None, None], "(numbers)"),
        ("42 S M", ["42", "S", "M"], "(text)"),
        ("10115 20095 80331 01067", ["10115", "20095", "80331", "01067"], "(text)"),
        ("1 12345678901234567890", ["1", "12345678901234567890"], "(text)"),
        ("2026-01-31 30.01.2026", ["2026-01-31", "2026-01-30"], "(dates)"),
        ("1/31/2026 2/1/2026", ["2026-01-31", "2026-02-01"], "(dates)"),
        ("1/2/2026 2/1/2026", ["1/2/2026", "2/1/2026"], "the day or the month"),
        ("0761234567 0771234567", ["0761234567", "0771234567"], "(text)"),
        ("$4.50 $12", ["$4.50", "$12"], "cannot be compared as numbers"),
        ("1,234 5", ["1,234", "5"], "columns.decimal"),
        ("[sic] [a|b]", ["[sic]", ["[a", "b]"]], "Attributes: a"),
    ],
)
def test_the_whole_column_decides_whether_it_holds_numbers(read, cells, values, note):
    items = read("item;a\n" + "".join(f"{n};{cell}\n" for n, cell in enumerate(cells.split())))
    assert [each["a"] for each in attributes_in(items)] == values
    assert note in " ".join(items.notes)


def test_the_decimal_mark_is_given_or_shown_by_another_column(read):
    assert attributes_in(read("item;a;b\nx;1.500;4,5\n")) == [{"a": 1500, "b": 4.5}]
    assert attributes_in(read("item;a\nx;1,234\n", decimal="point")) == [{"a": 1234}]


def test_a_key_that_a_line_lacks_is_left_alone_and_a_late_one_is_read(read):
    lines = [{"item": n, "title": "T"} for n in range(1001)] + [{"item": "z", "stock": "0"}]
    found = attributes_in(read("{broken\n" + "\n".join(map(json.dumps, lines))))
    assert found == [None] * 1001 + [{"stock": "0"}]


def test_a_value_past_the_limits_does_not_cost_the_item(read):
    items = read(f"item,title,blurb,blurb\na,Mug,{'x|' * 600},1\nb,Lamp,short,2\n")
    assert attributes_in(items) == [None, {"blurb": "short"}]
    assert items.notes[2:] == [
        "  Columns that cannot be attributes: blurb.",
        "  Values left out: 1, of blurb. In the first, text is over 1024 bytes.",
    ]


def test_parquet_has_types_of_its_own(read):
    columns = {
        "item": ["a"],
        "weight": pa.array([0.1], pa.float32()),
        "price": [Decimal("4.50")],
        "since": [date(2026, 1, 31)],
        "seen": pa.array([datetime(2026, 1, 31, 9, tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo")),
        "brand": pa.array(["x"]).dictionary_encode(),
        "nothing": pa.nulls(1),
        "photo": [b"\xff\xd8"],
        "box": [{"height": 1}],
    }
    items = read(pa.table(columns))
    dates = {"since": "2026-01-31", "seen": "2026-01-31T09:00:00"}
    assert attributes_in(items) == [
        {"weight": 0.1, "price": 4.5, "brand": "x", "nothing": None} | dates
    ]
    assert "cannot be attributes: photo, box" in items.notes[-1]


def test_a_file_that_would_fill_the_memory_is_refused(read, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    with pytest.raises(DriftrecError, match="Split it"):
        read("item,brand\n" + "".join(f"{n},x\n" for n in range(100)))
