"""A sender reports every loss, and works again once the cause is gone."""

import time

import pytest

from driftrec.errors import RefusedError, UnavailableError
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.sender import Sender
from driftrec.kafka.topics import control_topic
from driftrec.store.blobs import open_blobs
from infra.services.commands import eventually
from tests.support.logins import RestrictedLogin
from tests.support.servers import served
from tests.support.topics import messages_of


@pytest.fixture(scope="module")
def cluster(local_kafka):
    return Cluster(local_kafka.address)


@pytest.fixture
def login(local_kafka):
    with RestrictedLogin(local_kafka) as login:
        yield login


def values_in(cluster, topic):
    return [message.value() for message in messages_of(cluster, topic)]


@pytest.mark.parametrize("writes_elsewhere", [False, True], ids=["fatal", "only this topic"])
def test_a_sender_works_once_write_is_granted(cluster, login, topic, writes_elsewhere):
    cluster.ensure_topic(topic)
    login.grant("READ", topic)
    if writes_elsewhere:
        login.grant("WRITE", "elsewhere")
    sender = Sender(login.cluster)
    for pause in (0, 1):  # after a pause, several callbacks wait behind the fatal error
        with pytest.raises(RefusedError, match="lacks Write"):
            for _ in range(3):
                sender.send(topic, b"refused")
                time.sleep(pause / 3)
            sender.flush()
    login.grant("WRITE", topic)
    sender.send(topic, b"allowed")
    sender.flush()
    assert values_in(cluster, topic) == [b"allowed"]


def test_one_refused_message_loses_no_other(cluster, topic):
    cluster.ensure_topic(topic)
    sender = Sender(cluster)
    sender.send(topic, b"before")
    with pytest.raises(UnavailableError, match="too large"):
        sender.send(topic, bytes(2_000_000))
    sender.send(topic, b"after")
    sender.flush()
    assert values_in(cluster, topic) == [b"before", b"after"]


def test_the_writes_of_the_api_work_once_write_is_granted(cluster, login, topic, state):
    for name in (topic, control_topic(topic)):
        cluster.ensure_topic(name)
    login.grant("READ", topic)
    with served(open_blobs(state), login.cluster, topic) as client:

        def erase():
            return client.delete("/v1/users", params={"user": "ann"})

        refused = eventually(lambda: [r for r in [erase()] if "lacks Write" in r.text])[0]
        assert refused.status_code == 503
        login.grant("WRITE", topic)
        assert erase().status_code == 202
