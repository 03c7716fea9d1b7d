"""Frozen dataclasses that are quick to define.

The standard decorator compiles six methods for each class, which took a seventh of the time that a job needs to start.
This one compiles only `__init__`, and leaves it to mypy to see that no field is assigned.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform, overload

_Class = TypeVar("_Class", bound=type)


@overload
def immutable(cls: _Class, /) -> _Class: ...


@overload
def immutable(*, eq: bool = True, kw_only: bool = False) -> Callable[[_Class], _Class]: ...


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    if cls is None:
        return partial(immutable, eq=eq, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one would be made from its signature
    dataclass(cls, eq=False, repr=False, kw_only=kw_only)
    methods: dict[str, Any] = {"__repr__": _spelled}
    if eq:
        compared = attrgetter("__class__", *(own.name for own in fields(cls) if own.compare))
        methods["__hash__"] = lambda self: hash(compared(self))
        methods["__eq__"] = lambda self, other: (
            compared(self) == compared(other) if type(other) is type(self) else NotImplemented
        )
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _spelled(self: Any) -> str:
    values = ", ".join(f"{own.name}={getattr(self, own.name)!r}" for own in fields(self) if own.repr)
    return f"{type(self).__qualname__}({values})"
