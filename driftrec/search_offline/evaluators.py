"""Which evaluator a task and a protocol call for, and the sample that a ranking is judged on."""

import torch
from torch import Tensor

from driftrec.search_offline.dataset import Dataset, Part
from driftrec.search_offline.metrics import Evaluator, RankingEvaluator, RatingEvaluator
from driftrec.search_offline.stream_metrics import StreamRankingEvaluator, StreamRatingEvaluator

MIN_LISTS = 1_000


def validation_evaluator(dataset: Dataset, max_pairs: int) -> Evaluator:
    return _evaluator(dataset, dataset.validation, [dataset.training], max_pairs, MIN_LISTS)


def final_evaluator(
    dataset: Dataset, test: Part, max_pairs: int, min_lists: int = MIN_LISTS
) -> Evaluator:
    return _evaluator(dataset, test, [dataset.training, dataset.validation], max_pairs, min_lists)


def _evaluator(
    dataset: Dataset, held_out: Part, seen: list[Part], max_pairs: int, min_lists: int
) -> Evaluator:
    is_streamed = dataset.protocol == "stream"
    if dataset.task == "rating" and is_streamed:
        return StreamRatingEvaluator(dataset, held_out, seen)
    if dataset.task == "rating":
        return RatingEvaluator(dataset, held_out)
    sample = ranked_sample(dataset, held_out, max_pairs, min_lists)
    kind = StreamRankingEvaluator if is_streamed else RankingEvaluator
    return kind(dataset, held_out, seen, sample, max_pairs)


def ranked_sample(
    dataset: Dataset, held_out: Part, max_pairs: int, min_lists: int = MIN_LISTS
) -> Tensor:
    """What gets a list: the held-out events, or under the paper's protocol their users.

    It is a fixed sample of them if ranking for all would cost too much.
    """
    users = held_out.users
    if dataset.protocol == "stream":
        everything = torch.arange(len(users), device=users.device)
    else:
        everything = users.unique()
    sample = torch.randperm(len(everything), generator=torch.Generator().manual_seed(0))
    sample = sample[: max(min_lists, max_pairs // dataset.trained_shape[1])]
    return everything[sample.to(users.device)].sort()[0]
