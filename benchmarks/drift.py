"""How soon injected drifts are flagged, and how often a stationary stream raises an alarm."""

from contextlib import closing

import numpy as np

from benchmarks.common import SEEDS, print_table
from driftrec.evaluation.trace import Trace
from driftrec.loop.prequential import Loop
from driftrec.loop.scores import Errors
from driftrec.settings import make_settings
from driftrec.sources import synthetic_stream

CHUNK = 2000
MILD = {"features": 24, "features_added": 1, "features_removed": 1, "noise": 0.4, "chunks": 3300}
DRIFTING = {
    "demo": ("demo", {"chunks": 2100}),
    "demo, one feature in 24 replaced": ("demo", MILD),
    "paper-1": ("paper-1", {}),
    "paper-2": ("paper-2", {}),
}
STATIONARY = {
    "1 to 5": ("demo", {}),
    "0 or 1": ("demo", {"min_rating": 0, "max_rating": 1}),
    "-10 to 10, noisy": ("demo", {"min_rating": -10, "max_rating": 10, "noise": 4}),
    "0 to 0.001": ("demo", {"min_rating": 0, "max_rating": 1e-3, "noise": 1e-4, "rounding": False}),
    "0 to 1,000,000": ("demo", {"min_rating": 0, "max_rating": 1e6, "noise": 1e5}),
    "paper-1": ("paper-1", {}),
}


def follow(preset: str, changes: dict, seed: int) -> tuple[Trace, list[int]]:
    """A run with the rating model's defaults, and the true drifts."""
    settings = make_settings({"task": "rating", "random_seed": seed, "generator": changes})
    stream = synthetic_stream(preset, settings)
    with closing(Loop(settings)) as loop:
        trace = Trace(loop)
        for batch in stream:
            trace.process(batch)
    return trace, stream.drifts(stream.total)


def rise(blocks: dict[int, Errors], drift: int) -> float:
    """Of the RMSE in the 10 chunks after a drift over that in the 50 before."""

    def between(start: int, end: int) -> float:
        return Errors(*np.sum([b for at, b in blocks.items() if start < at <= end], 0)).rmse

    return between(drift + CHUNK, drift + 11 * CHUNK) / between(drift - 50 * CHUNK, drift) - 1


def _drifting(label: str) -> tuple:
    rises, delays, extra = [], [], 0
    for seed in SEEDS:
        trace, drifts = follow(*DRIFTING[label], seed)
        alarms = np.array(trace.loop.drifts)
        extra += len(alarms)
        for drift in drifts:
            soon = (alarms[(alarms > drift) & (alarms <= drift + 50 * CHUNK)] - drift) / CHUNK
            extra -= len(soon) > 0
            if (risen := rise(trace.blocks, drift)) >= 0.05:
                rises.append(risen)
                delays.append(min(soon, default=np.inf))
    in_time = [delay for delay in delays if delay <= 10]
    spread = f"{min(rises):.0%} to {max(rises):.0%}"
    return label, len(rises), spread, len(in_time), f"{np.median(delays):.1f}", extra


def _stationary(label: str) -> tuple:
    preset, changes = STATIONARY[label]
    steady = changes | {"drift_every": 0, "chunks": 10_000_000 // CHUNK}
    return label, *(len(follow(preset, steady, seed)[0].loop.drifts) for seed in SEEDS)


def main() -> None:
    counts = "drifts of 5% or more", "rise", "flagged in 10 chunks", "median chunks", "other alarms"
    print_table(("stream", *counts), map(_drifting, DRIFTING))
    seeds = (f"alarms, seed {seed}" for seed in SEEDS)
    print_table(("10 million stationary events", *seeds), map(_stationary, STATIONARY))


if __name__ == "__main__":
    main()
