"""The GPU, or numba's simulator of one: its memory, its streams and its launches."""

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numba import cuda
from numba.cuda.core import config

from driftrec.compute.jit import Array, source_hash
from driftrec.errors import DriftrecError
from driftrec.models.rating.cuda import warp
from driftrec.models.rating.cuda.sweep import SIGNATURE, Design, make_sweep

# numba-cuda 0.30 reads this alias whenever it first compiles, and numpy 2.5 has dropped it.
vars(np).setdefault("row_stack", np.vstack)

Purpose = Literal["learning", "tuning"]


class Gpu:
    """The first CUDA device. Tensors may be touched only while `working`."""

    device = torch.device("cuda", 0)
    warp_size = warp.WARP_SIZE
    warps = 16
    """As many as fit in a multiprocessor with 128 registers a thread."""

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise _unusable(f"torch {torch.__version__} finds no CUDA device")
        if not cuda.is_available():
            raise _unusable("numba-cuda cannot load the CUDA driver or its compiler, NVVM")
        try:
            with _plain_errors():
                torch.ones(1, device=self.device).item()  # fails on a GPU that is busy or too old
                # A long tuning launch must not hold up the stream of events.
                self._streams = {
                    "learning": torch.cuda.Stream(self.device, priority=-1),
                    "tuning": torch.cuda.Stream(self.device),
                }
        except RuntimeError as error:
            raise _unusable(str(error).partition("\n")[0]) from error

    @contextmanager
    def working(self, purpose: Purpose) -> Iterator[None]:
        """Queue this thread's copies and launches in one stream. A tensor stays in one purpose."""
        with _plain_errors(), torch.cuda.stream(self._streams[purpose]):
            yield

    def upload(self, values: Array) -> torch.Tensor:
        return torch.from_numpy(np.require(values, requirements=("C", "W"))).to(
            self.device, copy=True
        )

    def spare_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    def launch(self, design: Design, candidates: int, *arguments: torch.Tensor | int) -> None:
        stream = cuda.external_stream(torch.cuda.current_stream(self.device).cuda_stream)
        views = [cuda.as_cuda_array(a) if isinstance(a, torch.Tensor) else a for a in arguments]
        compiled(design)[candidates, (self.warp_size, design.warps), stream](*views)


def _shared_array(block: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    """The simulator's own version can give two threads of a block an array each."""
    return block._allocations.setdefault(shape, np.empty(shape, dtype))


class Simulator(Gpu):
    """A stand-in for the GPU that runs the same kernel on Python's threads.

    It does a few hundred events a second.
    """

    device = torch.device("cpu")
    _one_launch = threading.Lock()

    def __init__(self, warp_size: int = 2, warps: int = 2) -> None:
        self.warp_size = warp_size
        self.warps = warps

    @contextmanager
    def working(self, purpose: Purpose) -> Iterator[None]:
        with _plain_errors():
            yield

    def spare_bytes(self) -> int:
        return 2**30

    def launch(self, design: Design, candidates: int, *arguments: torch.Tensor | int) -> None:
        from numba.cuda.simulator.api import jit
        from numba.cuda.simulator.kernelapi import FakeCUDAShared

        FakeCUDAShared.array = _shared_array
        views = [a.numpy() if isinstance(a, torch.Tensor) else a for a in arguments]
        with self._one_launch, warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", "overflow encountered", module="driftrec.compute.draws"
            )
            warp.simulated_warps[:] = (
                warp.SimulatedWarp(self.warp_size) for _ in range(design.warps)
            )
            interval = sys.getswitchinterval()
            sys.setswitchinterval(1e-5)  # the simulator polls its threads while holding the GIL
            try:
                jit(make_sweep(design))[candidates, (self.warp_size, design.warps)](*views)
            finally:
                sys.setswitchinterval(interval)


@cache
def open_gpu() -> Gpu:
    # One block a candidate is what we mean to launch, however few there are.
    config.CUDA_LOW_OCCUPANCY_WARNINGS = 0
    return Simulator() if config.ENABLE_CUDASIM else Gpu()


@cache
def compiled(design: Design) -> Any:
    source = make_sweep(design)
    # As for the CPU's kernels, the name tells numba's cache that a formula has changed.
    formulas = Path(design.formulas.observe.__code__.co_filename)
    source.__qualname__ += f"_{source_hash(Path(__file__), formulas)}"
    threads = warp.WARP_SIZE * design.warps
    return cuda.jit(SIGNATURE, cache=True, launch_bounds=threads)(source)


def _unusable(reason: str) -> DriftrecError:
    return DriftrecError(f"There is no usable GPU: {reason}. Use --device cpu.")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # torch's allocator, the CUDA runtime and the driver each have an exception of their own.
        if "out of memory" not in str(error).lower().replace("_", " "):
            raise
        raise DriftrecError(
            "The GPU is out of memory. Free some, or use --device cpu. "
            "A run with --state goes on from its last checkpoint."
        ) from error
