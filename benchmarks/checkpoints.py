"""What checkpoints cost: in throughput, and in time and memory as the users multiply."""

import argparse
import statistics
import threading
import time

import numpy as np
import pyarrow as pa

from benchmarks.common import driftrec, print_table, source
from benchmarks.throughput import SETTINGS
from benchmarks.trainers import await_checkpoint, long_ids, new_topic, resident, store_of
from driftrec.consumers.trainer import Trainer
from driftrec.events.batch import make_batch
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.producers.replay import Replayer
from driftrec.settings import make_settings
from driftrec.state.root import StateFollower
from driftrec.store.blobs import open_blobs
from infra import services
from infra.services.commands import Command, eventually

LEARNING = dict(
    zip(
        SETTINGS,
        [{"task": "rating", "tuner.enabled": False, "model.rehearsal": 0}, {"task": "rating"}, {}],
        strict=True,
    )
)
TICK = 0.02


def throughput(brokers: str, given: argparse.Namespace) -> None:
    def run(topic: str, label: str, kind: str) -> tuple[float, float]:
        with store_of(kind) as state:
            settings = make_settings(LEARNING[label])
            trainer = Trainer(settings, Cluster(brokers), topic, state and open_blobs(state))
            report = trainer.run(until_idle=True)
        seconds = report.events / report.events_per_second
        return report.events_per_second, trainer.status.checkpoint_seconds / seconds

    def rows(name: str):
        driftrec("replay", source(name), "--brokers", brokers, "--topic", topic := new_topic())
        for label in given.settings:
            kinds = ["none", *given.stores]
            runs = [[run(topic, label, kind) for kind in kinds] for _ in range(given.repeats)]
            (bare, _), *medians = np.median(runs, axis=0)
            for kind, (pace, share) in zip(given.stores, medians, strict=True):
                yield name, label, kind, f"{bare:,.0f}", f"{pace:,.0f}", f"{share:.1%}"

    header = "data", "settings", "store", "events/s without", "with", "time in checkpoints"
    print_table(header, (row for name in given.data for row in rows(name)))


def _events(users: np.ndarray, random: np.random.Generator) -> pa.RecordBatch:
    """By users with ids of 36 characters, on 10,000 items."""
    items = random.integers(10_000, size=len(users))
    ratings = 1.0 + items % 3 + random.integers(3, size=len(users))
    return make_batch(
        long_ids(users),
        pa.array(items).cast("str"),
        ratings,
    )


def _scale_row(brokers: str, users: int, kind: str, given: argparse.Namespace):
    cluster, topic, random = Cluster(brokers), new_topic(), np.random.default_rng(0)
    cluster.ensure_topic(topic)
    flags = "--task", given.task or "rating", "--set=tuner.fixed=embedding_size", "--metrics-port=0"
    with (
        store_of(kind) as state,
        Command(
            "train", "--brokers", brokers, "--topic", topic, "--state", state, *flags, cold=True
        ) as trainer,
    ):
        trainer.says("Learning from")
        empty = resident(trainer, "VmRSS")
        replayer = Replayer(sender := Sender(cluster), topic, 1, "arrow")
        for start in range(0, users, 100_000):
            replayer.send(_events(np.arange(start, min(start + 100_000, users)), random))
        sender.flush()
        await_checkpoint(trainer, users)
        follower, began = StateFollower(open_blobs(state), takes_updates=True), time.monotonic()
        follower.poll()
        loading, cells, sent = time.monotonic() - began, [], users
        for rate in given.rates:
            totals = "checkpoint_seconds", "checkpoints", "updates"
            names = [f"driftrec_{name}_total" for name in totals]
            before = np.array([trainer.metric(name) for name in names])
            ticks = [
                _events(random.integers(users, size=int(rate * TICK)), random)
                for _ in range(int(given.seconds / TICK))
            ]
            delays = _delays(replayer, ticks, follower, sent)
            sent += sum(map(len, ticks))
            seconds, *counts = np.array([trainer.metric(name) for name in names]) - before
            cells += (
                f"{1000 * seconds / sum(counts):.1f}",
                f"{statistics.quantiles(delays, n=100)[-1]:.2f}",
            )
        now = resident(trainer, "VmRSS")
        memory = (round(size / users) for size in (now - empty, now, resident(trainer, "VmHWM")))
        return f"{users:,}", kind, *memory, f"{loading:.1f}", *cells


