"""`train --history`: files first, then a topic that has their end too."""

import shutil
import signal
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from hypothesis import given
from hypothesis import strategies as st

from driftrec.consumers import history as learning
from driftrec.consumers.history import HistorySource
from driftrec.consumers.trainer import Trainer
from driftrec.errors import DriftrecError
from driftrec.events.batch import Kind, control_events, joined, make_batch, numbers, with_column
from driftrec.events.details import Details, detail_events
from driftrec.events.meaning import USUAL
from driftrec.events.wire import arrow
from driftrec.kafka.topics import control_topic
from driftrec.loop.logins import Logins
from driftrec.loop.prequential import Loop
from driftrec.producers.control import ControlWriter
from driftrec.queries.queries import Queries
from driftrec.state import history
from driftrec.state.history import Matching, Overlap, traces_of
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import digest
from driftrec.tables.ids import fingerprints
from tests.support.servers import settings_with
from tests.support.topics import START, failure, stored

DAY = 86_400_000


def clicks(count, step=300_000):
    """Few users and items, so that equal events often fall into one day. They come in pairs."""
    random = np.random.default_rng(0)
    users, items = random.integers(20, size=(2, count)).astype(str)
    times = 1000 * START + 777 + step * (np.arange(count) // 2)
    return make_batch(np.char.add("user-", users), items, [None] * count, times)


def with_times(batch, change):
    return with_column(batch, "timestamp", change(numbers(batch["timestamp"], 0)))


def tally(batch):
    return Counter(tuple(event.values()) for event in batch.to_pylist())


@pytest.fixture
def files(tmp_path):
    def write(batch, columns=("user", "item", "timestamp")):
        (tmp_path / "log").mkdir(exist_ok=True)
        pq.write_table(pa.table(batch).select(columns), tmp_path / "log" / "events.parquet")
        return tmp_path / "log" / "events.parquet"

    return write


@pytest.fixture
def learn_here(cluster, topic, state):
    """Trains in this process, and returns the state as it was saved."""

    def learn(path, tell=lambda trainer: None):
        source = path and HistorySource(str(path))
        blobs = open_blobs(state)
        trainer = Trainer(
            settings_with(), cluster, topic, blobs, None, lambda _: tell(trainer), source
        )
        trainer.run(until_idle=True)
        return load_newest(blobs, announce=False)[1]

    return learn


def test_a_history_is_learned_once_through_a_kill_and_every_later_start(
    send, train, run, state, files
):
    events = clicks(100_000, step=1000)
    path = files(events[:99_001])  # both ends of the overlap split a tie
    path.with_name("items.csv").write_text("item,title\n7,Seven\n")
    send([arrow.encode(events[97_001:])])
    flags = "--history", path, "--no-tuning", "--set", "checkpoint.write_rate=1000"
    first = train(*flags)
    first.until(lambda: first.metric("driftrec_checkpoints_total"))
    assert first.get("/readyz") == (200, "training\n")
    first.signal(signal.SIGKILL)
    first.wait()
    assert 0 < load_newest(open_blobs(state))[1].history.progress.events < 99_001
    assert "Give the same --history" in failure(train("--no-tuning"))

    second = train(*flags)
    second.until(lambda: second.metric("driftrec_events_total") == 100_000)
    assert second.metric("driftrec_overlap_events_total") == 2000
    path.unlink()
    standby = train(*flags, "--until-idle")
    standby.says("Standing by")
    second.signal(signal.SIGTERM)
    assert standby.result()["events"] == 100_000
    shown = run("state", "show", state, "--json").result()["history"]
    assert shown == {"events": 99_001, "done": True, "skipped_in_topic": 2000, "only_in_topic": 1}

    loop = load_newest(open_blobs(state))[1].loop
    assert Queries(loop).item("7").title == "Seven"
    unbroken = Loop(settings_with())
    unbroken.process(detail_events([("7", Details("Seven"))]))
    unbroken.process(events)
    assert digest(loop) == digest(unbroken)


@pytest.mark.parametrize(
    "as_filed",
    [
        lambda times: times - times % 1000,
        lambda times: times - times % DAY,
        lambda times: (times + 500) // 1000 * 1000,
        lambda times: times - 2500,
    ],
    ids=["seconds", "dates", "rounded", "another clock"],
)
def test_the_overlap_is_found_whatever_the_files_make_of_times(send, files, learn_here, as_filed):
    events = clicks(6000)
    is_filed = np.arange(5000) % 50 != 49
    is_filed[:3000] = True
    send([arrow.encode(events[3000:])])
    filed = with_times(events[:5000].filter(is_filed), as_filed)
    saved = learn_here(files(filed))
    # Where the topic begins within a date, it cannot be told which of two equal events it has.
    only_in_topic = (tally(with_times(events[3000:], as_filed)) - tally(filed)).total()
    assert 1035 <= only_in_topic <= 1040
    assert saved.loop.counts.events == len(filed) + only_in_topic


def test_a_gap_and_an_overlap_of_other_events_are_told(send, files, learn_here, state, caplog):
    events = clicks(1000)
    send([arrow.encode(events[600:])])
    assert learn_here(files(events[:500])).loop.counts.events == 900
    assert (
        "ends at 2023-11-15T18:58:21Z, and the topic begins at 2023-11-15T23:13:20Z" in caplog.text
    )
    shutil.rmtree(state)
    assert (
        learn_here(files(with_column(events, "item", ["other"] * 1000))).loop.counts.events == 1400
    )
    assert "none of the topic's first events" in caplog.text


def test_files_without_times_or_of_another_history_are_refused(
    send, files, learn_here, state, monkeypatch
):
    events = clicks(300)
    send([arrow.encode(events[200:])])
    with pytest.raises(DriftrecError, match="have no times"):
        learn_here(files(events, ["user", "item"]))
    assert not stored(state)
    monkeypatch.setattr(learning, "_AT_ONCE", 100)
    stopped = learn_here(files(events), tell=lambda trainer: trainer.stop.set())
    assert stopped.history.progress.events == 100
    for other in (events[1:], events[:50]):
        with pytest.raises(DriftrecError, match="does not begin with the 100 events"):
            learn_here(files(other))
    assert learn_here(files(events[:250])).loop.counts.events == 300


def test_a_state_that_began_with_the_topic_reads_no_history(send, learn_here, caplog):
    send([arrow.encode(clicks(10))])
    learn_here(None)
    assert learn_here("missing.csv").loop.counts.events == 10
    assert "takes a new --state" in caplog.text


def test_erasures_and_hides_in_kafka_apply_to_the_files(
    cluster, topic, send, files, learn_here, state
):
    events = clicks(4000)
    cluster.ensure_topic(topic)
    writer = ControlWriter(cluster, topic)
    came_back_at = events["timestamp"][1999].value
    writer.write(control_events(Kind.ERASE, ["user-1"], at=came_back_at))
    writer.write(control_events(Kind.HIDE, items=["3"]))
    admin = cluster.client(AdminClient, {}, {})
    (removal,) = admin.delete_records([TopicPartition(control_topic(topic), 0, 2)]).values()
    removal.result()
    send([arrow.encode(events[3900:])])
    writer.write(control_events(Kind.ERASE, ["user-2"]))

    def never_learns_the_erased(trainer):
        if (loop := trainer.status.loop) and not trainer.status.progress:
            assert loop.users.row_of("user-2") < 0

    saved = learn_here(files(events[:3900]), never_learns_the_erased)
    users = events["user"].to_pylist()
    left_out = users[:2000].count("user-1") + users.count("user-2")
    assert saved.loop.counts.events == 4000 - left_out
    assert saved.loop.counts.erasures == 2
    assert (saved.loop.users.row_of("user-1") >= 0, saved.loop.users.row_of("user-2")) == (True, -1)
    assert Queries(saved.loop).item("3").hidden
    fingerprint = fingerprints(pa.array(["user-2"])).tobytes()
    assert not any(b"user-2" in blob or fingerprint in blob for blob in stored(state).values())


@pytest.mark.parametrize("erased", ["before the history", "during the overlap"])
def test_an_erased_account_takes_its_visitor_out_of_the_files_and_the_overlap(
    cluster, topic, send, files, learn_here, state, erased
):
    times = 1000 * (START + np.arange(4))
    users = [None, "ann", "bob", "bob"]
    events = make_batch(users, ["i"] * 4, None, times, visitors=["cookie", "cookie", None, None])
    table = events.rename_columns({"visitor": "session_id"})
    path = files(table, ["user", "item", "timestamp", "session_id"])
    send([arrow.encode(events[3:])])
    if erased == "during the overlap":
        assert len(learn_here(path).history.overlap) == 4
    ControlWriter(cluster, topic).write(control_events(Kind.ERASE, ["ann"]))
    saved = learn_here(path)
    assert (saved.history.progress.events, len(saved.loop.users)) == (4, 1)
    left = fingerprints(pa.array(["cookie"])).tobytes()
    assert not any(b"cookie" in blob or left in blob for blob in stored(state).values())


EVENTS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("xy"), st.integers(0, 39)))


