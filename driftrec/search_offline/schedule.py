"""How the budget is shared between the named models and the whole space, and when to stop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from driftrec.models.neural.architecture import NAMED_ARCHITECTURES, Architecture
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate, Space
from driftrec.search_offline.strategy import Strategy
from driftrec.search_offline.trial import Trial, TrialRequest, best_first, cutoff, least_gain

ROUND_TRIALS = 10
# A trial goes on while it may still come among this many of the best architectures.
CUTOFF_PLACE = 5


class Round(NamedTuple):
    """The trials to run next, and whether they are for the named models."""

    named: bool
    requests: list[TrialRequest]


def leaders(trials: Sequence[Trial]) -> dict[Architecture, Trial]:
    """The best trial of each architecture on validation data, the best of them first."""
    best: dict[Architecture, Trial] = {}
    for trial in best_first(trials):
        if trial.outcome.validation:
            best.setdefault(trial.candidate.architecture, trial)
    return best


class Schedule:
    """The planner of a search's rounds.

    Rounds for the named models alternate with the search, so any budget is shared alike.
    """

    def __init__(self, settings: SearchSettings, random_seed: int, workers: int = 1) -> None:
        self._settings = settings
        self._random_seed = random_seed
        self._space = Space(settings)
        self._round_trials = settings.round_trials or max(ROUND_TRIALS, workers)

    def next_round(self, trials: Sequence[Trial]) -> Round | None:
        """The round that follows whole rounds of `trials`, or None at the end of the search."""
        settings = self._settings
        searched = sum(not trial.named for trial in trials)
        count = int(min(self._round_trials, (settings.trial_limit or math.inf) - searched))
        if count <= 0 or self._has_converged(trials):
            return None
        strategy = Strategy(self._space, trials, settings, self._random_seed)
        named_rounds = len({trial.round for trial in trials if trial.named})
        due = settings.named_every and named_rounds * settings.named_every < searched + count
        if due and (requests := self._named_requests(trials, strategy)):
            return Round(True, requests)
        chosen = strategy.choose(self._space.candidates, count)
        competitors = list(leaders(trials).values())
        requests = [self._request(each, competitors, CUTOFF_PLACE) for each in chosen]
        return Round(False, requests) if requests else None

    def _named_requests(self, trials: Sequence[Trial], strategy: Strategy) -> list[TrialRequest]:
        """A named model starts in the middle of each range, and competes only with itself."""
        records = {
            architecture: [each for each in trials if each.candidate.architecture == architecture]
            for architecture in NAMED_ARCHITECTURES
        }
        requests = []
        # A time budget may cut the round short, so those with the fewest trials go first.
        for architecture, own in sorted(records.items(), key=lambda record: len(record[1])):
            options = (
                self._space.around(architecture) if own else [self._space.middle(architecture)]
            )
            requests += [self._request(each, own, 1) for each in strategy.choose(options, 1)]
        return requests

    def _request(
        self, candidate: Candidate, competitors: Sequence[Trial], place: int
    ) -> TrialRequest:
        """For a trial that goes on while it may still reach this place among the competitors."""
        if not self._settings.stop_weak_trials:
            return TrialRequest(candidate)
        bar = least_gain(competitors, place)
        return TrialRequest(candidate, cutoff(competitors, place), least_gain=bar)

    def _has_converged(self, trials: Sequence[Trial]) -> bool:
        """The paper's rule: no gain in `patience` trials since the named models were beaten."""
        best = next(iter(leaders(trials).values()), None)
        if best is None or best.candidate.architecture in NAMED_ARCHITECTURES:
            return False
        since = sum(not trial.named and trial.round > best.round for trial in trials)
        return since >= self._settings.patience
