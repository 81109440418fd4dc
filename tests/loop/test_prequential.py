import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.events.batch import joined, make_batch
from driftrec.files.reader import EventFile
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.settings import make_settings
from driftrec.store.parts import digest
from tests.support.streams import clicks, ratings, run, with_column

BAD_START = {"model.embedding_size": 2, "ranking.learning_rate": 0.005, "ranking.liked_from": 3}
EVENTS = 40_000


@pytest.fixture(scope="module", params=["kalman", "sgd"])
def tuned(request):
    """Settings under which both tuners adopt something, and the run that they give."""
    chosen = BAD_START | {"model.kind": request.param, "tuner.allowance": 3_000_000}
    trace, *results = run(ratings(20), chosen)
    assert {decision.task for decision in trace.decisions if decision.adopted} >= {"rating"}
    return chosen, trace, *results


@settings(max_examples=4)
@given(cuts=st.lists(st.integers(0, EVENTS), min_size=1, max_size=40))
def test_batches_do_not_matter(tuned, cuts):
    chosen, whole, predictions, ranks = tuned
    trace, *results = run(ratings(20), chosen, [*cuts, 1, 2, 4096, 5120])
    np.testing.assert_array_equal(results, [predictions, ranks])
    assert digest(trace.loop) == digest(whole.loop)


@pytest.mark.parametrize("number", [0, 9, 4095, 5119, 5120, 16_383, 20_480])
def test_no_prediction_sees_its_own_rating_or_a_later_one(tuned, number):
    chosen, _, predictions, ranks = tuned
    values = ratings(20)["rating"].to_numpy().copy()
    values[number] += 2
    values[number + 1 :] = 10 * values[number + 1 :][::-1]
    _, changed, changed_ranks = run(with_column(ratings(20), "rating", values)[:24_000], chosen)
    np.testing.assert_array_equal(changed[: number + 1], predictions[: number + 1])
    np.testing.assert_array_equal(changed_ranks[:number], ranks[:number])
    assert changed[number + 1 :].mean() > 2 * predictions.mean()


def test_the_report_is_what_the_predictions_give(tuned):
    _, trace, predictions, _ = tuned
    errors, report = ratings(20)["rating"].to_numpy() - predictions, make_report(trace.loop)
    columns = np.array([ratings(20)[name].to_pylist() for name in ("user", "item", "rating")])
    errors = errors[np.r_[True, (columns[:, 1:] != columns[:, :-1]).any(0)]]  # less duplicates
    recent = errors[-(8 * 2048 + len(errors) % 2048) :]
    assert report.events == EVENTS
    assert report.rmse == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert report.mae == pytest.approx(np.abs(errors).mean())
    assert report.window_rmse == pytest.approx(np.sqrt(np.mean(recent**2)))
    assert report.rmse < 0.9 * report.baseline_rmse


def test_bad_events_are_counted_and_leave_no_trace():
    good = ratings(1)
    bad = make_batch(["u", "", "u", "u" * 2000], ["i", "i", None, "i"], [np.inf, 1, 1, 1])
    trace, predictions, _ = run(joined([good[:700], bad, good[700:]]))
    assert (trace.loop.counts.events, trace.loop.counts.rejected) == (2000, 4)
    assert np.isnan(predictions[700:704]).all()
    np.testing.assert_array_equal(np.delete(predictions, range(700, 704)), run(good)[1])


def test_each_task_gives_alone_what_it_gives_beside_the_other():
    _, predictions, ranks = run(ratings(3))
    rating, rating_only, no_ranks = run(ratings(3), {"task": "rating"})
    ranking, no_predictions, ranking_only = run(ratings(3), {"task": "ranking"})
    np.testing.assert_array_equal([rating_only, ranking_only], [predictions, ranks])
    assert np.isnan([no_ranks, no_predictions]).all()
    assert make_report(rating.loop).ranked_events is make_report(ranking.loop).rmse is None


def test_events_without_ratings_are_only_ranked():
    report = make_report(run(clicks(6000))[0].loop)
    assert report.rmse is None
    assert report.recall_at_20 > 2 * report.popular_recall_at_20


@pytest.mark.parametrize(
    ("path", "most_rmse", "least_recall"),
    [("ml-100k/u.data", 0.916, 0.31), ("movietweetings/ratings.dat", 1.58, 0.29)],
)
def test_accuracy_on_real_data(data_dir, path, most_rmse, least_recall):
    batch = joined(list(EventFile(data_dir / path)))
    report = make_report(run(batch, {"ranking.score_every": 1})[0].loop)
    assert report.rmse < most_rmse
    assert report.recall_at_20 > least_recall


def test_intervals_hold_nine_ratings_in_ten():
    batch, held = ratings(20, rounding=False, min_rating=-40, max_rating=90, noise=9), []
    loop = Loop(make_settings({"task": "rating", "tuner.enabled": False}))
    loop.process(batch[:10_000])
    for start in range(10_000, EVENTS, 200):
        part = batch[start : start + 200]
        rows = loop.users.find(part["user"]), loop.items.find(part["item"])
        _, low, high = loop.rating.predict(*rows, start)
        held.append((low <= part["rating"].to_numpy()) & (part["rating"].to_numpy() <= high))
        loop.process(part)
    assert 0.88 < np.mean(held) < 0.925


def test_predicting_adds_no_id():
    loop = run(ratings(1))[0].loop
    before, unknown = digest(loop), pa.array(["nobody"])
    predicted = loop.rating.predict(loop.users.find(unknown), loop.items.find(unknown), 2000)
    assert 1 <= predicted.low[0] < predicted.rating[0] < predicted.high[0] <= 5
    assert digest(loop) == before


def test_a_long_life_does_not_wear_the_model_out():
    restless = {"model.process_noise": 0.02, "model.factor_variance": 0.1}
    settings = restless | {"task": "rating", "tuner.enabled": False}
    trace, *_ = run(ratings(1000, 50), settings)
    errors = [block.rmse for block in trace.blocks.values()]
    assert min(errors[-200:]) < 1.15 * min(errors[:200])
