import math
from concurrent.futures import Future
from threading import Timer
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from benchmarks.search_leak import errors_on_shuffled
from driftrec.errors import DriftrecError
from driftrec.models.neural.architecture import Architecture
from driftrec.models.neural.network import Network
from driftrec.search_offline.dataset import history_levels, split_events
from driftrec.search_offline.evaluators import final_evaluator, ranked_sample
from driftrec.search_offline.training import Trainer
from driftrec.search_offline.trial import NOT_STARTED, TrialRequest, TrialRunner
from driftrec.search_offline.workers import run_trials
from tests.support.searches import HISTORY_DOT, quick, taste_events, with_ratings


def runner(events, **changes):
    settings = quick(**{"max_checks": 20} | changes)
    return TrialRunner(split_events(events, settings, 0).dataset, settings, 0)


def test_the_time_split_trains_on_the_past(events):
    split = split_events(events, quick(split="time"), 0)
    assert split.history.equals(events.slice(0, 1_600))
    assert split.vocabulary.items.take(split.test.items.numpy()).to_pylist() == (
        events["item"].slice(1_800).to_pylist()
    )
    assert split.dataset.scale.centre == pytest.approx(events["rating"].to_numpy()[:1_600].mean())


def test_a_random_split_has_each_event_once(events):
    split = split_events(events, quick(), 0)
    parts = split.dataset.training, split.dataset.validation, split.test
    assert [len(part.users) for part in parts] == [1_600, 200, 200]
    assert len(torch.cat([part.users * 1_000 + part.items for part in parts]).unique()) == 2_000
    assert not split.history.equals(split_events(events, quick(), 1).history)


def test_events_that_cannot_be_used_are_left_out(events):
    twice = pa.concat_tables([events, with_ratings(events, [None] * len(events))])
    for task in ("rating", "ranking"):
        assert len(split_events(twice, quick(task=task), 0).history) == 1_600
    counts = events["item"].value_counts().to_pylist()
    rare = {entry["values"] for entry in counts if entry["counts"] < 15}
    kept = set(split_events(events, quick(min_records=15), 0).vocabulary.items.to_pylist())
    assert rare and kept == {entry["values"] for entry in counts} - rare
    with pytest.raises(DriftrecError, match="--task ranking"):
        split_events(twice.slice(len(events)), quick(), 0)


def test_ranking_metrics_match_their_definition():
    # With so many items, the users are judged in several blocks.
    split = split_events(taste_events(9_000, 900, 4_000), quick(task="ranking"), 0)
    dataset = split.dataset
    test = split.test
    scores = torch.rand(dataset.shape, generator=torch.Generator().manual_seed(0)).double()
    for part in (dataset.training, dataset.validation, test):
        scores[part.users, part.items] += 0.9 * torch.rand(len(part.users))

    class Model:
        def score_all(self, users):
            return scores[users]

    recalls = []
    gains = []
    for user in test.users.unique():
        seen, also_seen, wanted = (
            set(part.items[part.users == user].tolist())
            for part in (dataset.training, dataset.validation, test)
        )
        order = scores[user, : dataset.trained_shape[1]].topk(100).indices.tolist()
        top = [item for item in order if item not in seen | also_seen][:20]
        discounts = 1 / np.log2(np.arange(2, 22))
        recalls.append(len(wanted & set(top)) / len(wanted))
        gains.append(discounts @ [item in wanted for item in top] / discounts[: len(wanted)].sum())
    expected = {"recall_at_20": np.mean(recalls), "ndcg_at_20": np.mean(gains)}
    assert 0.1 < expected["recall_at_20"] < 0.9
    assert final_evaluator(dataset, test, max_pairs=10**9)(Model()) == pytest.approx(expected)


def test_a_ranking_past_its_deadline_counts_the_users_left_as_misses(monkeypatch):
    monkeypatch.setattr("driftrec.search_offline.metrics.SCORES_AT_ONCE", 1)  # a user at a time
    _, _, dataset, test = split_events(taste_events(), quick(task="ranking"), 0)
    perfect = torch.zeros(dataset.shape)
    perfect[test.users, test.items] = 1
    model = SimpleNamespace(score_all=lambda users: perfect[users])
    ten_users = 10 * dataset.trained_shape[1]
    evaluate = final_evaluator(dataset, test, ten_users)
    assert evaluate(model)["recall_at_20"] == 1
    share = 10 / len(ranked_sample(dataset, test, ten_users))
    assert evaluate(model, deadline=0)["recall_at_20"] == pytest.approx(share)


