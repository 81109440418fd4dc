"""Hands the best network of a seed to the learner that goes on with it on a stream."""

import numpy as np
import torch
from torch import Tensor

from driftrec.compute.jit import Array
from driftrec.models.neural.online.dense import shared_parameters
from driftrec.models.neural.online.events import RecentPartners
from driftrec.models.neural.online.formulas import NEURAL_BIAS, NEURAL_COUNT, NEURAL_VECTORS
from driftrec.models.neural.online.learner import WEIGHT, NeuralLearner
from driftrec.models.neural.stages import Encoder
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
    history = seed.vocabulary.part(seed.history)
    user_rows = users.find(seed.vocabulary.users)
    item_rows = items.find(seed.vocabulary.items)
    learner.users.grow(users.row_count)
    learner.items.grow(items.row_count)
    own_users, own_items = _own_vectors(seed)
    user_vectors = _with_added(own_users, network.items)
    item_vectors = _with_added(own_items, network.users)
    _fill(learner.users, user_rows, network.users.biases, history.users, user_vectors)
    _fill(learner.items, item_rows, network.items.biases, history.items, item_vectors)

    weights = torch.cat([*(each.flatten() for each in shared_parameters(network)), torch.zeros(1)])
    learner.shared.grow(len(weights))
    learner.shared.values[:, WEIGHT] = weights.numpy()
    learner.shared.changed[:] = True

    raters = user_rows[history.users.numpy()]
    rated = item_rows[history.items.numpy()]
    raters[rated == UNKNOWN] = VOID
    for start in range(0, len(raters), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        recent.follow(learner.events(raters[part], rated[part], history.ratings[part].numpy()))


def _own_vectors(seed: Seed) -> tuple[Tensor, Tensor]:
    """Of users and of items: a row of the table, or the sum over the whole history."""
    network = seed.winners[0].network
    nothing = torch.empty(0, dtype=torch.int64)
    users: Tensor = network.users.table
    items: Tensor = network.items.table
    if network.users.pools_history:
        users, _ = seed.histories.users.pool(users, withheld=nothing)
    if network.items.pools_history:
        items, _ = seed.histories.items.pool(items, withheld=nothing)
    return users, items


def _with_added(own: Tensor, other_side: Encoder) -> Tensor:
    """Each id's own vector, and then those that it adds to the other side's histories."""
    if not other_side.pools_history:
        return own.detach()
    return torch.hstack([own, other_side.table.reshape(len(own), -1)])


def _fill(rows: Rows, places: Array, biases: Tensor, owners: Tensor, vectors: Tensor) -> None:
    """`owners` has the id of each training event."""
    values = np.zeros((len(biases), rows.values.shape[1]), np.float32)
    values[:, NEURAL_BIAS] = biases.detach().numpy()
    values[:, NEURAL_COUNT] = owners.bincount(minlength=len(biases)).numpy()
    values[:, NEURAL_VECTORS:] = vectors.numpy()
    known = np.flatnonzero(places != UNKNOWN)
    rows.put(places[known], values[known])
