"""The services that other tests rely on behave as those tests assume."""

import json
import time
from contextlib import closing
from urllib.request import urlopen

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from redis import Redis, exceptions

from infra import services
from infra.services.commands import eventually

TIMEOUT = 30


def publish(brokers, topic, value):
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(TIMEOUT)
    producer = Producer({"bootstrap.servers": brokers})
    producer.produce(topic, value)
    assert producer.flush(TIMEOUT) == 0


def first_value(brokers, topic):
    config = {"bootstrap.servers": brokers, "group.id": topic, "auto.offset.reset": "earliest"}
    with closing(Consumer(config)) as consumer:
        consumer.subscribe([topic])
        return consumer.poll(TIMEOUT).value()


def log_in(kafka, password, on_error):
    return AdminClient(
        {
            "bootstrap.servers": kafka.sasl_address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": kafka.sasl_username,
            "sasl.password": password,
            "error_cb": on_error,
        }
    )


def test_kafka_delivers_a_message(brokers, topic):
    publish(brokers, topic, b"event")
    assert first_value(brokers, topic) == b"event"


def test_kafka_keeps_its_address_and_messages_through_an_outage(local_kafka, topic):
    address = local_kafka.address
    publish(address, topic, b"event")
    with local_kafka.outage(), pytest.raises(KafkaException):
        AdminClient({"bootstrap.servers": address}).list_topics(timeout=0.3)
    assert first_value(address, topic) == b"event"


def test_kafka_does_not_create_a_topic_on_first_use(local_kafka, topic):
    producer = Producer({"bootstrap.servers": local_kafka.address})
    producer.list_topics(topic, TIMEOUT)
    time.sleep(0.5)  # Automatic creation would happen after the answer.
    assert topic not in producer.list_topics(timeout=TIMEOUT).topics


def test_kafka_accepts_the_test_login(local_kafka):
    errors = []
    admin = log_in(local_kafka, local_kafka.sasl_password, errors.append)
    [broker] = admin.list_topics(timeout=TIMEOUT).brokers.values()
    assert f"{broker.host}:{broker.port}" == local_kafka.sasl_address


def test_kafka_refuses_a_wrong_password(local_kafka):
    errors = []
    admin = log_in(local_kafka, "wrong", errors.append)
    assert eventually(lambda: admin.poll(0))
    assert errors[0].code() == KafkaError._AUTHENTICATION


def test_redis_returns_what_it_was_given(redis_url, topic):
    with Redis.from_url(redis_url) as client:
        client.set(topic, b"checkpoint")
        assert client.getdel(topic) == b"checkpoint"


def test_redis_keeps_its_address_data_and_arguments_through_a_restart(local_redis):
    server = local_redis("--requirepass", "made-up")
    with Redis.from_url(server.address, password="made-up") as client:
        client.set("key", b"checkpoint")
        first_run = client.info()["run_id"]
        server.restart()
        assert client.info()["run_id"] != first_run
        assert client.get("key") == b"checkpoint"
    with Redis.from_url(server.address) as client, pytest.raises(exceptions.AuthenticationError):
        client.get("key")


def test_prometheus_scrapes_its_targets(prometheus, request):
    registry = CollectorRegistry()
    Gauge("answer", "A value to find again.", registry=registry).set(42)
    exporter, _thread = start_http_server(0, "127.0.0.1", registry)
    request.addfinalizer(exporter.server_close)
    request.addfinalizer(exporter.shutdown)
    url = prometheus([f"127.0.0.1:{exporter.server_port}"])

    def scraped_values():
        with urlopen(f"{url}/api/v1/query?query=answer", timeout=TIMEOUT) as response:
            return [series["value"][1] for series in json.load(response)["data"]["result"]]

    assert eventually(scraped_values) == ["42"]


def test_a_server_that_fails_to_start_shows_its_log(local_redis):
    with pytest.raises(RuntimeError, match="no-such-option"):
        local_redis("--no-such-option", "1")


def test_a_server_named_in_the_environment_comes_first(monkeypatch):
    monkeypatch.setenv("DRIFTREC_TEST_KAFKA", "127.0.0.1:1")
    with services.kafka() as address:
        assert address == "127.0.0.1:1"


def test_a_missing_program_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(services.ServiceUnavailableError, match="apt-get install redis-server"):
        services.LocalRedis()
