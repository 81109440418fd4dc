"""A small network that orders a shortlist, learned online from which item was chosen.

    score = direct·x + output·relu(input x + user u)

x are an item's features and u the user's. The direct weights start at the sources' priors and the
output at zero, so the first lists are sensible. The loss is a softmax over the shortlist. A list is
kept as the chosen item and a weighted sample of the others, and is learned again a few times.
Lists are ordered by a moving average of the weights.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from driftrec.compute.draws import uniform
from driftrec.compute.jit import Array, formula, routine
from driftrec.compute.lanes import LANES, Lanes, all_lanes, if_positive, load, root, store, total
from driftrec.models.ranking.shortlist import FEATURES, USER_FEATURES, Shortlist
from driftrec.tables.rows import VOID, Rows
from driftrec.tables.stored import Stateful, stored

f32 = np.float32

_HIDDEN = 4 * LANES
# Rows of a layer, each with a number for every hidden unit. The direct weights fill whole rows.
_USER = FEATURES
_OUTPUT = _USER + USER_FEATURES
_DIRECT = _OUTPUT + 1
_ROWS = _DIRECT + -(-FEATURES // _HIDDEN)
_SIZE = _ROWS * _HIDDEN
_WEIGHTS, _AVERAGE, _SQUARES = range(3)

_SAMPLED = 32
_KEPT_LISTS = 1024
_MOST_FROM_ONE_USER = 64
"""Of the kept lists. It bounds one user's say."""
_REPLAYS = 3
_RATE = f32(0.1)
_SQUARES_KEPT = f32(1 - 3e-4)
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


class Network(NamedTuple):
    """`Combiner`, for kernels."""

    layers: Array
    centre: Array
    """The usual value of each feature."""
    lists: Array
    lists_changed: Array
    owners: Array
    counters: Array
    gradient: Array
    hidden: Array
    errors: Array
    key: int


_LISTS, _STEPS = range(2)


@formula
def _weigh_inputs(lanes: Lanes, rows: Array, inputs: Array, sums: Array) -> None:
    """Add to the sums of all hidden units, which stay in four registers meanwhile."""
    first = load(lanes, sums, 0)
    second = load(lanes, sums, LANES)
    third = load(lanes, sums, 2 * LANES)
    fourth = load(lanes, sums, 3 * LANES)
    for row in range(np.uint32(len(inputs))):
        at = row * _HIDDEN
        first += load(lanes, rows, at) * inputs[row]
        second += load(lanes, rows, at + LANES) * inputs[row]
        third += load(lanes, rows, at + 2 * LANES) * inputs[row]
        fourth += load(lanes, rows, at + 3 * LANES) * inputs[row]
    store(sums, 0, first)
    store(sums, LANES, second)
    store(sums, 2 * LANES, third)
    store(sums, 3 * LANES, fourth)


@routine
def _forward(weights: Array, user: Array, features: Array, hidden: Array, scores: Array) -> None:
    """The last row of `hidden` takes the user's part, which all the items share."""
    lanes = all_lanes()
    shared = hidden[len(hidden) - 1]
    for unit in range(0, _HIDDEN, LANES):
        store(shared, unit, lanes)
    _weigh_inputs(lanes, weights[_USER * _HIDDEN :], user, shared)
    for index in range(len(scores)):
        for unit in range(0, _HIDDEN, LANES):
            store(hidden[index], unit, load(lanes, shared, unit))
        _weigh_inputs(lanes, weights, features[index], hidden[index])
        for unit in range(0, _HIDDEN, LANES):
            sums = load(lanes, hidden[index], unit)
            store(hidden[index], unit, if_positive(sums, sums))
    for index in range(len(scores)):
        score = lanes
        for unit in range(0, _HIDDEN, LANES):
            score += load(lanes, hidden[index], unit) * load(
                lanes, weights, _OUTPUT * _HIDDEN + unit
            )
        for column in range(0, FEATURES, LANES):
            direct = load(lanes, weights, _DIRECT * _HIDDEN + column)
            score += load(lanes, features[index], column) * direct
        scores[index] = total(score)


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
    weights = network.layers[_AVERAGE]
    _forward(weights, shortlist.user_features, shortlist.features, network.hidden, scores)


@formula
def _softmax(values: Array) -> None:
    best = values[0]
    for value in values:
        best = max(best, value)
    odds = f32(0)
    for index in range(len(values)):
        values[index] = math.exp(max(values[index] - best, f32(-30)))
        odds += values[index]
    for index in range(len(values)):
        values[index] /= odds


