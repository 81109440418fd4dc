"""Mixes item vectors that were trained elsewhere into the embedding's own."""

from typing import NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.models.head import BIAS, COUNT, HEAD
from driftrec.models.ranking.embedding.learner import Embedding

# The two models err differently, and their mean is better than either.
_SHARE = 0.5


class ItemVectors(NamedTuple):
    """A row for each item: score = contexts[recent item] · targets[item] + biases[item]."""

    targets: Array
    contexts: Array
    biases: Array

    def take(self, index: Array) -> "ItemVectors":
        return ItemVectors(*(column[index] for column in self))


def mix_items(embedding: Embedding, rows: Array, given: ItemVectors) -> None:
    """Move these rows towards `given`, turned into the embedding's axes. Unlearned ones stay."""
    values = embedding.items.take(rows).used
    learned = np.flatnonzero(values[:, COUNT])
    if not len(learned):
        return
    values = values[learned]
    given = given.take(learned)
    size = embedding.settings.embedding_size
    targets = values[:, HEAD:][:, :size]
    additions = values[:, HEAD + padded(size) :][:, :size]
    contexts = targets + additions

    # Orthogonal Procrustes, in which well-known items count for more.
    weights = np.sqrt(values[:, [COUNT]])
    overlap = (weights * given.targets).T @ targets + (weights * given.contexts).T @ contexts
    left, _, right = np.linalg.svd(overlap, full_matrices=False)
    turn = left @ right

    targets += _SHARE * (given.targets - targets @ turn.T) @ turn
    contexts += _SHARE * (given.contexts - contexts @ turn.T) @ turn
    additions[:] = contexts - targets
    differences = given.biases - values[:, BIAS]
    values[:, BIAS] += _SHARE * (differences - differences.mean())
    embedding.items.put(rows[learned], values)
