"""The simulator accepts code that the compiler rejects, and hides what the compiler makes of it."""

import re
from types import SimpleNamespace

import numba
import pytest
import torch
from numba.cuda.core import config

from driftrec.models.rating.cuda import learner as on_gpu
from driftrec.models.rating.cuda.device import Gpu, Simulator, compiled
from driftrec.models.rating.cuda.shares import span_for
from driftrec.models.rating.cuda.sweep import SIGNATURE, Design
from tests.support.learners import LATE, make_events, new_learner

pytestmark = pytest.mark.skipif(
    bool(config.ENABLE_CUDASIM), reason="NUMBA_ENABLE_CUDASIM replaces the GPU's compiler"
)


def without_a_driver(monkeypatch, folder):
    """Stand in for all that needs hardware: asking for the device, and loading the machine code."""
    device = SimpleNamespace(compute_capability=(9, 0), id=0)
    loaded = []

    def load(cubin, *_):
        loaded.append(cubin)
        module = SimpleNamespace(initialized=True)
        return SimpleNamespace(get_function=lambda _: SimpleNamespace(module=module))

    context = SimpleNamespace(device=device, create_module_image=load)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)
    monkeypatch.setattr("numba.cuda.cudadrv.devices.get_context", lambda: context)
    monkeypatch.setattr(config, "CACHE_DIR", str(folder))
    return loaded


@pytest.mark.parametrize(
    ("kind", "size", "others"),
    [("kalman", 128, [(7, 5), (8, 0), (12, 0)]), ("sgd", 128, []), ("kalman", 1024, [])],
)
def test_what_a_launch_compiles_links_for_each_gpu(kind, size, others, monkeypatch, tmp_path):
    loaded = without_a_driver(monkeypatch, tmp_path)
    learner = new_learner(kind)
    span = span_for(size, Gpu.warp_size)
    design = Design(learner.FORMULAS, learner.PLANES, learner.shared.size, span, Gpu.warps)
    (kernel,) = compiled.__wrapped__(design).overloads.values()
    cubins = loaded + [kernel.library.get_cubin(capability) for capability in others]
    assert len({bytes(cubin.code) for cubin in cubins}) == 1 + len(others)
    assert all(bytes(cubin.code).startswith(b"\x7fELF") for cubin in cubins)

    ptx = kernel.library.get_asm_str()
    assert ".target sm_90" in ptx
    assert "shfl.sync.bfly" in ptx and "ld.global.v4" in ptx
    # An exception would be a second way out, and a thread that took it would miss barriers.
    assert len(re.findall(r"\bret;", ptx)) == 1 and not re.search(r"\b(call|trap|exit)\b", ptx)
    # A formula that slipped into float64 would need one of these.
    assert not re.search(r"\b(div|rcp|sqrt)\.rn\.f64", ptx)
    assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\];", ptx))) <= 48 * 1024
    if size <= 128:
        assert ".local" not in ptx, "a thread's shares no longer stay in registers"


def test_launches_pass_what_the_kernel_is_compiled_for(monkeypatch):
    launches = []

    class Recorder(Simulator):
        def launch(self, design, candidates, *arguments):
            launches.append([a.numpy() if torch.is_tensor(a) else a for a in arguments])

    monkeypatch.setattr(on_gpu, "open_gpu", Recorder)
    learner = new_learner("kalman", "cuda")
    events = make_events(9)
    candidates = [learner.settings.model_copy(update={"embedding_size": k}) for k in (4, 48)]
    learner.try_out(candidates, events, LATE, slice(3, None), 2, SimpleNamespace(is_set=bool))
    learner.learn(events, 0)
    expected = numba.core.sigutils.normalize_signature(SIGNATURE)[0]
    assert [tuple(map(numba.typeof, launch)) for launch in launches] == [expected] * 2
    for users, items, _, priors, *_ in launches:
        assert not any(
            rows.ctypes.data % 16 or rows.shape[-1] % 4 for rows in (users, items, priors)
        )
