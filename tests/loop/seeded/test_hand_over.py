"""A seed that was validated as a stream hands its items to the compiled learners."""

from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from driftrec.cli.output import print_result
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.models.neural.architecture import Architecture
from driftrec.search_offline.seed import restore
from driftrec.store.parts import Changes, Update, digest
from tests.support.searches import taste_events
from tests.support.seeds import SEEN, Searcher, seeded, taste_stream
from tests.support.streams import with_column

LATER = taste_stream()[SEEN : 2 * SEEN]
TASKS = ["rating", "ranking"]


@cache
def seed_for(task):
    searcher = Searcher(taste_stream()[:SEEN], task, validation="stream")
    return searcher.seed(Architecture("history", "history", "multiply", "sum"))


def streamed_first(loop):
    plain = Loop(loop.settings.with_origin(None))
    plain.process(taste_stream()[:SEEN])
    plain.clear_scores()
    return closing(plain)


@pytest.mark.parametrize(("tuned", "first_window"), [(False, 512), (True, 400), (True, 512)])
def test_the_gain_stays_without_the_network(tuned, first_window):
    """With a first window of 512, a round is under way at the hand-over."""
    tuning = {"tuner__enabled": tuned, "tuner__first_window": first_window}
    with seeded(seed_for("rating"), **tuning) as loop, streamed_first(loop) as plain:
        assert not loop.member.active
        replica = Loop(loop.settings)
        Update(replica, list(Changes(loop).parts(everything=True))).apply()
        assert digest(replica) == digest(loop)
        loop.process(LATER)
        plain.process(LATER)
        assert loop.scores.cumulative.rmse < 0.97 * plain.scores.cumulative.rmse


def test_the_embedding_predicts_later_events_better():
    with seeded(seed_for("ranking")) as loop, streamed_first(loop) as plain:
        assert not loop.member.active and not loop.ranking.lists_every_event
        for each in (loop, plain):
            each.process(LATER)
        own, other = (each.ranking._losses.latest()[-2:, 2].sum() for each in (loop, plain))
        assert own < other


@pytest.mark.parametrize("task", TASKS)
def test_the_report_gives_the_figures_of_both_starts(task, capsys):
    seed = seed_for(task)
    with seeded(seed, ranking__score_every=1) as loop:
        report = make_report(loop)
    comparison = report.seed.comparison
    compared = SEEN - (SEEN - report.seed.retired_at) // 2
    with closing(Loop(loop.settings.with_origin(None))) as plain:
        plain.process(taste_stream()[:compared])
        plain.clear_scores()
        plain.process(taste_stream()[compared:SEEN])
        unseeded = make_report(plain)
    # The report leaves out a duplicate or two.
    assert comparison.unseeded == pytest.approx(unseeded.rmse or unseeded.ndcg_at_20, rel=2e-3)
    assert comparison.seeded != comparison.unseeded
    print_result(report, as_json=False)
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert last_line == report.seed.verdict
    assert f"{comparison.seeded:.4f} with the seed" in last_line


def test_held_out_ratings_do_not_reach_the_weights_that_predict_them():
    seed = seed_for("rating")
    ratings = seed.events["rating"].to_numpy().copy()
    ratings[-1] -= 1
    other = replace(seed, events=seed.events.set_column(2, "rating", [ratings]))
    with seeded(seed) as one, seeded(other) as another:
        first, second = (each.prefix.comparison for each in (one, another))
    last = with_column(taste_stream()[SEEN - 1 : SEEN], "rating", ratings[-1:])
    with seeded(replace(seed, events=seed.events.slice(0, SEEN - 1))) as before:
        (error,) = before.process(last).predictions - ratings[-1]
    changed = first.events * (second.seeded**2 - first.seeded**2)
    assert changed == pytest.approx(error**2 - (error - 1) ** 2, abs=1e-4)


@pytest.mark.parametrize(
    ("gain", "words"), [(-0.01, "nothing more"), (0.01, "went on without the seed's model")]
)
def test_a_harmful_network_leaves_the_stream_as_it_would_be_without(gain, words):
    seed = seed_for("rating")
    candidate, network = seed.winners[0]
    random = np.random.default_rng(0)
    noise = {
        name: 30 * random.normal(size=weights.shape).astype(np.float32)
        for name, weights in network.state_dict().items()
    }
    winners = [restore(candidate, noise, seed.vocabulary)]
    with seeded(replace(seed, winners=winners, gain=gain)) as loop, streamed_first(loop) as plain:
        assert digest(loop.rating.learner) == digest(plain.rating.learner)
        assert words in make_report(loop).seed.verdict


def test_a_learner_that_cannot_take_the_items_gets_the_network():
    with seeded(seed_for("rating"), model__kind="sgd") as loop:
        assert loop.member.active and loop.member.lifetime.retired_at is None


def test_a_kept_ranking_network_follows_recent_items_as_it_did_offline():
    # Without repeats, of which a stream counts only some.
    stream = taste_events().to_batches()[0]
    searcher = Searcher(stream, "ranking", checks=2, validation="stream")
    seed = searcher.seed(Architecture("history", "id", "multiply", "sum"))
    settings = {"seeding__learning_rate": 1e-12, "ranking__liked_from": None}
    with seeded(seed, seeding__keep_network=True, **settings) as loop:
        inputs, _ = loop.member.learner.user_inputs(loop.users.find(seed.vocabulary.users))
    users, _ = replace(seed, history=seed.events).histories.encode(seed.winners[0].network)
    # Offline, items older than the last 16 are left out.
    expected = users.vectors[:-1].detach().numpy()
    assert np.linalg.norm(inputs - expected) < 0.05 * np.linalg.norm(expected)
