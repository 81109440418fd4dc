"""Items whose titles and categories share rare words with the user's latest ones (TF-IDF)."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import scramble
from driftrec.compute.jit import Array, formula, kernel, routine, signed
from driftrec.models.ranking import arena, shortlist
from driftrec.models.ranking.arena import Arena, Runs
from driftrec.models.ranking.rules import NEW, Offer, Rules
from driftrec.models.ranking.shortlist import CONTENT, MOST_ROWS, Shortlist, Subject
from driftrec.models.ranking.sources import documents
from driftrec.models.ranking.sources.documents import (
    CATEGORIES,
    DOCUMENT,
    TERMS,
    WORDS,
    Documents,
    Titles,
    rarity,
)
from driftrec.tables.rows import Rows
from driftrec.tables.stored import stored

f32 = np.float32

_KEPT = 64
"""Items for each term."""
GROWTH = (WORDS + CATEGORIES) * _KEPT
_PROPOSING_ITEMS = 3
_PROPOSALS = 24
_UNTRIED_PROPOSALS = 12
_MOST_QUEUED = 2048
"""Of the items that wait to be posted, those that a list looks at."""

_POSTING = np.dtype(
    [
        ("digest", np.uint32),  # of the terms under which the item was last posted
        (
            "next",
            np.int32,
        ),  # the queue's next row plus one, or `_END`. 0 outside the queue.
    ],
    align=True,
)
_END = -1
# A term's row of `ContentTables.bag`.
_LAST, _LATELY = range(2)

FEATURES = (
    *("words_last", "words_lately", "categories_last", "categories_lately", "rarest_last"),
    "is_untried",
)
WORDS_LATELY = CONTENT + FEATURES.index("words_lately")
CATEGORIES_LATELY = CONTENT + FEATURES.index("categories_lately")
_RAREST_LAST = CONTENT + FEATURES.index("rarest_last")
IS_UNTRIED = CONTENT + FEATURES.index("is_untried")
PRIOR = {"words_lately": 1.0, "categories_lately": 1.0, "is_untried": -1.0}


class ContentTables(NamedTuple):
    """`Content`, for kernels."""

    postings: Runs
    documents: Documents
    posted: Array
    posted_changed: Array
    queue: Array
    """A single number: the item that was described last and is not posted yet, as in `next`."""
    bag: Array
    places: Array


@formula
def has_room(tables: ContentTables) -> bool:
    return not len(tables.documents.items) or arena.has_room(tables.postings, GROWTH)


@formula
def _digest(terms: Array) -> Any:
    digest = np.uint64(0)
    for term in terms:
        digest = scramble(digest + term)
    return np.uint32(digest)


@formula
def _post(tables: ContentTables, item: int) -> None:
    terms = tables.documents.items[item].terms
    tables.posted[item].digest = _digest(terms)
    tables.posted_changed[item] = True
    for term in terms:
        if term:
            tables.postings.slots[arena.push(tables.postings, term, _KEPT)] = item


@kernel
def take_in(tables: ContentTables, offer: Offer, titles: Titles, items: Array) -> None:
    """Read items that have just been described. The next event posts them.

    Posting at once would depend on whether two descriptions of an item came in one batch.
    """
    for item in items:
        documents.read(tables.documents, titles, item, offer.entries[offer.links[item] - 1])
        if not tables.posted[item].next:
            tables.posted[item].next = tables.queue[0]
            tables.posted_changed[item] = True
            tables.queue[0] = item + 1


@routine
def post_queue(tables: ContentTables) -> bool:
    """Returns False if room ran out."""
    while tables.queue[0] != _END and has_room(tables):
        item = tables.queue[0] - 1
        tables.queue[0] = tables.posted[item].next
        tables.posted[item].next = 0
        tables.posted_changed[item] = True
        if tables.posted[item].digest != _digest(tables.documents.items[item].terms):
            _post(tables, item)
    return tables.queue[0] == _END


@routine
def learn(tables: ContentTables, offer: Offer, titles: Titles, item: int) -> None:
    """An item is posted again at its first like, and whenever its likes double."""
    likes = signed(offer.likes[item])
    if not tables.documents.items[item].is_read:  # it has come back after expiring
        documents.read(tables.documents, titles, item, offer.entries[offer.links[item] - 1])
    elif likes & (likes - 1) or 1 < likes < 8:
        return
    _post(tables, item)


@formula
def _fill_bag(tables: ContentTables, subject: Subject) -> None:
    last = f32(1)
    lately = f32(0.5)
    for item in subject.context:
        both = tables.documents.items[item].terms
        for terms in (both[:WORDS], both[WORDS:]):
            norm = documents.norm(tables.documents, terms, np.inf)
            for term in terms:
                if not term:
                    break
                weight = rarity(tables.documents, term) / norm
                tables.bag[term, _LAST] += last * weight
                tables.bag[term, _LATELY] += lately * weight
        last *= f32(0.3)
        lately *= f32(0.85)


@formula
def _vote(tables: ContentTables, into: Shortlist, count: int, item: int, say: f32) -> int:
    """Returns how many items have votes now."""
    scores = into.row_scores[0]
    if not tables.places[item]:
        into.rows[count] = item
        scores[count] = 0
        count += 1
        tables.places[item] = count
    scores[tables.places[item] - 1] += say
    return count


@formula
def _vote_by_term(tables: ContentTables, into: Shortlist, count: int, term: Any, say: f32) -> int:
    postings = tables.postings
    for item in postings.slots[arena.span(postings, term)][: postings.owners[term].items]:
        count = _vote(tables, into, count, item, say)
    queued = tables.queue[0]
    for _ in range(_MOST_QUEUED):
        if queued == _END:
            break
        if documents.has_term(tables.documents.items[queued - 1].terms, term):
            count = _vote(tables, into, count, queued - 1, say)
        queued = tables.posted[queued - 1].next
    return count


@routine
def propose(tables: ContentTables, subject: Subject, rules: Rules, into: Shortlist) -> None:
    """Items that nobody has liked yet have places of their own."""
    frequencies = tables.documents.frequencies
    count = 0
    weight = f32(1)
    for item in subject.context[:_PROPOSING_ITEMS]:
        for term in tables.documents.items[item].terms:
            if term and frequencies[term] <= max(frequencies[0] // 16, _KEPT):
                say = weight * rarity(tables.documents, term) ** 2
                count = _vote_by_term(tables, into, count, term, say)
        weight *= f32(0.7)
    rows = into.rows
    scores = into.row_scores[0]
    best = f32(1e-6)
    for score in scores[:count]:
        best = max(best, score)
    liked = 0
    untried = MOST_ROWS
    for index in range(count):
        item = rows[index]
        tables.places[item] = 0
        is_liked = rules.offer.likes[item] > 0
        untried -= not is_liked
        place = liked if is_liked else untried
        liked += is_liked
        scores[place] = scores[index] / best
        rows[place] = item
    shortlist.add_best(into, rules, NEW, rows[:liked], scores[:liked], _PROPOSALS)
    shortlist.add_best(into, rules, NEW, rows[untried:], scores[untried:], _UNTRIED_PROPOSALS)


@routine
def describe(tables: ContentTables, subject: Subject, offer: Offer, into: Shortlist) -> None:
    _fill_bag(tables, subject)
    for index, item in enumerate(into.items[: into.size[0]]):
        features = into.features[index]
        both = tables.documents.items[item].terms
        rarest = f32(0)
        for part, terms in enumerate((both[:WORDS], both[WORDS:])):
            last = lately = f32(0)
            squares = f32(1e-6)
            for term in terms:
                if not term:
                    break
                weight = rarity(tables.documents, term)
                squares += weight * weight
                last += weight * tables.bag[term, _LAST]
                lately += weight * tables.bag[term, _LATELY]
                rarest = max(rarest, weight * tables.bag[term, _LAST])
            scale = f32(2) / f32(math.sqrt(squares))
            features[CONTENT + 2 * part] = last * scale
            features[CONTENT + 2 * part + 1] = lately * scale
        features[_RAREST_LAST] = rarest
        features[IS_UNTRIED] = offer.likes[item] == 0
    for item in subject.context:
        for term in tables.documents.items[item].terms:
            tables.bag[term, _LAST] = tables.bag[term, _LATELY] = 0


@kernel
def _uncount(tables: Documents, items: Array) -> None:
    for item in items:
        documents.count_terms(tables, item, -1)


class Content(Arena):
    """The terms of each described item, and for each term some items that have it.

    It is empty while there is no catalogue. An expired item may stay posted, which does no harm:
    the row is only proposed, and is described as whichever item has it by then.
    """

    _documents: Rows = stored("documents", per="item")
    _frequencies: Rows = stored("frequencies")
    _posted: Rows = stored("posted", per="item")
    _queue: Array = stored("queue")

    def __init__(self) -> None:
        super().__init__(np.int32, 4)
        self._documents = Rows(DOCUMENT)
        self._frequencies = Rows(np.int32)
        self._posted = Rows(_POSTING)
        self._queue = np.array([_END])
        self._bag = np.zeros((TERMS, 2), f32)
        self._places = Rows(np.int32)

    @property
    def has_documents(self) -> bool:
        return self._documents.size > 0

    def make_room_for(self, items: int, has_catalogue: bool) -> None:
        if has_catalogue or self._frequencies.size:
            self.make_room(TERMS, 16 * GROWTH)
            self._frequencies.grow(TERMS)
            self._documents.grow(items)
            self._posted.grow(items)

    def view(self) -> ContentTables:
        items = self._documents
        frequencies = self._frequencies
        self._places.grow(items.size)
        return ContentTables(
            postings=self.runs(),
            documents=Documents(items.used, items.changed, frequencies.used, frequencies.changed),
            posted=self._posted.values,
            posted_changed=self._posted.changed,
            queue=self._queue,
            bag=self._bag,
            places=self._places.values,
        )

    def forget(self, users: Array, items: Array) -> None:
        """Items may only go straight after an event, when the queue is empty."""
        _uncount(self.view().documents, items[items < self._documents.size].astype(np.int64))
        super().forget(users, items)
