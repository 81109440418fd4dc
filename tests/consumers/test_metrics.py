"""A real Prometheus scrapes a trainer."""

import json
import re
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest

from driftrec.events.wire import arrow
from infra.services.commands import eventually
from tests.support.topics import failure, random_batch


def test_prometheus_gets_what_the_report_says(send, train, prometheus, run, state):
    send([arrow.encode(random_batch(6000)), b"junk"])
    trainer = train()
    url = prometheus([trainer.address])

    def query(expression):
        with urlopen(f"{url}/api/v1/query?{urlencode({'query': expression})}") as answer:
            return [float(found["value"][1]) for found in json.load(answer)["data"]["result"]]

    trainer.until(lambda: query("driftrec_rejected_total") == [1])

    def report_with_the_reject():
        shown = run("state", "show", state, "--json").result()
        return shown if shown["rejected"] else None

    report = eventually(report_with_the_reject)
    squared = 'driftrec_squared_error_total{model="learner"}'
    size = report["hyperparameters"]["embedding_size"]
    expected = {
        "driftrec_events_total": 6000,
        f"sqrt({squared} / ignoring(model) driftrec_ratings_total)": report["rmse"],
        'driftrec_window_mae{model="learner"}': report["window_mae"],
        'driftrec_rmse{model="baseline"}': report["baseline_rmse"],
        "driftrec_lag_messages": 0,
        "driftrec_batch_seconds_count > bool 0": 1,
        "driftrec_drifts_total": 0,
        'driftrec_tuner_phase{phase="collecting"} > bool 0': 1,
        'driftrec_hyperparameter{name="embedding_size"}': size,
        'driftrec_table_rows{table="users"}': report["tables"]["users"],
        "min(driftrec_reachable)": 1,
    }
    assert {name: query(name) for name in expected} == {
        name: [pytest.approx(value)] for name, value in expected.items()
    }

    text = trainer.get("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    manual = (Path(__file__).parents[2] / "docs/operating.md").read_text()
    names = re.findall(r"# TYPE driftrec_(\w+)", text)
    assert [n for n in names if f"`{n}`" not in manual and not n.endswith("_created")] == []


def test_a_port_that_is_taken_is_a_clear_error(train):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--metrics-port" in failure(train("--metrics-port", taken.getsockname()[1]))