def as_batch(events):
    """An event without an item is an erasure."""
    users, items, times = ([event[field] for event in events] for field in range(3))
    kinds = [Kind.RATING if item else Kind.ERASE for item in items]
    return make_batch(users, items, [None] * len(users), times, kinds)


@given(EVENTS.filter(len), EVENTS, st.lists(st.integers(0, 30), max_size=2), st.integers(1, 9))
def test_each_filed_event_stands_for_one_of_the_topic_in_any_batches(filed, sent, erasures, size):
    filed = [(user, item, time % 30) for user, item, time in filed]
    for place in erasures:
        sent = [*sent[:place], ("abc"[place % 3], None, 0), *sent[place:]]
    left = Counter((user, item, time // 10) for user, item, time in filed)
    expected = []
    later = 0
    for user, item, time in sent:
        if item is None:
            left = Counter({key: count for key, count in left.items() if key[0] != user})
        if later < 3 and left[user, item, time // 10]:
            left[user, item, time // 10] -= 1
        else:
            expected.append((user, item, time))
        later += time >= 30

    def through(size):
        overlap = Overlap()
        overlap.expect(traces_of(as_batch(filed)), Matching(end=30, tick=10))
        parts = [as_batch(sent[at : at + size]) for at in range(0, len(sent), size)]
        new = [each for part in parts for each in overlap.unknown_parts(part, USUAL, Logins())]
        assert joined(new) == as_batch(expected)
        return digest(overlap)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(history, "_MOST_LATER", 3)
        assert through(size) == through(1000)
