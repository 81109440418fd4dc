"""What the seed has seen is neither learned nor scored again, and nothing else is skipped."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.errors import DriftrecError
from driftrec.events.batch import erasures, joined, make_batch
from driftrec.events.meaning import Meanings
from driftrec.loop.seeded import prefix as prefix_module
from driftrec.loop.seeded.prefix import Prefix, entries_of
from driftrec.seeding import origin_of
from driftrec.store.parts import digest
from tests.support.seeds import SEEN, Searcher, feed, seeded, taste_seed, taste_stream
from tests.support.streams import with_column

STREAM = taste_stream()[:5000]
UNTIMED = with_column(STREAM, "timestamp", [None] * len(STREAM))
RETIMED = with_column(STREAM, "timestamp", 10**12 + np.arange(len(STREAM)))
IS_OLD = np.arange(len(STREAM)) < SEEN


def expecting(events):
    prefix = Prefix(origin_of(taste_seed(), entries_of(events)))
    prefix.expect(events)
    return prefix


def found(prefix, events, step=777):
    wanted = np.ones(len(events), bool)
    seen = np.zeros(len(events), bool)
    for at in range(0, len(events), step):
        prefix.skip(events[at : at + step], wanted[at : at + step], seen[at : at + step])
    assert (wanted != seen).all()
    return seen


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_the_whole_source_and_its_rest_give_the_same(task):
    with seeded(taste_seed(task)) as whole, seeded(taste_seed(task)) as rest:
        assert whole.scores.cumulative.ratings == 0 and whole.counts.events == SEEN
        assert not whole.ranking or whole.ranking.recall.cumulative.ranked == 0
        results = feed(whole, STREAM, 701)
        assert np.isnan(results[:, :SEEN]).all()
        np.testing.assert_array_equal(results[:, SEEN:], feed(rest, STREAM[SEEN:], 2000))
        assert digest(getattr(whole, task)) == digest(getattr(rest, task))
        assert (whole.prefix.counts.skipped, rest.prefix.counts.skipped) == (SEEN, 0)
        assert whole.table_sizes["seed_events"] == 0


@pytest.mark.parametrize("source", [STREAM, UNTIMED], ids=["timed", "untimed"])
@pytest.mark.parametrize("stream", [STREAM, UNTIMED, RETIMED], ids=["timed", "untimed", "retimed"])
def test_partitions_may_come_in_any_order_and_with_any_times(source, stream):
    partitions = np.array([int(user[1:]) % 3 for user in STREAM["user"].to_pylist()])
    order = partitions.argsort(kind="stable")
    assert (found(expecting(source[:SEEN]), stream.take(order)) == IS_OLD[order]).all()
    assert not found(expecting(source[:SEEN]), stream[SEEN:]).any()


def test_events_with_their_times_may_come_in_any_order():
    order = np.random.default_rng(0).permutation(len(STREAM))
    assert (found(expecting(STREAM[:SEEN]), STREAM.take(order)) == IS_OLD[order]).all()


def test_a_stream_that_has_lost_its_start_is_still_recognised():
    assert (found(expecting(STREAM[:SEEN]), STREAM[1000:]) == IS_OLD[1000:]).all()


@pytest.mark.parametrize(("column", "value"), [("rating", 9.0), ("item", "x"), ("user", "x")])
@pytest.mark.parametrize("place", [0, 1500])
def test_an_altered_event_is_new(column, value, place):
    values = STREAM[column].to_pylist()
    expected = IS_OLD.copy()
    values[place] = value
    expected[place] = False
    altered = with_column(STREAM, column, values)
    assert (found(expecting(STREAM[:SEEN]), altered) == expected).all()


@given(
    st.lists(st.tuples(*[st.sampled_from("ab")] * 2, st.integers(0, 1)), min_size=1, max_size=30),
    st.booleans(),
    st.data(),
)
def test_repeats_of_the_seeds_events_are_new(rows, timed, data):
    users, items, waits = zip(*rows, strict=True)
    events = make_batch(users, items, [None] * len(rows), np.cumsum(waits) if timed else None)
    seen, step = (data.draw(st.integers(1, len(rows))) for _ in range(2))
    assert (found(expecting(events[:seen]), events, step) == (np.arange(len(rows)) < seen)).all()


@pytest.mark.parametrize("step", [1, 64, 5000])
def test_overdue_events_are_given_up(monkeypatch, step):
    monkeypatch.setattr(prefix_module, "_MOST_OTHERS", 100)
    prefix = expecting(STREAM[:SEEN])
    strangers = with_column(STREAM[:100], "user", ["x"] * 100)
    stream = joined([strangers[:99], STREAM[:50], strangers[99:], STREAM[50:100]])
    assert np.flatnonzero(found(prefix, stream, step)).tolist() == list(range(99, 149))
    assert prefix.expected == 0


def test_an_erased_users_events_stay_out():
    with seeded(taste_seed()) as loop:
        loop.process(erasures(["u1"]))
        theirs = STREAM[:SEEN].filter(np.array(STREAM[:SEEN]["user"]) == "u1")
        assert not np.isin(entries_of(theirs)["mark"], loop.prefix._entries.used["mark"]).any()
        loop.process(STREAM[:SEEN])
        assert loop.counts.events == SEEN


@pytest.mark.parametrize("stream", [STREAM, STREAM[1000:], RETIMED])
def test_a_random_split_is_refused_its_own_source(stream):
    with seeded(taste_seed(split="random")) as loop:
        with pytest.raises(DriftrecError, match="random split has seen its future"):
            loop.process(stream)
        assert loop.counts.events == SEEN


def test_a_random_split_may_score_later_events():
    with seeded(taste_seed(split="random")) as loop:
        assert np.isfinite(loop.process(STREAM[SEEN:]).predictions).all()


def test_events_whose_types_give_their_ratings_are_recognised():
    types = {"view": 1, "buy": 5}
    names = np.resize(["view", "buy", "ping"], 900)
    events = make_batch(STREAM["user"][:900], STREAM["item"][:900], [None] * 900, types=names)
    mapped, _, passed_over = Meanings(types).interpret(events)
    seed = Searcher(mapped.filter(~passed_over), checks=1).seed()
    with seeded(replace(seed, events=pa.table(events)), input__types=types) as loop:
        assert loop.process(events).seen.tolist() == (names != "ping").tolist()
