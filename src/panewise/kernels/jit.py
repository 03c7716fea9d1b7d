"""How kernels are compiled. They allocate nothing, so Numba's reference counting is left out."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])

# One element of a structured array, which kernels read and write by attribute; and such an array.
Record = Any
Records = Any


def kernel(function: _Function) -> _Function:
    """A loop that Python calls. It is compiled on first use, kept on disk, and runs without the GIL."""
    return cast(
        _Function, njit(cache=True, nogil=True, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function)
    )


def step(function: _Function) -> _Function:
    """A part of kernels. It is compiled and cached within those that call it."""
    return cast(_Function, register_jitable(error_model="numpy", _nrt=False, no_cfunc_wrapper=True)(function))
