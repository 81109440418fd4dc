"""Whether tuning ever does worse than none, and whether answering a log's drift alarms helps."""

import argparse
import statistics
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.common import REAL_DATA, SEEDS, events, print_table, rmse, run_loop
from benchmarks.logs import LOGS, load_log
from driftrec.evaluation.trace import Trace
from driftrec.events.frames import to_batch
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings
from driftrec.sources import open_source
from driftrec.tables.stored import SIDES

LEARNERS = {
    "kalman": {},
    "sgd": {"model.kind": "sgd"},
    "paper": {"model": make_settings({"preset": "paper"}).model.model_dump()},
}
RATED = (*REAL_DATA, "demo", "paper-1", "paper-2")
RANKED = (*LOGS, "synthetic:shop")
UNTUNED = {"tuner.enabled": False}
DEMO_CHUNKS = 1200
SHIFTS = (("globo", "online-retail"), ("online-retail", "diginetica"))
SHIFT_EVENTS = (300_000, 200_000)


def _ratings(name: str, seed: int) -> pa.Table:
    if name != "demo":
        return events(name, seed)
    settings = make_settings({"random_seed": seed, "generator.chunks": DEMO_CHUNKS})
    return pa.Table.from_batches(open_source("synthetic:demo", settings))


def _rating_row(name: str, learner: str, seeds: list[int]) -> tuple:
    def mean(changes: dict[str, Any]) -> float:
        settings = LEARNERS[learner] | changes
        return statistics.mean(
            rmse(_ratings(name, seed), settings | {"random_seed": seed}) for seed in seeds
        )

    untuned, tuned = mean(UNTUNED), mean({})
    return name, learner, untuned, tuned, f"{tuned / untuned - 1:+.2%}"


def _ndcg(trace: Trace) -> float:
    return trace.loop.ranking.recall.cumulative.ndcg


def _ranking_row(name: str, seed: int) -> tuple:
    """Without an adoption or an alarm no list changes, so then there is no second run."""
    table = load_log(name).events if name in LOGS else events(name, seed)
    settings = {"task": "ranking", "random_seed": seed}
    usual = run_loop(table, settings)
    adoptions = sum(decision.adopted is not None for decision in usual.decisions)
    alarms = len(usual.loop.drifts)
    untuned = run_loop(table, settings | UNTUNED) if adoptions else usual
    unanswered = run_loop(table, settings | {"tuner.on_drift": False}) if alarms else usual
    by_tuning, by_answers = (_ndcg(usual) / _ndcg(each) - 1 for each in (untuned, unanswered))
    return name, seed, adoptions, f"{by_tuning:+.2%}", alarms, f"{by_answers:+.2%}"


def _apart(name: str, count: int) -> pa.Table:
    """A log's start, without times, and with ids that no other log has."""
    table = load_log(name).events[:count]
    users, items = (pc.binary_join_element_wise(name, table[side], " ") for side in SIDES)
    return pa.table(to_batch({"user": users, "item": items}))


def _shift_row(earlier: str, later: str, seeds: list[int]) -> tuple:
    def recall(seed: int, answers: bool) -> float:
        settings = {"task": "ranking", "random_seed": seed, "tuner.on_drift": answers}
        with closing(Loop(make_settings(settings))) as loop:
            for name, count in zip((earlier, later), SHIFT_EVENTS, strict=True):
                loop.clear_scores()
                for batch in _apart(name, count).to_batches():
                    loop.process(batch)
        return loop.ranking.recall.cumulative.recall

    means = (statistics.mean(recall(seed, answers) for seed in seeds) for answers in (False, True))
    return earlier, later, *means


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rated", nargs="*", default=RATED, choices=RATED)
    parser.add_argument("--learners", nargs="+", default=LEARNERS, choices=LEARNERS)
    parser.add_argument("--ranked", nargs="*", default=RANKED, choices=RANKED)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    given = parser.parse_args()
    print_table(
        ("data", "learner", "RMSE untuned", "tuned", "change"),
        (_rating_row(name, each, given.seeds) for name in given.rated for each in given.learners),
    )
    print_table(
        ("log", "seed", "adoptions", "their gain in NDCG@20", "alarms", "gain by answering"),
        (_ranking_row(name, seed) for name in given.ranked for seed in given.seeds),
    )
    print_table(
        ("first", "then", "Recall@20 there, unanswered", "answered"),
        (_shift_row(*logs, given.seeds) for logs in SHIFTS if set(logs) <= set(given.ranked)),
    )


if __name__ == "__main__":
    main()
