"""A learner for any architecture of the search.

It scores each event at once, and learns when a block of 256 is complete. Only a user's history and
bias follow every event. A block is always computed whole, with each event at the place that its
number gives it, so that no result depends on how the events were batched.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
from pydantic import Field

from driftrec.compute.jit import Array
from driftrec.errors import needs_extra
from driftrec.models.learner import Learner, LearnerSettings
from driftrec.models.neural.architecture import LONG_MEMORY, Architecture, Encoding
from driftrec.models.neural.online import formulas
from driftrec.models.neural.online.events import CHOSEN, RATED, forget_events, void_events
from driftrec.models.neural.online.formulas import (
    NEURAL_BIAS,
    NEURAL_COUNT,
    NEURAL_VECTORS,
    Side,
    Steps,
)
from driftrec.models.space import Range
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

if TYPE_CHECKING:
    from driftrec.models.neural.online.dense import Dense

BLOCK = 256
LEARNING_RATE = 0.05

# `shared` has a row for each weight of the dense layers, and a last one for an offset.
WEIGHT, _MEAN_SQUARE = range(2)

_COLUMNS = {"bias": NEURAL_BIAS, "count": NEURAL_COUNT, "vectors": NEURAL_VECTORS}

# As multiples of the learning rate.
_PARTNER_RATE = 3.0
_SHARED_RATE = 0.015

_FORGETTING = 0.05
_LARGEST_GRADIENT = 8

InputsCallback = Callable[[int, Array], None]
"""Takes the number of an event and the user inputs from there on, before their block is learned."""


class NeuralSettings(LearnerSettings):
    """The architecture and the learning rate of a network that learns on a stream."""

    SPACE = (Range("learning_rate", 1e-3, 0.5, step=2.5),)

    architecture: Architecture = Architecture("history", "history", "multiply", "sum")
    embedding_size: int = Field(16, ge=1)
    learning_rate: float = Field(LEARNING_RATE, gt=0)
    user_memory: int = LONG_MEMORY


class _OpenBlock(Stateful):
    """Events that have been scored but not learned."""

    events: Rows = stored("events")
    users: Rows = stored("users")
    errors: Rows = stored("errors")

    def __init__(self, event: np.dtype[np.void], size: int) -> None:
        self.events = Rows.of(void_events(event, BLOCK))
        self.users = Rows(np.float32, size, size=BLOCK)
        self.errors = Rows(np.float32, *event["items"].shape, size=BLOCK)

    def clear(self, places: Array | slice) -> None:
        self.events.put(places, void_events(self.events.values.dtype, 1))
        self.users.put(places, 0)
        self.errors.put(places, 0)


class NeuralLearner(Learner[NeuralSettings]):
    """A learner that goes on training a network of the search on a stream.

    It is empty, and cannot learn, until `shared` has been given its weights.
    """

    users: Rows = stored("users", per="user", columns=_COLUMNS)
    items: Rows = stored("items", per="item", columns=_COLUMNS)
    shared: Rows = stored("shared", columns={"weight": WEIGHT, "mean_square": _MEAN_SQUARE})
    _open: _OpenBlock = stored("open")

    USER_FIELDS = ("user", "item_history")
    ITEM_FIELDS = ("items", "user_history")
    LEVELS: ClassVar[int]

    forget_events = staticmethod(forget_events)

    def __init__(self, settings: NeuralSettings, key: int, device: str = "cpu") -> None:
        super().__init__(settings, key)
        self.device = device
        self.clear()

    def clear(self) -> None:
        size = self.settings.embedding_size
        architecture = self.settings.architecture
        self.users = self._empty_rows(other_side=architecture.item)
        self.items = self._empty_rows(other_side=architecture.user)
        self.shared = Rows(np.float32, 2)
        self._open = _OpenBlock(self.EVENT, size)

    @classmethod
    def row_width(cls, settings: NeuralSettings) -> int:
        return NEURAL_VECTORS + settings.embedding_size * (1 + cls.LEVELS)

    @cached_property
    def dense(self) -> "Dense":
        with needs_extra("torch"):
            from driftrec.models.neural.online.dense import Dense
        return Dense(self.settings.architecture, self.settings.embedding_size, self.device)

    def excerpt(self, users: Array, items: Array) -> Self:
        """It lacks the open block, so the tuner's windows begin and end with blocks."""
        part = super().excerpt(users, items)
        part.device = self.device
        return part

    def learn(self, events: Array, first: int, on_inputs: InputsCallback | None = None) -> Array:
        results = np.empty(len(events), np.float32)
        start = 0
        while start < len(events):
            part = slice(start, start + BLOCK - (first + start) % BLOCK)
            results[part] = self._learn_in_block(events[part], first + start, on_inputs)
            start = part.stop
        return results

    def events(self, users: Array, items: Array, targets: Array | float) -> Array:
        """Without histories or negatives. A `VOID` user makes a void event."""
        events = void_events(self.EVENT, len(users))
        events["user"] = users
        events["target"] = np.where(users == VOID, 0, targets)
        events["items"][:, 0] = np.where(users == VOID, VOID, items)
        return events

    def user_inputs(self, users: Array) -> tuple[Array, Array]:
        """Vectors and biases. A negative row number stands for an id that has not been seen."""
        return self._inputs(self._sides()[0], users)

    def score(self, users: Array, items: Array) -> Array:
        """For each user input, the scores of a row of `items`, less the user's bias."""
        vectors, biases = self._inputs(self._sides()[1], items)
        weights = self.shared.used[:, WEIGHT]
        return self.dense.score(weights[:-1], users[:, None], vectors) + biases + weights[-1]

    def predict(self, users: Array, items: Array) -> Array:
        """The score of each pair, as it would be for the next event. Nothing is changed."""
        vectors, biases = self.user_inputs(users)
        return self.score(vectors, items[:, None])[:, 0] + biases

    def forget(self, users: Array, items: Array) -> None:
        """Items may only go between blocks."""
        super().forget(users, items)
        events = self._open.events
        self._open.clear(np.flatnonzero(np.isin(events.used["user"], users)))
        events.changed[forget_events(events.used, users)] = True

    @abstractmethod
    def _record_errors(self, place: slice, scores: Array, counts: Array) -> Array:
        """Note the errors at this place of the open block. Returns what `learn` does."""

    def _empty_rows(self, other_side: Encoding) -> Rows:
        vectors = 1 if other_side == "id" else 1 + self.LEVELS
        return Rows(np.float32, NEURAL_VECTORS + self.settings.embedding_size * vectors)

    def _sides(self) -> tuple[Side, Side]:
        user, item, *_ = self.settings.architecture
        return (
            Side(self.users.used, self.users.changed, user != "id", self.settings.user_memory),
            Side(self.items.used, self.items.changed, item != "id", LONG_MEMORY),
        )

    def _inputs(self, side: Side, rows: Array) -> tuple[Array, Array]:
        vectors = np.empty((rows.size, self.settings.embedding_size), np.float32)
        biases = np.empty(rows.size, np.float32)
        formulas.read_inputs(side, rows.astype(np.int32).ravel(), vectors, biases)
        return vectors.reshape(*rows.shape, vectors.shape[1]), biases.reshape(rows.shape)

    def _learn_in_block(self, events: Array, first: int, on_inputs: InputsCallback | None) -> Array:
        block = self._open
        users, items = self._sides()
        weights = self.shared.used[:, WEIGHT]
        place = slice(first % BLOCK, first % BLOCK + len(events))
        block.events.put(place, events)
        block.users.changed[place] = block.errors.changed[place] = True
        counts = np.zeros(len(events), np.float32)
        formulas.follow_users(users, items, events, block.users.values[place], counts)
        vectors, biases = self._inputs(items, block.events.values["items"])
        scores, inputs = self.dense.forward(weights[:-1], block.users.values[:, None], vectors)
        results = self._record_errors(
            place, scores.numpy(force=True) + biases + weights[-1], counts
        )
        if on_inputs:
            on_inputs(first, block.users.values[place])
        if place.stop == BLOCK:
            self._descend(*self.dense.backward(scores, inputs, block.errors.values))
            block.clear(slice(None))
        return results

    def _descend(self, users: Array, items: Array, shared: Array) -> None:
        events = self._open.events.values
        errors = self._open.errors.values
        rate = self.settings.learning_rate
        count = max(int(np.count_nonzero(errors[:, 0])), 1)

        def steps(gradients: Array) -> Steps:
            # Their size differs a hundredfold between architectures, and so would the best rate.
            size = np.sqrt(np.square(gradients[:, 0]).mean() * BLOCK / count) + np.float32(1e-12)
            unit = np.clip(gradients / size, -_LARGEST_GRADIENT, _LARGEST_GRADIENT)
            return Steps(unit, rate, rate * _PARTNER_RATE)

        formulas.learn_block(*self._sides(), events, errors, steps(users), steps(items))
        gradient = np.append(shared, errors.sum())
        weights, squares = self.shared.used.T
        squares += _FORGETTING * (np.square(gradient) - squares)
        weights += rate * _SHARED_RATE * gradient / (np.sqrt(squares) + 1e-2)
        self.shared.changed[:] = True


