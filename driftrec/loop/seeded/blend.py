"""The weight of the network beside the compiled learner, chosen by prequential loss."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.loop.blocks import Blocks
from driftrec.tables.stored import Stateful, stored

WEIGHTS = np.linspace(0, 1, 21)
"""Every event is scored under each of these. The ends are the two members alone."""
_BLOCK = 256
_DECIDING_BLOCKS = 32


class Blend(Stateful):
    """The choice of the network's weight beside the compiled learner.

    It is whichever weight would have done best on the last 8,192 scored events.
    """

    _blocks: Blocks = stored("blocks")

    def __init__(self) -> None:
        self._blocks = Blocks(1 + len(WEIGHTS), _BLOCK)

    @property
    def choice(self) -> int:
        """An index into `WEIGHTS`. Of equals it takes the lowest, so 0 at first."""
        return int(self._blocks.latest(_DECIDING_BLOCKS)[:, 2:].sum(0).argmin())

    @property
    def mean_losses(self) -> Array | None:
        """Under each weight, over the events that decide."""
        _, count, *losses = self._blocks.latest(_DECIDING_BLOCKS).sum(0)
        return np.array(losses) / count if count else None

    def choose(self, numbers: Array, losses: Array) -> Array:
        """The `choice` from before each of these events, given a row of losses for each."""
        choices = np.full(len(numbers), self.choice)
        for end, _ in self._blocks.add(numbers, losses):
            choices[numbers.searchsorted(end) :] = self.choice
        return choices

    def gain_since(self, number: int) -> float:
        """The share of the compiled learner's loss that the best weight would have saved."""
        blocks = self._blocks.latest()
        losses = blocks[blocks[:, 0] > number, 2:].sum(0)
        return float(1 - losses.min() / losses[0]) if losses[0] else 0
