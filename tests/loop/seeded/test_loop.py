"""A seeded loop keeps every promise of the loop."""

from contextlib import closing
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pytest

from driftrec.events.batch import Kind, control_events, erasures
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.loop.seeded.blend import WEIGHTS, Blend
from driftrec.models.ranking.ranks import HEAD_LENGTH
from driftrec.queries.queries import Queries
from driftrec.settings import make_settings
from driftrec.store.parts import Changes, Update, announce_restored, digest
from driftrec.tables.stored import state_bytes
from driftrec.tuner.tuner import STEP
from tests.support.seeds import SEEN, feed, seeded, taste_seed, taste_stream
from tests.support.streams import with_column

STREAM, LONG = taste_stream()[SEEN:], taste_stream(3 * STEP)
CHEAP = {"ranking__score_every": 16}


@pytest.fixture(params=["rating", "ranking"])
def seed(request):
    return taste_seed(request.param)


class Replica:
    """Follows a loop by checkpoints alone."""

    def __init__(self, loop):
        self.loop, self._changes = Loop(loop.settings), Changes(loop)
        self.update(everything=True)

    def update(self, everything=False):
        parts = list(self._changes.parts(everything))
        Update(self.loop, parts).apply()
        self._changes.saved()
        return sum(len(part.data) for part in parts)


def test_any_batch_size_gives_the_same(seed):
    outcomes = []
    for step in (3, 257, 1000):
        with seeded(seed, task="both") as loop:
            outcomes.append((feed(loop, STREAM[:1000], step).tobytes(), digest(loop)))
            assert loop.member.weight > 0
    assert len(set(outcomes)) == 1


@pytest.mark.parametrize("column", ["rating", "item"])
def test_no_prediction_sees_its_own_event_or_a_later_one(seed, column):
    events, cut = STREAM[:600], 400
    values = events[column].to_pylist()
    later = {"rating": [9.0] * 200, "item": ["é7"] * 200}[column]
    other = with_column(events, column, values[:cut] + later)
    with seeded(seed) as one, seeded(seed) as another:
        same = slice(cut + (column == "rating"))
        np.testing.assert_array_equal(
            feed(one, events, 600)[:, same], feed(another, other, 600)[:, same]
        )


def test_the_compiled_learner_is_the_one_that_streamed_the_history(seed):
    task = seed.vocabulary.task
    with (
        seeded(
            seed, tuner__enabled=True, tuner__first_window=256, model__factor_variance=2
        ) as loop,
        closing(Loop(loop.settings.with_origin(None))) as plain,
    ):
        plain.process(taste_stream()[:SEEN])
        learner_of = attrgetter("rating.learner" if task == "rating" else "ranking.ranker")
        assert digest(learner_of(loop)) == digest(learner_of(plain))
        assert task == "ranking" or loop.hyperparameters["factor_variance"] < 2


def test_checkpoints_hold_everything_through_tuning_and_erasure(seed):
    bad_start = {"tuner__enabled": True, "seeding__learning_rate": 0.001, **CHEAP}
    with seeded(seed, **bad_start) as loop:
        replica = Replica(loop)
        for at in range(0, 38_000, 7600):  # it ends inside a block, while a round is under way
            loop.process(control_events(Kind.ERASE, [f"u{at % 97}"], at=-1))
            loop.process(LONG[at : at + 7600])
            replica.update()
            assert digest(replica.loop) == digest(loop)
        assert loop.member.tuner.phase == "searching"
        with closing(replica.loop) as resumed:
            announce_restored(resumed)
            rest = LONG[38_000:43_000]
            np.testing.assert_array_equal(feed(resumed, rest, 999), feed(loop, rest, 5000))
            assert digest(resumed) == digest(loop)
        assert loop.hyperparameters["seeding.learning_rate"] > 0.002


def test_a_checkpoint_costs_what_changed(seed):
    with seeded(seed, **CHEAP) as loop:
        loop.process(taste_stream()[: 150 * 256])
        member = Changes(loop.member)
        whole = sum(len(part.data) for part in member.parts(everything=True))
        member.saved()
        loop.process(taste_stream()[150 * 256 :][:5])
        assert sum(len(part.data) for part in member.parts(everything=False)) < whole / 100


