"""The leaderboard and the plot of a search."""

import csv
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from itertools import accumulate
from operator import attrgetter
from pathlib import Path
from threading import Thread

from driftrec.models.neural.architecture import Architecture
from driftrec.search_offline.metrics import Metrics
from driftrec.search_offline.space import Candidate
from driftrec.search_offline.storage import replacing
from driftrec.search_offline.trial import Trial, best_first

_LABELS = {"rmse": "RMSE", "recall_at_20": "Recall@20"}


def write_leaderboard(path: Path, trials: Sequence[Trial]) -> None:
    """Every trial, the best on validation data first."""
    ranked = best_first(trials)
    metrics = list(ranked[0].outcome.validation or {})
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        choices = [*Architecture._fields, *Candidate._fields[1:]]
        details = ["status", "checks", "cpu_seconds", "round", "named", "error"]
        writer.writerow([*choices, *(f"validation_{name}" for name in metrics), "gain", *details])
        for number, named, candidate, outcome in ranked:
            scores = [(outcome.validation or {}).get(name) for name in metrics]
            scores.append(outcome.gain)
            effort = [len(outcome.curve), round(outcome.cpu_seconds, 2), number, named]
            writer.writerow([*candidate.choices, *scores, outcome.status, *effort, outcome.error])


def prepare() -> None:
    """Import what `draw` needs in the background, while the workers train."""
    Thread(target=import_module, args=["matplotlib.figure"]).start()


def draw(path: Path, trials: Sequence[Trial], test: dict[str, Metrics]) -> None:
    """The course of the search on validation data, beside the result on test data."""
    from matplotlib.figure import Figure

    metric = next(iter(test["best"]))
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    course, result = figure.subplots(1, 2, width_ratios=(2, 1))

    scored = [(number, each) for number, each in enumerate(trials, 1) if each.outcome.validation]
    for named, label, colour in ((True, "named models", "C7"), (False, "whole space", "C0")):
        points = [(number, trial) for number, trial in scored if trial.named == named]
        values = [abs(trial.outcome.loss) for _, trial in points]
        if points:
            course.scatter([number for number, _ in points], values, 14, colour, label=label)
    outcomes = (trial.outcome for _, trial in scored)
    best = [
        abs(each.loss) for each in accumulate(outcomes, partial(min, key=attrgetter("standing")))
    ]
    course.step([number for number, _ in scored], best, "C3", where="post", label="winner so far")
    course.set(xlabel="trial", ylabel=f"validation {_LABELS[metric]}")
    course.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    course.locator_params("x", integer=True)

    names = sorted(test, key=lambda name: test[name][metric], reverse=metric == "rmse")
    colours = ["C3" if name in ("best", "fused") else "C7" for name in names]
    result.scatter([test[name][metric] for name in names], names, color=colours)
    result.set(xlabel=f"test {_LABELS[metric]}")
    result.grid(axis="y", alpha=0.3)
    result.locator_params("x", nbins=4)
    figures = [f"{test[name][metric]:.4f}" for name in names]
    result.secondary_yaxis("right").set_yticks(range(len(names)), figures)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=120)
