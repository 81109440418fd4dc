"""Fixtures that send to a topic and run commands on it."""

import json
from contextlib import ExitStack

import pytest

from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from infra.services.commands import Command


@pytest.fixture(scope="module")
def cluster(brokers):
    return Cluster(brokers)


@pytest.fixture(scope="module")
def sender(cluster):
    return Sender(cluster)


@pytest.fixture
def send(cluster, sender, topic):
    """Sends to the test's topic: dicts as JSON, and anything else as it is."""

    def send(messages, partition=0):
        cluster.ensure_topic(topic)
        for message in messages:
            value = json.dumps(message).encode() if isinstance(message, dict) else message
            sender.send(topic, value, partition=partition)
        sender.flush()

    return send


@pytest.fixture
def run():
    """Starts a driftrec command that ends with the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **more: stack.enter_context(Command(*arguments, **more))


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def train(run, brokers, topic, state):
    """Starts a trainer on the test's topic and state. A later option overrides an earlier one."""

    def train(*arguments, **more):
        where = "--brokers", brokers, "--topic", topic, "--state", state, "--metrics-port", 0
        return run("train", *where, "--json", *arguments, **more)

    return train


@pytest.fixture
def learn(train):
    """Trains to the end of the topic, and returns the report."""
    return lambda *arguments, **more: train("--until-idle", *arguments, **more).result()
