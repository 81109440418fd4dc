from itertools import product
from typing import get_args

import pytest
import torch

from driftrec.models.neural.architecture import (
    NAMED_ARCHITECTURES,
    Architecture,
    Encoding,
    Head,
    Interaction,
)
from driftrec.models.neural.histories import Histories, history_rows
from driftrec.models.neural.network import Network
from driftrec.models.neural.stages import INTERACTIONS
from driftrec.search_offline.settings import SearchSettings
from driftrec.search_offline.space import Space

SHAPE = (7, 9)
ENCODINGS = get_args(Encoding)


def random_events(count=60):
    torch.manual_seed(0)
    # The last user and the last item have no events.
    return *(torch.randint(ids - 1, (count,)) for ids in SHAPE), torch.randn(count)


def test_the_space_is_the_papers():
    space = Space(SearchSettings())
    assert len(set(space.architectures)) == 135
    assert [str(each) for each in NAMED_ARCHITECTURES if each not in space.architectures] == [
        "id/id/minus/norm"
    ]
    features = space.one_hot(space.candidates)
    assert set(features.sum(1)) == {7}
    assert len({row.tobytes() for row in features}) == len(space.candidates)


@pytest.mark.parametrize("levels", [1, 2])
def test_pooling_and_its_gradient_match_multi_hot_rows(levels):
    users, items, ratings = random_events()
    withheld = torch.arange(0, 60, 4)
    rows = torch.zeros(SHAPE[0], SHAPE[1] * levels)
    for event in set(range(60)) - set(withheld.tolist()):
        rows[users[event], items[event] * levels + (levels == 2 and ratings[event] > 0)] += 1
    table = torch.randn(SHAPE[1] * levels, 5, requires_grad=True)

    sums, counts = Histories(users, items, ratings, levels, SHAPE).users.pool(table, withheld)

    torch.testing.assert_close(sums, rows @ table)
    assert counts.tolist() == rows.sum(1).tolist()
    upstream = torch.randn_like(sums)
    torch.testing.assert_close(torch.autograd.grad(sums, table, upstream)[0], rows.T @ upstream)


@pytest.mark.parametrize(("user", "item"), list(product(ENCODINGS, ENCODINGS)))
def test_a_training_rating_has_no_effect_on_its_own_prediction(user, item):
    users, items, ratings = random_events()
    network = Network(Architecture(user, item, "multiply", "vec"), 16, 2, *SHAPE)
    flipped = torch.cat([-ratings[:1], ratings[1:]])

    def first_prediction(ratings, withheld):
        encoded = Histories(users, items, ratings, 2, SHAPE).encode(network, withheld)
        return network(encoded[0].take(users[:1]), encoded[1].take(items[:1])).item()

    fold = torch.tensor([0, 5])
    assert first_prediction(ratings, fold) == first_prediction(flipped, fold)
    would_leak = first_prediction(ratings, None) != first_prediction(flipped, None)
    assert would_leak == ((user, item) != ("id", "id"))


@pytest.mark.parametrize(
    ("interaction", "head"), list(product(get_args(Interaction), get_args(Head)))
)
def test_scoring_all_items_matches_scoring_pairs(interaction, head):
    histories = Histories(*random_events(), 2, SHAPE)
    network = Network(Architecture("history_mlp", "id", interaction, head), 6, 2, *SHAPE)
    for weights in network.requires_grad_(False).parameters():
        weights.normal_()
    users, items = histories.encode(network)
    pairs = torch.cartesian_prod(*map(torch.arange, SHAPE)).T
    one_by_one = network(users.take(pairs[0]), items.take(pairs[1]))
    torch.testing.assert_close(network.score_all(users, items).flatten(), one_by_one)


def test_min_and_max_are_what_they_say():
    user, item = torch.randn(2, 20, 4)
    torch.testing.assert_close(INTERACTIONS["min"](user, item), torch.minimum(user, item))
    torch.testing.assert_close(INTERACTIONS["max"](user, item), torch.maximum(user, item))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_growing_leaves_known_ids_alone(encoding):
    events = random_events()
    network = Network(Architecture(encoding, encoding, "concat", "mlp"), 4, 2, *SHAPE)
    before = network.score_all(*Histories(*events, 2, SHAPE).encode(network))
    network.grow(10, 12)
    after = network.score_all(*Histories(*events, 2, (10, 12)).encode(network))
    assert after.shape == (10, 12)
    torch.testing.assert_close(after[: SHAPE[0], : SHAPE[1]], before)


def test_a_history_can_be_kept_event_by_event():
    users, items, ratings = random_events()
    network = Network(Architecture("history_mlp", "id", "multiply", "sum"), 4, 2, *SHAPE)
    sums = torch.zeros(SHAPE[0], 4)
    counts = torch.zeros(SHAPE[0])
    for user, row in zip(users, history_rows(items, ratings, 2), strict=True):
        sums[user] += network.users.table[row].detach()
        counts[user] += 1
    at_once = Histories(users, items, ratings, 2, SHAPE).encode(network)[0].vectors
    torch.testing.assert_close(network.users(sums, counts), at_once)
