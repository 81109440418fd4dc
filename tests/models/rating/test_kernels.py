"""What every factorisation does, on every device."""

import threading
from concurrent.futures import CancelledError
from itertools import pairwise

import numpy as np
import pytest

from driftrec.models.head import COUNT, HEAD
from driftrec.tables.rows import VOID
from tests.support.learners import (
    ITEMS,
    LATE,
    SETTINGS,
    USERS,
    assert_same_tables,
    changed,
    make_events,
    new_learner,
    tables,
    trained_learner,
)
from tests.support.plain_learners import PLAIN

ROUNDING = 2e-4
EVERY_PAIR = np.divmod(np.arange((USERS - 1) * (ITEMS - 1)), ITEMS - 1)


@pytest.fixture(params=SETTINGS)
def kind(request):
    return request.param


def assert_like_the_plain_version(kind, learner, events, first):
    plain = PLAIN[kind](learner)
    expected = plain.learn(events, first)
    np.testing.assert_allclose(learner.learn(events, first), expected, atol=ROUNDING)
    assert_same_tables(tables(learner)[:2], (plain.users, plain.items), ROUNDING)


@pytest.mark.parametrize(
    ("size", "first", "few"), [(16, 0, 80), (5, LATE, 300), (40, LATE, 40), (200, LATE, 12)]
)
def test_the_kernel_computes_the_plain_version(kind, device, size, first, few):
    learner = new_learner(kind, device.setting, embedding_size=size)
    assert_like_the_plain_version(kind, learner, make_events(device.afford(2500, few)), first)


def test_the_papers_model_without_biases_too(device):
    learner = new_learner("sgd", device.setting, biases=False, l2=0, rehearsal=1)
    assert_like_the_plain_version("sgd", learner, make_events(device.afford(1000, 50)), LATE)


def test_mature_items_are_not_rehearsed(device):
    learner = new_learner("kalman", device.setting)
    rows = trained_learner("kalman")
    learner.users = rows.users
    learner.items = rows.items
    learner.items.values[: ITEMS - 1, COUNT] = 1e6 * (np.arange(ITEMS - 1) % 2) + 1
    assert_like_the_plain_version("kalman", learner, make_events(50), LATE)


def test_after_a_drift_each_row_regains_variance_once(device):
    told, untold = (new_learner("kalman", device.setting, drift_noise=0.9) for _ in range(2))
    for learner in (told, untold):
        rows = trained_learner("kalman")
        learner.users = rows.users
        learner.items = rows.items
    told.notice_drift()
    assert_like_the_plain_version("kalman", told, make_events(50), LATE)
    untold.learn(make_events(50), LATE)
    assert told.items.used[:, HEAD + 16 :].sum() > 1.02 * untold.items.used[:, HEAD + 16 :].sum()


def test_cutting_the_events_changes_no_bit(kind, device):
    events = make_events(device.afford(5000, 70))
    whole = new_learner(kind, device.setting)
    cut = new_learner(kind, device.setting)
    # Among the parts are an empty one, a void event alone, and one that ends with its block.
    ends = [0, 1, 1, 5, 6, 28, 45, len(events) - 9, len(events)]
    parts = [cut.learn(events[start:stop], LATE + start) for start, stop in pairwise(ends)]
    np.testing.assert_array_equal(np.concatenate(parts), whole.learn(events, LATE))
    assert_same_tables(tables(cut), tables(whole))


def test_no_prediction_sees_its_own_rating_or_a_later_one(kind, device):
    events = make_events(45)
    events["past_user"] = VOID
    events["low"] = -9
    events["high"] = 9
    altered = events.copy()
    altered["target"][20:] += 1
    honest, other = (
        trained_learner(kind, device.setting).learn(e, LATE) for e in (events, altered)
    )
    np.testing.assert_array_equal(honest[:21], other[:21])
    assert (honest[21:] != other[21:]).any()


@pytest.mark.parametrize("unseen", ["", "user", "item", "user item"])
def test_predict_is_what_learn_would_predict(kind, device, unseen):
    learner = trained_learner(kind, device.setting)
    events = make_events(4, 9, 9)
    learner.learn(events[:3], LATE)
    event = events[3:]
    before = tables(learner)
    event["low"] = -np.inf
    event["high"] = np.inf
    asked = {side: event[side].copy() for side in ("user", "item")}
    for side in unseen.split():
        event[side] = {"user": USERS, "item": ITEMS}[side] - 1
        asked[side][:] = -1
    predicted = learner.predict(asked["user"], asked["item"], LATE + 3)
    assert_same_tables(tables(learner), before)
    np.testing.assert_allclose(
        predicted, learner.learn(event, LATE + 3), atol=0 if device.name == "cpu" else 1e-5, rtol=0
    )


def test_every_changed_row_is_marked(kind, device):
    learner = trained_learner(kind, device.setting)
    events = make_events(100)[-8:]
    before = tables(learner)
    for rows in (learner.users, learner.items, learner.shared):
        rows.changed[:] = False
    learner.learn(events, LATE)
    for rows, old in zip((learner.users, learner.items, learner.shared), before, strict=True):
        moved = np.flatnonzero((rows.used != old).any(1))
        assert len(moved) and set(moved) <= set(rows.marked())
    assert set(learner.users.marked()) <= {*events["user"], *events["past_user"]}


