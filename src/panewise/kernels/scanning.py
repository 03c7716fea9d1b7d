"""Looking at many bytes at once. LLVM turns these into the vector instructions of whichever machine runs them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types

intrinsic: Callable[[Any], Callable[..., int]] = extending.intrinsic

BLOCK = 64
SHORT = 16
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [index]), ir.VectorType(_BYTE, count).as_pointer())


@intrinsic
def matches(typing: Any, data: Any, at: Any, wanted: Any) -> Any:
    """Bit i says whether `data[at + i]` is the wanted byte. `BLOCK` bytes must be there to read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_address(context, builder, data, arguments[0], arguments[1], BLOCK), align=1)
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), BLOCK), None)
        one = builder.insert_element(ir.Constant(block.type, None), builder.trunc(arguments[2], _BYTE), _WORD(0))
        return builder.bitcast(builder.icmp_unsigned("==", block, builder.shuffle_vector(one, one, lanes)), _WORD)

    return types.int64(data, types.int64, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The index of the lowest bit that is set. There must be one."""
    return types.int64(types.int64), lambda context, builder, signature, given: builder.cttz(given[0], ir.IntType(1)(1))


@intrinsic
def copy_short(typing: Any, data: Any, at: Any, into: Any, put: Any) -> Any:
    """Copy `SHORT` bytes, which must be there to read and to write."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = builder.load(_address(context, builder, data, arguments[0], arguments[1], SHORT), align=1)
        builder.store(block, _address(context, builder, into, arguments[2], arguments[3], SHORT), align=1)

    return types.void(data, types.int64, into, types.int64), generate
