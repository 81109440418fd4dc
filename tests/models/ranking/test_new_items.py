"""Items that are described and have had no event: their content, and their trial."""

import numpy as np
import pytest

from driftrec import Recommender
from driftrec.events.batch import Kind, control_events, joined
from driftrec.events.details import Details, detail_events
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.exploration import SLOTS, TURN
from driftrec.store.parts import digest
from driftrec.tuner.tuner import STEP
from tests.models.ranking.logs import grouped, listed, named, unrated
from tests.queries.shop import ITEMS, ids, stocked
from tests.support.servers import hide, settings_with

USERS = [f"u{user}" for user in range(240)]


def carry_on(model, events):
    """With dislikes, which pass the time and cost no list."""
    model.learn(["idler"] * events, ["carrier"] * events, types=["dislike"] * events)


def share_of_lists(model, item):
    return np.mean([item in listed(model, user) for user in USERS])


@pytest.mark.parametrize("later_events", [0, 1])
def test_a_new_item_is_listed_by_its_content(later_events):
    model = stocked({"ranking.exploration": 0, "ranking.near_copies": 10})
    model.describe("fresh", "tea cup shade1x7 tall", ["tea cup"])
    carry_on(model, later_events)
    assert not model.item("fresh").known
    for recent, is_listed in (("cup7", True), ("lamp7", False)):
        assert ("fresh" in listed(model, None, 35, recent=[recent])) == is_listed
    (fresh,) = model.recommend(recent=["cup7"], candidates=["fresh"]).items
    assert (fresh.reason.source, fresh.reason.item) == ("new", "cup7")
    similar = model.similar("fresh", 100)
    assert similar[0].item == "cup7"
    assert similar[0].reason.source == "content"
    assert {ITEMS[item][0] for item in ids(similar)} == {1}
    assert sum(item.startswith("cup") for item in listed(model, recent=["fresh"], n=5)) >= 3


def test_an_item_like_no_other_gets_a_short_trial_in_a_few_lists():
    model = stocked()
    model.describe_many(["poor", "good"], ["odd thing", "strange affair"])
    assert 0.03 < share_of_lists(model, "poor") + share_of_lists(model, "good") < 0.11
    assert not any({"poor", "good"} <= set(listed(model, user)) for user in USERS)
    model.learn(USERS[::2], ["good"] * 120)
    carry_on(model, SLOTS * TURN)
    model.describe("poor", "odd thing")
    assert share_of_lists(model, "poor") == 0
    assert share_of_lists(model, "good") > 0.2
    model.hide("poor")
    model.unhide("poor")
    assert share_of_lists(model, "poor") > 0.02


def test_every_item_of_a_large_delivery_has_its_turn():
    model = Recommender({"task": "ranking"})
    delivery = named("new", range(3 * SLOTS)).tolist()
    model.describe_many(delivery, delivery)
    turns = []
    for _ in range(4 * SLOTS):
        turns += on_trial(model)
        carry_on(model, TURN)
    assert set(turns) == set(delivery)
    assert max(map(turns.count, delivery)) == SLOTS


def test_descriptions_give_one_state_however_they_are_cut():
    random = np.random.default_rng(0)
    titles = [None, "red mug", "blue mug", "red hat", ""]

    def descriptions(count):
        pairs = random.integers([60, len(titles)], size=(count, 2))
        return detail_events([(f"i{item}", Details(titles[title])) for item, title in pairs], at=0)

    events = unrated(*grouped(700, users=20, items=40))
    hidden = named("i", random.integers(60, size=40)).tolist()
    back = control_events(Kind.UNHIDE, items=hidden)
    parts = descriptions(80), events[:300], hide(*hidden), descriptions(80), back, events[300:]
    stream = joined(list(parts))
    loops = [Loop(settings_with({"task": "ranking"})) for _ in range(2)]
    loops[0].process(stream)
    for start in range(0, len(stream), 3):
        loops[1].process(stream[start : start + 3])
    assert digest(loops[0]) == digest(loops[1])


def on_trial(model):
    loop = model._state.loop
    slots = loop.ranking.ranker.trials.view().slots
    return set(map(loop.items.text_of, slots[slots >= 0].tolist()))


def test_no_trial_goes_to_an_item_that_is_hidden_nameless_disliked_or_merely_unhidden():
    model = Recommender({"task": "ranking", "ranking.exploration": 1})
    model.hide("early")
    model.describe_many(["early", "poor", "flop"], ["a", "b", "c"])
    model.describe("nameless", attributes={"stock": 0})
    assert on_trial(model) == {"poor", "flop"}
    model.learn(["x", "y", "z", "x"], ["flop"] * 3 + ["undescribed"], types="dislike")
    model.learn(range(20), named("liked", range(20)))
    assert {"poor", "flop"} & set(listed(model)) == {"poor"}
    carry_on(model, SLOTS * TURN)
    model.hide("undescribed")
    model.unhide("early", "poor", "undescribed")
    assert on_trial(model) == {"early"}
    assert "undescribed" not in listed(model, n=100)


def test_the_latest_item_is_tried_first_whatever_its_row():
    model = Recommender({"task": "ranking"})
    model.hide("old0")
    for names in (named("old", range(100)), ["new"]):
        model.describe_many(names, names)
    model.unhide("old0")
    carry_on(model, 3 * TURN)
    assert {"old0", "new", "old99"} < on_trial(model)


def test_expiry_takes_items_from_the_queue_and_unhiding_brings_one_back():
    model = Recommender({"task": "ranking", "expiry.item_days": 1, "tuner.enabled": False})
    names = named("old", range(2000)).tolist()
    model.describe_many(names, names)
    model.hide("old5")
    for step in range(5):
        model.describe("old900", "old900")
        model.learn("idler", ["carrier"] * STEP, None, 1.7e9 + 2e5 * step, "dislike")
    assert listed(model) == ["old900"]
    assert on_trial(model) <= {"old900"}
    model.unhide("old5")
    assert sorted(listed(model)) == ["old5", "old900"]


def test_a_new_item_is_among_the_similar_items_of_its_twin():
    model = stocked()
    model.describe("twin", "tea cup shade1x7", ["tea cup"])
    (twin,) = [each for each in model.similar("cup7", 30) if each.item == "twin"]
    assert twin.reason.source == "content"
    assert "twin" not in ids(model.similar("lamp7", 20))
