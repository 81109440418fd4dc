"""How well frozen networks do on held-out events, each predicted from the history up to it."""

import math
import time

import torch
from torch import Tensor

from driftrec.models.neural.histories import RATING_LEVELS, Histories, history_rows
from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import Encoded
from driftrec.models.neural.timeline import Timeline
from driftrec.search_offline.dataset import Dataset, Part
from driftrec.search_offline.metrics import (
    SCORES_AT_ONCE,
    TOP,
    Fusion,
    Metrics,
    mean_score,
    rating_metrics,
    score_pairs,
)

_MOST_RATINGS = 2**18
_BIAS_PRIOR_EVENTS = 8


class StreamRatingEvaluator:
    """Errors on the first `_MOST_RATINGS` held-out events.

    A user's history and bias follow their events. Items stay as training left them.
    """

    def __init__(self, dataset: Dataset, held_out: Part, seen: list[Part]) -> None:
        self._scale = dataset.scale
        self._events = held_out.take(held_out.users[:_MOST_RATINGS].argsort(stable=True))
        users, items, ratings = self._events
        self._seen = Histories(*Part.joined(seen), RATING_LEVELS, dataset.shape).users
        self._rows = history_rows(items, ratings, RATING_LEVELS)
        self._earlier = Timeline(users, items, dataset.shape[0]).earlier

    @torch.no_grad()
    def __call__(self, model: Fusion, deadline: float = math.inf) -> Metrics:
        _, items, ratings = self._events
        scores = mean_score(
            [
                score_pairs(network, self._users(network), all_items.take(items))
                for network, _, all_items in model.members
            ]
        )
        biases = self._sum_earlier(ratings - scores) / (self._earlier.lengths + _BIAS_PRIOR_EVENTS)
        return rating_metrics(scores + biases, ratings, self._scale)

    def _users(self, network: Network) -> Encoded:
        """Each event's user, as they were just before it."""
        encoder = network.users
        users = self._events.users
        if not encoder.pools_history:
            return Encoded(encoder.table, encoder.biases).take(users)
        sums, counts = self._seen.pool(encoder.table, withheld=users[:0])
        sums = sums[users] + self._sum_earlier(encoder.table[self._rows])
        return Encoded(encoder(sums, counts[users] + self._earlier.lengths), encoder.biases[users])

    def _sum_earlier(self, values: Tensor) -> Tensor:
        """For each event, the sum over its user's earlier held-out events."""
        before = values.cumsum(0, dtype=torch.float64) - values
        return (before - before[self._earlier.ends - self._earlier.lengths]).float()


class StreamRankingEvaluator:
    """Means over the held-out events at `sample`, each a choice among the training part's items.

    A user's own items are left out only if nobody came back to an item in the `seen` parts. Once
    it has scored `sure_pairs`, it stops at its deadline, and the events left count as misses.
    """

    def __init__(
        self, dataset: Dataset, held_out: Part, seen: list[Part], sample: Tensor, sure_pairs: int
    ) -> None:
        users, items, _ = Part.joined([*seen, held_out])
        first = len(users) - len(held_out.users)
        pairs = users[:first] * dataset.shape[1] + items[:first]
        self._has_repeats = len(pairs.unique()) < first
        self._timeline = Timeline(users, items, dataset.shape[0])
        self._spans = self._timeline.earlier.take(first + sample)
        self._events = held_out.take(sample)
        self._candidates = dataset.trained_shape[1]
        self._sure_pairs = sure_pairs

    @torch.no_grad()
    def __call__(self, model: Fusion, deadline: float = math.inf) -> Metrics:
        ranks = torch.full_like(self._events.ratings, math.inf)
        places = torch.arange(len(ranks), device=ranks.device)
        for block in places.split(max(1, SCORES_AT_ONCE // self._candidates)):
            pairs = int(block[0]) * self._candidates
            if pairs >= self._sure_pairs and time.monotonic() >= deadline:
                break
            ranks[block] = self._ranks(model, block)
        hits = (ranks <= TOP).double()
        gains = hits / (ranks + 1).log2()
        return {"recall_at_20": float(hits.mean()), "ndcg_at_20": float(gains.mean())}

    def _ranks(self, model: Fusion, block: Tensor) -> Tensor:
        scores = mean_score(
            [
                network.score_all(self._users(network, block), all_items)
                for network, _, all_items in model.members
            ]
        )
        chosen = self._events.items[block]
        own = scores.gather(1, chosen[:, None])
        if not self._has_repeats:
            owners, _, had = self._timeline.entries(self._spans.take(block))
            scores[owners, had] = -math.inf
        # Ties count against an item. Nothing is as good as NaN, which leaves no rank.
        ranks = (scores[:, : self._candidates] >= own).sum(1)
        return ranks.float().where((chosen < self._candidates) & (ranks > 0), math.inf)

    def _users(self, network: Network, block: Tensor) -> Encoded:
        encoder = network.users
        users = self._events.users[block]
        if not encoder.pools_history:
            return Encoded(encoder.table, encoder.biases).take(users)
        pooled = self._timeline.pool_recent(encoder.table, self._spans.take(block))
        return Encoded(encoder(*pooled), encoder.biases[users])
