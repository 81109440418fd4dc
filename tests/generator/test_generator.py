import tracemalloc
from collections import deque
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from driftrec.events.batch import SCHEMA
from driftrec.generator.draws import draw
from driftrec.generator.graph import FeatureGraph
from driftrec.generator.ids import IdTexts
from driftrec.generator.ratings import RatingRule, rate
from driftrec.generator.settings import PRESETS, GeneratorSettings
from driftrec.generator.stream import BATCH_EVENTS, START_TIME, SyntheticStream

KEY = np.uint64(7)


def make_graph(**fields):
    return FeatureGraph(GeneratorSettings(**fields), np.random.default_rng(0))


def read_events(random_seed=0, **fields):
    return pa.Table.from_batches(SyntheticStream(GeneratorSettings(**fields), random_seed))


def slow_rating(graph, settings, user, item, noise):
    user_features = set(np.flatnonzero(graph.user_edges[:, user]))
    item_features = set(np.flatnonzero(graph.item_edges[:, item]))
    overlap = len(user_features & item_features) / len(item_features) if item_features else 0
    rating = settings.min_rating + (settings.max_rating - settings.min_rating) * overlap
    rating += settings.noise * float(noise)
    rating = round(rating) if settings.rounding else rating
    return min(max(rating, settings.min_rating), settings.max_rating)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"features": 64, "noise": 0},
        {"features": 150, "rounding": False, "min_rating": -10, "max_rating": 2.5},
        {"features": 5, "zipf_exponent": 3, "rounding": False},  # most items have no feature
    ],
)
def test_ratings_match_the_plain_formula(fields):
    settings = GeneratorSettings(**fields)
    graph = make_graph(**fields)
    draws = draw(KEY, range(500), settings.users, settings.items)
    expected = [slow_rating(graph, settings, *event) for event in zip(*draws, strict=True)]
    assert rate(RatingRule.from_graph(graph, settings), draws) == pytest.approx(expected)


def test_pairs_are_uniform_and_noise_is_independent_and_normal():
    users, items, noise = draw(KEY, range(210_000), 7, 3)
    assert np.bincount(users * 3 + items) == pytest.approx([10_000] * 21, rel=0.04)
    assert np.quantile(noise, [0.025, 0.5, 0.841]) == pytest.approx([-1.96, 0, 1], abs=0.02)
    assert np.corrcoef([users, items, noise]) == pytest.approx(np.eye(3), abs=0.01)


def test_ids_of_every_length_come_out_whole():
    numbers = np.array([1_000_000, 0, 42, 1_000_000, 999, 7], np.uint32)
    ids = IdTexts("u", 1_000_001).take(numbers)
    ids.validate(full=True)
    assert ids.to_pylist() == [f"u{number}" for number in numbers]


def test_feature_sizes_follow_the_power_law():
    graph = make_graph(features=500, zipf_exponent=0.8, users=5_000, items=4_000)
    shares = np.array([0.1, 0.5, 0.9])
    for edges in (graph.user_edges, graph.item_edges):
        ranks = edges.mean(axis=1) ** (-1 / 0.8)
        assert np.quantile(ranks, shares) == pytest.approx(500 * shares, abs=60)


def test_no_feature_is_empty():
    assert make_graph(zipf_exponent=10).item_edges.any(axis=1).all()


def test_preferential_attachment_concentrates_edges():
    spreads = [
        make_graph(features=100, zipf_exponent=1.1, uniform_attachment=p).user_edges.sum(0).std()
        for p in (1, 0.5, 0)
    ]
    assert all(wider > 1.1 * narrower for narrower, wider in pairwise(spreads))


@pytest.mark.parametrize("edge_addition", [0, 0.3, 1])
def test_expansion_adds_or_moves_edges(edge_addition):
    graph = make_graph(
        features=30, features_added=1, features_removed=0, edge_addition=edge_addition, users=9_000
    )
    before = graph.user_edges.copy()
    graph.drift()
    old, new = graph.user_edges[:-1], graph.user_edges[-1]
    lost = before.sum(axis=0) - old.sum(axis=0)
    assert (old <= before).all()
    assert (lost <= new).all()
    assert lost[new & before.any(axis=0)].mean() == pytest.approx(1 - edge_addition, abs=0.04)


def rewired_shares(**fields):
    """Where the edges of an eliminated feature go, given two others of degrees 3 to 1."""
    graph = make_graph(features=3, features_added=0, features_removed=1, users=8_000, **fields)
    graph.item_edges[:] = False
    graph.user_edges[:] = np.repeat(np.eye(3, dtype=bool), [4_000, 3_000, 1_000], axis=1)
    graph.drift()
    assert graph.user_edges[:, 4_000:].sum(axis=1).tolist() == [3_000, 1_000]
    return graph.user_edges[:, :4_000].mean(axis=1)


@pytest.mark.parametrize("edge_deletion", [0, 0.3, 1])
def test_elimination_deletes_or_rewires_edges(edge_deletion):
    rewired = rewired_shares(edge_deletion=edge_deletion).sum()
    assert rewired == pytest.approx(1 - edge_deletion, abs=0.03)


