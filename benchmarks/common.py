"""Data, runs and tables that the benchmarks share."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from benchmarks.logs import CLICK_LOGS
from driftrec.evaluation.trace import Trace
from driftrec.generator.settings import PRESETS
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings
from driftrec.sources import open_source

REAL_DATA = {
    "ml-100k": "ml-100k/u.data",
    "ml-1m": "ml-1m/ratings.dat.gz",
    "ml-latest-small": "ml-latest-small.zip",
    "movietweetings": "movietweetings/ratings.dat",
    "jester": "jester/ratings.csv.gz",
}
NOT_MOVIELENS = {"movietweetings", "jester"}
SEEDS = range(3)


def source(name: str) -> str:
    """A SOURCE for the command line. MovieLens is downloaded unless DRIFTREC_DATA is set."""
    if name in CLICK_LOGS:
        return str(Path(os.environ["DRIFTREC_DATA"], "logs", name, "events.parquet"))
    if name not in REAL_DATA:
        return f"synthetic:{name}" if name in PRESETS else name
    folder = os.environ.get("DRIFTREC_DATA")
    return str(Path(folder, REAL_DATA[name])) if folder else name


def data_option(description: str, default: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    # The sets that are not MovieLens cannot be downloaded.
    at_hand = [n for n in default if "DRIFTREC_DATA" in os.environ or n not in NOT_MOVIELENS]
    parser.add_argument("--data", nargs="+", default=at_hand, help="names, presets or files")
    return parser


@lru_cache(3)
def events(name: str, random_seed: int = 0) -> pa.Table:
    settings = make_settings({"random_seed": random_seed})
    return pa.Table.from_batches(open_source(source(name), settings))


def rows_of(ids: pa.ChunkedArray) -> np.ndarray:
    """Each id's number in order of first appearance."""
    return ids.combine_chunks().dictionary_encode().indices.to_numpy().astype(int)


def run_loop(table: pa.Table, settings: dict[str, Any]) -> Trace:
    with closing(Loop(make_settings(settings))) as loop:
        trace = Trace(loop)
        for batch in table.to_batches():
            trace.process(batch)
    return trace


def rmse(table: pa.Table, settings: dict[str, Any]) -> float:
    return run_loop(table, settings | {"task": "rating"}).loop.scores.cumulative.rmse


def mean_rmse(name: str, settings: dict[str, Any]) -> float:
    """Over three random seeds, which also draw a synthetic stream anew."""
    return statistics.mean(rmse(events(name, s), settings | {"random_seed": s}) for s in SEEDS)


def command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "driftrec", *map(str, arguments)]


def driftrec(*arguments: object) -> dict[str, Any]:
    """Run a command with --json, and return what it printed."""
    done = subprocess.run(command(*arguments, "--json"), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        cells = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
