import numpy as np
import pytest

from driftrec.events.batch import joined, make_batch
from driftrec.events.meaning import PLAIN, VIEW
from driftrec.loop.duplicates import Duplicates
from driftrec.loop.report import make_report
from driftrec.models.events import NO_TIME, Events
from driftrec.store.parts import digest
from tests.support.streams import ratings, run, with_column

NONE = np.nan
RATING = {"task": "rating", "tuner.enabled": False}


def marked(events, duplicates=None, action=0):
    """Each event is a user, an item, a rating and a time."""
    users, items, values, times = zip(*events, strict=True)
    events = Events(
        first=0,
        users=np.array(users, np.int32),
        items=np.array(items, np.int32),
        ratings=np.array(values, float),
        times=np.array(times),
        actions=np.full(len(users), action, np.uint8),
        is_duplicate=np.empty(len(users), bool),
    )
    (duplicates or Duplicates()).mark(events)
    return np.flatnonzero(events.is_duplicate).tolist()


CASES = {
    "a rating, later": ([(0, 0, 4, 1), (1, 1, 4, 1), (0, 0, 4, 1)], [2]),
    "ratings without a time": ([(user, 0, 4, NO_TIME) for user in (0, 1, 0, 0)], [3]),
    "a rating, stamped anew": ([(0, 0, 4, 1), (0, 0, 4, 2), (0, 0, 4, 3)], [1, 2]),
    "rated again": ([(0, 0, 4, 1), (1, 1, 4, 2), (0, 0, 4, 3)], []),
    "other fields": ([(0, 0, 4, 1), (0, 0, 5, 1), (0, 1, 5, 1), (1, 1, 5, 1), (1, 1, NONE, 1)], []),
    "a click": ([(0, 0, NONE, 1), (1, 1, NONE, 2), (0, 0, -NONE, 1)], [2]),
    "a reload": ([(0, 0, NONE, 1), (0, 0, NONE, 2)], []),
    "a basket": ([(0, 0, NONE, 1), (0, 1, NONE, 1), (0, 1, NONE, 1)], []),
    "clicks without a time": ([(0, 1, NONE, 1), (0, 0, NONE, NO_TIME), (0, 0, NONE, NO_TIME)], []),
}


@pytest.mark.parametrize("case", CASES)
def test_which_events_are_duplicates(case):
    events, expected = CASES[case]
    assert marked(events) == expected
    duplicates = Duplicates()
    assert [place for place, event in enumerate(events) if marked([event], duplicates)] == expected


def test_another_action_is_another_event():
    duplicates = Duplicates()
    found = [marked([(0, 0, NONE, 1)], duplicates, action) for action in (VIEW, PLAIN, VIEW)]
    assert found == [[], [], [0]]


def test_a_large_message_is_found_again_and_no_other_event_is():
    random = np.random.default_rng(0)
    events = [(*row, time) for time, row in enumerate(random.integers(300, size=(100_000, 3)))]
    found = marked([*events, *events[-10_000:]])
    assert min(found) >= len(events)
    assert len(found) > 9800


def test_an_erased_user_leaves_no_fingerprint():
    duplicates = Duplicates()
    events = [(7, item, 3, item) for item in range(500)]
    marked(events, duplicates)
    duplicates.forget(np.array([7]), np.array([], int))
    assert digest(duplicates) == digest(Duplicates())
    marked([(8, 0, 3, 0), *events], duplicates)
    duplicates.forget(np.array([7]), np.array([], int))
    assert marked([*events, (8, 0, 3, 0)], duplicates) == [500]


@pytest.mark.parametrize("resent", ["each event", "each event, stamped anew", "each message"])
def test_a_second_delivery_does_not_flatter_the_error(resent):
    stream = ratings(10, users=2000)
    if resent == "each message":
        twice = joined([stream[s : s + 500] for s in range(0, len(stream), 500) for _ in range(2)])
    else:
        twice = stream.take(np.arange(2 * len(stream)) // 2)
    if resent.endswith("anew"):
        twice = with_column(twice, "timestamp", np.arange(len(twice)))
    once = make_report(run(stream, RATING)[0].loop)
    trace, predictions, _ = run(twice, RATING)
    assert np.sqrt(np.mean((twice["rating"].to_numpy() - predictions) ** 2)) < 0.95 * once.rmse
    assert make_report(trace.loop).rmse > once.rmse
    assert trace.loop.scores.cumulative.ratings == pytest.approx(len(stream), abs=10)
    assert trace.loop.counts.events == len(twice)


def test_a_stuck_producer_is_no_drift_and_narrows_no_interval():
    loop = run(ratings(10), RATING)[0].loop
    unseen = np.array([-1], np.int32)
    before = loop.rating.predict(unseen, unseen, 20_000)
    loop.process(make_batch(["u"] * 30_000, ["i"] * 30_000, np.full(30_000, 3.0)))
    assert loop.counts.drifts == 0
    after = loop.rating.predict(unseen, unseen, 50_000)
    assert after.high - after.low > 0.9 * (before.high - before.low)
