"""Training a ranking as a stream uses it: each event is predicted from the items just before it."""

from copy import deepcopy

import torch
from torch import Tensor

from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import Encoded
from driftrec.models.neural.timeline import Timeline
from driftrec.search_offline.dataset import Dataset, Part
from driftrec.search_offline.losses import Lookup, NextItemSoftmax
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.training import Trainer


class NextItemTrainer(Trainer):
    """A trainer whose users are their recent items.

    Two terms are kept apart while it trains, and are part of the network that it yields. What an
    item adds to a history is its own vector plus a learned one, since people go on to similar
    items. Its bias is a learned one plus its log popularity, by which negatives are drawn.
    """

    def __init__(self, dataset: Dataset, settings: SearchSettings) -> None:
        super().__init__(dataset, settings)
        users, items, _ = self.dataset.training
        self._timeline = Timeline(users, items, dataset.shape[0])
        self._epochs_per_check = 1
        self._softmax = NextItemSoftmax(self.dataset, one_negative=settings.objective == "bpr")

    def _encode(self, network: Network, withheld: Tensor) -> tuple[Encoded, Encoded]:
        """There is a user's vector for each of the `withheld` events."""
        items = self.histories.items.encode(network.items, withheld)
        encoder = network.users
        if encoder.pools_history:
            spans = self._timeline.earlier.take(withheld)
            vectors = encoder(*self._timeline.pool_recent(encoder.table + items.vectors, spans))
        else:
            vectors = encoder.table.index_select(0, self.dataset.training.users[withheld])
        # A user's bias changes no ranking.
        return Encoded(vectors, vectors.new_zeros(len(vectors), requires_grad=True)), items

    def _block_loss(
        self, network: Network, users: Lookup, items: Lookup, events: Part, places: Tensor
    ) -> Tensor:
        return self._softmax(network, users(places), items, events)

    @torch.no_grad()
    def _complete(self, average: Network) -> Network:
        network = deepcopy(average)
        if network.users.pools_history:
            network.users.table.add_(self.histories.encode(average)[1].vectors)
        network.items.biases.add_(self.histories.items.counts.log1p())
        return network
