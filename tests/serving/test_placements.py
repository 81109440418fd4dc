"""Rules and placements give over HTTP what they give in Python."""

import json
from dataclasses import asdict

import pytest

from driftrec.store.blobs import open_blobs
from tests.queries.shop import stocked
from tests.support.servers import served


@pytest.fixture(scope="module")
def shop():
    return stocked()


@pytest.fixture(scope="module")
def client(shop, tmp_path_factory):
    shop.save(folder := tmp_path_factory.mktemp("shop"))
    with served(open_blobs(folder)) as client:
        yield client.wait_until_ready()


def as_json(items):
    return json.loads(json.dumps(list(map(asdict, items))))


def as_query(asked):
    return {name: json.dumps(v) if isinstance(v, dict) else v for name, v in asked.items()}


RULES = {"where": {"price": {"lte": 20}, "region": "UK"}, "max_per": {"brand": 2}, "offset": 3}


@pytest.mark.parametrize(
    "asked",
    [RULES, {"repeats": "only"}, {"repeats": False}, {"candidates": ["x", "cup1"]}],
    ids=str,
)
def test_recommendations(shop, client, asked):
    expected = as_json(shop.recommend("u1", **asked).items)
    assert len(expected) > 1
    assert client.ask("recommendations", user="u1", **as_query(asked))["items"] == expected
    assert (
        client.post("/v1/recommendations", json={"user": "u1"} | asked).json()["items"] == expected
    )


@pytest.mark.parametrize("asked", [RULES, {"kind": "together"}], ids=str)
def test_similar_items(shop, client, asked):
    expected = as_json(shop.similar("cup0", **asked))
    assert len(expected) > 1
    assert client.ask("similar", item="cup0", **as_query(asked))["items"] == expected


def test_search_and_categories(shop, client):
    found = as_json(shop.search_items("CUP tea", 4))
    assert [each["categories"] for each in found] == [["tea cup"]] * 4
    assert client.ask("items/search", text="CUP tea", n=4)["items"] == found
    assert client.ask("categories")["categories"] == as_json(shop.categories())


@pytest.mark.parametrize(
    "asked",
    [{"where": "price < 5"}, {"max_per": "[]"}, {"offset": -1}, {"repeats": "never"}],
    ids=str,
)
def test_a_bad_rule_is_refused_by_name(client, asked):
    response = client.get("/v1/recommendations", params=asked)
    assert response.status_code == 422
    assert next(iter(asked)) in response.json()["detail"]
