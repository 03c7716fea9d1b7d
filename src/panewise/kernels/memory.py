"""Memory and functions of C, by their addresses."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from panewise.kernels.scanning import intrinsic

_WORD = ir.IntType(64)


@intrinsic
def word_at(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], _WORD.as_pointer()))

    return types.int64(types.int64), generate


@intrinsic
def copy(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(*[types.int64] * 3), generate


@intrinsic
def call(typing: Any, function: Any, given: Any) -> Any:
    """Call a function with a tuple of integers and addresses. Those of C's that are narrower than a word must be
    among the first eight, and a result must be an address or a word.
    """
    words = types.UniTuple(types.int64, len(given))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_WORD] * len(words))
        return builder.call(
            builder.inttoptr(arguments[0], kind.as_pointer()), cgutils.unpack_tuple(builder, arguments[1])
        )

    return types.int64(types.int64, words), generate
