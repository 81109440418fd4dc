"""Seed on the first 30% of a data set and score the rest, beside streaming that 30% first."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa
import torch

from benchmarks.common import REAL_DATA, events, print_table
from benchmarks.logs import LOGS, load_log
from driftrec.events.batch import NO_EVENTS, Batch, joined
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.loop.warm_up import warm_up
from driftrec.search_offline.search import run_search
from driftrec.search_offline.seed import load_seed
from driftrec.seeding import warm_start
from driftrec.settings import Settings, load_settings

SHARE = 0.3


class Run(NamedTuple):
    """How a loop did on the last 70%."""

    figure: float
    """RMSE, or NDCG@20."""
    speed: float
    """Events per CPU second."""


def parser(description: str | None) -> argparse.ArgumentParser:
    torch.set_num_threads(1)
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", nargs="?", default="ml-1m", choices={*REAL_DATA, *LOGS})
    arguments.add_argument("--task", choices=["rating", "ranking"], default="rating")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    return arguments


def parts_of(given: argparse.Namespace) -> tuple[Batch, Batch]:
    table = events(given.data) if given.data in REAL_DATA else load_log(given.data).events
    stream = joined(table.to_batches())
    cut = round(SHARE * len(stream))
    return stream[:cut], stream[cut:]


def settings_of(given: argparse.Namespace, random_seed: int) -> Settings:
    defaults = {"task": given.task, "search.task": given.task, "random_seed": random_seed}
    return load_settings(None, given.set, defaults=defaults)


def score(loop: Loop, rest: Batch, unscored: Batch = NO_EVENTS) -> Run:
    with closing(loop):
        loop.process(unscored)
        loop.clear_scores()
        before = loop.counts.events
        started = time.process_time()
        for batch in pa.table(rest).to_batches(2**16):
            loop.process(batch)
        report = make_report(loop, time.process_time() - started, before)
    assert report.events - before == len(rest)
    return Run(report.rmse if loop.rating else report.ndcg_at_20, report.events_per_second)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--out", type=Path, help="Keep the searches here, and use them again.")
    given = arguments.parse_args()
    start, rest = parts_of(given)
    plain = []
    seeded = []
    for random_seed in given.seeds:
        settings = settings_of(given, random_seed)
        with TemporaryDirectory() as scratch:
            folder = (given.out or Path(scratch)) / f"{given.data}-{given.task}-{random_seed}"
            run_search([start], folder, settings.search, random_seed)
            seed = load_seed(folder)
        warm_up(settings)
        plain.append(score(Loop(settings), rest, unscored=start))
        loop = warm_start(seed, settings)
        seeded.append(score(loop, rest))
        print(f"{seed.winners[0].candidate}: {plain[-1]} becomes {seeded[-1]}")
        print(loop.prefix.comparison, flush=True)

    without, own = (Run(*map(mean, zip(*runs, strict=True))) for runs in (plain, seeded))
    change = f"{own.figure / without.figure - 1:+.2%}"
    print_table(
        ["data", "streamed first", "seeded", "change", "relative speed"],
        [[given.data, without.figure, own.figure, change, f"{own.speed / without.speed:.2f}"]],
    )


if __name__ == "__main__":
    main()
