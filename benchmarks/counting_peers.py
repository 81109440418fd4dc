"""Rankers that only count, each with the best of a small grid of settings in hindsight.

Each sampled event is ranked among all the items seen so far, from the events before it. Ties go to
the item that is trending. Nothing here uses driftrec's ranker.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.common import print_table, rows_of
from benchmarks.counting_votes import (
    ALL,
    CONTEXT,
    DAMPINGS,
    HALF_LIVES,
    NEIGHBOURS,
    NEW,
    REACH,
    TIE_BREAK,
    TOP,
    Case,
    count_events,
    empty_history,
    own_items,
    take_ranks,
    tie_winners,
    trend_ranks,
    vote_by_items,
    vote_by_neighbours,
)
from benchmarks.logs import LOGS, Log, load_log

SAMPLES = 20_000

RULES = list(product((1, 10), (0.1, 0.4, 0.7, 0.9)))
"""Steps ahead, and the decay with age."""
CO_VISITS = list(product((5, REACH), (0.4, 0.7, 0.9, 0.97)))
"""Steps each way, and the decay with age."""
NEIGHBOUR_DECAYS = (0.5, 0.85)
NEIGHBOURHOODS = list(product((100, NEIGHBOURS), (1, 2), (3, 12)))
"""How many neighbours, the power of their overlap, and the steps over which a vote fades."""
OWN_FIRST = (3, 10, TOP)


class Ranks(NamedTuple):
    """For each sampled event. The last axis of a peer's array is `ALL`, `NEW`."""

    trending: np.ndarray
    by_items: np.ndarray
    """`RULES`, then `CO_VISITS`."""
    by_neighbours: np.ndarray
    among_own: np.ndarray
    """By recency and by count. Infinite for an item that is new to the user."""
    own_count: np.ndarray


def step_weights() -> tuple[np.ndarray, np.ndarray]:
    """For the votes by items and by neighbours: a row for each step, a column for each setting."""
    steps = np.arange(-REACH, REACH + 1)
    distances = np.where(steps == 0, np.inf, np.abs(steps))
    rules = [((steps > 0) & (steps <= ahead)) / distances for ahead, _ in RULES]
    co_visits = [(distances <= window) / np.sqrt(distances) for window, _ in CO_VISITS]
    fading = [np.exp(-np.abs(steps) / scale) for _, _, scale in NEIGHBOURHOODS]
    return np.column_stack(rules + co_visits).astype("f4"), np.column_stack(fading).astype("f4")


def rank_events(users: np.ndarray, items: np.ndarray, sampled: np.ndarray) -> Ranks:
    history = empty_history(users, items)
    rates = np.log(2) / np.array(HALF_LIVES)
    item_weights, neighbour_weights = step_weights()
    decays = np.array([decay for _, decay in RULES + CO_VISITS])
    sizes, powers, _ = np.array(NEIGHBOURHOODS).T.copy()
    item_scores = np.zeros((len(history.item_counts), len(decays)), np.float32)
    neighbour_scores = np.zeros((len(history.item_counts), len(sizes)), np.float32)
    voted = np.zeros(len(history.item_counts), np.bool_)
    ranks = Ranks(
        trending=np.full((len(sampled), len(HALF_LIVES), 2), np.inf),
        by_items=np.full((len(sampled), len(DAMPINGS), len(decays), 2), np.inf),
        by_neighbours=np.full(
            (len(sampled), len(NEIGHBOUR_DECAYS), len(DAMPINGS), len(sizes), 2), np.inf
        ),
        among_own=np.full((len(sampled), 2), np.inf),
        own_count=np.zeros(len(sampled)),
    )
    for row, (previous, event) in enumerate(zip([0, *sampled], sampled, strict=False)):
        count_events(history, previous, event, rates)
        item = items[event]
        if not history.item_counts[item]:
            continue
        own, counts = own_items(history, users[event])
        ranks.own_count[row] = len(own)
        if counts[item]:
            by_count = own[np.argsort(-counts[own], kind="stable")]
            ranks.among_own[row] = 1 + np.argmax(own == item), 1 + np.argmax(by_count == item)
        trending = trend_ranks(history.trends, item, own)
        ranks.trending[row] = trending
        wins_tie = tie_winners(history.trends[TIE_BREAK], item)
        case = Case(users[event], item, own[:CONTEXT], counts > 0, wins_tie, trending[TIE_BREAK])
        vote_by_items(history, case, item_weights, decays, item_scores, voted)
        ranks.by_items[row] = take_ranks(history, case, item_scores, voted)
        for number, decay in enumerate(NEIGHBOUR_DECAYS):
            vote_by_neighbours(
                history, case, decay, neighbour_weights, sizes, powers, neighbour_scores, voted
            )
            ranks.by_neighbours[row, number] = take_ranks(history, case, neighbour_scores, voted)
    return ranks


