"""How a model is doing now, and how it has done."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from driftrec.loop.blocks import Blocks
from driftrec.loop.prequential import Loop
from driftrec.loop.recall import Hits
from driftrec.loop.report import make_report
from driftrec.loop.scores import Errors

_LISTED_DRIFTS = 1000


@dataclass(frozen=True)
class Status:
    """A model's size, scores, drifts and hyper-parameters.

    A figure that does not apply is None. Those named `window_` cover the latest events.
    """

    task: str
    events: int
    rejected: int
    users: int
    items: int
    rating_scale: tuple[float, float] | None
    rmse: float | None
    mae: float | None
    baseline_rmse: float | None
    window_rmse: float | None
    window_baseline_rmse: float | None
    recall_at_20: float | None
    ndcg_at_20: float | None
    window_recall_at_20: float | None
    window_popular_recall_at_20: float | None
    drifts: list[int]
    """The event numbers of the latest 1,000."""
    drift_count: int
    tuning: list[str]
    """The tasks whose tuner is trying candidates."""
    hyperparameters: dict[str, float]


@dataclass(frozen=True)
class Curve:
    """A score of the learner and of its baseline, with a point for each block of events."""

    events: list[int]
    learner: list[float | None]
    baseline: list[float | None]


@dataclass(frozen=True)
class Tuning:
    """A round of a tuner, and the settings that it adopted, if any."""

    at: int
    task: str
    reason: str
    candidates: int
    adopted: dict[str, float] | None


@dataclass(frozen=True)
class History:
    """The scores over the latest events, with the drifts and the tuning rounds."""

    rmse: Curve
    """Beside biases only."""
    recall_at_20: Curve
    """Beside most popular."""
    drifts: list[int]
    tunings: list[Tuning]


def make_status(loop: Loop) -> Status:
    fit = loop.rating.scale.fit if loop.rating else None
    hits = loop.ranking.recall.windowed if loop.ranking else Hits()
    known: dict[str, Any] = vars(make_report(loop)) | {
        "task": loop.settings.task,
        "users": len(loop.users),
        "items": loop.known_items,
        "rating_scale": (fit.low, fit.high) if fit and loop.scores.cumulative.ratings else None,
        "window_recall_at_20": hits.recall,
        "window_popular_recall_at_20": hits.popular_recall,
        "drifts": loop.drifts[-_LISTED_DRIFTS:],
        "drift_count": loop.counts.drifts,
        "tuning": [task for task, tuner in loop.tuners.items() if tuner.phase == "searching"],
    }
    return Status(**{field.name: known[field.name] for field in dataclasses.fields(Status)})


def _merged(blocks: Blocks, points: int) -> tuple[list[int], list[list[float]]]:
    """The ends and sums of at most `points` runs of blocks, which stay put as blocks are added."""
    rows = blocks.latest()
    if not len(rows):
        return [], []
    run = 1 << ((len(rows) - 1) // points).bit_length()
    first = int(blocks.cumulative[0] // rows[0, 1]) - len(rows)
    rows = rows[-first % run :]
    rows = rows[: len(rows) // run * run].reshape(-1, run, rows.shape[1])
    return rows[:, -1, 0].astype(np.int64).tolist(), rows[:, :, 1:].sum(1).tolist()


def _thinned(
    ends: list[int], sums: list[list[float]], points: int
) -> tuple[list[int], list[list[float]]]:
    """Merges points that crowd together, as the first do, when every event is still ranked."""
    if not ends:
        return [], []
    least_gap = 1 << ((ends[-1] - ends[0]) // points).bit_length()
    _, firsts = np.unique(np.array(ends) // least_gap, return_index=True)
    lasts = np.append(firsts[1:], len(ends)) - 1
    return np.take(ends, lasts).tolist(), np.add.reduceat(np.array(sums), firsts).tolist()


def make_history(loop: Loop) -> History:
    ends, sums = _merged(loop.scores.blocks, points=160)
    errors = [Errors(*each) for each in sums]
    rmse = Curve(ends, [each.rmse for each in errors], [each.baseline_rmse for each in errors])
    ends, sums = _merged(loop.ranking.recall.blocks, points=64) if loop.ranking else ([], [])
    ends, sums = _thinned(ends, sums, points=64)
    hits = [Hits(*each) for each in sums]
    recall = Curve(ends, [each.recall for each in hits], [each.popular_recall for each in hits])
    tunings = [
        Tuning(each.at, each.task, each.reason, len(each.candidates), each.adopted)
        for each in loop.decisions
    ]
    return History(rmse, recall, loop.drifts[-_LISTED_DRIFTS:], tunings)
