"""What can be told from the deployment's files without running them."""

import re
import shutil
import subprocess

import pytest
import yaml
from typer.main import get_command

from driftrec.cli import app
from driftrec.settings import load_settings
from tests.support.deployment import ROOT, compose_program
from tests.support.local_stack import read_services, words

SERVICES = read_services()
OURS = [name for name, each in SERVICES.items() if "build" in each and "entrypoint" not in each]


def test_compose_accepts_the_file():
    if not (program := compose_program()):
        pytest.skip("apt-get install docker-compose")
    profiles = "--profile", "movielens", "--profile", "gpu", "--profile", "shards"
    subprocess.run([*program, *profiles, "config", "--quiet"], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_private_and_watched(name):
    service = SERVICES[name]
    assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"])
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert "healthcheck" in service or name.startswith(("search", "producer"))
    for volume in service.get("volumes", []):
        assert not volume.startswith(".") or (ROOT / volume.partition(":")[0]).is_dir()


@pytest.mark.parametrize("name", OURS)
def test_the_commands_of_every_profile_are_understood(name, monkeypatch):
    for variable, value in SERVICES[name]["environment"].items():
        monkeypatch.setenv(variable, value)
    verb, *arguments = words(SERVICES[name]["command"])
    given = get_command(app).commands[verb].make_context(verb, arguments).params
    assert given["brokers"] == "kafka:9092"
    assert load_settings(None, []).device == ("cuda" if name == "trainer-gpu" else "cpu")


def test_the_image_gets_the_files_that_it_copies():
    copied = re.findall(r"^COPY (.+) \S+$", (ROOT / "infra/Dockerfile").read_text(), re.MULTILINE)
    let_in = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(" ".join(copied).split()) == sorted(let_in)
    assert all((ROOT / name).exists() for name in let_in)


def test_every_alert_has_a_test_that_passes():
    folder = ROOT / "infra/prometheus"
    [group] = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    tested = re.findall(r"alertname: (\w+)", (folder / "alerts_test.yml").read_text())
    assert {rule["alert"] for rule in group["rules"]} == set(tested)
    if not shutil.which("promtool"):
        pytest.skip("apt-get install prometheus")
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=folder, check=True)
    subprocess.run(["promtool", "test", "rules", "alerts_test.yml"], cwd=folder, check=True)
