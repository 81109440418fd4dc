"""An event's type decides what the loop makes of it."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from driftrec import Recommender
from driftrec.events.batch import UNTYPED_SCHEMA, make_batch
from driftrec.events.input import InputSettings
from driftrec.events.meaning import DISLIKE, INTENT, PLAIN, PURCHASE, VIEW, Meanings
from driftrec.events.wire import arrow
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.settings import make_settings

OVER = "passed over"


def typed(types, item="i", rating=None):
    count = len(types)
    return make_batch(["u"] * count, [item] * count, [rating] * count, types=types)


def outcome(name, mapping, item="i"):
    batch, (action,), (passed_over,) = Meanings(mapping).interpret(typed([name], item, 2.0))
    return OVER if passed_over else (action, batch["rating"][0].as_py())


@pytest.mark.parametrize(
    ("name", "mapping", "expected"),
    [
        (None, {}, (PLAIN, 2)),
        ("", {"buy": 5}, (PLAIN, 2)),
        ("Product Viewed", {}, (VIEW, 2)),
        ("ADD-TO-CART", {}, (INTENT, 2)),
        ("transaction", {}, (PURCHASE, 2)),
        ("Refund", {}, (DISLIKE, 2)),
        ("review", {}, (PLAIN, 2)),
        ("impression", {}, OVER),
        ("zap", {}, (PLAIN, 2)),
        ("Buy", {"buy": 5}, (PURCHASE, 5)),
        ("zap", {"zap": 0}, (VIEW, 0)),
        ("zap", {"zap": -1}, (DISLIKE, -1)),
        ("review", {"review": 4}, (VIEW, 4)),
        ("cart", {"cart": "keep"}, (INTENT, 2)),
        ("impression", {"impression": "keep"}, (PLAIN, 2)),
        ("view", {"buy": 5}, OVER),
        ("view", {"zap": "intent"}, (VIEW, 2)),
        ("view", {"VIEW": "ignore"}, OVER),
        ("other", {"zap": "intent"}, OVER),
        ("View", {"View": 1, "view": 3}, (VIEW, 1)),
        ("-1", {"1": "purchase"}, OVER),
    ],
)
def test_what_a_type_means(name, mapping, expected):
    assert outcome(name, mapping) == expected


def test_without_an_item_only_a_type_that_needs_one_is_a_fault():
    outcomes = [outcome(name, {}, item=None) for name in ("zap", "page", "view")]
    assert outcomes == [OVER, OVER, (VIEW, 2)]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_passed_over_events_are_counted_by_type_however_they_are_cut(size):
    batch = typed(["buy", "ping", "closed", *[f"t{n}" for n in range(150)], "ping", "buy"])
    settings = make_settings({"task": "rating", "input.types": {"buy": 5, "closed": "erase"}})
    with closing(Loop(settings)) as loop:
        parts = [loop.process(batch[start : start + size]) for start in range(0, len(batch), size)]
        report = make_report(loop)
    assert np.concatenate([part.passed_over for part in parts]).sum() == 152
    assert (report.events, report.rejected, loop.counts.erasures) == (2, 0, 1)
    assert report.passed_over == {"ping": 2, "(other types)": 51} | {f"t{n}": 1 for n in range(99)}


def test_only_a_batch_with_types_needs_the_newer_message_format():
    for batch, version, columns in ((typed([None]), b"1", 5), (typed(["view"]), b"2", 6)):
        message = arrow.encode(batch)
        schema = pa.ipc.open_stream(message).schema
        assert (schema.metadata[b"driftrec.format"], len(schema)) == (version, columns)
        assert arrow.decode(message).equals(batch)


def test_a_save_keeps_the_mapping_and_not_the_registry(tmp_path):
    given = {"input.types.shop.closed": "erase", "input.schema_registry": "http://a:secret@b"}
    with Recommender({"task": "rating"} | given) as model:
        model.learn(typed([None], rating=3.0).select(UNTYPED_SCHEMA.names))
        model.save(tmp_path)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    with Recommender.load(tmp_path) as model:
        assert model.user("u").known
        model.learn(typed(["shop.closed"], item=None))
        assert not model.user("u").known


def test_a_mapping_that_the_first_release_proved_is_still_the_same_text():
    assert InputSettings(user="a.b", types={"buy": 5, "review": "keep"}).mapping == (
        '{"user":"a.b","item":"item","rating":"rating","timestamp":"timestamp","type":"type",'
        '"types":{"buy":5.0,"review":"keep"}}'
    )
