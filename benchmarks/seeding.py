"""Seed on the first 30% of a data set and score the rest, beside a cold start and streaming."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from benchmarks.common import events, print_table
from driftrec.loop.prequential import Loop
from driftrec.loop.report import make_report
from driftrec.loop.warm_up import warm_up
from driftrec.search_offline.search import run_search
from driftrec.seeding import new_loop
from driftrec.settings import Settings, load_settings

SHARE = 0.3


def feed(loop: Loop, table: pa.Table) -> None:
    for batch in table.to_batches():
        loop.process(batch)


def measure(settings: Settings, unscored: pa.Table, scored: pa.Table) -> list[object]:
    with closing(new_loop(settings)) as loop:
        feed(loop, unscored)
        loop.clear_scores()
        before, started = loop.counts.events, time.process_time()
        feed(loop, scored)
        report = make_report(loop, time.process_time() - started, before)
    assert report.events - before == len(scored)
    figures = [report.rmse, report.mae] if loop.rating else [report.recall_at_20, report.ndcg_at_20]
    network = ""
    if seed := report.seed:
        fate = f"retired at {seed.retired_at:,}" if seed.retired_at else f"weight {seed.weight}"
        network = f"{seed.architecture}, {fate}"
    return [*figures, f"{report.events_per_second:,.0f}", network]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="ml-1m")
    parser.add_argument("--task", choices=["rating", "ranking"], default="rating")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, help="Keep the search here, and use it again.")
    given = parser.parse_args()

    table = events(given.data)
    cut = round(SHARE * len(table))
    start, rest, nothing = table[:cut], table[cut:], table[:0]
    defaults = {"task": given.task, "search.task": given.task, "search.trials": given.trials}
    defaults |= {"search.named_every": 0, "ranking.score_every": 1}
    plain = load_settings(None, given.set, defaults=defaults)
    with TemporaryDirectory() as scratch:
        folder = given.out or Path(scratch)
        run_search(start.to_batches(), folder, plain.search, plain.random_seed)
        seeded = load_settings(None, given.set, {"seeding.folder": folder}, defaults)
        warm_up(plain)
        ways = {
            "cold": (plain, nothing),
            "streamed first": (plain, start),
            "seeded": (seeded, nothing),
        }
        metrics = ["RMSE", "MAE"] if given.task == "rating" else ["Recall@20", "NDCG@20"]
        print_table(
            [given.data, *metrics, "events per CPU second", "network"],
            ([name, *measure(*way, rest)] for name, way in ways.items()),
        )


if __name__ == "__main__":
    main()
