"""Hands the best network of a seed to the learner that goes on with it on a stream."""

import numpy as np
import torch
from torch import Tensor

from driftrec.compute.jit import Array
from driftrec.models.neural.online.dense import shared_parameters
from driftrec.models.neural.online.events import RecentPartners
from driftrec.models.neural.online.formulas import BIAS, COUNT, HEAD
from driftrec.models.neural.online.learner import WEIGHT, NeuralLearner
from driftrec.search_offline.seed import Seed
from driftrec.tables.ids import UNKNOWN, IdTable
from driftrec.tables.rows import VOID, Rows

_AT_ONCE = 2**18


@torch.no_grad()
def copy_network(
    seed: Seed, learner: NeuralLearner, recent: RecentPartners, users: IdTable, items: IdTable
) -> None:
    """Give `learner` the best network and its histories, for the ids that the tables hold."""
    network = seed.winners[0].network
    vocabulary = seed.vocabulary
    history, nothing = vocabulary.part(seed.history), torch.empty(0, dtype=torch.int64)
    places = []
    for ids, table, rows, encoder, other, side, owners in (
        (vocabulary.users, users, learner.users, network.users, network.items, "users", history[0]),
        (vocabulary.items, items, learner.items, network.items, network.users, "items", history[1]),
    ):
        own, count = encoder.table, len(encoder.biases)
        if encoder.pools_history:
            own, _ = getattr(seed.histories, side).pool(own, nothing)
        vectors = (own, other.table.reshape(count, -1)) if other.pools_history else (own,)
        places.append(place := table.find(ids))
        rows.grow(table.row_count)
        _fill(rows, place, encoder.biases, owners.bincount(minlength=count), torch.hstack(vectors))
    weights = torch.cat([*(each.flatten() for each in shared_parameters(network)), torch.zeros(1)])
    learner.shared.grow(len(weights))
    learner.shared.values[:, WEIGHT], learner.shared.changed[:] = weights.numpy(), True

    raters, rated = (place[rows.numpy()] for place, rows in zip(places, history, strict=False))
    raters[rated == UNKNOWN] = VOID
    for start in range(0, len(raters), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        recent.follow(learner.events(raters[part], rated[part], history[2][part].numpy()))


def _fill(rows: Rows, places: Array, biases: Tensor, counts: Tensor, vectors: Tensor) -> None:
    values = np.zeros((len(biases), rows.values.shape[1]), np.float32)
    values[:, BIAS], values[:, COUNT] = biases.detach().numpy(), counts.numpy()
    values[:, HEAD:] = vectors.numpy()
    known = np.flatnonzero(places != UNKNOWN)
    rows.put(places[known], values[known])
