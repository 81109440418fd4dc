"""Ratings from the features that a user and an item share."""

from typing import Any, NamedTuple, Self

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

from driftrec.generator.draws import Draws
from driftrec.generator.graph import Edges, FeatureGraph
from driftrec.generator.settings import GeneratorSettings


class RatingRule(NamedTuple):
    """All that decides a rating between two drifts."""

    user_bits: NDArray[np.uint64]
    item_bits: NDArray[np.uint64]
    item_degrees: NDArray[np.float64]
    min_rating: float
    max_rating: float
    noise: float
    rounding: bool

    @classmethod
    def from_graph(cls, graph: FeatureGraph, settings: GeneratorSettings) -> Self:
        return cls(
            user_bits=_bit_sets(graph.user_edges),
            item_bits=_bit_sets(graph.item_edges),
            item_degrees=graph.item_edges.sum(axis=0, dtype=np.float64),
            min_rating=float(settings.min_rating),
            max_rating=float(settings.max_rating),
            noise=float(settings.noise),
            rounding=settings.rounding,
        )


def _bit_sets(edges: Edges) -> NDArray[np.uint64]:
    """A row for every 64 features and a column for each node, so that a row stays in cache."""
    words = np.zeros((-(-len(edges) // 64), edges.shape[1]), np.uint64)
    for feature, neighbours in enumerate(edges):
        words[feature // 64] |= neighbours * np.uint64(1 << feature % 64)
    return words


@intrinsic
def _count_bits(typing_context: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return numba.int64(numba.uint64), emit


@numba.njit(inline="always")
def _count_shared_features(rule: RatingRule, draws: Draws) -> NDArray[np.int32]:
    shared = np.zeros(len(draws.users), np.int32)
    for word in range(len(rule.user_bits)):
        user_bits = rule.user_bits[word]
        item_bits = rule.item_bits[word]
        for row in range(len(shared)):
            shared[row] += _count_bits(user_bits[draws.users[row]] & item_bits[draws.items[row]])
    return shared


@numba.njit(cache=True, nogil=True, error_model="numpy")
def rate(rule: RatingRule, draws: Draws) -> NDArray[np.float64]:
    """min_rating + (max_rating - min_rating) * shared features / the item's features + noise."""
    shared = _count_shared_features(rule, draws)
    ratings = np.empty(len(shared))
    for row in range(len(shared)):
        overlap = shared[row] / max(rule.item_degrees[draws.items[row]], 1.0)
        rating = rule.min_rating + (rule.max_rating - rule.min_rating) * overlap
        rating += rule.noise * draws.noise[row]
        if rule.rounding:
            rating = np.rint(rating)
        ratings[row] = min(max(rating, rule.min_rating), rule.max_rating)
    return ratings
