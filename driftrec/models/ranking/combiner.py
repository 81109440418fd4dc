"""A small network that orders a shortlist, learned online from which item was chosen.

The direct weights start at the sources' priors and the output at zero, so the first lists are
sensible. A list is kept as the chosen item and a weighted sample of the others, and is learned
again a few times. Lists are ordered by a moving average of the weights.
"""

import math
from typing import Any

import numpy as np

from driftrec.compute.draws import uniform
from driftrec.compute.jit import Array, formula, routine
from driftrec.compute.lanes import LANES, all_lanes, load, store
from driftrec.models.ranking.network import (
    AVERAGE,
    DIRECT,
    HIDDEN,
    OUTPUT,
    ROWS,
    SIZE,
    SQUARES,
    WEIGHTS,
    Network,
    forward,
    learn_list,
    softmax,
)
from driftrec.models.ranking.shortlist import FEATURES, USER_FEATURES, Shortlist
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

f32 = np.float32

_SAMPLED = 32
_KEPT_LISTS = 1024
_MOST_FROM_ONE_USER = 64
"""Of the kept lists. It bounds one user's say."""
_REPLAYS = 3
_CHOSEN_OFFSET = f32(1)
"""It makes the loss care less for the first place, and more for getting into the list."""
_LEAST_AVERAGING = 4e-4

_LIST = np.dtype(
    [
        ("user", np.int32),
        ("size", np.int32),  # 0 once the user is forgotten
        ("user_features", f32, USER_FEATURES),
        ("offsets", f32, _SAMPLED),  # minus the logarithm of each item's chance to be in the sample
        ("features", f32, (_SAMPLED, FEATURES)),  # the chosen item's first
    ],
    align=True,
)


_LISTS, _STEPS = range(2)


@routine
def score(network: Network, shortlist: Shortlist) -> None:
    """It centres the features first, which makes learning faster."""
    lanes = all_lanes()
    scores = shortlist.scores[: shortlist.size[0]]
    for features in shortlist.features[: len(scores)]:
        for column in range(0, FEATURES, LANES):
            store(
                features,
                column,
                load(lanes, features, column) - load(lanes, network.centre, column),
            )
    weights = network.layers[AVERAGE]
    forward(weights, shortlist.user_features, shortlist.features, network.hidden, scores)


@formula
def _wipe(kept: Any) -> None:
    kept.size = 0
    kept.user_features[:] = 0
    kept.features[:] = 0


@formula
def _keep_item(kept: Any, features: Array, offset: f32) -> None:
    lanes = all_lanes()
    for column in range(0, FEATURES, LANES):
        store(kept.features[kept.size], column, load(lanes, features, column))
    kept.offsets[kept.size] = offset
    kept.size += 1


@formula
def _keep_list(network: Network, shortlist: Shortlist, chosen: int, kept: Any, draw: float) -> None:
    """Systematic sampling, half by the items' chances and half evenly."""
    chances = network.errors[: shortlist.size[0]]
    for index in range(len(chances)):
        chances[index] = f32(-1e30) if index == chosen else shortlist.scores[index]
    softmax(chances)
    _wipe(kept)
    for column in range(USER_FEATURES):
        kept.user_features[column] = shortlist.user_features[column]
    _keep_item(kept, shortlist.features[chosen], _CHOSEN_OFFSET)
    for index in range(len(chances)):
        share = f32(0.7) * chances[index] + f32(0.3) / len(chances)
        chance = min(f32(_SAMPLED - 1) * share, f32(1)) if len(chances) > _SAMPLED else f32(1)
        if index != chosen and kept.size < _SAMPLED:
            draw += float(chance)
            if draw >= 1:
                draw -= 1
                _keep_item(kept, shortlist.features[index], f32(-math.log(chance)))


