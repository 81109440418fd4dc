from contextlib import closing
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftrec.events.batch import Kind, control_events, erasures, joined, make_batch, merges
from driftrec.loop import logins as logins_module
from driftrec.loop.prequential import Loop
from driftrec.loop.tombstones import digests
from driftrec.queries.queries import Queries
from driftrec.settings import make_settings
from driftrec.store.parts import Changes, Update, announce_restored, digest
from driftrec.tables.ids import fingerprints
from driftrec.tables.stored import all_tables, leaves
from driftrec.tuner.tuner import STEP
from tests.support.streams import clicks, ratings, with_column

DAY = 86_400_000


def new_loop(**chosen):
    return Loop(make_settings({"tuner.enabled": False} | chosen))


def did(user, items, at, rating=None, type=None, visitor=None):
    """An event for each letter of `items`, a second apart from second `at` on."""
    count = len(items)
    times = 1000 * (at + np.arange(count))
    same = ([each] * count for each in (user, rating, type, visitor))
    users, values, types, visitors = same
    return make_batch(users, list(items), values, times, None, types, visitors)


def logs_in(user, visitor, at):
    return did(user, [None], at, type="login", visitor=visitor)


def merged(visitor, account, at):
    return merges([visitor], [account], 1000 * at)


def erased(user, at):
    return control_events(Kind.ERASE, [user], at=1000 * at)


def after(*batches, **chosen):
    loop = new_loop(**chosen)
    assert not loop.process(joined(list(batches))).faults
    return loop


def history(loop, user):
    """The items of all entries as one word, or None for an unknown user."""
    row = loop.users.row_of(user)
    items = loop.ranking.ranker.profiles.histories.of(row)["item"]
    return None if row < 0 else "".join(map(loop.items.text_of, items))


def shows(loop, user):
    """Whether a table has the id, or its fingerprint."""
    signs = user.encode(), fingerprints(pa.array([user])).tobytes()
    return any(sign in table.used.tobytes() for table in all_tables(loop) for sign in signs)


def restarted(loop):
    copy = Loop(loop.settings)
    Update(copy, list(Changes(loop).parts(everything=True))).apply()
    announce_restored(copy)
    return copy


def learned(loop):
    """All of the state, but for the ids of users and what is kept of logins."""
    tables = {leaf.path: getattr(leaf.value, "used", leaf.value) for leaf in leaves(loop)}
    return {
        path: value.tobytes() if isinstance(value, np.ndarray) else value
        for path, value in tables.items()
        if not path.startswith(("logins.", "users.", "passed_over"))
    }


WAYS = {
    "merge": lambda visitor, account, at: merged(visitor, account, at),
    "login": lambda visitor, account, at: logs_in(account, visitor, at),
}
both_ways = pytest.mark.parametrize("join", WAYS.values(), ids=WAYS)


@both_ways
def test_a_new_account_is_exactly_its_visitor(join):
    stream = ratings(1)
    visitor = stream["user"][0].as_py()
    renamed = ["ann" if user == visitor else user for user in stream["user"].to_pylist()]
    as_one = with_column(stream, "user", renamed)
    loop = after(stream[:1000], join(visitor, "ann", 0), as_one[1000:])
    assert learned(loop) == learned(after(as_one))
    assert history(loop, visitor) is None


def test_rows_that_all_have_both_ids_teach_what_they_do_without_the_second():
    stream = ratings(17)
    users = stream["user"].to_pylist()
    sessions = [f"{user}-{number // 3000}" for number, user in enumerate(users)]
    sessions[-300:] = users[:300]  # ids of accounts, which no session may take
    loop = after(with_column(stream, "visitor", sessions), task="rating")
    plain = after(stream, task="rating")
    assert learned(loop) == learned(plain)
    assert digest(loop.users) == digest(plain.users)


@both_ways
def test_two_histories_become_one_in_time_order(join):
    loop = after(did("ann", "ab", 0), did("v", "cd", 10), did("ann", "e", 20), did("v", "f", 30))
    loop.process(join("v", "ann", 40))
    assert (history(loop, "ann"), history(loop, "v")) == ("abcdef", None)
    queries = Queries(loop)
    assert not queries.user("v").known
    loop.process(did("other", "abcdefg", 50))
    listed = Queries(loop).recommend("ann", repeats=False).items
    assert [each.item for each in listed] == ["g"]


def test_an_event_with_both_ids_is_learned_after_the_merge():
    loop = after(did("ann", "a", 0), did("v", "b", 10), did("ann", "c", 20, visitor="v"))
    assert history(loop, "ann") == "abc"


