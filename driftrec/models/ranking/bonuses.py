"""Two fixed additions to the combiner's scores, for what the next event cannot teach it.

A newcomer's first ratings state a taste, and they expect to see it, although what they rate next
is mostly whatever is popular. And a stream's first runaway hit comes before trends have earned any
weight.
"""

import numpy as np

from driftrec.compute.jit import Array, formula
from driftrec.models.ranking.history import RATED
from driftrec.models.ranking.shortlist import TRENDS, Shortlist, Subject, squash
from driftrec.models.ranking.sources.content import IS_UNTRIED
from driftrec.models.ranking.sources.embedding import FOLLOWS_ANY, LIKE_EARLIER
from driftrec.models.ranking.sources.trends import FAST

f32 = np.float32

_TASTE = 1.5
_FEW_RATINGS = 5
"""The taste counts most at this many entries, and fades before and after."""
_UNTRIED = f32(0.5)
_RUNAWAY = f32(20)
_RUNAWAY_COUNT = 60
"""A fifth of the events that the fast trend spans."""


@formula
def _taste_weight(subject: Subject) -> f32:
    rated = 0
    for entry in subject.entries:
        rated += (entry.flags & RATED) != 0
    length = max(len(subject.entries), 1)
    return f32(_TASTE * rated / length * min(length / _FEW_RATINGS, _FEW_RATINGS / length) ** 2)


@formula
def fill(subject: Subject, made: Shortlist, bonuses: Array) -> None:
    """From the features as the sources give them."""
    taste = _taste_weight(subject)
    runaway = _RUNAWAY * f32(len(subject.entries) == 0)
    for index in range(made.size[0]):
        features = made.features[index]
        bonuses[index] = taste * (features[FOLLOWS_ANY] + f32(0.5) * features[LIKE_EARLIER])
        bonuses[index] += _UNTRIED * features[IS_UNTRIED]
        excess = features[TRENDS + FAST] - squash(4 * _RUNAWAY_COUNT)
        bonuses[index] += runaway * max(excess, f32(0))
