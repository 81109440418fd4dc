"""A change to the code that a stored state does not fit is refused, and a harmless one is not."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from pydantic import Field

from driftrec import DriftrecError, Recommender
from driftrec import settings as settings_module
from driftrec.loop import catalogue
from driftrec.models.ranking.settings import RankerSettings
from driftrec.models.rating import scale
from driftrec.models.rating.baseline import Baseline
from driftrec.models.rating.kalman import KalmanLearner
from driftrec.settings import make_settings
from driftrec.state.compatibility import resumed_settings
from driftrec.state.root import StateFollower
from driftrec.store import format as stored_format
from driftrec.store.blobs import open_blobs
from driftrec.store.loading import read_manifest
from driftrec.store.parts import Changes, Value, digest
from driftrec.tables.rows import Rows
from driftrec.tables.stored import Declaration
from infra.services.commands import eventually
from tests.support.servers import Writer, served, tastes


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    location = tmp_path_factory.mktemp("saved")
    chosen = {"seeding.patience": 7, "seeding.least_gain": 0.25, "model.embedding_size": 8}
    with Recommender(chosen) as model:
        model.learn(tastes(500))
        model.save(location)
    return location


def rename_a_field(patch):
    @dataclass
    class Renamed:
        fitted: scale.Fit = scale.Fit()  # noqa: RUF009
        seen: int = 0
        surprised: bool = False

    patch.setattr(scale, "_Progress", Renamed)
    return "loop.rating.scale.progress"


def reorder_a_dtype(patch):
    written, hidden, title, categories = catalogue.ENTRY.descr
    patch.setattr(catalogue, "ENTRY", np.dtype([written, title, hidden, categories]))
    return "loop.catalogue.entries"


def move_a_column(patch):
    users = KalmanLearner.DECLARED["users"]
    swapped = replace(users, columns=users.columns | {"count": 1, "bias": 0})
    patch.setitem(KalmanLearner.DECLARED, "users", swapped)
    return "loop.rating.learner.users"


def add_a_table(patch):
    patch.setattr(Baseline, "extra", Rows(np.float32), raising=False)
    patch.setitem(Baseline.DECLARED, "extra", Declaration("extra", per="user"))
    return "it lacks loop.rating.baseline.extra"


@pytest.mark.parametrize("change", [rename_a_field, reorder_a_dtype, move_a_column, add_a_table])
def test_a_state_of_another_shape_is_refused(saved, monkeypatch, change):
    named = change(monkeypatch)
    with pytest.raises(DriftrecError, match=f"another version of driftrec.*{named}"):
        Recommender.load(saved)


def test_a_state_keeps_its_settings_when_a_default_changes(saved, monkeypatch):
    class Changed(RankerSettings):
        attention_span: float = Field(9.0)

    class Settings(settings_module.Settings):
        ranking: Changed = Changed()

    monkeypatch.setattr(settings_module, "Settings", Settings)
    assert make_settings().ranking.attention_span == 9
    resumed = resumed_settings("here", read_manifest(open_blobs(saved)), make_settings())
    assert (resumed.ranking.attention_span, resumed.model.embedding_size) == (5, 8)


@pytest.mark.parametrize("given", [{"model.embedding_size": 16}, {"preset": "paper"}])
def test_a_given_value_conflicts_even_if_it_is_the_default(saved, given):
    with pytest.raises(DriftrecError, match=r"model.embedding_size is \d+, but was 8"):
        resumed_settings("here", read_manifest(open_blobs(saved)), make_settings(given))


def test_a_save_keeps_all_that_says_how_the_model_learns(saved, tmp_path):
    Recommender.load(saved).save(tmp_path)
    again = read_manifest(open_blobs(tmp_path)).settings
    assert again == read_manifest(open_blobs(saved)).settings
    assert (again["seeding.patience"], again["seeding.least_gain"]) == (7, 0.25)


def write_an_unknown_path(patch):
    parts = Changes.parts
    patch.setattr(Changes, "parts", lambda *given: iter([*parts(*given), Value("loop.new", b"")]))
    return "loop.new"


def write_a_newer_format(patch):
    pack = stored_format.pack
    newer = (stored_format.VERSION + 1).to_bytes(4, "little")
    patch.setattr("driftrec.store.saving.pack", lambda it: b"DRIFTREC" + newer + pack(it)[12:])
    return "Upgrade driftrec"


@pytest.mark.parametrize("change", [write_an_unknown_path, write_a_newer_format])
def test_a_replica_serves_its_last_good_state_and_says_why(tmp_path, monkeypatch, change):
    writer = Writer(open_blobs(tmp_path)).learn(tastes())
    follower = StateFollower(open_blobs(tmp_path))
    follower.poll()
    good = digest(follower.root)
    with served(open_blobs(tmp_path)) as client:
        before = client.wait_until_ready().listed(user="u1")
        reason = change(monkeypatch)
        writer.learn(tastes(50, random_seed=1))
        assert reason in eventually(lambda: client.ask("status")["store_trouble"])
        assert client.listed(user="u1") == before
    with pytest.raises(DriftrecError, match=reason):
        follower.poll()
    assert digest(follower.root) == good
