"""The two SMAC baselines of Veloso et al. (2021), on any of driftrec's rating learners."""

import math
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
from ConfigSpace import ConfigurationSpace, Float, Integer
from smac import HyperparameterOptimizationFacade, Scenario

from benchmarks.common import rmse
from driftrec.evaluation.trace import Trace
from driftrec.loop.prequential import Loop
from driftrec.loop.scores import Errors
from driftrec.models.space import Range, SizeRange
from driftrec.settings import make_settings

STATIC = {"task": "rating", "tuner.enabled": False}


def _axes(learner: dict[str, Any]) -> list[Range]:
    """Those that matter to a model which is never told of a drift."""
    return [axis for axis in make_settings(learner).model.SPACE if not axis.after_drift]


def configure(table: pa.Table, learner: dict[str, Any], trials: int) -> dict[str, Any]:
    """SMAC's settings for the lowest prequential RMSE on `table`, from the tuner's own space."""
    model, space = make_settings(learner).model, ConfigurationSpace(seed=0)
    for axis in _axes(learner):
        kind, default = Integer if isinstance(axis, SizeRange) else Float, getattr(model, axis.name)
        space.add(kind(f"model.{axis.name}", (axis.low, axis.high), default=default, log=True))

    def loss(config: Any, seed: int) -> float:
        return rmse(table, learner | STATIC | dict(config))

    with tempfile.TemporaryDirectory() as folder:
        scenario = Scenario(
            space, None, Path(folder), True, n_trials=trials, use_default_config=True, seed=0
        )
        smac = HyperparameterOptimizationFacade(
            scenario,
            loss,
            acquisition_maximizer=HyperparameterOptimizationFacade.get_acquisition_maximizer(
                scenario, challengers=1000
            ),
            logging_level=False,
        )
        return learner | STATIC | dict(smac.optimize())


def best_static(table: pa.Table, learner: dict[str, Any], trials: int) -> dict[str, Any]:
    """SMAC's answer, improved by as many trials again of a search along each axis."""
    best = configure(table, learner, trials)
    lowest, stride = rmse(table, best), 0.2
    while trials > 0:
        before = lowest
        for axis in _axes(learner):
            for move in (stride, -stride):
                key = f"model.{axis.name}"
                tried = best | {key: axis.value(min(max(axis.position(best[key]) + move, 0), 1))}
                trials -= 1
                if tried != best and (loss := rmse(table, tried)) < lowest:
                    best, lowest = tried, loss
                    break
        stride /= 1 if lowest < before else 2
    return best


def rerun_on_drift(
    table: pa.Table, learner: dict[str, Any], trials: int, window: int
) -> dict[int, Errors]:
    """The errors of each block, by the event number at its end.

    After the start and after each drift, SMAC tunes on the next `window` events. A new model learns
    them and then takes over from the old one, which has predicted them.
    """
    blocks, settings, born, active = {}, learner | STATIC, 0, 0
    while active < len(table):
        with closing(Loop(make_settings(settings))) as loop:
            trace = Trace(loop)
            drift = math.inf if active else 0
            for start in range(born, len(table), window):
                if start >= drift + window:
                    break
                for batch in table[start : start + window].to_batches():
                    trace.process(batch)
                if drift == math.inf and loop.drifts and born + loop.drifts[-1] > active:
                    drift = start + window
        end = min(drift + window, len(table))
        blocks |= {
            born + at: sums for at, sums in trace.blocks.items() if active < born + at <= end
        }
        if end < len(table):
            settings = configure(table[drift:end], learner, trials)
        born, active = drift, end
    return blocks
