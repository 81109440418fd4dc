"""The stages of a model: encoding and embedding, interaction, and prediction."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from driftrec.models.neural.architecture import HISTORY_DAMPING, Encoding, Head, Interaction

INITIAL_SD = 0.03


class Encoded(NamedTuple):
    """Users or items as the interaction takes them: a vector and a bias for each."""

    vectors: Tensor
    biases: Tensor

    def take(self, rows: Tensor) -> "Encoded":
        """These rows, which may have any shape."""
        return Encoded(*(_take(column, rows) for column in self))


def _take(column: Tensor, rows: Tensor) -> Tensor:
    # The gradient of index_select is several times faster than that of column[rows].
    return column.index_select(0, rows.flatten()).unflatten(0, rows.shape)


class Encoder(nn.Module):
    """The weights of one side, users or items.

    With the `id` encoding, `table` has a row for each id of this side. With a history it has
    `levels` rows for each id of the other side, the partners, and each event adds one of them to
    a sum. Pooling is left to the caller, who may keep those sums up to date event by event.
    """

    def __init__(self, encoding: Encoding, size: int, levels: int, ids: int, partners: int) -> None:
        super().__init__()
        self.pools_history = encoding != "id"
        self.levels = levels
        self.table = nn.Parameter(INITIAL_SD * torch.randn(self._table_rows(ids, partners), size))
        self.biases = nn.Parameter(torch.zeros(ids))
        # The table is the first layer of the paper's MLP over a multi-hot row.
        layers = [_Shift(size), nn.ReLU(), nn.Linear(size, size)]
        self.layers = nn.Sequential(*layers if encoding == "history_mlp" else [])

    def forward(self, sums: Tensor, counts: Tensor) -> Tensor:
        """The vectors of pooled histories. Under the `id` encoding, index `table` instead."""
        return self.layers(sums * torch.rsqrt(counts + HISTORY_DAMPING).unsqueeze(-1))

    def grow(self, ids: int, partners: int) -> None:
        """Add rows of zeros, which weight decay makes the prior, up to these numbers of ids."""
        self.table = _padded(self.table, self._table_rows(ids, partners))
        self.biases = _padded(self.biases, ids)

    def _table_rows(self, ids: int, partners: int) -> int:
        return partners * self.levels if self.pools_history else ids


def _padded(weights: Tensor, rows: int) -> nn.Parameter:
    zeros = weights.new_zeros(rows - len(weights), *weights.shape[1:])
    return nn.Parameter(torch.cat([weights.detach(), zeros]))


class _Shift(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors + self.bias


# The gradient of relu is several times cheaper than those of torch.minimum and torch.maximum.
INTERACTIONS: dict[Interaction, Callable[[Tensor, Tensor], Tensor]] = {
    "multiply": torch.mul,
    "minus": torch.sub,
    "min": lambda user, item: user - (user - item).relu_(),
    "max": lambda user, item: item + (user - item).relu_(),
    "concat": lambda user, item: torch.cat(torch.broadcast_tensors(user, item), dim=-1),
    "plus": torch.add,
}


class WeightedSum(nn.Module):
    """The heads SUM, whose weights stay at one, and VEC, which learns them."""

    def __init__(self, width: int, learned: bool) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.ones(width), requires_grad=learned)

    def forward(self, matched: Tensor) -> Tensor:
        return matched @ self.weights


class Norm(nn.Module):
    """The head that gives minus the squared length, so that after `minus` nearer is better."""

    def forward(self, matched: Tensor) -> Tensor:
        return -(matched * matched).sum(-1)


def make_head(head: Head, width: int, size: int) -> nn.Module:
    """The prediction stage, which turns `width` numbers into a score."""
    if head == "norm":
        return Norm()
    if head == "mlp":
        hidden = (size + 1) // 2
        return nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 1), nn.Flatten(-2)
        )
    return WeightedSum(width, learned=head == "vec")
