"""The figures of the back-test, against plain lists and plain sampling."""

from collections import defaultdict

import numpy as np
import pytest

from driftrec.loop.prequential import Loop
from driftrec.loop.recall import Recall
from driftrec.loop.report import make_report
from driftrec.models.ranking.ranks import DRIFTREC, OUTCOME
from tests.models.ranking.logs import MINUTE, grouped, unrated
from tests.support.servers import settings_with

USERS, ITEMS = grouped(500, users=20, items=100)
TIMES = 10**12 + MINUTE * np.arange(len(USERS))


def near_lately(histories, counted, user):
    """Co-visits within 14 steps, of the user's last 20 items."""
    context = list(dict.fromkeys(reversed(histories[user])))[:20]
    sums = defaultdict(float)
    for other, items in histories.items():
        places = {item: items.index(item) for item in items}
        for age, item in enumerate(context):
            if other != user and item in places:
                for near, place in places.items():
                    if 0 < (steps := abs(place - places[item])) <= 14:
                        sums[near] += 0.75**age / (steps * len(counted[item])) ** 0.5
    return sums


def plain_keys(histories, counted, user, number):
    """For each baseline, what it sorts the items by."""
    trend = {item: np.exp((np.array(at) - number) / 3000).sum() for item, at in counted.items()}
    recency = {item: 1 + place for place, item in enumerate(histories[user])}
    near = near_lately(histories, counted, user)
    return {
        "popular": {item: len(at) for item, at in counted.items()},
        "trending": trend,
        "own_items": {item: (recency.get(item, 0), trend[item]) for item in counted},
        "covisits": {i: (round(near[i], 6), 0 if near[i] else trend[i]) for i in counted},
    }


def plain_rank(keys, chosen, barred):
    """Ties count against the chosen item."""
    offered = {item: key for item, key in keys.items() if item not in barred}
    return sum(key >= offered[chosen] for key in offered.values()) if chosen in offered else np.inf


@pytest.fixture(scope="module")
def plain_ranks():
    """By baseline, a row of all events' ranks and one of ranks among new items."""
    histories = defaultdict(list)
    counted = {}
    ranks = defaultdict(list)
    for number, (user, item) in enumerate(zip(USERS.tolist(), ITEMS.tolist(), strict=True)):
        had = histories[user]
        for name, keys in plain_keys(histories, counted, user, number).items():
            ranks[name].append([plain_rank(keys, item, ()), plain_rank(keys, item, set(had))])
        if item not in had:
            counted.setdefault(item, []).append(number)
        if had[-1:] != [item]:
            had.append(item)
    return {name: np.transpose(each) for name, each in ranks.items()}


@pytest.mark.parametrize("repeats", ["auto", False])
def test_the_baselines_are_those_of_plain_lists(plain_ranks, repeats):
    loop = Loop(settings_with({"task": "ranking", "ranking.repeats": repeats}))
    own_ranks = loop.process(unrated(USERS, ITEMS, TIMES)).ranks
    report = make_report(loop)
    earlier = [np.flatnonzero(USERS[:number] == user) for number, user in enumerate(USERS)]
    is_new = np.array([item not in ITEMS[own] for item, own in zip(ITEMS, earlier, strict=True)])
    opens = np.array([len(own) > 0 and n - own[-1] >= 30 for n, own in enumerate(earlier)])
    assert 20 < opens.sum() < is_new.sum() < len(USERS) - 20
    assert set(report.baselines) == set(plain_ranks)
    checked = [(report, own_ranks)]
    for name, (ranks, new_ranks) in plain_ranks.items():
        metrics = report.baselines[name]
        assert metrics.new_recall_at_20 == pytest.approx(np.mean(new_ranks[is_new] <= 20)), name
        checked.append((metrics, ranks if repeats else new_ranks))
    for metrics, ranks in checked:
        assert metrics.recall_at_20 == pytest.approx(np.mean(ranks <= 20))
        assert metrics.recall_at_20_error == 0
        gains = (ranks <= 20) / np.log2(1 + ranks)
        assert metrics.ndcg_at_20 == pytest.approx(gains.mean(), abs=5e-4)
        assert metrics.opening_recall_at_20 == pytest.approx(np.mean(ranks[opens] <= 20))


def test_the_sampling_error_is_the_spread_of_samples():
    random = np.random.default_rng(0)
    outcomes = np.zeros(4000, OUTCOME)
    outcomes["ranks"][:, DRIFTREC] = random.integers(1, 60, len(outcomes))
    weights = np.linspace(-2, 12, len(outcomes)).clip(1)
    figures = []
    for _ in range(300):
        sample = np.flatnonzero(random.random(len(outcomes)) * weights < 1)
        recall = Recall()
        recall.add(sample, weights[sample], outcomes[sample])
        metrics = recall.metrics("driftrec")
        figures.append((metrics.recall_at_20, metrics.recall_at_20_error))
    recalls, errors = np.transpose(figures)
    assert recalls.mean() == pytest.approx(np.mean(outcomes["ranks"][:, DRIFTREC] <= 20), abs=3e-3)
    assert errors.mean() == pytest.approx(recalls.std(), rel=0.12)
