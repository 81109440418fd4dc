"""A network of any architecture as the dot product that is nearest to it.

The compiled learners are dot products, so this is what they can take over. An item's slopes are
the gradient of its score by the user's vector, as a mean over some users:

    score ≈ offset + slopes · user vector
"""

import torch
from torch import Tensor

from driftrec.compute.jit import Array
from driftrec.models.neural.histories import Histories
from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import Encoded
from driftrec.models.ranking.embedding.mixing import ItemVectors

_SAMPLED_USERS = 16
# A factor's spread over the items becomes this share of its power. Weight decay has shrunk the weak
# factors most, and the stream's later events will bear more of them.
_SPREAD_SHARE = 0.32
_SPREAD_POWER = 0.6


class Linearised:
    """The slopes and offsets of the items that have training events."""

    def __init__(self, network: Network, histories: Histories) -> None:
        counts = histories.items.counts
        self._rows = counts.nonzero().flatten()
        self._counts = counts[self._rows]
        self._network = network
        with torch.no_grad():
            users, items = histories.encode(network)
        self._users = users.vectors.detach()[histories.users.counts > 0]
        self._slopes, self._offsets = self._fit(Encoded(*map(torch.detach, items)).take(self._rows))

    @property
    def rows(self) -> Array:
        """Of the items, in the network's tables."""
        return self._rows.numpy(force=True)

    def rating_factors(self) -> Array:
        """For users whose factors have unit variance, the strongest factor first."""
        variances, axes = torch.linalg.eigh(torch.atleast_2d(self._users.T.cov(correction=0)))
        factors = self._slopes @ axes * variances.clamp(min=0).sqrt()
        shares = self._counts / self._counts.sum()
        factors -= shares @ factors  # what all items share is the user's bias
        variances, axes = torch.linalg.eigh(factors.T * shares @ factors)
        scales = _SPREAD_SHARE * variances.clamp(min=1e-10).sqrt() ** (_SPREAD_POWER - 1)
        return (factors @ axes * scales).flip(1).numpy(force=True)

    @torch.no_grad()
    def ranking_vectors(self) -> ItemVectors:
        """Both kinds of vector have the same mean length, as in the ranker's embedding."""
        encoder = self._network.users
        contexts = self._slopes
        if encoder.pools_history:
            contexts = encoder(encoder.table[self._rows], torch.ones_like(self._counts))
        balance = ((contexts.norm() + 1e-9) / (self._slopes.norm() + 1e-9)).sqrt()
        columns = self._slopes * balance, contexts / balance, self._offsets - self._counts.log1p()
        return ItemVectors(*(column.numpy(force=True) for column in columns))

    def _fit(self, items: Encoded) -> tuple[Tensor, Tensor]:
        count = 1 if self._network.is_dot_product else _SAMPLED_USERS
        slopes = torch.zeros_like(items.vectors)
        offsets = torch.zeros_like(items.biases)
        for user in self._users[torch.arange(count) * len(self._users) // count]:
            copies = user.repeat(len(offsets), 1).requires_grad_()
            scores = self._network(Encoded(copies, offsets.new_zeros(())), items)
            (gradients,) = torch.autograd.grad(scores.sum(), copies)
            slopes += gradients / count
            offsets += (scores.detach() - gradients @ user) / count
        return slopes, offsets
