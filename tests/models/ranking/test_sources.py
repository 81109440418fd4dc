"""The sources' features, against plain sums over the log."""

import math
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

from driftrec.events.batch import joined, with_column
from driftrec.events.details import Details, detail_events
from driftrec.loop.prequential import Loop
from driftrec.models.ranking.history import VISIT_GAP
from driftrec.models.ranking.lists import FEATURE_COLUMNS
from driftrec.models.ranking.shortlist import CONTEXT
from driftrec.models.ranking.sources import covisit_sums, covisits, trends
from driftrec.queries.queries import Queries
from tests.models.ranking.logs import grouped, named, unrated
from tests.models.ranking.plain_history import Entry, with_entry
from tests.support.servers import settings_with

ITEMS = 150
USERS, CHOSEN = grouped(700, users=25, items=ITEMS - 2)
SECONDS = 10**9 + np.random.default_rng(1).choice([0, 1, 40], len(USERS)).cumsum()
TYPES = np.random.default_rng(2).choice(["view", "view", "cart", "purchase"], len(USERS))
FIRSTS = np.sort(np.unique(USERS * ITEMS + CHOSEN, return_index=True)[1])
"""The numbers of the events that count: in so short a log, no repeat does."""


def make_details(random):
    words = ["Red", "RED", "lamp", "mug", "tea-pot", "größe", "4K", "old", "new,", "(set)"]
    title = " ".join(random.choice(words, random.integers(5)))
    return Details(title, random.choice(list("abcde"), random.integers(3), replace=False).tolist())


DETAILS = [make_details(np.random.default_rng(item)) for item in range(ITEMS)]


def squash(value):
    """The logarithm, drawn straight between powers of two."""
    mantissa, exponent = math.frexp(1 + value)
    return (exponent - 2 + 2 * mantissa) / 4


@pytest.fixture(scope="module")
def queries():
    loop = Loop(settings_with({"task": "ranking"}))
    details = detail_events(list(zip(named("i", range(ITEMS)).tolist(), DETAILS, strict=True)))
    loop.process(
        joined([details, with_column(unrated(USERS, CHOSEN, 1000 * SECONDS), "type", TYPES)])
    )
    return Queries(loop)


def features_for(queries, user=None, recent=()):
    """Of every item, by its number and the feature's name."""
    asker = None if user is None else f"u{user}"
    queries.recommend(asker, recent=named("i", recent), candidates=named("i", range(ITEMS)))
    ranker = queries.loop.ranking.ranker
    made = ranker.view().shortlist
    rows = made.items[: made.size[0]].tolist()
    assert len(rows) == ITEMS > len(set(CHOSEN))
    return {
        int(queries.loop.items.text_of(row)[1:]): {
            name: values[column] for name, column in FEATURE_COLUMNS.items() if column < len(values)
        }
        for row, values in zip(rows, made.features + ranker.combiner.centre, strict=False)
    }


def context_of(user, recent):
    items = [*CHOSEN[user == USERS].tolist(), *recent]
    return list(dict.fromkeys(reversed(items)))[:CONTEXT]


def entries_of(user):
    """Item, time and first event's number of each entry."""
    entries = []
    for number in np.flatnonzero(user == USERS).tolist():
        entry = Entry(CHOSEN[number], True, number in FIRSTS, SECONDS[number], number)
        entries = with_entry(entries, entry)
    return [(each.item, each.time, each.number) for each in entries]


def add_walks(sums, user, context, starts):
    """`starts` has the age and the weight of each item from which histories are read."""
    occurrences = Counter(CHOSEN[FIRSTS])
    for neighbour in set(USERS) - {user}:
        entries = entries_of(neighbour)
        counted = [(place, *entry) for place, entry in enumerate(entries) if entry[2] in FIRSTS]
        shared = [item for _, item, *_ in counted if item in context]
        overlap = sum(0.85 ** context.index(i) / math.log(3 + occurrences[i]) for i in shared)
        for place, item, time, number in (each for each in counted if each[1] in starts):
            age, start_weight = starts[item]
            measures = {
                covisit_sums.RARITY: start_weight / occurrences[item] ** 0.5,
                covisit_sums.OVERLAP: overlap**2,
                covisit_sums.CLOSENESS: overlap**4,
                covisit_sums.COSINE: overlap / len(entries) ** 0.5,
                covisit_sums.FRESHNESS: (500 + len(USERS) - 1 - number) ** -0.5,
            }
            for other_place, other, other_time, _ in counted:
                if not 0 < abs(other_place - place) <= covisit_sums.REACH:
                    continue
                gap = abs(other_time - time)
                holds = {"same_minute": gap <= 60, "same_visit": gap <= VISIT_GAP}
                for name, (steps, ages, measure, _) in covisit_sums.SUMS.items():
                    weight = measures[measure]
                    step = steps[other_place - place + covisit_sums.REACH]
                    sums[name][other] += weight * step * ages[age] * holds.get(name, 1)


