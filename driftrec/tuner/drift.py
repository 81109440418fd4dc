"""Notices when the error rises for good, with river's Page-Hinkley test."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from driftrec.tables.stored import Stateful, stored

# The test sees the logarithm of each block's RMSE, in units of its noise.
_TOLERANCE = 0.65
_THRESHOLD = 7.5

_LARGEST_JUMP = 4.0
"""No single block, however bad, is a drift."""
_USUAL_JUMP = 2.0
_LEAST_NOISE = 0.015
_SETTLING = 2
_WARM_UP = 8
_MEMORY = 64
"""The test starts again from this many blocks, so that it compares with the recent past."""


@dataclass
class _Progress:
    levels: list[float] = field(default_factory=list)
    unit: float = 1.0
    variance: float = 0.0
    blocks: int = 0


class DriftDetector(Stateful):
    """A Page-Hinkley test on each block's error, which notices a lasting rise."""

    _progress: _Progress = stored("progress")

    def __init__(self) -> None:
        self._progress = _Progress()
        self._test: Any = None

    def restored(self) -> None:
        self._test = None

    def update(self, rmse: float) -> bool:
        """Take the next block's RMSE, on any scale. Returns whether it drifted."""
        progress = self._progress
        levels = progress.levels
        level = math.log(max(rmse, 1e-300))
        if len(levels) > _SETTLING:
            self._measure_noise(level - levels[-1])
        if len(levels) < _WARM_UP:
            levels.append(level)
            return False
        if len(levels) in (_WARM_UP, 2 * _WARM_UP, 4 * _WARM_UP, _MEMORY, 2 * _MEMORY):
            del levels[:-_MEMORY]
            progress.unit = self._noise
            self._test = None
            # The high errors of a learning curve would hide a drift that follows it.
            usual = statistics.median(levels[-_WARM_UP:]) + _USUAL_JUMP * progress.unit
            levels[:] = [min(earlier, usual) for earlier in levels]
        if self._test is None:
            self._test = self._replayed_test()
        ceiling = statistics.median(levels[-_WARM_UP:]) + _LARGEST_JUMP * progress.unit
        levels.append(min(level, ceiling))
        self._test.update(levels[-1] / progress.unit)
        if drifted := self._test.drift_detected:
            levels.clear()
        return drifted

    @property
    def _noise(self) -> float:
        return max(math.sqrt(self._progress.variance), _LEAST_NOISE)

    def _measure_noise(self, change: float) -> None:
        progress = self._progress
        progress.blocks += 1
        if progress.blocks > _WARM_UP:
            change = min(abs(change), _LARGEST_JUMP * self._noise)
        progress.variance += (change**2 / 2 - progress.variance) / min(progress.blocks, 128)

    def _replayed_test(self) -> Any:
        from river.drift import PageHinkley  # slow to import

        levels = self._progress.levels
        test = PageHinkley(
            min_instances=len(levels) + 1,
            delta=_TOLERANCE,
            threshold=_THRESHOLD,
            alpha=1,
            mode="up",
        )
        for level in levels:
            test.update(level / self._progress.unit)
        return test
