"""Attributes in the state: what writes leave, and what restarts, sweeps and compaction keep."""

from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec import DriftrecError, Recommender
from driftrec.archive import Origin, as_batch, entries_of
from driftrec.events.details import Details, detail_events
from driftrec.loop import attributes, catalogue
from driftrec.loop.catalogue import Catalogue
from driftrec.store.parts import Changes, Update, digest
from driftrec.tables.ids import UNKNOWN
from tests.support.catalogues import WRITES, merged, write


def shown(kept, items):
    """As text, so that True is not 1."""
    return repr([kept.attributes.of(kept.ids.row_of(item)) for item in items])


@given(st.lists(WRITES, min_size=3, max_size=8))
def test_writes_merge_and_a_copy_that_follows_deltas_is_exact(batches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "LEAST_SWEEP", 5)
        kept, copy, expected = Catalogue(), Catalogue(), {}
        changes = Changes(kept)
        for writes in batches:
            write(kept, writes)
            for item, details in writes:
                expected[item] = merged(expected.get(item, {}), details.attributes)
            Update(copy, list(changes.parts(everything=False))).apply()
            changes.saved()
            assert shown(kept, expected) == repr(
                [dict(sorted(e.items())) for e in expected.values()]
            )
            assert digest(copy) == digest(kept)
        for each in (kept, copy):
            write(each, batches[0])
        assert digest(copy) == digest(kept)


@given(st.lists(WRITES, min_size=3, max_size=8))
def test_a_compacted_archive_gives_the_same_attributes(batches):
    writes = [each for batch in batches for each in batch]
    latest = {}
    for entry in entries_of(detail_events(writes), Origin(), None):
        latest.pop(entry.key, None)
        latest[entry.key] = entry
    whole, compacted = Catalogue(), Catalogue()
    write(whole, writes)
    compacted.write(as_batch(list(latest.values())), np.full(len(latest), UNKNOWN, np.int32))
    assert shown(compacted, "abcdefgh") == shown(whole, "abcdefgh")


def test_attributes_go_with_their_entries(monkeypatch):
    monkeypatch.setattr(catalogue, "LEAST_SWEEP", 100)
    monkeypatch.setattr(catalogue, "MOST_ABSENT", 20)
    kept = Catalogue()
    write(kept, [(f"i{n}", Details(attributes={f"n{n}": f"t{n}", "a": n})) for n in range(1000)])
    table = kept.attributes
    assert (len(table.names), len(table.texts), table.cells.size) == (21, 20, 40)
    write(kept, [("new", Details("A row that another item had"))])
    assert shown(kept, ["i0", "new", "i999"]) == "[{}, {}, {'a': 999, 'n999': 't999'}]"


def test_an_item_that_has_too_many_values_loses_its_oldest(monkeypatch):
    monkeypatch.setattr(attributes, "MOST_KEPT_VALUES", 4)
    kept = Catalogue()
    steps = {"a": 1}, {"b": [1, 2]}, {"a": 2}, {"c": 3}, {"d": 4}
    write(kept, [("i", Details(attributes=step)) for step in steps])
    assert shown(kept, "i") == "[{'a': 2, 'c': 3, 'd': 4}]"


def test_updating_a_price_takes_no_more_room():
    kept = Catalogue()
    write(kept, [("i", Details(attributes={"price": n, "brand": "x"})) for n in range(100)])
    assert kept.attributes.cells.size == 2


def test_python_values_are_stored_as_json_has_them(tmp_path):
    given_and_stored = [
        (np.float64(4.5), 4.5),
        (np.int16(3), 3),
        (np.bool_(True), True),
        (np.str_("x"), "x"),
        (Decimal("4.5"), 4.5),
        (date(2026, 1, 31), "2026-01-31"),
        (np.datetime64("2026-01-31"), "2026-01-31"),
        (np.datetime64("2026-01-31T10:00", "ns"), "2026-01-31T10:00:00"),
        (datetime(2026, 1, 31, 10, tzinfo=timezone(timedelta(hours=1))), "2026-01-31T09:00:00"),
        (np.array([1, 2]), [1, 2]),
        ({"UK", "DE"}, ["DE", "UK"]),
        *((missing, None) for missing in (np.nan, pd.NA, pd.NaT, None)),
    ]
    items = range(len(given_and_stored))
    model = Recommender()
    model.describe_many(items, attributes=[{"a": "old"}] * len(items))
    model.describe_many(items, attributes=[{"a": value} for value, _ in given_and_stored])
    model.save(tmp_path)
    loaded = Recommender.load(tmp_path)
    stored = [loaded.item(item).attributes.get("a") for item in items]
    assert repr(stored) == repr([value for _, value in given_and_stored])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"a": np.inf}, "'a': a number must be finite"),
        ({"a": b"x"}, "a value must be"),
        ({"a": object()}, "a value must be"),
        ({1: 2}, "a name must be text"),
        ({"a": "\ud800"}, "not valid text"),
        (["a"], "must map names"),
        (dict.fromkeys(map(str, range(257)), 1), "over 256 attributes"),
    ],
)
def test_one_bad_attribute_stops_the_whole_write(bad, words):
    model = Recommender()
    with pytest.raises(DriftrecError, match=words):
        model.describe_many(["good", "bad"], attributes=[{"a": 1}, bad])
    assert model.item("good").attributes == {}


def test_hidden_items_are_listed_in_pages_that_unhiding_does_not_shift():
    model = Recommender()
    assert model.hidden().items == []
    model.hide(np.arange(3), "é", ["b", "a"])
    assert model.hidden().items == ["0", "1", "2", "a", "b", "é"]
    page = model.hidden(4)
    assert (page.items, page.total) == (["0", "1", "2", "a"], 6)
    model.unhide(page.items)
    assert model.hidden(4, after="a").items == ["b", "é"]
    assert model.hidden(after="é").items == []
