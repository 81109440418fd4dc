"""Which candidates to try next: random search or REINFORCE, with or without the predictor."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from driftrec.search_offline.predictor import Predictor
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate, Space
from driftrec.search_offline.trial import Trial

_POLICY_RATE = 1.0


class Strategy:
    """The chooser of candidates for the round after `trials` (Algorithm 1, lines 3 to 6).

    It depends on nothing else, so that a resumed search proposes what it would have proposed.
    """

    def __init__(
        self, space: Space, trials: Sequence[Trial], settings: SearchSettings, random_seed: int
    ) -> None:
        self._space = space
        self._settings = settings
        self._random = np.random.default_rng([random_seed, len(trials)])
        self._tried = {trial.candidate for trial in trials}
        self._predictor = self._policy = None
        if trials and settings.predictor:
            self._predictor = Predictor(*self._examples(trials), int(self._random.integers(2**63)))
        if trials and settings.strategy == "reinforce":
            rounds = groupby(trials, lambda trial: trial.round)
            self._policy = sum(_policy_step(*self._examples(list(each))) for _, each in rounds)

    def choose(self, candidates: Sequence[Candidate], count: int) -> list[Candidate]:
        """Up to `count` of the candidates that have not been tried, the most promising first."""
        untried = [candidate for candidate in candidates if candidate not in self._tried]
        if not untried:
            return []
        # The largest of logits plus Gumbel noise are a draw without replacement.
        keys = self._random.gumbel(size=len(untried))
        if self._policy is not None:
            keys += self._space.one_hot(untried) @ self._policy
        drawn = [untried[i] for i in np.argsort(-keys)[: count + self._settings.round_rejects]]
        if self._predictor:
            scores = self._predictor.predict(self._space.one_hot(drawn))
            drawn = [drawn[i] for i in np.argsort(-scores, kind="stable")]
        return drawn[:count]

    def _examples(self, trials: Sequence[Trial]) -> tuple[np.ndarray, np.ndarray]:
        features = self._space.one_hot([trial.candidate for trial in trials])
        standings = np.array([trial.outcome.standing for trial in trials])
        # Only their order counts.
        return features, np.unique(standings, axis=0, return_inverse=True)[1]


def _policy_step(features: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """REINFORCE on a logit for each option, with a trial's rank in its round as the reward.

    The gradient of log p(candidate) is its features less their expectation, and the expectation
    drops out because the advantages sum to zero.
    """
    beats = losses[:, None] < losses
    advantages = beats.mean(1) - beats.mean(0)
    return _POLICY_RATE * advantages @ features / np.sqrt(len(losses))
