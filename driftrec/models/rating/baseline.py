"""The yardstick: the mean rating plus a user bias and an item bias, on the unit scale."""

import numpy as np

from driftrec.compute.intrinsics import prefetch
from driftrec.compute.jit import Array, formula, kernel
from driftrec.models.rating.layout import clipped
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

_BIAS = np.dtype([("value", np.float32), ("count", np.float32)], align=True)
_LOOK_AHEAD = 16


@formula
def _learn_bias(biases: Array, row: np.uint32, error: np.float32, least_rate: float) -> None:
    bias = biases[row]
    bias.value += error * max(np.float32(1) / (bias.count + np.float32(8)), np.float32(least_rate))
    bias.count += np.float32(1)


@kernel
def _learn(
    mean: Array,
    users: Array,
    items: Array,
    users_changed: Array,
    items_changed: Array,
    events: Array,
    is_absurd: Array,
    predictions: Array,
) -> None:
    for index in range(len(events)):
        prefetch(users, events[min(index + _LOOK_AHEAD, len(events) - 1)].user)
        event = events[index]
        predictions[index] = 0
        if event.user != VOID:
            user, item = np.uint32(event.user), np.uint32(event.item)
            estimate = users[user].value + items[item].value + mean[0].value
            predictions[index] = clipped(estimate, event.low, event.high)
            if is_absurd[index]:
                event.target = predictions[index]
                continue
            error = event.target - estimate
            mean[0].value += np.float32(2e-4) * error
            _learn_bias(users, user, error, 0.02)
            _learn_bias(items, item, error, 0.005)
            users_changed[user] = items_changed[item] = True


class Baseline(Stateful):
    """A model of biases alone, with which the learner's error is compared."""

    users: Rows = stored("users", per="user")
    items: Rows = stored("items", per="item")
    _mean: Rows = stored("mean")

    def __init__(self) -> None:
        self.users = Rows(_BIAS)
        self.items = Rows(_BIAS)
        self._mean = Rows(_BIAS, size=1)

    def merge(self, visitor: int, account: int) -> None:
        """The account's bias becomes the mean of the two, weighted by their ratings."""
        both = self.users.take(np.array([visitor, account])).used
        if both["count"][0]:
            count = both["count"].sum()
            self.users.grow(account + 1)
            self.users.put(account, np.array((both["value"] @ both["count"] / count, count), _BIAS))

    def learn(self, events: Array, is_absurd: Array) -> Array:
        """Predict, then learn, each event in turn.

        An absurd rating is replaced by its prediction. So the learner predicts that event like any
        other, and hears nothing new from it.
        """
        predictions = np.empty(len(events), np.float32)
        users, items = self.users, self.items
        _learn(
            self._mean.values,
            users.values,
            items.values,
            users.changed,
            items.changed,
            events,
            is_absurd,
            predictions,
        )
        self._mean.changed[:] = True
        return predictions
