"""The command, worker processes and a Ray cluster, each against a search in one process."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from pyarrow import csv
from typer.testing import CliRunner

from driftrec.cli import app
from driftrec.errors import DriftrecError
from driftrec.search_offline.search import run_search
from tests.support.searches import outcomes, quick

SETTINGS = quick(trials=12, round_trials=4)


@pytest.fixture(scope="module")
def expected(events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inline")
    run_search(events.to_batches(), folder, SETTINGS)
    return outcomes(folder)


@pytest.fixture
def arguments(events, tmp_path):
    csv.write_csv(events.select(["user", "item", "rating"]), tmp_path / "events.csv")
    given = SETTINGS.model_dump(exclude_unset=True, exclude={"trials", "split", "workers"})
    assignments = [f"--set=search.{name}={value}" for name, value in given.items()]
    flags = ["--out", str(tmp_path / "out"), "--trials", "12", "--split", "random"]
    return ["search", str(tmp_path / "events.csv"), *flags, *assignments]


def test_a_killed_search_leaves_no_worker_and_resumes(arguments, expected, tmp_path):
    log = tmp_path / "out/trials.jsonl"
    command = [sys.executable, "-c", "from driftrec.cli import main; main()", *arguments]
    with subprocess.Popen([*command, "--set=search.workers=2"], stdout=subprocess.PIPE) as search:
        while not log.exists() or log.read_text().count("\n") < 5:
            assert search.poll() is None
            time.sleep(0.005)
        search.kill()
        # The workers share this pipe, so it ends only when they have.
        assert search.communicate(timeout=120)[0] == b""
    kept = log.read_text().rpartition("\n")[0]

    resumed = CliRunner().invoke(app, [*arguments, "--set=search.workers=0", "--json"])

    result = json.loads(resumed.stdout)
    assert result["trials"] == 12
    assert set(result["test"]["fused"]) == {"rmse", "mae"}
    assert log.read_text().startswith(kept)
    assert outcomes(tmp_path / "out") == expected


def test_the_command_prints_a_table(arguments):
    flags = ["--set=search.workers=0", "--task", "ranking", "--budget", "1h", "--trials", "2"]
    printed = CliRunner().invoke(app, [*arguments, *flags]).stdout
    assert printed.startswith("2 trials")
    assert "recall_at_20" in printed


def test_a_missing_extra_is_named(arguments, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(DriftrecError, match="the ray extra"):
        app([*arguments, "--set=search.ray_address=127.0.0.1:1"])
    monkeypatch.setitem(sys.modules, "driftrec.search_offline.search", None)
    with pytest.raises(DriftrecError, match="the torch extra"):
        app(arguments)


def test_a_worker_that_dies_costs_one_trial_at_most(events, tmp_path):
    others = set(multiprocessing.active_children())

    def kill_the_worker(trials, latest):
        if len(trials) == 1:
            (worker,) = set(multiprocessing.active_children()) - others
            worker.kill()

    result = run_search(
        events.to_batches(), tmp_path, quick(workers=1), on_progress=kill_the_worker
    )
    assert result.trials == 4
    assert result.failed_trials <= 1


def test_a_ray_cluster_gives_the_same_result(arguments, expected, tmp_path):
    script = Path(__file__).with_name("search_on_local_ray.py")
    # These keep Ray on loopback, and from looking up the machine's outside address.
    local = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Ray writes to both folders, and its sockets need a short path.
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        local |= {"HOME": scratch, "RAY_TMPDIR": scratch}
        subprocess.run([sys.executable, script, *arguments], env=os.environ | local, check=True)
    assert outcomes(tmp_path / "out") == expected
