"""A record of how one run went, for plots and benchmarks."""

from pathlib import Path

import msgspec

from driftrec.events.batch import Batch
from driftrec.loop.prequential import Loop, Processed
from driftrec.loop.ranking import Hits
from driftrec.loop.scores import Errors
from driftrec.tuner.tuner import Decision


class Trace:
    """Drives a loop, and keeps all the blocks and decisions of which it keeps only the latest."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.blocks: dict[int, Errors] = {}
        """By the event number at which each ended."""
        self.hits: dict[int, Hits] = {}
        self.decisions: list[Decision] = []

    def process(self, batch: Batch) -> Processed:
        processed = self.loop.process(batch)
        self.blocks |= processed.news.errors
        self.hits |= processed.news.hits
        self.decisions += processed.news.decisions
        return processed

    def write_decisions(self, path: Path) -> None:
        path.write_bytes(msgspec.json.Encoder().encode_lines(self.decisions))
