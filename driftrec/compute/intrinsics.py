"""Ways to reach memory that numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _element(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), pointee.as_pointer())


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array.flat[index]` into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _element(context, builder, signature, values, ir.IntType(8))
        flag = ir.IntType(32)
        shape = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for_reading = flag(0)
        every_level = flag(3)
        data_cache = flag(1)
        builder.call(function, [address, for_reading, every_level, data_cache])

    return types.void(array, types.intp), generate


@intrinsic
def load_word(_: Any, data: Any, index: Any) -> Any:
    """The eight bytes from `data[index]` on, as one little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_element(context, builder, signature, values, ir.IntType(64)), align=1)

    return types.uint64(data, types.intp), generate


@intrinsic
def with_width(_: Any, rows: Any, width: Any) -> Any:
    """`rows`, whose second dimension must be `width`. A constant lets the compiler fold offsets."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(rows)(context, builder, values[0])
        view.shape = builder.insert_value(view.shape, values[1], 1)
        row_bytes = builder.mul(
            values[1], context.get_constant(types.intp, rows.dtype.bitwidth // 8)
        )
        view.strides = builder.insert_value(view.strides, row_bytes, 0)
        return view._getvalue()

    return rows(rows, types.intp), generate
