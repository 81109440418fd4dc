import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.events.batch import joined
from driftrec.files.reader import EventFile
from driftrec.store.parts import digest
from driftrec.tuner import simplex as nelder_mead
from driftrec.tuner.drift import DriftDetector
from driftrec.tuner.simplex import Vertex
from tests.support.streams import clicks, ratings, run

RATING = {"task": "rating"}
STATIC = RATING | {"tuner.enabled": False}


def finish(search, loss):
    try:
        points = next(search)
        while True:
            points = search.send([loss(point) for point in points])
    except StopIteration as stop:
        return stop.value


def late_rmse(batch, settings):
    return run(batch, settings)[0].loop.scores.windowed.rmse


def test_the_paper_step_tries_the_paper_points():
    simplex = [Vertex(1, (0.5, 0.5)), Vertex(2, (0.5, 0.6)), Vertex(3, (0.4, 0.5))]
    m = (0.5, 0.55)
    r = (0.6, 0.6)
    e = (0.7, 0.65)
    s = (0.45, 0.5)
    c = (0.45, 0.525)
    np.testing.assert_allclose(next(nelder_mead.paper_step(simplex)), [m, r, e, s, c])


@given(goal=st.lists(st.floats(0.2, 0.8), min_size=2, max_size=3))
def test_the_simplex_finds_the_bottom_of_a_bowl(goal):
    def loss(point):
        return float(np.square(point - goal).sum())

    corners = nelder_mead.around(np.full(len(goal), 0.5), np.full(len(goal), 0.2))
    simplex = nelder_mead.ranked(finish(nelder_mead.scored(*corners), loss))
    for _ in range(80):
        simplex = finish(nelder_mead.classic_step(simplex), loss)
    assert nelder_mead.converged(simplex)
    np.testing.assert_allclose(simplex[0].point, goal, atol=0.02)


@pytest.mark.parametrize(
    ("kind", "bad"),
    [("kalman", {"model.factor_variance": 0.0017}), ("sgd", {"model.learning_rate": 0.0033})],
)
def test_tuning_repairs_a_bad_start(kind, bad):
    usual = {"model.kind": kind}
    start = usual | bad | {"model.embedding_size": 2}
    good = late_rmse(ratings(50), usual | STATIC)
    untuned = late_rmse(ratings(50), start | STATIC)
    assert untuned > 1.3 * good
    assert late_rmse(ratings(50), start | RATING) < good + 0.1 * (untuned - good)


def test_tuning_does_no_harm_on_real_data(data_dir):
    batch = joined(list(EventFile(data_dir / "ml-latest-small.zip")))
    tuned, untuned = (run(batch, s)[0].loop.scores.cumulative.rmse for s in (RATING, STATIC))
    assert tuned < 1.001 * untuned


def test_tuning_repairs_the_rankers_embedding():
    """The other sources make up for a bad one, so its loss shows more than the lists do."""
    start = {"task": "ranking", "ranking.learning_rate": 0.004}
    stream = clicks(30_000, users=1000)
    tuned, untuned = (
        run(stream, start | {"tuner.enabled": enabled})[0].loop.ranking for enabled in (True, False)
    )
    assert tuned._losses.windowed[1] < 0.8 * untuned._losses.windowed[1]
    assert tuned.recall.windowed.ndcg > 0.98 * untuned.recall.windowed.ndcg


def test_it_converges_then_costs_nothing_until_a_drift():
    trace, *_ = run(ratings(150, 100), RATING | {"tuner.longest_window": 16_384})
    (drift,) = trace.loop.drifts
    tuner = trace.loop.tuners["rating"]
    assert 200_000 < drift <= 220_000
    assert [(d.reason, d.end - d.start) for d in trace.decisions] == [
        (reason, length) for reason in ("start", "drift") for length in (4096, 16_384)
    ]
    assert trace.decisions[2].start >= drift
    assert (tuner.phase, tuner.window_events) == ("converged", 0)


