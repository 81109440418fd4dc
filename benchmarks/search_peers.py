"""What a search is measured against, each tuned on validation data and judged like the search."""

from collections.abc import Callable
from functools import cache
from itertools import product

import pandas as pd
import surprise
import torch

from driftrec.models.neural.architecture import NAMED_MODELS
from driftrec.search_offline.dataset import Split
from driftrec.search_offline.evaluators import validation_evaluator
from driftrec.search_offline.metrics import Fusion, Scorer, loss_of
from driftrec.search_offline.seed import restore
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.trial import TrialRequest, TrialRunner

ALL_PAIRS = 10**9


def fit_mf(split: Split, size: float, rate: float, decay: float) -> Scorer:
    """MF, or BPR-MF, outside the search's grid and with more patience than a trial gets."""
    candidate = Candidate(NAMED_MODELS["mf"][0], round(size), rate, decay)
    settings = SearchSettings(
        task=split.dataset.task,
        ranking_loss="bpr",
        max_checks=200,
        stall_checks=4,
        validation_pairs=ALL_PAIRS,
    )
    runner = TrialRunner(split.dataset, settings, random_seed=0)
    _, weights = runner.run(TrialRequest(candidate))
    return Fusion([restore(candidate, weights, split.vocabulary).network], runner.trainer.histories)


class Ease:
    """Steck (2019): a ridge regression of each item on all others."""

    def __init__(self, split: Split, penalty: float) -> None:
        training = split.dataset.training
        self._seen = torch.zeros(split.dataset.shape)
        self._seen[training.users, training.items] = 1
        gram = self._seen.T @ self._seen
        inverse = torch.linalg.inv(gram + penalty * torch.eye(len(gram)))
        self._weights = (-inverse / inverse.diag()).fill_diagonal_(0)

    def score_all(self, users: torch.Tensor) -> torch.Tensor:
        return self._seen[users] @ self._weights


class SurpriseSvdpp:
    def __init__(self, split: Split, factors: int, epochs: int, rate: float, reg: float) -> None:
        self._scale = scale = split.dataset.scale
        users, items, ratings = (column.numpy() for column in split.dataset.training)
        frame = pd.DataFrame({"u": users, "i": items, "r": ratings * scale.spread + scale.centre})
        reader = surprise.Reader(rating_scale=(scale.low, scale.high))
        events = surprise.Dataset.load_from_df(frame.sample(frac=1, random_state=0), reader)
        self._model = surprise.SVDpp(
            factors, epochs, lr_all=rate, reg_all=reg, random_state=0, cache_ratings=True
        ).fit(events.build_full_trainset())

    def score(self, users: torch.Tensor, items: torch.Tensor) -> torch.Tensor:
        pairs = zip(users.tolist(), items.tolist(), strict=True)
        ratings = torch.tensor([self._model.predict(*pair).est for pair in pairs])
        return (ratings - self._scale.centre) / self._scale.spread


def validation_loss(fit: Callable[..., Scorer], split: Split) -> Callable[[tuple], float]:
    """`fit` takes the settings alone."""
    evaluate = validation_evaluator(split.dataset, ALL_PAIRS)

    @cache
    def loss(settings: tuple) -> float:
        result = loss_of(evaluate(fit(*settings)))
        print(f"  {settings}: validation {abs(result):.4f}", flush=True)
        return result

    return loss


def climb(loss: Callable[[tuple], float], start: tuple, factors: tuple) -> tuple:
    """Multiply or divide each setting in turn, the last first, while that gains 0.05%."""
    best = start
    for axis, power in product(reversed(range(len(start))), (1, -1)):
        while factors[axis] != 1:
            value = float(f"{best[axis] * factors[axis] ** power:.6g}")
            moved = (*best[:axis], value, *best[axis + 1 :])
            if loss(moved) >= loss(best) - 5e-4 * abs(loss(best)):
                break
            best = moved
    return best
