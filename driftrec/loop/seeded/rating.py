"""The network's part in predicting ratings."""

import numpy as np

from driftrec.compute.jit import Array
from driftrec.loop.seeded.blend import WEIGHTS
from driftrec.loop.seeded.member import Member
from driftrec.models.neural.online.learner import NeuralRater
from driftrec.models.rating.scale import Fit
from driftrec.tables.rows import VOID

_TARGET_LIMIT = 16


class RatingMember(Member):
    """The member that blends the network's ratings with the compiled learner's.

    The network keeps the search's scale. All that this takes and gives is on the stream's.
    """

    TASK = "rating"
    LEARNER = NeuralRater

    def learn(
        self,
        users: Array,
        items: Array,
        events: Array,
        fits: list[tuple[slice, Fit]],
        compiled: Array,
        first: int,
    ) -> Array:
        """The blend of its predictions for `events` with the `compiled` learner's."""
        centres, spreads = np.empty((2, len(events)))
        for part, fit in fits:
            centres[part] = fit.centre
            spreads[part] = fit.spread or 1
        targets = (centres + spreads * events["target"] - self._origin.centre) / self._origin.spread
        own = self.learner.events(
            events["user"], items, targets.clip(-_TARGET_LIMIT, _TARGET_LIMIT)
        )
        self.recent.follow(own)
        scores = self._on_unit_scale(self.tuner.learn(own, users, items, first), centres, spreads)
        rated = np.flatnonzero(events["user"] != VOID)
        changes = (scores.clip(events["low"], events["high"]) - compiled)[rated]
        errors = (events["target"] - compiled)[rated, None] - changes[:, None] * WEIGHTS
        blended = compiled.copy()
        blended[rated] += changes * WEIGHTS[self.blend.choose(first + rated, np.square(errors))]
        self.review(first + len(events))
        return blended

    def predict(self, users: Array, items: Array, fit: Fit, compiled: Array) -> Array:
        """The blend for each pair of rows, as it would be for the next event."""
        if not (weight := self.weight) or not fit.spread:
            return compiled
        scores = self._on_unit_scale(self.learner.predict(users, items), fit.centre, fit.spread)
        ends = (np.array([fit.low, fit.high]) - fit.centre) / fit.spread
        return (1 - weight) * compiled.clip(*ends) + weight * scores.clip(*ends)

    def _on_unit_scale(self, scores: Array, centre: Array | float, spread: Array | float) -> Array:
        ratings = self._origin.centre + self._origin.spread * scores.astype(np.float64)
        return np.nan_to_num((ratings - centre) / spread)
