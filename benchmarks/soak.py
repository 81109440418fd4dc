"""Kills a trainer and breaks its services, then checks that each event was learned once."""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.common import print_table
from benchmarks.soak_turns import Soak
from infra.services import LocalKafka, LocalKafkaCluster
from infra.services.redis_pair import RedisPair

FACTS = (
    *("events", "kills", "in a tuning round", "in a checkpoint"),
    *("lost leaders", "Redis failovers", "damaged blobs", "outages"),
)


def _row(kafka, store, partitions: int, given: argparse.Namespace):
    soak = Soak(kafka, store, partitions, given.events_per_turn, given.random_seed)
    takeovers = []
    once = [soak.fill_store]
    troubles = [soak.damage, partial(soak.damage, kills_first=True)]
    if isinstance(kafka, LocalKafkaCluster):
        troubles.append(soak.lose_leader)
    else:
        once.append(soak.restart_broker)
    if isinstance(store, RedisPair):
        once += [soak.restart_redis, lambda: takeovers.append(f"{soak.pause():.1f}")]
        troubles += [soak.fail_over_redis, partial(soak.fail_over_redis, loses_writes=True)]
    troubles *= given.troubles  # each has one kill
    turns = once + troubles + [soak.kill] * (given.kills - len(troubles))
    random.Random(given.random_seed).shuffle(turns)
    for number, turn in enumerate(turns, 1):
        turn()
        print(f"Turn {number} of {len(turns)}: {dict(soak.facts)}", file=sys.stderr)
    verdict = soak.check()
    name = "directory" if isinstance(store, Path) else "Redis"
    facts = (f"{soak.facts[fact]:,}" for fact in FACTS)
    return name, partitions, *facts, "".join(takeovers), verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="for each row")
    parser.add_argument("--troubles", type=int, default=4, help="of each kind, for each row")
    parser.add_argument("--brokers", type=int, choices=[1, 3], default=3)
    parser.add_argument("--events-per-turn", type=int, default=4000)
    parser.add_argument("--partitions", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--stores", nargs="+", default=["directory", "redis"])
    parser.add_argument("--random-seed", type=int, default=0)
    given = parser.parse_args()
    brokers = LocalKafkaCluster() if given.brokers == 3 else LocalKafka()
    with brokers as kafka, RedisPair() as pair, tempfile.TemporaryDirectory() as folder:
        print_table(
            ("store", "partitions", *FACTS, "takeover, s", "final state"),
            (
                _row(kafka, pair if store == "redis" else Path(folder, str(count)), count, given)
                for store in given.stores
                for count in given.partitions
            ),
        )


if __name__ == "__main__":
    main()
