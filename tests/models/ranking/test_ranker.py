"""The ranker as a whole: honest scores, an exact state, and bounded growth."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from driftrec import Recommender, evaluate
from driftrec.events.batch import Kind, control_events, joined, numbers, with_column
from driftrec.loop.prequential import Loop
from driftrec.models.ranking import history
from driftrec.models.ranking.lists import make_list
from driftrec.models.ranking.sources import occurrences
from driftrec.models.ranking.stream import follow
from driftrec.queries.queries import Queries
from driftrec.settings import make_settings
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import digest
from driftrec.tables.stored import state_bytes
from driftrec.tuner.tuner import STEP
from tests.models.ranking.logs import (
    DAY,
    GROUPS,
    catalogue_of,
    grouped,
    listed,
    named,
    small_shop,
    unrated,
)
from tests.support.servers import Writer, hide, settings_with
from tests.support.streams import clicks, run

RANKING = {"task": "ranking"}
EVERY = RANKING | {"ranking.score_every": 1}
EXPIRING = RANKING | {"expiry.user_days": 3, "expiry.item_days": 3, "ranking.embedding_size": 16}


def test_recall_is_at_chance_on_random_clicks():
    random = np.random.default_rng(0)
    users, items = random.integers(300, size=6000), random.integers(200, size=6000)
    report = evaluate({"user": users, "item": items}, EVERY)
    assert report.recall_at_20 == pytest.approx(20 / 200, abs=0.015)
    assert report.new_recall_at_20 == pytest.approx(20 / 190, abs=0.015)
    assert max(each.recall_at_20 for each in report.baselines.values()) < 0.115


def test_no_rank_depends_on_a_later_event():
    settings = RANKING | {"ranking.learning_rate": 0.004}
    batch = clicks(18_000, items=600)
    trace, _, ranks = run(batch, settings)
    (adopted_at,) = [decision.at for decision in trace.decisions if decision.adopted]
    for end in (1, 300, adopted_at + 70):
        other = joined([batch[:end], clicks(300, items=900, random_seed=1)])
        np.testing.assert_array_equal(run(other, settings)[2][:end], ranks[:end])


def test_a_rank_does_not_depend_on_the_type_or_time_of_its_own_event():
    events = small_shop().events[:1500]
    last = events[-1:]
    later = with_column(last, "timestamp", numbers(last["timestamp"], 0) + 9 * DAY)
    scores = []
    for ending in (last, with_column(later, "type", ["purchase"])):
        loop = Loop(settings_with(EVERY))
        loop.process(joined([events[:-1], ending]))
        made = loop.ranking.ranker.view().shortlist
        scores.append(made.scores[: made.size[0]].tolist())
    assert len(scores[0]) > 20
    assert scores[0] == scores[1]


def test_a_visitor_is_served_about_as_well_as_a_user_with_the_same_history():
    shop = small_shop()
    loop = Loop(settings_with(RANKING))
    loop.process(joined([catalogue_of(shop), shop.events[:8000]]))
    queries = Queries(loop)
    visits = {}
    hits = []
    for number, event in enumerate(shop.events[8000:9500].to_pylist(), 8000):
        if event["type"] != "view":
            continue
        user = f"new {event['user']}"
        recent = visits.setdefault(user, [])
        if recent and event["item"] != recent[-1]:
            answers = queries.recommend(user, 20), queries.recommend(None, 20, recent)
            hits.append([event["item"] in [each.item for each in a.items] for a in answers])
        recent.append(event["item"])
        loop.process(with_column(shop.events[number : number + 1], "user", [user]))
        queries.refresh()
    as_user, as_visitor = np.mean(hits, axis=0)
    assert len(hits) > 400
    assert as_user > 0.5
    assert as_visitor == pytest.approx(as_user, abs=0.04)


@pytest.mark.parametrize("events", [200, 600])
def test_a_few_hundred_events_give_sensible_lists(events):
    users, items = grouped(events, users=24, items=60)
    recommender = Recommender()
    recommender.learn(named("u", users), named("i", items))
    shares = [
        [int(item[1:]) % GROUPS == user % GROUPS for item in listed(recommender, f"u{user}", 5)]
        for user in range(24)
    ]
    assert np.mean(shares) > 0.65


@pytest.fixture(scope="module")
def eventful():
    """A shop with details, a hidden item, ratings and erasures. Then most of it falls idle."""
    shop = small_shop()
    events = shop.events[:3000]
    ratings = [None if n % 7 else 1.0 + n % 5 for n in range(len(events))]
    types = [kind if n % 7 else None for n, kind in enumerate(events["type"].tolist())]
    events = with_column(with_column(events, "rating", ratings), "type", types)
    start = int(numbers(events["timestamp"], 0)[-1])

    def erase(index):
        erasure = control_events(Kind.ERASE, [events["user"][index].as_py()])
        return with_column(erasure, "timestamp", events["timestamp"][index : index + 1])

    # Dislikes cost no list, and expiry needs a few steps of events.
    idle = 4 * STEP - len(events)
    quiet = unrated(np.arange(idle) % 3, np.arange(idle) % 2, start + np.arange(idle) * DAY // 3000)
    quiet = with_column(quiet, "type", ["return"] * idle)
    again = shop.events[3000:4000]
    again = with_column(again, "timestamp", numbers(again["timestamp"], 0) + 50 * DAY)
    parts = [events[:500], catalogue_of(shop), events[500:1501], erase(1500), hide("i1")]
    return joined([*parts, events[1501:2222], erase(2221), events[2222:], quiet, again])


@pytest.fixture(scope="module")
def in_one_batch(eventful):
    loop = Loop(settings_with(EXPIRING))
    processed = loop.process(eventful)
    assert loop.counts.expired > 300
    assert loop.counts.erasures == 2
    return loop, processed


def test_the_state_does_not_depend_on_how_events_are_cut(eventful, in_one_batch):
    whole, processed = in_one_batch
    random = np.random.default_rng(0)
    places = np.r_[
        :20, random.integers(3400, size=60), len(eventful) - random.integers(1000, size=20)
    ]
    loop = Loop(settings_with(EXPIRING))
    cuts = pairwise(np.unique([*places, 70_001, len(eventful)]).tolist())
    ranks = np.concatenate([loop.process(eventful[start:stop]).ranks for start, stop in cuts])
    np.testing.assert_array_equal(ranks, processed.ranks)
    assert digest(loop) == digest(whole)


def test_a_restart_in_the_middle_of_a_block_changes_nothing(eventful, in_one_batch, tmp_path):
    """Most checkpoints are deltas, so this also shows that every write sets its row's flag."""
    whole, _ = in_one_batch
    writer = Writer(open_blobs(tmp_path), EXPIRING)
    stops = [0, 499, 830, 1805, 1810, 2900, 2950, 70_001, len(eventful) - 700, len(eventful) - 650]
    restarted = []
    for start, stop in pairwise(stops):
        writer.learn(eventful[start:stop])
        loaded = load_newest(writer.blobs)[1].loop
        assert digest(loaded) == digest(writer.state.loop), stop
        restarted.append((stop, loaded))
    for stop, loop in restarted[3], restarted[-1]:
        loop.process(eventful[stop:])
        assert digest(loop) == digest(whole), stop


