"""A merged user is checked against one who had all the events from the start."""

import numpy as np
import pytest

from driftrec.events.batch import joined, make_batch, merges
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.history import COUNTED, CURRENT, LENGTH
from driftrec.settings import make_settings
from driftrec.tables.rows import VOID
from tests.support.streams import with_column

SETTINGS = make_settings({"task": "ranking", "tuner.enabled": False, "ranking.liked_from": 3})


def stream(random, count, items, types):
    users = random.choice(["visitor", "account", "other"], count, p=random.dirichlet([3, 3, 1]))
    users[:2] = "visitor", "account"
    kinds = random.choice(types, count)
    stars = np.where(kinds == "rate", random.integers(1, 6, count), None).tolist()
    chosen = random.permutation(count) if items is None else random.integers(items, size=count)
    times = 1000 * (1 + np.arange(count) // 3)
    return make_batch(users, chosen.astype(str), stars, times, types=kinds)


def merged_and_single(events):
    merged = Loop(SETTINGS)
    merged.process(joined([events, merges(["visitor"], ["account"])]))
    users = ["account" if each == "visitor" else each for each in events["user"].to_pylist()]
    single = Loop(SETTINGS)
    single.process(with_column(events, "user", users))
    return merged, single


def entries(loop):
    return loop.ranking.ranker.profiles.histories.of(loop.users.row_of("account"))


def opinions(loop):
    slots, pairs = loop.ranking.ranker.profiles.seen.of(loop.users.row_of("account"))
    return dict(zip(slots[slots > 0] - 1, pairs["opinion"][slots > 0].astype(str), strict=True))


def occurrences(loop):
    """The account's, as (item, position), where the position is still in its history."""
    ranker = loop.ranking.ranker
    account = loop.users.row_of("account")
    first = ranker.profiles.histories.owners.values["items"][account] - len(entries(loop))
    found = set()
    for item, (cell, slots, pushed) in enumerate(ranker.covisits.owners.used.tolist()):
        ring = ranker.covisits.cells.values[cell : cell + slots // 4].reshape(-1)[:pushed]
        assert set(ring["user"]) <= {VOID, account, loop.users.row_of("other")}
        found |= {(item, int(at) - first) for user, at in ring if user == account and at >= first}
    return found


@pytest.mark.parametrize("count", [2, 9, 60, 2 * LENGTH, 5 * LENGTH])
@pytest.mark.parametrize("random_seed", range(2))
def test_without_shared_items_nothing_tells_them_apart(count, random_seed):
    events = stream(np.random.default_rng(random_seed), count, None, ["view", "rate", "dislike"])
    merged, single = merged_and_single(events)
    assert entries(merged).tolist() == entries(single).tolist()
    assert opinions(merged) == opinions(single)
    assert occurrences(merged) == occurrences(single)


@pytest.mark.parametrize("random_seed", range(30))
def test_with_shared_items_the_later_word_wins(random_seed):
    types = ["view", "view", "rate", "dislike", "cart"]
    events = stream(np.random.default_rng(random_seed), 60, 20, types)
    merged, single = merged_and_single(events)

    def current(loop):
        return sorted(entries(loop)["item"][entries(loop)["flags"] & CURRENT > 0])

    def disliked(loop):
        return {item for item, opinion in opinions(loop).items() if float(opinion) < 3}

    assert opinions(merged).keys() == opinions(single).keys()
    assert disliked(merged) == disliked(single)
    assert current(merged) == current(single)
    history = entries(merged)
    assert (np.diff(history["time"].astype(int)) >= 0).all()
    assert not disliked(merged) & set(history["item"][history["flags"] & COUNTED > 0])
    assert all(history["item"][at] == item for item, at in occurrences(merged))


@pytest.mark.parametrize(("first", "second"), [("visitor", "account"), ("account", "visitor")])
@pytest.mark.parametrize(
    ("earlier", "later", "opinion"),
    [
        (("rate", 5), ("rate", 1), "1.0"),
        (("rate", 1), ("rate", 4), "4.0"),
        (("rate", 4), ("view", None), "4.0"),
        (("dislike", None), ("view", None), "-inf"),
        (("dislike", None), ("buy", None), "nan"),
        (("buy", None), ("dislike", None), "-inf"),
    ],
)
def test_the_opinion_that_two_words_leave(first, second, earlier, later, opinion):
    types, stars = zip(earlier, later, strict=True)
    events = make_batch([first, second], ["i", "i"], stars, types=types)
    merged, single = merged_and_single(events)
    assert opinions(merged) == opinions(single) == {0: opinion}
