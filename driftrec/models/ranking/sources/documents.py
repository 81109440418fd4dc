"""Each item's title and categories as hashed terms, and how much two items have in common."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import scramble
from driftrec.compute.jit import Array, formula, signed
from driftrec.models.ranking.shortlist import squash

f32 = np.float32

TERMS = 2**16
"""Words and categories are hashed to this many terms. Term 0 is none."""
_NUMBERS = 2**13
"""The terms below this are words without letters, such as years and sizes."""
WORDS, CATEGORIES = 20, 8

_COMMON = f32(1 / 4)
"""The rarity of a word that half of the titles have."""
_RARE = f32(3 / 4)
"""Rarer words weigh no more between near-copies, or a shade's name would outweigh "jumbo bag"."""
_COPY_COSINE = f32(0.35)

DOCUMENT = np.dtype(
    [
        ("is_read", np.int64),  # this wide, so that a document fills one cache line
        ("terms", np.uint16, WORDS + CATEGORIES),
    ],
    align=True,
)


class Titles(NamedTuple):
    """The catalogue's titles: where each lies, in words of eight bytes, and the bytes."""

    spans: Array
    text: Array


class Documents(NamedTuple):
    """The terms of every item, for kernels."""

    items: Array
    items_changed: Array
    frequencies: Array
    """For each term, the items that have it. In place of term 0, all described items."""
    frequencies_changed: Array


@formula
def _add_term(terms: Array, code: Any, is_number: bool) -> None:
    least = 1 if is_number else _NUMBERS
    end = _NUMBERS if is_number else TERMS
    term = least + signed(scramble(code) % np.uint64(end - least))
    for place in range(len(terms)):
        if terms[place] == 0 or terms[place] == term:
            terms[place] = term
            return


@formula
def _read_words(title: Array, terms: Array) -> None:
    """A word is a run of letters, digits and bytes beyond ASCII, whatever the case of A to Z."""
    code = np.uint64(0)
    is_number = True
    for place in range(len(title) + 1):
        byte = title[place] if place < len(title) else 0
        is_letter = byte >= 128 or 97 <= (byte | 32) <= 122
        if is_letter or 48 <= byte <= 57:
            code = code * np.uint64(0x100000001B3) + np.uint64(byte | 32 if byte < 128 else byte)
            is_number &= not is_letter
        elif code:
            _add_term(terms, code, is_number)
            code = np.uint64(0)
            is_number = True


@formula
def count_terms(documents: Documents, item: int, change: int) -> None:
    if documents.items[item].is_read:
        documents.frequencies[0] += change
        documents.frequencies_changed[0] = True
        for term in documents.items[item].terms:
            if term:
                documents.frequencies[term] += change
                documents.frequencies_changed[term] = True


@formula
def read(documents: Documents, titles: Titles, item: int, entry: Any) -> None:
    count_terms(documents, item, -1)
    document = documents.items[item]
    document.is_read = True
    for place in range(len(document.terms)):
        document.terms[place] = 0
    if entry.title:
        start = 8 * signed(titles.spans[entry.title - 1].start)
        title = titles.text[start : start + titles.spans[entry.title - 1].length]
        _read_words(title, document.terms[:WORDS])
    for category in entry.categories:
        if category:
            _add_term(document.terms[WORDS:], -signed(category), False)
    count_terms(documents, item, 1)
    documents.items_changed[item] = True


@formula
def rarity(documents: Documents, term: Any) -> f32:
    return squash(documents.frequencies[0] + 1) - squash(documents.frequencies[term])


@formula
def norm(documents: Documents, terms: Array, most_rarity: Any) -> f32:
    squares = f32(1e-6)
    for term in terms:
        if not term:
            break
        squares += min(rarity(documents, term), f32(most_rarity)) ** 2
    return f32(math.sqrt(squares))


@formula
def has_term(terms: Array, wanted: Any) -> bool:
    matches = 0
    for term in terms:
        matches |= term == wanted
    return matches > 0


@formula
def _cosine(documents: Documents, ours: Array, theirs: Array) -> f32:
    product = f32(0)
    for term in ours:
        if not term:
            break
        if has_term(theirs, term):
            product += rarity(documents, term) ** 2
    if not product:
        return product
    return product / (norm(documents, ours, np.inf) * norm(documents, theirs, np.inf))


@formula
def likeness(documents: Documents, item: int, other: int) -> f32:
    """From 0 to 1. Words count twice as much as categories."""
    ours = documents.items[item].terms
    theirs = documents.items[other].terms
    words = _cosine(documents, ours[:WORDS], theirs[:WORDS])
    return (f32(2) * words + _cosine(documents, ours[WORDS:], theirs[WORDS:])) / f32(3)


@formula
def are_near_copies(documents: Documents, item: int, other: int) -> bool:
    """Whether their titles share at least two telling words, and those are much of both."""
    ours = documents.items[item].terms[:WORDS]
    theirs = documents.items[other].terms[:WORDS]
    shared = 0
    product = f32(0)
    for term in ours:
        if not term:
            break
        if term >= _NUMBERS and has_term(theirs, term) and rarity(documents, term) > _COMMON:
            shared += 1
            product += min(rarity(documents, term), _RARE) ** 2
    if shared < 2:
        return False
    norms = norm(documents, ours, _RARE) * norm(documents, theirs, _RARE)
    return bool(product >= _COPY_COSINE * norms)
