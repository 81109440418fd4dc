"""What shards save in memory and time, what they cost in recall, and whether they outlast kills."""

import argparse
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import urllib3

from benchmarks.common import print_table
from benchmarks.logs import load_log
from benchmarks.trainers import new_topic, resident, shop_clicks, store_of, user_bytes
from driftrec import evaluate
from driftrec.events.batch import Batch, joined
from driftrec.generator.settings import GeneratorSettings
from driftrec.generator.stream import SyntheticStream
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.loop.prequential import Loop
from driftrec.producers.replay import Replayer
from driftrec.settings import make_settings
from driftrec.state.root import load_newest
from driftrec.store.blobs import Blobs, open_blobs
from driftrec.store.parts import digest
from driftrec.store.shards import read_layout, shard_stores
from driftrec.tables.partitioning import homes_of
from infra import services
from infra.services.commands import Command, eventually
from infra.services.local_server import LOOPBACK, free_ports

PARTITIONS = 4
_RANKED_EVENTS = 50_000
_KILLS_PER_REPLICA_KILL = 10


def _recall_row(name: str, shards: int) -> tuple:
    log = load_log(name)
    sample = {"ranking.score_every": len(log.events) // _RANKED_EVENTS}
    homes = homes_of(log.events["user"].combine_chunks(), shards)
    parts = (log.events.filter(homes == shard) for shard in range(shards))
    reports = [evaluate(part, sample, items=log.catalogue) for part in parts]
    ranked = [report.ranked_events for report in reports]
    return name, shards, np.average([report.recall_at_20 for report in reports], weights=ranked)


def recall(given: argparse.Namespace) -> None:
    rows = (_recall_row(name, shards) for name in given.data for shards in given.shards)
    print_table(("log", "shards", "Recall@20"), rows)


class _Topic:
    """A new topic that is keyed by user."""

    def __init__(self, brokers: str, wire: str = "arrow", batch_size: int = 16_384) -> None:
        cluster = Cluster(brokers)
        name = new_topic()
        cluster.ensure_topic(name, PARTITIONS)
        self.options = "--brokers", brokers, "--topic", name
        self.sent = np.zeros(PARTITIONS, int)
        self._sender = Sender(cluster)
        self._replayer = Replayer(self._sender, name, PARTITIONS, wire, batch_size)

    def send(self, batch: Batch) -> None:
        self._replayer.send(batch)
        self._sender.flush()
        self.sent += np.bincount(homes_of(batch["user"], PARTITIONS), minlength=PARTITIONS)


class _Usage(NamedTuple):
    seconds: float
    resident: int


def _catch_up(trainer: Command, events: int, labels: dict[str, str]) -> _Usage:
    """It runs until it has learned these events, and is then frozen, so that it never idles."""

    def has_learned() -> bool:
        time.sleep(0.5)
        return trainer.metric("driftrec_events_total", **labels) == events

    trainer.signal(signal.SIGCONT)
    eventually(has_learned, lambda: trainer.log, seconds=3600)
    usage = _Usage(trainer.metric("process_cpu_seconds_total"), resident(trainer, "VmRSS"))
    trainer.signal(signal.SIGSTOP)
    return usage


def _stores(state: str) -> list[Blobs]:
    root = open_blobs(state)
    return shard_stores(root, layout) if (layout := read_layout(root)) else [root]


def _cost_rows(brokers: str, shards: int, given: argparse.Namespace) -> list[tuple]:
    topic = _Topic(brokers, given.format)
    batches = list(shop_clicks(given.users, given.items))
    stages: list[list[_Usage]] = []
    with ExitStack() as stack:
        state = stack.enter_context(store_of("directory"))
        arguments = "train", *topic.options, "--state", state, "--shards", shards
        arguments += ("--metrics-port=0",)
        trainers = [stack.enter_context(Command(*arguments, cold=True)) for _ in range(shards)]
        for trainer in trainers:
            trainer.says("Learning from")
        trainers.sort(key=lambda trainer: trainer.log.partition("Taking shard")[2])
        labels = [{"shard": str(shard)} for shard in range(shards)] if shards > 1 else [{}]
        threads = stack.enter_context(ThreadPoolExecutor(shards))
        for half in (batches[:0], batches[: len(batches) // 2], batches[len(batches) // 2 :]):
            for batch in half:
                topic.send(batch)
            sent = [topic.sent[shard::shards].sum() for shard in range(shards)]
            stages.append(list(threads.map(_catch_up, trainers, sent, labels)))
        for trainer in trainers:
            trainer.signal(signal.SIGCONT)
            trainer.signal(signal.SIGTERM)
        for trainer in trainers:
            trainer.wait()
        sizes = [user_bytes(load_newest(store)[1].loop) for store in _stores(state)]
    return [
        (
            f"{shard} of {shards}",
            *(round(each / 1e6) for each in (size, start.resident, end.resident)),
            *(f"{each:.1f}" for each in (start.seconds, end.seconds, end.seconds - half.seconds)),
        )
        for shard, (size, start, half, end) in enumerate(zip(sizes, *stages, strict=True))
    ]


def cost(given: argparse.Namespace) -> None:
    memory = "users' tables, MB", "empty process", "resident"
    seconds = "CPU to start, s", "in all", "for the second half"
    with services.kafka() as brokers:
        rows = (row for shards in given.shards for row in _cost_rows(brokers, shards, given))
        print_table(("shard", *memory, *seconds), rows)


def _read_all_along(url: str, users: list[str], outcomes: Counter, stop: threading.Event) -> None:
    with urllib3.PoolManager(retries=False, timeout=10) as http:
        while not stop.wait(0.01):
            asked = {"user": random.choice(users)}
            try:
                response = http.request("GET", f"{url}/v1/recommendations", fields=asked)
                answer = response.json()
                outcomes[answer["strategy"] if answer.get("items") else "failed"] += 1
            except (urllib3.exceptions.HTTPError, ValueError):
                outcomes["failed"] += 1


def _equal_unbroken_runs(state: str, events: Batch) -> list[bool]:
    homes = homes_of(events["user"], PARTITIONS)
    verdicts = []
    for shard, store in enumerate(_stores(state)):
        with closing(Loop(make_settings())) as unbroken:
            unbroken.process(events.filter(homes == shard))
            verdicts.append(digest(unbroken) == digest(load_newest(store, announce=False)[1].loop))
    return verdicts


def kills(given: argparse.Namespace) -> None:
    """A spare is started after each kill. One replica is asked, and passes half on to another."""
    draws = random.Random(given.random_seed)
    shape = GeneratorSettings(chunks=2 * given.kills + 10, users=20_000, items=2000)
    events = joined(list(SyntheticStream(shape, given.random_seed)))
    first, *turns = map(pa.array, np.array_split(np.arange(len(events)), given.kills + 1))
    outcomes: Counter[str] = Counter()
    stop = threading.Event()
    with services.kafka() as brokers, store_of(given.store) as state, ExitStack() as stack:
        topic = _Topic(brokers, batch_size=100)
        often = "--set=checkpoint.lease=1", "--set=checkpoint.write_rate=5"
        near, far = free_ports(2)

        def start(verb: str, *more: object) -> Command:
            return stack.enter_context(Command(verb, *topic.options, "--state", state, *more))

        def start_trainer() -> Command:
            return start("train", "--shards", PARTITIONS, "--metrics-port=0", *often)

        def start_far() -> Command:
            return start("serve", "--shard=2", "--shard=3", "--port", far)

        def at_work() -> list[Command]:
            learning = [each for each in trainers if "Learning from" in each.log]
            return learning if len(learning) >= PARTITIONS else []

        def served_events() -> int:
            time.sleep(0.2)
            response = urllib3.request("GET", f"{url}/v1/status", retries=False)
            return response.json().get("events", 0)

        topic.send(events.take(first))
        trainers = [start_trainer() for _ in range(PARTITIONS + 1)]
        peer = start_far()
        start(
            "serve", "--shard=0", "--shard=1", "--port", near, f"--peer=http://{LOOPBACK}:{far}"
        ).says("Serving at")
        url = f"http://{LOOPBACK}:{near}"
        eventually(lambda: served_events() == len(first))
        users = events["user"].take(first).to_pylist()
        reader = threading.Thread(target=_read_all_along, args=[url, users, outcomes, stop])
        reader.start()
        stack.callback(stop.set)
        takeovers = []
        for number, turn in enumerate(turns, 1):
            topic.send(events.take(turn))
            time.sleep(draws.uniform(0, 0.5))
            victim = draws.choice(eventually(at_work))
            victim.signal(signal.SIGKILL)
            killed_at = time.monotonic()
            trainers.remove(victim)
            eventually(at_work)
            takeovers.append(time.monotonic() - killed_at)
            trainers.append(start_trainer())
            trainers[-1].says("Standing by")
            if number % _KILLS_PER_REPLICA_KILL == 0:
                peer.signal(signal.SIGKILL)
                peer.wait()
                peer = start_far()
            print(f"Kill {number} of {given.kills}: {dict(outcomes)}", file=sys.stderr)
        eventually(lambda: served_events() == len(events), seconds=300)
        stop.set()
        reader.join()
        for trainer in sorted(trainers, key=lambda each: "Learning from" in each.log):
            trainer.signal(signal.SIGTERM)
            trainer.wait()
        equal = _equal_unbroken_runs(state, events)
    header = "store", "kills", "events", "takeover, median s", "reads", "fallbacks", "failed"
    reads = outcomes.total(), outcomes["fallback"], outcomes["failed"]
    row = given.store, given.kills, len(events), f"{np.median(takeovers):.1f}", *reads
    print_table((*header, "shards equal to an unbroken run"), [(*row, sum(equal))])
    if outcomes["failed"] or not all(equal):
        raise SystemExit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    options = {}
    for part in (recall, cost, kills):
        options[part] = parts.add_parser(part.__name__)
        options[part].set_defaults(run=part)
    options[recall].add_argument("--data", nargs="+", default=["globo", "diginetica", "ml-1m"])
    options[recall].add_argument("--shards", type=int, nargs="+", default=[1, 2, 4])
    options[cost].add_argument("--shards", type=int, nargs="+", choices=[1, 2, 4], default=[1, 4])
    options[cost].add_argument("--users", type=int, default=1_000_000)
    options[cost].add_argument("--items", type=int, default=20_000)
    options[cost].add_argument("--format", choices=["arrow", "json"], default="arrow")
    options[kills].add_argument("--kills", type=int, default=100)
    options[kills].add_argument("--store", choices=["redis", "directory"], default="redis")
    options[kills].add_argument("--random-seed", type=int, default=0)
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
