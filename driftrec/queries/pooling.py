"""The status of several shards as one."""

from collections.abc import Sequence
from dataclasses import dataclass

from driftrec.loop.prequential import Loop
from driftrec.loop.recall import Hits
from driftrec.queries.status import Status, make_status

_SCORES = {
    "ratings": ("rmse", "mae", "baseline_rmse"),
    "window_ratings": ("window_rmse", "window_baseline_rmse"),
    "ranked": ("recall_at_20", "ndcg_at_20"),
    "window_ranked": ("window_recall_at_20", "window_popular_recall_at_20"),
}
"""By what they are a mean over."""


@dataclass(frozen=True)
class ShardFigures:
    """A shard's status, and what it takes to pool that with the others'."""

    status: Status
    repeated: int
    """Those of its events that a shard had counted before."""
    weights: dict[str, float]
    """How many events the scores are means over."""

    @property
    def events(self) -> int:
        return self.status.events - self.repeated


def shard_figures(loop: Loop) -> ShardFigures:
    recall = loop.ranking.recall if loop.ranking else None
    weights = {
        "ratings": loop.scores.cumulative.ratings,
        "window_ratings": loop.scores.windowed.ratings,
        "ranked": (recall.cumulative if recall else Hits()).weight,
        "window_ranked": (recall.windowed if recall else Hits()).weight,
    }
    as_floats = {name: float(weight) for name, weight in weights.items()}
    return ShardFigures(make_status(loop), loop.logins.repeated, as_floats)


def pool(shards: Sequence[ShardFigures]) -> Status:
    """`items` are those of the shard that knows most, and `hyperparameters` the first shard's.

    There are no `drifts`, since each shard numbers its own events.
    """
    statuses = [shard.status for shard in shards]
    bounds = [bound for status in statuses for bound in status.rating_scale or ()]
    return Status(
        task=statuses[0].task,
        events=sum(shard.events for shard in shards),
        rejected=sum(status.rejected for status in statuses),
        users=sum(status.users for status in statuses),
        items=max(status.items for status in statuses),
        rating_scale=(min(bounds), max(bounds)) if bounds else None,
        **{name: _mean(shards, name, over) for over, names in _SCORES.items() for name in names},
        drifts=[],
        drift_count=sum(status.drift_count for status in statuses),
        tuning=sorted({task for status in statuses for task in status.tuning}),
        hyperparameters=statuses[0].hyperparameters,
    )


def _mean(shards: Sequence[ShardFigures], name: str, over: str) -> float | None:
    power = 2 if name.endswith("rmse") else 1
    scores = [(getattr(shard.status, name), shard.weights[over]) for shard in shards]
    scores = [(score, weight) for score, weight in scores if score is not None and weight]
    if not scores:
        return None
    total = sum(weight * score**power for score, weight in scores)
    return (total / sum(weight for _, weight in scores)) ** (1 / power)
