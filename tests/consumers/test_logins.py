"""Logins through real Kafka: from messages, from the control topic and from the archive."""

import pytest

from driftrec.consumers.history import HistorySource
from driftrec.consumers.trainer import Trainer
from driftrec.events.batch import erasures, joined, merges, now
from driftrec.files.reader import EventFile
from driftrec.kafka.scan import scan
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import archive_topic
from driftrec.loop.prequential import Loop
from driftrec.producers.control import ControlWriter
from driftrec.producers.replay import Replayer
from driftrec.store.parts import digest
from tests.consumers.test_archive import admin, delete, expire, learned, no_warm_up  # noqa: F401
from tests.loop.test_logins import history
from tests.support.servers import settings_with
from tests.support.topics import stored

# ruff: noqa: F811  (fixtures of another module)

HOUR = 3_600_000


def saw(user, item, hours_ago, **more):
    return {"user": user, "item": item, "timestamp": now() - hours_ago * HOUR} | more


@pytest.mark.parametrize("loss", [None, "expire", "delete"])
def test_a_new_state_has_the_merges_and_erasures_of_a_live_one(
    cluster, topic, send, learned, tmp_path, loss, request
):
    writer = ControlWriter(cluster, topic)
    send([saw("ann", "a", 9), saw("tablet", "b", 8), saw("gone-phone", "x", 8)])
    send([saw("gone-laptop", "y", 7), saw("gone-account", "z", 7, merged_from="gone-laptop")])
    writer.write(merges(["tablet", "gone-phone"], ["ann", "gone-account"], now() - 6 * HOUR))
    send([saw("tablet", "c", 5)])
    writer.write(merges(["tablet"], ["bob"], now() - 4 * HOUR))
    assert history(learned("live"), "gone-account") == "xyz"

    send([saw("tablet", "d", 3), saw("gone-phone", "x", -8), saw("gone-laptop", "y", -8)])
    writer.write(erasures(["gone-account"]))
    live = learned("live")
    if loss:
        request.getfixturevalue(loss)()
    for name, loop in (("live", live), ("new", learned("new"))):
        assert [history(loop, user) for user in ("ann", "bob", "tablet")] == ["ab", "c", "d"]
        assert len(loop.users) == 3
        assert not any(b"gone-" in blob for blob in stored(tmp_path / name).values())
    assert b'["merged","ann","tablet"]' in [m.key() for m in scan(cluster, archive_topic(topic))]

    send([saw("gone-phone", "e", -9)])
    assert history(learned("new"), "gone-phone") == "e"


@pytest.mark.parametrize("wire", ["arrow", "json"])
def test_a_file_with_sessions_and_its_topic_give_the_same_model(
    cluster, sender, topic, learned, tmp_path, wire
):
    rows = ["user_id,session_id,item_id,event_type,timestamp"]
    for number in range(600):
        session, place = divmod(number, 6)
        user = session % 30 if place >= 3 and session % 4 else ""
        item, kind = ("", "login") if place == 3 and session % 2 else (number % 41, "view")
        rows.append(f"{user},{session},{item},{kind},{1_700_000_000 + number}")
    (tmp_path / "log.csv").write_text("\n".join(rows))
    events = joined(list(EventFile(tmp_path / "log.csv")))
    cluster.ensure_topic(topic)
    Replayer(sender, topic, 1, wire, batch_size=50).send(events)
    sender.flush()
    trained = learned()
    from_file = Loop(trained.settings)
    from_file.process(events)
    assert digest(from_file) == digest(trained)
    assert (len(trained.logins), len(trained.users)) == (30, 30 + 25)


def test_a_login_that_a_history_has_is_not_applied_again(cluster, topic, tmp_path):
    rows = [
        "user,session,item,type,timestamp",
        ",pc,a,view,1700000000",
        "ann,pc,,login,1700000060",
        "ann,pc,b,view,1700000120",
        ",pc,c,view,1700030000",
        "bob,pc,,login,1700040000",
        "bob,pc,d,view,1700040060",
    ]
    for name, lines in (("history.csv", rows[:5]), ("all.csv", rows)):
        (tmp_path / name).write_text("\n".join(lines))
    cluster.ensure_topic(topic)
    sender = Sender(cluster)
    Replayer(sender, topic, 1, "arrow").send(joined(list(EventFile(tmp_path / "all.csv"))))
    sender.flush()
    source = HistorySource(str(tmp_path / "history.csv"))
    trainer = Trainer(settings_with(), cluster, topic, None, history=source)
    trainer.run(until_idle=True)
    assert [history(trainer.status.loop, user) for user in ("ann", "bob")] == ["ab", "cd"]
