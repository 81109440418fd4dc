"""Which column of a file or a frame holds what, by its name and by its first values."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from driftrec.errors import DriftrecError
from driftrec.events.arrays import is_text
from driftrec.events.columns import Columns
from driftrec.events.meaning import DISLIKE, Meanings, is_usual
from driftrec.events.roles import SURE_TYPE_NAMES, find_roles, simplified_name, usually_named
from driftrec.events.times import holds_spreadsheet_days, holds_times

SAMPLE_ROWS = 1000

_ID_ENDINGS = ("id", "ids", "no", "number", "code", "key", "isbn", "phone", "sku", "hash")

Sample = Callable[[int], pa.Array]
"""Gives the first values of the column at an index."""


class Recognised(NamedTuple):
    """The index of each role's column, and lines for the user on what was decided."""

    roles: dict[str, int]
    notes: list[str]


def recognise(
    names: Sequence[str], sample: Sample, columns: Columns, meanings: Meanings
) -> Recognised:
    roles = find_roles(names, columns)
    notes = []

    def free(indices: Sequence[int]) -> list[int]:
        return [index for index in indices if index not in roles.values()]

    if columns.timestamp is None:
        others = free(range(len(names)))
        roles |= _find_time(names, sample, columns, roles.get("timestamp"), others)
    if columns.session is None and (sessions := free(usually_named("session", names))):
        roles["session"] = sessions[0]
    if columns.type is None and (named := free(usually_named("type", names))):
        typed = [index for index in named if _holds_types(names[index], sample(index), meanings)]
        if typed:
            roles["type"] = typed[0]
        else:
            notes.append(
                f"The values of {names[named[0]]!r} do not look like types of events. If they "
                "are, add --set columns.type=NAME, and say what they mean in input.types."
            )
    return Recognised(roles, notes)


def _find_time(
    names: Sequence[str], sample: Sample, columns: Columns, named: int | None, others: list[int]
) -> dict[str, int]:
    """A usual name decides, unless its column holds no dates and another does."""
    if not others or (named is not None and holds_times(sample(named), columns.time_format)):
        return {}
    found = [
        index for index in others if _is_time(names[index], sample(index), columns.time_format)
    ]
    if found and named is not None and sample(named).drop_null():
        found.insert(0, named)
    if len(found) > 1:
        listed = " or ".join(repr(names[index] or index + 1) for index in found[:5])
        raise DriftrecError(
            f"The time column could be {listed}. Name it with --set columns.timestamp=NAME, or "
            "keep the order of the rows with --set columns.timestamp=none."
        )
    return {"timestamp": found[0]} if found else {}


def _is_time(name: str, values: pa.Array, time_format: str | None) -> bool:
    """Values alone cannot tell a time from a ten-digit id, or a count of days from a price."""
    simplified = simplified_name(name)
    if simplified.endswith(_ID_ENDINGS) and not simplified.endswith(("paid", "valid")):
        return False
    sounds_like_one = re.search(r"date|time|datum|[_ ](at|on)$", name.casefold())
    return holds_times(values, time_format) or bool(
        sounds_like_one and holds_spreadsheet_days(values)
    )


def _holds_types(name: str, values: pa.Array, meanings: Meanings) -> bool:
    """Whether these are types of events, and not, say, of tickets: single, return and group."""
    if not is_text(values) and not pa.types.is_integer(values.type):
        return False
    if simplified_name(name) in SURE_TYPE_NAMES.split():
        return True
    tally = pc.value_counts(values.drop_null().cast(pa.string())).to_pylist()
    counts = {entry["values"]: entry["counts"] for entry in tally if entry["values"]}
    if any(map(meanings.is_named, counts)):
        return True
    usual = {kind: count for kind, count in counts.items() if is_usual(kind)}
    if len(usual) == len(counts):
        return True
    liked = any(not each.ignored and each.action != DISLIKE for each in map(meanings.of, usual))
    return liked and (len(usual) > 1 or 2 * sum(usual.values()) > sum(counts.values()))
