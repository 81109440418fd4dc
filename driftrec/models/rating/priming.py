"""Starts the `kalman` learner's items from factors that were trained elsewhere."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.models.head import COUNT, HEAD
from driftrec.models.rating.factorisation import AnyFactorisation
from driftrec.models.rating.layout import NEW_ITEM, NEW_USER

_VARIANCE_LEFT = 0.2
# A row whose count is 0 would be started anew.
_HARDLY_A_RATING = 1e-6


def prime_items(learner: AnyFactorisation, rows: Array, factors: Array) -> None:
    """Give unseen rows `factors`, which suit users of unit variance, the strongest first."""
    size = min(learner.settings.embedding_size, factors.shape[1])
    means = HEAD + np.arange(size)
    variances = means + padded(learner.settings.embedding_size)
    values = np.tile(learner.prior[NEW_ITEM], (len(rows), 1))
    values[:, COUNT] = _HARDLY_A_RATING
    values[:, means] = factors[:, :size] / np.sqrt(learner.prior[NEW_USER, variances])
    values[:, variances] *= _VARIANCE_LEFT
    learner.grow("item", int(rows.max()) + 1)
    learner.items.put(rows, values)
