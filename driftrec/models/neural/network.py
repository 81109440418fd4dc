"""The stages plugged together."""

from typing import cast

import torch
from torch import Tensor, nn

from driftrec.models.neural.architecture import Architecture
from driftrec.models.neural.stages import INTERACTIONS, Encoded, Encoder, WeightedSum, make_head

# On a CPU, this many pairs at a time keep the intermediate results in the cache.
_PAIRS_AT_ONCE = {"cpu": 8_000, "cuda": 1_000_000}


def pairs_at_once(device: torch.device) -> int:
    return _PAIRS_AT_ONCE[device.type]


class Network(nn.Module):
    """A neural recommender of one architecture: two encoders, an interaction and a head.

    score = head(interaction(user vector, item vector)) + user bias + item bias

    A score is a standardised rating, or a preference whose differences are log odds.
    """

    def __init__(
        self, architecture: Architecture, embedding_size: int, levels: int, users: int, items: int
    ) -> None:
        super().__init__()
        self.architecture = architecture
        self.users = Encoder(architecture.user, embedding_size, levels, users, items)
        self.items = Encoder(architecture.item, embedding_size, levels, items, users)
        width = embedding_size * (2 if architecture.interaction == "concat" else 1)
        self.head = make_head(architecture.head, width, embedding_size)

    def forward(self, users: Encoded, items: Encoded) -> Tensor:
        """The score of each user with the item at the same position."""
        matched = INTERACTIONS[self.architecture.interaction](users.vectors, items.vectors)
        return self.head(matched) + users.biases + items.biases

    @property
    def is_dot_product(self) -> bool:
        """Whether many pairs can be scored by one product of matrices, which is far faster."""
        return self.architecture.interaction == "multiply" and isinstance(self.head, WeightedSum)

    @property
    def shared_parameters(self) -> list[Tensor]:
        """The learned weights that belong to no id."""
        stages = self.users.layers, self.items.layers, self.head
        return [each for stage in stages for each in stage.parameters() if each.requires_grad]

    @property
    def cost(self) -> int:
        """About how many multiplications it takes to score one pair."""
        return self.items.table.shape[1] + sum(each.numel() for each in self.shared_parameters)

    def score_grid(self, users: Encoded, items: Encoded) -> Tensor:
        """The score of each user (rows) with each item (columns). Leading axes are a batch."""
        rows = Encoded(users.vectors.unsqueeze(-2), users.biases.unsqueeze(-1))
        columns = Encoded(items.vectors.unsqueeze(-3), items.biases.unsqueeze(-2))
        if not self.is_dot_product:
            return self(rows, columns)
        products = (users.vectors * cast(WeightedSum, self.head).weights) @ items.vectors.mT
        return products.add_(rows.biases).add_(columns.biases)

    def score_all(self, users: Encoded, items: Encoded) -> Tensor:
        """`score_grid` for lists of users and items, in pieces that fit the cache."""
        if self.is_dot_product:
            return self.score_grid(users, items)
        step = max(1, pairs_at_once(items.biases.device) // len(items.biases))
        blocks = zip(*(column.split(step) for column in users), strict=True)
        return torch.cat([self.score_grid(Encoded(*block), items) for block in blocks])

    def grow(self, users: int, items: int) -> None:
        """Make room for this many ids. The tables are new objects, which an optimiser lacks."""
        self.users.grow(users, items)
        self.items.grow(items, users)
