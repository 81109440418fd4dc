"""A seeded stream of rating events with drifts at known places."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain, pairwise, takewhile

import numba
import numpy as np
from numpy.typing import NDArray

from driftrec.events.batch import Batch, make_batch
from driftrec.generator.draws import draw
from driftrec.generator.graph import FeatureGraph
from driftrec.generator.ids import IdTexts
from driftrec.generator.ratings import RatingRule, rate
from driftrec.generator.settings import GeneratorSettings

BATCH_EVENTS = 64_000
START_TIME = datetime(2021, 1, 1, tzinfo=UTC)
START_MILLISECONDS = int(START_TIME.timestamp()) * 1000

_NEVER = 2**63 - 1


class SyntheticStream:
    """Batches of ratings. Every pass gives the same events, and no batch spans a drift.

    >>> stream = SyntheticStream(GeneratorSettings(chunk_size=100, chunks=5, drift_every=2))
    >>> [len(batch) for batch in stream], stream.drifts(stream.total)
    ([200, 200, 100], [200, 400])
    """

    def __init__(self, settings: GeneratorSettings, random_seed: int = 0) -> None:
        self.settings = settings
        self.random_seed = random_seed
        self.total = None if settings.chunks is None else settings.chunks * settings.chunk_size
        self._end = self.total or _NEVER
        self._drift_events = _drift_events(settings, self._end)

    def drifts(self, until_event: int) -> list[int]:
        """The number, from 0, of the first event after each drift, below `until_event`."""
        return list(takewhile(lambda event: event < until_event, self._drift_events))

    def __iter__(self) -> Iterator[Batch]:
        return self.from_event(0)

    def from_event(self, skipped: int) -> Iterator[Batch]:
        """The stream without its first events, which are not computed."""
        settings = self.settings
        key, _ = self._randomness()
        user_ids = IdTexts("u", settings.users)
        item_ids = IdTexts("i", settings.items)
        for period, graph in self.periods(skipped):
            rule = RatingRule.from_graph(graph, settings)
            for first in period[::BATCH_EVENTS]:
                events = range(first, min(first + BATCH_EVENTS, period.stop))
                draws = draw(key, events, settings.users, settings.items)
                yield make_batch(
                    user_ids.take(draws.users),
                    item_ids.take(draws.items),
                    rate(rule, draws),
                    _timestamps(first, len(events), 1000 / settings.events_per_second),
                )

    def periods(self, skipped: int = 0) -> Iterator[tuple[range, FeatureGraph]]:
        """The events between each two drifts, and the graph, which the next drift changes."""
        _, random = self._randomness()
        graph = FeatureGraph(self.settings, random)
        for start, stop in pairwise(chain([0], self._drift_events, [self._end])):
            if start:
                graph.drift()
            if stop > skipped:
                yield range(max(start, skipped), stop), graph

    def _randomness(self) -> tuple[np.uint64, np.random.Generator]:
        """The key of the events' draws, and the generator for the graph."""
        random = np.random.default_rng(self.random_seed)
        return random.integers(2**64, dtype=np.uint64), random


@numba.njit(cache=True, nogil=True)
def _timestamps(first_event: int, size: int, milliseconds_apart: float) -> NDArray[np.int64]:
    timestamps = np.empty(size, np.int64)
    for row in range(size):
        timestamps[row] = START_MILLISECONDS + int((first_event + row) * milliseconds_apart)
    return timestamps


def _drift_events(settings: GeneratorSettings, end: int) -> range:
    """The events before which the graph changes."""
    period = settings.drift_every * settings.chunk_size
    if not period or not (settings.features_added or settings.features_removed):
        return range(0)
    drifts = range(period, end, period)
    if settings.features_added:
        return drifts
    # Elimination alone has nothing left to change once one feature remains.
    return drifts[: math.ceil((settings.features - 1) / settings.features_removed)]
