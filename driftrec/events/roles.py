"""Recognising which column holds the user, the item, the rating and the time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from driftrec.errors import DriftrecError
from driftrec.events.columns import NO_COLUMN, Columns

ROLES = ("user", "item", "rating", "timestamp")

_USERS = "customer reviewer visitor member client account profile reader author"
_ITEMS = "movie product book joke game song track artist business article anime video film recipe"


def _with_id(words: str) -> str:
    return " ".join(f"{word}id" for word in words.split())


# Groups of names, the surest first: `movieId` wins over `title` where a file has both.
_USUAL_NAMES = {
    "user": ("userid uid", "user", _with_id(_USERS), f"username {_USERS}", "session sessionid"),
    "item": (
        "itemid iid",
        "item",
        f"asin isbn sku {_with_id(_ITEMS)}",
        f"parentasin {_ITEMS}",
        "title itemname gametitle movietitle booktitle productname",
    ),
    "rating": (
        "rating ratings",
        "bookrating userrating overall stars starrating score",
        "value weight",
    ),
    "timestamp": (
        "timestamp unixreviewtime",
        "ts unixtime epoch datetime eventtime ratedat ratingtimestamp timestampms",
        "time date createdat reviewdate ratingdate",
    ),
}


_CATALOGUE_NAMES = {
    "item": (*_USUAL_NAMES["item"][:3], "id stockcode", _USUAL_NAMES["item"][3]),
    "title": ("title", "name itemname productname movietitle booktitle gametitle", "description"),
    "categories": ("categories category genres genre", "categoryname categoryid tags class"),
}


@dataclass(frozen=True)
class Vocabulary:
    """The roles that the columns of one kind of table have, each with its usual names."""

    names: Mapping[str, Sequence[str]]
    required: Sequence[str]
    fix: str
    """What to do about a role without a column of its own."""


EVENTS = Vocabulary(
    _USUAL_NAMES,
    required=("user", "item"),
    fix="Name it with --set columns.{role}=NAME, or give its position from 1.",
)
CATALOGUE = Vocabulary(
    _CATALOGUE_NAMES,
    required=("item",),
    fix="A catalogue needs a header that names its columns item, title and categories.",
)


def candidates(
    role: str, names: Sequence[str], columns: Columns, vocabulary: Vocabulary
) -> list[int]:
    """The columns whose names fit the role best, or that have the name given for it."""
    given = getattr(columns, role, None)
    if str(given).isdecimal():
        return []
    if given in names:
        return [index for index, name in enumerate(names) if name == given]
    groups = vocabulary.names[role] if given is None else (_simplified(given),)
    simplified = [_simplified(name) for name in names]
    for group in map(str.split, groups):
        if found := [index for index, name in enumerate(simplified) if name in group]:
            return found
    return []


def find_roles(
    names: Sequence[str], columns: Columns, vocabulary: Vocabulary = EVENTS
) -> dict[str, int]:
    """Map each role that has a column to that column's index."""
    roles: dict[str, int] = {}
    # Columns that were asked for come first, so that no usual name takes them.
    for role in sorted(vocabulary.names, key=lambda role: getattr(columns, role, None) is None):
        given = getattr(columns, role, None)
        optional = role not in vocabulary.required
        if optional and given == NO_COLUMN:
            continue
        free = ["" if index in roles.values() else name for index, name in enumerate(names)]
        found = candidates(role, free, columns, vocabulary)
        if str(given).isdecimal() and 1 <= int(given) <= len(names):
            found = [int(given) - 1]
        fix = vocabulary.fix.format(role=role)
        if len(found) > 1:
            listed = " or ".join(repr(names[index]) for index in found)
            raise DriftrecError(f"The {role} column could be {listed}. {fix}")
        if found and found[0] in roles.values():
            raise DriftrecError(f"Column {found[0] + 1} cannot also be the {role} column. {fix}")
        if found:
            roles[role] = found[0]
        elif given is not None or not optional:
            wanted = f"{role} column" if given is None else f"{role} column {given!r}"
            listed = ", ".join(name or str(index + 1) for index, name in enumerate(names))
            raise DriftrecError(f"Found no {wanted} among: {listed[:300]}. {fix}")
    return roles


def roles_by_position(rows: Sequence[Sequence[str]], columns: Columns) -> Columns:
    """Fill in the positions for rows without a header: user, item, rating, time."""

    def mostly(pattern: str, position: int) -> bool:
        cells = [row[position - 1] for row in rows]
        return 2 * sum(bool(re.fullmatch(pattern, cell)) for cell in cells) > len(cells)

    taken = {str(getattr(columns, role)) for role in ROLES}
    free = [position for position in range(1, len(rows[0]) + 1) if str(position) not in taken]
    # Amazon's 2018 review files put the product first; its two kinds of id are unmistakable.
    if free[:2] == [1, 2] and mostly(r"B\w{9}|\d{9}[\dX]", 1) and mostly(r"A[0-9A-Z]{9,20}", 2):
        free[:2] = [2, 1]
    guessed = {role: free.pop(0) for role in ROLES[:2] if free and getattr(columns, role) is None}
    times = [p for p in free if mostly(r"\d{9,}(\.\d*)?|\d+[-/. ]\w+[-/. ]\d+.*", p)]
    others = [position for position in free if position not in times]
    if columns.rating in (None, NO_COLUMN) and others:
        guessed["rating"] = others.pop(0)
    if times or others:
        guessed["timestamp"] = (times or others)[0]
    unset = {role: at for role, at in guessed.items() if getattr(columns, role) is None}
    return columns.model_copy(update=unset)


def _simplified(name: str) -> str:
    """`User-ID`, `user_id` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())
