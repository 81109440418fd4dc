import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftrec import evaluate
from driftrec.errors import DriftrecError
from driftrec.evaluation import run
from driftrec.events.details import Details, read_details
from driftrec.files.items import read_items
from driftrec.settings import make_settings
from driftrec.sources import open_source
from tests.support.nesting import DEPTHS, nested_json

CLEAN = 'item,title,categories\n007,"Mug, blue",Kitchen|Gifts\n8,Lamp,\n'
DETAILS = {"007": Details("Mug, blue", ["Kitchen", "Gifts"]), "8": Details("Lamp")}
ROWS = [
    {"id": "007", "name": "Mug, blue", "category": ["Kitchen", "Gifts"]},
    {"id": "8", "name": "Lamp", "category": None},
]
SAME_ITEMS = {
    "clean": CLEAN.encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "other names": b"Genres;Product ID;Name\nKitchen | Gifts;007;Mug, blue\n;8;Lamp\n",
    "json lines": "\n".join(map(json.dumps, ROWS)).encode(),
    "repeated": (CLEAN + "8,Lamp,\n").replace("Lamp", "Old lamp", 1).encode(),
}


def details_of(events):
    texts = events["user"].to_pylist()
    return dict(zip(events["item"].to_pylist(), map(read_details, texts), strict=True))


@pytest.fixture
def events(tmp_path):
    path = tmp_path / "events.csv"
    path.write_text("user,item\nann,007\nbob,8\nann,8\n")
    return path


def opened(source, **options):
    return open_source(source, make_settings({}), **options)


@pytest.mark.parametrize("content", SAME_ITEMS.values(), ids=SAME_ITEMS)
def test_every_way_of_saving_gives_the_same_items(tmp_path, content):
    (tmp_path / "items").write_bytes(content)
    assert details_of(read_items(tmp_path / "items").events) == DETAILS


def test_parquet_may_hold_lists_of_categories(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "items")
    assert details_of(read_items(tmp_path / "items").events) == DETAILS


def test_bad_rows_and_details_past_the_limits_are_counted(tmp_path):
    (tmp_path / "items").write_text(f"{CLEAN},No id,\n9,Pen,a,b\n10,{'x' * 2000},\n")
    items = read_items(tmp_path / "items")
    assert details_of(items.events) == DETAILS
    assert "left out: 2" in items.notes[1]
    assert "In '10', the title is over" in items.notes[2]


def test_a_quote_that_swallows_rows_is_pointed_out(tmp_path):
    (tmp_path / "items").write_text(f'{CLEAN}9,"Pen,\n10,Rule 12",\n')
    assert "several lines from line 4" in read_items(tmp_path / "items").notes[-1]


def test_the_given_file_comes_first_then_items_then_the_movies_file(events):
    (movies := events.with_name("movies.dat")).write_text("8::Heat::Crime\n")
    assert details_of(opened(events).catalogue) == {"8": Details("Heat", ["Crime"])}
    events.with_name("items.csv").write_text(CLEAN)
    assert details_of(opened(events).catalogue) == DETAILS
    assert details_of(opened(events, items=movies).catalogue) == {"8": Details("Heat", ["Crime"])}
    assert not len(opened(events, items="none").catalogue)


@pytest.mark.parametrize("content", [b"", b"\xff\xfe\x00", b"item,\n8,4\n", b"8,Lamp\n"])
def test_an_unreadable_catalogue_stops_only_when_it_was_asked_for(events, content):
    (items := events.with_name("items.csv")).write_bytes(content)
    source = opened(events)
    assert (source.total, len(source.catalogue)) == (3, 0)
    assert "Not used as the catalogue" in source.notes[-1]
    with pytest.raises(DriftrecError, match=r"items\.csv"):
        opened(events, items=items)


@pytest.mark.parametrize("in_memory", [False, True])
def test_evaluate_describes_the_items_and_counts_them_nowhere(events, monkeypatch, in_memory):
    (items := events.with_name("range.csv")).write_text(CLEAN)
    loops = []
    make_report = run.make_report

    def keep_loop(loop, *arguments):
        loops.append(loop)
        return make_report(loop, *arguments)

    monkeypatch.setattr(run, "make_report", keep_loop)
    source = {"user": ["ann", "bob", "ann"], "item": ["007", "8", "8"]} if in_memory else events
    out = events.with_name("out.csv")
    report = evaluate(source, {"task": "ranking"}, items=items, predictions=out)
    assert len(loops[0].catalogue) == 2
    assert (report.events, report.rejected) == (3, 0)
    assert len(out.read_text().splitlines()) == 4
    with pytest.raises(DriftrecError, match="is the catalogue"):
        evaluate(source, items=items, predictions=items)


@pytest.mark.parametrize(("decimal", "price"), [("comma", 1.5), ("point", 1500)])
def test_evaluate_reads_a_frames_catalogue_with_the_given_decimal_mark(
    tmp_path, monkeypatch, decimal, price
):
    (items := tmp_path / "range.csv").write_text('item,title,price\n8,Lamp,"1,500"\n')
    monkeypatch.setattr(run, "run_through", lambda batches, catalogue, *_: catalogue)
    described = evaluate(
        {"user": ["ann"], "item": ["8"]}, {"columns.decimal": decimal}, items=items
    )
    assert read_details(described["user"][0].as_py()).attributes == {"price": price}


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_deeply_nested_attribute_is_left_out(tmp_path, depth):
    lines = [f'{{"item": "{n}", "a": {value}}}' for n, value in enumerate(nested_json(depth))]
    (items := tmp_path / "items.jsonl").write_text("\n".join(['{"item": "8", "a": 1}', *lines]))
    described = read_items(items).events["user"].to_pylist()
    assert [read_details(each).attributes or {} for each in described] == [{"a": 1}, {}, {}]
