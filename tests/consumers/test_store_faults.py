"""A running trainer, its standby and a replica, on a store that fails over or spoils blobs."""

import signal
from pathlib import Path

import pytest
import redis

from driftrec.errors import RefusedError
from driftrec.events.batch import erasures
from driftrec.state.root import StateFollower, load_newest
from driftrec.store.blobs import open_blobs
from driftrec.store.format import chunk_name
from driftrec.store.loading import read_manifest
from infra.services.commands import eventually
from infra.services.redis_pair import RedisPair
from tests.support.servers import Writer, hide, served, tastes
from tests.support.topics import events, failure


def stored_events(location):
    """False unless the newest checkpoint is whole."""
    follower = StateFollower(open_blobs(location), announce=False)
    follower.poll()
    return follower.root and not follower.fell_back and follower.root.loop.counts.events


def file_of(state, piece):
    return Path(state, f"{chunk_name(piece, 0)}.driftrec")


def flip_a_bit(path):
    blob = bytearray(path.read_bytes())
    blob[-1] ^= 1
    path.write_bytes(blob)


def test_trainer_and_standby_follow_a_redis_failover(start_service, send, train):
    pair = start_service(RedisPair)
    where = "--state", pair.address, "--set", "checkpoint.lease=3"
    send(events(10))
    trainers = [train(*where)]
    trainers[0].until(lambda: stored_events(pair.address) == 10)
    trainers.append(train(*where))
    trainers[1].says("Standing by")
    pair.fail_over()
    send(events(10))
    trainers[0].until(lambda: stored_events(pair.address) == 20)

    pair.promote_replica()
    send(events(10))
    trainers[0].until(lambda: stored_events(pair.address) == 30)
    assert stored_events(pair.replica.address) == 20
    pair.demote_primary()
    trainers[0].until(lambda: stored_events(pair.address) == 30)

    trainers.sort(key=lambda trainer: trainer.metric("driftrec_standby"))
    trainers[0].signal(signal.SIGKILL)
    pair.fail_over()
    send(events(10))
    trainers[1].until(lambda: stored_events(pair.address) == 40)


def test_a_policy_that_can_evict_the_state_is_refused(local_redis, send, train):
    server = local_redis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
    send(events(1))
    assert "maxmemory-policy allkeys-lru" in failure(train("--state", server.address))
    client = redis.from_url(server.address)
    assert client.keys() == []
    client.config_set("maxmemory-policy", "allkeys-random")
    blobs = open_blobs(server.address)
    with pytest.raises(RefusedError, match="noeviction"):
        blobs.acquire()
    client.config_set("maxmemory-policy", "volatile-lru")
    assert blobs.acquire()
    client.execute_command("ACL", "SETUSER", "default", "-@dangerous")
    assert blobs.acquire(), "a login that may not ask for the policy"
    blobs.release()


def test_an_idle_trainer_writes_again_what_redis_has_dropped(redis_url, topic, send, train):
    location = f"{redis_url}#{topic}"
    send(events(100))
    trainer = train("--state", location)
    trainer.until(lambda: stored_events(location) == 100)
    base = chunk_name(read_manifest(open_blobs(location)).chains[-1].base, 0)
    assert redis.from_url(redis_url).delete(f"driftrec:{{{topic}}}:blob:{base}")
    trainer.until(lambda: trainer.metric("driftrec_checkpoint_repairs_total") == 1)
    assert base in trainer.log
    assert stored_events(location) == 100


@pytest.mark.parametrize(
    ("harm", "at_exit"),
    [(flip_a_bit, False), (flip_a_bit, True), (lambda path: path.write_bytes(b"DRIFTREC"), True)],
    ids=["flipped", "flipped before the exit", "cut before the exit"],
)
def test_a_trainer_leaves_no_damaged_base_behind(send, train, state, harm, at_exit):
    send(events(100))
    trainer = train(*(["--set", "checkpoint.scrub_rate=1e-6"] if at_exit else []))
    trainer.until(lambda: stored_events(state) == 100)
    harm(file_of(state, read_manifest(open_blobs(state)).chains[-1].base))
    if not at_exit:
        trainer.says("written again")
    trainer.signal(signal.SIGTERM)
    assert trainer.wait() == 0
    assert stored_events(state) == 100


@pytest.mark.parametrize("lost", ["0*", "manifest*"])
def test_a_standby_takes_over_a_store_with_nothing_whole(send, train, state, lost):
    send(events(100))
    first = train("--start", "latest")
    first.until(lambda: first.metric("driftrec_checkpoints_total"))
    send(events(10))
    first.until(lambda: stored_events(state) == 10)
    second = train()
    second.says("Standing by")
    send(events(5))
    first.until(lambda: stored_events(state) == 15)
    second.until(lambda: second.metric("driftrec_standby_events") == 15)
    first.signal(signal.SIGSTOP)
    for path in state.glob(lost):
        path.unlink()
    first.signal(signal.SIGKILL)
    second.until(lambda: second.metric("driftrec_checkpoints_total"))
    assert stored_events(state) == 15


def test_a_replica_behind_a_damaged_delta_says_so_and_gets_well(state, monkeypatch):
    blobs = open_blobs(state)
    writer = Writer(blobs).learn(tastes())
    saved_at = load_newest(blobs)[0].saved_at
    with served(open_blobs(state)) as client:
        best = client.wait_until_ready().listed(user="u1")[0]
        put = blobs.put
        with monkeypatch.context() as patch:
            patch.setattr(
                blobs, "put", lambda name, data: put(name, data[:-1] if "-0" in name else data)
            )
            writer.learn(hide(best))
        assert "is damaged" in eventually(lambda: client.ask("status")["store_trouble"])
        writer.saver.note_erasures(writer.state.loop.process(erasures(["u2"])).news.erasures)
        writer.saver.save()
        eventually(lambda: client.ask("recommendations", user="u2")["strategy"] != "personal")
        assert client.ask("status")["saved_at"] == saved_at
        assert 'driftrec_api_reachable{service="store"} 0' in client.get("/metrics").text
        assert client.listed(user="u1")[0] == best
        writer.saver.purge()
        eventually(lambda: not client.ask("status")["store_trouble"])
        assert best not in client.listed(user="u1")
        assert client.ask("status")["saved_at"] > saved_at
