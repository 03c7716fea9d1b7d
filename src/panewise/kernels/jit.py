"""How kernels are compiled. They allocate nothing, so Numba's reference counting is left out."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from panewise.kernels.cache import keep_on_disk, note_source
from panewise.kernels.inlining import Compiler, inline_in_kernels

_Function = TypeVar("_Function", bound=Callable[..., Any])

# One element of a structured array, which kernels read and write by attribute; and such an array.
Record = Any
Records = Any

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
AHEAD = 12  # how many rows ahead to prefetch


def kernel(function: _Function) -> _Function:
    """A loop that Python calls. It is compiled on first use, kept on disk, and runs without the GIL."""
    return _compiled(function, nogil=True)


def kernel_with_gil(function: _Function) -> _Function:
    """One that calls the interpreter."""
    return _compiled(function, nogil=False)


def _compiled(function: _Function, *, nogil: bool) -> _Function:
    compiled = njit(nogil=nogil, pipeline_class=Compiler, **_OPTIONS)(function)
    keep_on_disk(compiled)
    return cast(_Function, compiled)


def step(function: _Function) -> _Function:
    """A part of kernels. It is compiled and cached within those that call it."""
    note_source(function.__module__)
    inline_in_kernels(function, _OPTIONS)
    return function


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache, so that the misses of neighbouring rows overlap."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        offset = builder.mul(arguments[1], builder.extract_value(view.strides, 0))
        address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *map(cgutils.int32_t, (0, 3, 1))])  # for reading; keep it near; it is data

    return types.void(array, types.int64), generate
