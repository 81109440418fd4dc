"""A trainer's state in a directory and in Redis: resuming, refusing, copying and erasing."""

import shutil
import signal
import time
from contextlib import closing

import pyarrow as pa
import pytest
import redis

from driftrec.errors import DriftrecError
from driftrec.events.batch import Kind, erasures, make_batch
from driftrec.events.wire import arrow
from driftrec.kafka.cluster import Cluster
from driftrec.loop.prequential import Loop
from driftrec.loop.tombstones import digests
from driftrec.producers.control import ControlWriter
from driftrec.settings import make_settings
from driftrec.state.root import StateFollower, load_newest
from driftrec.store import format as layout
from driftrec.store.blobs import FencedError, open_blobs
from driftrec.store.loading import read_manifest
from infra.services.commands import eventually
from tests.support.topics import events, failure, random_batch, reader_of, stored

VICTIMS = "victim", "victim-with-an-id-longer-than-a-word"


@pytest.fixture(params=["directory", "redis"])
def anywhere(request, tmp_path, topic):
    if request.param == "directory":
        return tmp_path / "anywhere"
    return f"{request.getfixturevalue('redis_url')}#{topic}"


def overwrite(location, name, data):
    blobs = open_blobs(location)
    assert blobs.acquire()
    blobs.put(name, data)
    blobs.release()


def knows(location, user):
    return load_newest(open_blobs(location))[1].loop.users.find(pa.array([user]))[0] >= 0


def test_one_writer_at_a_time(anywhere):
    first = open_blobs(anywhere)
    second = open_blobs(anywhere)
    assert (first.acquire(), second.acquire()) == (True, False)
    first.put("a", b"1")
    first.release()
    assert second.acquire()
    for write in (lambda: first.put("a", b"2"), lambda: first.delete(["a"])):
        with pytest.raises(FencedError):
            write()
    assert (second.names(), second.get("a"), second.get("b")) == (["a"], b"1", None)
    second.release()


def test_a_lease_is_renewed_while_its_holder_is_busy(redis_url, topic):
    holder = open_blobs(f"{redis_url}#{topic}", 5)
    client = redis.from_url(redis_url)
    holder.acquire()
    (key,) = client.keys(f"*{topic}*lease")
    left = []
    eventually(lambda: left.append(client.pttl(key)) or left[-1] > min(left) + 100)
    holder.release()


def test_a_writer_whose_directory_was_replaced_cannot_write(tmp_path):
    old = open_blobs(tmp_path)
    new = open_blobs(tmp_path)
    old.acquire()
    shutil.rmtree(tmp_path)
    assert new.acquire()
    with pytest.raises(FencedError):
        old.put("a", b"1")


def test_sigterm_checkpoints_and_a_restart_goes_on(send, train, learn):
    send(events(100))
    trainer = train("--set", "checkpoint.interval=3600")
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 100)
    trainer.signal(signal.SIGTERM)
    assert trainer.result()["events"] == 100
    send(events(50))
    report = learn()
    assert (report["resumed_from"], report["events"]) == (100, 150)


def test_a_standby_on_a_directory_takes_over_after_a_crash(send, train):
    send(events(100))
    first = train()
    first.says("Learning from")
    second = train()
    second.says("Standing by")
    assert second.get("/readyz") == (200, "standby\n")
    first.signal(signal.SIGKILL)
    send(events(50))
    second.until(lambda: second.metric("driftrec_events_total") == 150)


def test_a_standby_keeps_the_state_that_redis_has_lost(send, train, local_redis):
    server = local_redis()
    where = "--state", server.address, "--start", "latest", "--set", "checkpoint.lease=3"
    send(events(7))
    first = train(*where)
    first.until(lambda: first.metric("driftrec_checkpoints_total"))
    send(events(100))
    first.until(lambda: load_newest(open_blobs(server.address))[1].loop.counts.events == 100)
    second = train(*where)
    client = redis.from_url(server.address)
    second.says("Standing by")
    first.signal(signal.SIGKILL)
    second.until(lambda: second.metric("driftrec_events_total") == 100)
    client.flushall()
    second.until(lambda: client.keys("*manifest"))
    assert load_newest(open_blobs(server.address))[1].loop.counts.events == 100


def test_a_store_that_is_away_is_awaited_from_the_start_but_not_at_the_end(
    send, train, local_redis
):
    send(events(10))
    server = local_redis()
    with server.outage():
        assert "Connection refused" in failure(train("--state", server.address, "--until-idle"))
        trainer = train("--state", server.address)
        trainer.says("Waiting")
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 10)
    server.kill()
    trainer.until(lambda: trainer.get("/readyz")[0] == 503)
    trainer.signal(signal.SIGTERM)
    assert "without a last checkpoint" in failure(trainer)


def test_tuning_and_expiry_can_be_turned_off_and_on_again(send, learn):
    expiry = "--set", "expiry.user_days=1"
    for number, flags in enumerate([expiry, ["--no-tuning"], expiry]):
        send([arrow.encode(random_batch(3000, first=3000 * number))])
        report = learn(*flags)
    assert report["events"] == 9000


def test_a_state_that_does_not_fit_is_refused_and_left_alone(send, train, learn, state):
    send(events(10))
    learn()
    before = stored(state)
    assert "not other" in failure(train("--topic", "other"))
    wrong = failure(train("--set", "model.embedding_size=8", "--task", "rating"))
    assert "model.embedding_size is 8, but was 16" in wrong
    assert "task is rating, but was both" in wrong
    assert stored(state) == before
    newer = b"DRIFTREC" + (layout.VERSION + 1).to_bytes(4, "little") + before["manifest"][12:]
    overwrite(state, "manifest", newer)
    assert "Upgrade driftrec" in failure(train())
    assert stored(state) == before | {"manifest": newer}


