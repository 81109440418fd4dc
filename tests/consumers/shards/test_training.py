"""`train --shards` on a real broker."""

import json
import signal
from collections import Counter

import pyarrow.parquet as pq
import pytest
import redis

from driftrec import Recommender
from driftrec.errors import DriftrecError
from driftrec.events.batch import erasures, merges
from driftrec.producers.control import ControlWriter
from driftrec.producers.replay import Replayer
from driftrec.search_offline.seed import save_seed
from driftrec.store.blobs import open_blobs
from driftrec.store.parts import digest
from driftrec.store.shards import read_layout
from infra.services.commands import eventually
from tests.support.seeds import SEEN, taste_seed, taste_stream
from tests.support.servers import hide, titles
from tests.support.shards import ids_in, loops_of, recent, shard_of
from tests.support.topics import START, events, failure, messages_of, random_batch, stored

TWO = "--shards", 2, "--no-tuning"


@pytest.fixture
def send_keyed(cluster, topic, send):
    """To a topic of two partitions, by user."""
    cluster.ensure_topic(topic, 2)

    def send_keyed(messages):
        for partition in (0, 1):
            send([each for each in messages if shard_of(each["user"]) == partition], partition)

    return send_keyed


def by_shard(messages):
    counts = Counter(shard_of(each["user"]) for each in messages)
    return [counts[0], counts[1]]


def learned(result):
    return [shard["events"] for shard in result["shards"]]


def click(user, item, second, **more):
    return {"user": user, "item": item, "timestamp": START + second, **more}


def test_a_shard_of_a_keyed_topic_is_the_model_of_its_partition_alone(
    cluster, sender, topic, state, learn, run, tmp_path
):
    batch = random_batch(3000)
    Replayer(sender, topic, cluster.ensure_topic(topic, 2).partitions, "arrow", 100).send(batch)
    sender.flush()
    result = learn(*TWO)
    assert result["events"] == sum(learned(result)) == 3000
    homes = [shard_of(user) for user in batch["user"].to_pylist()]
    for number, loop in enumerate(loops_of(state)):
        alone = Recommender({"tuner.enabled": False})
        alone.learn(batch.filter([home == number for home in homes]))
        alone.save(tmp_path / "alone")
        assert digest(loop) == digest(Recommender.load(tmp_path / "alone")._state.loop)

    run("state", "copy", state, tmp_path / "copy").wait()
    shown = run("state", "show", tmp_path / "copy", "--json").result()
    assert (shown["events"], shown["rmse"]) == (3000, result["rmse"])
    read = [[name for name in each["offsets"] if f"{topic}[" in name] for each in shown["shards"]]
    assert read == [[f"{topic}[0]"], [f"{topic}[1]"]]

    assert run("export", "--state", state, "--out", tmp_path, "--json").result()["users"] == len(
        users := set(batch["user"].to_pylist())
    )
    assert set(pq.read_table(tmp_path / "lists.parquet")["user"].to_pylist()) == users
    vectors = pq.read_table(tmp_path / "user_vectors.parquet").to_pylist()
    assert {each["user"]: each["shard"] for each in vectors} == {u: shard_of(u) for u in users}


@pytest.mark.parametrize("partitions", [1, 2])
def test_on_a_topic_that_is_not_keyed_each_event_and_reject_counts_once(
    cluster, topic, state, send, learn, partitions
):
    cluster.ensure_topic(topic, partitions)
    messages = events(200)
    for partition in range(partitions):
        send(messages[partition::partitions], partition)
    send([b"not json", {"user": "u1"}, {"user": "u2", "item": "i", "type": "impression"}])
    result = learn(*TWO)
    assert (learned(result), result["rejected"]) == (by_shard(messages), 2)
    assert [each["passed_over"] for each in result["shards"]] == [{"impression": 1}, {}]
    assert len(messages_of(cluster, f"{topic}.driftrec.rejected")) == 2


def test_a_stray_event_reaches_its_shard_and_is_reported(send_keyed, send, state, train):
    send_keyed(events(100))
    trainers = [train(*TWO), train(*TWO)]
    for trainer in trainers:
        trainer.says("Learning from")
    trainers.sort(key=lambda trainer: "Taking shard 1" in trainer.log)
    [stray] = ids_in(1)
    send([click(stray, "a", 200), click(ids_in(0)[0], "b", 201), click(stray, "c", 202)], 0)
    trainers[0].says("Partition 0 of")
    for number, more in enumerate((1, 2)):
        trainer = trainers[number]
        total = by_shard(events(100))[number] + more
        eventually(lambda: trainer.metric("driftrec_events_total", shard=str(number)) == total)  # noqa: B023
    eventually(lambda: trainers[1].metric("driftrec_shared_partitions", shard="1") == 1)
    for trainer in trainers:
        trainer.signal(signal.SIGTERM)
    assert sum(trainer.result()["events"] for trainer in trainers) == 103
    assert [recent(loop, stray) for loop in loops_of(state)] == [None, ["a", "c"]]


