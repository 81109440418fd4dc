"""A trainer on topics as users have them."""

import gc
import json
import signal
import time
import weakref

import numpy as np
import pyarrow as pa
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions

from driftrec.consumers import partitions
from driftrec.events.batch import Kind, control_events, make_batch, numbers
from driftrec.events.wire import arrow
from driftrec.kafka.topics import dead_letter_topic
from driftrec.loop.prequential import Loop
from driftrec.producers.replay import Replayer
from driftrec.settings import make_settings
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import digest
from infra.services.commands import eventually
from tests.support.topics import (
    START,
    events,
    failure,
    messages_of,
    random_batch,
    reader_of,
    stored,
)


@pytest.fixture(scope="module")
def admin(cluster):
    return cluster.client(AdminClient, {}, {})


def remove_before(admin, topic, offset):
    (removal,) = admin.delete_records([TopicPartition(topic, 0, offset)]).values()
    removal.result(60)


def read_events(reader, count):
    batches = []

    def have_all():
        batches.append(reader.poll().batch)
        return sum(map(len, batches)) >= count

    eventually(have_all)
    return pa.concat_batches(batches)


def test_a_file_and_a_topic_in_any_batches_give_the_same_model(
    cluster, sender, topic, learn, state
):
    batch = random_batch(40_000)
    cluster.ensure_topic(topic)
    cuts = [0, 300, 3000, 9000, 20_000, 40_000]
    ways = [("arrow", 1), ("arrow", 7), ("json", 1), ("arrow", 1000), ("arrow", 16_384)]
    for start, stop, (wire, size) in zip(cuts, cuts[1:], ways, strict=False):
        Replayer(sender, topic, 1, wire, size).send(batch[start:stop])
    sender.flush()
    report = learn()
    loop = Loop(make_settings())
    loop.process(batch)
    loop.close()
    assert report["rmse"] == loop.scores.cumulative.rmse
    assert loop.decisions
    assert digest(load_newest(open_blobs(state))[1].loop) == digest(loop)


@pytest.mark.parametrize("wire", ["arrow", "json"])
def test_a_backlog_is_merged_by_time_in_little_memory(cluster, sender, topic, wire, monkeypatch):
    monkeypatch.setattr(partitions, "_WAITING_BYTES", 200_000)
    batch = random_batch(60_000)
    cluster.ensure_topic(topic, 5)
    Replayer(sender, topic, 5, wire, batch_size=500).send(batch)
    sender.flush()
    reader = reader_of(cluster, topic)
    batches = []
    paused = False
    while not (polled := reader.poll()).caught_up:
        batches.append(polled.batch)
        paused |= any(partition.paused for partition in reader.assignment.partitions.values())
    reader.close()
    assert paused
    assert pa.concat_batches([*batches, polled.batch]).equals(batch)


def test_partitions_added_while_running_are_read(cluster, admin, topic, send):
    send(events(5))
    reader = reader_of(cluster, topic)
    read_events(reader, 5)
    admin.create_partitions([NewPartitions(topic, 3)])[topic].result()
    eventually(lambda: cluster.facts(topic).partitions == 3)
    with cluster.client(Producer, {}, {}) as producer:
        producer.produce(topic, json.dumps(events(1, first=5)[0]), partition=2)
    assert numbers(read_events(reader, 1)["timestamp"], 0).tolist() == [1000 * (START + 5)]
    reader.close()


def test_a_reader_keeps_no_batch_alive(cluster, topic, send):
    """The control topic is missing, and an error about that must not hold its callers' frames."""

    def poll_until_answered():
        held = np.zeros(1)
        eventually(reader.assignment.refresh)
        return weakref.ref(held)

    send(events(1))
    reader = reader_of(cluster, topic)
    gc.disable()
    try:
        assert poll_until_answered()() is None
    finally:
        gc.enable()
        reader.close()


def test_only_committed_messages_are_learned(cluster, admin, topic, learn):
    cluster.ensure_topic(topic)
    producer = cluster.client(Producer, {"transactional.id": topic}, {})
    producer.init_transactions()

    def transact(count):
        producer.begin_transaction()
        for event in events(count):
            producer.produce(topic, json.dumps(event))
        producer.flush()

    def ends_at(offset):  # the broker writes a transaction's marker a little later
        eventually(lambda: cluster.offsets(topic, range(1), "latest") == [offset])

    transact(10)
    producer.commit_transaction()
    transact(20)
    producer.abort_transaction()
    ends_at(32)
    transact(40)
    assert learn()["events"] == 10
    # Removing the aborted messages and the markers loses nothing.
    remove_before(admin, topic, 32)
    producer.commit_transaction()
    ends_at(73)
    assert learn()["events"] == 50


def test_start_applies_to_a_new_state_only(send, learn, tmp_path):
    send(events(10))
    time.sleep(0.01)
    between = time.time()
    time.sleep(0.01)
    send(events(20))
    assert learn("--start", between, "--state", tmp_path / "other")["events"] == 20
    assert learn("--start", "latest")["events"] == 0
    send(events(40))
    assert learn("--start", "latest")["events"] == 40


def test_the_group_gets_the_offsets_for_lag_tools(cluster, topic, send, train):
    send(events(12))
    train()
    with cluster.client(Consumer, {"group.id": f"driftrec.{topic}"}, {}) as consumer:
        eventually(lambda: consumer.committed([TopicPartition(topic, 0)])[0].offset == 12)