@pytest.mark.parametrize("kind", ["kalman", "sgd"])
@pytest.mark.parametrize("own", [None, 3.0])
def test_a_visitors_ratings_move_the_accounts_predictions(kind, own):
    stream = ratings(3)
    items = stream["item"].unique().to_pylist()
    loop = after(
        stream, did("ann", items[:5], 0, own), did("v", items[5:25], 9, 1.0), **{"model.kind": kind}
    )

    def predicted(user):
        return Queries(loop).predict(pa.array([user] * 20), pa.array(items[25:45])).rating.mean()

    before = predicted("ann")
    visitors = predicted("v")
    loop.process(merged("v", "ann", 40))
    assert visitors + 0.5 < before
    assert abs(predicted("ann") - visitors) < (0.4 * (before - visitors) if own else 1e-6)


@both_ways
def test_a_shared_device_leaks_nothing(join):
    loop = after(did("ann", "x", 0), did("v", "a", 1), join("v", "ann", 2), did("v", "b", 3))
    assert history(loop, "v") == "b"
    loop.process(join("v", "bob", 4))
    assert (history(loop, "ann"), history(loop, "bob")) == ("xa", "b")


def test_only_a_merge_takes_the_history_of_an_account():
    loop = after(did("ann", "a", 0, visitor="v"), did("bob", "b", 1, visitor="ann"))
    assert (history(loop, "ann"), history(loop, "bob")) == ("a", "b")
    spared = restarted(loop)
    spared.process(erased("bob", 2))
    assert history(spared, "ann") == "a"
    loop.process(joined([merged("ann", "bob", 2), did("v", "c", 3)]))
    assert (history(loop, "ann"), history(loop, "bob")) == (None, "ab")
    loop.process(erased("bob", 4))
    assert len(loop.users) == len(loop.logins) == 0


def test_a_merge_that_comes_first_takes_the_events_dated_up_to_it():
    loop = after(merged("v", "bob", 20), merged("v", "ann", 10))
    loop.process(joined([did("v", "ab", 9), did("v", "c", 11), did("v", "d", 21)]))
    assert [history(loop, user) for user in ("ann", "bob", "v")] == ["ab", "c", "d"]


def test_bad_merges_are_rejected_and_a_bad_visitor_is_no_login():
    loop = after(did("v", "a", 0))
    bad = merges(["", "v", "x" * 1025, None], ["ann", "", "ann", "ann"])
    faults = loop.process(bad).faults
    assert [faults[index].split()[1] for index in range(4)] == ["visitor", "user"] + ["visitor"] * 2
    loop.process(joined([merged("v", "v", 1), did("ann", "b", 2, visitor="x" * 1025)]))
    loop.process(did("ann", [None], 3, visitor="v"))
    assert (history(loop, "v"), history(loop, "ann"), len(loop.logins)) == ("a", "b", 0)


ANN, PHONE, LAPTOP = "ann-account", "ann-phone", "ann-laptop"


def visits(join):
    return [
        did(ANN, "x", 0, 2.0),
        did(PHONE, "ab", 1, 5.0),
        join(PHONE, ANN, 3),
        did(LAPTOP, "c", 4, 4.0),
        join(LAPTOP, ANN, 5),
        did(PHONE, "d", 6, 1.0),
        did("bob", "e", 7, 3.0, visitor=LAPTOP),
    ]


@both_ways
@pytest.mark.parametrize("place", range(8))
def test_an_erasure_takes_the_visitors_however_early_it_is_read(join, place):
    stream = visits(join)
    loop = new_loop()
    news = loop.process(joined([*stream[:place], erased(ANN, 10), *stream[place:]])).news
    loop.process(joined(stream[:-1]))
    assert [user for user in (ANN, PHONE, LAPTOP) if shows(loop, user)] == []
    assert (history(loop, "bob"), len(loop.users)) == ("e", 1)
    assert {each for each, _ in news.erasures} == set(digests(pa.array([ANN, PHONE, LAPTOP])))
    loop.process(did(PHONE, "f", 11))
    assert history(loop, PHONE) == "f"


@both_ways
@pytest.mark.parametrize("saved", range(8))
def test_an_older_checkpoint_loses_them_too(join, saved):
    stream = visits(join)
    tombstones = after(*stream).process(erased(ANN, 10)).news.erasures
    loop = after(*stream[:saved])
    loop.erase_again(tombstones)
    assert [user for user in (ANN, PHONE, LAPTOP) if shows(loop, user)] == []
    loop.process(joined(stream[saved:]))
    assert (history(loop, "bob"), len(loop.users)) == ("e", 1)


