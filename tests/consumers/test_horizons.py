"""An erasure covers what Kafka had before it, whatever the clocks say."""

import json
import time
from contextlib import closing

import msgspec
import pyarrow as pa
import pytest
from confluent_kafka import Producer

from driftrec.consumers.reader import ReadOptions, TopicReader
from driftrec.events.batch import erasures, make_batch, now
from driftrec.events.wire import arrow
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.topics import control_topic
from driftrec.loop.prequential import Loop
from driftrec.producers.control import ControlWriter
from driftrec.settings import make_settings
from driftrec.state.root import Offsets, load_newest
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually

FIVE_MINUTES = 300_000
USERS = ["gone", "back", "other"]


class Learner:
    """A loop that goes on from its saved offsets with a new reader each time."""

    def __init__(self, cluster, topic):
        self.settings = make_settings({"tuner.enabled": False})
        self.loop = Loop(self.settings)
        self.offsets = Offsets()
        self._where = cluster, topic

    def learn(self, until=lambda polled: polled.caught_up):
        saved = msgspec.msgpack.decode(msgspec.msgpack.encode(self.offsets), type=Offsets)
        decoder = Decoder(self.settings.input)
        with closing(TopicReader(*self._where, self.settings, decoder, saved, ReadOptions())) as r:
            eventually(lambda: until(self._take(r.poll())))
        return self

    def known(self):
        rows = self.loop.users.find(pa.array(USERS))
        return [user for user, row in zip(USERS, rows, strict=True) if row >= 0]

    def _take(self, polled):
        self.loop.process(polled.batch)
        self.offsets = polled.offsets
        return polled


def ahead(user):
    return json.dumps({"user": user, "item": "i", "timestamp": now() + FIVE_MINUTES}).encode()


@pytest.mark.parametrize("eraser", ["driftrec", "another program"])
def test_events_from_a_fast_clock_go_on_a_live_state_and_a_new_one(cluster, sender, topic, eraser):
    cluster.ensure_topic(topic, 2)
    writer = ControlWriter(cluster, topic)
    live = Learner(cluster, topic).learn()
    # A host with a fast clock also gives Kafka's own timestamp.
    stamp = {"timestamp": now() + FIVE_MINUTES} if eraser == "driftrec" else {}
    for partition in (0, 1):
        sender.send(topic, ahead("gone"), partition=partition, **stamp)
        batch = make_batch(USERS, ["i"] * 3, [1.0] * 3, [now() + FIVE_MINUTES] * 3)
        sender.send(topic, arrow.encode(batch), partition=partition, **stamp)
    sender.flush()
    time.sleep(0.002)
    if eraser == "driftrec":
        writer.write(erasures(["gone", "back"]))
    else:
        sender.send(control_topic(topic), arrow.encode(erasures(["gone", "back"])))
        sender.flush()
    time.sleep(0.002)
    sender.send(topic, ahead("back"), partition=1)
    sender.flush()
    for learner in (live, Learner(cluster, topic)):
        assert learner.learn().known() == ["back", "other"]
        assert learner.offsets.horizons == ()


def test_a_horizon_outlives_a_restart_and_reaches_past_an_open_transaction(brokers, cluster, topic):
    cluster.ensure_topic(topic)
    producer = Producer({"bootstrap.servers": brokers, "transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    for user in ("gone", "other"):
        producer.produce(topic, ahead(user))
    producer.flush()
    ControlWriter(cluster, topic).write(erasures(["gone"]))
    learner = Learner(cluster, topic)
    learner.learn(until=lambda _: learner.loop.counts.erasures)
    assert len(learner.offsets.horizons) == 1
    assert b"gone" not in msgspec.msgpack.encode(learner.offsets)
    producer.commit_transaction()
    learner.learn(until=lambda _: learner.loop.counts.events)
    assert (learner.known(), learner.loop.counts.erased_events) == (["other"], 1)


def test_local_times_are_erased_before_the_first_training(brokers, topic, send, run, learn, state):
    local = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(time.time() + 8 * 3600))
    send([{"user": user, "item": "i", "timestamp": local} for user in (1, 2, 1, 3)])
    assert run("erase", 1, "--brokers", brokers, "--topic", topic).wait() == 0
    learn()
    _, saved = load_newest(open_blobs(state))
    assert (saved.loop.users.find(pa.array(["1", "2"])) >= 0).tolist() == [False, True]
