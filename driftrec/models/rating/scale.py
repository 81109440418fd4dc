"""Brings ratings of any scale to unit scale, by what earlier ratings have shown.

The scale is fitted to the latest ratings, leaving out absurd ones. Once it has seen enough
it stays put, so that weights keep their meaning, until the ratings have clearly moved away.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.rating.limits import Limits, fit_limits
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

_RECENT = 8192
_LONGEST_PERIOD = 1024
_CHECK = 4 * _RECENT
"""While ratings stay inside the known range, the fit is checked only this often."""
_ISOLATED = 3
"""A value well outside the rest, but not absurd, shapes the fit once it comes more often."""
_LONGEST_RUN = 64
"""After this many absurd ratings in a row by one user, only one in this many is evidence."""
_MISFIT = 2.0
_TARGET_LIMIT = 16.0


class Fit(NamedTuple):
    """A rating scale as fitted to the latest ratings.

    A rating is `centre + spread * target`. A spread of 0 means that all were the same.
    """

    centre: float = 0.0
    spread: float = 0.0
    low: float = 0.0
    high: float = 0.0


@dataclass
class _Progress:
    fit: Fit = field(default_factory=Fit)
    seen: int = 0
    surprised: bool = False


@dataclass
class _Absurd:
    limits: Limits | None = None
    count: int = 0


_RUN = np.dtype([("user", np.int64), ("length", np.int64)], align=True)


def _fit(ordered: Array) -> Fit:
    trimmed = min(_ISOLATED, len(ordered) // 4)
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    reach = high - low
    credible = ordered[
        ordered.searchsorted(low - reach) : ordered.searchsorted(high + reach, "right")
    ]
    low, high = float(credible[0]), float(credible[-1])
    if low == high:
        return Fit(low, 0.0, low, high)
    centre = float(credible.mean())
    return Fit(centre, math.sqrt(np.square(credible - centre).mean()), low, high)


@formula
def _is_evidence(run: Any, user: int) -> bool:
    """Whether this user's absurd rating counts towards a change of scale."""
    run.length = run.length + 1 if run.user == user else 1
    run.user = user
    return run.length <= _LONGEST_RUN or run.length % _LONGEST_RUN == 0


@kernel
def _standardise(
    users: Array,
    items: Array,
    ratings: Array,
    events: Array,
    is_absurd: Array,
    fit: Fit,
    limits: Limits,
    run: Array,
    recent: Array,
    seen: int,
    surprised: bool,
) -> tuple[int, int, bool]:
    """Fill in targets up to the next refit. Returns how far it got, `seen` and `surprised`."""
    per_spread = 1 / fit.spread if fit.spread > 0 else 0.0
    low, high = (fit.low - fit.centre) * per_spread, (fit.high - fit.centre) * per_spread
    floor, ceiling = max(2 * low - high, -_TARGET_LIMIT), min(2 * high - low, _TARGET_LIMIT)
    period = 1
    while period < _LONGEST_PERIOD and 8 * period <= seen:
        period *= 2
    for index in range(len(ratings)):
        rating = ratings[index]
        event = events[index]
        event.user, event.item = users[index], items[index]
        event.past_user = VOID
        event.past_item = VOID
        event.past_target = 0
        event.low, event.high = max(low, floor), min(high, ceiling)
        is_absurd[index] = rating < limits.low or rating > limits.high
        if math.isnan(rating):
            event.user = VOID
            event.target = 0
            continue
        if per_spread == 0:
            event.user = VOID
        event.target = min(max((rating - fit.centre) * per_spread, floor), ceiling)
        if is_absurd[index] and not _is_evidence(run[0], users[index]):
            continue
        surprised |= rating < fit.low or rating > fit.high
        recent[seen & (_RECENT - 1)] = rating
        seen += 1
        if seen & (period - 1) == 0 and (surprised or seen <= _RECENT or seen % _CHECK == 0):
            return index + 1, seen, surprised
    return len(ratings) + 1, seen, surprised


class RatingScale(Stateful):
    """The map from the stream's ratings to the unit scale, refitted as they arrive."""

    _recent: Rows = stored("recent")
    _progress: _Progress = stored("progress")
    _absurd: _Absurd = stored("absurd")
    _run: Array = stored("absurd_run")

    def __init__(self, given: tuple[float, ...] = ()) -> None:
        """The `given` values are never absurd."""
        self._given = given
        self._absurd = _Absurd()
        self._run = np.array([(VOID, 0)], _RUN)
        self._recent = Rows(np.float64, size=_RECENT)
        self._progress = _Progress()

    @property
    def fit(self) -> Fit:
        return self._progress.fit

    @property
    def absurd_count(self) -> int:
        return self._absurd.count

    def standardise(
        self, users: Array, items: Array, ratings: Array, events: Array
    ) -> tuple[list[tuple[slice, Fit]], Array]:
        """Fill in `events`. Returns the fit for each stretch of them, and which are absurd.

        An event becomes void if its rating is NaN, or if all ratings so far were the same.
        """
        progress = self._progress
        if progress.seen and not self._absurd.limits:  # a migrated state has none
            self._refit_limits()
        is_absurd = np.empty(len(ratings), np.bool_)
        stretches = []
        start = 0
        first = progress.seen
        while start < len(ratings):
            length, progress.seen, progress.surprised = _standardise(
                users[start:],
                items[start:],
                ratings[start:],
                events[start:],
                is_absurd[start:],
                progress.fit,
                self._absurd.limits or Limits(),
                self._run,
                self._recent.values,
                progress.seen,
                progress.surprised,
            )
            stretches.append((slice(start, start + length), progress.fit))
            start += length
            if start <= len(ratings):
                self._refit()
        self._recent.mark_ring(first, progress.seen)
        self._absurd.count += int(np.count_nonzero(is_absurd))
        return stretches, is_absurd

    def forget(self, users: Array, items: Array) -> None:
        self._run[np.isin(self._run["user"], users)] = VOID, 0

    def _refit_limits(self) -> Array:
        """Returns the recent ratings that lie within them, in ascending order."""
        ordered = np.sort(self._recent.values[: self._progress.seen])
        low, high = self._absurd.limits = fit_limits(ordered, self._given)
        return ordered[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]

    def _refit(self) -> None:
        progress = self._progress
        old, new = progress.fit, _fit(self._refit_limits())
        # One user's long run of equal ratings says nothing about the scale.
        moved = new.spread > 0 and not (
            old.spread / _MISFIT < new.spread < old.spread * _MISFIT
            and abs(new.centre - old.centre) < old.spread
        )
        if moved or progress.seen <= _RECENT or old.spread == 0:
            progress.fit = new
        else:
            progress.fit = old._replace(low=min(old.low, new.low), high=max(old.high, new.high))
            # What has been on this scale stays on it, however narrow the latest ratings are.
            low, high = self._absurd.limits or Limits()
            self._absurd.limits = Limits(min(low, old.low), max(high, old.high))
        progress.surprised = False
