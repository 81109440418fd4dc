"""Matrix factorisation by a diagonal extended Kalman filter.

Every weight has a variance beside it, so a new user moves fast and a well-known item slowly:

    S = noise + Σ v·g²        w += v·g·error / S        v -= (v·g)² / S

where g is the gradient of the estimate. A small shared network then corrects the estimate.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from driftrec.compute.jit import Array, kernel
from driftrec.compute.lanes import LANES, padded
from driftrec.models.head import BIAS, HEAD
from driftrec.models.rating import corrector
from driftrec.models.rating import kalman_layout as kalman
from driftrec.models.rating.factorisation import (
    EMBEDDING_SIZES,
    KIND,
    Factorisation,
    FactorisationSettings,
)
from driftrec.models.rating.kalman_formulas import (
    FORMULAS,
    conclude,
    end_block,
    observe,
    rehearse,
    tally,
)
from driftrec.models.rating.layout import ITEM_SCATTER, MATURE, NEW_ITEM, NEW_USER, RATES, Weights
from driftrec.models.rating.sweep import sweep
from driftrec.models.space import Range
from driftrec.tables.rows import Rows
from driftrec.tables.stored import stored

_LEAST_VARIANCE = np.float32(1e-12)
_USUAL_WIDTH = HEAD + kalman.PLANES * LANES


class KalmanSettings(FactorisationSettings):
    """The settings of the `kalman` learner."""

    SPACE = (
        EMBEDDING_SIZES,
        Range("factor_variance", 1e-3, 2.5, step=1.8),
        Range("observation_noise", 0.01, 30, step=1 / 2.5),
        Range("process_noise", 1e-5, 0.1, step=4, after_drift=False),
        Range("drift_noise", 0.003, 1, step=3, after_drift=True),
    )

    kind: Literal["kalman"] = Field("kalman", description=KIND)
    factor_variance: float = Field(
        0.07,
        gt=0,
        le=100,
        description="Variance of a new user's first factor: how fast they learn.",
    )
    observation_noise: float = Field(
        0.55, ge=1e-3, le=1e3, description="Noise in a rating, relative to the mean squared error."
    )
    process_noise: float = Field(
        1e-3,
        ge=0,
        le=0.4,
        description="Share of its first variance that a weight regains per event.",
    )
    drift_noise: float = Field(
        0.1, ge=0, le=1, description="The same, once, when the tuner is told of a drift."
    )


@kernel
def _sweep(
    weights: Weights,
    users_changed: Array,
    items_changed: Array,
    events: Array,
    first: int,
    notes: Array,
    predictions: Array,
    in_sequence: bool,
) -> None:
    formulas = (observe, rehearse, conclude, tally, end_block)
    width = weights.users.shape[1]
    if width == _USUAL_WIDTH:  # the usual width gets code of its own, without loops
        sweep(
            formulas,
            _USUAL_WIDTH,
            weights,
            users_changed,
            items_changed,
            events,
            first,
            notes,
            predictions,
            in_sequence,
        )
    else:
        sweep(
            formulas,
            width,
            weights,
            users_changed,
            items_changed,
            events,
            first,
            notes,
            predictions,
            in_sequence,
        )


class KalmanLearner(Factorisation[KalmanSettings]):
    """A matrix factorisation that learns by a diagonal extended Kalman filter."""

    users: Rows = stored("users", per="user", columns=kalman.USER_COLUMNS, resizable=True)
    items: Rows = stored("items", per="item", columns=kalman.ITEM_COLUMNS, resizable=True)
    shared: Rows = stored("shared", rows=kalman.SHARED_NAMES, columns=kalman.FEATURE_NAMES)

    PLANES = kalman.PLANES
    FORMULAS = FORMULAS
    _sweep = _sweep

    def notice_drift(self) -> None:
        self.shared.put(kalman.DRIFTS, self.shared.values[kalman.DRIFTS] + 1)

    def _combined(self, given: Array, own: Array) -> Array:
        """Each filtered weight is the product of the two posteriors, over their shared prior."""
        row = super()._combined(given, own)
        size = self.settings.embedding_size
        head = np.array([BIAS, kalman.QUALITY_SLOPE, kalman.POPULARITY_SLOPE])
        factors = HEAD + np.arange(size)
        means = np.concatenate([head, factors])
        variances = np.concatenate([head + 1, factors + padded(size)])
        one = 1 / np.maximum(given[variances], _LEAST_VARIANCE)
        other = 1 / np.maximum(own[variances], _LEAST_VARIANCE)
        # The tuner may have narrowed the prior since, and no evidence makes a weight less certain.
        shared = np.minimum(1 / self.prior[NEW_USER, variances], np.minimum(one, other))
        row[variances] = 1 / (one + other - shared)
        row[means] = (given[means] * one + own[means] * other) * row[variances]
        row[kalman.DRIFTS_MET] = max(given[kalman.DRIFTS_MET], own[kalman.DRIFTS_MET])
        return row

    def _first_shared(self, random: np.random.Generator) -> Array:
        shared = np.zeros((kalman.SHARED_ROWS, LANES), np.float32)
        shared[: corrector.ROWS] = corrector.start(random)
        shared[kalman.MEAN_SQUARE] = 1
        shared[kalman.IN_TREND, : kalman.ESTIMATE] = 1
        shared[kalman.CENTRED, kalman.POPULARITY] = 1
        return shared

    def _fill_prior(self, prior: Array) -> None:
        settings = self.settings
        size = self.settings.embedding_size
        new_user = prior[NEW_USER]
        new_item = prior[NEW_ITEM]
        new_user[kalman.BIAS_VARIANCE] = 0.1
        new_item[kalman.BIAS_VARIANCE] = 0.28
        new_user[kalman.QUALITY_SLOPE_VARIANCE] = 0.075
        new_user[kalman.POPULARITY_SLOPE_VARIANCE] = 0.018
        new_user[kalman.MOOD_VARIANCE] = 0.027
        # Variances fall with the index, so that the first factors take the strongest patterns.
        rank = np.arange(1, size + 1)
        variances = HEAD + padded(size) + np.arange(size)
        new_user[variances] = settings.factor_variance * rank**-0.18
        new_item[variances] = 5.5 * settings.factor_variance * rank**-0.4
        prior[ITEM_SCATTER, HEAD : HEAD + size] = (0.1 * settings.factor_variance) ** 0.5
        prior[RATES, kalman.OBSERVATION_NOISE] = settings.observation_noise
        prior[RATES, kalman.PROCESS_NOISE] = settings.process_noise
        prior[RATES, kalman.DRIFT_NOISE] = settings.drift_noise
        prior[RATES, kalman.REHEARSAL] = settings.rehearsal
        prior[RATES, MATURE] = 1024
