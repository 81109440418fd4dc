"""Item details and hiding, from the wire to the state."""

import zipfile

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.events.batch import SCHEMA, Kind, control_events, erasures, joined, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.events.validity import find_faults
from driftrec.events.wire import arrow
from driftrec.files.titles import read_titles
from driftrec.loop import catalogue
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings
from driftrec.store.parts import digest
from tests.support.catalogues import ATTRIBUTES


def new_loop():
    return Loop(make_settings({"tuner.enabled": False, "ranking.score_every": 1}))


def likes(*pairs):
    return make_batch(*zip(*pairs, strict=True), [4.0] * len(pairs))


def describe(details):
    return detail_events(details.items())


def hide(*items):
    return control_events(Kind.HIDE, items=items)


def test_writes_about_items_are_not_events_and_make_no_item_known():
    loop = new_loop()
    loop.process(joined([describe({"a": Details("A", ["x"])}), hide("b")]))
    assert (loop.counts.events, loop.counts.rejected) == (0, 0)
    assert (loop.known_items, len(loop.catalogue)) == (0, 2)


def test_an_item_hidden_before_its_first_event_is_a_miss_until_it_is_unhidden():
    unhide = control_events(Kind.UNHIDE, items=["a"])
    stream = [hide("a"), likes("1a", "2a"), unhide, likes("3a"), hide("a"), likes("4a")]
    ranks = new_loop().process(joined(stream)).ranks
    assert ranks[~np.isnan(ranks)].tolist() == [np.inf, np.inf, 1, np.inf]


ITEMS = st.sampled_from("abcdefg")
WRITES = st.one_of(
    st.tuples(st.sampled_from("123"), ITEMS).map(likes),
    ITEMS.map(hide),
    ITEMS.map(lambda item: control_events(Kind.UNHIDE, items=[item])),
    st.dictionaries(
        ITEMS,
        st.builds(
            Details,
            st.none() | st.text(max_size=9),
            st.none() | st.lists(ITEMS),
            st.none() | ATTRIBUTES,
        ),
        min_size=1,
    ).map(describe),
)


@given(st.lists(WRITES, min_size=8, max_size=30))
def test_the_state_does_not_depend_on_how_writes_are_batched(writes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "LEAST_SWEEP", 5)
        patch.setattr(catalogue, "MOST_ABSENT", 2)
        stream, at_once, one_by_one = joined(writes), new_loop(), new_loop()
        at_once.process(stream)
        for index in range(len(stream)):
            one_by_one.process(stream[index : index + 1])
    assert digest(at_once.catalogue) == digest(one_by_one.catalogue)


def test_the_catalogue_is_bounded_and_drops_hidden_and_live_items_last(monkeypatch):
    monkeypatch.setattr(catalogue, "LEAST_SWEEP", 100)
    monkeypatch.setattr(catalogue, "MOST_ABSENT", 50)
    loop = Loop(make_settings({"task": "rating"}))  # a ranker would have every described item
    loop.process(joined([likes("1a"), describe({"a": Details("A")}), hide("b")]))
    loop.process(describe({f"i{n}": Details(f"t{n}", [f"c{n}"]) for n in range(998)}))
    kept = loop.catalogue
    assert (len(kept), len(kept.titles), len(kept.categories)) == (51, 50, 49)
    found = kept.ids.find(pa.array(["a", "b", "i997", "i0"])) >= 0
    assert found.tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (None, "cannot be read"),
        ('{"title": 3}', "cannot be read"),
        ('{"title": "%s"}' % ("é" * 513), "title is over"),
        ('{"categories": [""]}', "category is empty"),
        ('{"categories": [%s"x"]}' % ('"x",' * 32), "over 32 categories"),
        ('{"attributes": []}', "cannot be read"),
        ('{"attributes": {"a": 1e999}}', "cannot be read"),
        ('{"attributes": {"a": %s}}' % ("[" * 100_000), "cannot be read"),
        ('{"attributes": {"a": {"b": 1}}}', "'a': a value must be"),
        ('{"attributes": {"a": [null]}}', "'a': a value must be"),
        ('{"attributes": {"a": [""]}}', "empty text"),
        ('{"attributes": {"": 1}}', "a name must be"),
        ('{"attributes": {"categories": "x"}}', "a field of its own"),
        ('{"attributes": {"a": 9007199254740993}}', "must be text"),
        ('{"attributes": {"a": "%s"}}' % ("é" * 513), "text is over"),
        ('{"attributes": {"a": [%s1], "b": 1}}' % ("1," * 1023), "over 1024 values"),
        ('{"title": "a"%s}' % (" " * 2**18), "details are over"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_details_are_rejected_with_a_reason(text, reason):
    batch = control_events(Kind.DETAILS, [text, "{}"], ["a", "b"])
    assert list(faults := find_faults(batch)) == [0]
    assert reason in faults[0]


@pytest.mark.parametrize("batch", [erasures(["u"]), hide("a")])
def test_another_producers_kind_column_cannot_erase_or_hide(batch):
    assert arrow.decode(arrow.encode(batch)).equals(batch)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, SCHEMA) as writer:
        writer.write_batch(batch)
    with pytest.raises(ValueError, match="a kind other than 0"):
        arrow.decode(sink.getvalue().to_pybytes())


MOVIES = {
    "movies.csv": 'movieId,title,genres\r\n7,"Café, Le",Action|War\r\n8,B,(no genres listed)\r\n',
    "movies.dat": "7::Café, Le::Action|War\n8::B::\n",
    "u.item": f"7|Café, Le|||url|0|1{'|0' * 15}|1|0\n8|B|||url|1{'|0' * 18}\n",
}


@pytest.mark.parametrize("name", MOVIES)
@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_titles_are_found_in_a_zip_in_a_folder_and_beside_a_file(tmp_path, name, encoding):
    (folder := tmp_path / "ml").mkdir()
    (folder / name).write_bytes(MOVIES[name].encode(encoding))
    (folder / "ratings.csv").touch()
    with zipfile.ZipFile(tmp_path / "ml.zip", "w") as archive:
        archive.write(folder / name, f"ml/{name}")
    expected = {"7": Details("Café, Le", ["Action", "War"]), "8": Details("B", [])}
    for source in (tmp_path / "ml.zip", folder, folder / "ratings.csv"):
        assert read_titles(source) == expected
    assert read_titles("synthetic:demo") == {}
