from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.errors import DriftrecError
from driftrec.events.batch import Kind, control_events, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.loop.prequential import Loop
from driftrec.queries.finding import Finder, fold
from driftrec.queries.queries import Queries
from driftrec.store.blobs import open_blobs
from tests.support.servers import Writer, hide, served, settings_with, tastes, titles

TITLES = {
    "a": "Story of the Été, The (1995)",
    "b": "Toy Story",
    "c": "A Bug\N{RIGHT SINGLE QUOTATION MARK}s History",
    "d": "GRÖSSE: Łódź—Ærø",
    "e": "千と千尋の神隠し",
    "f": "(a+)+$ [x]",
}


class Shelf:
    def __init__(self, task="both"):
        self.queries = Queries(Loop(settings_with({"task": task})))
        self.finder = Finder(lambda question: question(self.queries))

    def learn(self, *batches):
        for batch in batches:
            self.queries.loop.process(batch)
        self.queries.refresh()
        return self

    def found(self, text, n=10):
        return [each.item for each in self.finder.search(text, n)]


def titled(titles):
    return detail_events([(item, Details(title)) for item, title in titles.items()])


def likes(items):
    return make_batch([f"u{n}" for n in range(len(items))], items, 4 + np.arange(len(items)) % 2.0)


@pytest.fixture(scope="module", params=["rating", "ranking"])
def shelf(request):
    return Shelf(request.param).learn(titled(TITLES), likes([*"cccccccbbbba", "untitled"]))


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("story", "bac"),  # the best known is last, since the word is inside one of its own
        ("THE ete  stor", "a"),
        ("1995 E\N{COMBINING ACUTE ACCENT}té", "a"),
        ("bugs", "c"),
        ("bug's", "c"),
        ("größe lodz aero", "d"),
        ("千尋", "e"),
        ("[x] (a+)+$", "f"),
        ("toy 1995", ""),
        (".*", ""),
        ("", ""),
        ("untitled", ["untitled"]),
    ],
)
def test_a_search_finds(shelf, text, items):
    assert shelf.found(text) == list(items)
    assert shelf.found(text, n=1) == list(items)[:1]


def test_a_search_has_limits(shelf):
    with pytest.raises(DriftrecError, match="at most 32 words"):
        shelf.found(" ".join(map(str, range(33))))
    with pytest.raises(DriftrecError, match="at least 1"):
        shelf.found("toy", n=0)


@given(st.text(min_size=1))
def test_a_title_has_each_of_its_own_words(title):
    [folded] = fold(pa.array([title])).to_pylist()
    for word in title.split(" "):
        assert all(part in folded for part in fold(pa.array([word]))[0].as_py().split())


def test_it_follows_writes_and_another_model_as_a_plain_search_would():
    random = np.random.default_rng(0)
    shelf = Shelf()
    for _ in range(2):
        shelf.queries = Shelf().queries
        assert shelf.found("red") == shelf.finder.categories() == []
        details, hidden = {}, set()
        for _ in range(25):
            items = [f"i{n}" for n in random.choice(30, 4, replace=False)]
            for item in items[:2]:
                words = random.choice(["red", "green", "blue"], random.integers(3), replace=False)
                details[item] = Details(" ".join(words), words.tolist())
            described = detail_events([(item, details[item]) for item in items[:2]])
            shelf.learn(described, hide(items[2]), control_events(Kind.UNHIDE, items=items[3:]))
            hidden = (hidden | {items[2]}) - {items[3]}
            shown = {item: each for item, each in details.items() if item not in hidden}
            red = [item for item, each in shown.items() if "red" in each.title]
            assert sorted(shelf.found("red", 30)) == sorted(red)
            assert shelf.found(items[2]) == []
            counts = Counter(name for each in shown.values() for name in each.categories)
            listed = shelf.finder.categories()
            assert {each.category: each.items for each in listed} == counts
            assert [each.items for each in listed] == sorted(counts.values(), reverse=True)


def test_the_routes(tmp_path):
    writer = Writer(open_blobs(tmp_path)).learn(titles(), tastes(), hide("i0"))
    with served(writer.blobs) as client:
        client.wait_until_ready()
        assert client.ask("items/search", text="119 film")["items"] == [
            client.ask("items", item="i119")
        ]
        assert len(client.listed("items/search", text="film", n=500)) == 119
        assert client.ask("categories")["categories"][-1] == {"category": "Comedy", "items": 29}
        assert len(client.ask("categories", n=2)["categories"]) == 2
        for wrong in ({}, {"text": "x" * 1025}, {"text": "x", "n": 0}, {"text": "x", "q": "x"}):
            assert client.get("/v1/items/search", params=wrong).status_code == 422