@formula
def _backward(network: Network, kept: Any, errors: Array) -> None:
    """Leaves the gradient of the log-likelihood. It overwrites the hidden layer with its blame."""
    lanes = all_lanes()
    gradient, hidden, features = network.gradient, network.hidden, kept.features
    for column in range(0, FEATURES, LANES):
        direct = lanes
        for index in range(len(errors)):
            direct += load(lanes, features[index], column) * errors[index]
        store(gradient, _DIRECT * _HIDDEN + column, direct)
    for unit in range(0, _HIDDEN, LANES):
        output_weights = load(lanes, network.layers[_WEIGHTS], _OUTPUT * _HIDDEN + unit)
        output = all_blame = lanes
        for index in range(len(errors)):
            active = load(lanes, hidden[index], unit)
            output += active * errors[index]
            blame = if_positive(active, output_weights * errors[index])
            all_blame += blame
            store(hidden[index], unit, blame)
        store(gradient, _OUTPUT * _HIDDEN + unit, output)
        for row in range(USER_FEATURES):
            store(gradient, (_USER + row) * _HIDDEN + unit, all_blame * kept.user_features[row])
        for row in range(0, FEATURES, 4):
            first = second = third = fourth = lanes
            for index in range(np.uint32(len(errors))):
                blame = load(lanes, hidden[index], unit)
                first += blame * features[index, np.uint32(row)]
                second += blame * features[index, np.uint32(row + 1)]
                third += blame * features[index, np.uint32(row + 2)]
                fourth += blame * features[index, np.uint32(row + 3)]
            store(gradient, row * _HIDDEN + unit, first)
            store(gradient, (row + 1) * _HIDDEN + unit, second)
            store(gradient, (row + 2) * _HIDDEN + unit, third)
            store(gradient, (row + 3) * _HIDDEN + unit, fourth)


@formula
def _descend(network: Network) -> None:
    """AdaGrad, with sums that fade so that it never stops learning."""
    lanes = all_lanes()
    weights, squares = network.layers[_WEIGHTS], network.layers[_SQUARES]
    for at in range(0, _SIZE, LANES):
        gradient = load(lanes, network.gradient, at)
        square = load(lanes, squares, at) * _SQUARES_KEPT + gradient * gradient
        store(squares, at, square)
        weight = load(lanes, weights, at)
        step = _RATE * gradient / root(square + f32(1))
        store(weights, at, weight + step)


@formula
def _learn_list(network: Network, kept: Any) -> None:
    errors = network.errors[: kept.size]
    _forward(network.layers[_WEIGHTS], kept.user_features, kept.features, network.hidden, errors)
    for index in range(len(errors)):
        errors[index] += kept.offsets[index]
    _softmax(errors)
    for index in range(len(errors)):
        errors[index] = f32(index == 0) - errors[index]
    _backward(network, kept, errors)
    _descend(network)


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
    _softmax(chances)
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
    for at in range(0, _SIZE, LANES):
        average = load(lanes, network.layers[_AVERAGE], at)
        change = load(lanes, network.layers[_WEIGHTS], at) - average
        store(network.layers[_AVERAGE], at, average + change * share)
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
            _learn_list(network, network.lists[drawn])
    _follow_averages(network, shortlist)


class Combiner(Stateful):
    """The network's weights, and the latest lists that it has learned from."""

    _layers: Rows = stored(
        "layers", rows={"weights": _WEIGHTS, "average": _AVERAGE, "squares": _SQUARES}
    )
    centre: Array = stored("centre")
    _lists: Rows = stored("lists")
    _counters: Array = stored("counters", columns={"lists": _LISTS, "steps": _STEPS})

    def __init__(self, prior: dict[int, float], key: int, most_items: int) -> None:
        weights = np.zeros((_ROWS, _HIDDEN), f32)
        weights[:_OUTPUT] = np.random.default_rng(key).normal(0, 0.15, (_OUTPUT, _HIDDEN))
        weights[_DIRECT:].flat[list(prior)] = list(prior.values())
        self.centre = np.zeros(FEATURES, f32)
        self._layers = Rows(f32, _SIZE, size=3)
        self._layers.values[[_WEIGHTS, _AVERAGE]] = weights.ravel()
        self._lists = Rows(_LIST)
        self._counters = np.zeros(2, np.int64)
        self._owners = np.zeros(_KEPT_LISTS, np.int32)
        self._key = key
        self._scratch = (
            Rows(f32, _SIZE, size=1).values[0],
            Rows(f32, _HIDDEN, size=most_items + 1).values,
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
        self._layers.put(_SQUARES, self._layers.values[_SQUARES] / 4)
        self._counters[_STEPS] //= 4

    def forget(self, users: Array, items: Array) -> None:
        blank = np.zeros(1, _LIST)
        blank["user"] = VOID
        self._lists.put(np.flatnonzero(np.isin(self._owners[: self._lists.size], users)), blank)
        self.restored()
