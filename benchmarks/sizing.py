"""The memory and the store that a default trainer needs for a shop's visitors and items."""

import argparse
import time

from benchmarks.common import print_table
from benchmarks.trainers import (
    CLICKS,
    await_checkpoint,
    new_topic,
    resident,
    shop_clicks,
    store_of,
    user_bytes,
)
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from driftrec.state.root import load_newest
from driftrec.store.blobs import open_blobs
from infra import services
from infra.services.commands import Command


def _send(cluster: Cluster, topic: str, users: int, items: int) -> None:
    sender = Sender(cluster)
    replayer = Replayer(sender, topic, 1, "arrow")
    for batch in shop_clicks(users, items):
        replayer.send(batch)
    sender.flush()


def _row(brokers: str, topic: str, users: int, kind: str) -> tuple:
    kafka = "--brokers", brokers, "--metrics-port=0"
    empty_topic = new_topic()
    Cluster(brokers).ensure_topic(empty_topic)
    with (
        store_of(kind) as state,
        Command("train", *kafka, "--topic", empty_topic, "--state", state, cold=True) as idle,
    ):
        idle.says("Learning from")
        empty = resident(idle, "VmRSS")
    with store_of(kind) as state:
        with Command("train", *kafka, "--topic", topic, "--state", state, cold=True) as trainer:
            await_checkpoint(trainer, CLICKS * users)
            size = trainer.metric("driftrec_state_bytes")
            now = resident(trainer, "VmRSS")
            peak = resident(trainer, "VmHWM")
        blobs = open_blobs(state)
        stored = sum(blobs.sizes(blobs.names()))
        began = time.monotonic()
        loop = load_newest(blobs)[1].loop
        loading = time.monotonic() - began
    return (
        *(f"{users:,}", f"{len(loop.items):,}", kind, round(user_bytes(loop) / users)),
        *(round(each / 1e6) for each in (size, empty, now, peak, stored)),
        *(f"{(peak - empty) / size:.2f}", f"{loading:.1f}"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1_000_000)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--stores", nargs="+", default=["directory", "redis"])
    given = parser.parse_args()
    header = (
        *("users", "items", "store", "bytes a user", "state, MB", "empty process", "resident"),
        *("peak", "stored", "peak less empty, over state", "load, s"),
    )
    with services.kafka() as brokers:
        cluster = Cluster(brokers)
        topic = new_topic()
        cluster.ensure_topic(topic)
        _send(cluster, topic, given.users, given.items)
        print_table(header, (_row(brokers, topic, given.users, kind) for kind in given.stores))


if __name__ == "__main__":
    main()
