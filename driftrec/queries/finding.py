"""Finding items by the words of their titles, and listing the categories."""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.loop.catalogue import Catalogue
from driftrec.queries.answers import Item
from driftrec.queries.queries import Queries

MAX_WORDS = 32

Ask = Callable[[Callable[[Queries], Any]], Any]
"""Calls a function with the queries, while their loop holds still."""

_NO_TEXTS = pa.array([], pa.string())
_SPELLED_OUT = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "đ": "d", "ł": "l", "ς": "\u03c3"}
_SPELLED_OUT |= {"\u0131": "i", "\u2019": "'"}
_LOWER_CASE_AND_SPACES = bytes(
    byte if byte > 127 else ord(chr(byte).lower() if chr(byte).isalnum() else " ")
    for byte in range(256)
)


@dataclass(slots=True)
class Category:
    """A category, and the number of its items that are not hidden."""

    category: str
    items: int


class _Changes(NamedTuple):
    """The titles of the entries that were written since the last search."""

    catalogue: Catalogue
    writes: int
    is_changed: Array
    titles: pa.StringArray


def _without_accents(texts: pa.StringArray) -> pa.StringArray:
    texts = pc.utf8_lower(pc.utf8_normalize(texts, "NFKD"))
    for letter, plain in _SPELLED_OUT.items():
        texts = pc.replace_substring(texts, letter, plain)
    texts = pc.replace_substring_regex(texts, r"\pM+", "")
    return pc.replace_substring_regex(texts, r"[^\PP']|\pZ", " ")


def fold(texts: pa.StringArray) -> pa.StringArray:
    """In lower case, without accents or apostrophes, and with a space before each word.

    >>> fold(pa.array(["L'Été:Größe"])).to_pylist()
    [' lete grosse']
    """
    is_wide = pc.invert(pc.string_is_ascii(texts))
    texts = pc.replace_with_mask(texts, is_wide, _without_accents(texts.filter(is_wide)))
    texts = pc.binary_join_element_wise("", pc.replace_substring(texts, "'", ""), " ")
    _, offsets, data = texts.buffers()
    translated = data.to_pybytes().translate(_LOWER_CASE_AND_SPACES)
    return pa.StringArray.from_buffers(len(texts), offsets, pa.py_buffer(translated))


def _containing(texts: pa.StringArray, parts: list[str]) -> tuple[Array, pa.StringArray]:
    """The places of the texts that contain all of `parts`, and those texts."""
    places = np.arange(len(texts))
    for part in sorted(parts, key=len, reverse=True):  # a long one leaves few texts for the rest
        is_found = pc.match_substring(texts, part)
        places = places[is_found.to_numpy(zero_copy_only=False)]
        texts = texts.filter(is_found)
    return places, texts


def _best_known(entries: Array, at_word_starts: Array, n: int, queries: Queries) -> list[Item]:
    catalogue = queries.loop.catalogue
    likes = queries.catch_up().offer.likes
    links = catalogue.links.used[: len(likes)]
    likes_by_link = np.zeros(1 + catalogue.entries.size)
    likes_by_link[links] = likes[: len(links)]
    scores = likes_by_link[1 + entries]
    scores[at_word_starts] += 1 + scores.max(initial=0)
    values = catalogue.entries.values
    is_shown = (values["hidden"][entries] == 0) & (values["title"][entries] != 0)
    found = pa.table({"score": scores[is_shown], "entry": entries[is_shown]})
    best = pc.select_k_unstable(found, n, [("score", "descending"), ("entry", "ascending")])
    ids = catalogue.ids.text(found["entry"].take(best).to_numpy())
    return list(map(queries.item, ids.to_pylist()))


def _count_categories(catalogue: Catalogue) -> Array:
    """By the row of each name."""
    entries = catalogue.entries.used
    counts = np.zeros(1 + catalogue.categories.row_count, np.int64)
    rows = np.flatnonzero(entries["hidden"] == 0)
    for column in entries["categories"].T:  # an item's categories come first, and then zeros
        numbers = column[rows]
        counts += np.bincount(numbers, minlength=len(counts))
        rows = rows[numbers != 0]
    return counts[1:]