def test_a_spare_takes_any_shard_and_a_store_that_lost_everything_is_filled_again(
    local_redis, send_keyed, train
):
    url = local_redis().address
    arguments = *TWO, "--state", url, "--set", "checkpoint.lease=0.5"
    send_keyed(events(100))
    first, second = train(*arguments), train(*arguments)
    first.says("Learning from")
    second.says("Learning from")
    spare = train(*arguments)
    spare.says("Standing by")
    assert (spare.metric("driftrec_standby"), spare.metric("driftrec_shards")) == (1, 2)
    survivor, victim = sorted((first, second), key=lambda each: "Taking shard 1" in each.log)
    victim.signal(signal.SIGKILL)
    send_keyed(events(100, first=100))
    spare.says("Taking shard 1")
    total = by_shard(events(200))[1]
    spare.until(lambda: spare.metric("driftrec_events_total", shard="1") == total)

    layout = read_layout(open_blobs(url))
    with redis.Redis.from_url(url) as client:
        client.flushall()
    assert spare.until(lambda: read_layout(open_blobs(url))) == layout
    for trainer in (survivor, spare):
        trainer.signal(signal.SIGTERM)
        assert trainer.wait() == 0
    assert [loop.counts.events for loop in loops_of(url)] == by_shard(events(200))


def test_logins_and_erasures_cross_shards(cluster, topic, state, send_keyed, learn, tmp_path):
    ann, bob, eve = ids_in(0, prefix="account-", many=3)
    phone, laptop, tablet = ids_in(1, prefix="visitor-", many=3)
    send_keyed(
        [
            click(ann, "a1", 1),
            click(phone, "p1", 2, rating=5),
            click(laptop, "l1", 3),
            click(tablet, "t1", 3),
            click(ann, "a2", 4, merged_from=phone),
            click(phone, "p2", 5),
            click(eve, "e1", 6, merged_from=tablet),
            click(tablet, "t2", 7),
        ]
    )
    writer = ControlWriter(cluster, topic)
    for batch in (titles(), hide("i0"), merges([laptop], [bob])):
        writer.write(batch)
    arguments = *TWO, "--set", "input.types.gone=erase", "--set", "input.types.view=view"
    assert learn(*arguments)["events"] == 8
    accounts, visitors = loops_of(state)
    assert (recent(accounts, ann), recent(accounts, bob)) == (["a1", "p1", "a2"], ["l1"])
    assert (recent(visitors, phone), recent(visitors, laptop)) == (["p2"], None)
    assert len(accounts.users) + len(visitors.users) == 5

    writer.write(erasures([ann]))
    send_keyed([{"user": eve, "type": "gone", "timestamp": START + 8}])
    learn(*arguments)
    for shard in (0, 1):
        held = b"".join(stored(state / f"shard-{shard}").values())
        assert [name for name in (ann, eve, phone, tablet) if name.encode() in held] == []

    # This is how the number of shards is changed.
    learn(*arguments, "--shards", 3, "--state", tmp_path / "three")
    loops = loops_of(tmp_path / "three")
    assert sum(len(loop.users) for loop in loops) == 1
    assert recent(loops[shard_of(bob, 3)], bob) == ["l1"]
    for shard in range(3):
        item = Recommender.load(tmp_path / "three" / f"shard-{shard}").item("i0")
        assert (item.title, item.hidden) == ("Film 0", True)


def test_a_history_is_split_like_the_topic(send_keyed, learn, tmp_path):
    file = tmp_path / "history.jsonl"
    file.write_text("\n".join(map(json.dumps, events(150))))
    send_keyed(events(100, first=100))
    assert learned(learn(*TWO, "--history", file)) == by_shard(events(200))


def test_each_shard_keeps_its_own_users_of_a_seed(cluster, sender, topic, learn, tmp_path):
    save_seed(taste_seed(), tmp_path)
    stream = taste_stream()[: SEEN + 500]
    Replayer(sender, topic, cluster.ensure_topic(topic, 2).partitions, "arrow").send(stream)
    sender.flush()
    result = learn(*TWO, "--from-seed", tmp_path, "--task", "rating")
    assert (result["events"], result["users"]) == (len(stream), len(stream["user"].unique()))


def test_a_state_keeps_its_number_of_shards(send_keyed, state, learn, train, tmp_path):
    send_keyed(events(20))
    learn(*TWO)
    learn("--state", tmp_path / "one")
    refused = {
        "has 2 shards, not 3": train("--shards", 3),
        "Train it with --shards 2": train(),
        "holds shard 1 of 2": train("--state", state / "shard-1"),
        "holds a state without shards": train(*TWO, "--state", tmp_path / "one"),
        "not other": train(*TWO, "--topic", "other"),
    }
    for words, command in refused.items():
        assert words in failure(command)
    with pytest.raises(DriftrecError, match="shard-0"):
        Recommender.load(state)
