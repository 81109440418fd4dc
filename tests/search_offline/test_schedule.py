from collections import Counter
from statistics import mean

import pytest
from pydantic import ValidationError

from driftrec.models.neural.architecture import NAMED_ARCHITECTURES
from driftrec.search_offline.schedule import Schedule, leaders
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.trial import Outcome, Trial, is_behind

GOOD = ("history", "history_mlp", "max", "vec", 64, 0.01, 24)


def distance_from_good(candidate):
    return sum(choice != good for choice, good in zip(candidate.choices, GOOD, strict=True))


def play(loss=distance_from_good, **changes):
    """The trials of a search in which `loss` stands in for training."""
    schedule = Schedule(SearchSettings(**changes), random_seed=0)
    trials = []
    while plan := schedule.next_round(trials):
        number = len(trials)
        for candidate, *_ in plan.requests:
            outcome = Outcome("finished", (loss(candidate),), {"rmse": loss(candidate)})
            trials.append(Trial(number, plan.named, candidate, outcome))
    return trials


def test_reinforce_and_the_predictor_both_beat_random_search():
    def late_loss(strategy, predictor):
        trials = play(trials=60, named_every=0, strategy=strategy, predictor=predictor)
        return mean(trial.outcome.loss for trial in trials[-20:])

    plain = late_loss("random", False)
    assert late_loss("reinforce", False) < plain - 1
    assert late_loss("random", True) < plain - 2
    assert late_loss("reinforce", True) < plain - 2


def test_named_models_get_their_share_and_nothing_is_tried_twice():
    trials = play(trials=45, predictor=False)
    named = Counter(trial.candidate.architecture for trial in trials if trial.named)
    assert named == dict.fromkeys(NAMED_ARCHITECTURES, 3)
    assert len({trial.candidate for trial in trials}) == len(trials) == 45 + 33


def test_the_search_stops_once_it_has_beaten_the_named_models_and_stalled():
    def searched(named_loss):
        def loss(candidate):
            return named_loss if candidate.architecture in NAMED_ARCHITECTURES else 1

        trials = play(loss, trials=80, patience=20, predictor=False)
        return sum(not trial.named for trial in trials)

    assert searched(named_loss=2) == 30
    assert searched(named_loss=0) == 80


def test_a_small_space_is_tried_once():
    one = {"encodings": "id", "interactions": "plus", "embedding_sizes": 4, "learning_rates": 0.1}
    assert len(play(**one, heads="[norm, sum]", weight_decays="0,1e-3", named_every=0)) == 4


def test_a_trial_is_behind_when_its_pace_cannot_take_it_to_the_hurdle():
    assert not is_behind([9, 9], cutoff=1)
    assert not is_behind([9, 8, 7], cutoff=3)
    assert is_behind([9, 8, 7], cutoff=2.9)
    assert is_behind([9, 4, 3.9, 3.8], cutoff=3)
    assert not is_behind([2, 5, 6], cutoff=3)


def test_a_named_model_has_only_itself_as_a_negative():
    trials = play(trials=20, predictor=False)
    schedule = Schedule(SearchSettings(predictor=False), random_seed=0)
    named, requests = schedule.next_round(trials)
    best = leaders(trials)
    assert named
    for request in requests:
        assert request.cutoff == best[request.candidate.architecture].outcome.loss
    searching = Schedule(SearchSettings(predictor=False, named_every=0), random_seed=0)
    fifth = sorted(trial.outcome.loss for trial in best.values())[4]
    assert {request.cutoff for request in searching.next_round(trials).requests} == {fifth}


def test_budgets():
    assert [SearchSettings(budget=text).budget for text in ("90", "1.5m", "2h")] == [90, 90, 7_200]
    assert (SearchSettings().trial_limit, SearchSettings(budget=5).trial_limit) == (100, None)
    for text in ("soon", "0s", "-1m"):
        with pytest.raises(ValidationError):
            SearchSettings(budget=text)
