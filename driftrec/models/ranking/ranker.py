"""A learner of what each user chooses next, with or without ratings."""

from typing import Any

import numpy as np
from pydantic import Field

from driftrec.compute.intrinsics import prefetch, with_width
from driftrec.compute.jit import Array, formula, kernel
from driftrec.compute.lanes import LANES, all_lanes, padded
from driftrec.models.head import HEAD
from driftrec.models.learner import EmbeddingSize, Learner, LearnerSettings
from driftrec.models.ranking.examples import EXAMPLE, NEGATIVES
from driftrec.models.ranking.formulas import (
    COLUMNS,
    ERA,
    FADED,
    SCRATCH_ROWS,
    Model,
    learn_example,
    make_query,
    score,
)
from driftrec.models.ranking.ranks import Mask, RankedBatch, rank_of
from driftrec.models.ranking.seen import Seen
from driftrec.models.space import Range
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import stored

_USUAL_SIZE = 64


class RankerSettings(LearnerSettings):
    SPACE = (Range("learning_rate", 0.003, 1, step=1.5), Range("attention_span", 1, 40, step=1.7))

    embedding_size: EmbeddingSize = _USUAL_SIZE
    learning_rate: float = Field(0.1, gt=0, le=3, description="Size of the ranker's first steps.")
    attention_span: float = Field(
        5.0, ge=1, description="Over about how many later items a user's item loses its weight."
    )
    liked_from: float | None = Field(
        None, description="The least rating that counts as liking. By default every event does."
    )
    repeats: bool = Field(False, description="Whether to recommend items that the user has had.")
    score_every: int | None = Field(
        None, ge=1, description="Rank one event in this many. By default one per 128 items."
    )


@formula
def _sized(model: Model, size: int) -> Model:
    users, items = with_width(model.users, HEAD + size), with_width(model.items, HEAD + 2 * size)
    return Model(users, items, *model[2:])


@formula
def _fetch(model: Model, example: Any) -> None:
    for column in range(0, model.users.shape[1], LANES):
        prefetch(model.users, example.user * model.users.shape[1] + column)
        for item in example.items:
            prefetch(model.items, max(item, 0) * model.items.shape[1] + column)


@formula
def _walk(
    model: Model,
    users_changed: Array,
    items_changed: Array,
    examples: Array,
    first: int,
    mask: Mask,
    ranked: RankedBatch,
    losses: Array,
) -> None:
    lanes = all_lanes()
    for index in range(len(examples)):
        example, losses[index] = examples[index], 0
        if example.user == VOID:
            continue
        _fetch(model, examples[min(index + 1, len(examples) - 1)])
        make_query(lanes, model, example.user, example.context)
        if len(ranked.sampled) and ranked.sampled[index]:
            rank_of(lanes, model, mask, ranked, index, example.user)
        losses[index] = learn_example(lanes, model, example, first + index)
        users_changed[example.user] = True
        for items in (example.items[:], example.context[:]):
            for item in items:
                items_changed[np.uint32(example.items[0] if item == VOID else item)] = True


@kernel
def _learn(model: Model, *arguments: Any) -> None:
    if model.users.shape[1] == HEAD + _USUAL_SIZE:  # it gets code of its own, without loops
        _walk(_sized(model, _USUAL_SIZE), *arguments)
    else:
        _walk(model, *arguments)


@kernel
def _score(model: Model, user: int, context: Array, items: Array, scores: Array) -> None:
    lanes = all_lanes()
    make_query(lanes, model, user, context)
    for index in range(len(items)):
        item = model.items[items[index]]
        scores[index] = score(lanes, model, item)


_NOTHING_RANKED = RankedBatch(
    *(np.empty(0, kind) for kind in (bool, np.int32, bool, *[np.int32] * 3))
)
_NO_MASK = Mask(np.empty(0, np.uint8), Seen().sets(), False)


class Ranker(Learner[RankerSettings]):
    """`learn` returns each example's loss."""

    users: Rows = stored("users", per="user", columns=COLUMNS)
    items: Rows = stored("items", per="item", columns=COLUMNS)
    shared: Rows = stored("shared", columns={"era": ERA, "faded": FADED})

    EVENT = EXAMPLE
    USER_FIELDS, ITEM_FIELDS = ("user",), ("context", "items")

    def __init__(self, settings: RankerSettings, key: int) -> None:
        super().__init__(settings, key)
        size = padded(settings.embedding_size)
        self.users, self.items = Rows(np.float32, HEAD + size), Rows(np.float32, HEAD + 2 * size)
        self.shared = Rows(np.float32, LANES, size=1)

    @classmethod
    def row_width(cls, settings: RankerSettings) -> int:
        return HEAD + 2 * padded(settings.embedding_size)

    def model(self) -> Model:
        """For one call of a kernel."""
        settings = self.settings
        scratch = np.zeros(
            (SCRATCH_ROWS, max(self.users.values.shape[1], 1 + NEGATIVES)), np.float32
        )
        return Model(
            *(self.users.used, self.items.used, self.shared.values[0], scratch),
            settings.embedding_size,
            np.float32(settings.learning_rate),
            np.float32(1 - 1 / settings.attention_span),
            self.key,
        )

    def learn(
        self,
        events: Array,
        first: int,
        mask: Mask = _NO_MASK,
        ranked: RankedBatch = _NOTHING_RANKED,
    ) -> Array:
        """Also fill in the ranks that `ranked` asks for."""
        losses, marks = np.empty(len(events), np.float32), (self.users.changed, self.items.changed)
        _learn(self.model(), *marks, events, first, mask, ranked, losses)
        self.shared.changed[:] = True
        return losses

    def scores(self, user: int, context: Array, items: Array) -> Array:
        """What the next event would be ranked by."""
        _score(self.model(), user, context, items, scores := np.empty(len(items), np.float32))
        return scores

    @staticmethod
    def sum_losses(events: Array, learned: Array, parts: int) -> Array:
        return np.array([part.sum(dtype=float) for part in np.array_split(learned, parts)])

    @staticmethod
    def forget_events(events: Array, users: Array) -> Array:
        gone = np.flatnonzero(np.isin(events["user"], users))
        events["user"][gone] = events["context"][gone] = events["items"][gone] = VOID
        return gone
