"""The search against the named models, tuned MF and outside peers, on random splits."""

import json
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import pyarrow as pa

from benchmarks import common
from benchmarks.search_options import parser
from benchmarks.search_peers import ALL_PAIRS, Ease, SurpriseSvdpp, climb, fit_mf, validation_loss
from driftrec.search_offline.dataset import split_events
from driftrec.search_offline.evaluators import final_evaluator
from driftrec.search_offline.metrics import Metrics
from driftrec.search_offline.search import run_search
from driftrec.search_offline.settings import SearchSettings
from driftrec.settings import load_settings

# For each peer: how to fit it, where tuning starts, and the factor by which each setting moves.
PEERS = {
    "rating": {
        "tuned mf": (fit_mf, (64, 0.02, 15), (2, 2, 1.25)),
        "surprise svd++": (SurpriseSvdpp, (20, 30, 0.015, 0.08), (1, 1, 1.5, 1.5)),
    },
    "ranking": {
        "tuned bpr-mf": (fit_mf, (64, 0.005, 2), (2, 2, 1.6)),
        "ease": (Ease, (400,), (2,)),
    },
}
# A fit takes minutes here, so it is not tuned. More ratings call for a smaller penalty.
SVDPP_ON_ML_1M = (SurpriseSvdpp, (20, 20, 0.01, 0.04), (1, 1, 1, 1))


def run_peer(
    peer: tuple, events: pa.Table, settings: SearchSettings, seeds: list[int]
) -> Iterator[Metrics]:
    """Tuned on the first split, then trained and tested on each."""
    fit, start, factors = peer
    splits = [split_events(events, settings, seed) for seed in seeds]
    fits = [cache(partial(fit, split)) for split in splits]
    chosen = climb(validation_loss(fits[0], splits[0]), start, factors)
    print(f"  {fit.__name__}{chosen} is chosen")
    for seed, split, fit in zip(seeds, splits, fits, strict=True):
        metrics = final_evaluator(split.dataset, split.test, ALL_PAIRS)(fit(*chosen))
        print(f"  seed {seed}: test {metrics}", flush=True)
        yield metrics


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--task", choices=PEERS, default="rating")
    arguments.add_argument("--trials", type=int, default=100)
    arguments.add_argument("--set", nargs="+", default=[], help="search.KEY=VALUE")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--only", nargs="+", help="'search', or the names of peers")
    arguments.add_argument("--at", type=json.loads, nargs="+", help="a peer's settings, untuned")
    arguments.add_argument("--work", type=Path, help="a folder that keeps searches between runs")
    options = arguments.parse_args()
    events = common.events(options.data)
    flags = {"search": {"task": options.task, "split": "random", "trials": options.trials}}
    settings = load_settings(None, options.set, flags).search
    peers = PEERS[options.task]
    if options.data == "ml-1m" and options.task == "rating":
        peers = peers | {"surprise svd++": SVDPP_ON_ML_1M}
    wanted = options.only or ["search", *peers]

    results: dict[str, list[Metrics]] = {}
    with TemporaryDirectory() as scratch:
        for seed in options.seeds if "search" in wanted else []:
            folder = (options.work or Path(scratch)) / f"{options.data}-{options.task}-{seed}"
            started = time.monotonic()
            result = run_search(events.to_batches(), folder, settings, seed)
            seconds = time.monotonic() - started
            print(f"seed {seed}, {seconds:.0f} s: {json.dumps(result.fused)}", flush=True)
            for name, metrics in result.test.items():
                results.setdefault(name, []).append(metrics)
    for name in filter(wanted.__contains__, peers):
        peer = peers[name]
        if options.at:
            peer = peer[0], tuple(options.at), (1,) * len(options.at)
        results[name] = list(run_peer(peer, events, settings, options.seeds))

    for name, runs in results.items():
        means = (f"{metric} {mean(run[metric] for run in runs):.4f}" for metric in runs[0])
        each = (f"{next(iter(run.values())):.4f}" for run in runs)
        print(f"{name:<16}{'  '.join(means)}  by seed: {' '.join(each)}")


if __name__ == "__main__":
    main()
