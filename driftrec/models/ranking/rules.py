"""Whether an item may be listed. Scoring and serving both ask here."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula
from driftrec.models.ranking import seen

NO_ROWS = np.empty(0, np.int32)

ANY, NEW, OWN = range(3)
"""Which of the items that the rules allow are wanted: all, those new to the user, or the rest."""


class Offer(NamedTuple):
    """What is known of the items, whoever asks."""

    likes: Array
    """For each item row. An item that nobody has liked is not listed."""
    links: Array
    entries: Array
    """The catalogue's."""


class Rules(NamedTuple):
    """What decides which items one list may hold."""

    offer: Offer
    had: Array
    pairs: Array
    """The user's part of `Seen`."""
    liked_from: np.float32
    bars_had: bool
    bars_rated: bool
    excluded: Array
    categories: Array
    """Both sorted. If there are categories, an item must have one of them."""


@formula
def _among(values: Array, value: Any) -> bool:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low < len(values) and values[low] == value


@formula
def _in_categories(entry: Any, categories: Array) -> bool:
    for place in range(len(entry.categories)):
        if not entry.categories[place]:
            break
        if _among(categories, entry.categories[place]):
            return True
    return False


@formula
def _user_allows(rules: Rules, row: int, wanted: int) -> bool:
    if not seen.holds(rules.had, row):
        return wanted != OWN
    if wanted == NEW or rules.bars_had:
        return False
    opinion = rules.pairs[seen.find(rules.had, row)].opinion
    return math.isnan(opinion) or not (rules.bars_rated or opinion < rules.liked_from)


@formula
def _catalogue_allows(rules: Rules, row: int) -> bool:
    links = rules.offer.links
    if row >= len(links) or not links[row]:
        return not len(rules.categories)
    entry = rules.offer.entries[links[row] - 1]
    return not entry.hidden and (
        not len(rules.categories) or _in_categories(entry, rules.categories)
    )


@formula
def may_list(rules: Rules, row: int, wanted: int) -> bool:
    return (
        _user_allows(rules, row, wanted)
        and not _among(rules.excluded, row)
        and _catalogue_allows(rules, row)
        and row < len(rules.offer.likes)
        and rules.offer.likes[row] > 0
    )
