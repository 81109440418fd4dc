"""Events cut into training, validation and test parts, as rows that a network takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from driftrec.errors import DriftrecError
from driftrec.events.batch import Kind
from driftrec.models.neural.histories import RATING_LEVELS, Histories
from driftrec.search_offline.settings import SearchSettings, Task, Validation, pools_recent_items

MIN_EVENTS = 50
HELD_OUT_SHARE = 0.1


class Scale(NamedTuple):
    """The map between ratings and standardised ratings.

    standardised rating = (rating - centre) / spread. Predictions stay from `low` to `high`.
    """

    centre: float = 0.0
    spread: float = 1.0
    low: float = 0.0
    high: float = 0.0

    def ratings(self, scores: Tensor) -> Tensor:
        return (scores.double() * self.spread + self.centre).clamp(self.low, self.high)


class Part(NamedTuple):
    """Events as user rows, item rows and standardised ratings, which are 0 for ranking."""

    users: Tensor
    items: Tensor
    ratings: Tensor

    def take(self, events: Tensor) -> "Part":
        return Part(*(column.index_select(0, events) for column in self))

    def to(self, device: str) -> "Part":
        return Part(*(column.to(device) for column in self))

    @classmethod
    def joined(cls, parts: Sequence["Part"]) -> "Part":
        return cls(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Vocabulary:
    """How events become rows. The ids of the training part come first."""

    task: Task
    users: pa.Array
    items: pa.Array
    scale: Scale

    @property
    def shape(self) -> tuple[int, int]:
        """Rows of users and of items. The last of each stands for every id not listed."""
        return len(self.users) + 1, len(self.items) + 1

    def part(self, events: pa.Table) -> Part:
        ratings = np.zeros(len(events))
        if self.task == "rating":
            ratings = (events["rating"].to_numpy() - self.scale.centre) / self.scale.spread
        users, items = find_rows(events["user"], self.users), find_rows(events["item"], self.items)
        return Part(users, items, torch.tensor(ratings, dtype=torch.float32))


def find_rows(wanted: pa.Array, ids: pa.Array) -> Tensor:
    return torch.tensor(pc.index_in(wanted, ids).fill_null(len(ids)).to_numpy(), dtype=torch.int64)


def history_levels(task: Task) -> int:
    return RATING_LEVELS if task == "rating" else 1


@dataclass(frozen=True)
class Dataset:
    """The training and validation parts: all that a trial may see."""

    task: Task
    scale: Scale
    shape: tuple[int, int]
    training: Part
    validation: Part
    protocol: Validation = "paper"
    ratings: pa.Table | None = None
    """Both parts as a stream brings them, if a rating learner is to judge the trials."""

    @property
    def pools_recent_items(self) -> bool:
        """If so, both parts are in stream order."""
        return pools_recent_items(self.task, self.protocol)

    @property
    def trained_shape(self) -> tuple[int, int]:
        """The numbers of users and of items that have training events."""
        return int(self.training.users.max()) + 1, int(self.training.items.max()) + 1

    def histories(self) -> Histories:
        levels = history_levels(self.task)
        return Histories(*self.training, levels, self.shape, self.pools_recent_items)


class Split(NamedTuple):
    """A search's events, cut into what trials may see and the test part."""

    vocabulary: Vocabulary
    history: pa.Table
    """The training events, in stream order."""
    dataset: Dataset
    test: Part


def split_events(events: pa.Table, settings: SearchSettings, random_seed: int) -> Split:
    """Cut events, which are in stream order, 80/10/10."""
    usable = _usable(events, settings)
    order = np.arange(len(usable))
    if settings.split == "random":
        np.random.default_rng(random_seed).shuffle(order)
    held_out = round(HELD_OUT_SHARE * len(order))
    parts = [usable.take(np.sort(rows)) for rows in np.split(order, [-2 * held_out, -held_out])]
    if settings.protocol == "stream":
        parts = _with_commonest_items(parts, settings.max_items)
    joined = pa.concat_tables(parts)
    users, items = (pc.unique(joined[side]) for side in ("user", "item"))
    scale = _scale(parts[0]["rating"].to_numpy()) if settings.task == "rating" else Scale()
    vocabulary = Vocabulary(settings.task, users, items, scale)
    columns = (column.split(list(map(len, parts))) for column in vocabulary.part(joined))
    # As copies, since a view would take the test part along to the workers.
    training, validation, test = (
        Part(*map(torch.clone, part)) for part in zip(*columns, strict=True)
    )
    if not settings.pools_recent_items:
        # Training reads memory in order when each user's events are together.
        training = training.take(training.users.argsort(stable=True))
    ratings = None
    if settings.task == "rating" and settings.protocol == "stream":
        ratings = pa.concat_tables(parts[:2])
    shape = vocabulary.shape
    dataset = Dataset(settings.task, scale, shape, training, validation, settings.protocol, ratings)
    return Split(vocabulary, parts[0], dataset, test)


def _usable(events: pa.Table, settings: SearchSettings) -> pa.Table:
    events = events.filter(pc.field("kind") == int(Kind.RATING))
    if settings.task == "rating":
        counted = "events with a rating"
        advice = " Events without one suit --task ranking." if events["rating"].null_count else ""
        events = events.filter(pc.field("rating").is_valid())
    elif settings.protocol == "stream":
        counted = "liked events"
        advice = ""
    else:
        pairs = _codes(events["user"]) * len(events) + _codes(events["item"])
        events = events.take(np.sort(np.unique(pairs, return_index=True)[1]))
        counted = "different user-item pairs"
        advice = ""
    if settings.min_records:
        sides = (_codes(events[side]) for side in ("user", "item"))
        records = np.minimum(*(np.bincount(codes)[codes] for codes in sides))
        events = events.filter(records >= settings.min_records)
        advice += " Try a lower search.min_records."
    if len(events) < MIN_EVENTS:
        raise DriftrecError(
            f"A search needs at least {MIN_EVENTS} {counted}, and has {len(events)}.{advice}"
        )
    return events


def _with_commonest_items(parts: list[pa.Table], most: int) -> list[pa.Table]:
    """By the training part, which comes first. Every step of a trial has a cost for each item."""
    items, counts = pc.value_counts(parts[0]["item"]).flatten()
    if len(items) <= most:
        return parts
    commonest = items.take(np.argsort(-counts.to_numpy(), kind="stable")[:most])
    parts = [part.filter(pc.is_in(part["item"], commonest)) for part in parts]
    if not all(parts):
        raise DriftrecError(
            f"No held-out event has one of the {most:,} commonest items. Raise search.max_items."
        )
    return parts


def _codes(ids: pa.ChunkedArray) -> np.ndarray:
    return find_rows(ids, pc.unique(ids)).numpy()


def _scale(ratings: np.ndarray) -> Scale:
    centre = float(ratings.mean())
    spread = float(ratings.std())
    return Scale(centre, spread or 1.0, float(ratings.min()), float(ratings.max()))