def test_tables_grow_and_rows_can_be_wiped_between_events(kind, device):
    learner = new_learner(kind, device.setting, users=2, items=2)
    plain = PLAIN[kind](new_learner(kind))
    for step, rows in enumerate((2, 3, 9, USERS)):
        events = make_events(12, rows, rows, random_seed=step)
        learner.users.grow(rows)
        learner.items.grow(rows)
        expected = plain.learn(events, LATE + 12 * step)
        np.testing.assert_allclose(learner.learn(events, LATE + 12 * step), expected, atol=ROUNDING)
        learner.users.put(events["user"][:1], 0)
        plain.users[events["user"][0]] = 0
    assert_same_tables([learner.users.used], [plain.users], ROUNDING)


def test_shrinking_drops_the_same_weak_columns_from_both_tables(kind, device):
    learner = trained_learner(kind, device.setting, embedding_size=20)
    learner.learn(make_events(5, 9, 9), LATE)
    users, items, _ = tables(learner)
    strength = users[:-1, HEAD : HEAD + 20].var(0) * items[:-1, HEAD : HEAD + 20].var(0)
    kept = np.argsort(-strength)[:6]
    learner.configure(changed(learner.settings, embedding_size=6))
    for old, new in zip((users, items), tables(learner), strict=False):
        np.testing.assert_array_equal(new[:, :HEAD], old[:, :HEAD])
        old, new = (rows[:, HEAD:].reshape(len(rows), learner.PLANES, -1) for rows in (old, new))
        np.testing.assert_array_equal(new[:, :, :6], old[:, :, kept])
        assert not new[:, :, 6:].any()


def test_growing_adds_orthogonal_columns_and_keeps_the_estimates(kind, device):
    learner = trained_learner(kind, device.setting, embedding_size=4)
    learner.learn(make_events(5, 9, 9), LATE)
    old_users, old_items, _ = tables(learner)
    before = learner.predict(*EVERY_PAIR, LATE)
    learner.configure(changed(learner.settings, embedding_size=20))
    users, items = (rows[:, HEAD : HEAD + 20] for rows in tables(learner)[:2])
    old_products = old_users[:, HEAD : HEAD + 4] @ old_items[:, HEAD : HEAD + 4].T
    np.testing.assert_allclose(users @ items.T, old_products, atol=1e-6)
    np.testing.assert_allclose(items[:, :4].T @ items[:, 4:], 0, atol=1e-5)
    assert (items[:, 4:].std(0) > 0.01).all()
    # The corrector of `kalman` sees that the new factors are uncertain.
    assert np.abs(learner.predict(*EVERY_PAIR, LATE) - before).max() < 0.02
    learner.learn(make_events(5, 9, 9), LATE + 5)
    assert learner.users.used[:, HEAD + 4 : HEAD + 20].any(0).all()


def test_a_candidate_shares_no_memory_with_its_parent(kind, device):
    parent = trained_learner(kind, device.setting)
    events = make_events(10)
    parent.learn(events, LATE)
    candidate = parent.excerpt(np.arange(USERS), np.arange(ITEMS))
    for learning, resting in ((candidate, parent), (parent, candidate)):
        before = tables(resting)
        learning.learn(events, LATE + 10)
        assert_same_tables(tables(resting), before)
    assert_same_tables(tables(candidate), tables(parent))


def test_try_out_scores_each_candidate_as_if_it_learned_alone(kind, device):
    learner = trained_learner(kind, device.setting)
    events = make_events(device.afford(2700, 36))
    axis = learner.settings.SPACE[1]
    candidates = [
        changed(learner.settings, embedding_size=size, **{axis.name: axis.value(position)})
        for size, position in [(16, 0.4), (3, 0.5), (32, 0.3), (32, 0.6)]
    ]
    before = tables(learner)
    counted = slice(len(events) // 3, None)
    found = learner.try_out(candidates, events, LATE, counted, 3, threading.Event())
    assert_same_tables(tables(learner), before)
    for candidate, losses in zip(candidates, found, strict=True):
        alone = trained_learner(kind)
        alone.configure(candidate)
        squares = (events["target"] - alone.learn(events, LATE)) ** 2 * (events["user"] != VOID)
        expected = [part.sum() for part in np.split(squares[counted], 3)]
        np.testing.assert_allclose(losses, expected, rtol=ROUNDING)


def test_try_out_takes_no_candidates_and_can_be_cancelled(kind, device):
    learner = new_learner(kind, device.setting)
    cancelled = threading.Event()
    window = make_events(10), 0, slice(None), 2, cancelled
    assert learner.try_out([], *window) == []
    cancelled.set()
    with pytest.raises(CancelledError):
        learner.try_out([learner.settings], *window)


@pytest.mark.parametrize("position", [0, 1])
def test_no_corner_of_the_search_space_diverges(kind, device, position):
    axes = SETTINGS[kind].SPACE[device.afford(0, 1) :]
    learner = new_learner(kind, device.setting, **{a.name: a.value(position) for a in axes})
    events = make_events(device.afford(50_000, 40))
    events["target"] = np.where(events["target"] > 0, 16, -16)
    assert np.isfinite(learner.learn(events, LATE)).all()
    assert all(np.isfinite(table).all() for table in tables(learner))