def test_a_type_that_erases_takes_the_visitor_beside_it():
    closing_account = did("ann", [None], 1, type="closed", visitor="v")
    loop = after(did("v", "a", 0), closing_account, **{"input.types": {"closed": "erase"}})
    assert len(loop.users) == 0


def test_an_account_keeps_its_latest_visitors_only():
    count = logins_module.KEPT_VISITORS
    visitors = [f"v{number}" for number in range(count + 10)]
    loop = after(merges(visitors, ["ann"] * len(visitors), 0))
    kept = loop.logins.visitors_of(fingerprints(pa.array(["ann"])).item())
    assert set(kept) == set(fingerprints(pa.array(visitors[-count:])).tolist())


def test_logins_expire_and_merged_rows_are_used_again():
    loop = after(
        *visits(merged),
        merged("never-came", "never-seen", 8),
        did("busy", "a", 9, visitor="old-cookie"),
        task="rating",
        **{"expiry.user_days": 5},
    )
    rows = loop.users.row_count
    for day in range(1, 12):
        times = np.full(STEP, day * DAY)
        loop.process(make_batch(["busy"] * STEP, ["a"] * STEP, None, times))
    gone = ANN, PHONE, LAPTOP, "never-came", "never-seen"
    assert [user for user in gone if shows(loop, user)] == []
    assert (len(loop.users), len(loop.logins), shows(loop, "old-cookie")) == (1, 1, True)
    newcomers = [f"new{number}" for number in range(rows - 1)]
    loop.process(make_batch(newcomers, newcomers, None))
    assert loop.users.row_count == rows


ACCOUNTS = [f"account-{number}" for number in range(3)]
DEVICES = [f"device-{number}" for number in range(4)]
ACTS = st.one_of(
    st.tuples(st.just("browse"), st.sampled_from(ACCOUNTS + DEVICES * 3), st.none()),
    st.tuples(
        st.sampled_from(["browse", "login", "merge"]), *map(st.sampled_from, (ACCOUNTS, DEVICES))
    ),
    st.tuples(st.just("merge"), st.sampled_from(ACCOUNTS), st.sampled_from(ACCOUNTS)),
    st.tuples(st.just("erase"), st.sampled_from(ACCOUNTS + DEVICES[:1]), st.none()),
)


def acted(act, number, delay):
    what, user, visitor = act
    at = number - delay
    if what == "browse":
        return did(user, "abcdefg"[number % 7 :][:2], at, 1.0 + number % 5, visitor=visitor)
    if what == "erase":
        return erased(user, at)
    return WAYS[what](visitor, user, at)


@pytest.fixture(scope="module")
def near_a_step():
    """A loop whose tuners have windows open, and whose step ends after twenty more events."""
    stream = joined([clicks(STEP - 2020), ratings(1)])
    with closing(Loop(make_settings({"tuner.first_window": 65_536}))) as loop:
        loop.process(with_column(stream, "timestamp", [None] * len(stream)))
        yield loop


@settings(max_examples=15)
@given(
    acts=st.lists(st.tuples(ACTS, st.sampled_from([0, 0, 0, 9])), min_size=25, max_size=50),
    cuts=st.lists(st.integers(0, 80), min_size=1, max_size=20),
)
def test_cuts_and_restarts_change_nothing_and_erasure_leaves_nothing(near_a_step, acts, cuts):
    stream = joined([acted(act, 100 + number, delay) for number, (act, delay) in enumerate(acts)])
    whole = restarted(near_a_step)
    whole.process(stream)
    loop = near_a_step
    for number, (start, stop) in enumerate(pairwise([0, *sorted(cuts), 1000])):
        if number in (0, 2):
            loop = restarted(loop)
            replica = Loop(loop.settings)
            changes = Changes(loop)
        loop.process(stream[start:stop])
        Update(replica, list(changes.parts(everything=False))).apply()
        changes.saved()
    assert digest(loop) == digest(replica) == digest(whole)

    others = np.arange(near_a_step.users.row_count)
    loop.process(erasures(ACCOUNTS + DEVICES))
    assert [user for user in ACCOUNTS + DEVICES if shows(loop, user)] == []
    for leaf in leaves(loop):
        if leaf.declaration.per == "user" and ".window." not in leaf.path:
            assert not any(leaf.value.used[len(others) :].tobytes()), leaf.path
    ranker = loop.ranking.ranker
    for item in loop.items.find(pa.array(list("abcdefg"))):
        cell, slots, _ = ranker.covisits.owners.values.item(item) if item >= 0 else (0, 0, 0)
        assert (ranker.covisits.cells.values[cell : cell + slots // 4]["user"] <= 0).all()
    rehearsed = loop.rating._history._entries.used["user"]
    assert rehearsed.max() < len(others)
