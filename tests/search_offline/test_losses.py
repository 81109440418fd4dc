import pytest
import torch

from driftrec.models.neural.architecture import Architecture
from driftrec.models.neural.network import Network
from driftrec.search_offline.dataset import Dataset, Part, Scale, split_events
from driftrec.search_offline.losses import NegativeSampler, make_loss
from tests.support.searches import quick


@pytest.fixture(scope="module")
def dataset(events):
    return split_events(events, quick(task="ranking"), 0).dataset


def seen_matrix(dataset):
    seen = torch.zeros(dataset.trained_shape, dtype=torch.bool)
    seen[dataset.training.users, dataset.training.items] = True
    return seen


def test_a_negative_is_an_item_that_the_user_lacks(dataset):
    users, items = map(torch.arange, dataset.trained_shape)
    sampler = NegativeSampler(dataset)
    assert torch.equal(sampler.unseen(users[:, None], items), ~seen_matrix(dataset))
    assert torch.equal(sampler.draw(10_000).unique(), items)


def test_a_seen_item_is_no_negative_in_a_huge_catalogue():
    ids = torch.arange(100_000)
    part = Part(ids, ids.flip(0), torch.zeros(len(ids)))
    sampler = NegativeSampler(Dataset("ranking", Scale(), (100_001, 100_001), part, part))
    assert not sampler.unseen(part.users, part.items).any()
    assert sampler.unseen(ids, sampler.draw(len(ids))).float().mean() > 0.96


@pytest.mark.parametrize("head", ["sum", "mlp"])
@pytest.mark.parametrize("objective", ["bpr", "softmax"])
def test_a_sampled_loss_estimates_the_loss_over_all_items(dataset, objective, head):
    torch.manual_seed(0)
    network = Network(Architecture("id", "id", "multiply", head), 4, 1, *dataset.trained_shape)
    for weights in network.requires_grad_(False).parameters():
        weights.normal_(std=0.5)
    encoded = dataset.histories().encode(network)
    users, items, _ = dataset.training
    scores = network.score_all(*encoded)
    odds = (scores[users] - scores[users, items, None]).exp() * ~seen_matrix(dataset)[users]
    if objective == "bpr":
        expected = odds.log1p().mean(1).sum()
    else:
        weights = users.bincount()[users] ** -0.5
        expected = (30 * odds.mean(1)).log1p() @ weights / weights.mean()

    loss = make_loss(objective, dataset)
    lookups = [side.take for side in encoded]
    estimates = torch.stack([loss(network, *lookups, dataset.training) for _ in range(20)])

    assert float(estimates.mean()) == pytest.approx(float(expected), rel=0.01)
    assert loss(network, *lookups, dataset.training.take(users[:0])) == 0
