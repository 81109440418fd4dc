"""Hands the best network of a seed to the learners of a stream."""

import numpy as np
import torch
from torch import Tensor

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch
from driftrec.loop.prequential import Loop
from driftrec.loop.seeded.hand_over import hand_over_factors, hand_over_vectors
from driftrec.models.neural.online.events import RecentPartners
from driftrec.models.neural.online.formulas import NEURAL_BIAS, NEURAL_COUNT, NEURAL_VECTORS
from driftrec.models.neural.online.learner import WEIGHT, NeuralLearner
from driftrec.models.neural.stages import Encoder
from driftrec.search_offline.linear import Linearised
from driftrec.search_offline.seed import Seed
from driftrec.tables.ids import UNKNOWN, IdTable
from driftrec.tables.rows import VOID, Rows

_AT_ONCE = 2**18


def hand_over(seed: Seed, loop: Loop, learned: Batch) -> None:
    """Give the compiled learner the best network's items, unless the search saw that do harm.

    `loop` has just `learned` the events up to the end of the network's training.
    """
    if seed.gain is not None and seed.gain <= 0:
        return
    network = Linearised(seed.winners[0].network, seed.histories)
    items = seed.vocabulary.items.take(network.rows)
    if seed.vocabulary.task == "ranking":
        hand_over_vectors(loop, items, network.ranking_vectors())
    elif loop.has_ratings:
        hand_over_factors(loop, items, network.rating_factors(), learned)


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
    user_counts = history.users.bincount(minlength=len(user_vectors))
    item_counts = history.items.bincount(minlength=len(item_vectors))
    if seed.pools_recent_items:
        user_counts.clamp_(max=learner.settings.user_memory)
    _fill(learner.users, user_rows, network.users.biases, user_counts, user_vectors)
    _fill(learner.items, item_rows, network.items.biases, item_counts, item_vectors)

    weights = torch.cat([*(each.flatten() for each in network.shared_parameters), torch.zeros(1)])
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


def _fill(rows: Rows, places: Array, biases: Tensor, counts: Tensor, vectors: Tensor) -> None:
    values = np.zeros((len(biases), rows.values.shape[1]), np.float32)
    values[:, NEURAL_BIAS] = biases.detach().numpy()
    values[:, NEURAL_COUNT] = counts.numpy()
    values[:, NEURAL_VECTORS:] = vectors.numpy()
    known = np.flatnonzero(places != UNKNOWN)
    rows.put(places[known], values[known])
