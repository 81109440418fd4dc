"""Bought together, buy again, variety and reasons."""

import numpy as np
import pytest

from driftrec import DriftrecError, Recommender
from driftrec.queries import by_ranker
from tests.queries.shop import ITEMS, ids, stocked


@pytest.fixture(scope="module")
def shop():
    return stocked()


def test_together_goes_by_lift_and_not_by_popularity(shop):
    together = shop.similar("cup0", 50, kind="together")
    assert together[0].item == "saucer"
    assert "carrier" not in ids(together)[:10]
    assert {ITEMS[item][0] for item in ids(together) if item in ITEMS} == {1}
    assert (together[0].reason.source, together[0].reason.item) == ("together", "cup0")
    assert shop.similar("unknown", kind="together") == []
    with pytest.raises(DriftrecError, match="kind"):
        shop.similar("cup0", kind="near")


def test_together_needs_two_users_and_one_visit_and_prefers_purchases():
    model = Recommender()
    model.learn(range(100, 130), "socks")
    for user in range(8):
        items = ["tent", "pegs", "other tent", f"own{user}", "stove"]
        times = [1.7e9 + 10_000 * user + step for step in (0, 10, 20, 30, 5000)]
        model.learn([user] * 5, items, None, times, ["buy", "buy", "view", "buy", "buy"])
    assert ids(model.similar("tent", kind="together")) == ["pegs"]
    model.erase(*range(7))
    assert model.similar("tent", kind="together") == []


def test_buy_again_has_the_users_items_with_purchases_first():
    model = Recommender()
    items = ["milk", "tea", "broken", "broken", "seen", "seen", "other"]
    types = ["buy", "buy", "buy", "return", "view", "view", "buy"]
    model.learn(["a"] * 6 + ["b"], items, types=types)
    again = model.recommend("a", repeats="only").items
    assert (sorted(ids(again)[:2]), ids(again)[2:]) == (["milk", "tea"], ["seen"])
    assert [each.reason.source for each in again] == ["bought", "bought", "own"]
    assert sorted(again, key=lambda each: -each.score) == again
    assert ids(model.recommend("a", repeats="only", candidates=["tea", "other", "x"])) == ["tea"]
    assert ids(model.recommend("stranger", repeats="only")) == []
    assert ids(model.recommend(recent=["other"], repeats="only")) == ["other"]
    assert ids(model.recommend("a", repeats=np.False_)) == ["other"]


def test_a_list_is_not_ten_near_copies(shop):
    def bags(model, n):
        return sum(item.startswith("bag") for item in ids(model.recommend("u0", n)))

    assert (bags(shop, 10), bags(shop, 20)) == (4, 10)
    assert bags(stocked({"ranking.near_copies": 10}), 10) >= 9
    assert len(shop.recommend("u0", categories=["jumbo bag"]).items) == 10
    whole = shop.recommend("u0", 500).items
    assert sorted(whole, key=lambda each: -each.score) == whole


def test_a_reason_names_the_item_that_led_to_it(shop):
    cart = shop.recommend(n=12, recent=["lamp1", "cup0"], repeats=False).items
    reasons = {each.item: each.reason for each in cart}
    assert (reasons["saucer"].item, reasons["saucer"].title) == ("cup0", "tea cup shade1x0")
    led = {item: reason.item for item, reason in reasons.items() if item in ITEMS and reason.item}
    assert len(led) > 5
    assert all(ITEMS[item][0] == ITEMS[lead][0] for item, lead in led.items())
    assert {each.reason.source for each in shop.recommend(n=400).items} == {"trends"}


def test_a_state_of_ratings_alone_says_what_it_cannot_do():
    model = Recommender({"task": "rating"})
    model.learn(["a", "b"] * 20, ["x", "y", "z", "w"] * 10, [4, 5, 3, 1, 2] * 8)
    assert {each.reason.source for each in model.recommend("a").items} == {"rating"}
    with pytest.raises(DriftrecError, match="baskets"):
        model.similar("x", kind="together")
    with pytest.raises(DriftrecError, match="seen items"):
        model.recommend("a", repeats="only")


def test_similar_items_in_a_large_catalogue_come_from_nearby_and_then_from_all(shop, monkeypatch):
    shop.describe_many(range(100), [f"thing {n}" for n in range(100)])
    exact = shop.similar("cup1", 1000)
    monkeypatch.setattr(by_ranker, "MOST_SCANNED", 100)
    assert shop.similar("cup1", 20) == exact[:20]
    assert sorted(ids(shop.similar("cup1", 1000))) == sorted(ids(exact))
