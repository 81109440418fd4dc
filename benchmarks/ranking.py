"""The ranker on real logs: test-then-train, source by source, and under the papers' protocols."""

import argparse
import tempfile
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.common import print_table, rows_of
from benchmarks.logs import LOGS, Log, load_log
from driftrec import Recommender, evaluate
from driftrec.events.details import read_details
from driftrec.files.items import read_items
from driftrec.models.ranking.settings import Source

SOURCES = get_args(Source)
DIGINETICA_TRAINING_ROWS = 906_140


def _report(log: Log, ranked: int, settings: dict | None = None, **outputs):
    """Only the size of the sample is not the default, and that changes no list."""
    sample = {"ranking.score_every": max(len(log.events) // ranked, 1)}
    return evaluate(log.events, sample | (settings or {}), items=log.catalogue, **outputs)


def _streamed(name: str, ranked: int) -> tuple:
    report = _report(load_log(name), ranked)
    opening = report.opening_recall_at_20
    best = max(report.baselines.values(), key=lambda each: each.opening_recall_at_20 or 0)
    return (
        *(name, report.recall_at_20, report.recall_at_20_error, report.ndcg_at_20),
        report.new_recall_at_20,
        *(("", "") if opening is None else (opening, best.opening_recall_at_20)),
    )


def _without_each_source(name: str, ranked: int) -> tuple:
    log = load_log(name)
    whole = _report(log, ranked).recall_at_20
    losses = []
    for source in SOURCES:
        if source == "content" and not log.catalogue:
            losses.append("")
        else:
            recall = _report(log, ranked, {"ranking.without": source}).recall_at_20
            losses.append(f"{1 - recall / whole:.1%}")
    return name, *losses


def _new_items(name: str, ranked: int) -> tuple:
    log = load_log(name)
    plain = _report(log, ranked, {"ranking.exploration": 0, "ranking.near_copies": 10})
    with tempfile.TemporaryDirectory() as folder:
        usual = _report(log, ranked, predictions=Path(folder, "ranks.csv"))
        ranks = pa.csv.read_csv(Path(folder, "ranks.csv"))["rank"].to_numpy()
    first = ranks[np.unique(rows_of(log.events["item"]), return_index=True)[1]]
    share = np.mean(first[~np.isnan(first)] <= 20)
    return name, f"{share:.1%}", f"{1 - usual.recall_at_20 / plain.recall_at_20:.2%}"


def _trained(log: Log, events: pa.Table) -> Recommender:
    with Recommender() as model:
        if log.catalogue:
            described = read_items(log.catalogue, None).events
            details = list(map(read_details, described["user"].to_pylist()))
            titles = [each.title for each in details]
            categories = [each.categories for each in details]
            model.describe_many(described["item"].to_pylist(), titles, categories)
        model.learn(events)
    return model


def _rank(answer, item: str) -> float:
    listed = [each.item for each in answer.items]
    return listed.index(item) + 1 if item in listed else np.inf


def _published_split() -> tuple:
    """Each click of a later session but its first, from the clicks before it."""
    log = load_log("diginetica")
    model = _trained(log, log.events[:DIGINETICA_TRAINING_ROWS])
    sessions, ranks = {}, []
    for event in log.events[DIGINETICA_TRAINING_ROWS:].to_pylist():
        clicks = sessions.setdefault(event["user"], [])
        if clicks:
            ranks.append(_rank(model.recommend(n=20, recent=clicks), event["item"]))
        clicks.append(event["item"])
    ranks = np.array(ranks)
    return (
        "diginetica, the published split",
        len(ranks),
        20,
        np.mean(ranks <= 20),
        np.mean(1 / ranks),
    )


def _last_event(name: str) -> tuple:
    """Every event is a click, and each user's last one is held out."""
    log = load_log(name, published_order=True)
    clicks = log.events.select(["user", "item", "timestamp"])
    _, from_the_end = np.unique(rows_of(clicks["user"])[::-1], return_index=True)
    is_last = np.zeros(len(clicks), np.bool_)
    is_last[-1 - from_the_end] = True
    model = _trained(log, clicks.filter(~is_last))
    held_out = clicks.filter(is_last).to_pylist()
    ranks = np.array(
        [_rank(model.recommend(e["user"], repeats=False), e["item"]) for e in held_out]
    )
    return f"{name}, last event", len(ranks), 10, np.mean(ranks <= 10), np.mean(1 / ranks)


def main() -> None:
    parts = "logs", "sources", "new", "frozen"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--data", nargs="+", default=LOGS, choices=LOGS)
    parser.add_argument("--ranked", type=int, default=150_000, help="about so many events of a log")
    arguments = parser.parse_args()
    if "logs" in arguments.parts:
        header = (
            "log",
            "Recall@20",
            "±",
            "NDCG@20",
            "new items",
            "first of a visit",
            "its best baseline",
        )
        print_table(header, (_streamed(name, arguments.ranked) for name in arguments.data))
    if "sources" in arguments.parts:
        rows = (_without_each_source(name, arguments.ranked) for name in arguments.data)
        print_table(("loss of recall without", *SOURCES), rows)
    if "new" in arguments.parts:
        described = [name for name in arguments.data if load_log(name).catalogue]
        header = "log", "first events in the top 20", "cost of exploration and variety"
        print_table(header, (_new_items(name, arguments.ranked) for name in described))
    if "frozen" in arguments.parts:
        rows = _published_split(), *map(_last_event, ("ml-1m", "amazon-beauty"))
        print_table(("protocol", "cases", "k", "HR@k", "MRR@k"), rows)


if __name__ == "__main__":
    main()
