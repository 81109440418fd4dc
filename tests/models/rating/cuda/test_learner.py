"""What a GPU adds to the suite in tests/learners: width, threads, mirrors and its own failures."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch

from driftrec.errors import DriftrecError
from driftrec.models.rating.cuda.device import Gpu, Simulator
from driftrec.models.rating.cuda.mirror import MirroredRows
from driftrec.models.rating.cuda.scorer import CandidateScorer
from driftrec.tables.rows import Rows
from tests.support.learners import (
    GPU,
    LATE,
    SETTINGS,
    assert_same_tables,
    changed,
    make_events,
    new_learner,
    tables,
    trained_learner,
    use_device,
)

OPENED = Simulator if GPU == "simulator" else Gpu
needs_hardware = pytest.mark.skipif(GPU == "simulator", reason="needs a GPU")


def losses(learner, candidates, events):
    return np.array(learner.try_out(candidates, events, LATE, slice(None), 2, threading.Event()))


def spy_on(monkeypatch, owner, name):
    calls = []
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or original(*given))
    return calls


def test_whole_warps_share_a_wide_row(monkeypatch):
    use_device(GPU, monkeypatch, warp_size=32, warps=2)
    learners = [new_learner("kalman", device, embedding_size=100) for device in ("cpu", "cuda")]
    expected, found = (learner.learn(make_events(3), LATE + 26) for learner in learners)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert_same_tables(*map(tables, learners), 1e-5)


def test_sixteen_warps_share_a_wave(monkeypatch):
    use_device(GPU, monkeypatch, warp_size=1, warps=16)
    learners = [new_learner("kalman", device, 500, 500) for device in ("cpu", "cuda")]
    expected, found = (learner.learn(make_events(60, 500, 500), LATE) for learner in learners)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_step_is_one_launch_unless_memory_is_short(gpu, monkeypatch):
    learner = trained_learner("kalman", "cuda")
    events = make_events(gpu.afford(2000, 8))
    candidates = [changed(learner.settings, embedding_size=size) for size in (16, 32, 7)]
    launches = spy_on(monkeypatch, OPENED, "launch")
    together = losses(learner, candidates, events)
    assert len(launches) == 1
    monkeypatch.setattr(OPENED, "spare_bytes", lambda _: 0)
    np.testing.assert_array_equal(losses(learner, candidates, events), together)
    assert len(launches) == 4


def test_a_window_stays_on_the_gpu_until_it_changes(gpu, monkeypatch):
    learner = trained_learner("sgd", "cuda")
    reference = trained_learner("sgd")
    events = make_events(8)
    candidates = [learner.settings]
    uploads = spy_on(monkeypatch, CandidateScorer, "__init__")

    def check(expected_uploads):
        expected = losses(reference, candidates, events)
        np.testing.assert_allclose(losses(learner, candidates, events), expected, rtol=1e-4)
        assert len(uploads) == expected_uploads

    check(1)
    check(1)
    events["target"] += 1
    check(2)
    for each in (learner, reference):
        each.users.put(events["user"][:1], 0)
    check(3)


def test_rows_stay_on_the_gpu_until_they_are_read(gpu, monkeypatch):
    learner = new_learner("sgd", "cuda", 5000, 5000)
    events = make_events(4)
    learner.learn(events, LATE)
    uploads = spy_on(monkeypatch, OPENED, "upload")
    downloads = spy_on(monkeypatch, torch.Tensor, "cpu")
    learner.users.grow(4000)
    learner.learn(events, LATE + 4)
    assert sum(values.nbytes for _, values in uploads) < 10_000
    assert [tensor.shape for (tensor,) in downloads] == [(4,)]
    assert learner.users.used[:, 0].sum() == 8
    assert len(downloads[1][0]) == len(set(events["user"]))
    with pytest.raises(ValueError, match="read-only"):
        learner.users.values[0] = 1


def test_tuning_on_another_thread_does_not_disturb_learning(gpu):
    events = make_events(gpu.afford(20_000, 8))
    learners = [trained_learner("kalman", "cuda") for _ in range(3)]
    busy, alone, window = learners
    candidates = [changed(busy.settings, process_noise=n / 1e4) for n in range(gpu.afford(64, 2))]
    with ThreadPoolExecutor(1) as pool:
        scored = pool.submit(losses, window, candidates, events)
        for learner in (busy, alone):
            for start in range(0, len(events), step := len(events) // gpu.afford(50, 2)):
                learner.learn(events[start : start + step], LATE + start)
    assert_same_tables(tables(busy), tables(alone))
    np.testing.assert_array_equal(scored.result(), losses(window, candidates, events))


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError("CUDA out of memory."), RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")],
)
@pytest.mark.parametrize("allocator", ["zeros", "empty"])
def test_running_out_of_memory_is_said_plainly_and_changes_nothing(gpu, error, allocator):
    learner = new_learner("sgd", "cuda")
    reference = new_learner("sgd")
    events = make_events(8)
    for each in (learner, reference):
        each.learn(events[:4], LATE)
        each.users.grow(1000)

    def fail(*_, **__):
        raise error

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, allocator, fail)
        with pytest.raises(DriftrecError, match="GPU is out of memory"):
            learner.learn(events[4:], LATE + 4)
    for each in (learner, reference):
        each.learn(events[4:], LATE + 4)
    assert_same_tables(tables(learner), tables(reference), 1e-5)


def test_without_a_gpu_there_is_no_silent_fallback(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(DriftrecError, match=r"no usable GPU.*--device cpu"):
        Gpu()


def test_a_gpu_that_refuses_work_is_reported_in_one_line(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: device is busy or unavailable\nA page of advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("numba.cuda.is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", refuse)
    with pytest.raises(DriftrecError, match=r"no usable GPU: .*unavailable\. Use --device cpu"):
        Gpu()


@needs_hardware
@pytest.mark.parametrize("kind", SETTINGS)
def test_a_full_gpu_agrees_with_the_cpu_and_with_itself(kind):
    events = make_events(60_000, 3000, 1000)
    cpu, gpu = (new_learner(kind, device, 3000, 1000) for device in ("cpu", "cuda"))
    sizes = [4, 16, 48, 128] * 40
    candidates = [changed(cpu.settings, embedding_size=size) for size in sizes]
    found = losses(gpu, candidates, events)
    np.testing.assert_array_equal(found, np.tile(found[:4], (40, 1)))
    np.testing.assert_allclose(found[:4], losses(cpu, candidates[:4], events), rtol=2e-3)


def test_a_reader_that_is_catching_up_cannot_undo_a_write(gpu, monkeypatch):
    device = new_learner("kalman", "cuda")._gpu
    rows = MirroredRows(Rows.of(np.ones((2, 4), np.float32)), device)
    rows.on_gpu()
    rows.written(slice(2))
    upload = device.upload
    writes = []

    def write_meanwhile(index):
        writes.append(pool.submit(rows.put, 0, 0))
        wait(writes, timeout=0.2)  # it must not get through
        return upload(index)

    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(device, "upload", write_meanwhile)
        assert rows.values.shape == (2, 4)
    assert len(writes) == 1
    assert rows.values[:, 0].tolist() == rows.on_gpu()[:, 0].tolist() == [0, 1]
