"""The query layer, against the prequential loop and against plain sorting."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftrec.errors import DriftrecError
from driftrec.events.batch import erasures, joined, make_batch
from driftrec.events.details import Details, detail_events
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.shortlist import MOST_ITEMS
from driftrec.queries.queries import Queries
from driftrec.queries.status import make_history, make_status
from driftrec.store.parts import digest
from driftrec.tuner.tuner import STEP
from tests.models.ranking.logs import catalogue_of, grouped, named, small_shop, unrated
from tests.support.servers import GENRES, ITEMS, hide, settings_with, tastes, titles
from tests.support.streams import with_column


def trained(*batches, **changes):
    loop = Loop(settings_with(changes))
    loop.process(joined([titles(), tastes(), *batches]))
    return Queries(loop)


def learn(queries, *batches):
    processed = queries.loop.process(joined(list(batches)))
    queries.refresh()
    return processed


def names(scored):
    return [each.item for each in scored]


def genre(item):
    return GENRES[int(item[1:]) % 4]


@pytest.fixture(scope="module")
def queries():
    return trained(hide("i8"), ranking={"exploration": 0})


def place_in(listed, item):
    return 1 + listed.index(item) if item in listed else np.inf


@pytest.mark.parametrize(
    "ranking",
    [{}, {"repeats": True}, {"repeats": False}, {"liked_from": 4}, {"embedding_size": 20}],
    ids=str,
)
@pytest.mark.parametrize("source", ["ratings", "shop"])
def test_what_is_served_is_what_is_scored(source, ranking):
    shop = small_shop()
    details, stream = titles(), tastes(900)
    if source == "shop":
        details, stream = catalogue_of(shop), shop.events[:900]
    queries = Queries(Loop(settings_with({"ranking": ranking})))
    learn(queries, details, hide("i8", "i9"), stream[:750])
    recall = queries.loop.ranking.recall
    found = 0
    for index, event in enumerate(stream[750:].to_pylist(), 750):
        user, item = event["user"], event["item"]
        listed = names(queries.recommend(user, n=999).items)
        shortlisted = listed[: queries.loop.ranking.ranker.view().shortlist.size[0]]
        assert names(queries.recommend(user, n=20).items) == listed[:20]
        new = names(queries.recommend(user, n=20, repeats=False).items)
        if event["rating"]:
            expected = queries.predict(pa.array([user]), pa.array([item])).rating
        recall.clear()
        processed = learn(queries, stream[index : index + 1])
        if event["rating"]:
            assert processed.predictions == pytest.approx(expected)
        if not np.isnan(rank := processed.ranks[0]):
            found += item in shortlisted
            assert rank == place_in(shortlisted, item)
            assert recall.metrics("driftrec").new_recall_at_20 in (None, item in new)
    assert found > 30


@pytest.mark.parametrize("size", [5, 64, 100])
def test_past_the_shortlist_a_list_is_exact_while_the_model_learns(size):
    """The longest list needs no bounds, since it scores every item."""
    loop = Loop(settings_with({"task": "ranking", "ranking.embedding_size": size}))
    queries = Queries(loop)
    random = np.random.default_rng(0)
    for step, events in enumerate([1, 1500, 30, 1000, 30]):
        users = random.integers(50, size=events)
        items = (users + 100 * step + 2000 ** random.random(events)).astype(int)
        learn(queries, make_batch(users.astype(str), items.astype(str), [None] * events))
        for user in (None, *range(5)):
            whole = queries.recommend(user, 3000).items
            assert len(set(names(whole))) == len(whole) == len(loop.items)
            assert sorted(whole, key=lambda each: -each.score) == whole
            assert queries.recommend(user, 300).items == whole[:300]


def test_a_long_list_of_candidates_is_scored_as_its_parts_are():
    loop = Loop(settings_with({"task": "ranking"}))
    loop.process(unrated(*grouped(2000, users=50, items=700)))
    queries = Queries(loop)
    candidates = named("i", range(700))
    whole = queries.recommend("u1", 700, candidates=candidates).items
    scores = {each.item: each.score for each in whole}
    assert len(scores) == 700 > len(loop.items) > 2 * MOST_ITEMS
    assert sorted(whole, key=lambda each: -each.score) == whole
    for asked in (None, candidates[::9]):
        for each in queries.recommend("u1", 50, candidates=asked).items:
            assert each.score == scores[each.item]


SOME_ITEMS = st.lists(st.integers(0, ITEMS + 5).map("i{}".format), max_size=40)


@given(
    n=st.integers(1, 2 * ITEMS),
    exclude=SOME_ITEMS,
    candidates=st.none() | SOME_ITEMS,
    categories=st.lists(st.sampled_from([*GENRES, "Unheard of"]), max_size=3),
    min_rating=st.none() | st.floats(0, 6),
    repeats=st.booleans(),
)
def test_a_filtered_list_is_the_whole_list_less_what_is_not_allowed(
    queries, n, exclude, candidates, categories, min_rating, repeats
):
    whole = queries.recommend("u1", ITEMS, candidates=named("i", range(ITEMS)), repeats=True).items
    ratings = queries.predict(pa.array(["u1"] * len(whole)), pa.array(names(whole))).rating
    given = {each["item"]: each["rating"] for each in tastes().to_pylist() if each["user"] == "u1"}
    assert len(whole) == ITEMS - len({"i8", *(item for item in given if given[item] < 3)})
    allowed = [
        each
        for each, rating in zip(whole, ratings, strict=True)
        if each.item not in exclude
        and (repeats or each.item not in given)
        and (candidates is None or each.item in candidates)
        and (not categories or genre(each.item) in categories)
        and (min_rating is None or rating >= min_rating)
    ]
    filters = exclude, candidates, categories, min_rating, repeats
    longest = queries.recommend("u1", 2 * ITEMS, (), *filters).items
    assert queries.recommend("u1", n, (), *filters).items == longest[:n]
    longest = [each for each in longest if each.reason.source != "candidate"]
    made = queries.loop.ranking.ranker.view().shortlist
    shortlisted = set(map(queries.loop.items.text_of, made.items[: made.size[0]].tolist()))
    head = [each for each in allowed if each.item in shortlisted]
    assert longest[: len(head)] == head
    assert sorted(names(longest)) == sorted(names(allowed))


@pytest.mark.parametrize("task", ["both", "ranking", "rating"])
def test_each_strategy_gives_a_fitting_list(task):
    queries = trained(tastes(20_000, random_seed=2), task=task)
    before = digest(queries.loop)
    personal = queries.recommend("u2", n=5, repeats=True)
    visitor = queries.recommend("stranger", n=5, recent=["i3", "unknown", "i7"])
    assert personal.strategy == "personal"
    assert {each.categories for each in personal.items} == {("Horror",)}
    assert visitor.strategy == "recent_items"
    assert set(map(genre, names(visitor.items))) == {"Western"}
    assert not {"i3", "i7"} & set(names(visitor.items))
    similar = names(queries.similar("i1", n=5))
    assert (set(map(genre, similar)), "i1" in similar) == ({"Drama"}, False)
    assert queries.similar("unknown") == []
    assert queries.recommend(recent=["unknown"]).strategy == "trending"
    assert digest(queries.loop) == before

    learn(queries, hide(similar[0]))
    assert similar[0] not in names(queries.recommend(n=999).items + queries.similar("i1", n=999))


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_the_first_hit_of_a_stream_tops_a_strangers_list(task):
    queries = trained(tastes(20_000, random_seed=2), task=task)
    learn(queries, make_batch([f"new{n}" for n in range(900)], ["hit"] * 900, [5.0] * 900))
    trending = queries.recommend(n=1)
    assert (trending.strategy, names(trending.items)) == ("trending", ["hit"])


def test_an_item_that_is_neither_liked_nor_described_is_in_no_list():
    disliked = make_batch(["u1"], ["flop"], [1.0])
    described = detail_events([("unseen", Details("Soon", ["Drama"]))])
    queries = trained(disliked, described, ranking={"liked_from": 4})
    assert {"flop", "unseen"} & set(names(queries.recommend(n=999).items)) == {"unseen"}
    assert (queries.item("flop").known, queries.item("unseen").known) == (True, False)
    assert make_status(queries.loop).items == len(queries.loop.items) - 1
    learn(queries, make_batch(["u1"], ["unseen"], [1.0]))
    assert make_status(queries.loop).items == len(queries.loop.items)


def test_details_change_field_by_field():
    queries = trained()

    def shown(details):
        learn(queries, detail_events([("i1", details)]))
        (item,) = queries.recommend(candidates=["i1"]).items
        return item.title, item.categories

    assert shown(Details("New")) == ("New", ("Drama",))
    assert shown(Details(categories=["b", "a", "b"])) == ("New", ("b", "a"))
    assert shown(Details("", [])) == (None, ())


def test_hiding_and_details_outlive_expiry_and_never_pass_to_the_rows_next_owner():
    queries = trained(hide("i1"), expiry={"item_days": 1})
    assert queries.recommend(candidates=["i2"]).items[0].title == "Film 2"
    for day in range(10, 70, 10):
        ids = ["u0"] * STEP, ["i0"] * STEP
        learn(queries, make_batch(*ids, np.full(STEP, 3.0), np.full(STEP, day * 86_400_000)))
    assert len(queries.loop.items) == 1
    new = [f"new{n}" for n in range(ITEMS)]
    learn(queries, make_batch(["u1"] * (ITEMS + 2), [*new, "i1", "i2"], [4.0] * (ITEMS + 2)))
    listed = {each.item: each.title for each in queries.recommend(n=999).items}
    assert listed == dict.fromkeys(new) | {"i0": "Film 0", "i2": "Film 2"}


def test_an_erased_user_is_a_stranger():
    queries = trained()
    assert len(queries.user("u1").recent) == 16
    learn(queries, erasures(["u1"]))
    assert queries.recommend("u1") == queries.recommend()
    assert (queries.user("u1").known, queries.user("u1").recent) == (False, [])
    assert len(set(everyone := queries.some_users(999))) == len(queries.loop.users)
    assert "u1" not in everyone


@pytest.mark.parametrize("task", ["both", "ranking", "rating"])
def test_an_empty_model_gives_empty_lists(task):
    queries = Queries(Loop(settings_with({"task": task})))
    queries.warm_up()
    assert queries.recommend("u").items == queries.similar("i") == []
    assert make_status(queries.loop).rating_scale is None
    assert make_history(queries.loop).rmse.events == []
    with pytest.raises(DriftrecError, match="rating"):
        queries.predict(pa.array(["u"]), pa.array(["i"]))


def test_a_state_without_seen_items_does_not_pretend_to_leave_them_out():
    with pytest.raises(DriftrecError, match="keeps no seen items"):
        trained(task="rating").recommend("u1", repeats=False)


def test_history_merges_blocks_without_losing_their_errors():
    loop = Loop(settings_with({"task": "rating"}))
    stream = tastes(2048 * 200)
    stream = with_column(
        stream, "user", (np.arange(len(stream)) % 200).astype(str)
    )  # no duplicates
    errors = loop.process(stream).predictions - stream["rating"].to_numpy()
    curve = make_history(loop).rmse
    assert curve.events == list(range(4096, len(stream) + 1, 4096))
    assert curve.learner == pytest.approx(np.sqrt(np.square(errors).reshape(-1, 4096).mean(1)))
