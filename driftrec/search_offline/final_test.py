"""Scoring the chosen models on the test part, within a budget."""

import math
import time
from collections.abc import Mapping

from driftrec.models.neural.network import Network
from driftrec.search_offline.dataset import Split
from driftrec.search_offline.evaluators import MIN_LISTS, final_evaluator, ranked_sample
from driftrec.search_offline.metrics import Fusion, Metrics

# What even a network with an MLP can score on one core.
_PAIRS_PER_SECOND = 4_000_000


def score_in_time(
    models: Mapping[str, tuple[Network, ...]], split: Split, pairs: int, seconds: float
) -> tuple[dict[str, Metrics], int | None]:
    """Each model's metrics, and the number of lists that a ranking was tested on.

    It takes as many as fit into `seconds`, up to those that `pairs` make or else `MIN_LISTS`.
    """
    dataset = split.dataset
    histories = dataset.histories()

    def score(lists: int) -> dict[str, Metrics]:
        evaluate = final_evaluator(dataset, split.test, 1, lists)
        distinct = {
            each: evaluate(Fusion(each, histories)) for each in dict.fromkeys(models.values())
        }
        return {name: distinct[each] for name, each in models.items()}

    if dataset.task == "rating":
        return score(MIN_LISTS), None
    sure_pairs = int(min(pairs, seconds * _PAIRS_PER_SECOND / len(set(models.values()))))
    fewest = len(ranked_sample(dataset, split.test, sure_pairs, 1))
    most = len(ranked_sample(dataset, split.test, pairs))
    if fewest == most or math.isinf(seconds):
        return score(most), most
    started = time.monotonic()
    metrics = score(fewest)
    taken = time.monotonic() - started
    affordable = min(most, int(fewest * (seconds - taken) / taken))
    return (score(affordable), affordable) if affordable > fewest else (metrics, fewest)
