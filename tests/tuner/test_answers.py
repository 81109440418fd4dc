"""What the tuner does about a drift or a login, and that neither depends on batches or restarts."""

from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.events.batch import joined, make_batch, merges
from driftrec.loop.prequential import Loop
from driftrec.loop.scores import BLOCK
from driftrec.queries.queries import Queries
from driftrec.settings import make_settings
from driftrec.store.parts import digest
from tests.loop.test_logins import restarted
from tests.support.streams import clicks, ratings, run

DRIFTING = ratings(45, 33)
QUICK = {"task": "rating", "tuner.steps_per_window": 1, "tuner.fixed": "embedding_size"}


@pytest.mark.parametrize("unrated", [0, 777])
def test_a_drift_is_answered_within_a_block(unrated):
    stream = joined([clicks(unrated), DRIFTING]) if unrated else DRIFTING
    trace, *_ = run(stream, QUICK)
    (alarm,) = trace.loop.drifts
    answer = next(decision for decision in trace.decisions if decision.reason == "drift")
    assert alarm <= answer.start < alarm + BLOCK


def test_a_round_that_is_under_way_does_not_hold_up_the_answer():
    trace, *_ = run(DRIFTING, QUICK)
    (alarm,) = trace.loop.drifts
    last = [decision for decision in trace.decisions if decision.reason == "start"][-1]
    assert last.end < alarm <= last.at < alarm + BLOCK < last.end + (last.end - last.start) // 4


@pytest.fixture(scope="module")
def before_the_drift():
    return run(DRIFTING[:66_000], QUICK)[0].loop, digest(run(DRIFTING, QUICK)[0].loop)


@settings(max_examples=6)
@given(cuts=st.lists(st.integers(66_000, 80_000), min_size=1, max_size=3))
def test_restarts_around_an_alarm_change_nothing(before_the_drift, cuts):
    loop, unbroken = before_the_drift
    for stop in [*sorted(cuts), len(DRIFTING)]:
        with closing(restarted(loop)) as loop:
            loop.process(DRIFTING[loop.counts.events : stop])
    assert digest(loop) == unbroken


def test_new_settings_keep_a_merge_of_users():
    stream = ratings(3)
    items = sorted(set(stream["item"].to_pylist()))[:30]
    visits = [
        make_batch(["account"], items[:1], [3.0]),
        make_batch(["visitor"] * 30, items, [5.0] * 30),
        merges(["visitor"], ["account"], 0),
    ]
    events = joined([stream[:2000], *visits, stream[2000:]])
    start = QUICK | {"model.factor_variance": 0.0017, "tuner.least_gain": 0}
    with closing(Loop(make_settings(start))) as loop:
        loop.process(events[:4000])
        with closing(restarted(loop)) as tuned:
            tuned.process(events[4000:])
    (decision,) = tuned.decisions
    assert decision.adopted
    chosen = {f"model.{name}": value for name, value in decision.adopted.items()}
    always = run(events, {"task": "rating", "tuner.enabled": False} | chosen)[0].loop
    pairs = pa.array(["account"] * 30), pa.array(items)
    found, expected = (Queries(each).predict(*pairs).rating for each in (tuned, always))
    np.testing.assert_array_equal(found, expected)
