"""Filters, caps, pages and candidates, against the whole list thinned in plain Python."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec import DriftrecError, Recommender
from driftrec.models.ranking.sources.trends import ACTIVE
from tests.queries.shop import ITEMS, KINDS, attributes_of, ids, stocked

PLAIN = {"ranking.near_copies": 10, "ranking.exploration": 0}


@pytest.fixture(scope="module")
def shop():
    model = stocked(PLAIN)
    model.hide("bag3", "gone")
    return model


@pytest.fixture(scope="module")
def large():
    """More items than are active. One in a hundred is rare, and half have never been liked."""
    count = 4 * ACTIVE
    model = Recommender({"task": "ranking", "ranking.embedding_size": 16})
    attributes = [{"rare": n % 100 == 7, "brand": n % 3 if n > 5 else n} for n in range(count)]
    model.describe_many(range(count), attributes=attributes)
    liked = np.random.default_rng(0).permutation(count // 2)
    model.learn(np.arange(len(liked)) % 500, liked)
    return model


@given(price=st.integers(-1, 31), region=st.sampled_from(["DE", "UK", "FR"]), n=st.integers(1, 200))
def test_a_filtered_list_is_full_of_what_passes(shop, price, region, n):
    passing = {
        item
        for item, place in ITEMS.items()
        if place[1] <= price and region in attributes_of(*place)["region"] and item != "bag3"
    }
    where = {"price": {"lte": price}, "region": region}
    for answer in (shop.recommend("u1", n, where=where), shop.similar("carrier", n, where=where)):
        assert len(set(ids(answer))) == min(n, len(passing))
        assert set(ids(answer)) <= passing


def test_a_filter_changes_no_score_and_joins_categories(shop):
    whole = {each.item: each.score for each in shop.recommend("u1", 20).items}
    cheap = shop.recommend("u1", 5, categories=["tea cup", "x"], where={"price": {"lt": 15}}).items
    assert [each.score for each in cheap] == [whole[each.item] for each in cheap]
    assert all(ITEMS[item][0] == 1 and ITEMS[item][1] < 15 for item in ids(cheap))
    many = [*map(str, range(2500)), "dog lead"]
    assert shop.recommend("u1", categories=many) == shop.recommend("u1", categories=["dog lead"])


def test_a_rare_filter_finds_every_item_and_follows_changes(large):
    rare = {str(n) for n in range(7, 4 * ACTIVE, 100)}
    listed = ids(large.recommend(1, 1000, where={"rare": True}))
    assert sorted(listed) == sorted(rare)
    assert all(large.item(item).known for item in listed[:5])
    large.describe("late", attributes={"rare": True})
    large.describe(7, attributes={"rare": False})
    assert set(ids(large.recommend(1, 1000, where={"rare": True}))) == rare - {"7"} | {"late"}


@given(brands=st.integers(1, 4), kinds=st.integers(1, 12), n=st.integers(1, 40))
def test_caps_thin_the_whole_list_from_the_top(shop, brands, kinds, n):
    counts = Counter()
    expected = []
    for item in ids(shop.recommend("u2", 1000)):
        caps = {}
        if item in ITEMS:
            caps = {attributes_of(*ITEMS[item])["brand"]: brands, KINDS[ITEMS[item][0]]: kinds}
        if all(counts[value] < most for value, most in caps.items()):
            counts.update(caps.keys())
            expected.append(item)
    max_per = {"brand": brands, "categories": kinds}
    assert ids(shop.recommend("u2", n, max_per=max_per)) == expected[:n]


def test_a_cap_reaches_the_last_brand_however_far_down_it_is(large):
    listed = large.recommend(1, 20, max_per={"brand": 1}).items
    brands = [large.item(item).attributes.get("brand") for item in ids(listed)]
    assert sorted(brand for brand in brands if brand is not None) == list(range(6))
    assert sorted(listed, key=lambda each: -each.score) == listed


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"max_per": {"brand": 9}},
        {"repeats": False},
        {"candidates": [*"abcdef", *list(ITEMS)[:9]]},
    ],
    ids=str,
)
def test_pages_add_up_to_the_list(shop, more):
    pages = [ids(shop.recommend("u0", 7, offset=offset, **more)) for offset in range(0, 210, 7)]
    assert [item for page in pages for item in page] == ids(shop.recommend("u0", 210, **more))
    assert shop.similar("cup1", 5, offset=5) == shop.similar("cup1", 10)[5:]


def test_all_candidates_come_back_unless_a_rule_bars_them(shop):
    asked = ["z", "lamp1", "gone", "bag3", "bag1", "y", "z", "x"]
    listed = shop.recommend("u0", candidates=asked, exclude=["x"]).items
    assert ids(listed) == ["bag1", "lamp1", "z", "y"]
    assert [each.reason.source for each in listed[2:]] == ["candidate"] * 2
    assert listed[1].score > listed[2].score
    assert ids(shop.recommend("u0", candidates=asked, where={"price": 1})) == ["bag1", "lamp1"]
    others = shop.recommend("u0", candidates=asked, where={"region": {"not": "UK"}})
    assert ids(others) == ["bag1", "z", "y", "x"]


def test_a_disliked_candidate_stays_out_for_that_user_alone():
    model = Recommender()
    model.learn(["a", "b"], ["flop", "hit"], types=["dislike", "view"])
    assert ids(model.recommend("a", candidates=["flop", "hit"])) == ["hit"]
    assert ids(model.recommend("b", candidates=["flop", "hit"])) == ["hit", "flop"]


@pytest.mark.parametrize(
    "bad",
    [
        {"offset": -1},
        {"offset": 1.5},
        {"offset": 10**6},
        {"repeats": "never"},
        {"where": {"a": {"like": 1}}},
        {"max_per": {"a": 0}},
    ],
    ids=str,
)
def test_a_bad_rule_is_refused_by_name(shop, bad):
    with pytest.raises(DriftrecError, match=next(iter(bad))):
        shop.recommend("u0", **bad)
