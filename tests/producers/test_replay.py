"""`driftrec replay`, and the pacing and partitioning behind it."""

import json
from itertools import count

import pyarrow as pa
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from driftrec.errors import DriftrecError
from driftrec.events.batch import make_batch
from driftrec.events.wire import arrow
from driftrec.events.wire.arrow import arrow_messages
from driftrec.producers import pacing
from driftrec.producers.replay import Replayer
from infra.services.commands import eventually
from tests.support.topics import failure, messages_of, random_batch


@pytest.fixture
def ratings(tmp_path):
    """Out of time order, and with a row that is no event."""
    rows = [f"u{n % 9},i{n % 7},{1 + n % 5},{1_000_000_000 - n}" for n in range(300)]
    path = tmp_path / "ratings.csv"
    path.write_text("\n".join(["user,item,rating,timestamp", *rows, "u1,i1,good,999999999"]))
    return path


@pytest.fixture
def replay(run, brokers, topic):
    return lambda *more: run("replay", *more, "--brokers", brokers, "--topic", topic, "--json")


@pytest.mark.parametrize("wire", ["arrow", "json"])
def test_a_replayed_file_is_learned_as_evaluate_learns_it(ratings, replay, run, learn, wire):
    sent = replay(ratings, "--format", wire, "--batch-size", 7).result()
    assert (sent["events"], sent["rejected"]) == (300, 1)
    direct = run("evaluate", ratings, "--json").result()
    trained = learn()
    assert all(direct[name] == trained[name] for name in ("events", "rmse", "mae", "ndcg_at_20"))


def test_a_topic_with_events_takes_more_only_when_told(ratings, replay, cluster, topic):
    replay(ratings, "--format", "json").result()
    assert "--append" in failure(replay(ratings))
    replay(ratings, "--format", "json", "--append", "--rate", 1000).result()
    assert (cluster.facts(topic).partitions, len(messages_of(cluster, topic))) == (1, 600)


def test_a_message_that_is_not_acknowledged_is_an_error(ratings, replay, cluster, topic):
    admin = cluster.client(AdminClient, {}, {})
    admin.create_topics([NewTopic(topic, 1, config={"max.message.bytes": "500"})])[topic].result()
    eventually(lambda: cluster.facts(topic))
    assert "did not acknowledge" in failure(replay(ratings))


def test_a_user_goes_to_the_partition_of_their_key(cluster, sender, topic):
    cluster.ensure_topic(topic, 3)
    batch = random_batch(200, users=40)
    for wire in ("arrow", "json"):
        Replayer(sender, topic, 3, wire).send(batch)
    for user in batch["user"].to_pylist():
        sender.send(topic, None, key=user)
    sender.flush()
    for partition in range(3):
        first, *rest = messages_of(cluster, topic, partition)
        keyed = [message.key().decode() for message in rest if message.value() is None]
        assert arrow.decode(first.value())["user"].to_pylist() == keyed
        assert [json.loads(m.value())["user"] for m in rest if m.value()] == keyed


def test_long_ids_make_smaller_batches():
    batch = make_batch(["u" * 1000] * 3000, ["i"] * 3000, [1.0] * 3000)
    messages = list(arrow_messages(batch))
    assert max(map(len, messages)) < 1_000_000
    assert pa.concat_batches(list(map(arrow.decode, messages))).equals(batch)


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(("rate", "speed"), [(40, None), (None, 40)])
def test_pacing_sends_each_event_when_it_is_due(monkeypatch, rate, speed):
    clock = Clock()
    monkeypatch.setattr(pacing, "time", clock)
    batch = random_batch(200)  # one event a second
    numbers = count()
    for part in pacing.paced([batch[:0], batch[:70], batch[70:]], rate, speed):
        for _ in range(len(part)):
            assert -1e-6 <= clock.now - next(numbers) / 40 < 0.05
    assert next(numbers) == 200


def test_recorded_speed_needs_times():
    with pytest.raises(DriftrecError, match="--rate"):
        list(pacing.paced([make_batch(["u"], ["i"], [1.0])], None, 2))
