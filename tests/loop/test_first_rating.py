import numpy as np
import pytest

import driftrec
from driftrec.events.batch import joined
from driftrec.loop.report import make_report
from driftrec.store.parts import digest
from driftrec.tables.stored import state_bytes
from driftrec.tuner.tuner import STEP
from tests.formats.test_released import unpack
from tests.support.streams import clicks, ratings, run, with_column

CLICKS = STEP - 1001
TUNED = {"task": "rating", "model.factor_variance": 0.0017, "tuner.fixed": "embedding_size"}


def test_clicks_cost_the_rating_task_nothing():
    loop = run(clicks(STEP + 10), {"tuner.every": 1})[0].loop
    unused = run(clicks(1))[0].loop
    assert digest(loop.rating) == digest(unused.rating)
    assert (loop.rating.learner.users.size, loop.rating.tuner.window_events) == (0, 0)
    assert "rating" not in loop.tuners
    assert {name.partition(".")[0] for name in make_report(loop).hyperparameters} == {"ranking"}


@pytest.mark.parametrize("kind", ["kalman", "sgd"])
def test_from_its_first_rating_a_stream_is_as_a_new_one(kind):
    settings = TUNED if kind == "kalman" else {"task": "rating", "model.kind": "sgd"}
    settings = settings | {"tuner.fixed": "embedding_size"}
    new, expected, _ = run(ratings(12), settings)
    stream = joined([clicks(CLICKS), ratings(12)])
    late, predictions, _ = run(stream, settings)
    np.testing.assert_array_equal(predictions[CLICKS:], expected)
    assert np.isnan(predictions[:CLICKS]).all()
    assert late.loop.hyperparameters == new.loop.hyperparameters
    assert (
        [d.at - CLICKS for d in late.decisions] == [d.at for d in new.decisions] == [5120, 20_480]
    )
    for cuts in ([CLICKS], [7, CLICKS - 1, CLICKS + 1]):
        assert digest(run(stream, settings, cuts)[0].loop) == digest(late.loop)


@pytest.mark.parametrize("saved_after", [3000, 3001, 7500])
def test_a_restart_keeps_the_start(saved_after, tmp_path):
    stream = joined([clicks(3000), ratings(4)])
    with driftrec.Recommender(TUNED) as model:
        model.learn(stream[:saved_after])
        model.save(tmp_path / "state")
        expected = model.learn(stream[saved_after:])
    with driftrec.Recommender.load(tmp_path / "state") as model:
        np.testing.assert_array_equal(model.learn(stream[saved_after:]), expected)


@pytest.mark.parametrize("task", ["rating", "both"])
def test_whoever_only_clicked_is_new_to_the_rating_task(task):
    with driftrec.Recommender({"task": task}) as model:
        model.learn(["rater", "clicker"], ["rated", "clicked"])
        assert len(model.similar("clicked")) == (task == "both")
        (rated,) = model.recommend("nobody", candidates=["rated"]).items
        assert rated.reason.source == ("trends" if task == "both" else "candidate")
        model.learn("rater", "rated", [1, 5, 2, 5, 4, 5])
        listed = model.recommend("nobody", recent=["clicked"], candidates=["rated"])
        assert [each.item for each in listed.items] == ["rated"]
        stranger = model.predict("nobody", "nothing")
        np.testing.assert_array_equal(model.predict("clicker", "clicked"), stranger)


def test_a_released_click_state_drops_its_rating_rows_and_starts_anew(tmp_path):
    later = with_column(ratings(3), "timestamp", 2 * 10**12 + np.arange(6000))
    with driftrec.Recommender.load(unpack("clicks", tmp_path) / "state") as model:
        rating = model._state.loop.rating
        assert rating.tuner.window_events > 0
        assert "embedding_size" not in model.status().hyperparameters
        model.learn("u0", "i0")
        assert state_bytes(rating) == state_bytes(run(clicks(1))[0].loop.rating)
        with driftrec.Recommender(
            model._state.loop.settings.model_dump(include={"model", "tuner"})
        ) as new:
            np.testing.assert_array_equal(model.learn(later), new.learn(later))
