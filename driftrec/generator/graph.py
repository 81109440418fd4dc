"""The tripartite graph of users, features and items, and how it drifts."""

import numpy as np
from numpy.typing import NDArray

from driftrec.generator.settings import GeneratorSettings

# Edges between the features (rows, oldest first) and the users or the items (columns).
type Edges = NDArray[np.bool_]

# Lets a feature that outgrows the nodes of non-zero degree go on to the others.
_LEAST_WEIGHT = 1e-30


class FeatureGraph:
    """The graph that says which users and which items have which features."""

    def __init__(self, settings: GeneratorSettings, random: np.random.Generator) -> None:
        self._settings = settings
        self._random = random
        self.eliminated = 0
        """Features so far. In order of their making, that is the number of the oldest one left."""
        self.user_edges: Edges = np.zeros((0, settings.users), np.bool_)
        self.item_edges: Edges = np.zeros((0, settings.items), np.bool_)
        self._expand(settings.features, edge_addition=1)

    @property
    def features(self) -> int:
        return len(self.user_edges)

    def drift(self) -> None:
        """Add features, then eliminate the oldest, so that rewired edges have somewhere to go."""
        settings = self._settings
        self._expand(settings.features_added, settings.edge_addition)
        surplus = max(settings.features_removed, self.features - settings.max_features)
        for _ in range(min(surplus, self.features - 1)):
            self._eliminate_oldest()

    def _expand(self, count: int, edge_addition: float) -> None:
        self.user_edges = self._with_new_features(self.user_edges, count, edge_addition)
        self.item_edges = self._with_new_features(self.item_edges, count, edge_addition)

    def _with_new_features(self, edges: Edges, count: int, edge_addition: float) -> Edges:
        degrees = edges.sum(axis=0)
        edges = np.pad(edges, ((0, count), (0, 0)))
        for feature in range(len(edges) - count, len(edges)):
            neighbours = self._draw_neighbours(degrees)
            moves = self._random.random(len(neighbours)) >= edge_addition
            movers = neighbours[moves & (degrees[neighbours] > 0)]
            self._cut_one_edge_each(edges, movers, degrees[movers])
            degrees[movers] -= 1
            edges[feature, neighbours] = True
            degrees[neighbours] += 1
        return edges

    def _draw_neighbours(self, degrees: NDArray[np.int64]) -> NDArray[np.int64]:
        settings = self._settings
        rank = self._random.uniform(1, settings.features)
        size = max(1, int(len(degrees) * rank**-settings.zipf_exponent))
        weights = _attachment_weights(degrees, settings.uniform_attachment)
        # The first arrivals of an exponential race are a weighted sample without replacement.
        arrivals = self._random.standard_exponential(len(degrees)) / (weights + _LEAST_WEIGHT)
        # Sorted, because the order within a partition differs from one CPU to another.
        return np.sort(np.argpartition(arrivals, size - 1)[:size])

    def _cut_one_edge_each(
        self, edges: Edges, nodes: NDArray[np.int64], degrees: NDArray[np.int64]
    ) -> None:
        features_by_node = np.flatnonzero(edges.take(nodes, axis=1).T) % len(edges)
        first_edges = np.cumsum(degrees) - degrees
        edges[features_by_node[first_edges + self._random.integers(degrees)], nodes] = False

    def _eliminate_oldest(self) -> None:
        settings = self._settings
        sides = (self.user_edges, self.item_edges)
        degrees = np.array([sum(map(np.count_nonzero, rows)) for rows in zip(*sides, strict=True)])
        weights = _attachment_weights(degrees[1:], settings.uniform_rewiring)
        for edges in sides:
            neighbours = np.flatnonzero(edges[0])
            rewired = neighbours[self._random.random(len(neighbours)) >= settings.edge_deletion]
            edges[1:][self._random.choice(len(weights), len(rewired), p=weights), rewired] = True
        self.user_edges = self.user_edges[1:]
        self.item_edges = self.item_edges[1:]
        self.eliminated += 1


def _attachment_weights(degrees: NDArray[np.int64], uniform_share: float) -> NDArray[np.float64]:
    """The chance of each node: uniform with probability `uniform_share`, otherwise by degree."""
    uniform = np.full(len(degrees), 1 / len(degrees))
    preferential = degrees / degrees.sum() if degrees.any() else uniform
    return uniform_share * uniform + (1 - uniform_share) * preferential
