"""What a warp can do that numba's simulator cannot.

Each function's body is what the simulator runs, and its overload is what a GPU runs.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic, overload

from driftrec.compute.jit import Array, formula

WARP_SIZE = 32
_ALL_THREADS = 0xFFFFFFFF
_FOUR_FLOATS = ir.VectorType(ir.FloatType(), 4)
_INDEX = ir.IntType(32)


class SimulatedWarp:
    """What the threads of one warp share in the simulator."""

    def __init__(self, size: int) -> None:
        # Threads that take different paths break the barrier, where a GPU might hang.
        self.barrier = threading.Barrier(size, timeout=120)
        self.offered = np.zeros(size, np.float32)


simulated_warps: list[SimulatedWarp] = []
"""Those of the simulator's current launch."""


def _simulated() -> tuple[SimulatedWarp, int]:
    place = threading.current_thread().threadIdx  # type: ignore[attr-defined]
    return simulated_warps[place.y], place.x


def warp_size() -> int:
    return len(simulated_warps[0].offered)


def meet() -> None:
    """Wait for the warp's other threads, and see what they have written."""
    _simulated()[0].barrier.wait()


def _exchange(value: np.float32, distance: int) -> np.float32:
    warp, lane = _simulated()
    warp.offered[lane] = value
    meet()
    received = warp.offered[lane ^ distance]
    meet()
    return received


def read_four(row: Array, column: int) -> tuple[Any, ...]:
    """With one instruction. `row[column]` must lie at a multiple of 16 bytes."""
    return row[column], row[column + 1], row[column + 2], row[column + 3]


def write_four(row: Array, column: int, values: tuple[Any, ...]) -> None:
    for offset, value in enumerate(values):
        row[column + offset] = value


def prefetch(row: Array, column: int | np.uint32) -> None:
    """Start fetching `row[column]` into the cache."""
    row[column]


@formula
def warp_total(value: np.float32) -> np.float32:
    """The sum over the warp, the same in every thread."""
    for distance in (16, 8, 4, 2, 1):
        if distance < warp_size():
            value += _exchange(value, distance)
    return value


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), _FOUR_FLOATS.as_pointer())


@intrinsic
def _read_four(_: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, values), align=16)
        parts = [builder.extract_element(vector, _INDEX(index)) for index in range(4)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(types.float32, 4)(row, types.intp), generate


@intrinsic
def _write_four(_: Any, row: Any, column: Any, four: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.Constant(_FOUR_FLOATS, None)
        for index in range(4):
            part = builder.extract_value(values[2], index)
            vector = builder.insert_element(vector, part, _INDEX(index))
        builder.store(vector, _address(context, builder, signature, values), align=16)

    return types.void(row, types.intp, types.UniTuple(types.float32, 4)), generate


@intrinsic
def _prefetch(_: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.ptrtoint(_address(context, builder, signature, values), ir.IntType(64))
        shape = ir.FunctionType(ir.VoidType(), [address.type])
        builder.asm(shape, "prefetch.global.L1 [$0];", "l", [address], side_effect=True)

    return types.void(row, types.intp), generate


def _on_hardware(function: Callable[..., Any], compiled: Callable[..., Any]) -> None:
    options = {"forceinline": True}
    overload(function, target="cuda", strict=False, jit_options=options)(lambda *_: compiled)


_on_hardware(warp_size, lambda: WARP_SIZE)
_on_hardware(meet, lambda: cuda.syncwarp(_ALL_THREADS))
_on_hardware(_exchange, lambda value, distance: cuda.shfl_xor_sync(_ALL_THREADS, value, distance))
_on_hardware(read_four, lambda row, column: _read_four(row, column))
_on_hardware(write_four, lambda row, column, values: _write_four(row, column, values))
_on_hardware(prefetch, lambda row, column: _prefetch(row, column))
