"""A record of how one run went, for plots and benchmarks."""

from pathlib import Path

import msgspec

from driftrec.loop.prequential import Loop
from driftrec.loop.ranking import Hits
from driftrec.loop.scores import Errors
from driftrec.tuner.tuner import Decision


class Trace:
    """Follows `loop` from now on."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.blocks: dict[int, Errors] = {}
        """By the event number at which each ended."""
        self.hits: dict[int, Hits] = {}
        self.decisions: list[Decision] = []
        loop.on_block = self.blocks.__setitem__
        if loop.ranking:
            loop.ranking.on_hits = self.hits.__setitem__
        loop.on_decision = self.decisions.append

    def write_decisions(self, path: Path) -> None:
        path.write_bytes(msgspec.json.Encoder().encode_lines(self.decisions))
