"""The loop and its queries as one object, for use without Kafka."""

import os
import threading
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from driftrec.errors import DriftrecError
from driftrec.events.attributes import checked_attributes, is_list
from driftrec.events.batch import Batch, Kind, control_events, erasures, merges
from driftrec.events.details import Details, details_text
from driftrec.events.frames import from_arrays, is_missing, to_batch
from driftrec.events.validity import refuse_faults
from driftrec.loop.rating import Predicted
from driftrec.queries.answers import HiddenItems, Item, Recommendations, ScoredItem, User
from driftrec.queries.export import export
from driftrec.queries.finding import Category, Finder
from driftrec.queries.labels import Id, as_text, as_texts
from driftrec.queries.queries import Queries
from driftrec.queries.status import Status, make_status
from driftrec.queries.vectors import Vectors, ids_of, rows_in_use, vectors_of
from driftrec.settings import make_settings
from driftrec.state.compatibility import recorded_settings, stored_settings
from driftrec.state.history import History
from driftrec.state.root import SavedState, load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.format import Manifest
from driftrec.store.loading import read_manifest
from driftrec.store.saving import Saver
from driftrec.tables.stored import Side

_NO_TOPIC = "(Python)"
"""No Kafka topic can have this name."""


class Recommender:
    """A model that learns from events, and answers as the HTTP API does. Threads may share it.

    Args:
        settings: by the keys of `--set`, such as `{"task": "ranking", "ranking.liked_from": 4}`.
    """

    def __init__(self, settings: Mapping[str, Any] | None = None) -> None:
        self._adopt(SavedState(make_settings(settings or {})))

    def _adopt(self, state: SavedState) -> None:
        state.history = History()  # only a trainer needs it, and only a trainer erases from it
        self._state = state
        self._queries = Queries(state.loop)
        self._lock = threading.Lock()
        self._finder = Finder(partial(_ask, self._lock, self._queries))

    def learn(
        self,
        data: Any,
        items: Any = None,
        ratings: Any = None,
        timestamps: Any = None,
        types: Any = None,
    ) -> NDArray[np.float64]:
        """Learn events in the order given: `learn(frame)` or `learn(users, items, ratings)`.

        Returns what was predicted for each just before it was learned, or NaN if it has no rating.
        If any event is bad, it raises and learns none.
        """
        return self._write(self._events(data, items, ratings, timestamps, types))

    def predict(self, data: Any, items: Any = None) -> Predicted:
        """Ratings with 90% intervals: `predict(frame)` or `predict(users, items)`."""
        pairs = self._events(data, items)
        with self._lock:
            return self._queries.predict(pairs["user"], pairs["item"])

    def recommend(
        self,
        user: Id | None = None,
        n: int = 10,
        *,
        recent: Collection[Id] = (),
        exclude: Collection[Id] = (),
        candidates: Collection[Id] | None = None,
        categories: Collection[str] = (),
        min_rating: float | None = None,
        repeats: bool | Literal["only"] | None = None,
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        offset: int = 0,
    ) -> Recommendations:
        """The best `n` items for a user, for a visitor's recent items, or else what is trending.

        Args:
            recent: items that the visitor has just had, oldest first.
            exclude: items to leave out.
            candidates: rank only these items. Unknown ones come last.
            categories: an item must have one of these.
            min_rating: the least predicted rating.
            repeats: whether seen items may be listed, or "only" for those alone. By default
                `ranking.repeats` decides.
            where: tests of attributes, such as `{"price": {"lte": 5}, "region": "DE"}`.
            max_per: the most items for each value of an attribute, such as `{"brand": 2}`.
            offset: places to skip.
        """
        with self._lock:
            return self._queries.recommend(
                user=user,
                n=n,
                recent=recent,
                exclude=exclude,
                candidates=candidates,
                categories=categories,
                min_rating=min_rating,
                repeats=repeats,
                where=where,
                max_per=max_per,
                offset=offset,
            )

    def similar(
        self,
        item: Id,
        n: int = 10,
        kind: Literal["alike", "together"] = "alike",
        *,
        exclude: Collection[Id] = (),
        categories: Collection[str] = (),
        where: Mapping[str, Any] | None = None,
        max_per: Mapping[str, int] | None = None,
        offset: int = 0,
    ) -> list[ScoredItem]:
        """Items that are alike, or bought together with it. Empty for an unknown item."""
        with self._lock:
            return self._queries.similar(item, n, exclude, categories, kind, where, max_per, offset)

    def status(self) -> Status:
        with self._lock:
            return make_status(self._state.loop)

    def item(self, item: Id) -> Item:
        with self._lock:
            return self._queries.item(item)

    def search_items(self, text: str, n: int = 10) -> list[Item]:
        """Items whose titles have all the words of `text`, the best known first."""
        return self._finder.search(text, n)

    def categories(self, n: int = 100) -> list[Category]:
        """Those that have the most items."""
        return self._finder.categories(n)

    def user(self, user: Id) -> User:
        with self._lock:
            return self._queries.user(user)

    def user_vectors(self) -> Vectors:
        """Every user's id and vector. Its product with an item's vector is their affinity."""
        return self._vectors("user")

    def item_vectors(self) -> Vectors:
        """Every item's id and vector. Items that are alike point the same way."""
        return self._vectors("item")

    def export(self, folder: str | os.PathLike[str], n: int = 10) -> None:
        """Write every user's best `n` items and all vectors, as `driftrec export` does."""
        with self._lock:
            export(self._queries, Path(folder), n)

    def describe(
        self,
        item: Id,
        title: str | None = None,
        categories: Collection[str] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Set an item's details. None leaves a field as it was, and an empty one is cleared.

        Args:
            attributes: numbers, text, booleans, dates or lists of those, by name. Those that are
                not named stay, and one whose value is None is removed.
        """
        self.describe_many([item], [title], [categories], [attributes])

    def describe_many(
        self,
        items: Collection[Id],
        titles: Collection[str | None] | None = None,
        categories: Collection[Collection[str] | None] | None = None,
        attributes: Collection[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """`describe` for each item, far faster than one call each."""
        ids = as_texts(items)
        fields = [[None] * len(ids) if f is None else f for f in (titles, categories, attributes)]
        if any(len(field) != len(ids) for field in fields):
            raise DriftrecError("There must be as many titles, categories and attributes as items.")
        texts = list(map(details_text, map(_details, ids, *fields)))
        self._write(control_events(Kind.DETAILS, texts, ids))

    def hide(self, *items: Id | Collection[Id]) -> None:
        """Keep items out of every list. Give their ids, or collections of them."""
        self._write(control_events(Kind.HIDE, items=_flattened(items)))

    def unhide(self, *items: Id | Collection[Id]) -> None:
        self._write(control_events(Kind.UNHIDE, items=_flattened(items)))

    def hidden(self, n: int | None = None, *, after: Id | None = None) -> HiddenItems:
        """The hidden items in the order of their ids: all, or the `n` that come `after` an id."""
        with self._lock:
            return self._queries.hidden(n, after)

    def merge_users(self, visitor: Id, account: Id) -> None:
        """Give a visitor's history to an account. Erasing the account then erases both."""
        self._write(merges([as_text(visitor)], [as_text(account)]))

    def erase(self, *users: Id) -> None:
        """Erase users. Their events that are dated before now are ignored from here on."""
        self._write(erasures(as_texts(users)))

    def save(self, location: str | os.PathLike[str]) -> None:
        """To a directory or a `redis://` URL. It replaces a save, but no trainer's state."""
        blobs = open_blobs(os.fspath(location))
        stored = recorded_settings(self._state.settings)
        if not blobs.acquire():
            raise DriftrecError(f"Another process is writing to {blobs.location}.")
        try:
            old = read_manifest(blobs)
            if old and old.topic != _NO_TOPIC:
                raise DriftrecError(f"{blobs.location} holds a trainer's state. Save elsewhere.")
            new = Manifest(topic=_NO_TOPIC, settings=stored)
            with self._lock:
                saver = Saver(blobs, self._state, replace(old, settings=stored) if old else new)
                # The earlier save must not stay as a fallback: it may hold erased users.
                if old:
                    saver.purge()
                else:
                    saver.save()
        finally:
            blobs.release()

    @classmethod
    def load(
        cls, location: str | os.PathLike[str], settings: Mapping[str, Any] | None = None
    ) -> Self:
        """From a `save`, or from a trainer's newest checkpoint.

        Args:
            settings: changes to those that a state allows to change, such as `ranking.repeats`.
        """
        recommender = cls.__new__(cls)
        blobs = open_blobs(os.fspath(location))
        manifest = read_manifest(blobs) if settings else None
        changed = make_settings(stored_settings(manifest), settings or {}) if manifest else None
        recommender._adopt(load_newest(blobs, settings=changed)[1])
        return recommender

    def close(self) -> None:
        """Stop background tuning. It starts again with the next events."""
        with self._lock:
            self._state.loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _vectors(self, side: Side) -> Vectors:
        loop = self._state.loop
        with self._lock:
            return vectors_of(loop, side, rows_in_use(ids_of(loop, side)))

    def _events(self, data: Any, *columns: Any) -> Batch:
        if all(column is None for column in columns):
            return to_batch(data, self._state.settings.columns, self._state.loop.meanings)
        return from_arrays(data, *columns)

    def _write(self, batch: Batch) -> NDArray[np.float64]:
        interpreted = self._state.loop.meanings.interpret(batch)
        refuse_faults(interpreted.batch, interpreted.passed_over)
        with self._lock:
            try:
                return self._state.loop.process(batch, details_checked=True).predictions
            finally:
                self._queries.refresh()


def _ask(lock: threading.Lock, queries: Queries, question: Callable[[Queries], Any]) -> Any:
    with lock:
        return question(queries)


def _details(item: str, title: Any, categories: Any, attributes: Any) -> Details:
    return Details(
        None if is_missing(title) else str(title),
        None if is_missing(categories) else as_texts(categories),
        None if is_missing(attributes) else checked_attributes(item, attributes),
    )


def _flattened(given: Collection[Any]) -> list[str]:
    return as_texts([id_ for each in given for id_ in (each if is_list(each) else [each])])
