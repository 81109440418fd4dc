"""The ranker's part of the migration from format 1, in which the embedding was the only source.

The embedding, the seen items and the last 16 liked items carry over. The other sources start empty.
"""

from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from driftrec.compute.jit import Array
from driftrec.models.ranking.arena import RUN
from driftrec.models.ranking.history import CELL, CURRENT, ENTRY, LIKED
from driftrec.models.ranking.seen import PAIR
from driftrec.models.ranking.sources.trends import ITEM
from driftrec.store.parts import Part, SomeRows, Value, bytes_of
from driftrec.tables.sparse import BLANK

_OLD = "loop.ranking."
_NEW = "loop.ranking.ranker."
_MOVED = {
    "examples.seen.users": "ranker.profiles.seen.owners",
    "examples.seen.cells": "ranker.profiles.seen.cells",
    "examples.seen.free": "ranker.profiles.seen.free",
    "examples.pool": "ranker.examples.pool",
    **{f"learner.{n}": f"ranker.embedding.{n}" for n in ("settings", "items", "shared")},
    **{f"blocks.{n}": f"recall.blocks.{n}" for n in ("open", "closed", "kept")},
}
_USER_VECTORS = {
    "learner.users": f"{_NEW}embedding.users",
    "tuner.window.before.users": f"{_OLD}tuner.window.before.users",
}
_CONTEXT = 16
_CELLS_PER_USER = _CONTEXT // CELL

DROPPED = tuple(
    f"{_OLD}{name}" for name in ("hidden", "examples.*", "learner.*", "blocks.*", *_USER_VECTORS)
)
ADDED = (f"{_NEW}*", f"{_OLD}recall.*", f"{_OLD}tuner.window.before.users.*")
CHANGED = (f"{_OLD}progress", f"{_OLD}tuner.window.before.settings")


def _like(part: SomeRows, path: str, values: Array) -> SomeRows:
    """The same rows of another table."""
    shape = part.shape[0], *values.shape[1:]
    return replace(part, path=_NEW + path, shape=shape, data=bytes_of(values))


def _histories(contexts: SomeRows) -> Iterator[Part]:
    """Each user's ring gets the same room, so that a delta's rows have their place."""
    index, items_plus_one = contexts.decoded(np.dtype(np.int32))
    users = np.r_[index]
    oldest_first = items_plus_one[:, ::-1]
    order = np.argsort(oldest_first == 0, axis=1, kind="stable")
    items = np.take_along_axis(oldest_first, order, axis=1) - 1
    comes_again = np.zeros(items.shape, np.bool_)
    for later in range(1, _CONTEXT):
        comes_again[:, :-later] |= items[:, :-later] == items[:, later:]
    entries = np.zeros(items.shape, ENTRY)
    entries["item"] = items.clip(0)
    entries["flags"] = np.where(items < 0, 0, np.where(comes_again, LIKED, LIKED | CURRENT))

    runs = np.zeros(len(users), RUN)
    runs["cell"] = _CELLS_PER_USER * users
    runs["slots"] = _CONTEXT
    runs["items"] = np.count_nonzero(items >= 0, axis=1)
    yield _like(contexts, "profiles.histories.owners", runs)

    cell_count = _CELLS_PER_USER * contexts.shape[0]
    cells = (runs["cell"][:, None] + np.arange(_CELLS_PER_USER)).astype("<u4").tobytes()
    path = f"{_NEW}profiles.histories"
    yield SomeRows(f"{path}.cells", (cell_count, CELL), contexts.replace, cells, bytes_of(entries))
    yield Value(f"{path}.free", np.array([0] * 32 + [cell_count], np.int64).tobytes())


def _user_vectors(vectors: SomeRows, path: str) -> Iterator[SomeRows]:
    """Every user keeps theirs, in the order of their rows."""
    places = (np.r_[vectors.decoded(np.dtype(np.float32))[0]] + BLANK + 1).astype("<u4")
    users, width = vectors.shape
    yield replace(vectors, path=f"{path}.places", shape=(users,), data=bytes_of(places))
    yield replace(vectors, path=f"{path}.held", shape=(users + 1, width), index=places.tobytes())


def _embedding_settings(part: Value) -> Value:
    settings = msgspec.msgpack.decode(part.data)
    kept = {name: settings[name] for name in ("embedding_size", "learning_rate", "attention_span")}
    return Value(part.path, msgspec.msgpack.encode(kept))


class RankerFrom1:
    """Converts the parts of one chain, in order. The rating task's come before the ranker's."""

    def __init__(self) -> None:
        self._may_be_rated = True
        self._ratings: list[Part] = []
        """What the rating task knows of the scale, until it is clear that there is a ranker."""

    def convert(self, part: Part) -> Iterator[Part]:
        if part.path.startswith("loop.rating.scale."):
            self._note_ratings(part)
        if not part.path.startswith(_OLD):
            yield part
            return
        yield from self._ratings
        self._ratings = []
        name = part.path.removeprefix(_OLD)
        if isinstance(part, SomeRows):
            yield from self._derived_rows(name, part)
        elif name in ("learner.settings", "tuner.window.before.settings"):
            part = _embedding_settings(part)
        elif name == "examples.progress":
            item_rows = msgspec.msgpack.decode(part.data)["catalogue"]
            yield Value(f"{_NEW}examples.counters", np.array([0, item_rows, 0], np.int64).tobytes())
        yield replace(part, path=_OLD + _MOVED.get(name, name))

    def _note_ratings(self, part: Part) -> None:
        if isinstance(part, SomeRows):
            self._ratings.append(replace(part, path=f"{_NEW}opinions.recent"))
            return
        count = msgspec.msgpack.decode(part.data)["seen"]
        self._may_be_rated = count > 0
        progress = msgspec.msgpack.encode({"ratings": count})
        self._ratings.append(Value(f"{_NEW}opinions.progress", progress))

    def _derived_rows(self, name: str, part: SomeRows) -> Iterator[Part]:
        if name == "examples.contexts":
            yield from _histories(part)
        elif name in _USER_VECTORS:
            yield from _user_vectors(part, _USER_VECTORS[name])
        elif name == "examples.seen.cells":
            is_filled = part.decoded(np.dtype(np.int32))[1] > 0
            pairs = np.zeros(is_filled.shape, PAIR)
            # The ratings were not kept, so none is taken for low.
            pairs["opinion"][is_filled] = np.inf if self._may_be_rated else np.nan
            pairs["likes"][is_filled] = 1
            yield _like(part, "profiles.seen.pairs", pairs)
        elif name == "learner.items":
            counts = part.decoded(np.dtype(np.float32))[1][:, 0]
            items = np.zeros(len(counts), ITEM)
            items["likes"] = counts
            yield _like(part, "trends.items", items)
