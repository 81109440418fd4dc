"""A few turns of `python -m benchmarks.soak`."""

from benchmarks.soak_turns import Soak
from infra.services.redis_pair import RedisPair


def test_kills_a_full_disk_and_damage_change_no_bit(local_kafka, tmp_path):
    soak = Soak(local_kafka, tmp_path, partitions=1, events_per_turn=6000)
    for turn in (soak.kill, soak.kill, soak.fill_store, soak.kill):
        turn()
    soak.damage(kills_first=True)
    assert "bit for bit" in soak.check()


def test_each_event_is_learned_once_through_every_outage(local_kafka, start_service):
    soak = Soak(local_kafka, start_service(RedisPair), partitions=3, events_per_turn=2000)
    for turn in (soak.kill, soak.restart_redis, soak.fill_store, soak.restart_broker):
        turn()
    soak.fail_over_redis(loses_writes=True)
    soak.pause("checkpoint.lease=3")
    assert "learned once" in soak.check()
