"""The three experiments of Veloso et al. (2021), under test-then-train scoring."""

import statistics
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from benchmarks.common import SEEDS, data_option, events, print_table, run_loop
from benchmarks.peers import RIVER_BEST, river_rmse
from benchmarks.smac_tuning import STATIC, best_static, rerun_on_drift
from driftrec.evaluation.plot import curve
from driftrec.loop.scores import Errors
from driftrec.settings import make_settings

PAPER = make_settings({"preset": "paper"})
LEARNERS = {"paper's sgd": {"model": PAPER.model.model_dump()}, "kalman": {}}
SMAC_WINDOW = 32_768
DRAWN = "SMAC, static in hindsight", "SMAC, rerun on drift", "Algorithm 1", "driftrec's tuner"


def _methods(name: str, learner: dict[str, Any], trials: int) -> dict[str, Any]:
    """Each takes a random seed and returns the errors of each block."""

    def looped(settings: dict[str, Any]) -> Any:
        chosen = learner | {"task": "rating"} | settings
        return lambda seed: run_loop(events(name, seed), chosen | {"random_seed": seed}).blocks

    timer = {"tuner.on_drift": False, "tuner.every": len(events(name)) // 6}
    return {
        "no tuning": looped(STATIC),
        DRAWN[0]: looped(best_static(events(name), learner, trials)),
        DRAWN[1]: lambda seed: rerun_on_drift(
            events(name, seed), learner | {"random_seed": seed}, trials // 2, SMAC_WINDOW
        ),
        DRAWN[2]: looped({"tuner": PAPER.tuner.model_dump()}),
        "driftrec's tuner on a timer": looped(timer),
        DRAWN[3]: looped({}),
    }


def _rmse(blocks: dict[int, Errors]) -> float:
    return Errors(*np.sum(list(blocks.values()), axis=0)).rmse


def _rows(name: str, trials: int, panels: Any):
    for (label, learner), axes in zip(LEARNERS.items(), panels, strict=True):
        for method, run in _methods(name, learner, trials).items():
            runs = [run(seed) for seed in SEEDS]
            yield name, label, method, statistics.mean(map(_rmse, runs)), _rmse(runs[0])
            if method in DRAWN:
                ends, windows = curve(runs[0])
                axes.plot(ends, [window.rmse for window in windows], label=method, linewidth=1)
        axes.set(title=f"{name}, {label}", xlabel="events", ylabel="windowed RMSE")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    yield (
        name,
        "river's BiasedMF",
        "static in hindsight",
        "",
        river_rmse(events(name), RIVER_BEST[name]),
    )


def main() -> None:
    parser = data_option(__doc__, ["ml-1m", "paper-1", "paper-2"])
    parser.add_argument("--trials", type=int, default=40, help="of the static search")
    parser.add_argument("--plot", type=Path, default=Path("paper-experiments.png"))
    arguments = parser.parse_args()
    figure = Figure(figsize=(12, 3.2 * len(arguments.data)), layout="constrained")
    grid = figure.subplots(len(arguments.data), 2, sharey="row", squeeze=False)
    print_table(
        ("data", "learner", "tuning", "RMSE, mean of three seeds", "first seed"),
        (
            row
            for name, panels in zip(arguments.data, grid, strict=True)
            for row in _rows(name, arguments.trials, panels)
        ),
    )
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(arguments.plot, dpi=90)


if __name__ == "__main__":
    main()
