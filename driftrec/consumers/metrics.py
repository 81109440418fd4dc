"""A trainer's Prometheus metrics. They are read from it when scraped, so they cost it nothing."""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from driftrec.consumers.trainer import Trainer, TrainerStatus
from driftrec.loop.prequential import Loop
from driftrec.loop.ranking import RankingTask
from driftrec.loop.seeded.summary import SeedSummary, summarise
from driftrec.tables.stored import state_bytes
from driftrec.tuner.tuner import Phase

Values = float | Mapping[str, float | None]


def _family(kind: type, name: str, meaning: str, values: Values, label: str) -> Metric:
    if not isinstance(values, Mapping):
        return kind(f"driftrec_{name}", meaning, value=values)
    family = kind(f"driftrec_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def gauge(name: str, meaning: str, values: Values, label: str = "") -> Metric:
    return _family(GaugeMetricFamily, name, meaning, values, label)


def counter(name: str, meaning: str, values: Values, label: str = "") -> Metric:
    return _family(CounterMetricFamily, name, meaning, values, label)


def _trainer_metrics(status: TrainerStatus) -> Iterator[Metric]:
    reachable = {"kafka": not status.kafka_trouble, "store": not status.store_trouble}
    yield gauge("standby", "Whether it waits for another trainer to go.", status.role == "standby")
    yield gauge("reachable", "Whether a service can be used.", reachable, "service")
    if (events := status.standby_events) is not None:
        yield gauge("standby_events", "Events that a standby's copy has learned.", events)
    if status.role != "training":
        return
    if (lag := status.lag) is not None:
        yield gauge("lag_messages", "Messages not yet learned.", lag)
    yield counter("checkpoints", "Checkpoints written.", status.checkpoints)
    yield counter("checkpoint_seconds", "Time spent on saving.", status.checkpoint_seconds)
    yield counter("checkpoint_bytes", "Bytes of checkpoints and updates.", status.checkpoint_bytes)
    yield counter("updates", "Updates written for replicas.", status.updates)
    yield counter("update_bytes", "Bytes of updates.", status.update_bytes)
    yield counter("checkpoint_fallbacks", "Starts from an older checkpoint.", status.fallbacks)
    yield counter("checkpoint_repairs", "Rewrites of a damaged store.", status.repairs)
    if status.checkpointed_at:
        meaning = "When the checkpoint last had all that was learned."
        yield gauge("checkpoint_timestamp_seconds", meaning, status.checkpointed_at)
    if (history := status.history) and history.progress.has_begun:
        yield counter("history_events", "Events read from the history.", history.progress.events)
        skipped = history.overlap.matching.skipped
        yield counter("overlap_events", "Events skipped because the history had them.", skipped)


def _shard_metrics(status: TrainerStatus) -> Iterator[Metric]:
    yield gauge("shards", "How many shards the state has.", status.shard_count)
    if loop := status.loop:
        meaning = "Partitions that it reads though they are another shard's."
        yield gauge("shared_partitions", meaning, status.shared_partitions)
        meaning = "Events that came from a seed or with a merge, and that a shard had counted."
        yield counter("repeated_events", meaning, loop.logins.repeated)


def _ranking_metrics(ranking: RankingTask) -> Iterator[Metric]:
    whole = ranking.recall.cumulative
    found = {"learner": whole.found, "popular": whole.popular_found}
    yield counter("ranked_events", "Events whose item was ranked.", whole.ranked)
    yield counter("ranked_weight", "Events that the ranked ones stand for.", whole.weight)
    yield counter("hits", "Of those, how many had their item in the top 20.", found, "model")
    for prefix, hits, span in (
        ("", whole, "all"),
        ("window_", ranking.recall.windowed, "the latest"),
    ):
        recall = {"learner": hits.recall, "popular": hits.popular_recall}
        ndcg = {"learner": hits.ndcg, "popular": hits.popular_ndcg}
        yield gauge(f"{prefix}recall_at_20", f"Recall@20 over {span} events.", recall, "model")
        yield gauge(f"{prefix}ndcg_at_20", f"NDCG@20 over {span} events.", ndcg, "model")


def _seed_metrics(seed: SeedSummary) -> Iterator[Metric]:
    weights = {"compiled": 1 - seed.weight, "network": seed.weight}
    errors = {m: getattr(seed, f"{m}_error") for m in ("compiled", "network", "blend")}
    yield counter("seen_events", "Events skipped because the seed has seen them.", seed.skipped)
    yield gauge("member_weight", "Each member's share of the blend.", weights, "member")
    yield gauge("member_error", "Recent RMSE, or rank in a shortlist.", errors, "member")
    yield gauge("member_retired", "Whether the network is retired.", seed.retired_at is not None)


def _loop_metrics(loop: Loop) -> Iterator[Metric]:
    counts = loop.counts
    tuners = loop.tuners.values()
    yield counter("events", "Events learned.", counts.events)
    yield counter("rejected", "Messages and events skipped as bad.", counts.rejected)
    passed_over = dict(loop.passed_over.counts)
    yield counter("passed_over", "Events skipped because of their type.", passed_over, "type")
    yield counter("erasures", "Erasures of a user.", counts.erasures)
    yield counter("erased_events", "Events dropped as older than an erasure.", counts.erased_events)
    yield counter("expired", "Users and items forgotten as idle.", counts.expired)
    yield counter("drifts", "Drifts noticed.", counts.drifts)

    whole, recent = loop.scores.cumulative, loop.scores.windowed

    def by_model(learner: float | None, baseline: float | None) -> Values:
        return {"learner": learner, "baseline": baseline}

    yield counter("ratings", "Ratings scored.", whole.ratings)
    absurd = loop.rating.scale.absurd_count if loop.rating else 0
    yield counter("absurd_ratings", "Ratings left out as far off the scale.", absurd)
    squared = by_model(whole.squared, whole.baseline_squared)
    absolute = by_model(whole.absolute, whole.baseline_absolute)
    yield counter("squared_error", "Sum of squared errors.", squared, "model")
    yield counter("absolute_error", "Sum of absolute errors.", absolute, "model")
    for prefix, errors, span in (("", whole, "all"), ("window_", recent, "the latest")):
        rmse = by_model(errors.rmse, errors.baseline_rmse)
        mae = by_model(errors.mae, errors.baseline_mae)
        yield gauge(f"{prefix}rmse", f"Prequential RMSE over {span} ratings.", rmse, "model")
        yield gauge(f"{prefix}mae", f"Prequential MAE over {span} ratings.", mae, "model")
    if loop.ranking:
        yield from _ranking_metrics(loop.ranking)
    if seed := summarise(loop):
        yield from _seed_metrics(seed)

    phases = {phase: sum(tuner.phase == phase for tuner in tuners) for phase in get_args(Phase)}
    yield gauge("tuner_phase", "Tuners in each phase. Each task has one.", phases, "phase")
    yield counter("tuner_rounds", "Tuning rounds finished.", sum(t.rounds for t in tuners))
    yield counter("tuner_updates", "Updates spent on candidates.", sum(t.updates for t in tuners))
    yield gauge("hyperparameter", "The settings in use.", loop.hyperparameters, "name")
    yield gauge("table_rows", "Entries in each table that grows.", loop.table_sizes, "table")
    yield gauge("state_bytes", "Memory that the state takes.", state_bytes(loop))


class _TrainerCollector(Collector):
    def __init__(self, status: TrainerStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        shard = status.shard
        families = list(_trainer_metrics(status))
        if loop := status.loop:
            families += _loop_metrics(loop)
        if status.shard_count > 1:
            families += _shard_metrics(status)
        if shard is not None:
            for family in families:
                for sample in family.samples:
                    sample.labels["shard"] = str(shard)
        yield from families


def observe(trainer: Trainer, registry: CollectorRegistry) -> None:
    registry.register(_TrainerCollector(trainer.status))
    ProcessCollector(registry=registry)
    registry.register(trainer.status.batch_seconds)
