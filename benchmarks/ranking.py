"""Prequential Recall@20 and NDCG@20 over every event, and the coverage of the 90% intervals."""

from contextlib import closing
from itertools import product

import numpy as np

from benchmarks import ranking_peers as peers
from benchmarks.common import SEEDS, data_option, events, print_table, rows_of, run_loop
from driftrec.events.batch import joined
from driftrec.loop.prequential import Loop
from driftrec.settings import make_settings

GRIDS = {
    "online BPR": (peers.online_bpr, (0.1, 0.3, 0.6), (0.03, 0.1)),
    "implicit's ALS, refitted 20 times": (peers.refitted_als, (3.0, 10.0, 30.0), (2.0, 5.0)),
    "next-item counts": (peers.next_item_counts, (0.8, 0.9, 0.97), (0.0, 0.2)),
}
SEARCHED = 150_000
"""A peer's settings are chosen on this many events."""
INTERVAL_EVERY = 25


def _metrics(ranks: np.ndarray) -> tuple[float, float]:
    return float(np.mean(ranks <= 20)), float(np.mean((ranks <= 20) / np.log2(1 + ranks)))


def _ranking(name: str):
    table, every = events(name), {"task": "ranking", "ranking.score_every": 1}
    runs = [
        run_loop(table, every | {"random_seed": s}).loop.ranking.recall.cumulative for s in SEEDS
    ]
    yield name, "most popular", runs[0].popular_recall, runs[0].popular_ndcg
    users, items = rows_of(table["user"]), rows_of(table["item"])
    for label, (peer, *grid) in GRIDS.items():
        start = users[:SEARCHED], items[:SEARCHED]
        _, best = max((_metrics(peer(*start, *point)), point) for point in product(*grid))
        yield name, f"{label} {best}", *_metrics(peer(users, items, *best))
    yield name, "driftrec", *np.mean([(hits.recall, hits.ndcg) for hits in runs], axis=0)


def _intervals(name: str) -> tuple:
    """Asks for the interval of one event in 25, just before it is learned."""
    batch, asked = joined(events(name).to_batches()), []
    with closing(Loop(make_settings({"task": "rating"}))) as loop:
        for start in range(0, len(batch), INTERVAL_EVERY):
            event = batch[start : start + 1]
            rows = loop.users.find(event["user"]), loop.items.find(event["item"])
            _, (low,), (high,) = loop.rating.predict(*rows, start)
            asked.append((low <= event["rating"][0].as_py() <= high, high - low))
            loop.process(batch[start : start + INTERVAL_EVERY])
    return name, *np.mean(asked, axis=0)


def main() -> None:
    names = data_option(__doc__, ["ml-100k", "movietweetings", "ml-1m"]).parse_args().data
    header = "data", "ranker", "Recall@20", "NDCG@20"
    print_table(header, (row for name in names for row in _ranking(name)))
    print_table(("data", "coverage", "mean width"), map(_intervals, names))


if __name__ == "__main__":
    main()
