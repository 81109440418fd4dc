"""Merges between two loops."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from driftrec.events.batch import Kind, control_events, make_batch, merges
from driftrec.loop.moving import give_away, take_in
from driftrec.loop.prequential import Loop
from driftrec.store.parts import digest
from driftrec.tuner.tuner import STEP
from tests.support.servers import settings_with
from tests.support.shards import recent
from tests.support.streams import clicks

START = 1_700_000_000_000


def at(second):
    return START + 1000 * second


def events(*rows):
    """Each row is a user, an item, a second, and perhaps a type and a rating."""
    users, items, seconds, types, ratings = zip(
        *((*row, None, None)[:5] for row in rows), strict=True
    )
    return make_batch(users, items, ratings, list(map(at, seconds)), types=types)


def loop_after(*batches):
    loop = Loop(settings_with({"ranking.liked_from": 3}))
    for batch in batches:
        loop.process(batch)
    return loop


def give(loop, visitor, account, second, insists=False):
    return give_away(loop, merges([visitor], [account], at(second)), np.array([insists]))[0]


def erasure(user, second):
    return control_events(Kind.ERASE, [user], at=at(second))


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["phone", "ann"]),
            st.sampled_from([(None, None), ("cart", None), ("return", None), (None, 5), (None, 1)]),
        ),
        min_size=1,
        max_size=12,
    ),
    st.integers(1, 3),
)
def test_the_account_likes_what_it_would_in_one_loop_however_often_a_letter_comes(steps, copies):
    rows = [(user, f"i{second}", second, *word) for second, (user, word) in enumerate(steps)]
    login = merges(["phone"], ["ann"], at(20))
    whole = loop_after(events(*rows), login)
    near, far = (
        loop_after(*(events(row) for row in rows if row[0] == user)) for user in ("ann", "phone")
    )
    near.process(login)
    moves = give(far, "phone", "ann", 20)
    take_in(near, moves)
    once = digest(near)
    for _ in range(copies):
        take_in(near, moves)
        take_in(near, give(far, "phone", "ann", 20))
    assert digest(near) == once
    assert recent(near, "ann") == recent(whole, "ann")
    assert (len(near.users), len(far.users)) == (1, 0)
    assert near.counts.events - near.logins.repeated + far.counts.events == len(rows)


def test_each_login_on_a_shared_device_takes_only_what_came_before_it():
    far = loop_after(events(("tablet", "a", 1), ("tablet", "b", 3), ("tablet", "c", 5)))
    logins = make_batch(["ann", "bob"], None, None, [at(2), at(4)], visitors=["tablet"] * 2)
    near = loop_after()
    take_in(near, give_away(far, logins, np.zeros(2, bool))[0])
    assert [recent(near, user) for user in ("ann", "bob", "tablet")] == [["a"], ["b"], None]
    assert recent(far, "tablet") == ["c"]


def test_only_a_merge_by_name_takes_an_account():
    far = loop_after(events(("phone", "a", 1)), merges(["phone"], ["old"], at(2)))
    assert not len(give(far, "old", "new", 3).events)
    assert give(far, "old", "new", 3, insists=True).events["item"].to_pylist() == ["a"]


def test_an_erasure_holds_wherever_it_meets_a_merge():
    visit = events(("phone", "a", 1), ("phone", "b", 3))
    login = merges(["phone"], ["ann"], at(2))

    before = loop_after(visit, erasure("ann", 9))
    assert not len(give(before, "phone", "ann", 2).events)
    after = loop_after(visit)
    moves = give(after, "phone", "ann", 2)
    after.process(erasure("ann", 9))
    assert (recent(before, "phone"), recent(after, "phone")) == (None, None)

    # The history is on its way, and its clock is ahead of the erasure's.
    near = loop_after(login, erasure("ann", 0))
    take_in(near, moves)
    assert len(near.users) == 0


def test_the_row_of_a_visitor_who_left_is_used_again():
    far = loop_after(events(("phone", "a", 1)))
    give(far, "phone", "ann", 2)
    far.process(clicks(STEP, users=5))
    far.process(events(("laptop", "b", 3)))
    assert (far.users.row_of("laptop"), recent(far, "laptop")) == (0, ["b"])
