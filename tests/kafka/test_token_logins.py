"""TLS and OAUTHBEARER against a real broker, with tokens from OIDC and from MSK's signer."""

import base64
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from driftrec.errors import DriftrecError, RefusedError
from driftrec.events.batch import erasures
from driftrec.kafka import cluster as cluster_module
from driftrec.kafka.cluster import Cluster
from driftrec.kafka.msk import with_iam_login
from driftrec.kafka.topics import control_topic
from driftrec.producers.control import ControlWriter
from driftrec.settings import make_settings
from infra.services.certificates import make_certificate
from infra.services.local_server import LOOPBACK
from tests.support.logins import as_environment
from tests.support.topics import events, messages_of

SECRET = "made-up-secret"
IAM = {"sasl.mechanism": "AWS_MSK_IAM", "aws.region": "eu-west-1"}


@pytest.fixture(scope="module")
def brokers(local_kafka):
    return local_kafka.address


@pytest.fixture(autouse=True)
def made_up_aws(monkeypatch):
    """Static credentials, and no other source that the signer could turn to."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "made-up-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


@pytest.fixture
def quick_refusals(monkeypatch):
    """A refused login shows only when a question has timed out."""
    monkeypatch.setattr(cluster_module, "TIMEOUT_SECONDS", 4)


def unsigned_token(kafka):
    claims = {"sub": kafka.sasl_username, "iat": int(time.time()), "exp": int(time.time()) + 900}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(f"{base64.urlsafe_b64encode(part).decode().rstrip('=')}." for part in parts)


def secured(kafka, options):
    trusting = {"ssl.ca.location": str(kafka.certificate)}
    return Cluster(kafka.tls_address, make_settings({"kafka": trusting | options}).kafka)


@pytest.fixture
def oidc(local_kafka):
    """The options of a login at a token endpoint on loopback."""
    expected = f"Basic {base64.b64encode(f'shop:{SECRET}'.encode()).decode()}"

    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200 if self.headers["Authorization"] == expected else 401)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": unsigned_token(local_kafka)}).encode())

    with HTTPServer((LOOPBACK, 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(local_kafka.certificate),
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.client.id": "shop",
            "sasl.oauthbearer.client.secret": SECRET,
            "sasl.oauthbearer.token.endpoint.url": f"http://{LOOPBACK}:{server.server_port}/token",
        }
        server.shutdown()


def test_commands_log_in_over_tls_with_an_oidc_token(local_kafka, oidc, topic, send, run, train):
    send(events(20))
    where = "--brokers", local_kafka.tls_address, "--topic", topic
    environment = as_environment(oidc) | {"no_proxy": LOOPBACK}
    erase = run("erase", "u1", *where, environment=environment)
    assert erase.wait() == 0, erase.log
    trainer = train(*where, "--until-idle", environment=environment)
    assert trainer.result()["events"] == 20
    assert SECRET not in trainer.log + trainer.output


def test_a_broker_that_is_not_trusted_is_refused(local_kafka, topic, tmp_path, quick_refusals):
    other, _ = make_certificate(tmp_path)
    with pytest.raises(RefusedError, match="certificate verify failed"):
        secured(local_kafka, IAM | {"ssl.ca.location": str(other)}).facts(topic)


def test_the_iam_token_is_a_request_signed_for_the_region():
    token, expiry = with_iam_login(IAM)["oauth_cb"](None)
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(f"{token}==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    key, _, region, *_ = query["X-Amz-Credential"][0].split("/")
    assert (key, region) == ("made-up-id", "eu-west-1")
    assert expiry - time.time() == pytest.approx(900, abs=60)


def test_the_iam_token_reaches_a_broker(local_kafka, topic, quick_refusals):
    """Which is not MSK, and so refuses it."""
    with pytest.raises(RefusedError, match="refused the login") as caught:
        secured(local_kafka, IAM).facts(topic)
    assert SECRET not in str(caught.value)


def test_every_client_logs_in_with_the_signers_token(local_kafka, topic, monkeypatch, caplog):
    def sign(region):
        return unsigned_token(local_kafka), 1000 * (time.time() + 900)

    with monkeypatch.context() as patch:
        patch.setattr(MSKAuthTokenProvider, "generate_auth_token", sign)
        cluster = secured(local_kafka, IAM)
        ControlWriter(cluster, topic).write(erasures(["ann"]))
    # Credentials that are away for a while leave the last token in use.
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert len(messages_of(cluster, control_topic(topic))) == 1
    assert "none were found" in caplog.text


def test_an_iam_login_says_what_it_lacks(local_kafka, monkeypatch):
    with pytest.raises(DriftrecError, match=r"kafka\.aws\.region"):
        secured(local_kafka, {"sasl.mechanism": "AWS_MSK_IAM"})
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(DriftrecError, match="AWS credentials: none were found"):
        secured(local_kafka, IAM)
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(DriftrecError, match="needs the msk extra"):
        secured(local_kafka, IAM)
