"""`driftrec` commands as processes that start in milliseconds: forks of one that is warm."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client.parser import text_string_to_metric_families

from infra.services.local_server import TIMEOUT_SECONDS

_ROOT = Path(__file__).parents[2]


def eventually[Result](
    probe: Callable[[], Result], explain: Callable[[], str] = str, seconds: float = TIMEOUT_SECONDS
) -> Result:
    """The first true result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(explain())
        time.sleep(0.03)
    return result


@cache
def _warm_process() -> "subprocess.Popen[str]":
    """It ends with its stdin, and so with this process."""
    command = [sys.executable, "-m", "infra.services.warm"]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=_ROOT
    )


class Command:
    """A `driftrec` command in a process of its own.

    It starts at once, and is killed when its `with` block ends.
    """

    def __init__(
        self, *arguments: object, environment: Mapping[str, str] | None = None, cold: bool = False
    ) -> None:
        """A `cold` one starts as a user's does, and shares no memory."""
        self._scratch = tempfile.TemporaryDirectory(prefix="driftrec-")
        self._folder = Path(self._scratch.name)
        for name in ("out", "log", "status"):
            (self._folder / name).touch()
        warm = _warm_process()
        assert warm.stdin and warm.stdout
        request = list(map(str, arguments)), self._scratch.name, environment or {}, cold
        print(json.dumps(request), file=warm.stdin, flush=True)
        self.pid = int(warm.stdout.readline())

    @property
    def status(self) -> int | None:
        """None while it runs, and negative if a signal ended it."""
        text = (self._folder / "status").read_text()
        return int(text) if text else None

    @property
    def log(self) -> str:
        return (self._folder / "log").read_text()

    @property
    def output(self) -> str:
        return (self._folder / "out").read_text()

    def until[Result](self, probe: Callable[[], Result]) -> Result:
        """As `eventually`, but fails at once if the process ends first."""

        def checked() -> Result:
            alive = self.status is None
            if not (result := probe()) and not alive:
                raise RuntimeError(f"It ended with {self.status}:\n{self.log}")
            return result

        return eventually(checked, lambda: self.log)

    def says(self, words: str) -> None:
        self.until(lambda: words in self.log)

    def wait(self, seconds: float = TIMEOUT_SECONDS) -> int:
        eventually(lambda: self.status is not None, lambda: self.log, seconds)
        return self.status or 0

    def result(self, seconds: float = TIMEOUT_SECONDS) -> Any:
        """What it prints with --json."""
        if self.wait(seconds):
            raise RuntimeError(self.log)
        return json.loads(self.output)

    def signal(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)

    @property
    def address(self) -> str:
        """Where a trainer serves its metrics."""
        return self.until(lambda: re.findall(r"http://(\S+)/metrics", self.log))[0]

    def get(self, path: str) -> tuple[int, str]:
        try:
            response = build_opener(ProxyHandler({})).open(f"http://{self.address}{path}")
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def metric(self, name: str, **labels: str) -> float | None:
        for family in text_string_to_metric_families(self.get("/metrics")[1]):
            for sample in family.samples:
                if sample.name == name and sample.labels == labels:
                    return sample.value
        return None

    def close(self) -> None:
        if self.status is None:
            with suppress(ProcessLookupError):
                self.signal(signal.SIGKILL)
        self.wait()
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
