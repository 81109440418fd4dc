"""Replays a file shaped like ML-32M to a local Kafka, and checks its order and peak memory."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.csv
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from driftrec.events.batch import numbers
from driftrec.events.wire import arrow
from driftrec.kafka.cluster import Cluster
from infra.services import LocalKafka

_TOPIC, _AT_ONCE = "large-file", 500_000


def write_file(path: Path, rows: int) -> None:
    """Sorted by user, with times at random, so that every row has to move."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for start in range(0, rows, _AT_ONCE):
            size = min(_AT_ONCE, rows - start)
            columns = {
                "userId": (start + np.arange(size)) // 160,
                "movieId": random.integers(290_000, size=size),
                "rating": random.integers(1, 11, size=size) / 2,
                "timestamp": random.integers(800_000_000, 1_700_000_000, size=size),
            }
            options = pa.csv.WriteOptions(include_header=not start)
            pa.csv.write_csv(pa.table(columns), file, options)


def read_topic(brokers: str) -> tuple[int, bool]:
    """How many events it holds, and whether they are in time order."""
    events, latest, ordered = 0, 0, True
    options = {"group.id": _TOPIC, "enable.partition.eof": True, "fetch.queue.backoff.ms": 10}
    with Cluster(brokers).client(Consumer, options, {}) as consumer:
        consumer.assign([TopicPartition(_TOPIC, 0, OFFSET_BEGINNING)])
        while not (message := consumer.poll(60)).error():
            times = numbers(arrow.decode(message.value())["timestamp"], 0)
            ordered &= bool((np.diff(times, prepend=latest) >= 0).all())
            events, latest = events + len(times), times[-1]
    return events, ordered


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=32_000_000)
    rows = parser.parse_args().rows
    with TemporaryDirectory() as folder, LocalKafka() as kafka:
        write_file(path := Path(folder, "ratings.csv"), rows)
        command = [sys.executable, "-m", "driftrec", "replay", str(path), "--topic", _TOPIC]
        began = time.perf_counter()
        replay = subprocess.Popen([*command, "--brokers", kafka.address], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(replay.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            sys.exit("The replay failed.")
        events, ordered = read_topic(kafka.address)
        print(f"file: {rows:,} rows, {path.stat().st_size / 1e9:.2f} GB")
    print(f"topic: {events:,} events, {'in' if ordered else 'NOT in'} time order")
    print(f"peak memory: {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
    print(f"time: {seconds:.0f} s, and {usage.ru_utime + usage.ru_stime:.0f} s of CPU")
    sys.exit(events != rows or not ordered)


if __name__ == "__main__":
    main()
