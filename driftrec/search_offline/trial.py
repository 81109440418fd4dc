"""One trial: train a candidate until it stalls, falls behind or runs out of time."""

import math
import time
from collections.abc import Sequence
from copy import deepcopy
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import torch

from driftrec.models.neural.network import Network
from driftrec.search_offline.dataset import Dataset
from driftrec.search_offline.evaluators import validation_evaluator
from driftrec.search_offline.gain import gain_meter
from driftrec.search_offline.linear import Linearised
from driftrec.search_offline.metrics import Fusion, Metrics, loss_of
from driftrec.search_offline.next_item import NextItemTrainer
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.training import Trainer

type Weights = dict[str, np.ndarray]
Status = Literal["finished", "stopped", "out of time", "failed"]

_PACE_CHECKS = 2
_CHECKS_AHEAD = 4
_STALL_GAIN = 3e-4


class TrialRequest(NamedTuple):
    """A candidate for a worker to train, and when to stop early."""

    candidate: Candidate
    cutoff: float = math.inf
    """The loss that the trial must stay on course for."""
    seconds: float = math.inf
    is_needed: bool = True
    """Whether it must give a result even if its seconds are over when a worker gets to it."""
    least_gain: float = math.inf
    """With this gain it goes on in spite of the cutoff, since a weak network can add much."""


class Outcome(NamedTuple):
    """How the training of a candidate went."""

    status: Status
    curve: tuple[float, ...] = ()
    """The validation loss at each check."""
    validation: Metrics | None = None
    """The metrics at the best check."""
    cpu_seconds: float = 0.0
    error: str = ""
    gain: float | None = None
    """The share of a compiled learner's validation loss that it saves, if that was measured."""
    penalty: float = 0.0
    """What its cost takes off the gain."""

    @property
    def standing(self) -> tuple[float, float]:
        """The lower the better. Its own loss decides only where the gain does not."""
        return math.inf if self.gain is None else self.penalty - self.gain, self.loss

    @property
    def loss(self) -> float:
        return loss_of(self.validation) if self.validation else math.inf


NOT_STARTED = Outcome("out of time")


class Trial(NamedTuple):
    """A candidate that has been trained, as the journal records it."""

    round: int
    named: bool
    """Whether it was spent on tuning a named model."""
    candidate: Candidate
    outcome: Outcome


def best_first(trials: Sequence[Trial]) -> list[Trial]:
    """A trial that only equals an earlier one comes after it."""
    return sorted(trials, key=lambda trial: (trial.outcome.standing, trial.round, trial.candidate))


def cutoff(competitors: Sequence[Trial], place: int) -> float:
    """The loss of the competitor in this place, if there are so many."""
    losses = sorted(trial.outcome.loss for trial in competitors)
    return losses[place - 1] if len(losses) >= place else math.inf


def least_gain(competitors: Sequence[Trial], place: int) -> float:
    """The gain of the competitor in this place, or 0 if that is more."""
    gains = sorted((trial.outcome.gain or 0 for trial in competitors), reverse=True)
    return max([0, *gains[place - 1 : place]])


def is_behind(curve: Sequence[float], cutoff: float) -> bool:
    """Whether the cutoff is out of reach even if the trial keeps its pace, which few do.

    Comparing trials after equal training would instead stop every slow, low learning rate.
    """
    if len(curve) <= _PACE_CHECKS:
        return False
    pace = (min(curve[:-_PACE_CHECKS]) - min(curve)) / _PACE_CHECKS
    return min(curve) - _CHECKS_AHEAD * pace > cutoff


def failure(error: BaseException | str) -> tuple[Outcome, Weights]:
    if isinstance(error, BaseException):
        last_line = str(error).strip().rpartition("\n")[2]
        error = f"{type(error).__name__}: {last_line[:200]}"
    return Outcome("failed", error=error), {}


class TrialRunner:
    """The part of a worker that trains and validates candidates.

    A trial's result does not depend on the trials before it.
    """

    def __init__(self, dataset: Dataset, settings: SearchSettings, random_seed: int) -> None:
        kind = NextItemTrainer if dataset.pools_recent_items else Trainer
        self.trainer = kind(dataset, settings)
        self._gain_of = gain_meter(dataset)
        self._evaluate = validation_evaluator(self.trainer.dataset, settings.validation_pairs)
        self._settings = settings
        self._random_seed = random_seed

    def run(self, request: TrialRequest) -> tuple[Outcome, Weights]:
        """The outcome, and the weights at the best check."""
        if request.seconds <= 0 and not request.is_needed:
            return NOT_STARTED, {}
        try:
            return self._run(request)
        except (MemoryError, RuntimeError) as error:  # torch's "out of memory" is a RuntimeError
            return failure(error)

    def _run(self, request: TrialRequest) -> tuple[Outcome, Weights]:
        deadline = time.monotonic() + request.seconds
        started = time.process_time()
        curve: list[float] = []
        status = None
        networks = self.trainer.train(request.candidate, self._random_seed, deadline)
        for network in islice(networks, self._settings.max_checks):
            metrics = self._evaluate(Fusion([network], self.trainer.histories), deadline)
            loss = loss_of(metrics)
            state = network.state_dict()
            if not math.isfinite(loss + sum(float(values.sum()) for values in state.values())):
                return failure("The weights diverged.")
            if loss < min(curve, default=math.inf):
                best = metrics
                weights = {name: values.cpu().numpy().copy() for name, values in state.items()}
            curve.append(loss)
            status = self._reason_to_end(curve, request, deadline)
            if status == "stopped":
                gain = self._gain(network, weights, deadline)
                if gain is not None and gain >= request.least_gain:
                    request = request._replace(cutoff=math.inf)
                    status = None
            if status:
                break
        if status != "stopped":
            gain = self._gain(network, weights, deadline)
        penalty = self._settings.cost_penalty * math.log2(network.cost) if self._gain_of else 0.0
        seconds = time.process_time() - started
        outcome = Outcome(status or "finished", tuple(curve), best, seconds)
        return outcome._replace(gain=gain, penalty=penalty), weights

    def _gain(self, network: Network, weights: Weights, deadline: float) -> float | None:
        if not self._gain_of or time.monotonic() >= deadline:
            return None
        network = deepcopy(network)  # its training may go on
        network.load_state_dict({name: torch.from_numpy(each) for name, each in weights.items()})
        gain = self._gain_of(Linearised(network, self.trainer.histories), deadline)
        return gain if gain is not None and math.isfinite(gain) else None

    def _reason_to_end(
        self, curve: list[float], request: TrialRequest, deadline: float
    ) -> Status | None:
        if time.monotonic() >= deadline:
            return "out of time"
        earlier = min(curve[: -self._settings.stall_checks], default=None)
        if earlier is not None and min(curve) >= earlier - _STALL_GAIN * abs(earlier):
            return "finished"
        return "stopped" if is_behind(curve, request.cutoff) else None
