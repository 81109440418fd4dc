"""A record of how one run went, for plots and benchmarks."""

from pathlib import Path

import msgspec
import numpy as np

from driftrec.events.batch import Batch, numbers
from driftrec.loop.prequential import Loop, Processed
from driftrec.loop.recall import Hits
from driftrec.loop.scores import Errors
from driftrec.models.events import NO_TIME
from driftrec.tuner.tuner import Decision

_TIMES_PER_BATCH = 64


class Trace:
    """Drives a loop, and keeps all the blocks and decisions of which it keeps only the latest."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.blocks: dict[int, Errors] = {}
        """By the event number at which each ended."""
        self.hits: dict[int, Hits] = {}
        self.decisions: list[Decision] = []
        self.times: dict[float, int] = {}
        """Some events' times in milliseconds, by about their numbers."""

    def process(self, batch: Batch) -> Processed:
        first = self.loop.counts.events
        processed = self.loop.process(batch)
        self._note_times(batch, first)
        self.blocks |= processed.news.errors
        self.hits |= processed.news.hits
        self.decisions += processed.news.decisions
        return processed

    def _note_times(self, batch: Batch, first: int) -> None:
        rows = np.arange(0, len(batch), max(len(batch) // _TIMES_PER_BATCH, 1))
        times = numbers(batch["timestamp"].take(rows), NO_TIME)
        event_numbers = first + rows * (self.loop.counts.events - first) / max(len(batch), 1)
        is_timed = times != NO_TIME
        self.times |= zip(event_numbers[is_timed].tolist(), times[is_timed].tolist(), strict=True)

    def write_decisions(self, path: Path) -> None:
        path.write_bytes(msgspec.json.Encoder().encode_lines(self.decisions))
