"""Items whose titles and categories share rare words with the user's latest ones (TF-IDF)."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import scramble
from driftrec.compute.jit import Array, formula, kernel, routine, signed
from driftrec.models.ranking import arena, shortlist
from driftrec.models.ranking.arena import Arena, Runs
from driftrec.models.ranking.rules import NEW, Offer, Rules
from driftrec.models.ranking.shortlist import CONTENT, Shortlist, Subject, squash
from driftrec.tables.rows import Rows
from driftrec.tables.stored import stored

f32 = np.float32

_TERMS = 2**16
"""Words and categories are hashed to this many terms. Term 0 is none."""
_WORDS, _CATEGORIES = 20, 8
_KEPT = 64
"""Items for each term."""
GROWTH = (_WORDS + _CATEGORIES) * _KEPT
_PROPOSING_ITEMS = 3
_PROPOSALS = 24

_DOCUMENT = np.dtype(
    [
        ("written", np.int64),  # as the catalogue's entry had it when this was read
        ("terms", np.uint16, _WORDS + _CATEGORIES),
    ],
    align=True,
)
# A term's row of `ContentTables.bag`.
_LAST, _LATELY = range(2)

FEATURES = ("words_last", "words_lately", "categories_last", "categories_lately", "rarest_last")
PRIOR = {"words_lately": 1.0, "categories_lately": 1.0}


class Titles(NamedTuple):
    """The catalogue's titles: where each lies, in words of eight bytes, and the bytes."""

    spans: Array
    text: Array


class ContentTables(NamedTuple):
    """`Content`, for kernels."""

    postings: Runs
    documents: Array
    documents_changed: Array
    frequencies: Array
    """For each term, the items that have it. In place of term 0, all described items."""
    frequencies_changed: Array
    bag: Array
    places: Array


@formula
def _add_term(terms: Array, code: Any) -> None:
    term = 1 + scramble(code) % np.uint64(_TERMS - 1)
    for place in range(len(terms)):
        if terms[place] == 0 or terms[place] == term:
            terms[place] = term
            return


@formula
def _read_words(title: Array, terms: Array) -> None:
    """A word is a run of letters, digits and bytes beyond ASCII, whatever the case of A to Z."""
    code = np.uint64(0)
    for place in range(len(title) + 1):
        byte = title[place] if place < len(title) else 0
        if byte >= 128 or 48 <= byte <= 57 or 97 <= (byte | 32) <= 122:
            code = code * np.uint64(0x100000001B3) + np.uint64(byte | 32 if byte < 128 else byte)
        elif code:
            _add_term(terms, code)
            code = np.uint64(0)


@formula
def _count_terms(tables: ContentTables, document: Any, change: int) -> None:
    tables.frequencies[0] += change
    tables.frequencies_changed[0] = True
    for term in document.terms:
        if term:
            tables.frequencies[term] += change
            tables.frequencies_changed[term] = True


@formula
def _read_entry(tables: ContentTables, titles: Titles, item: int, entry: Any) -> None:
    document = tables.documents[item]
    if document.written:
        _count_terms(tables, document, -1)
    document.written = entry.written
    for place in range(len(document.terms)):
        document.terms[place] = 0
    if entry.title:
        start = 8 * signed(titles.spans[entry.title - 1].start)
        title = titles.text[start : start + titles.spans[entry.title - 1].length]
        _read_words(title, document.terms[:_WORDS])
    for category in entry.categories:
        if category:
            _add_term(document.terms[_WORDS:], -signed(category))
    _count_terms(tables, document, 1)
    tables.documents_changed[item] = True


@routine
def learn(tables: ContentTables, offer: Offer, titles: Titles, item: int) -> None:
    """An item is read when it is liked, and posted under its terms whenever its likes double."""
    entry = offer.entries[offer.links[item] - 1]
    likes = signed(offer.likes[item])
    if tables.documents[item].written != entry.written:
        _read_entry(tables, titles, item, entry)
    elif likes & (likes - 1) or likes < 8:
        return
    for term in tables.documents[item].terms:
        if term:
            tables.postings.slots[arena.push(tables.postings, term, _KEPT)] = item


@formula
def _rarity(tables: ContentTables, term: Any) -> f32:
    return squash(tables.frequencies[0] + 1) - squash(tables.frequencies[term])