@pytest.mark.parametrize(("uniform_rewiring", "to_larger"), [(0, 0.75), (0.5, 0.625), (1, 0.5)])
def test_rewiring_is_uniform_or_by_degree(uniform_rewiring, to_larger):
    shares = rewired_shares(edge_deletion=0, uniform_rewiring=uniform_rewiring)
    assert shares[0] == pytest.approx(to_larger, abs=0.03)


def test_a_stream_depends_on_its_seed_alone():
    stream = SyntheticStream(GeneratorSettings(chunks=3, drift_every=1), random_seed=1)
    assert list(stream) == list(stream)
    assert pa.Table.from_batches(stream) == read_events(1, chunks=3, drift_every=1)
    assert pa.Table.from_batches(stream) != read_events(2, chunks=3, drift_every=1)


@pytest.mark.parametrize("chunks", [1, 33, 40, 41])
def test_a_short_run_is_a_prefix_of_an_endless_one(chunks):
    endless = SyntheticStream(GeneratorSettings(drift_every=40))
    head = pa.Table.from_batches(islice(endless, 3)).slice(0, chunks * 2_000)
    assert endless.total is None
    assert read_events(chunks=chunks, drift_every=40) == head


def test_batches_are_bounded_and_evenly_timed():
    stream = SyntheticStream(GeneratorSettings(chunks=70, drift_every=0, events_per_second=250))
    events = pa.Table.from_batches(stream)
    milliseconds = events["timestamp"].cast(pa.int64()).to_numpy()
    assert (events.schema, len(events), stream.total) == (SCHEMA, 140_000, 140_000)
    assert max(map(len, stream)) == BATCH_EVENTS
    assert events["timestamp"][0].as_py() == START_TIME
    assert set(np.diff(milliseconds)) == {4}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [2_000, 4_000, 6_000]),
        ({"drift_every": 0}, []),
        ({"features_added": 0, "features_removed": 0}, []),
        ({"features_added": 0, "features_removed": 3}, [2_000, 4_000]),
    ],
)
def test_ratings_change_at_the_reported_drifts_and_nowhere_else(fields, expected):
    small = {"users": 10, "items": 10, "noise": 0, "chunk_size": 1_000, "chunks": 8}
    stream = SyntheticStream(GeneratorSettings(**(small | {"drift_every": 2} | fields)))
    assert stream.drifts(10**9) == expected
    events = pa.Table.from_batches(stream).select(["user", "item", "rating"]).to_pylist()
    periods = []
    for start, stop in pairwise([0, *expected, len(events)]):
        ratings = {tuple(event.values()) for event in events[start:stop]}
        assert len(ratings) == 100  # one rating for each pair
        periods.append(ratings)
    assert all(before != after for before, after in pairwise(periods))


def test_drifts_stop_short_of_the_event_asked_for():
    stream = SyntheticStream(PRESETS["demo"])
    assert stream.drifts(1_200_000) == [600_000]
    assert stream.drifts(1_200_001) == [600_000, 1_200_000]


@pytest.mark.parametrize("name", ["paper-1", "paper-2"])
def test_the_papers_runs_stay_below_the_feature_cap(name):
    settings = PRESETS[name]
    stream = SyntheticStream(settings)
    assert stream.total == 16_000_000
    assert stream.drifts(stream.total) == [4_000_000, 8_000_000, 12_000_000]
    assert settings.features + 3 * settings.features_added < settings.max_features


def test_features_stop_at_the_cap():
    graph = make_graph(features_removed=0, max_features=10, edge_deletion=0.5)
    counts = []
    for _ in range(4):
        graph.drift()
        counts.append(graph.features)
    assert counts == [9, 10, 10, 10]


def test_an_endless_stream_stays_in_bounded_memory():
    settings = GeneratorSettings(chunk_size=10, drift_every=1, features_removed=0, max_features=12)
    batches = iter(SyntheticStream(settings))
    next(batches)
    tracemalloc.start()
    try:
        used = []
        for _ in range(2):
            deque(islice(batches, 40), maxlen=0)
            used.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert used[1] < 1.5 * used[0]


def test_the_demo_keeps_its_scale_and_visible_drifts():
    settings = PRESETS["demo"]
    graph = make_graph()
    draws = draw(KEY, range(5_000), settings.users, settings.items)
    previous_means = None
    for _ in range(300):
        rule = RatingRule.from_graph(graph, settings)
        ratings = rate(rule, draws)
        assert np.bincount(ratings.astype(int), minlength=6)[1:].min() > 0.01 * len(ratings)
        means = rate(rule._replace(noise=0.0, rounding=False), draws)
        if previous_means is not None:
            assert np.std(ratings - previous_means) > 2 * np.std(ratings - means)
        previous_means = means
        graph.drift()


@pytest.mark.parametrize(
    "fields",
    [
        {"users": 0},
        {"edge_addition": 1.5},
        {"noise": float("nan")},
        {"min_rating": 5},
        {"features": 600},
        {"unknown": 1},
    ],
)
def test_bad_settings_are_refused_by_name(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        GeneratorSettings(**fields)
