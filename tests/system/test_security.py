"""Logins and TLS against real servers, with no secret in logs, metrics or state."""

import signal

import pytest

from driftrec.errors import DriftrecError
from driftrec.kafka.cluster import Cluster
from driftrec.settings import make_settings
from driftrec.store.blobs import open_blobs
from infra.services.certificates import make_certificate
from infra.services.local_server import LOOPBACK, free_ports
from tests.support.logins import as_environment, login_options
from tests.support.topics import failure, stored

PASSWORD = "made-up-for-redis"


@pytest.fixture(scope="module")
def brokers(local_kafka):
    return local_kafka.address


def logging_in(kafka, password):
    return as_environment(login_options(kafka, kafka.sasl_username, password))


def test_a_sasl_login_works_for_every_command_and_its_password_shows_nowhere(
    local_kafka, topic, run, train, state
):
    secured = "--brokers", local_kafka.sasl_address, "--topic", topic
    login = logging_in(local_kafka, local_kafka.sasl_password)
    replay = run("replay", "synthetic", "--set=generator.chunks=1", *secured, environment=login)
    assert replay.wait() == 0
    assert run("erase", "u1", *secured, environment=login).wait() == 0
    trainer = train(*secured, environment=login)
    trainer.until(lambda: trainer.metric("driftrec_erasures_total"))
    metrics = trainer.get("/metrics")[1]
    trainer.signal(signal.SIGTERM)
    assert trainer.result()["events"] > 0
    written = (replay.log + trainer.log + trainer.output + metrics).encode()
    assert local_kafka.sasl_password.encode() not in written + b"".join(stored(state).values())


def test_a_wrong_sasl_password_is_a_clear_error(local_kafka, train):
    wrong = logging_in(local_kafka, "not-the-password")
    trainer = train("--brokers", local_kafka.sasl_address, environment=wrong)
    assert "Invalid username or password" in failure(trainer)
    assert "not-the-password" not in trainer.log


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"sasl.pasword": "hush"}, "sasl.pasword"),
        ({"ssl.key.pem": "hush", "security.protocol": "ssl"}, "ssl.key.pem"),
        ({"allow.auto.create.topics": True}, "cannot be set"),
    ],
)
def test_a_wrong_kafka_option_is_named_without_its_secret(brokers, options, named):
    with pytest.raises(DriftrecError, match=named) as caught:
        Cluster(brokers, make_settings({"kafka": options}).kafka)
    assert "hush" not in str(caught.value)


@pytest.fixture
def secured_redis(local_redis, tmp_path):
    """The host and port of its TLS listener, and its certificate."""
    certificate, key = make_certificate(tmp_path)
    (port,) = free_ports(1)
    local_redis(
        *("--tls-port", str(port), "--tls-auth-clients", "no", "--requirepass", PASSWORD),
        *("--tls-cert-file", str(certificate), "--tls-key-file", str(key)),
    )
    return f"{LOOPBACK}:{port}", certificate


def test_redis_with_tls_and_a_password(secured_redis, cluster, topic, run, train):
    address, certificate = secured_redis
    url = f"rediss://:{PASSWORD}@{address}/1?ssl_ca_certs={certificate}"
    cluster.ensure_topic(topic)
    trainer = train("--state", url, "--until-idle")
    assert trainer.wait() == 0
    assert "manifest" in open_blobs(url).names()
    wrong = train("--state", url.replace(PASSWORD, f"{PASSWORD}-not"))
    assert "invalid username-password" in failure(wrong)
    untrusted = train("--state", url.partition("?")[0])
    assert "certificate verify failed" in failure(untrusted)
    assert PASSWORD not in trainer.log + wrong.log + untrusted.log