def shared_peers(ranks: Ranks) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each peer that counts other users' events, with each of its settings and their ranks."""
    for speed, half_life in enumerate(HALF_LIVES):
        yield "trending", f"half-life {half_life:g}", ranks.trending[:, speed]
    for number, damping in enumerate(DAMPINGS):
        for setting, (window, decay) in enumerate(RULES + CO_VISITS):
            peer = "next-item rules" if setting < len(RULES) else "co-visits"
            label = f"window {window}, decay {decay}, damping {damping}"
            yield peer, label, ranks.by_items[:, number, setting]
        for (run, decay), (setting, (size, power, fade)) in product(
            enumerate(NEIGHBOUR_DECAYS), enumerate(NEIGHBOURHOODS)
        ):
            label = f"{size} users, power {power}, fade {fade}, decay {decay}, damping {damping}"
            yield "session neighbours", label, ranks.by_neighbours[:, run, number, setting]


def over_all_events(ranks: Ranks, repeats: bool) -> Iterator[tuple[str, str, np.ndarray]]:
    """With `repeats`, the user's own items may be listed, and whether they are is a setting."""
    is_new = np.isinf(ranks.among_own[:, 0])
    for peer, label, both in shared_peers(ranks):
        without_own = np.where(is_new, both[:, NEW], np.inf)
        yield peer, f"{label}, without own", without_own
        if not repeats:
            continue
        yield peer, label, both[:, ALL]
        if peer == "co-visits":
            for (order, name), first in product(enumerate(("recency", "count")), OWN_FIRST):
                own = ranks.among_own[:, order]
                after_own = np.minimum(ranks.own_count, first) + without_own
                merged = np.where(own <= first, own, after_own)
                yield "own items, then co-visits", f"{first} by {name}, {label}", merged


def recall_and_ndcg(ranks: np.ndarray) -> tuple[float, float]:
    hits = ranks[ranks <= TOP]
    return len(hits) / len(ranks), float(np.sum(1 / np.log2(1 + hits))) / len(ranks)


def best_settings(tried: Iterator[tuple[str, str, np.ndarray]]) -> dict[str, tuple]:
    """For each peer the highest recall, with its NDCG and its setting."""
    best: dict[str, tuple] = {}
    for peer, label, ranks in tried:
        best[peer] = max(best.get(peer, ()), (*recall_and_ndcg(ranks), label))
    return best


def sample_events(log: Log, count: int = SAMPLES) -> np.ndarray:
    scored = np.flatnonzero(log.scored)
    return np.sort(np.random.default_rng(0).choice(scored, min(count, len(scored)), replace=False))


def table_rows(name: str, samples: int) -> Iterator[list[str]]:
    log = load_log(name)
    users = rows_of(log.events["user"])
    items = rows_of(log.events["item"])
    ranks = rank_events(users, items, sample_events(log, samples))
    is_new = np.isinf(ranks.among_own[:, 0])
    overall = best_settings(over_all_events(ranks, repeats=log.liked_from is None))
    new = best_settings((*names, both[is_new, NEW]) for *names, both in shared_peers(ranks))
    for peer, (recall, ndcg, label) in overall.items():
        on_new = "{:.3f} / {:.3f}".format(*new[peer]) if peer in new else "as co-visits"
        yield [name, peer, f"{recall:.3f} / {ndcg:.3f}", on_new, label]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=LOGS, choices=LOGS)
    parser.add_argument("--samples", type=int, default=SAMPLES)
    arguments = parser.parse_args()
    header = ["log", "peer", "Recall@20 / NDCG@20", "new items", "best setting over all events"]
    print_table(header, (row for n in arguments.data for row in table_rows(n, arguments.samples)))
    print(f"\n{time.process_time():.0f} s of CPU", file=sys.stderr)


if __name__ == "__main__":
    main()
