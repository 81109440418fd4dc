"""Prequential Recall@20 and NDCG@20 of the ranker and its baselines, from a weighted sample."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.loop.blocks import Blocks
from driftrec.models.ranking.ranks import DRIFTREC, LIST_LENGTH, MODELS, POPULAR
from driftrec.tables.stored import Stateful, stored

_BLOCK = 256
_GAINS = np.array([0, *1 / np.log2(2 + np.arange(LIST_LENGTH)), 0])

_SUBSETS = _ALL, _NEW, _OPENING = range(3)
# A subset's row of totals: two sums of weights, then each model's hits, then each model's gains.
_WEIGHT, _SPREAD, _FOUND, _GAIN = 0, 1, 2, 2 + len(MODELS)
_COLUMNS = {"weight": _WEIGHT, "spread": _SPREAD}
_COLUMNS |= {f"{name}_found": _FOUND + model for model, name in enumerate(MODELS)}
_COLUMNS |= {f"{name}_gain": _GAIN + model for model, name in enumerate(MODELS)}


class Hits(NamedTuple):
    """Sums over some ranked events, each weighted by the number of events that it stands for."""

    ranked: float = 0.0
    weight: float = 0.0
    found: float = 0.0
    gain: float = 0.0
    popular_found: float = 0.0
    popular_gain: float = 0.0

    def _mean(self, total: float) -> float | None:
        return total / self.weight if self.weight else None

    @property
    def recall(self) -> float | None:
        return self._mean(self.found)

    @property
    def ndcg(self) -> float | None:
        return self._mean(self.gain)

    @property
    def popular_recall(self) -> float | None:
        return self._mean(self.popular_found)

    @property
    def popular_ndcg(self) -> float | None:
        return self._mean(self.popular_gain)


@dataclass(frozen=True)
class RankingMetrics:
    """How one way of making lists has done. Each `_error` is the sampling's standard error."""

    recall_at_20: float | None = None
    recall_at_20_error: float | None = None
    ndcg_at_20: float | None = None
    new_recall_at_20: float | None = None
    """Over items that are new to their user, with the user's own left out of the list."""
    new_recall_at_20_error: float | None = None
    opening_recall_at_20: float | None = None
    """Over a known user's first events after 30 idle minutes."""
    opening_recall_at_20_error: float | None = None


class Recall(Stateful):
    """The totals of every model, and the recent blocks of the ranker and of most popular."""

    blocks: Blocks = stored("blocks")
    _totals: Array = stored(
        "totals", columns=_COLUMNS, rows={"all": _ALL, "new": _NEW, "opening": _OPENING}
    )

    def __init__(self) -> None:
        self.blocks = Blocks(len(Hits._fields), _BLOCK)
        self._totals = np.zeros((len(_SUBSETS), len(_COLUMNS)))

    def clear(self) -> None:
        self.blocks.clear()
        self._totals[:] = 0

    @property
    def cumulative(self) -> Hits:
        return Hits(*self.blocks.cumulative)

    @property
    def windowed(self) -> Hits:
        """Over the last 2,048 to 2,303 ranked events."""
        return Hits(*self.blocks.windowed)

    def metrics(self, name: str) -> RankingMetrics:
        """Of one of `MODELS`."""
        model = MODELS.index(name)
        recall, error = self._recall(_ALL, model)
        weight = self._totals[_ALL, _WEIGHT]
        ndcg = float(self._totals[_ALL, _GAIN + model] / weight) if weight else None
        return RankingMetrics(
            recall, error, ndcg, *self._recall(_NEW, model), *self._recall(_OPENING, model)
        )

    def add(self, numbers: Array, weights: Array, outcomes: Array) -> dict[int, Hits]:
        """Returns the blocks that these ranked events complete, by the number at their end."""
        everything = np.ones(len(outcomes), np.bool_)
        for subset, among, ranks in (
            (_NEW, outcomes["is_new"], outcomes["new_ranks"]),
            (_OPENING, outcomes["opens_visit"], outcomes["ranks"]),
            (_ALL, everything, outcomes["ranks"]),
        ):
            weight = weights[among, None]
            gains = weight * _GAINS.take(ranks[among], mode="clip")
            rows = np.hstack([weight, weight * (weight - 1), weight * (gains > 0), gains])
            # In order, so that the sums do not depend on how the events are cut into batches.
            self._totals[subset] = np.vstack([self._totals[subset], rows]).cumsum(0)[-1]
        kept = [_WEIGHT, _FOUND + DRIFTREC, _GAIN + DRIFTREC, _FOUND + POPULAR, _GAIN + POPULAR]
        return {end: Hits(*sums) for end, sums in self.blocks.add(numbers, rows[:, kept])}

    def _recall(self, subset: int, model: int) -> tuple[float | None, float | None]:
        weight, spread, found = self._totals[subset, [_WEIGHT, _SPREAD, _FOUND + model]].tolist()
        if not weight:
            return None, None
        recall = found / weight
        return recall, math.sqrt(max(recall * (1 - recall), 0) * spread) / weight
