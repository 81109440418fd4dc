"""A few turns of `python -m benchmarks.soak`."""

from benchmarks.soak import Soak


def test_kills_and_a_full_disk_change_no_bit(local_kafka, tmp_path):
    soak = Soak(local_kafka, tmp_path, partitions=1, events_per_turn=6000)
    for turn in (soak.kill, soak.kill, soak.fill_store, soak.kill, soak.kill):
        turn()
    assert "bit for bit" in soak.check()


def test_each_event_is_learned_once_through_every_outage(local_kafka, local_redis):
    soak = Soak(local_kafka, local_redis(), partitions=3, events_per_turn=2000)
    for turn in (soak.kill, soak.restart_redis, soak.fill_store, soak.restart_broker, soak.kill):
        turn()
    soak.pause("checkpoint.lease=3")
    assert "learned once" in soak.check()
