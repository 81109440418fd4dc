"""How well a model, or a fusion of models, does on held-out events by the paper's protocol."""

import math
import time
from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from driftrec.models.neural.histories import Histories
from driftrec.models.neural.network import Network, pairs_at_once
from driftrec.models.neural.stages import Encoded
from driftrec.search_offline.dataset import Dataset, Part, Scale

Metrics = dict[str, float]

TOP = 20
SCORES_AT_ONCE = 2_000_000


class Scorer(Protocol):
    """A model that can be evaluated: it scores pairs, or all items for some users."""

    def score(self, users: Tensor, items: Tensor) -> Tensor: ...

    def score_all(self, users: Tensor) -> Tensor: ...


class Fusion:
    """The mean score of one or more networks, for rows of users and items."""

    @torch.no_grad()
    def __init__(self, networks: Sequence[Network], histories: Histories) -> None:
        self.members = [(network, *histories.encode(network)) for network in networks]

    @torch.no_grad()
    def score(self, users: Tensor, items: Tensor) -> Tensor:
        step = pairs_at_once(users.device)
        blocks = list(zip(users.split(step), items.split(step), strict=True))
        scores = [
            torch.cat([network(all_users.take(u), all_items.take(i)) for u, i in blocks])
            for network, all_users, all_items in self.members
        ]
        return mean_score(scores)

    @torch.no_grad()
    def score_all(self, users: Tensor) -> Tensor:
        scores = [
            network.score_all(all_users.take(users), all_items)
            for network, all_users, all_items in self.members
        ]
        return mean_score(scores)


def mean_score(scores: list[Tensor]) -> Tensor:
    return scores[0] if len(scores) == 1 else torch.stack(scores).mean(0)


def score_pairs(network: Network, users: Encoded, items: Encoded) -> Tensor:
    """`network(users, items)`, in pieces that fit the cache."""
    places = torch.arange(len(users.biases), device=users.biases.device)
    blocks = places.split(pairs_at_once(places.device))
    return torch.cat([network(users.take(block), items.take(block)) for block in blocks])


def rating_metrics(scores: Tensor, standardised: Tensor, scale: Scale) -> Metrics:
    errors = scale.ratings(scores) - (standardised.double() * scale.spread + scale.centre)
    return {"rmse": float(errors.square().mean().sqrt()), "mae": float(errors.abs().mean())}


class Evaluator(Protocol):
    """Measures a model on held-out events. `deadline` is on the monotonic clock."""

    def __call__(self, model: Fusion, deadline: float = math.inf) -> Metrics: ...


def loss_of(metrics: Metrics) -> float:
    """The number that the search makes small."""
    return metrics["rmse"] if "rmse" in metrics else -metrics["recall_at_20"]


class RatingEvaluator:
    """Errors on held-out events, all predicted from the training part's histories."""

    def __init__(self, dataset: Dataset, held_out: Part) -> None:
        self._scale = dataset.scale
        self._held_out = held_out

    def __call__(self, model: Scorer, deadline: float = math.inf) -> Metrics:
        users, items, standardised = self._held_out
        return rating_metrics(model.score(users, items), standardised, self._scale)


class RankingEvaluator:
    """Means over `users`, who rank all items of the training part but those they have `seen`.

    Once it has scored `sure_pairs`, it stops at its deadline. The users left count as misses, so
    that a model cannot win by luck on a few.
    """

    def __init__(
        self, dataset: Dataset, held_out: Part, seen: list[Part], users: Tensor, sure_pairs: int
    ) -> None:
        self._sure_pairs = sure_pairs
        self._items = dataset.shape[1]
        self._candidates = dataset.trained_shape[1]
        seen_pairs = torch.cat([part.users * self._items + part.items for part in seen])
        wanted_pairs = held_out.users * self._items + held_out.items
        blocks = users.split(max(1, SCORES_AT_ONCE // self._items))
        cells = (self._cells(pairs, blocks) for pairs in (seen_pairs, wanted_pairs))
        self._blocks = list(zip(blocks, *cells, strict=True))

    def _cells(self, pairs: Tensor, blocks: Sequence[Tensor]) -> list[Tensor]:
        """Where the pairs lie in the flattened scores of each block of users."""
        users = torch.cat(list(blocks))
        pairs = pairs[torch.isin(pairs // self._items, users)].sort()[0]
        positions = torch.searchsorted(users, pairs // self._items)
        lengths = (positions // len(blocks[0])).bincount(minlength=len(blocks))
        cells = positions % len(blocks[0]) * self._items + pairs % self._items
        return list(cells.split(lengths.tolist()))

    def __call__(self, model: Scorer, deadline: float = math.inf) -> Metrics:
        per_user = []
        pairs = 0
        for users, seen, wanted in self._blocks:
            if pairs >= self._sure_pairs and time.monotonic() >= deadline:
                per_user.append(torch.zeros(2, len(users), device=users.device))
            else:
                per_user.append(self._per_user(model, users, seen, wanted))
                pairs += len(users) * self._candidates
        recall, ndcg = torch.cat(per_user, dim=1).mean(1).tolist()
        return {"recall_at_20": recall, "ndcg_at_20": ndcg}

    def _per_user(self, model: Scorer, users: Tensor, seen: Tensor, wanted: Tensor) -> Tensor:
        scores = model.score_all(users)
        scores.view(-1).index_fill_(0, seen, -torch.inf)
        top = scores[:, : self._candidates].topk(min(TOP, self._candidates))
        cells = top.indices + self._items * torch.arange(len(users), device=users.device)[:, None]
        # topk puts NaN first, so a model that has diverged gets no hits.
        hits = (torch.isin(cells, wanted) & top.values.isfinite()).double()
        counts = (wanted // self._items).bincount(minlength=len(users))
        gains = 1 / torch.arange(2, TOP + 2, device=users.device).double().log2()
        ideal = gains.cumsum(0)[counts.clamp(max=TOP) - 1]
        return torch.stack([hits.sum(1) / counts, hits @ gains[: hits.shape[1]] / ideal])
