"""docker-compose.yml without Docker: its commands and settings, on local servers.

Only addresses and paths are changed. Every port becomes a free one on loopback.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import yaml

from infra.services import LocalKafka, LocalPrometheus, LocalRedis
from infra.services.commands import eventually
from infra.services.local_server import LOOPBACK, free_ports
from tests.support.deployment import ROOT, fetch

TIMEOUT_SECONDS = 300


def read_services(**variables):
    """The file's services, with `${NAME:-default}` filled in as Compose does."""
    text = re.sub(
        r"\$\$|\$\{(\w+):-([^}]*)\}",
        lambda match: variables.get(match[1], match[2]) if match[1] else "$",
        (ROOT / "docker-compose.yml").read_text(),
    )
    return yaml.safe_load(text)["services"]


def words(command):
    return shlex.split(command) if isinstance(command, str) else command


def replaced(text, changes):
    return re.sub("|".join(map(re.escape, changes)), lambda match: str(changes[match[0]]), text)


class _Kafka(LocalKafka):
    def __init__(self, service):
        super().__init__()
        [controller] = free_ports(1)
        changes = {"0.0.0.0:9092": self.address, "kafka:9092": self.address, "9093": controller}
        changes["/var/lib/kafka/"] = ""
        # The image makes a property of each variable.
        lines = [
            f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={replaced(value, changes)}"
            for name, value in service["environment"].items()
        ]
        (self.directory / "server.properties").write_text("\n".join(lines))


class _Prometheus(LocalPrometheus):
    def __init__(self, service, addresses):
        super().__init__([])
        config = yaml.safe_load((ROOT / "infra/prometheus/prometheus.yml").read_text())
        config["global"] |= {"scrape_interval": "500ms", "evaluation_interval": "1s"}
        config["rule_files"] = [str(ROOT / "infra/prometheus" / f) for f in config["rule_files"]]
        for job in config["scrape_configs"]:
            for group in job["static_configs"]:
                group["targets"] = [addresses[target] for target in group["targets"]]
        (self.directory / "prometheus.yml").write_text(json.dumps(config))
        self._flags = [flag for flag in words(service["command"]) if "=/" not in flag]

    def _command(self):
        return super()._command() + self._flags


class LocalStack(ExitStack):
    def __init__(self, folder, **variables):
        super().__init__()
        self.services, self.folder, self.processes = read_services(**variables), folder, {}
        ours = [name for name, service in self.services.items() if "build" in service]
        self._ports = dict(zip(ours, free_ports(len(ours)), strict=True))

    def start_servers(self):
        services = self.services
        self.kafka = self.enter_context(_Kafka(services["kafka"]))
        self.redis = self.enter_context(LocalRedis(*words(services["redis"]["command"])[1:]))
        addresses = {
            f"{name}:{port}": f"{LOOPBACK}:{local}"
            for name, local in self._ports.items()
            for port in re.findall(r"port (\d+)", str(services[name]["command"]))
        }
        self.prometheus = self.enter_context(_Prometheus(services["prometheus"], addresses))

    def up(self, *names):
        """Start these services of ours, each after those that it waits for."""
        waits = [need for name in names for need in self.services[name].get("depends_on", {})]
        for job in dict.fromkeys(need for need in waits if need in self._ports):
            assert self._start(job).wait(TIMEOUT_SECONDS) == 0, self.log(job)
        for name in names:
            self._start(name)

    def healthy(self, name):
        assert self.processes[name].poll() is None, self.log(name)
        _, *check = self.services[name]["healthcheck"]["test"]
        return self._run(name, check, stderr=subprocess.DEVNULL).wait() == 0

    def until(self, probe):
        def seldom():
            return probe() or time.sleep(0.3)

        def logs():
            return "\n".join(f"{name}:\n{self.log(name)}" for name in self.processes)

        return eventually(seldom, logs, TIMEOUT_SECONDS)

    def url(self, name):
        return f"http://{LOOPBACK}:{self._ports[name]}"

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def ask_prometheus(self, path, **parameters):
        answer = fetch(f"{self.prometheus.address}/api/v1/{path}?{urlencode(parameters)}")
        assert answer, f"Prometheus refuses {parameters}"
        return json.loads(answer)["data"]

    def _start(self, name):
        service = self.services[name]
        command = service.get("entrypoint", ["driftrec"]) + words(service["command"])
        with (self.folder / f"{name}.log").open("w") as log:
            process = self._run(name, command, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        self.processes[name] = process
        return process

    def _run(self, name, command, **streams):
        port = self._ports[name]
        changes = {"kafka:9092": self.kafka.address, "redis://redis:6379": self.redis.address}
        changes |= {f"http://{other}:8000": self.url(other) for other in self._ports}
        changes |= {"/data/": f"{self.folder}/", "0.0.0.0": LOOPBACK, "8000": port, "9464": port}
        environment = {k: v for k, v in os.environ.items() if not k.startswith("DRIFTREC_")}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        for variable, value in self.services[name]["environment"].items():
            environment[variable] = replaced(value, changes)
        command = [replaced(word, changes) for word in command]
        return subprocess.Popen(command, cwd=self.folder, env=environment, **streams)