def test_the_sample_that_is_scored_changes_nothing_that_is_learned():
    batch = clicks(9000, users=400, items=300)
    loops = [Loop(settings_with(RANKING | {"ranking.score_every": n})) for n in (1, None, 10)]
    every, usual, tenth = (loop.process(batch) for loop in loops)
    assert len({digest(loop.ranking.ranker) for loop in loops}) == 1
    assert np.isnan(usual.ranks).any()
    for sample in (usual, tenth):
        ranked = ~np.isnan(sample.ranks)
        np.testing.assert_array_equal(sample.ranks[ranked], every.ranks[ranked])
        assert np.nansum(sample.weights) == pytest.approx(len(batch), rel=0.1)


def test_growth_is_bounded_while_no_new_ids_come():
    loop = Loop(settings_with(RANKING | {"ranking.embedding_size": 16}))
    sizes = []
    for random_seed in range(3):
        random = np.random.default_rng(random_seed)
        loop.process(unrated(*random.integers(40, size=(2, 14_000))))
        ranker = loop.ranking.ranker
        sizes.append([state_bytes(part) for part in (ranker.profiles, ranker.combiner)])
    assert sizes[1] == sizes[2]
    assert ranker.profiles.histories.slot_count <= 2 * 40 * history.LENGTH
    assert ranker.covisits.slot_count <= 2 * 40 * occurrences.KEPT


def test_users_who_come_and_go_leave_their_room_to_the_next():
    loop = Loop(settings_with(RANKING))
    ranker = loop.ranking.ranker
    sizes = []
    for first in range(0, 50, 10):
        users = first + np.arange(400) % 10
        loop.process(unrated(users, np.arange(400) // 10))
        loop.process(control_events(Kind.ERASE, named("u", users[:10]).tolist()))
        sizes.append((state_bytes(ranker.profiles), state_bytes(ranker.embedding)))
    assert len(set(sizes)) == 1


def test_a_drift_in_clicks_reaches_the_tuner():
    shape = {"users": 3000, "items": 500}
    before, after = clicks(2 * STEP + 8000, **shape), clicks(STEP + 8000, step=7, **shape)
    with closing(Loop(make_settings(RANKING | {"ranking.embedding_size": 16}))) as loop:
        loop.process(joined([before, after]))
        assert loop.drifts
        assert len(before) < loop.drifts[0] < 3 * STEP
        assert "drift" in [each.reason for each in loop.ranking.tuner.decisions]


@pytest.mark.parametrize("items", [1, 2, 300])
def test_the_highest_learning_rate_stays_finite(items):
    loop = Loop(settings_with(RANKING | {"ranking.learning_rate": 3}))
    loop.process(clicks(3000, 100, items))
    assert np.isfinite(loop.ranking.ranker.embedding.items.used).all()
    scores = [each.score for each in Queries(loop).recommend("1", 300).items]
    assert len(scores) == len(loop.items)
    assert np.isfinite(scores).all()


def test_the_first_events_need_no_kernels_of_their_own():
    loop = Loop(settings_with(RANKING))
    for batch in (unrated([0], [0]), catalogue_of(small_shop()), unrated(*grouped(50))):
        Queries(loop).recommend("u0", recent=["i0"])
        loop.process(batch)
    assert len(follow.signatures) == len(make_list.signatures) == 1
