"""Real Kafka, Redis and Prometheus servers for tests, benchmarks and development."""

from infra.services.local_kafka import LocalKafka, LocalKafkaCluster
from infra.services.local_prometheus import LocalPrometheus
from infra.services.local_redis import LocalRedis
from infra.services.local_registry import LocalRegistry
from infra.services.local_server import ServiceUnavailableError
from infra.services.providers import kafka, prometheus, redis

__all__ = [
    "LocalKafka",
    "LocalKafkaCluster",
    "LocalPrometheus",
    "LocalRedis",
    "LocalRegistry",
    "ServiceUnavailableError",
    "kafka",
    "prometheus",
    "redis",
]
