"""No message, and no fault of the dead-letter topic, stops a trainer."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Message, Producer
from confluent_kafka.admin import AdminClient

from driftrec.consumers.dead_letters import DeadLetters
from driftrec.events.batch import make_batch
from driftrec.events.input import InputSettings
from driftrec.events.wire import arrow
from driftrec.events.wire.decoder import Decoder
from driftrec.kafka.topics import dead_letter_topic
from infra.services.commands import eventually
from tests.support.logins import RestrictedLogin
from tests.support.topics import events, failure, messages_of, random_batch, reader_of

QUICK = "--task", "rating"


@pytest.fixture(scope="module")
def brokers(local_kafka):
    return local_kafka.address


def letters(cluster, topic):
    found = messages_of(cluster, dead_letter_topic(topic))
    return [{n.removeprefix("driftrec."): v.decode() for n, v in m.headers()} for m in found]


def send_compressed(cluster, topic, codec, *batches):
    cluster.ensure_topic(topic)
    options = {"compression.type": codec, "linger.ms": 5000}
    options |= dict.fromkeys(["message.max.bytes", "batch.size"], 10**9)
    producer = cluster.client(Producer, options, {})
    producer.list_topics(topic)
    for batch in batches:
        for value in batch:
            producer.produce(topic, value)
        producer.flush()


def test_damaged_and_faulty_batches_are_one_dead_letter_each(cluster, topic, send, learn):
    stream = arrow.encode(random_batch(9))
    without_schema = stream[8 + int.from_bytes(stream[4:8], "little") :]
    send([without_schema, arrow.encode(make_batch([""] * 20_000, ["i"] * 20_000, [1.0] * 20_000))])
    assert learn(*QUICK)["rejected"] == 20_001
    users = ["u"] + [""] * 19_999
    send([arrow.encode(make_batch(users, ["i"] * 20_000, [1.0] * 20_000))])
    report = learn(*QUICK)
    assert (report["events"], report["rejected"]) == (1, 40_000)
    assert [letter["offset"] for letter in letters(cluster, topic)] == ["0", "1"] + ["2"] * 1000


def test_a_batch_that_cannot_be_unpacked_is_passed_with_its_offsets(cluster, topic, train):
    good = [json.dumps(event).encode() for event in events(3)]
    bomb = b" " * 120 * 2**20
    send_compressed(cluster, topic, "zstd", good, [bomb], good, [*good, bomb, *good], good)
    trainer = train("--until-idle", *QUICK)
    report = trainer.result()
    assert (report["events"], report["rejected"]) == (9, 2)
    assert "offsets 3 to 3 cannot be unpacked" in trainer.log
    assert "offsets 7 to 13 cannot be unpacked" in trainer.log
    assert [letter["offset"] for letter in letters(cluster, topic)] == ["3", "7"]


def test_orders_that_are_decoded_a_few_at_a_time_all_arrive_in_order(cluster, topic, send):
    send([{"user": f"{number}" * 1000, "item": [1] * 10_000} for number in range(10)])
    users = []
    with closing(reader_of(cluster, topic)) as reader:
        while not (polled := reader.poll()).caught_up or len(polled.batch):
            assert len(polled.batch) <= 30_000
            users += [user[0] for user in polled.batch["user"].unique().to_pylist()]
    assert users == list("0123456789")


def test_tombstones_and_other_calls_are_passed_over_and_counted(cluster, sender, topic, train):
    cluster.ensure_topic(topic)
    calls = [{"item": [1, 2], "rating": 4, "type": "buy"}, {"type": "identify"}]
    for value in [None] * 110_000 + [json.dumps(call).encode() for call in calls]:
        sender.send(topic, value, key="u")
    sender.flush()
    trainer = train("--set=input.user=@key", *QUICK)
    trainer.until(lambda: trainer.metric("driftrec_events_total") == 2)
    trainer.says("'identify' are passed over: 1 so far")
    assert trainer.metric("driftrec_passed_over_total", type="(tombstone)") == 110_000
    assert trainer.metric("driftrec_rejected_total") == 0


def test_a_wrong_mapping_is_not_hidden_by_what_is_passed_over(cluster, sender, topic, train):
    cluster.ensure_topic(topic)
    for call in [{"type": "view", "of": [{"sku": 1}]}, {"type": "identify"}] * 100:
        sender.send(topic, json.dumps(call).encode(), key="u")
    sender.flush()
    message = failure(train(*QUICK))
    assert "100 of the last 100 messages were rejected" in message
    assert "have these fields: type, of.sku, @key." in message


def test_types_that_are_all_unknown_are_learned_with_a_warning(send, train):
    send([event | {"type": "track", "event": "Order Completed"} for event in events(5)])
    trainer = train("--until-idle", *QUICK)
    assert trainer.result()["events"] == 5
    assert "known type in the field 'type', only 'track'" in trainer.log


def test_a_login_that_may_not_write_dead_letters_only_counts_them(
    local_kafka, cluster, topic, send, train
):
    send([b"junk", *events(3)])
    cluster.ensure_topic(dead_letter_topic(topic))
    with RestrictedLogin(local_kafka) as login:
        login.grant("READ", topic)
        secured = "--brokers", login.address, "--until-idle"
        trainer = train(*secured, *QUICK, environment=login.environment)
        report = trainer.result()
    assert (report["events"], report["rejected"]) == (3, 1)
    assert "only counted" in trainer.log


@pytest.mark.parametrize(("check_seconds", "kept"), [(0, {"2", "3"}), (1000, {"3"})])
def test_a_deleted_dead_letter_topic_holds_nothing_up_and_is_made_again(
    cluster, topic, monkeypatch, check_seconds, kept
):
    monkeypatch.setattr("driftrec.consumers.dead_letters._CHECK_SECONDS", check_seconds)
    admin = cluster.client(AdminClient, {}, {})
    dead_letters = DeadLetters(cluster, topic)

    def reject(offset):
        decoded = Decoder(InputSettings()).decode([b"junk"])
        dead_letters.send([Message(topic, 0, offset, value=b"junk")], decoded)

    reject(0)
    reject(1)
    dead_letters.flush()
    admin.delete_topics([dead_letter_topic(topic)])[dead_letter_topic(topic)].result()
    eventually(lambda: not cluster.facts(dead_letter_topic(topic)))
    reject(2)
    dead_letters.flush()  # it raises while it waits
    reject(3)
    dead_letters.flush()
    assert {letter["offset"] for letter in letters(cluster, topic)} >= kept


def test_a_header_whose_name_is_not_text_does_not_cost_the_event(cluster, sender, topic, learn):
    cluster.ensure_topic(topic)
    for headers in ([(b"\xff", b"1"), ("a", None)], [("__value_schema_id", b"junk")]):
        sender.send(topic, json.dumps(events(2)).encode(), headers=headers)
    sender.flush()
    assert learn(*QUICK)["events"] == 4


def test_a_kafka_timestamp_of_minus_one_is_no_time(cluster, sender, topic):
    cluster.ensure_topic(topic)
    for timestamp in (-1, 5000):
        sender.send(topic, b'{"user": 1, "item": 2}', timestamp=timestamp)
        sender.flush()
    with closing(reader_of(cluster, topic)) as reader:
        times = []
        eventually(lambda: times.extend(reader.poll().batch["timestamp"]) or len(times) == 2)
    assert [time.value for time in times] == [None, 5000]
