import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from driftrec.cli import app
from driftrec.errors import DriftrecError
from driftrec.settings import load_settings

COMMAND = [sys.executable, "-m", "driftrec"]
SHORT = "--set", "generator.chunks=5"


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def report(*arguments):
    return json.loads(invoke(*arguments, "--json")) | {"events_per_second": None}


def test_a_generated_file_gives_what_its_stream_gives(tmp_path):
    invoke("generate", tmp_path / "events.parquet", "--chunks", 5)
    assert report("evaluate", tmp_path / "events.parquet") == report(
        "evaluate", "synthetic", *SHORT
    )


def test_evaluate_writes_its_files(tmp_path):
    outputs = {name: tmp_path / name for name in ("p.csv", "plot.png", "d.jsonl")}
    flags = zip(("--predictions", "--plot", "--decisions"), outputs.values(), strict=True)
    every = "--set", "ranking.score_every=1"
    printed = report("evaluate", "synthetic", *SHORT, *every, *(w for f in flags for w in f))
    rows = list(csv.DictReader(outputs["p.csv"].read_text().splitlines()))
    errors = [float(row["rating"]) - float(row["prediction"]) for row in rows]
    assert list(rows[0]) == ["user", "item", "rating", "prediction", "rank", "weight", "timestamp"]
    assert printed["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))
    ranks = np.array([float(row["rank"]) for row in rows if row["rank"]])
    assert printed["recall_at_20"] == pytest.approx(np.mean(ranks <= 20))
    assert imread(outputs["plot.png"]).std() > 0.05
    assert json.loads(outputs["d.jsonl"].read_text().splitlines()[0])["at"] == 5120


@pytest.mark.parametrize("task", ["rating", "ranking", "both"])
@pytest.mark.parametrize("text", ["user,item,rating\na,b,3\n", "user,item\na,b\nc,b\n"])
def test_the_smallest_files_can_be_plotted(tmp_path, task, text):
    (tmp_path / "few.csv").write_text(text)
    flags = "--task", task, "--plot", tmp_path / "plot.png"
    if task == "rating" and "rating" not in text:
        with pytest.raises(DriftrecError, match="rating"):
            invoke("evaluate", tmp_path / "few.csv", *flags)
    else:
        assert report("evaluate", tmp_path / "few.csv", *flags)["events"] == text.count("\n") - 1
        assert imread(tmp_path / "plot.png").std() > 0


def test_later_layers_of_settings_win(tmp_path, monkeypatch):
    config = tmp_path / "settings.toml"
    config.write_text("\ufeffrandom_seed = 1\n[model]\nkind = 'sgd'\nl2 = 0.5\nrehearsal = 0.5\n")
    monkeypatch.setenv("DRIFTREC_MODEL__L2", "0.25")
    monkeypatch.setenv("DRIFTREC_RANDOM_SEED", "2")
    settings = load_settings(config, ["random_seed=3"])
    assert (settings.model.rehearsal, settings.model.l2, settings.random_seed) == (0.5, 0.25, 3)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.embeding_size=3", "Did you mean model.embedding_size"),
        ("model.learning_rate=0.1", "no setting model.learning_rate for kalman"),
        ("model.embedding_size=many", "model.embedding_size: Input should be a valid integer"),
        ("ranking.learning_rate=nan", "ranking.learning_rate"),
        ("tuner.fixed=size", "no setting size"),
        ("task", "key=value"),
    ],
)
def test_a_wrong_setting_is_named(assignment, message):
    with pytest.raises(DriftrecError, match=message):
        load_settings(None, [assignment])


def test_an_error_is_one_short_line():
    done = subprocess.run([*COMMAND, "evaluate", "absent.csv"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "absent.csv" in done.stderr


def test_help_loads_no_heavy_library():
    traced = [sys.executable, "-X", "importtime", "-m", "driftrec", "--help"]
    lines = subprocess.run(traced, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "pyarrow", "pydantic", "torch", "confluent_kafka"}


def test_the_demo_loses_nothing_although_its_broker_keeps_little():
    stream = "synthetic", "--task", "rating", "--set", "generator.chunks=400"  # about 20 MB
    flat_out = [*COMMAND, "demo", *stream, "--rate", "1e9", "--json"]
    done = subprocess.run(flat_out, capture_output=True, text=True, check=True, timeout=300)
    shown = json.loads(done.stdout) | {"events_per_second": None}
    assert shown == report("evaluate", *stream)
    assert len(shown["drifts"]) == 1
    assert ": drift." in done.stderr


def test_ctrl_c_ends_the_demo_with_a_report():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "demo"], **pipes) as demo:
        next(line for line in demo.stderr if "RMSE" in line)
        demo.send_signal(signal.SIGINT)
        printed, errors = demo.communicate(timeout=120)
    assert demo.returncode == 0
    assert "rmse" in printed
    assert "Traceback" not in errors
