"""The combiner's kernels, against a plain network in float64."""

import numpy as np
import pytest

from driftrec.loop.prequential import Loop
from driftrec.models.ranking import combiner
from driftrec.models.ranking import network as layout
from driftrec.models.ranking.shortlist import FEATURES
from driftrec.queries.queries import Queries
from tests.models.ranking.logs import grouped, unrated
from tests.support.servers import settings_with


@pytest.fixture
def loop():
    loop = Loop(settings_with({"task": "ranking"}))
    loop.process(unrated(*grouped(800, users=60)))
    return loop


def plain_scores(weights, user_features, features):
    rows = weights.astype(float).reshape(-1, layout.HIDDEN)
    inputs, user, (output,), direct = np.split(rows, [layout._USER, layout.OUTPUT, layout.DIRECT])
    hidden = np.maximum(features @ inputs + user_features @ user, 0)
    return features @ direct.ravel()[:FEATURES] + hidden @ output


def log_likelihood(weights, kept):
    size = kept["size"]
    scores = plain_scores(weights, kept["user_features"], kept["features"][:size])
    scores += kept["offsets"][:size]
    return scores[0] - np.logaddexp.reduce(scores)


def learn_one_more_list(loop):
    """Returns it as it is kept."""
    network = loop.ranking.ranker.combiner.view()
    place = network.counters[combiner._LISTS]
    loop.process(unrated([999], [int(Queries(loop).recommend().items[3].item[1:])]))
    assert network.counters[combiner._LISTS] == place + 1
    return network.lists[place]


def test_lists_are_scored_with_the_average_weights(loop):
    Queries(loop).recommend("u1")
    tables = loop.ranking.ranker.view()
    made = tables.shortlist
    size = made.size[0]
    weights = tables.network.layers[layout.AVERAGE]
    expected = plain_scores(weights, made.user_features, made.features[:size])
    assert size > 50
    np.testing.assert_allclose(made.scores[:size], expected, atol=1e-4)


def test_a_step_follows_the_gradient_of_the_log_likelihood(loop):
    learner = loop.ranking.ranker.combiner
    learner.forget(np.arange(60), np.arange(0))  # so that no other list is replayed
    layers = learner.view().layers
    weights, _, squares = layers.astype(float)
    kept = learn_one_more_list(loop)
    places = np.r_[: len(weights) : 7, len(weights) - 100 : len(weights)]
    gradient = np.empty(len(places))
    for index, place in enumerate(places):
        nudge = 1e-6 * (np.arange(len(weights)) == place)
        change = log_likelihood(weights + nudge, kept) - log_likelihood(weights - nudge, kept)
        gradient[index] = change / 2e-6
    squares = squares[places] * layout._SQUARES_KEPT + gradient**2
    expected = weights[places] + layout._RATE * gradient / np.sqrt(squares + 1)
    assert np.abs(gradient).max() > 0.1
    np.testing.assert_allclose(layers[layout.WEIGHTS, places], expected, atol=2e-5)


def test_a_kept_sample_stands_for_the_whole_shortlist(loop):
    shares = []
    for _ in range(20):
        kept = learn_one_more_list(loop)
        others = loop.ranking.ranker.view().shortlist.size[0] - 1
        assert kept["size"] < others
        shares.append(np.exp(kept["offsets"][1 : kept["size"]]).sum() / others)
    assert np.mean(shares) == pytest.approx(1, abs=0.05)


def test_one_user_has_few_of_the_kept_lists(loop):
    loop.process(unrated([999] * 1500, np.arange(1500) % 3))
    owners = loop.ranking.ranker.combiner.view().lists["user"]
    assert 0 < np.count_nonzero(owners == loop.users.row_of("u999")) <= len(owners) / 10


def test_it_goes_on_learning_where_there_are_few_users():
    loop = Loop(settings_with({"task": "ranking"}))
    loop.process(unrated(*grouped(3000, users=4)))
    layers = loop.ranking.ranker.combiner.view().layers
    before = layers.copy()
    loop.process(unrated(*grouped(2000, users=4, random_seed=1)))
    assert (layers != before).any()