def test_a_decision_can_be_read():
    trace, *_ = run(ratings(15), RATING | {"model.factor_variance": 0.0017})
    decision = next(decision for decision in trace.decisions if decision.adopted)
    assert decision.start < decision.end <= decision.at
    assert decision.candidates[0].settings["factor_variance"] == 0.0017
    assert decision.adopted == min(decision.candidates, key=lambda c: c.loss).settings
    assert trace.loop.decisions == trace.decisions


def test_the_budget_holds_however_often_it_is_called_on():
    budget = {"tuner.every": 1, "tuner.allowance": 100_000, "tuner.budget": 0.5}
    tuner = run(ratings(150, 100), RATING | budget)[0].loop.tuners["rating"]
    assert 100_000 < tuner.updates <= 100_000 + 0.5 * 300_000


def test_fixed_settings_are_left_alone():
    start = {"model.embedding_size": 2, "tuner.fixed": "embedding_size, ranking.attention_span"}
    trace, *_ = run(ratings(15), start | {"ranking.learning_rate": 1.5})
    for task, name, value in (("rating", "embedding_size", 2), ("ranking", "attention_span", 5)):
        tried = [c.settings for d in trace.decisions if d.task == task for c in d.candidates]
        assert len(tried) > 2
        assert {settings[name] for settings in tried} == {value}


@pytest.mark.parametrize(("learning_rate", "adoptions"), [(0.003, 1), (0.1, 0), (1.5, 1)])
def test_the_ranker_is_rescued_from_a_bad_rate_but_not_hurried(data_dir, learning_rate, adoptions):
    """On this log a rate of 0.22 wins the window by 7%, and then costs recall."""
    events = joined(list(EventFile(data_dir / "logs/diginetica/events.parquet")))[:62_000]
    trace, *_ = run(events, {"task": "ranking", "ranking.learning_rate": learning_rate})
    assert sum(decision.adopted is not None for decision in trace.decisions) == adoptions
    assert 0.05 < trace.loop.hyperparameters["ranking.learning_rate"] < 0.3


def test_the_rankers_adoption_does_not_depend_on_the_batches():
    settings = {"task": "ranking", "ranking.learning_rate": 1.5}
    whole, cut = (run(ratings(10), settings, cuts)[0] for cuts in ((), (777, 13_000)))
    assert any(decision.adopted for decision in whole.decisions)
    assert digest(whole.loop) == digest(cut.loop)


def test_embeddings_stay_inside_the_memory_budget():
    def largest_size(memory):
        trace, *_ = run(ratings(15), RATING | {"tuner.memory": memory})
        return max(c.settings["embedding_size"] for d in trace.decisions for c in d.candidates)

    assert largest_size("150KB") <= 32 < largest_size("1GB")


def test_the_paper_preset_takes_one_step_a_chunk():
    trace, *_ = run(ratings(10), RATING | {"preset": "paper"})
    assert set(trace.loop.hyperparameters) == {"embedding_size", "learning_rate"}
    assert [(d.start, d.at) for d in trace.decisions[:3]] == [(0, 2000), (2000, 4000), (4000, 6000)]
    assert max(len(decision.candidates) for decision in trace.decisions) <= 1 + 3 + 5


def alarms(levels):
    detector = DriftDetector()
    return [block for block, level in enumerate(levels) if detector.update(level)]


@pytest.mark.parametrize("scale", [1e-6, 1, 1e9])
def test_a_rise_is_flagged_once_and_nothing_else(scale):
    blocks = np.arange(5000)
    learning_curve = 1 + 2 / (1 + blocks / 10)
    levels = scale * learning_curve * np.random.default_rng(0).normal(1, 0.016, 5000)
    levels[1000] *= 50
    levels[2000:] *= 0.8
    levels[4000:] *= 1.06
    (alarm,) = alarms(levels)
    assert 4000 <= alarm < 4010


def drifts_of_clicks(users):
    stream = joined([clicks(80_000, users), clicks(20_000, users, step=17)])
    return run(stream, {"tuner.enabled": False})[0].loop.drifts


def test_a_change_in_clicks_is_a_drift_too():
    (drift,) = drifts_of_clicks(users=1000)
    assert 80_000 < drift <= 100_000


def test_users_who_have_had_every_item_still_show_a_drift():
    assert any(drift > 80_000 for drift in drifts_of_clicks(users=60))
