"""Prometheus as a child process."""

import json
from collections.abc import Iterable

from infra.services.local_server import LOOPBACK, LocalServer, find_program, free_ports


class LocalPrometheus(LocalServer):
    """A Prometheus server on loopback.

    It scrapes `/metrics` on each `host:port` target, as the job `driftrec`.
    """

    ready_message = "Server is ready to receive web requests"

    def __init__(self, targets: Iterable[str], scrape_interval: str = "250ms") -> None:
        self._program = find_program("prometheus", "prometheus")
        super().__init__()
        [self._port] = free_ports(1)
        self.address = f"http://{LOOPBACK}:{self._port}"
        job = {"job_name": "driftrec", "static_configs": [{"targets": list(targets)}]}
        config = {"global": {"scrape_interval": scrape_interval}, "scrape_configs": [job]}
        (self.directory / "prometheus.yml").write_text(json.dumps(config))  # JSON is YAML.

    def _command(self) -> list[str]:
        return [
            self._program,
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={LOOPBACK}:{self._port}",
        ]
