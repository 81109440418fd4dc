"""A log that lost its tail and grew again, as after an unclean election, is never skipped."""

import json
import os
from contextlib import closing

import pytest
from confluent_kafka import Producer

from driftrec.consumers.reader import ReadOptions, TopicReader
from driftrec.errors import DriftrecError
from driftrec.events.wire import arrow
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.cluster import Cluster
from driftrec.settings import make_settings
from driftrec.state.root import Offsets, Position, TopicProgress
from infra.services.commands import eventually
from tests.support.topics import events, failure, random_batch


@pytest.fixture(scope="module")
def brokers(local_kafka):
    return local_kafka.address


def events_read(cluster, topic, offsets, skip_lost=False):
    settings = make_settings()
    options = ReadOptions(skip_lost=skip_lost)
    counts = []
    reader = TopicReader(cluster, topic, settings, Decoder(settings.input), offsets, options)

    def is_done():
        polled = reader.poll()
        counts.append(len(polled.batch))
        return polled.caught_up

    with closing(reader):
        eventually(is_done)
    return sum(counts)


def test_a_cut_is_noticed_and_a_mere_change_of_leader_is_not(
    local_kafka, cluster, sender, topic, send, train, learn, tmp_path
):
    """One restart of the broker serves all the cases."""
    send(events(50))
    before_the_cut = "--state", tmp_path / "before the cut"
    learn(*before_the_cut)
    (segment,) = local_kafka.directory.glob(f"data/{topic}-0/*.log")
    kept = segment.stat().st_size
    send(events(50, first=50))
    learn()
    strict = train("--state", tmp_path / "strict")
    lenient = train("--state", tmp_path / "lenient", "--skip-lost")
    for trainer in (strict, lenient):
        trainer.until(lambda trainer=trainer: trainer.metric("driftrec_events_total") == 100)

    marked = "--topic", f"{topic}-marked", "--state", tmp_path / "marked"
    cluster.ensure_topic(marked[1])
    patient = {"transaction.timeout.ms": 900_000}  # it stays open until the end
    producer = cluster.client(Producer, {"transactional.id": topic}, patient)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(marked[1], json.dumps(events(1)[0]))
    producer.commit_transaction(60)
    producer.begin_transaction()
    producer.produce(marked[1], json.dumps(events(1)[0]))
    producer.flush()

    with local_kafka.outage():
        os.truncate(segment, kept)
    cluster = Cluster(local_kafka.address)
    with cluster.client(Producer, {}, {}) as fresh:
        fresh.produce(topic, arrow.encode(random_batch(10, first=100)))
        for event in events(90, first=110):
            fresh.produce(topic, json.dumps(event))

    advice = "its log was cut. Add --skip-lost to go on from offset 50,"
    assert advice in failure(strict)
    lenient.until(lambda: lenient.metric("driftrec_events_total") == 200)
    assert advice in failure(train())
    assert learn("--skip-lost")["events"] == 200
    assert learn()["events"] == 200
    assert learn(*before_the_cut)["events"] == 150

    half_learned = Offsets({topic: TopicProgress(cluster.facts(topic).id, [Position(50, 4)], [0])})
    with pytest.raises(DriftrecError, match=advice):
        events_read(cluster, topic, half_learned)
    assert events_read(cluster, topic, half_learned, skip_lost=True) == 100

    # The marker has a later epoch than the last message, and the position lies past it.
    # A successor aborts the transaction, as the old producer can hang after the restart.
    cluster.client(Producer, {"transactional.id": topic}, patient).init_transactions(60)
    eventually(lambda: cluster.offsets(marked[1], range(1), "latest") == [4])
    assert [learn(*marked)["events"] for _ in range(2)] == [1, 1]
