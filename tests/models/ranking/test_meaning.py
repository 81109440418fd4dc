"""What events mean, as a user of `Recommender` meets it."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from driftrec import Recommender, evaluate
from driftrec.events.batch import numbers
from driftrec.files.reader import EventFile
from driftrec.files.titles import read_titles
from driftrec.models.ranking.opinions import fit_scale
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.models.ranking.logs import (
    DAY,
    MINUTE,
    everything,
    grouped,
    listed,
    named,
    small_shop,
)
from tests.support.servers import served

UNTUNED = {"task": "ranking", "tuner.enabled": False}
SHOP = small_shop()
TODAY = int(numbers(SHOP.events["timestamp"], 0)[-1]) + MINUTE
CUSTOMERS = named("u", range(100)).tolist()


def table_of(batch):
    return pa.table(batch).drop_columns("kind")


def describe(recommender, details):
    recommender.describe_many(
        list(details),
        [each.title for each in details.values()],
        [each.categories for each in details.values()],
    )


@pytest.fixture(scope="module")
def saved_shop(tmp_path_factory):
    location = tmp_path_factory.mktemp("shop")
    recommender = Recommender(UNTUNED)
    describe(recommender, SHOP.details)
    recommender.learn(table_of(SHOP.events))
    recommender.save(location)
    return location


@pytest.fixture
def shop(saved_shop):
    return Recommender.load(saved_shop)


def act(recommender, user, kind, *items, at=TODAY):
    """One event for each item, a second apart."""
    count = len(items)
    times = at + 1000 * np.arange(count)
    recommender.learn([user] * count, items, timestamps=times, types=[kind] * count)


def of_category(category, count=5):
    return named("i", category + 10 * np.arange(count)).tolist()


def share_of(category, items):
    return np.mean([int(item[1:]) % 10 == category for item in items])


@pytest.mark.parametrize("dislike", ["dislike", "Return", "CANCELLED", "thumbs-down"])
@pytest.mark.parametrize("like", ["cart", "purchase"])
def test_a_dislike_keeps_the_item_out_until_it_is_liked_again(shop, dislike, like):
    act(shop, "ann", "purchase", "i3")
    assert "i3" in everything(shop, "ann")
    for kind in (dislike, "view"):
        act(shop, "ann", kind, "i3")
        assert "i3" not in everything(shop, "ann", repeats=True)
        assert listed(shop, "ann", candidates=["i3"]) == []
        assert shop.user("ann").recent == []
    assert "i3" in everything(shop, "bob")
    act(shop, "ann", like, "i3")
    assert "i3" in listed(shop, "ann")


def test_a_customer_is_offered_everything_but_what_they_last_returned(shop):
    barred = {user: set() for user in CUSTOMERS}
    for event in SHOP.events.to_pylist():
        if event["user"] in barred and event["type"] == "return":
            barred[event["user"]].add(event["item"])
        elif event["user"] in barred and event["type"] != "view":
            barred[event["user"]].discard(event["item"])
    assert sum(map(len, barred.values())) > 5
    offered = everything(shop)
    for user, items in barred.items():
        assert everything(shop, user) == offered - items


@pytest.mark.parametrize("before", [(), ("view", "cart", "purchase")], ids=["unseen", "bought"])
def test_dislikes_bring_no_similar_items_in(shop, before):
    shares = []
    for category in range(10):
        items = of_category(category)
        for kind in (*before, "return"):
            act(shop, f"critic{category}", kind, *items)
        act(shop, f"fan{category}", "view", *items)
        users = f"critic{category}", None, f"fan{category}"
        shares.append([share_of(category, listed(shop, user, exclude=items)) for user in users])
    critic, stranger, fan = np.mean(shares, axis=0)
    assert fan > 0.7
    assert critic <= stranger + 0.05


@pytest.mark.parametrize("kind", ["view", "add_to_cart", "purchase"])
def test_viewed_carted_and_bought_items_stay_listable(shop, kind):
    act(shop, "ann", kind, "i3")
    assert "i3" in listed(shop, "ann", 20)
    assert "i3" in listed(shop, None, 20, recent=["i3"])
    assert "i3" not in everything(shop, "ann", repeats=False)
    assert "i3" not in everything(shop, recent=["i3"], repeats=False)


def lists_with(recommender, item):
    return sum(item in listed(recommender, user) for user in [None, *CUSTOMERS])


def test_the_bots_item_stays_out_of_other_peoples_lists(shop):
    assert lists_with(shop, SHOP.bot_item) <= 2
    act(shop, SHOP.bot, "view", *[SHOP.bot_item] * 1000)
    assert lists_with(shop, SHOP.bot_item) <= 2


@pytest.mark.parametrize("kind", ["view", "purchase"])
def test_a_bot_gains_little_by_alternating_its_item_with_popular_ones(shop, kind):
    popular = listed(shop, n=20)
    act(shop, "bot", kind, *[each for item in popular * 50 for each in (item, "pushed")])
    assert lists_with(shop, "pushed") <= 2
    assert sum("pushed" in listed(shop, recent=[item]) for item in popular) <= 1


@pytest.mark.parametrize("reloads", [16, 1000])
def test_reloads_do_not_displace_the_context(shop, reloads):
    for user, times in (("ann", 1), ("bob", reloads)):
        act(shop, user, "view", *of_category(3, 8), *["i13"] * times)
    assert shop.user("bob").recent == shop.user("ann").recent
    assert len(shop.user("bob").recent) == 8
    assert len(set(listed(shop, "bob")) & set(listed(shop, "ann"))) >= 6


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_a_backfill_does_not_displace_todays_items(shop, order):
    act(shop, "ann", "view", *of_category(3))
    old = np.resize(of_category(7, 30), 600)
    times = TODAY - 20 * DAY + MINUTE * np.arange(600)
    shop.learn(["ann"] * 600, old, timestamps=times[::order], types=["view"] * 600)
    assert [each.item for each in shop.user("ann").recent[-5:]] == of_category(3)
    new = listed(shop, "ann", repeats=False)
    assert share_of(3, new) >= 0.5


@pytest.mark.parametrize("late", [MINUTE, DAY, 50 * DAY])
def test_a_late_purchase_does_not_undo_todays_return(shop, late):
    act(shop, "ann", "return", "i3", at=TODAY + 2 * DAY)
    act(shop, "ann", "purchase", "i4", "i3", at=TODAY + 2 * DAY - late)
    assert "i3" not in everything(shop, "ann")


def test_a_backfilled_return_does_not_undo_todays_purchase(shop):
    act(shop, "ann", "purchase", "i3")
    act(shop, "ann", "return", "i3", at=TODAY - 5 * DAY)
    assert "i3" in everything(shop, "ann")


def test_an_event_without_a_time_is_no_part_of_a_backfill(shop):
    act(shop, "ann", "return", "i3")
    act(shop, "bob", "view", "i4", at=TODAY - 5 * DAY)
    shop.learn(["ann"], ["i3"], types=["cart"])
    assert "i3" in everything(shop, "ann")


def test_an_item_that_everyone_turns_to_tops_a_strangers_list(shop):
    times = TODAY + 1000 * np.arange(900)
    shop.learn(named("new", range(900)), ["hit"] * 900, timestamps=times, types=["view"] * 900)
    assert listed(shop, n=1) == ["hit"]


def rated(values, settings=None, types=None):
    """A model that has had these numbers from a crowd."""
    users, items = grouped(len(values))
    recommender = Recommender(UNTUNED | (settings or {}))
    recommender.learn(named("u", users), named("i", items), values, types=types)
    return recommender


def mostly_high(steps):
    chances = np.arange(1, len(steps) + 1) ** 0.7
    return np.random.default_rng(0).choice(steps, 1200, p=chances / chances.sum()).astype(float)


@pytest.mark.parametrize(
    ("ratings", "low", "high"),
    [
        pytest.param(mostly_high(np.arange(1, 6)), [1, 2], [4, 5], id="1 to 5"),
        pytest.param(mostly_high(np.arange(1, 11) / 2), [0.5, 2], [3.5, 5], id="0.5 to 5"),
        pytest.param(mostly_high(np.arange(11)), [0, 3], [7, 10], id="0 to 10"),
        pytest.param(mostly_high([-1, 1]), [-1], [1], id="-1 or 1"),
        pytest.param(mostly_high([0, 1]), [0], [1], id="0 or 1"),
        pytest.param(1.0 * (np.arange(1200) % 8 == 0), [0], [1], id="mostly 0"),
        pytest.param(mostly_high(np.arange(-40, 41) / 4), [-10, -1], [2, 10], id="-10 to 10"),
    ],
)
def test_low_ratings_are_found_on_any_scale(ratings, low, high):
    recommender = rated(ratings)
    offered = everything(recommender)
    items = sorted(offered)[: len(low + high)]
    recommender.learn(["ann"] * len(items), items, low + high)
    assert everything(recommender, "ann") == offered - set(items)
    assert everything(recommender, "ann", repeats=True) == offered - set(items[: len(low)])
    assert [each.item for each in recommender.user("ann").recent] == items[len(low) :]


def test_a_low_rating_holds_until_a_better_one():
    recommender = rated(mostly_high(np.arange(1, 6)))
    for rating, kind, is_liked in ((5, None, True), (1, None, False), (None, "view", False)):
        recommender.learn(["ann"], ["i1"], [rating], types=[kind])
        assert ("i1" in everything(recommender, "ann", repeats=True)) == is_liked
    recommender.learn(["ann"], ["i1"], [4])
    assert "i1" in everything(recommender, "ann", repeats=True)
    assert "i1" not in everything(recommender, "ann")
    assert "i1" not in everything(recommender, recent=["i1"])


@pytest.mark.parametrize(
    "counts",
    [
        pytest.param(np.random.default_rng(0).zipf(1.7, 1200), id="heavy tail"),
        pytest.param(np.random.default_rng(0).geometric(0.5, 1200), id="few plays"),
        pytest.param(np.random.default_rng(0).lognormal(5, 1.3, 1200).round(), id="many plays"),
        pytest.param(np.ones(1200), id="all one"),
    ],
)
def test_play_counts_are_no_dislikes(counts):
    recommender = rated(counts.astype(float))
    recommender.learn(["ann"] * 2, ["i1", "i2"], [1, counts.max()])
    assert everything(recommender, "ann") == everything(recommender)
    assert [each.item for each in recommender.user("ann").recent] == ["i1", "i2"]


@pytest.mark.parametrize("view", ["view", "looked_at"])
def test_the_numbers_of_a_mapping_are_no_dislikes(view):
    mapping = {view: 1, "cart": 3, "purchase": 5}
    types = np.resize(list(mapping), 1200)
    recommender = rated([None] * 1200, {"input.types": mapping}, types)
    recommender.learn(["ann"] * 3, ["i1", "i2", "i3"], types=list(mapping))
    assert everything(recommender, "ann") == everything(recommender)
    assert [each.item for each in recommender.user("ann").recent] == ["i1", "i2", "i3"]


@pytest.mark.parametrize("crowd", [mostly_high([-1, 1]), [None] * 1200], ids=["votes", "clicks"])
def test_an_item_that_everyone_rated_down_is_absent(crowd):
    recommender = rated(crowd)
    recommender.learn(named("u", range(200)), ["flop"] * 200, [-1] * 200)
    assert "flop" not in everything(recommender)
    assert "flop" not in [each.item for each in recommender.similar("i1", 999)]


def test_a_message_delivered_twice_does_not_flatter_the_report():
    once = table_of(SHOP.events[:2500]).filter(pc.field("type") != "return")
    twice = once.take(np.arange(len(once)).repeat(2))
    plain, doubled = (evaluate(events, UNTUNED) for events in (once, twice))
    assert doubled.ranked_events <= plain.ranked_events
    assert doubled.recall_at_20 <= plain.recall_at_20 + 0.02


def test_a_new_mapping_takes_effect_on_a_saved_state(saved_shop):
    shop = Recommender.load(saved_shop, {"input.types": {"cart": "dislike", "return": "view"}})
    act(shop, "ann", "cart", "i3")
    act(shop, "ann", "return", "i4")
    assert everything(shop) - everything(shop, "ann") == {"i3"}


def test_a_new_value_of_repeats_takes_effect_on_a_saved_state(saved_shop):
    had = {event["item"] for event in SHOP.events.to_pylist() if event["user"] == "u1"}
    shop = Recommender.load(saved_shop, {"ranking.repeats": False})
    assert everything(shop) - everything(shop, "u1") == had
    assert had & everything(shop, "u1", repeats=True)


@pytest.mark.parametrize(("liked_from", "liked"), [(5, 1), ("none", 3), ("auto", 2)])
def test_a_new_value_of_liked_from_takes_effect_on_a_saved_state(tmp_path, liked_from, liked):
    rated(mostly_high(np.arange(1, 6)), {"ranking.liked_from": 2}).save(tmp_path)
    recommender = Recommender.load(tmp_path, {"ranking.liked_from": liked_from})
    items = ["i1", "i2", "i3"]
    recommender.learn(["ann"] * 3, items, [5, 4, 1])
    assert everything(recommender, "ann", repeats=True) & set(items) == set(items[:liked])


def test_new_settings_reach_a_running_replica(send, learn, state):
    def events(user):
        return [
            {"user": user, "item": "i0", "type": "view"},
            {"user": user, "item": "i1", "type": "cart"},
            {"user": user, "item": "i2", "rating": 3},
        ]

    def offered(user, **more):
        return set(client.listed(user=user, n=99, **more))

    send([{"user": f"u{n}", "item": f"i{n % 4}", "rating": 1 + n % 5} for n in range(200)])
    send(events("ann"))
    learn("--no-tuning")
    with served(open_blobs(state)) as client:
        client.wait_until_ready()
        assert offered("ann") == {"i0", "i1", "i3"}
        assert offered("ann", repeats=True) == {"i0", "i1", "i2", "i3"}
        send(events("bob"))
        changes = "input.types.cart=dislike", "ranking.liked_from=4", "ranking.repeats=false"
        learn("--no-tuning", *(word for change in changes for word in ("--set", change)))
        eventually(lambda: client.ask("users", user="bob")["known"])
        assert offered("bob") == offered("ann") == {"i3"}
        assert offered("bob", repeats=True) == {"i0", "i3"}


@cache
def genre_shares(data_dir, is_described):
    """For each genre, its share of the top ten: after five films at one star, none, and at five."""
    source = data_dir / "ml-100k/u.data"
    films = read_titles(source)
    events = pa.Table.from_batches(EventFile(source))
    recommender = Recommender(UNTUNED)
    if is_described:
        describe(recommender, films)
    recommender.learn(table_of(events))
    now = events["timestamp"][-1].value
    random = np.random.default_rng(0)
    shares = {}
    for genre in ("Children's", "Horror", "Musical", "Sci-Fi"):
        members = [film for film, details in films.items() if genre in details.categories]
        found = []
        for trial in range(25):
            five = random.choice(members, 5, replace=False).tolist()
            users = f"critic {genre} {trial}", f"fan {genre} {trial}"
            recommender.learn([users[0]] * 5, five, [1] * 5, [now] * 5)
            lists = [listed(recommender, users[0]), listed(recommender, exclude=five)]
            recommender.learn([users[1]] * 5, five, [5] * 5, [now] * 5)
            lists.append(listed(recommender, users[1]))
            recommender.erase(*users)
            found.append(np.isin(lists, members).mean(1))
        shares[genre] = np.mean(found, axis=0)
    return np.transpose(list(shares.values()))


@pytest.mark.parametrize("is_described", [False, True])
def test_five_films_at_one_star_do_not_bring_their_genre_in(data_dir, is_described):
    critic, stranger, _ = genre_shares(data_dir, is_described)
    assert (critic <= stranger + 0.01).all()


@pytest.mark.parametrize(
    "is_described",
    [False, True],
)
def test_five_films_at_five_stars_bring_their_genre_in(data_dir, is_described):
    *_, fan = genre_shares(data_dir, is_described)
    assert fan.mean() >= 0.65


def test_going_round_a_few_pages_pushes_nothing_out_of_the_history():
    with Recommender() as model:
        model.learn("ann", ["first", "second", *["a", "b", "c"] * 150])
        assert [each.item for each in model.user("ann").recent] == ["first", "second", *"abc"]


@pytest.mark.parametrize(
    ("ratings", "liked_from", "is_opinion"),
    [([0] + [1] * 99, 0.4, True), ([-1] * 5 + [1] * 70 + [2] * 15 + [12] * 10, 0, False)],
    ids=["rare no", "quantities with returns"],
)
def test_lopsided_values_keep_their_meaning(ratings, liked_from, is_opinion):
    assert fit_scale(np.array(ratings, float))[:2] == (liked_from, is_opinion)