@formula
def _follow_averages(network: Network, shortlist: Shortlist) -> None:
    """Both move fast at first, and then ever more slowly."""
    lanes = all_lanes()
    network.counters[_STEPS] += 1
    steps = network.counters[_STEPS]
    share = f32(max(6 / (steps + 100), _LEAST_AVERAGING))
    for at in range(0, SIZE, LANES):
        average = load(lanes, network.layers[AVERAGE], at)
        change = load(lanes, network.layers[WEIGHTS], at) - average
        store(network.layers[AVERAGE], at, average + change * share)
    share = f32(max(2 / (steps + 1), _LEAST_AVERAGING / 4) / shortlist.size[0])
    for column in range(0, FEATURES, LANES):
        sums = lanes
        for features in shortlist.features[: shortlist.size[0]]:
            sums += load(lanes, features, column)
        store(network.centre, column, load(lanes, network.centre, column) + sums * share)


@routine
def learn(network: Network, shortlist: Shortlist, chosen: int, user: int) -> None:
    """From a scored shortlist, of which `user` chose the item at that index."""
    counters = network.counters
    owners = network.owners[: counters[_LISTS]]
    owned = 0
    for owner in owners:
        owned += owner == user
    place = counters[_LISTS] % _KEPT_LISTS
    draws = counters[_LISTS] * (1 + _REPLAYS)
    counters[_LISTS] += 1
    kept = network.lists[place]
    network.lists_changed[place] = True
    if owned >= _MOST_FROM_ONE_USER:  # the ring moves on all the same, so their turn comes again
        network.owners[place] = kept.user = VOID
        _wipe(kept)
        return
    network.owners[place] = kept.user = user
    _keep_list(network, shortlist, chosen, kept, uniform(network.key, draws))
    held = min(counters[_LISTS], _KEPT_LISTS)
    for replay in range(_REPLAYS, -1, -1):
        drawn = int(uniform(network.key, draws + replay) * held) if replay else place
        if network.lists[drawn].size > 1:
            learn_list(network, network.lists[drawn])
    _follow_averages(network, shortlist)


class Combiner(Stateful):
    """The network's weights, and the latest lists that it has learned from."""

    _layers: Rows = stored(
        "layers", rows={"weights": WEIGHTS, "average": AVERAGE, "squares": SQUARES}
    )
    centre: Array = stored("centre")
    _lists: Rows = stored("lists")
    _counters: Array = stored("counters", columns={"lists": _LISTS, "steps": _STEPS})

    def __init__(self, prior: dict[int, float], key: int, most_items: int) -> None:
        weights = np.zeros((ROWS, HIDDEN), f32)
        weights[:OUTPUT] = np.random.default_rng(key).normal(0, 0.15, (OUTPUT, HIDDEN))
        weights[DIRECT:].flat[list(prior)] = list(prior.values())
        self.centre = np.zeros(FEATURES, f32)
        self._layers = Rows(f32, SIZE, size=3)
        self._layers.values[[WEIGHTS, AVERAGE]] = weights.ravel()
        self._lists = Rows(_LIST)
        self._counters = np.zeros(2, np.int64)
        self._owners = np.zeros(_KEPT_LISTS, np.int32)
        self._key = key
        self._scratch = (
            Rows(f32, SIZE, size=1).values[0],
            Rows(f32, HIDDEN, size=most_items + 1).values,
            np.zeros(most_items, f32),
        )

    def restored(self) -> None:
        self._owners[: self._lists.size] = self._lists.used["user"]

    def view(self) -> Network:
        lists = self._lists
        return Network(
            self._layers.values,
            self.centre,
            lists.values,
            lists.changed,
            self._owners,
            self._counters,
            *self._scratch,
            self._key,
        )

    def make_room(self) -> None:
        self._lists.reserve(_KEPT_LISTS)

    def settle(self, has_learned: bool) -> None:
        self._lists.size = min(int(self._counters[_LISTS]), _KEPT_LISTS)
        self._layers.changed[:] |= has_learned

    def notice_drift(self) -> None:
        """Take larger steps again, and let the average catch up."""
        self._layers.put(SQUARES, self._layers.values[SQUARES] / 4)
        self._counters[_STEPS] //= 4

    def forget(self, users: Array, items: Array) -> None:
        blank = np.zeros(1, _LIST)
        blank["user"] = VOID
        self._lists.put(np.flatnonzero(np.isin(self._owners[: self._lists.size], users)), blank)
        self.restored()
