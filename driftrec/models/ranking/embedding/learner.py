"""The learner of the embedding."""

from typing import Any

import numpy as np
from pydantic import Field

from driftrec.compute.intrinsics import prefetch, with_width
from driftrec.compute.jit import Array, formula, kernel
from driftrec.compute.lanes import LANES, all_lanes, padded
from driftrec.models.head import HEAD
from driftrec.models.learner import EmbeddingSize, Learner, LearnerSettings
from driftrec.models.ranking.embedding.examples import EXAMPLE, NEGATIVES, forget_examples
from driftrec.models.ranking.embedding.formulas import (
    COLUMNS,
    ERA,
    FADED,
    SCRATCH_ROWS,
    Model,
    has_own_vector,
    learn_example,
    make_query,
    user_place,
)
from driftrec.models.space import Range
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.sparse import SparseRows
from driftrec.tables.stored import stored

_USUAL_SIZE = 64


class EmbeddingSettings(LearnerSettings):
    """The size of the ranker's vectors, and where the tuner starts from."""

    SPACE = (Range("learning_rate", 0.003, 1, step=1.5), Range("attention_span", 1, 40, step=1.7))

    embedding_size: EmbeddingSize = _USUAL_SIZE
    learning_rate: float = Field(
        0.1, gt=0, le=3, description="Size of the embedding's first steps."
    )
    attention_span: float = Field(
        5.0, ge=1, description="Over about how many later items a user's item loses its weight."
    )


@formula
def _sized(model: Model, size: int) -> Model:
    users, items = with_width(model.users, HEAD + size), with_width(model.items, HEAD + 2 * size)
    return Model(users, items, *model[2:])


@formula
def _fetch(model: Model, example: Any) -> None:
    place = user_place(model, example.user)
    for column in range(0, model.users.shape[1], LANES):
        prefetch(model.users, place * model.users.shape[1] + column)
        for item in example.items:
            prefetch(model.items, max(item, 0) * model.items.shape[1] + column)


@formula
def _walk(
    model: Model,
    users_changed: Array,
    items_changed: Array,
    examples: Array,
    first: int,
    losses: Array,
) -> None:
    lanes = all_lanes()
    for index in range(len(examples)):
        example = examples[index]
        losses[index] = 0
        if example.user == VOID:
            continue
        _fetch(model, examples[min(index + 1, len(examples) - 1)])
        make_query(lanes, model, example.user, example.context)
        losses[index] = learn_example(lanes, model, example, first + index)
        users_changed[user_place(model, example.user)] |= has_own_vector(example.context)
        for items in (example.items[:], example.context[:]):
            for item in items:
                items_changed[np.uint32(example.items[0] if item == VOID else item)] = True


@kernel
def _learn(
    model: Model,
    users_changed: Array,
    items_changed: Array,
    examples: Array,
    first: int,
    losses: Array,
) -> None:
    if model.users.shape[1] == HEAD + _USUAL_SIZE:  # it gets code of its own, without loops
        _walk(_sized(model, _USUAL_SIZE), users_changed, items_changed, examples, first, losses)
    else:
        _walk(model, users_changed, items_changed, examples, first, losses)


class Embedding(Learner[EmbeddingSettings]):
    """Vectors that say what each user chooses next. `learn` returns each example's loss."""

    users: SparseRows = stored("users", per="user")  # type: ignore[assignment]
    items: Rows = stored("items", per="item", columns=COLUMNS)
    shared: Rows = stored("shared", columns={"era": ERA, "faded": FADED})

    EVENT = EXAMPLE
    USER_FIELDS = ("user",)
    ITEM_FIELDS = ("context", "items")

    def __init__(self, settings: EmbeddingSettings, key: int) -> None:
        super().__init__(settings, key)
        size = padded(settings.embedding_size)
        self.users = SparseRows(HEAD + size)
        self.items = Rows(np.float32, HEAD + 2 * size)
        self.shared = Rows(np.float32, LANES, size=1)
        self._scratch = Rows(np.float32, max(HEAD + size, 1 + NEGATIVES), size=SCRATCH_ROWS).values

    @classmethod
    def row_width(cls, settings: EmbeddingSettings) -> int:
        return HEAD + 2 * padded(settings.embedding_size)

    def model(self) -> Model:
        """For kernels, until the settings change or a table outgrows its room."""
        settings = self.settings
        return Model(
            users=self.users.held.values,
            items=self.items.values,
            user_places=self.users.places.values,
            clock=self.shared.values[0],
            scratch=self._scratch,
            embedding_size=settings.embedding_size,
            learning_rate=np.float32(settings.learning_rate),
            recency=np.float32(1 - 1 / settings.attention_span),
            key=self.key,
        )

    def learn(self, events: Array, first: int) -> Array:
        losses = np.empty(len(events), np.float32)
        self.users.admit(events["user"][has_own_vector(events["context"].T)])
        _learn(self.model(), self.users.held.changed, self.items.changed, events, first, losses)
        self.shared.changed[:] = True
        return losses

    @staticmethod
    def forget_events(events: Array, users: Array) -> Array:
        return forget_examples(events, users)

    @staticmethod
    def sum_losses(events: Array, learned: Array, parts: int) -> Array:
        return np.array([part.sum(dtype=float) for part in np.array_split(learned, parts)])
