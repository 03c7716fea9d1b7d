"""Making a kernel's machine code callable. This needs LLVM's linker alone, and not Numba."""

import ctypes
import pickle
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding as llvm

ENTRY = "entry"

# Runs a kernel on a tuple of arguments, or returns NotImplemented if it was loaded for other types.
Entry = Callable[[tuple[object, ...]], Any]


class Array(NamedTuple):
    dtype: np.dtype[Any]
    dimensions: int
    contiguous: bool
    writable: bool


class Group(NamedTuple):
    holder: type[tuple[Any, ...]]  # `tuple`, or a named one
    fields: tuple[str, ...]
    parts: tuple["Kind", ...]


# What machine code depends on in an argument. A dtype stands for a record.
Kind = Array | Group | np.dtype[Any] | type[bool] | type[int] | type[float] | None


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_METH_O = 8  # a built-in function that takes its own constant and one argument
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def kind_of(value: object) -> Kind:
    if isinstance(value, np.ndarray):
        return Array(value.dtype, value.ndim, value.flags.c_contiguous, value.flags.writeable)
    if isinstance(value, tuple):
        return Group(type(value), getattr(value, "_fields", ()), tuple(map(kind_of, value)))
    if isinstance(value, np.void):
        return value.dtype
    if isinstance(value, bool | np.bool_):
        return bool
    if isinstance(value, int | np.integer):
        return int
    if isinstance(value, float | np.floating):
        return float
    if value is None:
        return None
    raise TypeError(f"A kernel cannot take a {type(value).__name__}.")


def _types_in(value: object) -> Iterator[object]:
    """What an entry compares its arguments with, in the order in which it does so."""
    yield type(value)
    if isinstance(value, np.ndarray | np.void):
        yield value.dtype
    elif isinstance(value, tuple):
        for part in value:
            yield from _types_in(part)


def _raise(pickled: bytes) -> None:
    error, arguments, _ = pickle.loads(pickled)
    raise error(*arguments)


def load(name: str, machine_code: bytes, arguments: tuple[object, ...]) -> Entry:
    """The entry for arguments of just these types. The code must have been compiled for their kind."""
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, machine)
    engine.remove_module(empty)  # to compile even that takes a millisecond
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    definition = _MethodDef(name.encode(), engine.get_function_address(ENTRY), _METH_O)
    entry: Entry = _new_function(definition, (_raise, *_types_in(arguments)), None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((engine, definition)))  # other threads may run it during the exit
    return entry