class NeuralRater(NeuralLearner):
    """A neural learner of ratings.

    `learn` returns ratings, standardised as in the search.
    """

    EVENT = RATED
    LEVELS = 2

    def _record_errors(self, place: slice, scores: Array, counts: Array) -> Array:
        events = self._open.events.values[place]
        errors = self._open.errors.values[place]
        predictions = scores[place].ravel()
        formulas.add_user_biases(self._sides()[0], events, counts, predictions, errors.ravel())
        return predictions

    @staticmethod
    def sum_losses(events: Array, learned: Array, parts: int) -> Array:
        return _sum_parts(np.square(events["target"] - learned), parts)


class NeuralRanker(NeuralLearner):
    """A neural learner of which items a user chooses.

    `learn` returns each event's softmax loss against its negatives.
    """

    EVENT = CHOSEN
    LEVELS = 1

    def _record_errors(self, place: slice, scores: Array, counts: Array) -> Array:
        items = self._open.events.values["items"]
        # A negative's row may be free, and has to stay blank for whichever id gets it.
        present = (items != VOID) & (self.items.values[items, NEURAL_COUNT] > 0)
        present[:, 0] = True
        scores = np.where(present, scores, -np.inf)
        scores -= scores.max(1, keepdims=True)
        odds = np.exp(scores)
        total = odds.sum(1, keepdims=True)
        self._open.errors.values[place] = (np.eye(1, items.shape[1]) - odds / total)[place]
        return (np.log(total) - scores[:, :1])[place, 0]

    @staticmethod
    def sum_losses(events: Array, learned: Array, parts: int) -> Array:
        return _sum_parts(learned, parts)


def _sum_parts(losses: Array, parts: int) -> Array:
    return np.array([part.sum(dtype=float) for part in np.array_split(losses, parts)])
