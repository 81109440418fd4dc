"""What a shard must tell the others."""

from driftrec.consumers.shards.crossings import foreign_logins, passed_on, unapplied
from driftrec.consumers.shards.ownership import Ownership
from driftrec.events.batch import erasures, make_batch, merges
from driftrec.loop.prequential import Loop
from tests.support.servers import settings_with
from tests.support.shards import ids_in

FIRST = Ownership(0, 2)
ANN, BOB, NEAR_PHONE = ids_in(0, many=3)
PHONE, NEW_ACCOUNT = ids_in(1, many=2)


def test_a_visitor_is_asked_for_once_for_each_change_of_account():
    users = [ANN, ANN, BOB, ANN, ANN, BOB]
    items = ["i"] * 5 + [None]  # the last is rejected
    batch = make_batch(users, items, None, range(6), visitors=[PHONE] * 4 + [NEAR_PHONE, PHONE])
    logins = foreign_logins(batch, Loop(settings_with()), FIRST)
    assert logins["timestamp"].cast("int64").to_pylist() == [1, 2, 3]


def test_an_account_that_goes_with_another_is_passed_on_for_its_own_visitors_sake():
    loop = Loop(settings_with())
    loop.process(merges([PHONE], [ANN], at=1))
    loop.logins.link(merges([ANN], [NEW_ACCOUNT], at=2), may_wait=[False])
    erasure = erasures([NEW_ACCOUNT])
    assert passed_on(erasure, loop, FIRST)["user"].to_pylist() == [ANN]
    assert len(unapplied(erasure, loop, FIRST)) == 1
    loop.process(erasure)
    assert len(unapplied(erasure, loop, FIRST)) == 0