def _delays(replayer: Replayer, ticks: list, follower: StateFollower, before: int) -> list[float]:
    """Sends a batch each tick. Returns the seconds until a follower had each."""
    ends, sent_at, seen_at = before + np.cumsum(list(map(len, ticks))), [], []

    def send() -> None:
        started = time.monotonic()
        for number, batch in enumerate(ticks):
            time.sleep(max(started + number * TICK - time.monotonic(), 0))
            sent_at.append(time.monotonic())
            replayer.send(batch)

    def all_seen() -> bool:
        follower.poll()
        seen = np.count_nonzero(ends <= follower.root.loop.counts.events)
        seen_at.extend([time.monotonic()] * (seen - len(seen_at)))
        return seen == len(ticks)

    threading.Thread(target=send).start()
    eventually(all_seen, seconds=900)
    return list(np.subtract(seen_at, sent_at))


def scale(brokers: str, given: argparse.Namespace) -> None:
    header = [
        "users",
        "store",
        "resident bytes a user",
        "with the empty process",
        "at the peak",
        "load, s",
    ]
    for rate in given.rates:
        header += f"ms a write at {rate:,} events/s", "p99 delay, s"
    print_table(
        header,
        (_scale_row(brokers, users, kind, given) for kind in given.stores for users in given.users),
    )


def expiry(brokers: str, given: argparse.Namespace) -> None:
    """Each day has a million events by 100,000 new users on 2,000 new items."""
    cluster, topic, random = Cluster(brokers), new_topic(), np.random.default_rng(0)
    cluster.ensure_topic(topic)
    replayer, day_events = Replayer(Sender(cluster), topic, 1, "arrow"), 1_000_000
    flags = "--set=expiry.user_days=1", "--set=expiry.item_days=1", "--metrics-port=0"
    flags += (f"--task={given.task}",) * bool(given.task)

    def rows(trainer: Command, state: str):
        for day in range(given.days):
            batch = _events(100_000 * day + random.integers(100_000, size=day_events), random)
            items = pa.array(2000 * day + random.integers(2000, size=day_events)).cast("str")
            times = (86_400_000 * np.linspace(day, day + 1, day_events)).astype(int)
            replayer.send(make_batch(batch["user"], items, batch["rating"], times))
            await_checkpoint(trainer, (day + 1) * day_events)
            blobs = open_blobs(state)
            stored = sum(len(blobs.get(name) or b"") for name in blobs.names())
            sizes = trainer.metric("driftrec_state_bytes"), resident(trainer, "VmRSS"), stored
            users = trainer.metric("driftrec_table_rows", table="users")
            yield day + 1, f"{users:,.0f}", *(round(size / 1e6) for size in sizes)

    with (
        store_of("directory") as state,
        Command("train", "--brokers", brokers, "--topic", topic, "--state", state, *flags) as run,
    ):
        print_table(("day", "users", "state, MB", "resident, MB", "store, MB"), rows(run, state))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["throughput", "scale", "expiry"])
    parser.add_argument("--stores", nargs="+", default=["directory", "redis"])
    parser.add_argument("--data", nargs="+", default=["ml-1m", "paper-1"])
    parser.add_argument("--settings", nargs="+", default=list(LEARNING), choices=LEARNING)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--users", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rates", type=int, nargs="+", default=[1000, 50_000])
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--days", type=int, default=12)
    parser.add_argument("--task", help="by default, rating for scale and both for expiry")
    given = parser.parse_args()
    with services.kafka() as brokers:
        for part in given.parts:
            {"throughput": throughput, "scale": scale, "expiry": expiry}[part](brokers, given)


if __name__ == "__main__":
    main()
