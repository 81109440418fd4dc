"""The usual names of columns, and finding a role's column by its name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from driftrec.errors import DriftrecError
from driftrec.events.columns import NO_COLUMN, Columns

ROLES = ("user", "item", "rating", "timestamp")
SURE_TYPE_NAMES = """
    eventtype eventname behavior behaviour behaviortype behaviourtype actiontype interactiontype
"""
"""Unlike `type` or `event`, these hardly ever name anything but the types of events."""

_USERS = "customer reviewer visitor member client account profile reader author"
_ITEMS = "movie product book joke game song track artist business article anime video film recipe"
_SESSIONS = "session sessionid usersession"


def _with_id(words: str) -> str:
    return " ".join(f"{word}id" for word in words.split())


# Groups of names, the surest first: `movieId` wins over `title` where a file has both.
_USUAL_NAMES = {
    "user": ("userid uid", "user", _with_id(_USERS), f"username {_USERS}", _SESSIONS),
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
        "ts unixtime epoch datetime eventtime ratedat ratingtimestamp timestampms eventtimestamp",
        "time date createdat reviewdate ratingdate",
    ),
    "type": (SURE_TYPE_NAMES, "event action interaction activity btag", "type"),
    "session": ("anonymousid visitorid userpseudoid cookieid mergedfrom", f"{_SESSIONS} visitor"),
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
    by_values: Sequence[str] = ()
    """The roles for which a usual name is not enough."""


EVENTS = Vocabulary(
    _USUAL_NAMES,
    required=("user", "item"),
    fix="Name it with --set columns.{role}=NAME, or give its position from 1.",
    by_values=("type", "session"),
)
CATALOGUE = Vocabulary(
    _CATALOGUE_NAMES,
    required=("item",),
    fix="A catalogue needs a header that names its columns item, title and categories.",
)


def usually_named(role: str, names: Sequence[str]) -> list[int]:
    """All the columns that have one of the role's usual names, the surest first."""
    simplified = [simplified_name(name) for name in names]
    usual = " ".join(_USUAL_NAMES[role]).split()
    return [simplified.index(name) for name in usual if name in simplified]


def candidates(
    role: str, names: Sequence[str], columns: Columns, vocabulary: Vocabulary
) -> list[int]:
    """The columns whose names fit the role best, or that have the name given for it."""
    given = getattr(columns, role, None)
    if str(given).isdecimal():
        return []
    if given in names:
        return [index for index, name in enumerate(names) if name == given]
    groups = vocabulary.names[role] if given is None else (simplified_name(given),)
    simplified = [simplified_name(name) for name in names]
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
        if (optional and given == NO_COLUMN) or (given is None and role in vocabulary.by_values):
            continue
        free = ["" if index in roles.values() else name for index, name in enumerate(names)]
        found = candidates(role, free, columns, vocabulary)
        position = int(str(given)) if str(given).isdecimal() else 0
        if 1 <= position <= len(names):
            found = [position - 1]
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
            listed = ", ".join(name or f"column {index + 1}" for index, name in enumerate(names))
            raise DriftrecError(f"Found no {wanted} among: {listed[:300]}. {fix}")
    return roles


def simplified_name(name: str) -> str:
    """`User-ID`, `user_id` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())