class Finder:
    """A search over the titles of a catalogue, which threads may share.

    It keeps a folded copy of the titles, and reads that outside of `ask`, so lists need not wait.
    """

    def __init__(self, ask: Ask) -> None:
        self._ask = ask
        self._lock = threading.Lock()
        self._titles = _NO_TEXTS
        """Folded, for each of the catalogue's entries."""
        self._folded_at: weakref.WeakKeyDictionary[Catalogue, int] = weakref.WeakKeyDictionary()
        self._counted: weakref.WeakKeyDictionary[Catalogue, tuple[int, Array]]
        self._counted = weakref.WeakKeyDictionary()

    def search(self, text: str, n: int = 10) -> list[Item]:
        """Items whose titles have all the words of `text`, and then the item with that id.

        Titles in which each of them begins a word come first, and among those the most liked.
        """
        words = list(set(fold(pa.array([text], pa.string()))[0].as_py().split()))
        if len(words) > MAX_WORDS:
            raise DriftrecError(f"A search has at most {MAX_WORDS} words.")
        if n < 1:
            raise DriftrecError("n must be at least 1.")
        found = self._by_title(words, n) if words else []
        named: Item = self._ask(lambda queries: queries.item(text))
        exists = named.known or named.title is not None
        if exists and not named.hidden and named.item not in [each.item for each in found]:
            found.append(named)
        return found[:n]

    def categories(self, n: int = 100) -> list[Category]:
        """The `n` that have the most items, largest first."""
        return self._ask(partial(self._largest_categories, n))

    def _by_title(self, words: list[str], n: int) -> list[Item]:
        with self._lock:
            if changes := self._ask(self._changes):
                self._apply(changes)
            entries, titles = _containing(self._titles, words)
            at_word_starts, _ = _containing(titles, [f" {word}" for word in words])

            def best_known(queries: Queries) -> list[Item] | None:
                is_replaced = queries.loop.catalogue not in self._folded_at
                return None if is_replaced else _best_known(entries, at_word_starts, n, queries)

            found = self._ask(best_known)
        return self._by_title(words, n) if found is None else found

    def _changes(self, queries: Queries) -> _Changes | None:
        catalogue = queries.loop.catalogue
        folded_at = self._folded_at.get(catalogue, -1)
        if folded_at == catalogue.writes:
            return None
        entries = catalogue.entries.used
        is_changed = entries["written"] > (folded_at if folded_at < catalogue.writes else -1)
        is_changed[len(self._titles) :] = True
        numbers = entries["title"][is_changed]
        is_titled = numbers != 0
        titles = catalogue.titles.text(numbers[is_titled] - 1)
        titles = titles.take(pa.array(is_titled.cumsum() - 1, mask=~is_titled))
        return _Changes(catalogue, catalogue.writes, is_changed, titles)

    def _apply(self, changes: _Changes) -> None:
        size = len(changes.is_changed)
        kept = self._titles[:size]
        titles = pa.concat_arrays([kept, pa.nulls(size - len(kept), pa.string())])
        folded = fold(changes.titles.fill_null(""))
        self._titles = pc.replace_with_mask(titles, pa.array(changes.is_changed), folded)
        self._folded_at = weakref.WeakKeyDictionary({changes.catalogue: changes.writes})

    def _largest_categories(self, n: int, queries: Queries) -> list[Category]:
        catalogue = queries.loop.catalogue
        if catalogue not in self._counted or self._counted[catalogue][0] != catalogue.writes:
            self._counted[catalogue] = catalogue.writes, _count_categories(catalogue)
        _, counts = self._counted[catalogue]
        rows = np.argsort(-counts, kind="stable")[: min(n, np.count_nonzero(counts))]
        names = catalogue.categories.text(rows).to_pylist()
        return list(map(Category, names, counts[rows].tolist()))
