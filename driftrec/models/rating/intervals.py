"""90% intervals: a multiple of the user's recent error, which is steered to miss one in ten."""

import numpy as np

from driftrec.compute.jit import Array, kernel
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

f32 = np.float32

_MISSED = f32(0.1)
_FACTOR, _MEAN_ERROR = range(2)
_USER_RATE = f32(0.04)
_SHARED_RATE = f32(2e-3)
_LEAST = f32(1e-3)


@kernel
def _learn(
    shared: Array,
    users: Array,
    changed: Array,
    events: Array,
    is_unscored: Array,
    predictions: Array,
) -> None:
    factor, mean_error = shared
    for index in range(len(events)):
        event = events[index]
        if event.user != VOID and not is_unscored[index]:
            user = np.uint32(event.user)
            error = abs(event.target - predictions[index])
            usual = mean_error * (f32(1) + users[user])
            relative = min(error / mean_error, f32(8)) - f32(1)
            users[user] += _USER_RATE * (f32(0.8) * relative - users[user])
            factor += _SHARED_RATE * (f32(error > factor * usual) - _MISSED)
            mean_error += _SHARED_RATE * (max(error, _LEAST) - mean_error)
            factor = max(factor, _LEAST)
            changed[user] = True
    shared[_FACTOR] = factor
    shared[_MEAN_ERROR] = mean_error


class Intervals(Stateful):
    """An estimate of each user's 90% prediction interval."""

    users: Rows = stored("users", per="user")
    _shared: Array = stored("shared", columns={"factor": _FACTOR, "mean_error": _MEAN_ERROR})

    def __init__(self) -> None:
        self.users = Rows(np.float32)
        """By what share each user's errors exceed the mean."""
        self._shared = np.array([2.1, 0.8], np.float32)  # as for a standard normal error

    def learn(self, users: int, events: Array, is_unscored: Array, predictions: Array) -> None:
        self.users.grow(users)
        _learn(
            self._shared, self.users.values, self.users.changed, events, is_unscored, predictions
        )

    def half_widths(self, users: Array) -> Array:
        """On the unit scale."""
        return self._shared[_FACTOR] * self._shared[_MEAN_ERROR] * (1 + self.users.take(users).used)
