"""What training makes small. Each loss is summed over a block of events."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import Encoded
from driftrec.search_offline.dataset import Dataset, Part
from driftrec.search_offline.settings import Objective

type Lookup = Callable[[Tensor], Encoded]
# Takes look-ups for rows of users and of items, and events in which each user's are together.
type Loss = Callable[[Network, Lookup, Lookup, Part], Tensor]

_NEGATIVES = 30
_MAX_DRAWS = 128
_DRAWS_PER_EVENT = 2
_FRESH_DRAWS_PER_USER = 8
_SHARED_DRAWS = 64
_OWN_DRAWS = 4


def make_loss(objective: Objective, dataset: Dataset) -> Loss:
    if objective == "squared":
        return squared_error
    return Bpr(dataset) if objective == "bpr" else SampledSoftmax(dataset)


def squared_error(network: Network, users: Lookup, items: Lookup, events: Part) -> Tensor:
    scores = network(users(events.users), items(events.items))
    return (scores - events.ratings).square().sum() / 2


class NegativeSampler:
    """Draws items uniformly, and tells which of them a user has no training event with."""

    def __init__(self, dataset: Dataset) -> None:
        users, items, _ = dataset.training
        user_count, self._items = dataset.trained_shape
        # Past this size pairs share slots, which wastes at most one draw in 32.
        slots = min(user_count * self._items, max(32 * len(users), 2**25) + 1)
        self._shared = slots < user_count * self._items
        self._unseen = torch.ones(slots, dtype=torch.bool, device=users.device)
        self._unseen[self._slots(users, items)] = False

    def draw(self, *shape: int) -> Tensor:
        return torch.randint(self._items, shape, device=self._unseen.device)

    def unseen(self, users: Tensor, items: Tensor) -> Tensor:
        slots = self._slots(users, items)
        return self._unseen.index_select(0, slots.flatten()).view_as(slots)

    def log_mean_exp(self, scores: Tensor, users: Tensor, negatives: Tensor) -> Tensor:
        """Of each user's scores for the unseen ones among their group's negatives."""
        # Neither -inf, whose gradient is NaN in a row of its own, nor so low that exp is slow.
        scores = scores.where(self.unseen(users[:, :, None], negatives[:, None]), -40)
        return scores.logsumexp(-1).flatten() - math.log(negatives.shape[1])

    def _slots(self, users: Tensor, items: Tensor) -> Tensor:
        pairs = users * self._items + items
        return pairs % len(self._unseen) if self._shared else pairs


class Bpr:
    """The BPR loss, with one negative for each event, as in the paper.

    log(1 + exp(negative's score - score))
    """

    def __init__(self, dataset: Dataset) -> None:
        self._sampler = NegativeSampler(dataset)

    def __call__(self, network: Network, users: Lookup, items: Lookup, events: Part) -> Tensor:
        raters = users(events.users)
        negatives = self._sampler.draw(len(events.users))
        margins = network(raters, items(negatives)) - network(raters, items(events.items))
        return softplus(margins) @ self._sampler.unseen(events.users, negatives).float()


class SampledSoftmax:
    """BPR against 30 negatives at once: log(1 + 30 · mean of exp(negative's score - score)).

    The negatives that score highest, and so would crowd the top of a list, get most of the
    gradient. A user's events share one draw of negatives, from which the mean is estimated.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._sampler = NegativeSampler(dataset)
        # The metrics count each user once, so a heavy user's events count for less.
        counts = dataset.training.users.bincount().float()
        self._weights = counts.rsqrt() * (counts.sum() / counts.sqrt().sum())

    def __call__(self, network: Network, users: Lookup, items: Lookup, events: Part) -> Tensor:
        scores = network(users(events.users), items(events.items))
        if not len(scores):
            return scores.sum()
        raters, places = events.users.unique_consecutive(return_inverse=True)
        draws = _MAX_DRAWS
        if not network.is_dot_product:
            draws = min(draws, _DRAWS_PER_EVENT * len(scores) // len(raters))
        negatives = self._log_mean_exp(network, users, items, raters, draws) + math.log(_NEGATIVES)
        losses = softplus(negatives.index_select(0, places) - scores)
        return losses @ self._weights.index_select(0, events.users)

    def _log_mean_exp(
        self, network: Network, users: Lookup, items: Lookup, raters: Tensor, draws: int
    ) -> Tensor:
        """Of each rater's scores for negatives. Groups share a draw, which saves look-ups."""
        group = max(1, draws // _FRESH_DRAWS_PER_USER)
        groups = pad(raters, (0, -len(raters) % group)).view(-1, group)
        negatives = self._sampler.draw(len(groups), draws)
        scores = network.score_grid(users(groups), items(negatives))
        return self._sampler.log_mean_exp(scores, groups, negatives)


class NextItemSoftmax:
    """The loss of `SampledSoftmax`, where each event has a user's vector of its own.

    Negatives are drawn by popularity, as the ranker's embedding draws them.
    """

    def __init__(self, dataset: Dataset, one_negative: bool) -> None:
        self._sampler = NegativeSampler(dataset)
        self._pool = dataset.training.items
        self._one_negative = one_negative

    def __call__(self, network: Network, users: Encoded, items: Lookup, events: Part) -> Tensor:
        scores = network(users, items(events.items))
        if not len(scores):
            return scores.sum()
        draws = _SHARED_DRAWS if network.is_dot_product else _OWN_DRAWS
        weight = _NEGATIVES
        if self._one_negative:
            draws = weight = 1
        # Events that share a draw save look-ups. The last group is filled up with the first event.
        places = torch.arange(len(scores), device=scores.device)
        groups = pad(places, (0, -len(places) % draws)).view(-1, draws)
        negatives = self._pool[torch.randint(len(self._pool), groups.shape, device=scores.device)]
        grid = network.score_grid(users.take(groups), items(negatives))
        others = self._sampler.log_mean_exp(grid, events.users[groups], negatives)
        return softplus(others[: len(scores)] + math.log(weight) - scores).sum()
