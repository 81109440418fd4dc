"""The GPU against one CPU core: the tuner's candidates, and then whole runs.

The first table needs only the numeric packages. Nothing is downloaded, so ML-1M is measured only
if DRIFTREC_DATA names a folder with ml-1m/ratings.dat.gz.
"""

import argparse
import os
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from driftrec.compute.jit import Array
from driftrec.errors import DriftrecError
from driftrec.events.batch import make_batch
from driftrec.generator.settings import PRESETS
from driftrec.generator.stream import SyntheticStream
from driftrec.models.rating.cuda.device import Simulator, open_gpu
from driftrec.models.rating.cuda.waves import make_waves
from driftrec.models.rating.events import EVENT
from driftrec.models.rating.history import History
from driftrec.models.rating.kalman import KalmanSettings
from driftrec.models.rating.kinds import make_learner
from driftrec.models.rating.scale import RatingScale

TARGET = 50
WINDOW, PARTS, REPEATS = 2**20, 32, 3


def timed(action, *arguments):
    started = time.perf_counter()
    result = action(*arguments)
    return time.perf_counter() - started, result


def streams(most_events: int | None) -> dict[str, pa.Table]:
    paper = PRESETS["paper-1"]
    if most_events:
        paper = paper.model_copy(update={"chunks": -(-most_events // paper.chunk_size)})
    found = {"paper-1": pa.Table.from_batches(SyntheticStream(paper))}
    if folder := os.environ.get("DRIFTREC_DATA"):
        path = Path(folder, "ml-1m/ratings.dat.gz")
        rows = np.loadtxt(path, np.int64, delimiter=":", usecols=(0, 2, 4, 6))
        users, items, ratings, _ = rows[np.argsort(rows[:, 3], kind="stable")].T
        batch = make_batch(users.astype(str), items.astype(str), ratings.astype(float))
        found["ML-1M"] = pa.Table.from_batches(pa.Table.from_batches([batch]).to_batches(2**16))
    else:
        print("ML-1M is left out, since DRIFTREC_DATA is not set.")
    return {name: table[:most_events] for name, table in found.items()}


def first_window(table: pa.Table) -> Array:
    """As the tuner would hold it, with an event to rehearse beside each new one."""
    table = table[:WINDOW]
    users, items = (
        table[side].combine_chunks().dictionary_encode().indices.to_numpy().copy()
        for side in ("user", "item")
    )
    events = np.empty(len(table), EVENT)
    RatingScale().standardise(users, items, np.array(table["rating"], np.float64), events)
    History(KalmanSettings().history, 0).draw(events, 0)
    return events


def make_candidates(count: int, size: int) -> list[KalmanSettings]:
    random, usual = np.random.default_rng(0), KalmanSettings(embedding_size=size)
    names = [axis.name for axis in usual.SPACE if axis.name != "embedding_size"]
    return [
        usual.model_copy(update={n: getattr(usual, n) * random.uniform(0.5, 2) for n in names})
        for _ in range(count)
    ]


def compare_candidates(events: Array, candidates: list[KalmanSettings]) -> str:
    rows, counted = [int(events[side].max()) + 1 for side in ("user", "item")], slice(None)
    cpu, gpu = (make_learner(candidates[0], 0, device) for device in ("cpu", "cuda"))
    for learner in (cpu, gpu):
        learner.users.grow(rows[0])
        learner.items.grow(rows[1])
        learner.try_out(candidates, events[:2], 0, counted, PARTS, threading.Event())  # compiles

    # The CPU is charged for its kernel alone, and the GPU for all that a step of the tuner costs.
    cpu_times, expected = [], []
    for candidate in candidates[:REPEATS]:
        copy = cpu.excerpt(*map(np.arange, rows))
        copy.configure(candidate)
        seconds, learned = timed(copy.learn, events, 0)
        cpu_times.append(seconds)
        expected.append(copy.sum_losses(events, learned, PARTS).sum())
    step = candidates, events, 0, counted, PARTS, threading.Event()
    (first, losses), *later = (timed(gpu.try_out, *step) for _ in range(1 + REPEATS))

    cpu_rate, updates = len(events) / min(cpu_times), len(events) * len(candidates)
    rate = updates / min(seconds for seconds, _ in later)
    difference = np.abs(np.sum(losses[:REPEATS], axis=1) / expected - 1).max()
    waves = make_waves(events, 0, *rows, open_gpu().warps).blocks[-1]
    return (
        f"{len(events) / waves:.1f} | {cpu_rate / 1e6:.1f} | {updates / first / 1e6:.1f} | "
        f"{rate / 1e6:.1f} | {rate / cpu_rate:.1f} | {difference:.0e}"
    )


def whole_runs(tables: dict[str, pa.Table]) -> None:
    from benchmarks.common import print_table, run_loop
    from driftrec.loop.warm_up import warm_up
    from driftrec.settings import make_settings

    def run(name: str, device: str, tuning: bool) -> tuple[object, ...]:
        settings = {"task": "rating", "device": device, "tuner.enabled": tuning}
        warm_up(make_settings(settings))
        seconds, trace = timed(run_loop, tables[name], settings)
        tuned = f"{trace.loop.tuners['rating'].updates:,}" if tuning else "off"
        speed, rmse = f"{len(tables[name]) / seconds:,.0f}", trace.loop.scores.cumulative.rmse
        return name, device, tuned, f"{seconds:.1f}", speed, rmse

    print_table(
        ("stream", "device", "tuner's updates", "seconds", "events/s", "RMSE"),
        (run(n, d, t) for n in tables for t in (True, False) for d in ("cpu", "cuda")),
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=128)
    parser.add_argument("--embedding-size", type=int, default=128)
    parser.add_argument("--events", type=int, help="use only this many of each stream")
    options = parser.parse_args(arguments)
    simulated = isinstance(open_gpu(), Simulator)
    print("GPU:", "none, only the simulator" if simulated else torch.cuda.get_device_name())
    print("CPU:", torch.backends.cpu.get_cpu_capability(), f"with {os.cpu_count()} cores")
    tables = streams(options.events)
    print(
        f"\nMillions of candidate updates a second, for {options.candidates} candidates at "
        f"K {options.embedding_size}. The target on an H100 is a ratio of {TARGET}."
        "\n\n| stream | events a wave | one CPU core | GPU, a round's first step "
        "| GPU, later steps | ratio | losses differ by |\n" + "|---" * 7 + "|"
    )
    candidates = make_candidates(options.candidates, options.embedding_size)
    for name, table in tables.items():
        print(f"| {name} | {compare_candidates(first_window(table), candidates)} |", flush=True)
    try:
        whole_runs(tables)
    except ModuleNotFoundError as error:
        raise DriftrecError(f"Whole runs need all of driftrec's dependencies: {error}") from None


if __name__ == "__main__":
    try:
        main()
    except DriftrecError as error:
        raise SystemExit(str(error)) from None
