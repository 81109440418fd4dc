"""Rules that are too dear for every item, and are applied only as far down a list as it needs."""

from collections import Counter
from collections.abc import Callable, Hashable

import numpy as np

from driftrec.compute.jit import Array
from driftrec.queries.by_ranker import continued
from driftrec.queries.pools import Pool, Pools
from driftrec.queries.scorers import Ordering, Request

_GROWTH = 8
_LONGEST_STEP = 4096
_EVERYTHING = 2**31
_CAPPED_STEPS = 48, 512, _LONGEST_STEP
"""They do not depend on the list's length, so that its pages agree."""


def kept_of(ordering: Ordering, keeps: Callable[[Array], Array], n: int) -> tuple[Array, Array]:
    """The best `n` of the rows for which `keeps` holds."""
    length = _GROWTH * n
    while True:
        rows, scores = ordering(length)
        kept = np.flatnonzero(keeps(rows))[:n]
        if len(kept) == n or len(rows) < length:
            return rows[kept], scores[kept]
        length = _GROWTH * length if length < _LONGEST_STEP else _EVERYTHING


class Caps:
    """Counts one list's items by the values that `max_per` names."""

    def __init__(self, pools: Pools, most: dict[str, int]) -> None:
        self._pools = pools
        self._most = most
        self._counts: dict[str, Counter[Hashable]] = {name: Counter() for name in most}

    def admit(self, links: Array, n: int) -> list[int]:
        """Count up to `n` of these items that find room, in turn. Returns their indices."""
        groups = {name: self._pools.filters.groups(name, links) for name in self._most}
        admitted: list[int] = []
        for index in range(len(links)):
            if len(admitted) == n:
                break
            if all(self._has_room(name, values[index]) for name, values in groups.items()):
                admitted.append(index)
                for name, values in groups.items():
                    self._counts[name].update(values[index])
        return admitted

    def best(
        self,
        order: Callable[[Request], Ordering],
        request: Request,
        n: int,
    ) -> tuple[Array, Array]:
        """Far down, the values that are full become a filter, so no catalogue is read in Python."""
        found = np.empty(0, np.int32)
        found_scores = np.empty(0, np.float32)
        while True:
            ordering = order(request)
            admitted: list[int] = []
            read = 0
            for length in _CAPPED_STEPS:
                rows, scores = ordering(length)
                missing = n - len(found) - len(admitted)
                links = self._pools.links_of(rows[read:])
                admitted += [read + each for each in self.admit(links, missing)]
                read = len(rows)
                if is_done := len(found) + len(admitted) == n or len(rows) < length:
                    break
            found = np.concatenate([found, rows[admitted]])
            found_scores = continued(found_scores, scores[admitted])
            if is_done:
                return found, found_scores
            request = self._without_full(request, rows)

    def _has_room(self, name: str, values: tuple[Hashable, ...]) -> bool:
        return all(self._counts[name][value] < self._most[name] for value in values)

    def _without_full(self, request: Request, read: Array) -> Request:
        pool = Pool(request.passing, request.pool)
        for name, counts in self._counts.items():
            if full := [value for value, count in counts.items() if count == self._most[name]]:
                pool = self._pools.narrowed(pool, ~self._pools.having(name, full))
        excluded = np.concatenate([request.excluded, read])
        return request._replace(excluded=excluded, passing=pool.passing, pool=pool.rows)
