"""What `--json` prints and the Python API returns."""

from dataclasses import dataclass

from driftrec.loop.prequential import Loop
from driftrec.loop.recall import Hits, RankingMetrics
from driftrec.loop.seeded.summary import SeedSummary, summarise
from driftrec.models.ranking.ranks import MODELS


@dataclass(frozen=True)
class Report:
    """Figures over the state's whole life, but for the last two. None where they do not apply."""

    events: int
    rejected: int
    passed_over: dict[str, int]
    rmse: float | None
    mae: float | None
    baseline_rmse: float | None
    baseline_mae: float | None
    window_rmse: float | None
    window_mae: float | None
    window_baseline_rmse: float | None
    recall_at_20: float | None
    ndcg_at_20: float | None
    popular_recall_at_20: float | None
    popular_ndcg_at_20: float | None
    recall_at_20_error: float | None
    new_recall_at_20: float | None
    new_recall_at_20_error: float | None
    opening_recall_at_20: float | None
    opening_recall_at_20_error: float | None
    """These are as in `RankingMetrics`."""
    baselines: dict[str, RankingMetrics] | None
    """The same for simple ways of making a list."""
    ranked_events: int | None
    tied_share: float | None
    """Of the events, those that have the same time as the one before."""
    drifts: list[int]
    hyperparameters: dict[str, float]
    seed: SeedSummary | None
    events_per_second: float | None
    resumed_from: int


def make_report(loop: Loop, seconds: float = 0, resumed_from: int = 0) -> Report:
    """Report on `loop`, which took `seconds` for the events after the first `resumed_from`."""
    whole, recent = loop.scores.cumulative, loop.scores.windowed
    hits = loop.ranking.recall.cumulative if loop.ranking else Hits()
    metrics = {name: loop.ranking.recall.metrics(name) for name in MODELS} if loop.ranking else {}
    own = metrics.pop("driftrec", RankingMetrics())
    return Report(
        events=loop.counts.events,
        rejected=loop.counts.rejected,
        passed_over=dict(loop.passed_over.counts),
        rmse=whole.rmse,
        mae=whole.mae,
        baseline_rmse=whole.baseline_rmse,
        baseline_mae=whole.baseline_mae,
        window_rmse=recent.rmse,
        window_mae=recent.mae,
        window_baseline_rmse=recent.baseline_rmse,
        **vars(own) | {"recall_at_20": hits.recall, "ndcg_at_20": hits.ndcg},
        baselines=metrics or None,
        tied_share=loop.ranking.tied_share if loop.ranking else None,
        popular_recall_at_20=hits.popular_recall,
        popular_ndcg_at_20=hits.popular_ndcg,
        ranked_events=int(hits.ranked) if loop.ranking else None,
        drifts=list(loop.drifts),
        hyperparameters=loop.hyperparameters,
        seed=summarise(loop),
        events_per_second=(loop.counts.events - resumed_from) / seconds if seconds else None,
        resumed_from=resumed_from,
    )
