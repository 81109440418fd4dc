"""Lag counts all that waits, whatever it waits for."""

import json

import redis
from confluent_kafka import Producer

from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import served
from tests.support.topics import events


def test_lag_grows_while_the_store_is_full(local_redis, send, train):
    server = local_redis()
    send(events(10))
    trainer = train("--state", server.address)
    trainer.until(lambda: trainer.metric("driftrec_lag_messages") == 0)
    client = redis.from_url(server.address)
    client.config_set("maxmemory", 1)
    send(events(1))
    trainer.until(lambda: trainer.metric("driftrec_reachable", service="store") == 0)
    send(events(500))
    trainer.until(lambda: trainer.metric("driftrec_lag_messages") in (500, 501))
    client.config_set("maxmemory", 0)
    trainer.until(lambda: trainer.metric("driftrec_lag_messages") == 0)
    assert trainer.metric("driftrec_events_total") == 511


def test_lag_counts_what_waits_behind_an_open_transaction(cluster, topic, send, train, state):
    send(events(10))
    producer = cluster.client(Producer, {"transactional.id": topic}, {})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, json.dumps(events(1)[0]))
    producer.flush()
    send(events(30))
    trainer = train()
    with served(open_blobs(state), cluster, topic) as client:

        def lags():
            return trainer.metric("driftrec_lag_messages"), client.ask("status")["lag_messages"]

        client.wait_until_ready()
        eventually(lambda: lags() == (31, 31), lambda: str(lags()))
        producer.abort_transaction()
        eventually(lambda: lags() == (0, 0), lambda: str(lags()))
    assert trainer.metric("driftrec_events_total") == 40
