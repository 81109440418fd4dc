"""A program that follows the manual of driftrec 0.1.0 keeps working.

The examples are copies from that manual, so they stay as they are when today's changes. Those of
python.md and api.md are still in today's, and are run from there.
"""

import inspect
import tarfile

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import driftrec
from driftrec.cli import app
from tests.formats.released_examples import RELEASED

SETTINGS = "--config --set"
LEARNING = f"--task --no-tuning --device --from-seed --json {SETTINGS}"
OPTIONS = {
    "demo": f"--rate --seconds --port {LEARNING}",
    "evaluate": f"--predictions --plot --decisions {LEARNING}",
    "generate": f"--preset --chunks --drift-every --json {SETTINGS}",
    "replay": "--brokers --topic --format --rate --speed --append --resume --partitions "
    f"--batch-size --json {SETTINGS}",
    "train": "--brokers --topic --state --start --until-idle --skip-lost --metrics-host "
    f"--metrics-port {LEARNING}",
    "serve": "--state --brokers --topic --host --port --token --open-to-anyone --allow-host "
    f"{SETTINGS}",
    "search": f"--out --task --split --trials --budget --device --json {SETTINGS}",
    "erase": f"--brokers --topic {SETTINGS}",
    "state show": "--json",
    "state copy": "",
    "settings": SETTINGS,
}

ASSIGNMENTS = {
    "": "random_seed=1 task=rating",
    "model.": "embedding_size=32 rehearsal=0 kind=kalman",
    "ranking.": "liked_from=4 repeats=true score_every=1 attention_span=5 learning_rate=0.1",
    "tuner.": "fixed=ranking.learning_rate enabled=false schedule=growing simplexes=24 budget=24 "
    "allowance=576000000 memory=1073741824",
    "expiry.": "user_days=90 item_days=365",
    "checkpoint.": "interval=0.25 share=0.04 lease=10 erase_within=600",
    "input.": "user=customer.id item=sku rating=review.stars timestamp=timestamp type=event "
    "types.purchase=5 types.review=keep types.account_closed=erase most_rejected=1 "
    "schema_registry=https://USER:PASSWORD@registry:8081",
    "kafka.": "security.protocol=SASL_SSL sasl.mechanism=SCRAM-SHA-512 group.id=shop",
    "columns.": "user=Kunde item=3 rating=none timestamp=none time_format=day-first decimal=comma "
    "separator=tab header=true encoding=latin-1",
    "seeding.": "folder=found learning_rate=0.05 least_gain=0.0005 patience=131072",
    "search.": "max_events=200000 min_records=20 ranking_loss=bpr encodings=id,history "
    "interactions=multiply,plus heads=sum,norm embedding_sizes=64 learning_rates=0.02 "
    "weight_decays=12,24 strategy=reinforce predictor=false round_trials=3 round_rejects=10 "
    "named_every=0 patience=100 max_checks=40 stall_checks=2 stop_weak_trials=false "
    "validation_pairs=4000000 test_pairs=40000000 workers=0 ray_address=HOST:6379",
}

GENERATOR_FIELDS = (
    "users items features zipf_exponent uniform_attachment chunk_size chunks events_per_second "
    "drift_every features_added features_removed max_features edge_addition edge_deletion "
    "uniform_rewiring min_rating max_rating noise rounding"
)

KEYWORDS = {
    "learn": "ratings timestamps",
    "recommend": "user n recent exclude candidates categories min_rating repeats",
    "similar": "item n exclude categories",
    "describe": "item title categories",
    "describe_many": "items titles categories",
    "item": "item",
    "user": "user",
    **dict.fromkeys(["predict", "status", "hide", "unhide", "erase", "save", "load", "close"], ""),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_command_has_its_options(name):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    accepted = {option for parameter in command.params for option in parameter.opts}
    assert set(OPTIONS[name].split()) <= accepted


@pytest.mark.parametrize(
    ("section", "assignments"),
    [*ASSIGNMENTS.items(), ("model.", "kind=sgd"), ("", "preset=paper")],
    ids=lambda text: text[:12],
)
def test_the_settings_are_accepted(section, assignments):
    options = [f"--set={section}{each}" for each in assignments.split()]
    result = CliRunner().invoke(app, ["settings", *options], catch_exceptions=False)
    assert result.exit_code == 0


@pytest.mark.parametrize("name", KEYWORDS)
def test_a_method_has_its_keywords(name):
    parameters = inspect.signature(getattr(driftrec.Recommender, name)).parameters
    assert set(KEYWORDS[name].split()) <= set(parameters)


def test_the_readme_example():
    model = driftrec.Recommender()
    model.learn({"user": ["u1", "u2", "u2"], "item": ["i1", "i1", "i2"], "rating": [5, 4, 5]})
    answer = model.recommend("u1", n=10)

    assert [each.item for each in answer.items] == ["i2"]
    assert isinstance(answer, driftrec.Recommendations)
    assert isinstance(answer.items[0], driftrec.ScoredItem)
    assert isinstance(model.predict("u1", "i2"), driftrec.Predicted)
    assert isinstance(model.status(), driftrec.Status)
    model.close()


def test_evaluate_writes_its_files_and_a_mistake_raises(tmp_path):
    names = {"predictions": "out.csv", "plot": "error.png", "decisions": "rounds.jsonl"}
    paths = {keyword: tmp_path / name for keyword, name in names.items()}
    report = driftrec.evaluate("synthetic:demo", {"generator.chunks": 1}, **paths)
    assert isinstance(report, driftrec.Report)
    assert (report.events, report.rejected) == (2000, 0)
    assert set(tmp_path.iterdir()) == set(paths.values())
    with pytest.raises(driftrec.DriftrecError):
        driftrec.Recommender({"model.embedding_size": "many"})


def test_the_generator_example():
    from driftrec.generator.settings import PRESETS
    from driftrec.generator.stream import SyntheticStream

    stream = SyntheticStream(PRESETS["paper-1"], random_seed=0)
    assert stream.total == 16000000
    assert stream.drifts(stream.total) == [4000000, 8000000, 12000000]
    assert {"user", "item", "rating"} <= set(next(iter(stream)).schema.names)
    assert set(GENERATOR_FIELDS.split()) <= set(PRESETS["demo"].model_dump())
    assert "paper-2" in PRESETS


def test_the_search_example(tmp_path, monkeypatch):
    with tarfile.open(RELEASED / "seed-rating.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "seed").rename(tmp_path / "found")
    monkeypatch.chdir(tmp_path)

    from driftrec.search_offline.seed import load_seed

    predicted = load_seed("found").predict(users=["196", "someone new"], items=["242", "302"])
    assert predicted.shape == (2,)
    assert np.all((predicted >= 1) & (predicted <= 5))


def test_to_batch_keeps_every_row_in_its_order():
    from driftrec.events.frames import to_batch

    batch = to_batch(pd.DataFrame({"userId": [7, 3], "movieId": ["b", "a"], "ts": [2e9, 1e9]}))
    assert batch["user"].to_pylist() == ["7", "3"]
    assert batch["item"].to_pylist() == ["b", "a"]