def test_a_trial_without_time_takes_one_step_if_it_is_needed_and_else_none(events):
    trials = runner(events)
    steps = []
    add_gradients = trials.trainer._add_gradients
    trials.trainer._add_gradients = lambda *given: steps.append(add_gradients(*given))
    assert trials.run(TrialRequest(HISTORY_DOT, seconds=0, is_needed=False)) == (NOT_STARTED, {})
    outcome, weights = trials.run(TrialRequest(HISTORY_DOT, seconds=0))
    assert (outcome.status, len(outcome.curve), len(steps)) == ("out of time", 1, 1)
    assert weights


def test_an_overdue_trial_is_dropped_unless_it_is_needed():
    class Slow:
        def submit(self, request):
            future = Future()
            if request.is_needed:
                Timer(0.1, future.set_result, ["result"]).start()
            return future

    needed = TrialRequest(HISTORY_DOT, seconds=0.01)
    requests = iter([needed, needed._replace(is_needed=False)])
    assert list(run_trials([Slow(), Slow()], requests)) == [(needed, "result")]


def test_the_test_part_shares_no_memory_with_what_workers_get(events):
    for column in split_events(events, quick(), 0).dataset.validation:
        assert column.untyped_storage().nbytes() == column.nbytes


def test_training_predicts_no_event_from_a_history_that_holds_it(events):
    trainer = Trainer(split_events(events, quick(), 0).dataset, quick())
    withheld = []
    predicted = []
    encode = trainer.histories.encode
    loss = trainer._loss
    trainer.histories.encode = lambda network, fold: withheld.append(fold) or encode(network, fold)
    trainer._loss = lambda *arguments: predicted.append(arguments[-1]) or loss(*arguments)
    next(trainer.train(HISTORY_DOT, 0))
    assert torch.cat(withheld).sort()[0].tolist() == list(range(1_600))
    for fold, part in zip(withheld, predicted, strict=True):
        assert all(map(torch.equal, trainer.dataset.training.take(fold), part))


@pytest.mark.parametrize("task", ["rating", "ranking"])
def test_gradients_gathered_in_blocks_are_autograds(events, task, monkeypatch):
    monkeypatch.setattr("driftrec.search_offline.training.pairs_at_once", lambda device: 150)
    settings = quick(task=task)
    trainer = Trainer(split_events(events, settings, 0).dataset, settings)
    architecture = Architecture("history_mlp", "id", "multiply", "vec")
    network = Network(architecture, 4, history_levels(task), *trainer.dataset.shape)
    fold = torch.arange(0, 1_600, 4)
    training = trainer.dataset.training

    torch.manual_seed(0)
    trainer._add_gradients(network, fold)

    torch.manual_seed(0)
    lookups = [side.take for side in trainer.histories.encode(network, fold)]
    loss = sum(trainer._loss(network, *lookups, training.take(part)) for part in fold.split(150))
    expected = torch.autograd.grad(loss / 160, list(network.parameters()))
    torch.testing.assert_close([weights.grad for weights in network.parameters()], list(expected))


def test_no_architecture_beats_the_mean_on_shuffled_ratings(events):
    ratios = errors_on_shuffled(events, quick(learning_rates=(0.04,)))
    assert len(ratios) == 135
    # With 200 test events, luck alone is worth a per cent or two.
    assert min(ratios) > 0.98


def test_every_loss_learns(events):
    # The ratings' sd is 1.1, and guessing has a recall of 0.2.
    assert runner(events).run(TrialRequest(HISTORY_DOT))[0].validation["rmse"] < 0.75
    for loss in ("softmax", "bpr"):
        ranking = runner(events, task="ranking", ranking_loss=loss).run(TrialRequest(HISTORY_DOT))
        assert ranking[0].validation["recall_at_20"] > 0.4


def test_why_a_trial_ends(events):
    trials = runner(events)
    finished = trials.run(TrialRequest(HISTORY_DOT))[0]
    stopped = trials.run(TrialRequest(HISTORY_DOT, cutoff=-9))[0]
    late = trials.run(TrialRequest(HISTORY_DOT, seconds=0))[0]
    assert (finished.status, finished.loss) == ("finished", min(finished.curve))
    assert (stopped.status, stopped.curve) == ("stopped", finished.curve[:3])
    assert (late.status, len(late.curve)) == ("out of time", 1)
    assert late.loss > finished.curve[0]  # after one step, not a whole epoch


@pytest.mark.parametrize("task", ["rating", "ranking"])
@pytest.mark.parametrize(
    ("change", "message"),
    [({"learning_rate": 1e30}, "diverged"), ({"embedding_size": 2**50}, "allocate")],
)
def test_a_failed_trial_does_not_affect_the_next(events, task, change, message):
    trials = runner(events, task=task, max_checks=1)
    before = trials.run(TrialRequest(HISTORY_DOT))[0]
    failed = trials.run(TrialRequest(HISTORY_DOT._replace(**change)))[0]
    assert (failed.status, failed.loss) == ("failed", math.inf)
    assert message in failed.error
    assert trials.run(TrialRequest(HISTORY_DOT))[0].curve == before.curve
