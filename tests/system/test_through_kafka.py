"""Writes, from the API through real Kafka, a trainer and Redis back to the API."""

import subprocess
import sys

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from driftrec.errors import DriftrecError
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import control_topic
from driftrec.producers.replay import Replayer
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.servers import ODD_IDS, Writer, served, tastes, training


@pytest.fixture
def cluster(brokers, topic):
    cluster = Cluster(brokers)
    cluster.ensure_topic(topic)
    return cluster


def accepted(response):
    assert response.status_code == 202, response.text
    return response.json()["accepted"]


def test_every_write_takes_effect_and_reads_outlast_trainer_and_store(cluster, topic, local_redis):
    sender = Sender(cluster)
    Replayer(sender, topic, 1, "arrow").send(tastes())
    sender.flush()
    redis = local_redis()
    odd = ODD_IDS[3]
    with served(open_blobs(redis.address), cluster, topic) as client:
        with training(open_blobs(redis.address), cluster, topic):
            eventually(lambda: client.wait_until_ready().ask("status")["events"] == 6000)
            first, second = client.listed(user="u1", n=2)
            events = [{"user": "u1", "item": first, "rating": 5}, {"user": odd, "item": odd}]
            too_long = {"user": "é" * 600, "item": "i1"}
            assert (
                client.post("/v1/events", json={"events": [*events, too_long]}).status_code == 422
            )
            assert accepted(client.post("/v1/events", json={"events": events})) == 2
            eventually(lambda: first not in client.listed(user="u1", n=999))

            details = {"item": odd, "title": odd, "categories": ["New"]}
            accepted(client.post("/v1/items", json={"items": [details]}))
            eventually(lambda: client.listed(categories="New") == [odd])
            accepted(client.put("/v1/hidden", params={"item": second}))
            eventually(lambda: second not in client.listed(user="u1", n=999))
            accepted(client.delete("/v1/hidden", params={"item": second}))
            eventually(lambda: second in client.listed(user="u1", n=999))
            accepted(client.delete("/v1/users", params={"user": odd}))
            eventually(lambda: client.ask("recommendations", user=odd)["strategy"] == "trending")
            eventually(lambda: client.ask("status")["lag_messages"] == 0)

        assert client.ask("status")["events"] == 6002
        assert cluster.offsets(topic, range(1), "latest") == [1]
        before = client.ask("recommendations", user="u1")
        with redis.outage():
            eventually(lambda: not client.ask("status")["store_reachable"])
            accepted(client.post("/v1/events", json={"events": events}))
            eventually(lambda: client.ask("status")["lag_messages"] == 1)
            assert client.ask("recommendations", user="u1") == before
            assert client.get("/readyz").status_code == 200
        with training(open_blobs(redis.address), cluster, topic):
            eventually(lambda: client.ask("status")["events"] == 6004)


def test_a_write_that_kafka_refuses_is_not_acknowledged(cluster, brokers, topic, tmp_path):
    small = NewTopic(control_topic(topic), 1, config={"max.message.bytes": "2000"})
    admin = AdminClient({"bootstrap.servers": brokers})
    admin.create_topics([small])[small.topic].result()
    with served(open_blobs(tmp_path), cluster, topic) as client:
        eventually(lambda: client.put("/v1/hidden", params={"item": "a"}).status_code == 202)
        response = client.post("/v1/events", json={"events": [{"user": 1, "item": 2}] * 500})
        assert (response.status_code, "did not acknowledge" in response.text) == (503, True)
        accepted(client.put("/v1/hidden", params={"item": "b"}))


def test_writes_for_another_topic_than_the_states_are_refused(cluster, topic, tmp_path):
    with served(open_blobs(tmp_path), cluster, topic) as client:
        Writer(open_blobs(tmp_path)).learn(tastes(10))
        eventually(lambda: client.wait_until_ready().ask("status")["topic"])
        assert "Correct --topic" in client.put("/v1/hidden", params={"item": "a"}).text
    with pytest.raises(DriftrecError, match="Correct --topic"):
        served(open_blobs(tmp_path), cluster, topic).__enter__()


def test_replay_sends_titles_beside_the_topic(cluster, brokers, topic, tmp_path):
    (tmp_path / "ratings.dat").write_text("1::007::5::978300760\n2::8::3::978300761\n")
    (tmp_path / "movies.dat").write_text("007::Dr. No::Action|Thriller\n9::Unrated::Drama\n")
    replay = "replay", tmp_path, "--brokers", brokers, "--topic", topic, "--format", "json"
    subprocess.run([sys.executable, "-m", "driftrec", *replay], check=True)
    state = tmp_path / "state"
    with training(open_blobs(state), cluster, topic), served(open_blobs(state)) as client:
        eventually(lambda: client.wait_until_ready().ask("status")["events"] == 2)
        eventually(lambda: client.listed(categories="Action") == ["007"])
        listed = client.ask("recommendations")["items"]
        titles = {each["item"]: each["title"] for each in listed}
        assert titles == {"007": "Dr. No", "8": None, "9": "Unrated"}
    assert cluster.offsets(topic, range(1), "latest") == [2]


def test_the_apis_events_mean_what_the_trainers_mapping_says(cluster, topic, tmp_path):
    mapping = {"task": "rating", "input.types": {"buy": 5, "quote": "intent"}}
    events = [{"user": 1, "item": 2, "type": name} for name in ("Buy", "view", "zap", None)]
    with (
        training(open_blobs(tmp_path), cluster, topic, mapping) as trainer,
        served(open_blobs(tmp_path), cluster, topic) as client,
    ):
        accepted(client.post("/v1/events", json={"events": events}))
        eventually(lambda: client.wait_until_ready().ask("status")["events"] == 3)
        assert trainer.status.loop.passed_over.counts == {"zap": 1}
        assert trainer.status.loop.scores.cumulative.ratings == 1
