"""What a network adds to a compiled learner: the share of its validation loss that it saves.

The learner has default settings, takes the network's items over as at the start of a stream, and
predicts each validation event before it learns it.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.events.batch import Batch, joined, with_column
from driftrec.events.meaning import PLAIN
from driftrec.loop.catalogue import Catalogue
from driftrec.loop.prequential import Loop
from driftrec.loop.seeded.hand_over import UNTUNED_RATING, primed_loop
from driftrec.models.events import NO_TIME, Events
from driftrec.models.ranking.embedding.learner import Embedding
from driftrec.models.ranking.embedding.mixing import mix_items
from driftrec.models.ranking.ranker import Ranker
from driftrec.models.ranking.settings import RankerSettings
from driftrec.search_offline.dataset import Dataset, Part
from driftrec.search_offline.linear import Linearised

_AT_ONCE = 2**15


def _parts(start: int, stop: int, deadline: float) -> Iterator[slice]:
    for first in range(start, stop, _AT_ONCE):
        if time.monotonic() >= deadline:
            raise TimeoutError
        yield slice(first, min(first + _AT_ONCE, stop))


class GainMeter(ABC):
    """Measures the gain of networks that were trained on one data set."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._trained = len(dataset.training.users)
        self._without: float | None = None

    def __call__(self, network: Linearised, deadline: float) -> float | None:
        """None if the deadline, on the monotonic clock, comes first."""
        try:
            if self._without is None:
                self._without = self._loss(None, deadline)
            loss = self._loss(network, deadline)
        except TimeoutError:
            return None
        return 1 - loss / self._without if self._without else 0.0

    @abstractmethod
    def _loss(self, network: Linearised | None, deadline: float) -> float:
        """It is first called without a network."""


class _RatingGain(GainMeter):
    """Of the `kalman` learner's RMSE."""

    @cached_property
    def _events(self) -> Batch:
        """Without types, since the ratings are already those that the types stand for."""
        assert self._dataset.ratings
        events = joined(self._dataset.ratings.to_batches())
        return with_column(events, "type", [None] * len(events))

    def _loss(self, network: Linearised | None, deadline: float) -> float:
        events = self._events
        if network:
            items = pc.unique(events["item"]).take(network.rows)
            loop = primed_loop(UNTUNED_RATING, items, network.rating_factors())
        else:
            loop = Loop(UNTUNED_RATING)
        with closing(loop):
            for part in _parts(0, self._trained, deadline):
                loop.process(events[part])
            loop.clear_scores()
            for part in _parts(self._trained, len(events), deadline):
                loop.process(events[part])
        return loop.scores.cumulative.rmse or 0.0


class _RankingGain(GainMeter):
    """Of the embedding's softmax loss, on items that are new to their user.

    The ranker's other sources already foresee repeats.
    """

    _embedding: Embedding
    """As the training part left it."""
    _examples: Array
    _first: int
    """The number of the first of the examples that it has not learned."""
    _is_counted: Array

    def _loss(self, network: Linearised | None, deadline: float) -> float:
        if not network:
            self._follow(deadline)
        users, items = map(np.arange, self._dataset.shape)
        embedding = self._embedding.excerpt(users, items)
        if network:
            mix_items(embedding, network.rows, network.ranking_vectors())
        losses = [
            embedding.learn(self._examples[part], self._first + part.start)[self._is_counted[part]]
            for part in _parts(0, len(self._examples), deadline)
        ]
        return sum(float(each.sum(dtype=float)) for each in losses)

    def _follow(self, deadline: float) -> None:
        """Let a ranker make the examples, and learn those of the training part."""
        dataset = self._dataset
        users, items, _ = Part.joined([dataset.training, dataset.validation])
        ranker = Ranker(RankerSettings(), 0, Catalogue())
        embedding = self._embedding = ranker.embedding
        embedding.grow("user", dataset.shape[0])
        embedding.grow("item", dataset.shape[1])
        held_out = [np.empty(0, embedding.EVENT)]
        self._first = 0

        def learn_or_keep(block: Array, users: Array, items: Array, first: int) -> Array:
            if first < self._trained:
                self._first = first + len(block)
                return embedding.learn(block, first)
            held_out.append(block.copy())
            return np.zeros(len(block))

        is_new = []
        for part in _parts(0, len(users), deadline):
            events = _plain_events(part.start, users[part].numpy(), items[part].numpy())
            no_lists = np.zeros(len(events.users), np.bool_)
            learned = ranker.learn(events, no_lists, no_lists, False, learn_or_keep)
            is_new.append(learned.outcomes["is_new"])
        self._examples = np.concatenate(held_out)
        self._is_counted = np.concatenate(is_new)[self._first :][: len(self._examples)]


def _plain_events(first: int, users: Array, items: Array) -> Events:
    count = len(users)
    return Events(
        first=first,
        users=users.astype(np.int32),
        items=items.astype(np.int32),
        ratings=np.full(count, np.nan),
        times=np.full(count, NO_TIME),
        actions=np.full(count, PLAIN, np.uint8),
        is_duplicate=np.zeros(count, np.bool_),
    )


def gain_meter(dataset: Dataset) -> GainMeter | None:
    """There is none under the paper's protocol."""
    if dataset.protocol == "paper":
        return None
    return _RatingGain(dataset) if dataset.task == "rating" else _RankingGain(dataset)