def test_offsets_lost_to_retention_stop_the_trainer(admin, topic, send, train, learn):
    send(events(10))
    learn()
    send(events(30))
    remove_before(admin, topic, 25)
    assert "--skip-lost to go on from offset 25" in failure(train())
    assert learn("--skip-lost")["events"] == 25


def test_a_recreated_topic_is_refused(cluster, admin, topic, send, train, state):
    send(events(10))
    running = train()
    running.until(lambda: running.metric("driftrec_checkpoints_total") == 2)
    before = stored(state)
    admin.delete_topics([topic])[topic].result()
    eventually(lambda: not cluster.facts(topic))
    cluster.ensure_topic(topic)
    assert "recreated" in failure(running)
    assert "recreated" in failure(train())
    assert stored(state) == before


def test_a_missing_topic_is_awaited_unless_the_run_has_an_end(send, train):
    assert "There is no topic" in failure(train("--until-idle"))
    trainer = train()
    trainer.says("Waiting")
    assert trainer.get("/readyz")[0] == 503
    send(events(10))
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 10)
    assert trainer.get("/readyz") == (200, "training\n")


def test_bad_item_details_are_rejected_and_the_rest_are_kept(send, learn, state):
    texts = ["junk", '{"title": "Heat"}', '{"categories": [""]}']
    send([*events(3), arrow.encode(control_events(Kind.DETAILS, texts, ["a", "b", "c"]))])
    report = learn()
    assert (report["events"], report["rejected"]) == (3, 2)
    assert len(load_newest(open_blobs(state))[1].loop.catalogue) == 1


def test_bad_messages_go_to_the_dead_letter_topic(cluster, topic, send, learn):
    batch = make_batch(["a", "b", "c"], ["x", "y", "z"], [1, np.inf, 2])
    huge = json.dumps({"user": "x" * 950_000, "item": "i"}).encode()
    send([b"junk", *events(3), b"", arrow.encode(batch), huge])
    report = learn()
    assert (report["events"], report["rejected"]) == (5, 4)
    letters = messages_of(cluster, dead_letter_topic(topic))
    headers = [{name: value.decode() for name, value in m.headers()} for m in letters]
    origins = [
        [h[f"driftrec.{n}"] for n in ("topic", "partition", "offset", "index")] for h in headers
    ]
    assert origins == [[topic, "0", *place] for place in ("00", "40", "51", "60")]
    assert headers[2]["driftrec.reason"] == "the rating is not a finite number"
    assert [letter.value() for letter in letters[:2]] == [b"junk", b""]
    assert json.loads(letters[2].value())["user"] == "b"
    send([b"junk"] * 300)
    assert learn()["rejected"] == 304


def nested(count):
    return [
        {"who": {"id": e["user"]}, "item": e["item"], "stars": e["rating"]} for e in events(count)
    ]


RIGHT = "--set", "input.user=who.id", "--set", "input.rating=stars"


@pytest.mark.parametrize(("count", "flags"), [(3, ["--until-idle"]), (150, []), (5000, [])])
def test_a_wrong_mapping_stops_the_trainer_and_consumes_nothing(send, train, learn, count, flags):
    send(nested(count))
    message = failure(train(*flags))
    assert "the user id is missing" in message
    assert "offset 0 of partition 0" in message
    assert "have these fields: who.id, item, stars." in message
    report = learn(*RIGHT)
    assert (report["events"], report["rejected"]) == (count, 0)


def test_a_mapping_that_is_changed_for_the_worse_consumes_nothing(send, train, learn):
    send(nested(10))
    learn(*RIGHT)
    send(nested(500))
    assert "rejected" in failure(train())
    assert learn(*RIGHT)["events"] == 510


def test_a_topic_that_turns_unreadable_stops_the_trainer_until_it_is_told(send, train, learn):
    send(events(10))
    learn()
    send([b"junk"] * 11_000)
    assert "input.most_rejected=1" in failure(train())
    assert learn("--set", "input.most_rejected=1")["rejected"] == 11_000


def test_a_topic_without_ratings_is_reported(send, train, learn, tmp_path):
    send(nested(200))
    ids = "--until-idle", "--set", "input.user=who.id"
    assert "input.rating=FIELD" in failure(train(*ids, "--task", "rating"))
    assert learn(*RIGHT, "--task", "rating")["rmse"] > 0
    for task, warned in (("both", True), ("ranking", False)):
        trainer = train(*ids, "--task", task, "--state", tmp_path / task)
        assert trainer.result()["events"] == 200
        assert ("input.rating=FIELD" in trainer.log) == warned


def test_types_that_match_nothing_are_reported(send, train, learn):
    send([event | {"type": "Sold"} for event in events(20)])
    waiting = train("--set", "input.types.buy=5")
    waiting.says("a type that input.types names (buy). Their types are 'Sold'")
    waiting.signal(signal.SIGTERM)
    assert waiting.result()["events"] == 0
    assert learn("--set", "input.types.sold=5")["events"] == 20


def test_one_absurd_rating_leaves_the_later_errors_alone(sender, topic, send, learn, tmp_path):
    batch = random_batch(30_000)
    clean = Loop(make_settings({"task": "rating"}))
    clean.process(batch)
    clean.close()
    send([arrow.encode(batch[:5000]), {"user": "1", "item": "1", "rating": 1e50}])
    send([arrow.encode(batch[start : start + 5000]) for start in range(5000, 30_000, 5000)])
    report = learn("--task", "rating")
    assert report["window_rmse"] == pytest.approx(clean.scores.windowed.rmse, rel=0.02)
