"""`driftrec.evaluate` and `Recommender`."""

import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import driftrec
from driftrec import DriftrecError, Recommender
from driftrec.store.blobs import open_blobs
from tests.support.servers import Writer, served, tastes

QUICK = {"tuner.enabled": False}


@pytest.fixture
def frame():
    return tastes().to_pandas().drop(columns="kind")


@pytest.fixture
def model(frame):
    model = Recommender(QUICK)
    model.learn(frame)
    return model


def names(recommendations):
    return [each.item for each in recommendations.items]


def test_importing_the_package_loads_no_heavy_library():
    heavy = "{'numba', 'numpy', 'pyarrow', 'fastapi'} & set(sys.modules)"
    program = f"import sys, driftrec.cli; assert not {heavy}; from driftrec import *; "
    web = "assert not {'fastapi', 'confluent_kafka', 'redis', 'torch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program + web], check=True)


def test_a_file_a_shuffled_frame_and_learn_give_the_same_predictions(frame, tmp_path):
    source = tmp_path / "events.parquet"
    frame.to_parquet(source)
    from_file = driftrec.evaluate(source, predictions=tmp_path / "file.csv")
    shuffled = frame.sample(frac=1, random_state=0)
    from_frame = driftrec.evaluate(shuffled, predictions=tmp_path / "frame.csv")
    assert from_file == dataclasses.replace(
        from_frame, events_per_second=from_file.events_per_second
    )
    assert (tmp_path / "file.csv").read_text() == (tmp_path / "frame.csv").read_text()
    with Recommender() as model:
        first = model.learn(frame[:999])
        rest = model.learn(*(frame[name].to_numpy()[999:] for name in ("user", "item", "rating")))
    written = pd.read_csv(tmp_path / "file.csv")["prediction"]
    assert [*first, *rest] == pytest.approx(written.tolist(), rel=1e-14)
    assert model.status().rmse == from_file.rmse


def test_evaluate_counts_bad_rows_and_learn_refuses_them():
    rows = {"user": ["a", None, "c"], "item": [1, 2, 3], "rating": [1, 2, float("inf")]}
    report = driftrec.evaluate(rows, QUICK)
    assert (report.events, report.rejected) == (1, 2)
    with pytest.raises(DriftrecError, match="Entry 1: the user id is missing"):
        (model := Recommender(QUICK)).learn(rows)
    assert model.status().events == 0


def test_single_values_numbers_and_arrays_mix(model):
    expected = model.predict(7, "i1").rating
    assert model.learn("7", "i1", 5) == expected
    assert np.isnan(model.learn(np.int64(7), ["i2", "i3"])).all()
    assert [each.item for each in model.user(7).recent] == ["i1", "i2", "i3"]
    pairs = pd.DataFrame({"user": [7, 7], "item": ["i1", "new"]})
    assert model.predict(pairs).high.tolist() == model.predict(7, pairs["item"]).high.tolist()
    assert names(model.recommend(candidates="i10")) == ["i10"]
    assert names(model.recommend(candidates=np.array(["i1", "i2"]), exclude={"i1"})) == ["i2"]
    assert len(model.learn([], [])) == len(model.predict([], []).rating) == 0


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.recommend(n=0), "at least 1"),
        (lambda model: model.recommend(n=-1, min_rating=3), "at least 1"),
        (lambda model: model.recommend(7.5), "text or a whole number"),
        (lambda model: model.recommend(exclude=[None]), "text or a whole number"),
        (lambda model: model.learn([1, 2], [1, 2, 3]), "differ in length"),
        (lambda model: model.learn([1, 2]), "Expected a frame"),
        (lambda model: model.describe("i1", "x" * 2000), "title is over"),
        (lambda model: model.describe_many(["a"], ["A", "B"]), "as many titles"),
        (lambda model: model.hide(""), "item id is missing"),
        (lambda model: Recommender({"tsk": "both"}), "Did you mean task"),
    ],
)
def test_a_mistake_is_explained(model, call, words):
    with pytest.raises(DriftrecError, match=words):
        call(model)


def test_writes_take_effect_at_once(model):
    first, second = names(model.recommend("u1", 2))
    model.hide(first)
    model.describe_many(pd.Series([first, second]), pd.Series([None, "Two"]), [np.nan, "Short"])
    (best,) = model.recommend("u1", 1).items
    assert (best.item, best.title, best.categories) == (second, "Two", ("Short",))
    assert (model.item(first).hidden, model.item(first).title) == (True, None)
    model.unhide(first)
    assert names(model.recommend("u1", 2)) == [first, second]
    model.erase("u1")
    assert model.recommend("u1").strategy == "trending"


@pytest.mark.parametrize("settings", [{}, QUICK | {"ranking.score_every": 7}])
def test_a_loaded_model_goes_on_as_the_saved_one(frame, tmp_path, settings):
    with Recommender(settings) as model:
        model.learn(frame[:4500])
        model.save(tmp_path)
        with Recommender.load(tmp_path) as loaded:
            assert loaded.learn(frame[4500:]).tolist() == model.learn(frame[4500:]).tolist()
            assert loaded.status() == model.status()
            assert loaded.recommend("u1") == model.recommend("u1")


def test_saving_does_not_hold_back_what_was_just_learned(model, tmp_path):
    last = names(model.recommend(n=999))[-1]
    model.learn(range(3000), last, 5)
    model.save(tmp_path)
    assert names(model.recommend(n=1)) == [last]


def test_a_save_can_be_served_from_redis(model, local_redis):
    location = local_redis().address
    model.save(location)
    with served(open_blobs(location)) as client:
        assert client.wait_until_ready().listed(user="u1") == names(model.recommend("u1"))


def test_saving_again_leaves_no_erased_user_behind(model, tmp_path):
    def is_stored():
        return any(b"somebody@example.org" in path.read_bytes() for path in tmp_path.iterdir())

    model.learn("somebody@example.org", "i1", 5)
    model.save(tmp_path)
    assert is_stored()
    model.erase("somebody@example.org")
    model.save(tmp_path)
    assert not is_stored()


def test_a_trainers_state_can_be_loaded_but_not_replaced(model, tmp_path):
    writer = Writer(open_blobs(tmp_path)).learn(tastes(50))
    with pytest.raises(DriftrecError, match="Another process"):
        model.save(tmp_path)
    writer.blobs.release()
    with pytest.raises(DriftrecError, match="trainer's state"):
        model.save(tmp_path)
    assert Recommender.load(tmp_path).status().events == 50


def test_threads_may_learn_and_ask_at_once(model):
    def visit(number):
        model.learn(f"guest{number}", [f"new{number}-{n}" for n in range(50)], 4)
        return model.recommend(f"guest{number}").strategy

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(visit, range(100))) == {"personal"}
    assert model.status().events == 11_000


def test_a_frame_with_a_visitor_column_merges():
    model = Recommender()
    model.learn({"user": [None, "ann"], "visitor": ["phone", "phone"], "item": ["a", "b"]})
    assert [each.item for each in model.user("ann").recent] == ["a", "b"]


def test_a_merge_gives_a_visitors_items_to_the_account():
    model = Recommender()
    model.learn([7, "ann"], ["mug", "pen"])
    model.merge_users(7, "ann")
    assert {each.item for each in model.user("ann").recent} == {"mug", "pen"}
