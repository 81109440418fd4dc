from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.events.batch import erasures, joined
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.models.head import BIAS, HEAD
from driftrec.models.ranking.embedding.examples import Examples
from driftrec.models.ranking.embedding.formulas import (
    BIAS_ENERGY,
    CONTEXT_ENERGY,
    ENERGY,
    POPULARITY,
)
from driftrec.models.ranking.embedding.learner import Ranker
from driftrec.models.ranking.settings import RankerSettings
from driftrec.settings import make_settings
from tests.support.streams import clicks, ratings, run, with_column

EVERY = {"task": "ranking", "ranking.score_every": 1}


def draw(examples, users, items, first=0):
    users, items = np.array(users, np.int32), np.array(items, np.int32)
    return examples.draw(users, items, np.ones(len(users), bool), first)


def plain_step(users, items, example, size):
    """One step as the docs describe it, in float64, for distinct items. Returns the loss."""
    q, c, user = items[:, HEAD : HEAD + size], items[:, -size:], users[example["user"]]
    context, shown = (example[name][example[name] >= 0] for name in ("context", "items"))
    weights = 0.8 ** np.arange(len(context))
    weights /= np.linalg.norm(weights)
    query = user[HEAD:] + weights @ (q + c)[context]
    odds = np.exp(q[shown] @ query + items[shown, BIAS])
    errors = (np.arange(len(shown)) == 0) - odds / odds.sum()
    gradient = errors @ q[shown]
    items[shown, ENERGY] += errors**2 * np.mean(query**2)
    items[shown, BIAS_ENERGY] += errors**2
    steps = (0.08 * errors / np.sqrt(0.1 + items[shown, ENERGY]))[:, None]
    q[shown] += steps * query - 0.01 * np.abs(steps) * q[shown]
    items[shown, BIAS] += 0.3 * errors / np.sqrt(1 + items[shown, BIAS_ENERGY])
    user[HEAD:] += 0.1 * gradient / np.sqrt(0.1 + 0.999 * user[ENERGY] + np.mean(gradient**2))
    energies = 0.1 + items[context, CONTEXT_ENERGY] + weights**2 * np.mean(gradient**2)
    c[context] += (0.14 * weights / np.sqrt(energies))[:, None] * (gradient - 0.01 * c[context])
    tied = 0.12 * weights / np.sqrt(energies + 0.1 + items[context, ENERGY])
    q[context] += tied[:, None] * gradient
    return -np.log(odds[0] / odds.sum())


@pytest.mark.parametrize("size", [32, 64])
def test_the_kernel_takes_the_plain_step(size):
    random, ranker = np.random.default_rng(0), Ranker(RankerSettings(embedding_size=size), 0)
    ranker.users.grow(20)
    ranker.items.grow(90)
    stream = draw(Examples(True, 0), random.integers(20, size=900), random.integers(90, size=900))
    ranker.learn(stream.examples, 0)
    example = stream.examples[-1:].copy()
    example["items"], example["context"] = np.r_[:40, [-1] * 8], np.r_[50:60, [-1] * 6]
    users, items = ranker.users.used.astype(float), ranker.items.used.astype(float)
    loss = plain_step(users, items, example[0], size)
    assert ranker.learn(example, 900)[0] == pytest.approx(loss, abs=1e-3)
    np.testing.assert_allclose(ranker.users.used[:, HEAD:], users[:, HEAD:], atol=2e-4)
    np.testing.assert_allclose(ranker.items.used[:, HEAD:], items[:, HEAD:], atol=2e-4)
    np.testing.assert_allclose(ranker.items.used[:, BIAS], items[:, BIAS], atol=2e-4)


def test_popularity_is_the_share_of_negatives():
    items = np.r_[np.zeros(40_000, int), np.ones(20_000, int), np.full(2000, 2)]
    examples = draw(Examples(True, 0), np.zeros(len(items)), items).examples
    ranker = Ranker(RankerSettings(), 0)
    ranker.users.grow(1)
    ranker.items.grow(3)
    ranker.learn(examples, 0)
    negatives, popularity = examples["items"][-2000:, 1:], np.exp(ranker.items.used[:, POPULARITY])
    drawn = (negatives == 0).sum() / (negatives == 1).sum()
    assert popularity[0] / popularity[1] == pytest.approx(drawn, rel=0.05)


