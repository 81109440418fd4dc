"""`where` and `max_per`: their grammar, and their evaluation beside a plain, slow one."""

import json
import operator
from datetime import date
from typing import Annotated

import numpy as np
import pytest
from fastapi import FastAPI, Query
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from driftrec.errors import DriftrecError
from driftrec.events.details import Details
from driftrec.loop import catalogue
from driftrec.loop.catalogue import Catalogue
from driftrec.queries import filters
from driftrec.queries.conditions import MaxPer, Where, read_max_per, read_where
from driftrec.queries.filters import Filters, warm_up_filters
from driftrec.store.parts import Changes, Update
from tests.support.catalogues import NAMES, NUMBERS, SCALARS, TEXTS, WRITES, merged, write

BOUNDS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
CHOICES = SCALARS | st.lists(SCALARS, max_size=3)
POSITIVE = st.one_of(
    st.none(),
    CHOICES,
    *(
        st.fixed_dictionaries({}, optional={"in": CHOICES, **dict.fromkeys(BOUNDS, kind)}).filter(
            len
        )
        for kind in (NUMBERS, TEXTS)
    ),
)
TESTS = POSITIVE | st.fixed_dictionaries({"not": POSITIVE}, optional={"gte": NUMBERS})
WHERES = st.dictionaries(NAMES | st.sampled_from(["categories", "unknown"]), TESTS, max_size=2)


def as_list(value):
    return value if isinstance(value, list) else [value]


def is_equal(one, other):
    if isinstance(one, bool) or isinstance(other, bool):
        return one is other
    return one == other or str(one) == str(other)


def satisfies(value, name, operand):
    if name == "in":
        return any(is_equal(value, each) for each in as_list(operand))
    is_comparable = not isinstance(value, bool) and isinstance(value, str) == isinstance(
        operand, str
    )
    return is_comparable and BOUNDS[name](value, operand)


def holds(values, test):
    if test is None:
        return not values
    operators = dict(test) if isinstance(test, dict) else {"in": test}
    if "not" in operators and holds(values, operators.pop("not")):
        return False
    return not operators or any(
        all(satisfies(value, *each) for each in operators.items()) for value in values
    )


def passes(fields, where):
    return all(holds(as_list(fields.get(name, [])), test) for name, test in where.items())


@settings(max_examples=100)
@given(
    st.lists(st.tuples(WRITES, st.lists(st.integers(0, 3))), min_size=3, max_size=6),
    st.lists(WHERES, min_size=4, max_size=4),
    st.sampled_from([3, 1000]),
)
def test_filters_agree_with_a_plain_version_as_the_catalogue_changes(steps, wheres, patched):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalogue, "LEAST_SWEEP", 1)
        patch.setattr(catalogue, "MOST_ABSENT", 4)
        patch.setattr(filters, "LEAST_PATCHED", patched)
        kept, replica = Catalogue(), Catalogue()
        changes = Changes(kept)
        both = Filters(kept), Filters(replica)
        attributes, categories = {}, {}
        for writes, asked in steps:
            for item, details in writes:
                write(kept, [(item, details)])
                attributes[item] = merged(attributes.get(item, {}), details.attributes)
                if details.categories is not None:
                    categories[item] = details.categories
                for gone in [each for each in attributes if kept.ids.row_of(each) < 0]:
                    del attributes[gone]
                    categories.pop(gone, None)
            Update(replica, list(changes.parts(everything=False))).apply(mark=True)
            changes.saved()
            by_link = [{} for _ in range(1 + kept.entries.size)]
            for item, own in attributes.items():
                by_link[1 + kept.ids.row_of(item)] = own | {"categories": categories.get(item, [])}
            for each in both:
                for where in (wheres[index] for index in asked):
                    expected = [passes(fields, where) for fields in by_link]
                    assert each.passing(where).tolist() == expected
                    assert (
                        each.passing_entries(where)[1].tolist() == np.flatnonzero(expected).tolist()
                    )
                for name in ("x", "categories"):
                    groups = [tuple(dict.fromkeys(as_list(f.get(name, [])))) for f in by_link]
                    assert each.groups(name, np.arange(len(by_link))) == groups