def plain_covisits(user, context):
    sums = defaultdict(Counter)
    add_walks(sums, user, context, {item: (age, 1) for age, item in enumerate(context)})
    nearest = [each for each in sums["near_lately"].most_common() if each[0] not in context]
    hops = {item: (CONTEXT, weight) for item, weight in nearest[: covisits._SECOND_HOPS]}
    add_walks(sums, user, context, hops)
    return sums


ASKERS = pytest.mark.parametrize(
    ("user", "recent"),
    [(3, []), (None, [4, 8, 4, 1]), (6, [2, 9])],
    ids=["user", "visitor", "both"],
)


@ASKERS
def test_covisits_are_plain_sums_over_other_users_histories(queries, user, recent):
    features = features_for(queries, user, recent)
    expected = plain_covisits(user, context_of(user, recent))
    assert set(expected) == set(covisits.FEATURES)
    for name, sums in expected.items():
        best = max(sums.values())
        found = [each[f"covisits_{name}"] for each in features.values()]
        wanted = [(sums[item] / best) ** 0.5 for item in features]
        assert found == pytest.approx(wanted, abs=2e-3), name


@ASKERS
def test_trends_are_fading_counts_of_other_users(queries, user, recent):
    for item, features in features_for(queries, user, recent).items():
        numbers = np.array([n for n in FIRSTS if CHOSEN[n] == item and USERS[n] != user])
        for name, lifetime in zip(("fast", "medium", "slow"), trends._LIFETIMES, strict=True):
            trend = np.exp((numbers - len(USERS)) / lifetime).sum()
            assert features[f"trends_{name}"] == pytest.approx(squash(4 * trend), abs=1e-4)
        assert features["trends_likes"] == pytest.approx(squash(len(numbers)), abs=1e-4)


def test_own_items_are_described_by_what_the_user_did(queries):
    context = context_of(3, [])
    for item, features in features_for(queries, 3).items():
        types = TYPES[(USERS == 3) & (item == CHOSEN)].tolist()
        expected = {
            "own_is_own": bool(types),
            "own_likes": 2 * squash(len(types)),
            "own_intent": "cart" in types,
            "own_purchase": "purchase" in types,
            "own_is_last": item == context[0],
        }
        found = [features[name] for name in expected]
        assert found == pytest.approx(list(map(float, expected.values())), abs=1e-4)


@ASKERS
@pytest.mark.parametrize("part", ["words", "categories"])
def test_content_is_the_cosine_of_tf_idf_vectors(queries, part, user, recent):
    def terms_of(details):
        words = re.findall(r"\w+", details.title.lower())
        return set(words if part == "words" else details.categories)

    terms = {item: terms_of(DETAILS[item]) for item in range(ITEMS)}
    frequencies = Counter(term for each in terms.values() for term in each)
    vectors = {}
    for item, own in terms.items():
        vector = np.array(
            [(t in own) * (squash(len(terms) + 1) - squash(n)) for t, n in frequencies.items()]
        )
        vectors[item] = vector / (np.linalg.norm(vector) or 1)
    context = np.array([vectors[item] for item in context_of(user, recent)])
    ages = np.arange(len(context))
    for item, features in features_for(queries, user, recent).items():
        cosines = context @ vectors[item]
        assert features[f"content_{part}_last"] == pytest.approx(2 * cosines @ 0.3**ages, abs=2e-3)
        assert features[f"content_{part}_lately"] == pytest.approx(cosines @ 0.85**ages, abs=2e-3)
