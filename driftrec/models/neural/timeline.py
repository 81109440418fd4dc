"""Each user's events in order, from which the history before any of them is read."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from driftrec.models.neural.architecture import RECENT_MEMORY

_KEPT = 1 - 1 / RECENT_MEMORY
# An older item would have less than 3% of the newest one's weight.
_READ_ITEMS = 16


class Spans(NamedTuple):
    """Some histories, each given by where it ends in a timeline and by its length."""

    ends: Tensor
    lengths: Tensor

    def take(self, rows: Tensor) -> "Spans":
        return Spans(self.ends[rows], self.lengths[rows])


class Timeline:
    """Events among which each user's come in time order."""

    def __init__(self, users: Tensor, items: Tensor, user_rows: int) -> None:
        order = users.argsort(stable=True)
        lengths = users.bincount(minlength=user_rows)
        places = order.argsort()
        self._items = items[order]
        self.whole = Spans(lengths.cumsum(0), lengths)
        """Each user's history after all the events."""
        self.earlier = Spans(places, places - (self.whole.ends - lengths)[users])
        """For each event, its user's history just before it."""

    def entries(self, spans: Spans) -> tuple[Tensor, Tensor, Tensor]:
        """For each item in these histories: which history it is in, its age, and the item."""
        owners = torch.repeat_interleave(spans.lengths)
        starts = spans.lengths.cumsum(0) - spans.lengths
        ages = torch.arange(len(owners), device=owners.device) - starts[owners]
        return owners, ages, self._items[spans.ends[owners] - 1 - ages]

    def pool_recent(self, table: Tensor, spans: Spans) -> tuple[Tensor, Tensor]:
        """The sum of table rows in each history, which fades as on a stream, and its count."""
        read = spans.lengths.clamp(max=_READ_ITEMS)
        owners, ages, items = self.entries(Spans(spans.ends, read))
        fadings = (spans.lengths - RECENT_MEMORY).clamp(min=0)
        weights = _KEPT ** torch.minimum(ages, fadings[owners])
        starts = read.cumsum(0) - read
        sums = embedding_bag(items, table, starts, mode="sum", per_sample_weights=weights)
        return sums, spans.lengths.clamp(max=RECENT_MEMORY)
