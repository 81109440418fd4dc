"""Whether an item may be listed. Scoring and serving both ask here."""

from typing import Any, NamedTuple

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.head import COUNT
from driftrec.models.ranking.seen import holds

_LOOK_AHEAD = 24


class Rules(NamedTuple):
    """What decides which items one list may hold."""

    items: Array
    """The rows of the learner that scores them."""
    links: Array
    entries: Array
    """The catalogue's."""
    had: Array
    """The slots of a set of seen items."""
    excluded: Array
    categories: Array
    """Both sorted. If there are categories, an item must have one of them."""


@formula
def is_learned(item: Array) -> bool:
    return item[COUNT] > 0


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
def may_list(rules: Rules, row: int) -> bool:
    if holds(rules.had, row) or _among(rules.excluded, row):
        return False
    links = rules.links
    if row < len(links) and links[row]:
        # A rare category has every entry read, and they lie in another order than the rows.
        prefetch(rules.entries, links[min(row + _LOOK_AHEAD, len(links) - 1)] - 1)
        entry = rules.entries[links[row] - 1]
        if entry.hidden or (len(rules.categories) and not _in_categories(entry, rules.categories)):
            return False
    elif len(rules.categories):
        return False
    return is_learned(rules.items[row])


@kernel
def mark_hidden(links: Array, entries: Array, hidden: Array) -> None:
    for row in range(min(len(links), len(hidden))):
        hidden[row] = links[row] and entries[links[row] - 1].hidden
