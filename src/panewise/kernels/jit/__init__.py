"""Kernels and their parts. Numba compiles them, and is imported only when that has to be done.

A kernel allocates nothing. It takes numbers, None, arrays, records and tuples of these, by position, and returns None,
a number or a tuple of numbers.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from panewise.kernels.jit.cache import fetch, note_source
from panewise.kernels.jit.loading import Entry, Kind, kind_of, load

_Function = TypeVar("_Function", bound=Callable[..., Any])

# One element of a structured array, which kernels read and write by attribute; and such an array.
Record = Any
Records = Any

_steps: list[Callable[..., Any]] = []
_intrinsics: list[tuple[Callable[..., Any], object]] = []
_compiling = threading.Lock()


def kernel(function: _Function) -> _Function:
    """A loop that Python calls. It is compiled on first use, kept on disk, and runs without the GIL."""
    return _dispatcher(function, holds_gil=False)


def kernel_with_gil(function: _Function) -> _Function:
    """One that calls the interpreter."""
    return _dispatcher(function, holds_gil=True)


def step(function: _Function) -> _Function:
    """A part of kernels. It is compiled and cached within those that call it."""
    note_source(function.__module__)
    _steps.append(function)
    return function


def intrinsic(*, returns: object) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A part that is written in LLVM's instructions, and returns None, an `int`, a `float` or a tuple of such.

    It is given a builder before the caller's arguments. Of those, an integer or a boolean comes as a 64-bit word, a
    tuple as a list of words, and an array as a struct with `data` and `strides`.
    """

    def note(function: Callable[..., Any]) -> Callable[..., Any]:
        _intrinsics.append((function, returns))
        return function

    return note


def _dispatcher(function: _Function, *, holds_gil: bool) -> _Function:
    note_source(function.__module__)
    entries: tuple[Entry, ...] = ()  # one for each mix of argument types met so far
    adding = threading.Lock()

    def compile_for(kind: Kind) -> bytes:
        with _compiling:
            from panewise.kernels.jit import compiler

            compiler.declare(_steps, _intrinsics)
            return compiler.compile_kernel(function, kind, holds_gil=holds_gil)

    @functools.wraps(function)
    def call(*arguments: object) -> Any:
        nonlocal entries
        tried = entries
        for entry in tried:
            result = entry(arguments)
            if result is not NotImplemented:
                return result
        with adding:
            if entries is tried:  # or else another thread has added one meanwhile
                machine_code = fetch(function, kind_of(arguments), compile_for)
                entries = (*tried, load(f"{function.__module__}.{function.__name__}", machine_code, arguments))
        return call(*arguments)

    return cast(_Function, call)
