"""What keeps the tuner from taking a quick gain that costs more later."""

import numpy as np
import pytest

from driftrec.settings import make_settings
from driftrec.tuner.replay import Replay
from driftrec.tuner.settings import TunerSettings
from tests.support.learners import changed, make_events, new_learner
from tests.support.streams import ratings, run

PAPERS_LEARNER = {
    "task": "rating",
    "model": make_settings({"preset": "paper"}).model.model_dump(),
    "tuner.fixed": "embedding_size",
    "tuner.longest_window": 65_536,
}


def test_a_lower_rate_that_wins_a_window_is_not_taken():
    stream = ratings(160, users=2000, items=500)
    untuned, tuned, hasty = (
        run(stream, PAPERS_LEARNER | changes)[0].loop.scores.cumulative.rmse
        for changes in ({"tuner.enabled": False}, {}, {"tuner.slowdown_penalty": 0})
    )
    assert tuned < 1.001 * untuned
    assert hasty > 1.02 * untuned


def test_a_rate_that_is_far_too_high_still_comes_down():
    start = {"task": "rating", "model.kind": "sgd", "model.learning_rate": 2}
    assert run(ratings(12, noise=1.5), start)[0].loop.hyperparameters["learning_rate"] < 0.5


def replay_of_noise(learning_rate):
    """Ratings of one user for one item that are 1 on average, so that small steps do best."""
    learner = new_learner("sgd", learning_rate=learning_rate, rehearsal=0)
    events = make_events(2000)
    events["user"] = events["item"] = 0
    events["target"] = np.random.default_rng(0).normal(1, 0.5, len(events))
    return Replay(TunerSettings(), learner.settings, learner, events, 0, 1600)


def test_a_winner_that_loses_on_the_next_events_is_dropped():
    replay = replay_of_noise(0.01)
    assert replay.confirm(changed(replay.original, learning_rate=1)) is None


def test_a_raised_rate_may_go_on_at_half_its_size():
    replay = replay_of_noise(1e-5)
    onward = replay.confirm(changed(replay.original, learning_rate=0.2))
    assert onward.learning_rate == pytest.approx(0.1)
