"""Whether an item may be listed. Scoring and serving both ask here."""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.ranking import seen

NO_ROWS = np.empty(0, np.int32)
NO_FILTER = np.empty(0, np.bool_)

ANY, NEW, OWN = range(3)
"""Which of the items that the rules allow are wanted: all, those new to the user, or the rest."""


class Offer(NamedTuple):
    """What is known of the items, whoever asks."""

    likes: Array
    dislikes: Array
    is_described: Array
    """These are for each item row. An item that is neither liked nor described is not listed."""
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
    """Sorted."""
    passing: Array
    """For each value of `Offer.links`, whether it passes the request's filter. Or `NO_FILTER`."""


@formula
def _among(values: Array, value: Any) -> bool:
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low < len(values) and values[low] == value


@formula
def _user_allows(rules: Rules, row: int, wanted: int) -> bool:
    if not seen.holds(rules.had, row):
        return wanted != OWN
    if wanted == NEW or rules.bars_had:
        return False
    opinion = rules.pairs[seen.find(rules.had, row)].opinion
    return math.isnan(opinion) or not (rules.bars_rated or opinion < rules.liked_from)


@formula
def link_of(offer: Offer, row: int) -> int:
    """The item's entry plus one, or 0."""
    return offer.links[row] if row < len(offer.links) else 0


@formula
def is_hidden(offer: Offer, row: int) -> bool:
    link = link_of(offer, row)
    return link > 0 and offer.entries[link - 1].hidden != 0


@formula
def _is_allowed(rules: Rules, row: int, wanted: int) -> bool:
    """Whether no rule bars the item."""
    return (
        (not len(rules.passing) or rules.passing[link_of(rules.offer, row)])
        and _user_allows(rules, row, wanted)
        and not _among(rules.excluded, row)
        and not is_hidden(rules.offer, row)
    )


@formula
def _is_offered(offer: Offer, row: int) -> bool:
    return 0 <= row < len(offer.likes) and (offer.likes[row] > 0 or offer.is_described[row])


@formula
def may_list(rules: Rules, row: int, wanted: int) -> bool:
    return _is_allowed(rules, row, wanted) and _is_offered(rules.offer, row)


@kernel
def mark_offered(offer: Offer, rows: Array, flags: Array) -> None:
    for index, row in enumerate(rows):
        flags[index] = _is_offered(offer, row)


@kernel
def mark_allowed(rules: Rules, rows: Array, flags: Array) -> None:
    for index, row in enumerate(rows):
        flags[index] = _is_allowed(rules, row, ANY)
