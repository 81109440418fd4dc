"""The GPU under the loop: checkpoints and tuning."""

from contextlib import closing

import numpy as np
import pytest

from driftrec.events.batch import make_batch
from tests.support.learners import make_ratings

pytest.importorskip("river")
state = pytest.importorskip("driftrec.store.parts")
Loop = pytest.importorskip("driftrec.loop.prequential").Loop
make_settings = pytest.importorskip("driftrec.settings").make_settings


def stream(count):
    users, items, ratings = make_ratings(count)
    return make_batch(users.astype(str), items.astype(str), ratings)


def new_loop(device, settings):
    return closing(Loop(make_settings({"task": "rating", "device": device}, settings)))


@pytest.mark.parametrize(("saving", "loading"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_base_and_a_delta_move_between_devices(gpu, saving, loading):
    batch = stream(gpu.afford(6000, 45))
    untuned = {"tuner.enabled": False}
    third = len(batch) // 3
    with new_loop(saving, untuned) as old, new_loop(loading, untuned) as new:
        changes = state.Changes(old)
        for start in (0, third):
            old.process(batch[start : start + third])
            state.Update(new, list(changes.parts(everything=start == 0))).apply()
            changes.saved()
        state.announce_restored(new)
        assert state.digest(new.rating.learner) == state.digest(old.rating.learner)
        expected, found = (loop.process(batch[2 * third :]).predictions for loop in (old, new))
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_tuner_repairs_a_bad_start_as_it_does_on_the_cpu(gpu):
    window = gpu.afford(4096, 64)
    settings = {
        "model": {"kind": "sgd", "learning_rate": 0.001},
        "tuner": {"first_window": window, "simplexes": 1, "steps_per_window": 1},
        "tuner.fixed": gpu.afford([], ["embedding_size"]),
        "tuner.schedule": "paper",
    }
    batch = stream(window + 16)
    with new_loop("cpu", settings) as cpu, new_loop("cuda", settings) as cuda:
        expected, found = (loop.process(batch).predictions for loop in (cpu, cuda))
        assert cuda.hyperparameters == cpu.hyperparameters
        assert cuda.hyperparameters["learning_rate"] > 0.001
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_gpu_searches_wider_unless_told_otherwise():
    usual = make_settings().tuner
    wide = usual.for_gpu()
    assert wide.simplexes > 1
    assert wide.budget / wide.simplexes == usual.budget
    assert wide.allowance / wide.simplexes == usual.allowance
    chosen = make_settings({"tuner.simplexes": 3, "tuner.budget": 1}).tuner.for_gpu()
    assert (chosen.simplexes, chosen.budget, chosen.allowance) == (3, 1, 3 * usual.allowance)
    paper = make_settings({"preset": "paper"}).tuner
    assert paper.for_gpu() == paper
