"""Where the `kalman` learner keeps each number: in a row, in the shared rows and in a note."""

from driftrec.compute.lanes import LANES
from driftrec.models.head import BIAS
from driftrec.models.rating import corrector
from driftrec.models.rating.corrector import FINAL_ERROR
from driftrec.models.rating.layout import COLUMNS

PLANES = 3
"""Factors, their variances, and a user's centre."""

# The head of a row. A filtered weight is followed by its variance.
BIAS_VARIANCE = BIAS + 1
QUALITY_SLOPE, QUALITY_SLOPE_VARIANCE = range(3, 5)
POPULARITY_SLOPE, POPULARITY_SLOPE_VARIANCE = range(5, 7)
MOOD, MOOD_VARIANCE = range(7, 9)
USER_MEAN, USER_RECENT, USER_SPREAD, USER_ERROR, USER_QUALITY = range(9, 14)
ITEM_POPULARITY, ITEM_ERROR, ITEM_AUDIENCE = range(3, 6)
DRIFTS_MET = 14

# `prior[RATES]`.
OBSERVATION_NOISE, PROCESS_NOISE, REHEARSAL, DRIFT_NOISE = range(1, 5)

# Rows of `shared`, after the corrector's. A sum over the block stands in every lane of its row.
TREND, CENTRE, MEAN_SQUARE, AGE, IN_TREND, CENTRED = range(corrector.ROWS, corrector.ROWS + 6)
DRIFTS, EVENTS, SQUARES, FEATURES, ENERGY, GRADIENT, SHARED_ROWS = range(CENTRED + 1, CENTRED + 8)

# The features in a note. The first four also have a weight in `shared[TREND]`.
CONSTANT, POPULARITY, ITEM_NOVELTY, USER_NOVELTY = range(4)
ESTIMATE, UNCERTAINTY, QUALITY, TASTE, USER_MOOD = range(4, 9)
OVER_MEAN, OVER_RECENT, SPREAD, USER_MISS, ITEM_MISS, SEEN_QUALITY, AUDIENCE = range(9, LANES)
FILTER_ERROR = FINAL_ERROR + 1

# The names under which all these places are stored.
USER_COLUMNS = COLUMNS | {
    "quality_slope": QUALITY_SLOPE,
    "popularity_slope": POPULARITY_SLOPE,
    "mood": MOOD,
    "mean": USER_MEAN,
    "recent": USER_RECENT,
    "spread": USER_SPREAD,
    "error": USER_ERROR,
    "quality": USER_QUALITY,
    "drifts_met": DRIFTS_MET,
}
ITEM_COLUMNS = COLUMNS | {
    "popularity": ITEM_POPULARITY,
    "error": ITEM_ERROR,
    "audience": ITEM_AUDIENCE,
    "drifts_met": DRIFTS_MET,
}
SHARED_NAMES = corrector.ROW_NAMES | {
    "trend": TREND,
    "centre": CENTRE,
    "mean_square": MEAN_SQUARE,
    "age": AGE,
    "in_trend": IN_TREND,
    "centred": CENTRED,
    "drifts": DRIFTS,
    "events": EVENTS,
    "squares": SQUARES,
    "features": FEATURES,
    "energy": ENERGY,
    "gradient": GRADIENT,
}
FEATURE_NAMES = {
    "constant": CONSTANT,
    "popularity": POPULARITY,
    "item_novelty": ITEM_NOVELTY,
    "user_novelty": USER_NOVELTY,
    "estimate": ESTIMATE,
    "uncertainty": UNCERTAINTY,
    "quality": QUALITY,
    "taste": TASTE,
    "user_mood": USER_MOOD,
    "over_mean": OVER_MEAN,
    "over_recent": OVER_RECENT,
    "spread": SPREAD,
    "user_miss": USER_MISS,
    "item_miss": ITEM_MISS,
    "seen_quality": SEEN_QUALITY,
    "audience": AUDIENCE,
}