@formula
def _norm(tables: ContentTables, terms: Array) -> f32:
    squares = f32(1e-6)
    for term in terms:
        if not term:
            break
        squares += _rarity(tables, term) ** 2
    return f32(math.sqrt(squares))


@formula
def _fill_bag(tables: ContentTables, subject: Subject) -> None:
    last = f32(1)
    lately = f32(0.5)
    for item in subject.context:
        both = tables.documents[item].terms
        for terms in (both[:_WORDS], both[_WORDS:]):
            norm = _norm(tables, terms)
            for term in terms:
                if not term:
                    break
                weight = _rarity(tables, term) / norm
                tables.bag[term, _LAST] += last * weight
                tables.bag[term, _LATELY] += lately * weight
        last *= f32(0.3)
        lately *= f32(0.85)


@routine
def propose(tables: ContentTables, subject: Subject, rules: Rules, into: Shortlist) -> None:
    postings = tables.postings
    scores = into.row_scores[0]
    count = 0
    weight = f32(1)
    for item in subject.context[:_PROPOSING_ITEMS]:
        for term in tables.documents[item].terms:
            if not term or tables.frequencies[term] > max(tables.frequencies[0] // 16, _KEPT):
                continue
            say = weight * _rarity(tables, term) ** 2
            ring = postings.slots[arena.span(postings, term)]
            for other in ring[: postings.owners[term].items]:
                if not tables.places[other]:
                    into.rows[count] = other
                    scores[count] = 0
                    count += 1
                    tables.places[other] = count
                scores[tables.places[other] - 1] += say
        weight *= f32(0.7)
    for other in into.rows[:count]:
        tables.places[other] = 0
    best = f32(1e-6)
    for score in scores[:count]:
        best = max(best, score)
    for index in range(count):
        scores[index] /= best
    shortlist.add_best(into, rules, NEW, into.rows[:count], scores[:count], _PROPOSALS)


@routine
def describe(tables: ContentTables, subject: Subject, into: Shortlist) -> None:
    _fill_bag(tables, subject)
    for index, item in enumerate(into.items[: into.size[0]]):
        features = into.features[index, CONTENT:]
        both = tables.documents[item].terms
        rarest = f32(0)
        for part, terms in enumerate((both[:_WORDS], both[_WORDS:])):
            last = lately = f32(0)
            squares = f32(1e-6)
            for term in terms:
                if not term:
                    break
                rarity = _rarity(tables, term)
                squares += rarity * rarity
                last += rarity * tables.bag[term, _LAST]
                lately += rarity * tables.bag[term, _LATELY]
                rarest = max(rarest, rarity * tables.bag[term, _LAST])
            scale = f32(2) / f32(math.sqrt(squares))
            features[2 * part] = last * scale
            features[2 * part + 1] = lately * scale
        features[4] = rarest
    for item in subject.context:
        for term in tables.documents[item].terms:
            tables.bag[term, _LAST] = tables.bag[term, _LATELY] = 0


@kernel
def _uncount(tables: ContentTables, items: Array) -> None:
    for item in items:
        if tables.documents[item].written:
            _count_terms(tables, tables.documents[item], -1)


class Content(Arena):
    """The terms of each liked item, and for each term some items that have it.

    It is empty while there is no catalogue. An expired item may stay posted, which does no harm:
    the row is only proposed, and is described as whichever item has it by then.
    """

    _documents: Rows = stored("documents", per="item")
    _frequencies: Rows = stored("frequencies")

    def __init__(self) -> None:
        super().__init__(np.int32, 4)
        self._documents = Rows(_DOCUMENT)
        self._frequencies = Rows(np.int32)
        self._bag = np.zeros((_TERMS, 2), f32)
        self._places = Rows(np.int32)

    @property
    def has_documents(self) -> bool:
        return self._documents.size > 0

    def make_room_for(self, items: int, has_catalogue: bool) -> None:
        if has_catalogue or self._frequencies.size:
            self.make_room(_TERMS, 16 * GROWTH)
            self._frequencies.grow(_TERMS)
            self._documents.grow(items)

    def view(self) -> ContentTables:
        documents, frequencies = self._documents, self._frequencies
        self._places.grow(documents.size)
        return ContentTables(
            self.runs(),
            documents.used,
            documents.changed,
            frequencies.used,
            frequencies.changed,
            self._bag,
            self._places.values,
        )

    def forget(self, users: Array, items: Array) -> None:
        _uncount(self.view(), items[items < self._documents.size].astype(np.int64))
        super().forget(users, items)
