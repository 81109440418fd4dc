"""Finds from the ratings themselves whether they are opinions, and which ones are low."""

from dataclasses import dataclass

import numpy as np

from driftrec.compute.jit import Array
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Stateful, stored

RECENT = 8192

SCALE = np.dtype(
    [
        ("liked_from", np.float32),
        ("is_opinion", np.bool_),  # and not a count, such as of plays
        ("centre", np.float32),
        ("spread", np.float32),
    ],
    align=True,
)

_LOW_PART = 0.4
"""Of the scale: one or two stars of five, or under four points of ten."""
_MOST_LOW = 2 / 3
"""If a greater share of the values is low, they are counts."""
_ABSURD = 0.02
"""The share at each end that may lie far outside the scale."""
_LARGEST = 1e30


def _low_part_end(ordered: Array) -> float:
    """A scale starts at 1 or below, even while all ratings have been high."""
    start = min(ordered[0], 1)
    return start + _LOW_PART * (ordered[-1] - start)


def _are_counts(ordered: Array) -> bool:
    return len(ordered) > 0 and bool(np.mean(ordered < _low_part_end(ordered)) > _MOST_LOW)


def fit_scale(ratings: Array) -> tuple[float, bool, float, float]:
    """The fields of a `SCALE`."""
    if not len(ratings):
        return 0, False, 0, 1
    ordered = np.sort(ratings.clip(-_LARGEST, _LARGEST))
    trimmed = int(_ABSURD * len(ordered))
    usual = ordered[trimmed : len(ordered) - trimmed]
    low, high = usual[0], usual[-1]
    centre, spread = usual.mean(), usual.std() or 1
    if ordered[0] == 0 and ordered[-1] == 1 and np.isin(ordered, (0, 1)).all():
        return _LOW_PART, True, centre, spread  # a yes or no, however rare either is
    if low < 0:  # returns among quantities are low too, but do not make those opinions
        return 0, not _are_counts(usual[usual > 0]), centre, spread
    if low == high <= 1 or _are_counts(usual):
        return 0, False, centre, spread
    return _low_part_end(usual), True, centre, spread


def _next_fit(ratings: int) -> int:
    """After how many ratings the scale is next fitted: often at first, and then less so."""
    period = min(1 << max(ratings.bit_length() - 4, 0), RECENT)
    return ratings - ratings % period + period


@dataclass
class _Progress:
    ratings: int = 0
    fitted: tuple[float, bool, float, float] | None = None


class Opinions(Stateful):
    """The latest ratings, and the scale that they show."""

    _recent: Rows = stored("recent")
    _progress: _Progress = stored("progress")

    def __init__(self) -> None:
        self._recent = Rows(np.float64)
        self._progress = _Progress()

    def restored(self) -> None:
        if not self._progress.fitted and self._progress.ratings:
            self._refit()

    @property
    def ratings(self) -> int:
        return self._progress.ratings

    @property
    def scale(self) -> Array:
        return np.array([self._progress.fitted or fit_scale(np.empty(0))], SCALE)

    def follow(self, ratings: Array) -> Array:
        """The `SCALE` as it was before each event, and after the last. NaN is no rating."""
        progress = self._progress
        scales = self.scale.repeat(len(ratings) + 1)
        rated = np.flatnonzero(~np.isnan(ratings))
        while len(rated):
            due = _next_fit(progress.ratings)
            part, rated = np.split(rated, [due - progress.ratings])
            places = (progress.ratings + np.arange(len(part))) % RECENT
            progress.ratings += len(part)
            self._recent.grow(min(progress.ratings, RECENT))
            self._recent.put(places, ratings[part])
            if progress.ratings == due:
                self._refit()
                scales[part[-1] + 1 :] = self.scale
        return scales

    def _refit(self) -> None:
        liked_from, is_opinion, centre, spread = fit_scale(self._recent.used[: self.ratings])
        self._progress.fitted = float(liked_from), bool(is_opinion), float(centre), float(spread)