def test_a_state_that_cannot_be_a_store_is_a_clear_error(send, train, run, tmp_path):
    send(events(1))
    (tmp_path / "file").touch()
    assert "Not a directory" in failure(train("--state", tmp_path / "file"))
    assert "There is no state" in failure(run("state", "show", tmp_path / "nothing"))


def test_a_damaged_checkpoint_falls_back_loudly_and_loses_nothing(send, train, learn, anywhere):
    for _ in range(2):
        send(events(100))
        whole = learn("--state", anywhere)
    overwrite(anywhere, layout.chunk_name(read_manifest(open_blobs(anywhere)).last, 0), b"bad")
    trainer = train("--state", anywhere)
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 200)
    assert "is damaged" in trainer.log
    assert trainer.metric("driftrec_checkpoint_fallbacks_total") == 1
    trainer.signal(signal.SIGTERM)
    assert trainer.result()["rmse"] == whole["rmse"]


def test_a_copy_holds_the_same_and_overwrites_nothing(send, run, learn, state, redis_url, topic):
    copy = f"{redis_url}#{topic}"
    send(events(100))
    learn("--set", "expiry.user_days=30")
    assert run("state", "copy", state, copy).wait() == 0
    shown = [run("state", "show", where, "--json").result() for where in (state, copy)]
    assert shown[0]["digest"] == shown[1]["digest"]
    assert (shown[1]["events"], shown[1]["offsets"]) == (100, {f"{topic}[0]": 100})
    send(events(5))
    assert learn("--state", copy)["resumed_from"] == 100
    assert "already holds a state" in failure(run("state", "copy", state, copy))
    assert run("state", "show", copy, "--json").result()["digest"] != shown[0]["digest"]


def by_victims(count, **fields):
    return [event | {"user": user} | fields for user in VICTIMS for event in events(count)]


def holds_a_victim(location):
    return any(b"victim" in (blob or b"") for blob in stored(location).values())


def test_an_erased_user_leaves_the_store_of_an_idle_topic_and_stays_away(
    brokers, topic, send, run, train, anywhere
):
    send(events(200) + by_victims(20))
    trainer = train("--state", anywhere)
    follower = StateFollower(open_blobs(anywhere))
    trainer.until(lambda: holds_a_victim(anywhere) and follower.poll())
    assert run("erase", *VICTIMS, "--brokers", brokers, "--topic", topic).wait() == 0
    trainer.until(lambda: trainer.metric("driftrec_erasures_total") == 2)
    assert trainer.metric("driftrec_table_rows", table="users") == 37
    trainer.until(lambda: not holds_a_victim(anywhere))
    follower.poll()
    assert follower.root.loop.users.find(pa.array(VICTIMS)).tolist() == [-1, -1]
    send(by_victims(5))
    trainer.until(lambda: trainer.metric("driftrec_erased_events_total") == 10)
    trainer.signal(signal.SIGTERM)
    assert trainer.result()["events"] == 240
    assert not holds_a_victim(anywhere)


def test_a_fallback_brings_no_erased_user_back(cluster, topic, send, train, learn, state):
    """The erasure is in the damaged checkpoint, and the store has not been purged yet."""
    send(events(200) + by_victims(20))
    learn()
    ControlWriter(cluster, topic).write(erasures(list(VICTIMS)))
    trainer = train("--set", "checkpoint.share=1e-6")
    trainer.until(lambda: read_manifest(open_blobs(state)).erasures)
    trainer.signal(signal.SIGKILL)
    trainer.wait()
    overwrite(state, layout.chunk_name(read_manifest(open_blobs(state)).last, 0), b"bad")
    assert holds_a_victim(state)
    assert not any(knows(state, user) for user in VICTIMS)
    learn()
    assert not holds_a_victim(state)
    send(by_victims(1, timestamp=time.time() + 1))
    learn()
    assert knows(state, VICTIMS[0]), "newer events make a new user"


def test_a_fallback_spares_a_user_who_came_back_after_their_erasure():
    loop = Loop(make_settings())
    noted = loop.process(erasures(["back"])).news.erasures
    loop.process(make_batch(["back", "gone"], ["i", "i"], [1.0, 2.0]))
    loop.erase_again([*noted, (digests(pa.array(["gone"])).item(), 0)])
    assert loop.users.find(pa.array(["back", "gone"])).tolist() == [0, -1]


@pytest.mark.parametrize("is_first", [True, False], ids=["new control topic", "old control topic"])
def test_an_erasure_does_not_wait_for_a_backlog(brokers, cluster, topic, send, is_first):
    for number in range(200):
        send([arrow.encode(random_batch(10, first=10 * number))])
    if not is_first:
        ControlWriter(cluster, topic)
    one_at_a_time = {"queued.min.messages": 1, "max.partition.fetch.bytes": 1500}
    slow = Cluster(brokers, make_settings({"kafka": one_at_a_time}).kafka)
    with closing(reader_of(slow, topic)) as reader:
        eventually(lambda: len(reader.poll().batch))
        ControlWriter(cluster, topic).write(erasures(["u"]))
        eventually(lambda: reader.assignment.refresh() and len(reader.assignment.partitions) == 2)
        eventually(lambda: Kind.ERASE in reader.poll().batch["kind"].to_pylist())
        assert reader.without_polling().offsets.topics[topic].positions[0].offset < 200


@pytest.mark.parametrize(
    "url", ["redis://:12#34@localhost", "redis://h:x", "http://h", "redis://h?a=1"]
)
def test_a_bad_redis_url_is_refused_without_being_shown(url):
    with pytest.raises(DriftrecError, match="valid Redis URL") as caught:
        open_blobs(url)
    assert url not in str(caught.value)
