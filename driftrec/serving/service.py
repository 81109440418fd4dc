"""What the routes work with: a replica, the way to Kafka, and the server's metrics."""

import time
from collections.abc import Iterator

from fastapi import HTTPException
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from driftrec.consumers.metrics import gauge
from driftrec.consumers.status import LATENCY_BUCKETS
from driftrec.queries.answers import STRATEGIES, Recommendations
from driftrec.queries.queries import Queries
from driftrec.queries.status import make_status
from driftrec.serving.replica import Replica
from driftrec.serving.schemas import RecommendationRequest, ReplicaStatus
from driftrec.serving.writer import KafkaWriter


class Service(Collector):
    """What the routes work with: a replica, a writer and the metrics.

    Without `writer` it is read-only.
    """

    def __init__(self, replica: Replica, writer: KafkaWriter | None) -> None:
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
        self._lists = {strategy: lists.labels(strategy) for strategy in STRATEGIES}

    def recommend(self, request: RecommendationRequest, has_read_token: bool) -> Recommendations:
        is_guarded = has_read_token and request.user is not None
        if is_guarded and request.repeats is not None:
            raise HTTPException(403, "With the read token, `repeats` would show a user's history.")
        answer = self.replica.ask(Queries.recommend, **vars(request))
        if is_guarded:
            for each in answer.items:
                each.reason = None
        self._lists[answer.strategy].inc()
        return answer

    def status(self) -> ReplicaStatus:
        status = self.replica.ask(lambda queries: make_status(queries.loop))
        manifest = self.replica.manifest
        writer = self.writer
        return ReplicaStatus(
            **vars(status),
            topic=manifest.topic if manifest else None,
            saved_at=manifest.saved_at if manifest else None,
            model_age_seconds=max(time.time() - manifest.saved_at, 0) if manifest else None,
            lag_messages=writer.lag if writer else None,
            store_reachable=not self.replica.trouble,
            store_trouble=self.replica.trouble,
            kafka_reachable=not writer.trouble if writer else None,
        )

    def collect(self) -> Iterator[Metric]:
        reachable = {
            "store": not self.replica.trouble,
            "kafka": not self.writer.trouble if self.writer else None,
        }
        yield gauge("api_ready", "Whether there is a model to answer from.", self.replica.ready)
        yield gauge("api_reachable", "Whether a service can be used.", reachable, "service")
        if not self.replica.ready:
            return
        status = self.status()
        yield gauge("api_model_events", "Events that the served model has learned.", status.events)
        if (age := status.model_age_seconds) is not None:
            yield gauge("api_model_age_seconds", "Age of the served model's checkpoint.", age)
        if (lag := status.lag_messages) is not None:
            yield gauge("api_lag_messages", "Messages that the served model has not learned.", lag)
