"""The search on a time split: each held-out event is predicted from the history up to it."""

import math
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
import torch

from driftrec.errors import DriftrecError
from driftrec.events.batch import make_batch
from driftrec.events.meaning import USUAL
from driftrec.models.neural.architecture import Architecture
from driftrec.models.neural.network import Network
from driftrec.search_offline.adam import Adam
from driftrec.search_offline.dataset import Part, history_levels, split_events
from driftrec.search_offline.evaluators import final_evaluator
from driftrec.search_offline.linear import Linearised
from driftrec.search_offline.metrics import Fusion
from driftrec.search_offline.search import run_search
from driftrec.search_offline.seed import load_seed
from driftrec.search_offline.trial import Outcome, Trial, TrialRequest, TrialRunner, best_first
from driftrec.search_offline.wanted import wanted_events
from tests.support.searches import HISTORY_DOT, quick, taste_events

RATING = quick(split="time")
RANKING = quick(split="time", task="ranking")


def sessions(count=600, length=5):
    """Each user comes once, and stays among the ten items of one of twelve groups."""
    random = np.random.default_rng(0)
    users = np.arange(count).repeat(length)
    items = 10 * random.integers(12, size=count)[users] + random.integers(10, size=len(users))
    return pa.table(make_batch(users.astype(str), items.astype(str), [None] * len(users)))


def random_network(dataset, architecture=HISTORY_DOT.architecture):
    torch.manual_seed(0)
    network = Network(architecture, 4, history_levels(dataset.task), *dataset.shape)
    for weights in network.parameters():
        torch.nn.init.normal_(weights, std=0.5 * weights.requires_grad, mean=0.1)
    return network.requires_grad_(False)


def rows(*parts):
    return zip(*(column.tolist() for column in Part.joined(parts)), strict=True)


