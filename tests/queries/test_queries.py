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
from driftrec.queries import queries as queries_module
from driftrec.queries.queries import Queries
from driftrec.queries.status import make_history, make_status
from driftrec.store.parts import digest
from driftrec.tuner.tuner import STEP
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
    return trained(hide("i8"))


@pytest.mark.parametrize(
    "ranking", [{}, {"repeats": True}, {"liked_from": 4}, {"embedding_size": 20}], ids=str
)
def test_what_is_served_is_what_is_scored(ranking):
    queries = Queries(Loop(settings_with({"ranking": ranking | {"score_every": 1}})))
    learn(queries, hide("i8", "i9"), tastes(300))
    stream, found = tastes(400, random_seed=1), 0
    for index, event in enumerate(stream.to_pylist()):
        listed = names(queries.recommend(event["user"], n=ITEMS).items)
        expected = queries.predict(pa.array([event["user"]]), pa.array([event["item"]])).rating
        processed = learn(queries, stream[index : index + 1])
        assert processed.predictions == pytest.approx(expected)
        if not np.isnan(rank := processed.ranks[0]):
            found += event["item"] in listed
            assert rank == (1 + listed.index(event["item"]) if event["item"] in listed else np.inf)
    assert found > 200


@pytest.mark.parametrize("size", [5, 64, 100])
def test_a_short_list_is_exact_while_the_model_learns_and_retunes(size):
    """A list of candidates gets true scores throughout, and the whole catalogue bounds first."""
    tuner = {"enabled": True, "first_window": 1024, "longest_window": 4096}
    ranking = {"embedding_size": size, "learning_rate": 0.003}
    loop = Loop(settings_with({"task": "ranking", "ranking": ranking, "tuner": tuner}))
    queries, random, everything = Queries(loop), np.random.default_rng(0), range(3000)
    for step, events in enumerate([1, 1500, 30, 4000, 30, 30_000, 30, 20_000, 30]):
        users = random.integers(50, size=events)
        items = (users + 100 * step + 2000 ** random.random(events)).astype(int)
        learn(queries, make_batch(users.astype(str), items.astype(str), [None] * events))
        for user in (None, *range(10)):
            assert queries.recommend(user) == queries.recommend(user, candidates=everything)
    assert any(decision.adopted for decision in loop.decisions)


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
    whole = queries.recommend("u1", n=ITEMS, repeats=True).items
    ratings = queries.predict(pa.array(["u1"] * len(whole)), pa.array(names(whole))).rating
    seen = {event["item"] for event in tastes().to_pylist() if event["user"] == "u1"}
    expected = [
        each
        for each, rating in zip(whole, ratings, strict=True)
        if each.item not in exclude
        and (repeats or each.item not in seen)
        and (candidates is None or each.item in candidates)
        and (not categories or genre(each.item) in categories)
        and (min_rating is None or rating >= min_rating)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(queries_module, "_LONGEST_SHORTLIST", 70)
        answer = queries.recommend(
            "u1", n, (), exclude, candidates, categories, min_rating, repeats
        )
    assert answer.items == expected[:n]
    assert len(whole) == ITEMS - 1
    assert sorted(whole, key=lambda each: -each.score) == whole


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

    learn(queries, make_batch([f"new{n}" for n in range(900)], ["hit"] * 900, [5.0] * 900))
    trending = queries.recommend(n=1)
    assert (trending.strategy, names(trending.items)) == ("trending", ["hit"])
    learn(queries, hide("hit"))
    assert "hit" not in names(queries.recommend(n=999).items + queries.similar("i1", n=999))


def test_an_item_that_nobody_has_liked_is_no_candidate():
    disliked = make_batch(["u1"], ["flop"], [1.0])
    described = detail_events([("unseen", Details("Soon", ["Drama"]))])
    queries = trained(disliked, described, ranking={"liked_from": 4})
    assert queries.recommend("u2", candidates=["flop", "unseen"]).items == []
    assert not {"flop", "unseen"} & set(names(queries.recommend(n=999).items))
    assert (queries.item("flop").known, queries.item("unseen").known) == (True, False)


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
