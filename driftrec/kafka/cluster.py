"""Reaching a cluster, and asking it about topics."""

import logging
import re
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    ConfigSource,
    NewTopic,
    OffsetSpec,
)
from pydantic import SecretStr

from driftrec.errors import DriftrecError, RefusedError, UnavailableError
from driftrec.kafka.msk import with_iam_login

TIMEOUT_SECONDS = 10.0
"""How long a request to the cluster may take."""

_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED, KafkaError._SSL)
_ALL_DOWN = KafkaError._ALL_BROKERS_DOWN
_PASSING = (
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.NOT_CONTROLLER,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
)
_RETENTION = "retention.ms", "segment.ms"
_SECRET = re.compile("password|secret|passphrase|pem|config|key$")
_LOG = logging.getLogger("librdkafka")


class TopicFacts(NamedTuple):
    """A topic's id and its number of partitions."""

    id: str
    partitions: int


class Cluster:
    """A Kafka cluster: it makes clients with the user's options, and finds and creates topics."""

    def __init__(self, brokers: str, options: Mapping[str, SecretStr] | None = None) -> None:
        self.brokers = brokers
        given = {name: value.get_secret_value() for name, value in (options or {}).items()}
        self._options = with_iam_login(given)
        self._last_error: KafkaError | None = None
        self._admin = self.client(AdminClient, {"allow.auto.create.topics": False}, {})

    def client(self, kind: Any, required: dict[str, Any], preferred: dict[str, Any]) -> Any:
        """A client with the user's options. They may override `preferred`, but not `required`."""
        if clash := required.keys() & self._options.keys():
            raise DriftrecError(
                f"kafka.{clash.pop()} cannot be set: driftrec depends on its value."
            )
        usual = {
            "bootstrap.servers": self.brokers,
            "client.id": "driftrec",
            "log_level": 2,
            "reconnect.backoff.max.ms": 2000,
        }
        try:
            config = usual | preferred | self._options | required
            return kind(config | {"error_cb": self._note_error, "logger": _LOG})
        except (KafkaException, ValueError, TypeError) as error:
            fault = self._without_secrets(describe(error))
            raise DriftrecError(f"A Kafka option is wrong: {fault}") from None

    def ask_about(self, topic: str) -> Future[Any]:
        """Start the question that `facts` finishes."""
        self._admin.poll(0)
        collection = TopicCollection([topic])
        return self._admin.describe_topics(collection, request_timeout=TIMEOUT_SECONDS / 2)[topic]

    def facts(self, topic: str, asked: Future[Any] | None = None) -> TopicFacts | None:
        """None if there is no such topic."""
        try:
            description = self._answer(asked or self.ask_about(topic), topic)
        except _MissingTopicError:
            return None
        return TopicFacts(str(description.topic_id), len(description.partitions))

    def ensure_topic(
        self, topic: str, partitions: int = 1, config: Mapping[str, str] | None = None
    ) -> TopicFacts:
        if facts := self.facts(topic):
            return facts
        wanted = NewTopic(topic, partitions, config=dict(config or {}))
        request = self._admin.create_topics([wanted], request_timeout=TIMEOUT_SECONDS)
        self._answer(request[topic], topic)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (facts := self.facts(topic)):
            if time.monotonic() > deadline:
                raise UnavailableError(f"Topic {topic} was created, but does not appear.")
            time.sleep(0.05)
        return facts

    def ensure_topic_beside(self, original: str, topic: str, partitions: int = 1) -> TopicFacts:
        """For one that holds users' events too, and so must not keep them for longer."""
        if facts := self.facts(topic):
            return facts
        # Settings that the cluster took for one topic, it will take for another.
        own = self.own_settings(original) or {}
        retention = {name: own[name] for name in _RETENTION if name in own}
        return self.ensure_topic(topic, partitions, retention)

    def own_settings(self, topic: str) -> dict[str, str] | None:
        """Those that are set on the topic itself. None if it is missing or may not be asked."""
        (request,) = self._admin.describe_configs(
            [ConfigResource(ConfigResource.Type.TOPIC, topic)], request_timeout=TIMEOUT_SECONDS
        ).values()
        try:
            entries = self._answer(request, topic).values()
        except (RefusedError, _MissingTopicError):
            return None
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG
        return {entry.name: entry.value for entry in entries if ConfigSource(entry.source) == own}

    def offsets(
        self, topic: str, partitions: range, at: str | int, uncommitted: bool = False
    ) -> list[int]:
        """Each partition's `earliest` or `latest` offset, or its first from a time in ms on.

        Unless `uncommitted` messages count, a partition ends where an open transaction begins.
        """
        level = IsolationLevel.READ_UNCOMMITTED if uncommitted else IsolationLevel.READ_COMMITTED
        spec = OffsetSpec.for_timestamp(at) if isinstance(at, int) else getattr(OffsetSpec, at)()
        wanted = {TopicPartition(topic, number): spec for number in partitions}
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            answers = self._admin.list_offsets(
                wanted,
                isolation_level=level,
                request_timeout=TIMEOUT_SECONDS,
            )
            with suppress(_MissingTopicError):  # a partition is new, or changes its leader
                found = {p.partition: self._answer(a, topic).offset for p, a in answers.items()}
                if isinstance(at, int):
                    ends = zip(partitions, self.offsets(topic, partitions, "latest"), strict=True)
                    return [end if found[number] < 0 else found[number] for number, end in ends]
                return [found[number] for number in partitions]
            time.sleep(0.1)
            self._refresh_metadata(topic)
        raise UnavailableError(f"A partition of {topic} has no leader.")

    def _refresh_metadata(self, topic: str) -> None:
        """Or the client would ask the same leader or controller for five minutes, dead or not."""
        with suppress(KafkaException):
            self._admin.list_topics(topic, timeout=1)

    def _note_error(self, error: KafkaError) -> None:
        # A refused login is followed by errors that only say that the connection is gone.
        refused = self._last_error and self._last_error.code() in _REFUSALS
        if error.code() in _REFUSALS or not (refused or error.code() == _ALL_DOWN):
            self._last_error = error

    def _without_secrets(self, text: str) -> str:
        for name, value in self._options.items():
            if value and _SECRET.search(name):
                text = text.replace(value, "***")
        return text

    def _answer(self, future: Future[Any], topic: str) -> Any:
        # Raising the future's own exception would tie all callers' batches into a reference cycle.
        failure = future.exception()
        if not isinstance(failure, KafkaException):
            self._last_error = None
            return future.result()
        error: KafkaError = failure.args[0]
        self._admin.poll(0)
        match error.code():
            case KafkaError.TOPIC_ALREADY_EXISTS:
                return None
            case (
                KafkaError.UNKNOWN_TOPIC_OR_PART
                | KafkaError.NOT_LEADER_FOR_PARTITION
                | KafkaError.LEADER_NOT_AVAILABLE
                | KafkaError.FENCED_LEADER_EPOCH
                | KafkaError.UNKNOWN_LEADER_EPOCH
                | KafkaError.OFFSET_NOT_AVAILABLE
            ):
                raise _MissingTopicError(f"Topic {topic} is not there.")
            case code if code > 0 and not error.retriable() and code not in _PASSING:
                raise RefusedError(f"Kafka refuses topic {topic}: {error.str()}.")
        cause = self._last_error or error
        words = self._without_secrets(cause.str())
        if cause.code() in _REFUSALS:
            raise RefusedError(f"Kafka at {self.brokers} refused the login: {words}.")
        self._refresh_metadata(topic)
        raise UnavailableError(f"Kafka at {self.brokers} does not answer: {words}.")


class _MissingTopicError(UnavailableError):
    pass


def describe(error: Exception) -> str:
    return error.args[0].str() if isinstance(error, KafkaException) else str(error)
