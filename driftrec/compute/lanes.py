"""Sixteen floats that a CPU kernel treats as one number.

A formula written with `load`, `store`, `total` and arithmetic runs on sixteen factors at a time
when its `lanes` argument is `all_lanes()`, and on one at a time when that is a plain zero, as in a
GPU thread. numba's own vectoriser gains little on loops as short as an embedding.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from driftrec.compute.jit import Array, inline_as

LANES = 16
type Lanes = Any

_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def padded(size: int) -> int:
    """The least whole number of lanes that holds `size` floats."""
    return -(-size // LANES) * LANES


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _lanes:
        return value
    number = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(ir.Constant(_VECTOR, None), number, _INDEX(0))
    return _shuffle(builder, first, [0] * LANES)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _for_lanes(function: Callable[..., Any], wide: Any, plain: bool = True) -> None:
    """Compile calls to `function` as `wide` if an argument is lanes, and otherwise as written."""

    def choose(*argument_types: Any) -> Any:
        if _lanes not in argument_types:
            return function if plain else None
        calls = [lambda a: wide(a), lambda a, b: wide(a, b), lambda a, b, c: wide(a, b, c)]
        return calls[len(argument_types) - 1]

    inline_as(function, choose)


def _lanewise(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(values, signature.args, strict=True)
            return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

        return _lanes(left, right), generate

    return operation


def _fused(instruction: str) -> Any:
    return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))


@intrinsic
def all_lanes(_: Any) -> Any:
    """Sixteen zeros."""
    return _lanes(), lambda *_: ir.Constant(_VECTOR, None)


def count(lanes: Lanes) -> int:
    """How many floats one `load` reads."""
    return 1


def load(lanes: Lanes, row: Array, column: int) -> Lanes:
    return row[column]


def store(row: Array, column: int, value: Lanes) -> None:
    row[column] = value


def total(value: Lanes) -> Any:
    """The sum over the lanes."""
    return value


def root(value: Lanes) -> Lanes:
    return np.float32(math.sqrt(value))


def if_positive(condition: Lanes, value: Lanes) -> Lanes:
    """`value` in the lanes where `condition` is above zero, and zero in the others."""
    return value if condition > 0 else np.float32(0)


@intrinsic
def _count(_: Any, lanes: Any) -> Any:
    return types.intp(lanes), lambda context, *_: context.get_constant(types.intp, LANES)


@intrinsic
def _load(_: Any, lanes: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, row, values[1], values[2]), align=4)

    return _lanes(lanes, row, types.intp), generate


@intrinsic
def load_bytes(_: Any, data: Any, index: Any) -> Any:
    """Sixteen signed bytes from `data.flat[index]` on, as lanes. For the CPU only."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = ir.VectorType(ir.IntType(8), LANES).as_pointer()
        address = builder.bitcast(_address(context, builder, data, *values), pointer)
        return builder.sitofp(builder.load(address, align=1), _VECTOR)

    return _lanes(data, types.intp), generate


@intrinsic
def _store(_: Any, row: Any, column: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, row, values[0], values[1]), align=4)

    return types.void(row, types.intp, value), generate


@intrinsic
def _total(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = values[0]
        while (half := vector.type.count // 2) > 0:
            low, high = list(range(half)), list(range(half, 2 * half))
            vector = builder.fadd(_shuffle(builder, vector, low), _shuffle(builder, vector, high))
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(value), generate


@intrinsic
def _root(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR])
        name = f"llvm.sqrt.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), values)

    return _lanes(value), generate


def _select_positive(builder: Any, condition: Any, value: Any) -> Any:
    zeros = ir.Constant(_VECTOR, None)
    return builder.select(builder.fcmp_ordered(">", condition, zeros), value, zeros)


_for_lanes(count, _count)
_for_lanes(load, _load)
_for_lanes(store, _store)
_for_lanes(total, _total)
_for_lanes(root, _root)
_for_lanes(if_positive, _lanewise(_select_positive))
_for_lanes(operator.add, _fused("fadd"), plain=False)
_for_lanes(operator.iadd, _fused("fadd"), plain=False)
_for_lanes(operator.sub, _fused("fsub"), plain=False)
_for_lanes(operator.mul, _fused("fmul"), plain=False)
_for_lanes(operator.truediv, _fused("fdiv"), plain=False)
