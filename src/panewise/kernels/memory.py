"""Memory and functions of C, by their addresses."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from panewise.kernels.jit import intrinsic

AHEAD = 12  # how many rows ahead to prefetch
WORD, INT, VOID = ir.IntType(64), ir.IntType(32), ir.VoidType()
_POINTER = ir.IntType(8).as_pointer()


def _call_named(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.module.globals.get(name) or ir.Function(builder.module, kind, name), arguments)


@intrinsic(returns=None)
def prefetch(builder: Any, array: Any, index: Any) -> None:
    """Start loading `array[index]` into the cache, so that the misses of neighbouring rows overlap."""
    offset = builder.mul(index, builder.extract_value(array.strides, 0))
    address = builder.gep(builder.bitcast(array.data, _POINTER), [offset])
    _call_named(builder, "llvm.prefetch.p0", VOID, [address, *map(INT, (0, 3, 1))])  # to read; keep it near; it is data


@intrinsic(returns=int)
def word_at(builder: Any, address: Any) -> Any:
    return builder.load(builder.inttoptr(address, WORD.as_pointer()))


@intrinsic(returns=None)
def copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    addresses = [builder.inttoptr(address, _POINTER) for address in (target, source)]
    memcpy = builder.module.declare_intrinsic("llvm.memcpy", [_POINTER, _POINTER, WORD])
    builder.call(memcpy, [*addresses, size, ir.IntType(1)(0)])


@intrinsic(returns=int)
def call(builder: Any, function: Any, given: Any) -> Any:
    """Call a function with a tuple of integers and addresses. Those of C's that are narrower than a word must be
    among the first eight, and a result must be an address or a word.
    """
    return builder.call(builder.inttoptr(function, ir.FunctionType(WORD, [WORD] * len(given)).as_pointer()), given)


@intrinsic(returns=float)
def ldexp(builder: Any, number: Any, exponent: Any) -> Any:
    """`math.ldexp` would call a library of Numba's."""
    return _call_named(builder, "ldexp", ir.DoubleType(), [number, builder.trunc(exponent, INT)])


def external(name: str, result: Any = WORD) -> Callable[..., Any]:
    """A function of the process that takes words. `result` is `WORD`, `INT` or `VOID`."""

    @intrinsic(returns=None if result == VOID else int)
    def call_it(builder: Any, *given: Any) -> Any:
        returned = _call_named(builder, name, result, list(given))
        return None if result == VOID else builder.sext(returned, WORD)

    return call_it
