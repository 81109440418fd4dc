"""What the routes work with: a replica, the way to Kafka, and the server's metrics."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
from fastapi import HTTPException, Request
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from driftrec.consumers.metrics import Values, gauge
from driftrec.consumers.status import LATENCY_BUCKETS
from driftrec.queries.answers import STRATEGIES, Recommendations, Strategy
from driftrec.queries.queries import Queries
from driftrec.queries.status import Status, make_status
from driftrec.serving.replica import Answering
from driftrec.serving.schemas import Pair, Prediction, RecommendationRequest, ReplicaStatus
from driftrec.serving.writer import KafkaWriter


class Service(Collector):
    """What the routes work with: a replica, a writer and the metrics.

    Without `writer` it is read-only. Its `find_` methods are those that a shard may pass on.
    """

    status_type: ClassVar[type[ReplicaStatus]] = ReplicaStatus
    strategies: ClassVar[Sequence[Strategy]] = [s for s in STRATEGIES if s != "fallback"]

    def __init__(self, replica: Answering, writer: KafkaWriter | None) -> None:
        self.replica = replica
        self.writer = writer
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        self.latency = Histogram(
            "driftrec_api_request_seconds",
            "Time to answer a request.",
            ["route", "status"],
            registry=registry,
            buckets=[2.5e-5, 5e-5, *LATENCY_BUCKETS],
        )
        lists = Counter(
            "driftrec_api_recommendations", "Lists recommended.", ["strategy"], registry=registry
        )
        self._lists = {strategy: lists.labels(strategy) for strategy in self.strategies}

    @property
    def probe_headers(self) -> dict[str, str]:
        return {}

    def recommend(self, request: RecommendationRequest, has_read_token: bool) -> Recommendations:
        return self._counted(self._list_from(self.replica, request, has_read_token))

    async def find_list(self, request: RecommendationRequest, http: Request) -> Any:
        return self.recommend(request, http["has_read_token"])

    async def find_predictions(self, pairs: list[Pair], http: Request) -> list[Prediction]:
        return predictions_from(self.replica, pairs)

    async def find_user(self, user: str, http: Request) -> Any:
        return self.replica.ask(Queries.user, user)

    async def find_status(self, http: Request) -> ReplicaStatus:
        return self.status()

    def status(self) -> ReplicaStatus:
        status = self.replica.ask(lambda queries: make_status(queries.loop))
        manifest = self.replica.manifest
        return self._with_freshness(
            status,
            topic=manifest.topic if manifest else None,
            saved_at=manifest.saved_at if manifest else None,
            lag=self.writer.lag if self.writer else None,
        )

    def collect(self) -> Iterator[Metric]:
        reachable = {
            "store": not self.replica.trouble,
            "kafka": not self.writer.trouble if self.writer else None,
        }
        yield gauge("api_ready", "Whether there is a model to answer from.", self.replica.ready)
        yield gauge("api_reachable", "Whether a service can be used.", reachable, "service")
        if self.replica.ready:
            yield from self._model_metrics()

    def _guard(self, request: RecommendationRequest, has_read_token: bool) -> bool:
        """Returns whether the answer must not show the user's history."""
        is_guarded = has_read_token and request.user is not None
        if is_guarded and request.repeats is not None:
            raise HTTPException(403, "With the read token, `repeats` would show a user's history.")
        return is_guarded

    def _list_from(
        self, replica: Answering, request: RecommendationRequest, has_read_token: bool
    ) -> Recommendations:
        is_guarded = self._guard(request, has_read_token)
        answer = replica.ask(Queries.recommend, **vars(request))
        if is_guarded:
            for each in answer.items:
                each.reason = None
        return answer

    def _counted(self, answer: Recommendations) -> Recommendations:
        self._lists[answer.strategy].inc()
        return answer

    def _with_freshness(
        self, status: Status, topic: str | None, saved_at: float | None, lag: int | None
    ) -> ReplicaStatus:
        return ReplicaStatus(
            **vars(status),
            topic=topic,
            saved_at=saved_at,
            model_age_seconds=None if saved_at is None else max(time.time() - saved_at, 0),
            lag_messages=lag,
            store_reachable=not self.replica.trouble,
            store_trouble=self.replica.trouble,
            kafka_reachable=not self.writer.trouble if self.writer else None,
        )

    def _model_metrics(self) -> Iterator[Metric]:
        status = self.status()
        return self._freshness_metrics(status.events, status.model_age_seconds, status.lag_messages)

    def _freshness_metrics(
        self, events: Values, age: Values | None, lag: Values | None, label: str = ""
    ) -> Iterator[Metric]:
        yield gauge("api_model_events", "Events that the served model has learned.", events, label)
        if age is not None:
            meaning = "Age of the served model's checkpoint."
            yield gauge("api_model_age_seconds", meaning, age, label)
        if lag is not None:
            meaning = "Messages that the served model has not learned."
            yield gauge("api_lag_messages", meaning, lag, label)


def predictions_from(replica: Answering, pairs: list[Pair]) -> list[Prediction]:
    users, items = [pair.user for pair in pairs], [pair.item for pair in pairs]
    asked = pa.array(users, pa.string()), pa.array(items, pa.string())
    predicted = replica.ask(Queries.predict, *asked)
    return list(map(Prediction, users, items, *(column.tolist() for column in predicted)))
