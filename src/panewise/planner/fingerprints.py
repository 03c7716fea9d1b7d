"""Telling whether a user's code has changed. Names, comments, layout and the data that it reads do not count."""

import dis
import hashlib
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_CONSTANTS = (str, bytes, int, float, type(None), tuple)
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def fingerprint(code: object) -> str:
    """A digest of a function or an object's class, and of the user's functions that it calls.

    It is made from bytecode, so it can be compared only under one version of Python.
    """
    return hashlib.sha256(repr(list(_parts(code, set()))).encode()).hexdigest()[:12]


def variant(code: object) -> str:
    """What tells `above(5)` from `above(6)`: a digest of the constants that it holds, and its id if it holds more."""
    owner = getattr(code, "__self__", code)
    held = _enclosed(owner) if isinstance(owner, FunctionType) else list(getattr(owner, "__dict__", {}).values())
    constants = _constants(held)
    digest = hashlib.sha256(repr(constants).encode()).hexdigest()[:8]
    return f"{digest} {id(owner) if len(constants) < len(held) else 0}"


def _enclosed(function: FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is yet to be assigned
            values.append(cell.cell_contents)
    return values


def _parts(thing: Any, seen: set[int]) -> Iterator[object]:
    if not isinstance(thing, FunctionType | type):
        thing = getattr(thing, "__wrapped__", thing)  # of a Numba function, or a cached one
    if id(thing) in seen:
        return
    seen.add(id(thing))
    if isinstance(thing, partial):
        yield from _parts(thing.func, seen)
        yield _constants([*thing.args, *thing.keywords.values()])
    elif isinstance(thing, MethodType | staticmethod | classmethod):
        yield from _parts(thing.__func__, seen)
    elif isinstance(thing, FunctionType):
        yield from _function_parts(thing, seen)
    else:
        for kind in (thing if isinstance(thing, type) else type(thing)).__mro__:
            for name, member in sorted(vars(kind).items()):
                if isinstance(own := getattr(member, "__func__", member), FunctionType) and _is_users(own):
                    yield name
                    yield from _parts(own, seen)


def _function_parts(function: FunctionType, seen: set[int]) -> Iterator[object]:
    if not _is_users(function):
        yield function.__qualname__
        if wrapped := getattr(function, "__wrapped__", None):
            yield from _parts(wrapped, seen)
        return
    yield _constants([*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()])
    for inner in filter(_is_users_function, _enclosed(function)):  # such as the one that a decorator has wrapped
        yield from _parts(inner, seen)
    named = None
    for step, argument in _instructions(function.__code__):
        if step == "LOAD_GLOBAL":
            named = function.__globals__.get(argument)
        else:
            is_member = isinstance(named, ModuleType) and step in ("LOAD_ATTR", "LOAD_METHOD")
            named = vars(named).get(argument) if is_member else None
        if _is_users_function(named):
            yield from _parts(named, seen)
        else:
            yield step, argument


def _is_users_function(thing: object) -> bool:
    own = inspect.getattr_static(thing, "__wrapped__", thing)
    return isinstance(own, FunctionType) and _is_users(own)


def _instructions(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opcode in dis.hasconst:
            yield step.opname, repr(sorted(map(repr, step.argval)) if type(step.argval) is frozenset else step.argval)
        elif step.opname != "NOP":
            yield step.opname, step.argval if step.opcode in dis.hasname else step.arg


def _constants(values: list[Any]) -> list[str]:
    return [repr(value) for value in values if isinstance(value, _CONSTANTS) and " at 0x" not in repr(value)]


def _is_users(function: FunctionType) -> bool:
    ours = (function.__module__ or "").startswith("panewise.")
    return not (ours or function.__code__.co_filename.startswith((*_LIBRARIES, "<frozen")))
