"""Item details, hides and erasures outlast the control topic, and users' events do not."""

import json
import logging

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from hypothesis import given
from hypothesis import strategies as st

from driftrec.archive import Origin, as_batch, entries_of, read_archive
from driftrec.consumers.reader import ReadOptions
from driftrec.consumers.recovery import recover
from driftrec.consumers.trainer import Trainer
from driftrec.events.batch import Kind, control_events, erasures, joined, make_batch, now
from driftrec.events.details import Details, detail_events
from driftrec.events.wire import arrow
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.ends import Ends
from driftrec.kafka.scan import scan
from driftrec.kafka.topics import archive_topic, control_topic
from driftrec.loop.prequential import Loop
from driftrec.producers.control import ControlWriter
from driftrec.queries.queries import Queries
from driftrec.state.root import Offsets, load_newest
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.logins import RestrictedLogin
from tests.support.servers import hide, settings_with, training
from tests.support.topics import events

WRITTEN = {"known": ["u2"], "hidden": ["i1"], "details": ("Lamp", ("Light",))}


@pytest.fixture(scope="module")
def admin(cluster):
    return cluster.client(AdminClient, {}, {})


@pytest.fixture
def expire(admin, cluster, topic):
    """Does to the control topic what retention does."""

    def expire():
        (end,) = Ends.now(cluster, control_topic(topic)).offsets
        partition = TopicPartition(control_topic(topic), 0, end)
        admin.delete_records([partition])[partition].result()

    return expire


@pytest.fixture
def delete(admin, cluster, topic):
    def delete(beside=control_topic):
        name = beside(topic)
        admin.delete_topics([name])[name].result()
        eventually(lambda: not cluster.facts(name))

    return delete


@pytest.fixture
def learned(cluster, topic, tmp_path):
    """Trains a state to the end of the topics, and returns its loop."""

    def learned(name="state", skip_lost=False):
        blobs = open_blobs(tmp_path / name)
        options = ReadOptions(skip_lost=skip_lost)
        Trainer(settings_with(), cluster, topic, blobs, options).run(until_idle=True)
        return load_newest(blobs)[1].loop

    return learned


@pytest.fixture(autouse=True)
def no_warm_up(monkeypatch):
    monkeypatch.setattr("driftrec.consumers.trainer.warm_up", lambda settings: None)


def writes():
    return [
        detail_events([("i1", Details("Old", ["Light"]))]),
        hide("i1", "i2"),
        make_batch(["u1", "visitor"], ["i3", "i3"], [1.0, 2.0], [now()] * 2),
        detail_events([("i1", Details("Lamp"))]),
        joined([control_events(Kind.UNHIDE, items=["i2"]), erasures(["u1"])]),
    ]


def facts(loop):
    queries = Queries(loop)
    return {
        "known": [user for user in ("u1", "u2") if queries.user(user).known],
        "hidden": [item for item in ("i1", "i2") if queries.item(item).hidden],
        "details": (queries.item("i1").title, queries.item("i1").categories),
    }


def with_a_fast_clock():
    return [*events(100), {"user": "u1", "item": "i1", "timestamp": now() + 300_000}]


@pytest.mark.parametrize("loss", ["expire", "delete"])
def test_writes_outlast_the_control_topic(cluster, topic, send, learned, loss, request):
    send(with_a_fast_clock())
    writer = ControlWriter(cluster, topic)
    learned("stopped")
    for batch in writes():
        writer.write(batch)
    assert learned("current").counts.erasures == 1
    request.getfixturevalue(loss)()
    assert facts(learned("new")) == facts(learned("stopped", loss == "expire")) == WRITTEN
    assert not any(b"visitor" in m.value() for m in scan(cluster, archive_topic(topic)))

    send([{"user": "u1", "item": "i1", "timestamp": now() + 1}])
    for written in ([], [hide("i2")]):  # nothing is taken twice, and writing goes on
        for batch in written:
            writer.write(batch)
        for name in ("current", "stopped", "new"):
            loop = learned(name)
            assert (loop.counts.erasures, facts(loop)["known"]) == (1, ["u1", "u2"])
            assert len(facts(loop)["hidden"]) == 1 + len(written)


def test_a_running_trainer_and_writer_outlive_their_topics(cluster, topic, send, state, delete):
    send(events(100))
    writer = ControlWriter(cluster, topic)
    for _ in range(3):
        writer.write(hide("i1"))
    with training(open_blobs(state), cluster, topic) as trainer:
        eventually(lambda: trainer.status.loop and trainer.status.loop.catalogue.writes == 3)
        delete()
        delete(archive_topic)
        for batch in writes():
            writer.write(batch)
        send(events(7, first=39))
        eventually(lambda: facts(load_newest(open_blobs(state))[1].loop) == WRITTEN)
        eventually(lambda: (loop := trainer.status.loop) and loop.counts.events == 109)
    assert cluster.own_settings(archive_topic(topic)) == {"cleanup.policy": "compact"}


