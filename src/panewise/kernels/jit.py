"""How kernels are compiled. They allocate nothing, so Numba's reference counting is left out."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

# One element of a structured array, which kernels read and write by attribute; and such an array.
Record = Any
Records = Any

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
AHEAD = 12  # how many rows ahead to prefetch


class _Announcer(event.Listener):  # type: ignore[misc]
    """Explains the pause, the one time that kernels are not found in the cache."""

    has_spoken = False
    sequel = "later runs will start at once"

    def on_start(self, compiling: Any) -> None:
        if not self.has_spoken and compiling.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.has_spoken = True
            print(f"panewise: compiling for this machine; {self.sequel}", file=sys.stderr, flush=True)

    def on_end(self, compiling: Any) -> None:
        pass


_ANNOUNCER = _Announcer()
event.register("numba:compile", _ANNOUNCER)


def kernel(function: _Function) -> _Function:
    """A loop that Python calls. It is compiled on first use, kept on disk, and runs without the GIL."""
    compiled = njit(nogil=True, **_OPTIONS)(function)
    try:
        compiled.enable_caching()
    except RuntimeError:  # neither the package's folder nor the user's home can be written to
        _ANNOUNCER.sequel = "set NUMBA_CACHE_DIR to a folder that can be written to, and this is done only once"
    return cast(_Function, compiled)


def step(function: _Function) -> _Function:
    """A part of kernels. It is compiled and cached within those that call it."""
    return cast(_Function, register_jitable(forceinline=True, **_OPTIONS)(function))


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
