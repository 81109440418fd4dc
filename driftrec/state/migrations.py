"""From each released format to today's. No other code knows an older one.

A migration works on the flat form, part by part, so it also serves a replica that follows an older
trainer's deltas. To change what is stored: raise `VERSION`, add a class here, and record the new
schema as tests/formats/test_schema.py says.
"""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, ClassVar

import msgspec
import numpy as np

from driftrec.loop.tombstones import TOMBSTONE
from driftrec.state import ranker_from_1
from driftrec.state.kalman_from_1 import KalmanFrom1
from driftrec.store.format import VERSION
from driftrec.store.parts import Part, SomeRows, Value, bytes_of
from driftrec.tables.ids import one_way


class Migration:
    """One step, from a format to the next. Paths are given as patterns, such as `loop.*.tuner`.

    An instance sees the pieces of one chain, in order.
    """

    DROPPED: ClassVar[tuple[str, ...]] = ()
    ADDED: ClassVar[tuple[str, ...]] = ()
    """These start as they do in a new state, unless `convert` gives parts for them."""
    CHANGED: ClassVar[tuple[str, ...]] = ()
    """These are described differently now, and `convert` sees to it."""

    def convert(self, part: Part) -> Iterable[Part]:
        """The parts that take the place of this one. Those of dropped paths are then left out."""
        return [part]

    @staticmethod
    def settings(stored: dict[str, Any]) -> dict[str, Any]:
        return stored

    @staticmethod
    def erasures(stored: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """The tombstones in a manifest."""
        return stored


class _From1(Migration):
    """Format 1 recorded no schema, and had a ranker with one source."""

    DROPPED = ranker_from_1.DROPPED
    ADDED = (
        "history*",
        "loop.catalogue.attributes*",
        "loop.logins*",
        "loop.passed_over",
        "loop.prefix.comparison",
        "loop.duplicates.*",
        "loop.rating.start",
        "loop.*.multiplier",
        "loop.*.tuner.window.merges",
        "loop.rating.scale.absurd*",
        *ranker_from_1.ADDED,
    )
    CHANGED = (
        "loop.tombstones.ring",
        "offsets",  # its new fields have defaults
        "loop.*.member.*.settings",  # and so have these
        *ranker_from_1.CHANGED,
    )

    def __init__(self) -> None:
        self._ranker = ranker_from_1.RankerFrom1()
        self._kalman = KalmanFrom1()

    @staticmethod
    def settings(stored: dict[str, Any]) -> dict[str, Any]:
        """It does not say which values were given, so the old defaults become the new ones."""
        old_defaults = {"ranking.liked_from": None, "ranking.repeats": False}
        return stored | {name: "auto" for name, old in old_defaults.items() if stored[name] is old}

    @staticmethod
    def erasures(stored: list[tuple[int, int]]) -> list[tuple[int, int]]:
        ring = np.array(stored, TOMBSTONE)
        ring["digest"] = one_way(ring["digest"])
        return ring.tolist()

    def convert(self, part: Part) -> Iterable[Part]:
        if isinstance(part, SomeRows) and part.path == "loop.tombstones.ring":
            ring = np.frombuffer(part.data, TOMBSTONE).copy()
            ring["digest"] = one_way(ring["digest"])  # it held the ids' fingerprints
            part = msgspec.structs.replace(part, data=bytes_of(ring))
        yield from self._ranker.convert(self._kalman.convert(part))
        if isinstance(part, Value) and part.path == "loop.rating.scale.progress":
            # The rating task began with the stream. Until it has seen a rating, it may begin anew.
            number = 0 if msgspec.msgpack.decode(part.data)["seen"] else None
            yield Value("loop.rating.start", msgspec.msgpack.encode({"number": number}))


MIGRATIONS: dict[int, type[Migration]] = {1: _From1}


def matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in patterns)


class Migrator:
    """All the steps from one format to today's."""

    def __init__(self, version: int) -> None:
        self._steps = [MIGRATIONS[old]() for old in range(version, VERSION)]

    def parts(self, parts: list[Part]) -> list[Part]:
        for step in self._steps:
            converted = (new for old in parts for new in step.convert(old))
            parts = [part for part in converted if not matches(part.path, step.DROPPED)]
        return parts

    def is_added(self, path: str) -> bool:
        return any(matches(path, step.ADDED) for step in self._steps)

    def settings(self, stored: dict[str, Any]) -> dict[str, Any]:
        for step in self._steps:
            stored = step.settings(stored)
        return stored

    def erasures(self, stored: list[tuple[int, int]]) -> list[tuple[int, int]]:
        for step in self._steps:
            stored = step.erasures(stored)
        return stored