def test_the_command_archives_what_another_writer_left(
    brokers, cluster, sender, topic, send, run, learned, expire, state
):
    send(with_a_fast_clock())
    cluster.ensure_topic(control_topic(topic))
    messages = [*map(arrow.encode, writes()), b"no event"]
    for part in (messages[:2], messages[2:]):
        expire()
        for message in part:
            sender.send(control_topic(topic), message)
        sender.flush()
        learned()
    command = run("archive", "--brokers", brokers, "--topic", topic, "--state", state)
    assert command.wait() == 0, command.log
    assert learned("early").counts.erasures == learned().counts.erasures == 1
    expire()
    assert facts(learned("early")) == facts(learned("late")) == WRITTEN


def test_the_control_topic_keeps_events_as_long_as_the_users(cluster, topic, caplog):
    hour = {"retention.ms": "3600000", "segment.ms": "600000"}
    for name in (topic, f"{topic}-old"):
        cluster.ensure_topic(name, config=hour | {"max.message.bytes": "5000"})
    with caplog.at_level(logging.WARNING, "driftrec"):
        ControlWriter(cluster, topic)
        assert (cluster.own_settings(control_topic(topic)), caplog.messages) == (hour, [])
        for name in (control_topic, archive_topic):
            cluster.ensure_topic(name(f"{topic}-old"))
        ControlWriter(cluster, f"{topic}-old")
    wanted = [message.split()[-1] for message in caplog.messages]
    assert wanted == ["retention.ms=3600000.", "cleanup.policy=compact."]


def test_a_login_that_may_not_use_the_archive_is_warned(local_kafka, topic, caplog):
    cluster = Cluster(local_kafka.address)
    with RestrictedLogin(local_kafka) as login:
        for name, operation in ((topic, "READ"), (control_topic(topic), "WRITE")):
            cluster.ensure_topic(name)
            login.grant(operation, name, "LITERAL")
        ControlWriter(login.cluster, topic).write(erasures(["u1"]))
        assert Ends.now(cluster, control_topic(topic)).offsets == (1,)
        assert "run `driftrec archive`" in caplog.text
        assert not len(recover(login.cluster, topic, Offsets(), False).writes)
        assert "no longer has are missing" in caplog.text

        ControlWriter(cluster, topic).write(erasures(["u2"]))
        login.grant("READ", archive_topic(topic))
        assert [entry.user for entry in read_archive(login.cluster, topic)] == ["u2"]


def test_a_damaged_entry_is_skipped(cluster, sender, topic, send, learned):
    send(events(10))
    ControlWriter(cluster, topic).write(hide("i1"))
    lacking = {
        "time": 0,
        "origin": {},
        "ends": {"topic_id": cluster.facts(topic).id, "offsets": [5]},
    }
    values = [json.dumps(lacking | {"kind": kind}).encode() for kind in range(len(Kind) + 1)]
    for value in (None, b"\xff", b"[" * 10**5, *values):
        sender.send(archive_topic(topic), value, key=b"key")
    sender.flush()
    assert len(list(read_archive(cluster, topic))) == 1 + len(Kind)
    assert facts(learned())["hidden"] == ["i1"]


ITEMS = st.sampled_from(["i1", "i2"])
DETAILS = st.builds(
    Details, st.sampled_from([None, "", "a", "b"]), st.sampled_from([None, [], ["x"], ["y"]])
)
WRITES = st.one_of(
    st.builds(lambda item, details: detail_events([(item, details)]), ITEMS, DETAILS),
    st.builds(
        lambda item, kind: control_events(kind, items=[item]),
        ITEMS,
        st.sampled_from([Kind.HIDE, Kind.UNHIDE]),
    ),
)


@given(st.lists(WRITES, min_size=5, max_size=40))
def test_compaction_changes_nothing_and_bounds_the_archive(batches):
    entries = list(entries_of(joined(batches), Origin(), None))
    last = {entry.key: number for number, entry in enumerate(entries)}
    items = []
    for batch in (joined(batches), as_batch([entries[number] for number in sorted(last.values())])):
        loop = Loop(settings_with())
        loop.process(batch)
        items.append(list(map(Queries(loop).item, ["i1", "i2"])))
    assert items[0] == items[1]
    assert len(last) <= 2 * 5
