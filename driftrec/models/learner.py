"""What the tuner and the checkpoints need of any learner."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from driftrec.compute.jit import Array
from driftrec.models.space import TunableSettings
from driftrec.tables.rows import Rows
from driftrec.tables.stored import SIDES, Side, Stateful, stored

EmbeddingSize = Annotated[int, Field(ge=1, le=1024, description="Factors per user and item (K).")]

_MOST_WORKERS = 4


class LearnerSettings(TunableSettings):
    """The settings that every learner has."""

    embedding_size: EmbeddingSize = 16


class Learner[Settings: LearnerSettings](Stateful, ABC):
    """An online model, which predicts each event before it learns from it.

    Its state is the tables that it declares: at least one of users, one of items, and a few rows
    that all events share.
    """

    settings: Settings = stored("settings")
    users: Rows = stored("users", per="user")
    items: Rows = stored("items", per="item")
    shared: Rows = stored("shared")

    EVENT: ClassVar[np.dtype[np.void]]
    """What it learns from. Its fields are all four bytes wide."""
    USER_FIELDS: ClassVar[tuple[str, ...]]
    ITEM_FIELDS: ClassVar[tuple[str, ...]]
    """The fields that hold row numbers, or `VOID`."""

    def __init__(self, settings: Settings, key: int) -> None:
        self.settings = settings
        self.key = key

    @classmethod
    @abstractmethod
    def row_width(cls, settings: Settings) -> int:
        """The floats in a row."""

    @abstractmethod
    def learn(self, events: Array, first: int) -> Array:
        """Predict, then learn, each event in turn. They are numbered from `first`."""

    @staticmethod
    @abstractmethod
    def sum_losses(events: Array, learned: Array, parts: int) -> Array:
        """The loss in each of `parts` equal stretches of events, from what `learn` returned."""

    @staticmethod
    @abstractmethod
    def forget_events(events: Array, users: Array) -> Array:
        """Wipe from `events` all that these users did. Returns the indices that changed."""

    def configure(self, settings: Settings) -> None:
        """Go on with other settings, keeping what has been learned."""
        self.settings = settings

    def notice_drift(self) -> None:
        """Get ready to learn afresh, at a cost that does not depend on the number of rows."""

    def merge(self, visitor: int, account: int) -> None:
        """Add what is known of a visitor to an account's row, if this learner can."""

    def size_in_bytes(self, settings: Settings) -> int:
        """What the rows would take with these settings."""
        return 4 * self.row_width(settings) * (self.users.size + self.items.size)

    def grow(self, side: Side, rows: int) -> None:
        """Have at least this many rows in each table of users, or of items."""
        for table in self.tables(side).values():
            table.grow(rows)

    def excerpt(self, users: Array, items: Array) -> Self:
        """A learner with copies of just these rows, in this order."""
        part = type(self)(self.settings, self.key)
        for side, rows in zip(SIDES, (users, items), strict=True):
            for name, table in self.tables(side).items():
                setattr(part, name, table.take(rows))
        for name, table in self.tables(None).items():
            setattr(part, name, Rows.of(table.used))
        return part

    def try_out(
        self,
        candidates: Sequence[Settings],
        events: Array,
        first: int,
        counted: slice,
        parts: int,
        cancelled: threading.Event,
    ) -> list[Array]:
        """`sum_losses` over the `counted` events, for a copy with each of these settings."""

        def losses(candidate: Settings) -> Array:
            if cancelled.is_set():
                raise CancelledError
            copy = self.excerpt(np.arange(self.users.size), np.arange(self.items.size))
            copy.configure(candidate)
            return self.sum_losses(events[counted], copy.learn(events, first)[counted], parts)

        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_WORKERS)) as pool:
            return list(pool.map(losses, candidates))


AnyLearner = Learner[Any]