@pytest.fixture
def shop():
    kept = Catalogue()
    boot = {"price": 40, "sizes": [38, 44], "region": ["DE", "UK"], "since": "2026-01-31"}
    sock = {"price": 4.5, "sizes": ["41", "XL"], "region": "DE", "sale": True}
    write(kept, [("boot", Details(None, ["Shoes"], boot)), ("sock", Details(attributes=sock))])
    return kept


@pytest.mark.parametrize(
    ("where", "links"),
    [
        ({}, [0, 1, 2]),
        ({"price": {"lte": 5}, "region": "DE"}, [2]),
        ({"region": {"not": "UK"}}, [0, 2]),
        ({"sizes": {"gte": 40, "lte": 42}}, []),
        ({"sizes": 41}, [2]),
        ({"sale": 1}, []),
        ({"sale": True}, [2]),
        ({"sale": None}, [0, 1]),
        ({"since": {"gte": date(2026, 1, 1)}}, [1]),
        ({"price": np.array([40, 41])}, [1]),
        ('{"categories": ["Shoes", "Hats"]}', [1]),
    ],
)
def test_examples(shop, where, links):
    assert Filters(shop).passing_entries(where)[1].tolist() == links


def test_results_are_kept_within_their_bytes_and_outlast_a_small_change(shop, monkeypatch):
    warm_up_filters()
    monkeypatch.setattr(filters, "RESULT_BYTES", 50_000)
    kept = Filters(shop)
    first = kept.passing_entries({"price": 40})[1]
    write(shop, [("sock", Details(attributes={"price": 5}))])
    assert kept.passing_entries({"price": 40})[1] is first
    for price in range(20):
        kept.passing({"price": price})
    assert kept.passing_entries({"price": 40})[1] is not first


class Asked(BaseModel):
    where: Where | None = None
    max_per: MaxPer | None = None


@pytest.fixture(scope="module")
def client():
    app = FastAPI()

    @app.get("/")
    def from_query(asked: Annotated[Asked, Query()]):
        return asked

    @app.post("/")
    def from_body(asked: Asked):
        return asked

    return TestClient(app)


def test_a_query_has_them_as_json_text(client):
    asked = {"where": {"price": {"lte": 5}, "region": "DE"}, "max_per": {"brand": 2}}
    as_text = {name: json.dumps(value) for name, value in asked.items()}
    assert client.get("/", params=as_text).json() == client.post("/", json=asked).json() == asked


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("where", "price < 5", "as JSON"),
        ("where", "[" * 10_000, "as JSON"),
        ("where", '{"a": 1, "a": 2}', "only once"),
        ("where", "[1]", "must be an object"),
        ("where", '{"": 1}', "a name must be"),
        ("where", '{"\\ud800": 1}', "not valid text"),
        ("where", '{"a": "\\ud800"}', "not valid text"),
        ("where", '{"a": {"below": 1}}', "'below' is no operator"),
        ("where", '{"a": {}}', "no operator"),
        ("where", '{"a": {"lt": [1]}}', "one number or text"),
        ("where", '{"a": {"lt": true}}', "one number or text"),
        ("where", '{"a": {"lt": null}}', "one number or text"),
        ("where", '{"a": {"lt": NaN}}', "finite"),
        ("where", '{"a": {"lt": 1, "gt": "a"}}', "all numbers or all text"),
        ("where", '{"a": {"not": {"not": 1}}}', "inside"),
        ("where", '{"a": [[1]]}', "a value must be"),
        ("where", json.dumps({"a": [1] * 600, "b": [1] * 600}), "over 1,000 values"),
        ("where", json.dumps(dict.fromkeys(range(33), 1)), "over 32 keys"),
        ("max_per", '{"brand": 0}', "whole number from 1"),
        ("max_per", '{"brand": true}', "whole number from 1"),
        ("max_per", '{"brand": 1.5}', "whole number from 1"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_rule_is_explained_alike_in_python_and_over_http(client, name, text, words):
    with pytest.raises(DriftrecError, match=words):
        {"where": read_where, "max_per": read_max_per}[name](text)
    response = client.get("/", params={name: text})
    assert response.status_code == 422
    assert words in response.json()["detail"][0]["msg"]
