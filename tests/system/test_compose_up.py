"""The whole stack in Docker, under a name and on ports of its own."""

import base64
import json
import os
import subprocess
import uuid
from urllib.request import Request

import pytest

from infra.services.commands import eventually
from infra.services.local_server import LOOPBACK, free_ports
from tests.support.deployment import ROOT, compose_program, fetch, succeeds

TIMEOUT_SECONDS = 600
PORTS = "API_PORT", "GRAFANA_PORT", "PROMETHEUS_PORT"


@pytest.fixture
def ports():
    return free_ports(len(PORTS))


@pytest.fixture
def compose(ports):
    if not (succeeds("docker", "info") and (program := compose_program())):
        pytest.skip("needs a Docker engine with Compose")
    program += ["--project-name", f"driftrec-test-{uuid.uuid4().hex[:8]}"]
    variables = dict(zip(PORTS, map(str, ports), strict=True))
    environment = os.environ | variables | {"SEARCH_BUDGET": "5s", "RATE": "10000"}

    def compose(*arguments):
        command = [*program, *arguments]
        return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)

    yield compose
    try:
        print(compose("logs", "--tail", "30"))
    finally:
        compose("down", "--volumes", "--rmi", "local")


def test_the_stack_comes_up_and_carries_on(compose, ports):
    api, grafana, _ = (f"http://{LOOPBACK}:{port}" for port in ports)

    def wait_for(probe):
        return eventually(probe, seconds=TIMEOUT_SECONDS)

    def learned():
        return json.loads(fetch(f"{api}/v1/status") or "{}").get("events", 0)

    compose("up", "--build", "--detach")
    wait_for(lambda: learned() > 200_000)
    assert "<html" in fetch(api)
    for name in ("kafka", "redis", "trainer", "api", "prometheus", "grafana"):
        assert int(compose("exec", "-T", name, "id", "-u")) != 0
        container = compose("ps", "--quiet", name).strip()
        inspect = ["docker", "inspect", "--format", "{{.State.Health.Status}}", container]
        wait_for(lambda inspect=inspect: subprocess.check_output(inspect).strip() == b"healthy")
    build = compose("exec", "-T", "api", "python", "-c", "import torch; print(torch.version.cuda)")
    assert build.strip() == "None"

    dashboard = json.loads(wait_for(lambda: fetch(f"{grafana}/api/dashboards/uid/driftrec")))
    assert dashboard["dashboard"]["panels"] and not dashboard["meta"]["canSave"]
    query = f"{grafana}/api/datasources/proxy/uid/prometheus/api/v1/query?query=driftrec_rmse"
    wait_for(lambda: "learner" in (fetch(query) or ""))
    login = {"Authorization": f"Basic {base64.b64encode(b'admin:admin').decode()}"}
    assert fetch(Request(f"{grafana}/api/admin/settings", headers=login)) is None

    before = learned()
    compose("down")
    compose("up", "--detach")
    wait_for(lambda: learned() > before + 200_000)
    assert "Going on after" in compose("logs", "producer")
    assert "Seeding" not in compose("logs", "trainer")
    assert "leaderboard" not in compose("logs", "search")
