"""The embedding's kernels, against plain numpy."""

from collections import defaultdict

import numpy as np
import pytest

from driftrec.loop.prequential import Loop
from driftrec.models.head import BIAS, HEAD
from driftrec.models.ranking.embedding.examples import CONTEXT, EXAMPLE, NEGATIVES
from driftrec.models.ranking.embedding.formulas import (
    BIAS_ENERGY,
    CONTEXT_ENERGY,
    ENERGY,
    POPULARITY,
    QUERY,
)
from driftrec.models.ranking.embedding.quantised import QuantisedIndex, score_exactly
from driftrec.tables.rows import VOID
from tests.models.ranking.logs import grouped, unrated
from tests.support.servers import settings_with


def trained(size):
    loop = Loop(settings_with({"task": "ranking", "ranking.embedding_size": size}))
    loop.process(unrated(*grouped(600, users=20, items=90)))
    return loop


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
    embedding = trained(size).ranking.ranker.embedding
    example = np.zeros(1, EXAMPLE)
    example["items"] = np.r_[:40, [VOID] * (1 + NEGATIVES - 40)]
    example["context"] = np.r_[50:60, [VOID] * (CONTEXT - 10)]
    users = embedding.users.used.astype(float)
    items = embedding.items.used.astype(float)
    loss = plain_step(users, items, example[0], size)
    assert embedding.learn(example, 900)[0] == pytest.approx(loss, abs=1e-3)
    np.testing.assert_allclose(embedding.users.used[:, HEAD:], users[:, HEAD:], atol=2e-4)
    np.testing.assert_allclose(embedding.items.used[:, HEAD:], items[:, HEAD:], atol=2e-4)
    np.testing.assert_allclose(embedding.items.used[:, BIAS], items[:, BIAS], atol=2e-4)


def test_only_users_with_more_than_five_items_take_a_vector():
    loop = Loop(settings_with({"task": "ranking"}))
    users = np.repeat(np.arange(4), [5, 6, 1, 30])
    loop.process(unrated(users, np.arange(len(users))))
    vectors = loop.ranking.ranker.embedding.users
    assert vectors.used.any(axis=1).tolist() == [False, True, False, True]
    assert vectors.held.size == 1 + 2


def examples_of(users, items):
    """The loop after these events, and the examples that were made of them."""
    loop = Loop(settings_with({"task": "ranking", "ranking.embedding_size": 16}))
    blocks = []
    learn = loop.ranking.tuner.learn

    def keep(block, *arguments):
        blocks.append(block.copy())
        return learn(block, *arguments)

    loop.ranking.tuner.learn = keep
    loop.process(unrated(users, items))
    return loop, np.concatenate(blocks)


def test_an_example_has_the_items_before_it_and_negatives_that_the_user_has_not_had():
    users, items = grouped(1024, users=20)
    loop, examples = examples_of(users, items)
    had = defaultdict(list)
    for user, item, example in zip(users, items, examples, strict=True):
        row = loop.items.row_of(f"i{item}")
        assert (example["user"] == VOID) == (row in had[user])
        if row in had[user]:
            had[user].remove(row)
        else:
            assert example["context"].tolist() == (had[user][::-1] + [VOID] * CONTEXT)[:CONTEXT]
            assert example["items"][0] == row
            assert not {row, *had[user]} & set(example["items"][1:])
        had[user].append(row)
    assert (examples["items"][:, NEGATIVES // 2] != VOID).mean() > 0.4


def test_popularity_is_the_share_of_negatives():
    items = np.r_[np.zeros(40_000, int), np.ones(20_000, int), np.full(2000, 2)]
    loop, examples = examples_of(np.arange(len(items)), items)
    negatives = examples["items"][-1800:, 1:]
    popularity = np.exp(loop.ranking.ranker.embedding.items.used[:, POPULARITY])
    drawn = (negatives == 0).sum() / (negatives == 1).sum()
    assert popularity[0] / popularity[1] == pytest.approx(drawn, rel=0.05)


@pytest.mark.parametrize("size", [5, 64, 100])
def test_quantised_scores_are_close_bounds_while_the_model_learns(size):
    loop = trained(size)
    embedding = loop.ranking.ranker.embedding
    index = QuantisedIndex()
    random = np.random.default_rng(0)
    for step in range(3):
        index.update(embedding)
        model = embedding.model()
        model.scratch[QUERY, :size] = query = random.normal(size=size)
        items = embedding.items.used
        popularity = np.maximum(items[:, POPULARITY], -4)
        expected = items[:, HEAD : HEAD + size] @ query + items[:, BIAS] + popularity
        exact = score_exactly(model, np.arange(len(items), dtype=np.int32))
        np.testing.assert_allclose(exact, expected, atol=1e-4)
        slack = index.bounds(model) - exact
        assert 0 <= slack.min() <= slack.max() < 0.2
        loop.process(unrated(*grouped(100, users=30, items=130, random_seed=step)))
