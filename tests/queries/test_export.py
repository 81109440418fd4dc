"""Lists and vectors, as arrays and as files."""

import json
from dataclasses import asdict, fields

import numpy as np
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from typer.testing import CliRunner

from driftrec import DriftrecError, Recommender, ScoredItem
from driftrec.cli import app
from driftrec.queries import export
from driftrec.queries.queries import Queries
from tests.support.servers import ITEMS, USERS, tastes


def learned(task="both"):
    model = Recommender({"task": task, "tuner.enabled": False})
    model.learn(tastes(20_000).drop_columns(["kind", "type"]))
    model.describe("i1", "Heat", ["Crime"])
    model.erase("u7")
    return model


@pytest.fixture(scope="module")
def model():
    return learned()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".lock"}


def test_the_command_writes_the_served_lists_and_the_vectors(model, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_ROWS_AT_ONCE", 50)
    model.save(tmp_path / "state")
    out = tmp_path / "new" / "out"
    arguments = ["export", f"--state={tmp_path / 'state'}", f"--out={out}", "--n=3", "--json"]
    counts = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert counts == {"users": USERS - 1, "items": ITEMS, "listed": 3 * (USERS - 1)}
    served = [
        {"user": user, "rank": rank, **asdict(item), "strategy": "personal"}
        for user in model.user_vectors().ids
        for rank, item in enumerate(model.recommend(user, 3).items, 1)
    ]
    lists = pq.read_table(out / "lists.parquet")
    for row in served:
        row["reason"], row["reason_item"], row["reason_title"] = row["reason"].values()
    assert {field.name for field in fields(ScoredItem)} < set(lists.column_names)
    assert lists.to_pylist() == json.loads(json.dumps(served))
    for side, (ids, vectors) in (("user", model.user_vectors()), ("item", model.item_vectors())):
        written = pq.read_table(out / f"{side}_vectors.parquet").to_pydict()
        assert written == {side: ids, "vector": vectors.tolist()}


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_a_users_vector_points_to_the_items_of_their_genre(task):
    model = learned(task)
    users, items = model.user_vectors(), model.item_vectors()
    assert "u7" not in users.ids
    user_genres, item_genres = (np.array([int(i[1:]) % 4 for i in v.ids]) for v in (users, items))
    best = (users.vectors @ items.vectors.T).argmax(axis=1)
    assert (item_genres[best] == user_genres).mean() > 0.9


def test_an_export_that_fails_leaves_the_earlier_one_as_it_was(model, tmp_path, monkeypatch):
    model.export(tmp_path)
    before = contents(tmp_path)
    with FileLock(tmp_path / ".export.lock"), pytest.raises(DriftrecError, match="Another"):
        model.export(tmp_path)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Queries, "recommend", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.export(tmp_path, n=1)
    assert contents(tmp_path) == before


def test_a_model_without_events_gives_empty_files(tmp_path):
    Recommender().export(tmp_path)
    assert [len(pq.read_table(path)) for path in tmp_path.glob("*.parquet")] == [0, 0, 0]