@given(st.lists(st.tuples(st.sampled_from("aaaaui"), st.integers(0, 2**32)), max_size=25))
def test_seen_sets_are_sets(actions):
    examples, expected = Examples(False, 0), defaultdict(set)
    draw(examples, [5], [299])
    expected[5].add(299)
    for action, random_seed in actions:
        random, nothing = np.random.default_rng(random_seed), np.empty(0, int)
        users, items = random.integers(6, size=150), random.integers(300, size=150)
        if action == "a":
            drawn = draw(examples, users, items)
            for user, item, fresh, shown in zip(
                users, items, drawn.fresh, drawn.examples["items"], strict=True
            ):
                assert fresh == (item not in expected[user])
                expected[user].add(item)
                assert not expected[user] & set(shown[1:])
        elif action == "u":
            examples.forget(users[:1], nothing)
            expected[users[0]] = set()
        else:
            examples.forget(nothing, items)
            for user in range(6):
                expected[user] -= set(items)
                assert not set(examples.context(user)) & set(items)
        for user in range(6):
            assert sorted(examples.seen.of(user)) == sorted(expected[user])
    assert examples.seen.slots <= 7 * 1024


@pytest.mark.parametrize("repeats", [False, True])
def test_ranks_are_those_of_a_full_sort_before_each_event(repeats):
    batch, settings = clicks(700, users=9, items=120), EVERY | {"ranking.repeats": repeats}
    loop, had, counts = Loop(make_settings(settings)), defaultdict(set), Counter()
    expected, popular = [], []
    for number in range(len(batch)):
        event = batch[number : number + 1]
        (user,), (item,) = loop.users.find(event["user"]), loop.items.find(event["item"])
        offered = [row for row in counts if repeats or row not in had[user]]
        rank = popular_rank = np.inf
        if item in offered:
            context = loop.ranking.examples.context(user)
            scores = loop.ranking.learner.scores(user, context, np.array(offered))
            rank = (scores >= scores[offered.index(item)]).sum()
            popular_rank = sum(counts[row] >= counts[item] for row in offered)
        expected.append(rank)
        popular.append(popular_rank)
        loop.process(event)
        (user,), (item,) = loop.users.find(event["user"]), loop.items.find(event["item"])
        had[user].add(item)
        counts[item] += 1
    trace, _, ranks = run(batch, settings)
    report = make_report(trace.loop)
    np.testing.assert_array_equal(ranks, expected)
    assert report.recall_at_20 == pytest.approx(np.mean(ranks <= 20))
    assert report.ndcg_at_20 == pytest.approx(np.mean((ranks <= 20) / np.log2(1 + ranks)))
    assert report.popular_recall_at_20 == pytest.approx(np.mean(np.array(popular) <= 20))


def test_no_rank_depends_on_a_later_event():
    batch, settings = clicks(20_000, items=600), EVERY | {"ranking.learning_rate": 0.004}
    trace, _, ranks = run(batch, settings)
    assert any(decision.adopted for decision in trace.decisions)
    for end in (300, 12_287, 15_361):
        other = joined([batch[:end], clicks(3000, items=900, random_seed=1)])
        np.testing.assert_array_equal(run(other, settings)[2][:end], ranks[:end])


def test_a_larger_catalogue_is_sampled_more_thinly_and_without_bias():
    batch = clicks(40_000, users=400, items=1280)
    (every, _, ranks), (sampled, _, some_ranks) = run(batch, EVERY), run(batch, {"task": "ranking"})
    ranked = ~np.isnan(some_ranks)
    assert ranked[10_000:].mean() == pytest.approx(0.1, abs=0.01)
    np.testing.assert_array_equal(some_ranks[ranked], ranks[ranked])
    recalls = (trace.loop.ranking.recall.cumulative.recall for trace in (every, sampled))
    assert next(recalls) == pytest.approx(next(recalls), abs=0.025)


def test_a_disliked_item_is_seen_but_not_learned():
    batch = ratings(1)
    liked = batch["rating"].to_numpy() >= 4
    trace, _, ranks = run(batch, EVERY | {"ranking.liked_from": 4})
    loop, examples = trace.loop, trace.loop.ranking.examples
    users, items = loop.users.find(batch["user"]), loop.items.find(batch["item"])
    np.testing.assert_array_equal(~np.isnan(ranks), liked)
    for user in range(20):
        assert set(examples.seen.of(user)) == set(items[users == user])
        assert set(examples.context(user)) - {-1} == set(items[(users == user) & liked])


def test_an_erased_user_leaves_nothing_to_the_next_owner_of_the_row():
    batch = clicks(3000)
    loop = run(joined([batch, erasures([batch["user"][0].as_py()])]), EVERY)[0].loop
    assert not loop.ranking.learner.users.used[0].any()
    loop.process(with_column(batch[:1], "user", ["new"]))
    assert loop.users.find(pa.array(["new"])) == [0]
    assert list(loop.ranking.examples.seen.of(0)) == [0]
    assert set(loop.ranking.examples.context(0)) == {0, -1}


@pytest.mark.parametrize("items", [1, 2, 300])
def test_the_highest_learning_rate_stays_finite(items):
    settings = EVERY | {"ranking.learning_rate": 3, "tuner.enabled": False}
    ranker = run(clicks(20_000, 2, items), settings | {"ranking.repeats": True})[0].loop.ranking
    assert np.isfinite(ranker.learner.items.used).all()
    assert np.isfinite(ranker.learner.users.used).all()
