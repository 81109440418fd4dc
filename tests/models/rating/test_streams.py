"""What every rating learner does inside the loop, on every device."""

from contextlib import closing

import numpy as np
import pytest

from driftrec.events.batch import make_batch
from tests.support.learners import make_ratings, tables

# The kernels' own tests run on machines that have no more than the numeric packages.
pytest.importorskip("river")
Loop = pytest.importorskip("driftrec.loop.prequential").Loop
make_settings = pytest.importorskip("driftrec.settings").make_settings

LEARNERS = {
    "kalman": {"model.kind": "kalman"},
    "sgd": {"model.kind": "sgd"},
}
"""A learner joins these tests by giving its settings here."""


@pytest.fixture(params=LEARNERS)
def new_loop(request, device):
    fixed = {"task": "rating", "tuner.enabled": False, "device": device.setting}
    return lambda: closing(Loop(make_settings(fixed, LEARNERS[request.param])))


def make_stream(count):
    users, items, ratings = make_ratings(count)
    return users.astype(str), items.astype(str), ratings


def predictions_of(new_loop, users, items, ratings):
    with new_loop() as loop:
        predictions = loop.process(make_batch(users, items, ratings)).predictions
        assert all(np.isfinite(table).all() for table in tables(loop.rating.learner))
    assert np.isfinite(predictions).all()
    return predictions


def constant_start(ratings):
    ratings[: len(ratings) // 4] = 3


def absurd_first_rating(ratings):
    ratings[0] = 1e30


def lasting_change_of_scale(ratings):
    ratings[len(ratings) // 4 :] = 5e4 + 1e4 * ratings[len(ratings) // 4 :]


def heavy_tail(ratings):
    ratings[:] = np.exp(1.5 * ratings)


@pytest.mark.parametrize(
    "spoil", [constant_start, absurd_first_rating, lasting_change_of_scale, heavy_tail]
)
def test_awkward_ratings_leave_no_nan_and_are_learned(new_loop, device, spoil):
    users, items, ratings = make_stream(device.afford(80_000, 48))
    spoil(ratings)
    predictions = predictions_of(new_loop, users, items, ratings)
    if device.name != "simulator":
        late = slice(-10_000, None)
        assert np.mean((predictions[late] - ratings[late]) ** 2) < 0.6 * ratings[late].var()


def test_any_rating_scale_gives_the_same_model(new_loop, device):
    users, items, ratings = make_stream(device.afford(5000, 40))
    expected = predictions_of(new_loop, users, items, ratings)
    for shift, factor in ((-7e6, 1e6), (1e-3, 1e-7)):
        found = predictions_of(new_loop, users, items, shift + factor * ratings)
        # Nothing is known of the scale before the first rating.
        np.testing.assert_allclose((found[1:] - shift) / factor, expected[1:], atol=1e-3)


def test_any_batch_size_gives_the_same_predictions(new_loop, device):
    stream = make_stream(device.afford(5000, 40))
    batch = make_batch(*stream)
    step = device.afford(333, 7)
    with new_loop() as loop:
        parts = [loop.process(batch[at : at + step]) for at in range(0, len(batch), step)]
    cut = np.concatenate([part.predictions for part in parts])
    np.testing.assert_array_equal(cut, predictions_of(new_loop, *stream))


def test_predict_is_what_the_next_event_gets(new_loop, device):
    batch = make_batch(*make_stream(device.afford(3000, 40)))
    with new_loop() as loop:
        loop.process(batch[:-8])
        for at in range(len(batch) - 8, len(batch)):
            event = batch[at : at + 1]
            rows = loop.users.find(event["user"]), loop.items.find(event["item"])
            predicted = loop.rating.predict(*rows, loop.counts.events).rating
            np.testing.assert_allclose(predicted, loop.process(event).predictions, atol=1e-5)
