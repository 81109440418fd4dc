"""Fetches Apache Kafka from Maven Central, once per version of `pom.xml`."""

import hashlib
from pathlib import Path

from infra.services.maven import POM, fetched


def kafka_jars() -> Path:
    """The directory that holds the broker's jars."""
    version = hashlib.sha256(POM.read_bytes()).hexdigest()[:12]
    return fetched(f"kafka-{version}", "dependency:copy-dependencies")
