"""What orders items for a request, and how a state without a ranker does so."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from driftrec.compute.jit import Array
from driftrec.compute.lanes import padded
from driftrec.errors import DriftrecError
from driftrec.loop.prequential import Loop
from driftrec.loop.rating import Predicted, RatingTask
from driftrec.models.head import COUNT, HEAD
from driftrec.models.learner import AnyLearner
from driftrec.models.ranking.embedding.examples import CONTEXT
from driftrec.models.ranking.likeness import score_likeness
from driftrec.models.ranking.reasons import Source
from driftrec.models.ranking.rules import NO_FILTER, NO_ROWS, Offer, Rules, mark_offered
from driftrec.models.ranking.seen import PAIR
from driftrec.models.ranking.selection import best_first
from driftrec.tables.rows import VOID, Rows

_PAIRS_AT_ONCE = 16_384
_NO_PAIRS = np.empty(0, PAIR)

Repeats = bool | Literal["only"] | None
Ordering = Callable[[int], tuple[Array, Array]]
"""Gives that many item rows with their scores, best first."""


def predict(rating: RatingTask, users: Array, items: Array, number: int) -> Predicted:
    """In parts, since the learner copies two rows for each pair."""
    result = Predicted(*np.empty((3, len(items))))
    for start in range(0, len(items), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        predicted = rating.predict(users[part], items[part], number)
        for column, values in zip(result, predicted, strict=True):
            column[part] = values
    return result


class Request(NamedTuple):
    """What a list is asked for, in row numbers."""

    user: int = VOID
    recent: Array = NO_ROWS
    """Oldest first. They must be `offered`, as must the candidates."""
    candidates: Array | None = None
    excluded: Array = NO_ROWS
    passing: Array = NO_FILTER
    pool: Array | None = None
    """All the rows that pass, if they are few."""
    repeats: Repeats = None


class Cause(NamedTuple):
    """The source of a listed item, and the row of the item that led to it, or `VOID`."""

    source: Source
    item: int = VOID


class Scorer(ABC):
    """Orders the items of one loop. Call `refresh` before the first use and after each change."""

    offer: Offer

    def __init__(self, loop: Loop, learner: AnyLearner) -> None:
        self._loop = loop
        self._learner = learner
        self._numbers = Rows(np.int32)

    def refresh(self) -> None:
        items = self._learner.items.size
        self._numbers.append(np.arange(self._numbers.size, items))
        self._all_rows = self._numbers.used[:items]

    @property
    def item_rows(self) -> int:
        return self._learner.items.size

    def is_offered(self, items: Array) -> Array:
        """Whether each of these rows is liked or described, so that it can be scored."""
        flags = np.empty(len(items), np.bool_)
        mark_offered(self.offer, items, flags)
        return flags & (items < self.item_rows)

    def alike(self, items: Array, request: Request) -> Ordering:
        """By how much each item is like `items` taken together."""
        rows = self._rows_for(request)
        return partial(best_first, rows, self._likeness(items, rows), self.rules(request), NO_ROWS)

    def warm_up(self) -> None:
        """Load the kernels that a list of an empty model would not."""
        self.alike(NO_ROWS, Request(candidates=NO_ROWS))(1)

    def causes_of_likeness(self, item: int, rows: Array) -> list[Cause]:
        return [Cause("embedding", item)] * len(rows)

    def together(self, item: int, request: Request) -> Ordering:
        raise DriftrecError("A state of task=rating keeps no baskets.")

    def own_items(self, request: Request) -> Array:
        """The rows of all that the user has had."""
        raise DriftrecError("A state of task=rating keeps no seen items. Give candidates.")

    @abstractmethod
    def knows(self, user: int) -> bool:
        """Whether it has anything to go on for this row, which may be `VOID`."""

    @abstractmethod
    def ordering(self, request: Request) -> Ordering:
        """It is valid until the next one is made."""

    @abstractmethod
    def causes(self, request: Request, rows: Array) -> list[Cause]:
        """For these rows of the request's ordering, which must be the last one made."""

    @abstractmethod
    def bars_recent(self, request: Request) -> bool: ...

    @abstractmethod
    def rules(self, request: Request) -> Rules: ...

    def _rows_for(self, request: Request) -> Array:
        if request.candidates is not None:
            return request.candidates
        return self._all_rows if request.pool is None else request.pool

    def _likeness(self, items: Array, rows: Array) -> Array:
        vectors = self._learner.items.used
        size = padded(self._learner.settings.embedding_size)
        direction = _unit(_unit(vectors[items, HEAD : HEAD + size]).sum(0))
        scores = np.empty(len(rows), np.float32)
        score_likeness(vectors, direction, rows, scores)
        return scores

    def _excluded(self, request: Request) -> Array:
        recent = request.recent if len(request.recent) and self.bars_recent(request) else NO_ROWS
        if not len(recent) and not len(request.excluded):
            return NO_ROWS
        return np.sort(np.concatenate([request.excluded, recent]))


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + np.float32(1e-20))


class ByRatings(Scorer):
    """The scorer of a state that has no ranker."""

    def __init__(self, loop: Loop, rating: RatingTask) -> None:
        super().__init__(loop, rating.learner)
        self._rating = rating

    def refresh(self) -> None:
        super().refresh()
        catalogue = self._loop.catalogue
        counts = self._learner.items.used[:, COUNT]
        self.offer = Offer(
            likes=counts,
            dislikes=np.broadcast_to(np.float32(0), len(counts)),
            is_described=np.broadcast_to(False, len(counts)),
            links=catalogue.links.used,
            entries=catalogue.entries.values,
        )

    def knows(self, user: int) -> bool:
        users = self._learner.users
        return 0 <= user < users.size and users.values.item(user, COUNT) > 0

    def ordering(self, request: Request) -> Ordering:
        is_known = self.knows(request.user)
        if not is_known and len(request.recent):
            return self.alike(request.recent[-CONTEXT:], request)
        rows = self._rows_for(request)
        scores = self.offer.likes[rows]
        if is_known:
            users = np.full_like(rows, request.user)
            scores = predict(self._rating, users, rows, self._loop.counts.events).rating
        return partial(best_first, rows, scores, self.rules(request), NO_ROWS)

    def causes(self, request: Request, rows: Array) -> list[Cause]:
        if self.knows(request.user):
            return [Cause("rating")] * len(rows)
        return [Cause("embedding" if len(request.recent) else "trends")] * len(rows)

    def bars_recent(self, request: Request) -> bool:
        default = self._loop.settings.ranking.repeats
        return (default if request.repeats is None else request.repeats) is not True

    def rules(self, request: Request) -> Rules:
        return Rules(
            offer=self.offer,
            had=NO_ROWS,
            pairs=_NO_PAIRS,
            liked_from=np.float32(0),
            bars_had=False,
            bars_rated=False,
            excluded=self._excluded(request),
            passing=request.passing,
        )
