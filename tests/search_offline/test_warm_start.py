"""From a search's network to a learner, for every architecture."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import torch

from driftrec.models.neural.architecture import NAMED_ARCHITECTURES, Architecture
from driftrec.models.neural.online.formulas import NEURAL_VECTORS
from driftrec.search_offline.seed import load_seed, save_seed
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Space
from tests.support.seeds import SEEN, Searcher, seeded, taste_seed, taste_stream

SPACE = Space(SearchSettings()).architectures
OTHERS = [Architecture("history", "id", "plus", "vec"), *set(NAMED_ARCHITECTURES) - set(SPACE)]


@cache
def searcher(task):
    return Searcher(taste_stream()[:1200], task, checks=1)


def rows_of(loop, events):
    return loop.users.find(events["user"]), loop.items.find(events["item"])


def test_the_space_has_135_architectures():
    assert len(set(SPACE)) == 135


@pytest.mark.parametrize("task", ["rating", "ranking"])
@pytest.mark.parametrize("architecture", SPACE + OTHERS, ids=str)
def test_it_starts_as_it_ended_offline_and_learns_new_ids(architecture, task, tmp_path):
    seed = searcher(task).seed(architecture, weight_decay=0.1)
    save_seed(replace(seed, events=seed.history), tmp_path)  # nothing is left to catch up on
    seed = load_seed(tmp_path)
    later = taste_stream()[3000:5000]
    with seeded(seed) as loop:
        learner = loop.member.learner
        users, items = rows_of(loop, later)
        assert (users < 0).any() and (items < 0).any()
        at_first = learner.predict(users, items)
        if task == "rating":
            at_first = seed.vocabulary.scale.ratings(torch.from_numpy(at_first)).numpy()
        offline = seed.predict(later["user"].to_pylist(), later["item"].to_pylist())
        np.testing.assert_allclose(at_first, offline, atol=1e-4, rtol=1e-4)

        before = loss_on(loop, seed, later)
        loop.process(later)
        assert loss_on(loop, seed, later) < before
        for table, old, new in zip(
            (learner.users, learner.items), (users, items), rows_of(loop, later), strict=True
        ):
            assert np.isfinite(table.used).all()
            assert table.values[new[old < 0], NEURAL_VECTORS:].any() or cancels_out(
                architecture, task
            )


def cancels_out(architecture, task):
    """A user's vector that is only added to every score changes no ranking."""
    additive = architecture.interaction in ("minus", "concat", "plus")
    return task == "ranking" and additive and architecture.head in ("sum", "vec")


def loss_on(loop, seed, events):
    users, items = rows_of(loop, events)
    scores = loop.member.learner.predict(users, items)
    if seed.vocabulary.task == "rating":
        return np.mean((scores - seed.vocabulary.part(pa.table(events)).ratings.numpy()) ** 2)
    negatives = np.random.default_rng(0).integers(len(loop.items), size=len(items))
    return np.logaddexp(0, loop.member.learner.predict(users, negatives) - scores).mean()


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_histories_grow_as_if_pooled_offline(task):
    stream = taste_stream()[:SEEN]
    pairs = np.char.add(np.array(stream["user"], str), np.array(stream["item"], str))
    stream = stream.take(np.sort(np.unique(pairs, return_index=True)[1]))
    seed = Searcher(stream, task).seed(Architecture("history", "history", "multiply", "sum"))
    events = seed.events.slice(0, len(stream) // 256 * 256)
    settings = {"seeding__learning_rate": 1e-12, "ranking__liked_from": None}
    with seeded(replace(seed, events=events), **settings) as loop:
        learner = loop.member.learner
        vocabulary = seed.vocabulary
        with torch.no_grad():
            users, items = replace(seed, history=events).histories.encode(seed.winners[0].network)
        inputs, _ = learner.user_inputs(loop.users.find(vocabulary.users))
        np.testing.assert_allclose(inputs, users.vectors[:-1], atol=1e-5)
        rows = loop.items.find(vocabulary.items)[None].repeat(len(inputs), 0)
        products = learner.score(inputs, rows) - learner.score(0 * inputs, rows)
        np.testing.assert_allclose(products, (users.vectors @ items.vectors.T)[:-1, :-1], atol=1e-4)


def test_the_network_learns_more_than_biases():
    with seeded(taste_seed()) as loop:
        loop.process(taste_stream())
        network = loop.rating.scale.fit.spread * loop.member.blend.mean_losses[-1] ** 0.5
        assert network < 0.85 * loop.scores.windowed.baseline_rmse
