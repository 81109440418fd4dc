"""All of a rating learner that does not depend on its formulas."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from driftrec.compute.jit import Array, kernel
from driftrec.compute.lanes import padded
from driftrec.models.head import COUNT, HEAD
from driftrec.models.learner import Learner, LearnerSettings
from driftrec.models.rating.events import EVENT
from driftrec.models.rating.layout import (
    BLOCK,
    COLUMNS,
    NOTE_WIDTH,
    PRIOR_ROWS,
    Formulas,
    Weights,
    squared_error,
    stretch,
)
from driftrec.models.rating.resize import resized
from driftrec.models.space import SizeRange
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import stored

KIND = "The rating learner: `kalman` or `sgd`. Some settings belong to only one."
EMBEDDING_SIZES = SizeRange("embedding_size", 2, 128, step=4)
Rehearsal = Annotated[
    float,
    Field(
        ge=0, le=1, description="Weight of the past event learned beside each new one. 0 is off."
    ),
]


class FactorisationSettings(LearnerSettings):
    """The settings that every rating learner has."""

    rehearsal: Rehearsal = 0.2
    history: int = Field(
        16_384, ge=1, le=2**26, description="Events kept for rehearsal, rounded up to a power of 2."
    )


@kernel
def _sum_squares(events: Array, predictions: Array, sums: Array) -> None:
    for part in range(len(sums)):
        squares = 0.0
        for index in stretch(0, len(events), part, len(sums)):
            squares += squared_error(events[index], predictions[index])
        sums[part] = squares


class Factorisation[Settings: FactorisationSettings](Learner[Settings]):
    """A rating learner by matrix factorisation. A subclass gives the formulas.

    `learn` returns ratings on the unit scale.
    """

    users: Rows = stored("users", per="user", columns=COLUMNS, resizable=True)
    items: Rows = stored("items", per="item", columns=COLUMNS, resizable=True)

    EVENT = EVENT
    USER_FIELDS = ("user", "past_user")
    ITEM_FIELDS = ("item", "past_item")

    PLANES: ClassVar[int]
    """How many numbers a row holds for each factor."""
    FORMULAS: ClassVar[Formulas]

    _sweep: ClassVar[Callable[..., None]]

    def __init__(self, settings: Settings, key: int) -> None:
        super().__init__(settings, key)
        self.clear()
        self._notes = Rows(np.float32, NOTE_WIDTH, size=BLOCK).values
        self._priors: tuple[Settings, Array] | None = None

    def clear(self) -> None:
        """Drop all that has been learned."""
        self.users = Rows(np.float32, self.row_width(self.settings))
        self.items = Rows(np.float32, self.row_width(self.settings))
        self.shared = Rows.of(self._first_shared(np.random.default_rng(self.key)))

    @abstractmethod
    def _first_shared(self, random: np.random.Generator) -> Array:
        """The shared rows before any event."""

    @abstractmethod
    def _fill_prior(self, prior: Array) -> None:
        """Write the settings into the rows that `layout` names."""

    @classmethod
    def row_width(cls, settings: Settings) -> int:
        return HEAD + cls.PLANES * padded(settings.embedding_size)

    @property
    def prior(self) -> Array:
        if self._priors is None or self._priors[0] is not self.settings:
            prior = Rows(np.float32, self.row_width(self.settings), size=len(PRIOR_ROWS)).values
            self._fill_prior(prior)
            self._priors = self.settings, prior
        return self._priors[1]

    def learn(self, events: Array, first: int) -> Array:
        predictions = self._run_sweep(self.prior, events, first, in_sequence=True)
        self.shared.changed[:] = True
        return predictions

    def predict(self, users: Array, items: Array, number: int) -> Array:
        """What `learn` would predict for each pair as event `number`, before clipping.

        A negative row number stands for an id that has not been seen. Nothing is changed.
        """
        scratch = self.excerpt(users, items)
        events = np.zeros(len(users), EVENT)
        events["user"] = events["item"] = np.arange(len(users))
        events["low"] = -np.inf
        events["high"] = np.inf
        events["past_user"] = VOID
        return scratch._run_sweep(self.prior, events, number, in_sequence=False)

    def merge(self, visitor: int, account: int) -> None:
        """Add what is known of a visitor's taste to an account's row."""
        given, own = self.users.take(np.array([visitor, account])).used
        if given[COUNT]:
            self.users.grow(account + 1)
            self.users.put(account, self._combined(given, own) if own[COUNT] else given)

    def _combined(self, given: Array, own: Array) -> Array:
        """The mean of two rows, weighted by their numbers of ratings."""
        count = given[COUNT] + own[COUNT]
        row = own + (given - own) * (given[COUNT] / count)
        row[COUNT] = count
        return row

    def _run_sweep(self, prior: Array, events: Array, first: int, in_sequence: bool) -> Array:
        predictions = np.empty(len(events), np.float32)
        users, items = self.users, self.items
        type(self)._sweep(
            Weights(users.values, items.values, self.shared.values, prior, self.key),
            users.changed,
            items.changed,
            events,
            first,
            self._notes,
            predictions,
            in_sequence,
        )
        return predictions

    @staticmethod
    def sum_losses(events: Array, learned: Array, parts: int) -> Array:
        sums = np.empty(parts)
        _sum_squares(events, learned, sums)
        return sums

    @staticmethod
    def forget_events(events: Array, users: Array) -> Array:
        changed = []
        for prefix in ("", "past_"):
            forgotten = np.flatnonzero(np.isin(events[f"{prefix}user"], users))
            events[f"{prefix}user"][forgotten] = VOID
            events[f"{prefix}item"][forgotten] = VOID
            events[f"{prefix}target"][forgotten] = 0
            changed.append(forgotten)
        return np.concatenate(changed)

    def configure(self, settings: Settings) -> None:
        old_size = self.settings.embedding_size
        self.settings = settings
        if settings.embedding_size != old_size:
            self.users, self.items = resized(
                self.users,
                self.items,
                self.prior,
                self.PLANES,
                old_size,
                settings.embedding_size,
                self.key,
            )


AnyFactorisation = Factorisation[Any]
