import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

pytest.importorskip("river")  # the kernels' own tests run with no more than the numeric packages

from driftrec.events.batch import joined, make_batch
from driftrec.models.rating.limits import fit_limits
from driftrec.store.parts import digest
from tests.support.streams import ratings, run, with_column

RATING = {"task": "rating", "tuner.enabled": False}
EVENTS = 40_000
RANDOM = np.random.default_rng(0)
UNIFORM = RANDOM.random(EVENTS)
NORMAL = RANDOM.normal(size=EVENTS)


def stars():
    return ratings(20)["rating"].to_numpy().copy()


def learn(values, settings=None, cuts=()):
    trace, predictions, _ = run(
        with_column(ratings(20), "rating", values), RATING | (settings or {}), cuts
    )
    return trace.loop, predictions


def rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


ABSURD = {
    "a code": 99,
    "a negative code": -9999,
    "a time": 1.7e9,
    "the largest": 1e100,
    "near and far": RANDOM.uniform(-1000, 1000, EVENTS),
    "of any size": np.sign(NORMAL) * 10 ** RANDOM.uniform(2, 99, EVENTS),
}


@pytest.mark.parametrize("kind", ABSURD)
def test_one_absurd_rating_in_a_hundred_spoils_neither_the_rest_nor_the_report(kind):
    is_absurd = UNIFORM < 0.01
    clean = rmse((learn(stars())[1] - stars())[~is_absurd])
    loop, predictions = learn(np.where(is_absurd, ABSURD[kind], stars()))
    assert rmse((predictions - stars())[~is_absurd]) < 1.02 * clean
    assert loop.scores.cumulative.rmse == pytest.approx(clean, rel=0.03)
    assert loop.rating.scale.absurd_count == pytest.approx(is_absurd.sum(), rel=0.03)
    assert loop.counts.drifts == 0


@pytest.mark.parametrize("place", [0, 1, 2, 5, 30, 63, 64, 2047, 30_000])
@pytest.mark.parametrize("absurd", [9999, -1e100])
def test_no_single_rating_ruins_the_error_sums(place, absurd):
    values = stars()
    values[place] = absurd
    errors = learn(values)[0].scores.cumulative
    clean = learn(stars())[0].scores.cumulative
    assert errors.rmse == pytest.approx(clean.rmse, rel=0.02)
    assert errors.baseline_rmse == pytest.approx(clean.baseline_rmse, rel=0.02)


def test_an_absurd_rating_is_predicted_like_any_other_and_is_told_of(caplog):
    values = stars()
    values[30_000:30_004] = 1.7e9
    with caplog.at_level(logging.WARNING):
        _, predictions = learn(values)
    assert predictions[30_000] == learn(stars())[1][30_000]
    assert predictions.max() <= 5
    assert "such as 1.7e+09" in caplog.text


def test_one_user_cannot_change_the_scale():
    flood = make_batch(["bot"] * 5000, np.arange(5000).astype(str), np.full(5000, 1e9))
    trace, predictions, _ = run(joined([ratings(20)[:20_000], flood, ratings(20)[20_000:]]), RATING)
    assert predictions.max() <= 5
    assert trace.loop.scores.cumulative.rmse < 1.1 * learn(stars())[0].scores.cumulative.rmse


def test_a_change_of_scale_is_followed_soon_however_it_is_cut():
    values = stars()
    values[20_000:] *= 20
    values[UNIFORM < 0.01] = 1e9
    values[0] = -1e9
    loop, predictions = learn(values)
    assert loop.rating.scale.absurd_count < 400 + 1400
    late = np.flatnonzero(UNIFORM >= 0.01)[-5000:]
    assert rmse((predictions - values)[late]) < 0.7 * values[late].std()
    assert digest(learn(values, cuts=[1, 63, 64, 65, 20_100, 20_480])[0]) == digest(loop)


REAL = {
    "hours": np.exp(2 * NORMAL),
    "hours, mostly none": np.where(UNIFORM < 0.97, 0, np.exp(1.5 * NORMAL)),
    "counts": np.ceil(0.1 / UNIFORM),
    "rare clicks": (UNIFORM < 0.01) * 1.0,
    "rare weights": np.select([UNIFORM < 0.97, UNIFORM < 0.99], [1.0, 3], 10),
    "rare bad marks": np.select([UNIFORM < 0.01, UNIFORM < 0.3], [1.0, 4], 5),
}


@pytest.mark.parametrize("kind", REAL)
def test_a_real_tail_is_not_absurd(kind):
    assert learn(REAL[kind])[0].rating.scale.absurd_count < EVENTS / 1000


def test_a_number_that_the_settings_give_is_never_absurd():
    values = np.select([UNIFORM < 0.5, UNIFORM < 0.99], [1.0, 2], 500)
    assert learn(values)[0].rating.scale.absurd_count > 300
    assert learn(values, {"input.types": {"buy": 500}})[0].rating.scale.absurd_count == 0


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=100))
def test_the_limits_are_finite_and_hold_the_middle_half(values):
    ordered = np.sort(values)
    low, high = fit_limits(ordered, ())
    assert (
        -np.inf
        < low
        <= ordered[len(values) // 4]
        <= ordered[-1 - len(values) // 4]
        <= high
        < np.inf
    )
