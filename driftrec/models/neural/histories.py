"""The histories of all users and items, pooled by sparse products."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import Encoded, Encoder
from driftrec.models.neural.timeline import Timeline

RATING_LEVELS = 2


def history_rows(partners: Tensor, ratings: Tensor, levels: int) -> Tensor:
    """The row of an encoder's table that each event adds to a history.

    With two levels, a partner has one row for standardised ratings above 0 and one for the rest.
    Unlike one row weighted by the rating, this also tells what was rated at all.
    """
    return partners if levels == 1 else partners * RATING_LEVELS + (ratings > 0)


class _SparseMatrix:
    """A matrix with a one at (row, column) for each event."""

    def __init__(self, rows: Tensor, columns: Tensor, height: int) -> None:
        order = rows.argsort(stable=True)
        lengths = rows.bincount(minlength=height)
        self._positions = order.argsort()
        self._columns = columns.index_select(0, order).int()
        self._offsets = (lengths.cumsum(0) - lengths).int()
        self._values = torch.ones(len(rows), device=rows.device)

    def times(self, dense: Tensor, withheld: Tensor) -> Tensor:
        """The product with `dense`, as if the events at `withheld` had not happened."""
        positions = self._positions.index_select(0, withheld)
        values = self._values.index_fill_(0, positions, 0)
        try:
            return embedding_bag(
                self._columns, dense.detach(), self._offsets, mode="sum", per_sample_weights=values
            )
        finally:
            values.index_fill_(0, positions, 1)


class _Pool(torch.autograd.Function):
    """The gradient is a second sparse product, which is far faster than torch's own scatter."""

    @staticmethod
    def forward(context: Any, table: Tensor, side: "_Side", withheld: Tensor) -> Tensor:
        context.side = side
        context.withheld = withheld
        return side.matrix.times(table, withheld)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.side.transpose.times(gradient.contiguous(), context.withheld), None, None


class _Side:
    """The histories of all users, or of all items."""

    def __init__(self, owners: Tensor, rows: Tensor, ids: int, table_rows: int) -> None:
        self._owners = owners
        self._rows = rows
        self._table_rows = table_rows
        self.counts = owners.bincount(minlength=ids)

    @cached_property
    def matrix(self) -> _SparseMatrix:
        return _SparseMatrix(self._owners, self._rows, len(self.counts))

    @cached_property
    def transpose(self) -> _SparseMatrix:
        return _SparseMatrix(self._rows, self._owners, self._table_rows)

    @cached_property
    def usage(self) -> Tensor:
        """The number of events that add each row of the table."""
        return self._rows.bincount(minlength=self._table_rows).float()

    def pool(self, table: Tensor, withheld: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of table rows, and their number, in each id's history."""
        owners = self._owners.index_select(0, withheld)
        counts = self.counts - owners.bincount(minlength=len(self.counts))
        return _Pool.apply(table, self, withheld), counts

    def encode(self, encoder: Encoder, withheld: Tensor) -> Encoded:
        if not encoder.pools_history:
            return Encoded(encoder.table, encoder.biases)
        return Encoded(encoder(*self.pool(encoder.table, withheld)), encoder.biases)


class _RecentSide(_Side):
    """The histories of all users, in which only their recent items count."""

    @cached_property
    def _timeline(self) -> Timeline:
        return Timeline(self._owners, self._rows, len(self.counts))

    def pool(self, table: Tensor, withheld: Tensor) -> tuple[Tensor, Tensor]:
        assert not len(withheld), "training reads the history before each event instead"
        return self._timeline.pool_recent(table, self._timeline.whole)


class Histories:
    """A fixed set of events, given as rows of users and items and as standardised ratings.

    With `recent_only`, each user's events have to be in time order.
    """

    def __init__(
        self,
        users: Tensor,
        items: Tensor,
        ratings: Tensor,
        levels: int,
        shape: tuple[int, int],
        recent_only: bool = False,
    ) -> None:
        user_ids, item_ids = shape
        user_side = _RecentSide if recent_only else _Side
        self.users = user_side(
            users, history_rows(items, ratings, levels), user_ids, item_ids * levels
        )
        self.items = _Side(items, history_rows(users, ratings, levels), item_ids, user_ids * levels)

    def encode(self, network: Network, withheld: Tensor | None = None) -> tuple[Encoded, Encoded]:
        """Every user and every item, from histories that lack the events at `withheld`."""
        if withheld is None:
            withheld = network.users.biases.new_empty(0, dtype=torch.int64)
        users = self.users.encode(network.users, withheld)
        return users, self.items.encode(network.items, withheld)