def test_rating_errors_match_a_walk_through_the_events(events):
    _, _, dataset, test = split_events(events, RATING, 0)
    network = random_network(dataset, Architecture("history", "id", "multiply", "sum"))
    histories = defaultdict(list)
    for user, item, rating in rows(dataset.training, dataset.validation):
        histories[user].append(2 * item + (rating > 0))
    misses = defaultdict(list)
    errors = []
    for user, item, rating in rows(test):
        vector = network.users.table[histories[user]].sum(0) / math.sqrt(len(histories[user]) + 5)
        product = network.head(vector * network.items.table[item])
        score = product + network.users.biases[user] + network.items.biases[item]
        bias = sum(misses[user]) / (len(misses[user]) + 8)
        predicted, given = map(dataset.scale.ratings, (score + bias, torch.tensor(rating)))
        errors.append(float(predicted - given))
        misses[user].append(rating - score)
        histories[user].append(2 * item + (rating > 0))
    metrics = final_evaluator(dataset, test, 1)(Fusion([network], dataset.histories()))
    assert metrics["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))), rel=1e-5)


@pytest.mark.parametrize("has_repeats", [True, False])
def test_ranks_match_a_walk_through_the_events(has_repeats):
    stream = sessions(100, 14) if has_repeats else taste_events(700)
    _, _, dataset, test = split_events(stream, RANKING, 0)
    network = random_network(dataset, Architecture("history", "id", "multiply", "sum"))
    candidates = dataset.trained_shape[1]
    sums = torch.zeros(dataset.shape[0], 4)
    had = defaultdict(list)
    ranks = []
    for user, item, _ in rows(dataset.training, dataset.validation, test):
        vector = sums[user] / math.sqrt(min(len(had[user]), 5) + 5)
        scores = network.head(vector * network.items.table) + network.items.biases
        if not has_repeats:
            scores[had[user]] = -math.inf
        ranks.append(int((scores[:candidates] >= scores[item]).sum()) if item < candidates else 999)
        sums[user] = sums[user] * (0.8 if len(had[user]) >= 5 else 1) + network.users.table[item]
        had[user].append(item)
    ranks = np.array(ranks[-len(test.users) :])
    expected = {
        "recall_at_20": np.mean(ranks <= 20),
        "ndcg_at_20": np.mean((ranks <= 20) / np.log2(ranks + 1)),
    }
    assert 0 < expected["recall_at_20"] < 1
    evaluate = final_evaluator(dataset, test, 10**9)
    assert evaluate(Fusion([network], dataset.histories())) == pytest.approx(expected)


@pytest.mark.parametrize("loss", ["softmax", "bpr"])
def test_histories_are_seen_to_help_users_who_came_after_training(loss):
    def recall(user_encoding, **changes):
        settings = RANKING.model_copy(update={"max_checks": 8, "ranking_loss": loss} | changes)
        runner = TrialRunner(split_events(sessions(), settings, 0).dataset, settings, 0)
        architecture = Architecture(user_encoding, "id", "multiply", "sum")
        outcome, _ = runner.run(TrialRequest(HISTORY_DOT._replace(architecture=architecture)))
        return outcome.validation["recall_at_20"]

    # Guessing has 0.17, and a session's first event can only be guessed.
    assert recall("history") > 0.7
    assert recall("id") < 0.3
    assert recall("history", validation="paper") < 0.3


@pytest.mark.parametrize(
    ("changes", "liked_from", "least"),
    [({}, "auto", 3), ({}, 4, 4), ({}, None, 1), ({"validation": "paper"}, "auto", 1)],
)
def test_a_low_rating_is_no_like_unless_as_in_the_paper(events, changes, liked_from, least):
    wanted = wanted_events(events, RANKING.model_copy(update=changes), USUAL, liked_from)
    # The scale is found from the first ratings.
    assert min(wanted["rating"].to_pylist()[100:]) == least


def test_only_the_items_with_the_most_training_events_are_kept(events):
    split = split_events(events, quick(split="time", max_items=10), 0)
    counts = Counter(events["item"].to_pylist()[:1600])
    assert set(split.vocabulary.items.to_pylist()) == {item for item, _ in counts.most_common(10)}
    assert len(split.history) == sum(count for _, count in counts.most_common(10))
    never_again = pa.table(make_batch(["u"] * 99, np.arange(99).astype(str), [1.0] * 99))
    with pytest.raises(DriftrecError, match=r"Raise search\.max_items"):
        split_events(never_again, quick(split="time", max_items=10), 0)


def test_adam_takes_the_steps_of_torchs_own():
    own, other = (torch.linspace(-1, 2, 5).requires_grad_() for _ in range(2))
    unused = torch.ones(1, requires_grad=True)
    optimiser = Adam([own, unused], 0.1, weight_decay=0.3)
    reference = torch.optim.Adam([other], 0.1, weight_decay=0.3)
    for _ in range(3):
        reference.zero_grad()
        (own**3 + other**3).sum().backward()
        optimiser.step()
        reference.step()
    torch.testing.assert_close(own, other)
    assert unused == 1


def test_the_winner_adds_most_for_its_cost():
    def trial(size, rmse, gain, penalty):
        outcome = Outcome("finished", validation={"rmse": rmse}, gain=gain, penalty=penalty)
        return Trial(0, False, HISTORY_DOT._replace(embedding_size=size), outcome)

    cheap = trial(1, rmse=0.9, gain=0.010, penalty=0.001)
    dear = trial(2, rmse=0.8, gain=0.011, penalty=0.003)
    harmful = trial(3, rmse=0.7, gain=-0.01, penalty=0.001)
    unmeasured = trial(4, rmse=0.6, gain=None, penalty=0.001)
    assert best_first([unmeasured, harmful, dear, cheap]) == [cheap, dear, harmful, unmeasured]


@pytest.mark.parametrize("settings", [RATING, RANKING])
def test_a_trained_network_gains_and_a_trial_without_time_is_not_measured(events, settings):
    settings = settings.model_copy(update={"max_checks": 20})
    runner = TrialRunner(split_events(events, settings, 0).dataset, settings, 0)
    assert runner.run(TrialRequest(HISTORY_DOT, seconds=0))[0].gain is None
    outcome, _ = runner.run(TrialRequest(HISTORY_DOT))
    assert outcome.gain > 0.005
    assert outcome.penalty == pytest.approx(3 * settings.cost_penalty)  # 8 multiplications


def test_a_weak_network_goes_on_if_it_gains_enough(events):
    settings = RATING.model_copy(update={"max_checks": 8})
    runner = TrialRunner(split_events(events, settings, 0).dataset, settings, 0)
    free, stopped, spared = (
        runner.run(TrialRequest(HISTORY_DOT, cutoff, least_gain=least_gain))[0]
        for cutoff, least_gain in ((math.inf, 1), (-9, 1), (-9, -1))
    )
    assert (stopped.status, len(stopped.curve)) == ("stopped", 3)
    assert stopped.gain not in (None, free.gain)
    assert (spared.status, spared.curve, spared.gain) == ("finished", free.curve, free.gain)


@pytest.mark.parametrize("name", ["history/history/multiply/vec", "history_mlp/id/concat/sum"])
def test_a_network_that_is_linear_in_the_user_keeps_its_scores(name):
    dataset = split_events(sessions(), RANKING, 0).dataset
    network = random_network(dataset, Architecture(*name.split("/")))
    histories = dataset.histories()
    linear = Linearised(network, histories)
    targets, contexts, biases = linear.ranking_vectors()
    listed = torch.from_numpy(linear.rows)
    items = histories.encode(network)[1].take(listed)
    after_one = network.users(network.users.table[listed], torch.ones(len(listed)))
    scores = network.score_grid(items._replace(vectors=after_one, biases=0 * items.biases), items)
    popularity = histories.items.counts[listed].log1p().numpy()
    np.testing.assert_allclose(contexts @ targets.T + biases + popularity, scores, atol=1e-4)


def test_a_ranking_search_leaves_its_protocol_and_gain_in_the_seed(tmp_path):
    result = run_search(sessions().to_batches(), tmp_path, RANKING)
    seed = load_seed(tmp_path)
    assert (seed.protocol, seed.gain) == ("stream", result.gain)
    assert result.gain is not None and result.ranked_users == 300
    assert len(seed.history) == 2400  # with its repeats