def test_erasure_reaches_the_histories_the_open_block_and_the_window(seed):
    with seeded(seed, tuner__enabled=True, **CHEAP) as loop:
        loop.process(taste_stream()[: STEP + 1100])
        member, last = loop.member, taste_stream()[STEP + 1099 :][:1]["user"]
        (row,) = loop.users.find(last)
        window = member.tuner._window
        (local,) = window._users.find(np.array([row]))

        def traces():
            return [
                member.learner.users.values[row].any(),
                member.recent.users.values[row].any(),
                (member.recent.items.used // 2 - 1 == row).any(),
                window.before.users.values[local].any(),
                (member.learner._open.events.used["user"] == row).any(),
                (window.events.used["user"] == local).any(),
                (window.events.used["item_history"] == local).any(),
            ]

        assert all(traces())
        loop.process(erasures(last.to_pylist()))
        loop.process(STREAM[:600].filter(np.array(STREAM[:600]["user"]) != last[0].as_py()))
        assert not any(traces())


def test_expired_rows_are_blank_and_named_in_no_history(seed):
    limits = {"expiry__user_days": 0.02, "expiry__item_days": 0.02}
    renamed = LONG[SEEN:]
    for side in ("user", "item"):
        renamed = with_column(renamed, side, np.char.add("new", np.array(renamed[side], str)))
    with seeded(seed, **limits, **CHEAP) as loop:
        loop.process(renamed)
        member = loop.member
        for ids, rows, own, others in (
            (loop.users, member.learner.users, member.recent.users, member.recent.items),
            (loop.items, member.learner.items, member.recent.items, member.recent.users),
        ):
            free = np.flatnonzero(~ids.in_use(np.arange(ids.row_count)))
            assert len(free) > 50
            assert not rows.values[free].any() and not own.values[free].any()
            assert not np.isin(others.used // 2 - 1, free).any()


def test_a_network_that_earns_nothing_is_retired(seed):
    task = seed.vocabulary.task
    settings = {"seeding__patience": 8192, "tuner__enabled": True, **CHEAP}
    with seeded(seed, **settings, seeding__least_gain=0.9) as loop:
        replica = Replica(loop)
        loop.process(taste_stream()[: STEP - 1])
        assert loop.member.active
        size = state_bytes(loop.member)
        processed = loop.process(taste_stream()[STEP - 1 :])
        summary = make_report(loop).seed
        assert (summary.retired_at, summary.weight, loop.member.tuner.phase) == (STEP, 0, "off")
        assert state_bytes(loop.member) < size / 2
        loop.process(erasures(["u1"]))
        replica.update()
        assert digest(replica.loop) == digest(loop)
    with closing(Loop(loop.settings.with_origin(None))) as plain:
        alone = plain.process(taste_stream())
    field = "predictions" if task == "rating" else "ranks"
    np.testing.assert_array_equal(getattr(processed, field)[1:], getattr(alone, field)[STEP:])


def test_a_network_that_helps_stays_and_beats_the_compiled_learner():
    with seeded(taste_seed(), seeding__patience=STEP - SEEN) as loop:
        loop.process(taste_stream())
        assert loop.member.lifetime.joined_at < SEEN  # so it has been reviewed
        summary = make_report(loop).seed
    with closing(Loop(make_settings({"task": "rating", "tuner.enabled": False}))) as plain:
        errors = (plain.process(taste_stream()).predictions - taste_stream()["rating"])[SEEN:]
    assert summary.retired_at is None and summary.weight > 0
    assert summary.blend_error < min(summary.compiled_error, summary.network_error)
    assert loop.scores.cumulative.rmse < 0.99 * np.mean(errors**2) ** 0.5


def test_the_blend_follows_whichever_weight_does_best():
    blend, numbers = Blend(), np.arange(40_000)
    best = np.where(numbers < 20_000, 0.3, 0.8)
    chosen = WEIGHTS[blend.choose(numbers, (best[:, None] - WEIGHTS) ** 2)]
    assert not chosen[:256].any()
    np.testing.assert_allclose(chosen[256:20_000], 0.3)
    np.testing.assert_allclose(chosen[29_000:], 0.8)


def test_reranking_gives_the_ranks_that_are_scored(monkeypatch):
    with seeded(taste_seed("ranking"), ranking__score_every=1) as loop:
        loop.process(STREAM[:2000])
        queries = Queries(loop)
        moved = 0
        for at in range(2000, 2100):
            event = STREAM[at : at + 1]
            (choice,) = event.to_pylist()
            queries.refresh()
            answer = queries.recommend(choice["user"], n=1000).items
            assert (np.diff([each.score for each in answer]) <= 0).all()
            served = [each.item for each in answer]
            with monkeypatch.context() as patch:
                patch.setattr(loop.ranking, "member", None)
                alone = [each.item for each in queries.recommend(choice["user"], n=1000).items]
            assert served[HEAD_LENGTH:] == alone[HEAD_LENGTH:]
            (rank,) = loop.process(event).ranks
            if np.isfinite(rank):
                assert served[int(rank) - 1] == choice["item"]
                moved += alone[int(rank) - 1] != choice["item"]
        assert moved > 5


def test_a_seed_for_another_task_only_warms():
    with seeded(taste_seed("ranking"), task="rating") as loop:
        assert loop.member is None
        assert np.isfinite(loop.process(taste_stream()[:4000]).predictions).sum() == 4000 - SEEN


def test_events_without_ratings_or_liking_are_passed_over(seed):
    unrated = with_column(STREAM[:1000], "rating", pa.nulls(1000, pa.float64()))
    with seeded(seed, task="both", ranking__liked_from=4) as loop:
        loop.process(unrated)
        loop.process(with_column(STREAM[1000:2000], "rating", np.ones(1000)))
        assert np.isfinite(loop.process(STREAM[2000:2500]).predictions).all()
        assert np.isfinite(loop.member.learner.shared.used).all()
