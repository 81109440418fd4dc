import json
import shutil
from itertools import count
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from driftrec.errors import DriftrecError
from driftrec.events.batch import make_batch
from driftrec.files.reader import EventFile
from driftrec.models.neural.architecture import NAMED_MODELS
from driftrec.search_offline.search import run_search
from driftrec.search_offline.seed import load_seed
from tests.support.searches import outcomes, quick, taste_events, with_ratings

BY_TIME = quick(split="time", named_every=20)


def search(events, folder, settings=BY_TIME, **arguments):
    return run_search(events.to_batches(300), folder, settings, **arguments)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def finished(events, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    return folder, search(events, folder)


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy")


def test_a_search_reports_every_model_and_trial(finished):
    folder, result = finished
    assert list(result.test) == ["best", "fused", *NAMED_MODELS]
    assert (result.trials, result.named_trials) == (4, 11)
    assert result.fused[0]["architecture"] != result.fused[1]["architecture"]
    assert len(outcomes(folder)) == 15
    assert outcomes(folder)[0][:4] == list(result.best["architecture"].values())
    assert (folder / "search.png").read_bytes().startswith(b"\x89PNG")


def test_a_ranking_search_takes_no_dislike_and_nothing_passed_over(tmp_path):
    views = taste_events(600).to_batches()[0]
    types = np.resize(["view", "return", "impression"], len(views))
    items = np.where(types == "view", views["item"].to_pylist(), "unwanted")
    events = pa.table(make_batch(views["user"], items, [None] * len(views), types=types))
    search(events, tmp_path, quick(task="ranking", trials=2))
    seed = load_seed(tmp_path)
    assert "unwanted" not in seed.vocabulary.items.to_pylist()
    assert seed.events.equals(events)


def test_the_seed_predicts_what_the_papers_protocol_tested(events, tmp_path):
    result = search(events, tmp_path, quick(split="time", validation="paper"))
    seed = load_seed(tmp_path)
    test = events.slice(1_800).to_pydict()
    errors = seed.predict(test["user"], test["item"]) - test["rating"]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(result.test["fused"]["rmse"])
    assert seed.events.equals(events)
    assert seed.history.equals(events.slice(0, 1_600))
    assert (seed.split, seed.vocabulary.task) == ("time", "rating")


def test_unseen_ids_get_about_the_mean(finished):
    seed = load_seed(finished[0])
    # "7" is not the user "007".
    predictions = seed.predict(["7", "new", "007"], ["new", "é1", "new"])
    assert predictions == pytest.approx([seed.vocabulary.scale.centre] * 3, abs=0.6)
    assert len(seed.predict([], [])) == 0


def test_test_ratings_steer_nothing(events, finished, tmp_path):
    ratings = events["rating"].to_numpy().copy()
    ratings[1_800:] = 100 - ratings[1_800:]
    result = search(with_ratings(events, ratings), tmp_path)
    assert outcomes(tmp_path) == outcomes(finished[0])
    assert result.test["best"]["rmse"] > 50


def test_a_larger_budget_goes_on_after_a_torn_line(events, finished, tmp_path):
    search(events, tmp_path, BY_TIME.model_copy(update={"trials": 1}))
    with (tmp_path / "trials.jsonl").open("a") as log:
        log.write('[2,false,[["id"')
    added = []
    result = search(events, tmp_path, on_progress=lambda trials, latest: added.append(latest))
    assert len(list(filter(None, added))) == 3
    assert result == finished[1]


def test_the_shortest_budget_still_gives_a_seed(events, tmp_path):
    result = search(events, tmp_path, quick(budget=1e-9, max_events=500, task="ranking"))
    seed = load_seed(tmp_path)
    assert (result.trials, len(seed.winners), len(seed.events)) == (1, 1, 500)
    assert np.isfinite(seed.predict(["007", "new"], ["é1", "new"])).all()


def test_a_short_budget_is_not_all_spent_on_the_named_models(events, tmp_path, monkeypatch):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr("driftrec.search_offline.search.time", clock)

    def pass_a_minute(trials, latest):
        clock.seconds = 60 * len(trials)

    settings = quick(trials=None, budget="9m", named_every=20, round_trials=10)
    result = search(events, tmp_path, settings, on_progress=pass_a_minute)
    assert (result.named_trials, result.trials) == (3, 6)


@pytest.mark.parametrize(("budget", "users"), [(5, 10), (40, 30)])
def test_a_budget_limits_the_users_of_a_costly_test(events, tmp_path, monkeypatch, budget, users):
    second_by_second = SimpleNamespace(monotonic=count().__next__)
    monkeypatch.setattr("driftrec.search_offline.final_test.time", second_by_second)
    settings = quick(task="ranking", trials=1, budget=budget, test_pairs=10 * 120)
    assert search(events, tmp_path, settings).ranked_users == users


def test_a_large_ranking_is_tested_on_a_sample(tmp_path):
    events = taste_events(30_000, 2_000)
    settings = quick(task="ranking", trials=1)
    everyone = search(events, tmp_path, settings)
    sample = search(events, tmp_path, settings.model_copy(update={"test_pairs": 120 * 1_100}))
    assert everyone.ranked_users > 1_400
    assert sample.ranked_users == 1_100
    assert sample.test["best"] != everyone.test["best"]
    assert sample.test["best"] == pytest.approx(everyone.test["best"], abs=0.1)


def test_constant_ratings_are_predicted_exactly(events, tmp_path):
    result = search(with_ratings(events.slice(0, 50), [3.0] * 50), tmp_path, quick(trials=1))
    assert result.test["fused"] == {"rmse": 0, "mae": 0}


@pytest.mark.parametrize("name", ["notes.txt", "search.json"])
def test_a_folder_with_other_contents_is_left_alone(events, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name):
        with pytest.raises(DriftrecError, match="holds something else"):
            search(events, out)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_another_search_is_left_alone(events, copy):
    before = contents(copy)
    with pytest.raises(DriftrecError, match="differs in: events"):
        search(events.slice(1), copy)
    with pytest.raises(DriftrecError, match="differs in: task, events, random_seed"):
        search(events, copy, BY_TIME.model_copy(update={"task": "ranking"}), random_seed=1)
    assert contents(copy) == before


def test_two_searches_cannot_share_a_folder(events, tmp_path):
    with pytest.raises(DriftrecError, match="Another search is running"):
        search(events, tmp_path, on_progress=lambda *_: search(events, tmp_path))


def test_a_search_in_which_all_fails_says_why(events, tmp_path):
    with pytest.raises(DriftrecError, match="diverged"):
        search(events, tmp_path, quick(learning_rates=(1e30,), interactions="multiply"))


def test_cuda_is_used_or_refused(events, tmp_path):
    settings = quick(device="cuda")
    if torch.cuda.is_available():
        assert search(events, tmp_path, settings).failed_trials == 0
    else:
        with pytest.raises(DriftrecError, match="no CUDA device"):
            search(events, tmp_path, settings)


def test_a_bad_seed_is_refused(copy):
    (copy / "winner-1.arrow").write_bytes(b"cut")
    with pytest.raises(DriftrecError, match="damaged"):
        load_seed(copy)
    (copy / "seed.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(DriftrecError, match="has format 2"):
        load_seed(copy)
    with pytest.raises(DriftrecError, match="no finished search"):
        load_seed(copy / "weights")


def test_histories_beat_mf_on_ml_100k(data_dir, tmp_path):
    events = pa.Table.from_batches(EventFile(data_dir / "ml-100k/u.data"))
    space = {"encodings": "id,history", "interactions": "multiply", "heads": "sum"}
    numbers = {"embedding_sizes": 16, "learning_rates": 0.04, "weight_decays": 12}
    test = search(events, tmp_path, quick(**space, **numbers, max_checks=40)).test
    assert test["best"]["rmse"] < 0.985 * test["mf"]["rmse"] < 0.92
