"""Short cuts between columns and many of Python's objects."""

import ctypes
import datetime as datetimes
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import cache
from operator import is_
from types import NoneType
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, binary_column, bytes_of, column_of, frozen
from panewise.columns.types import TEXT
from panewise.columns.zones import EPOCH, WALL_EPOCH

MANY_OBJECTS = 512  # fewer are not worth loading a kernel for
_TYPES = (str, float, int, NoneType, bool, dict, datetime, Decimal, date, time, timedelta, bytes, complex)
IMMUTABLE = frozenset(_TYPES) - {dict}
_KNOWN = frozen(np.array(list(map(id, _TYPES))))  # in the kernels' order
_EPOCHS = id(WALL_EPOCH), id(EPOCH)
_GUESSED_BYTES, _FEW_DICTS = 32, 128
_DAY_US = 86_400_000_000
_Value = TypeVar("_Value")
_untrack = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyObject_GC_UnTrack", ctypes.pythonapi))


def _are_many(rows: Sequence[Any]) -> bool:
    return type(rows) is list and len(rows) >= MANY_OBJECTS


def untracked(values: list[_Value]) -> list[_Value]:
    """The list, hidden from the garbage collector, which would visit each item four times. It must be in no cycle."""
    if _are_many(values):
        _untrack(values)
    return values


def take_dicts(items: Iterator[Any], taken: list[Any], most: Ints) -> list[Any]:
    """Add dicts to `taken` until it is `most[0]` long, each as it is when it comes. Another thread may change both.

    If any other item comes, it stops, and returns that in a list.
    """
    from panewise.kernels import interpreter

    other: list[Any] = []
    interpreter.take(id(items), id(taken), most, id(other), _KNOWN)
    return other


def spread(function: Callable[[Any], Any], rows: Iterator[Any], columns: dict[str, list[Any]]) -> list[Any]:
    """Add to `columns` the values that a function gives for each row, as dicts with just those keys.

    At any other result, or one with a value that could change, it stops, and returns the row and that result.
    """
    from panewise.kernels import interpreter

    other: list[Any] = []
    keys, lists = (np.array(list(map(id, objects))) for objects in (columns, columns.values()))
    interpreter.spread(id(rows), id(function), keys, lists, id(other), _KNOWN, np.empty_like(keys))
    return other


def are_dicts(rows: Sequence[Any]) -> bool:
    if not _are_many(rows):
        return set(map(type, rows)) <= {dict}
    from panewise.kernels import interpreter

    return interpreter.are_dicts(id(rows), _KNOWN)


def are_same(values: list[Any], others: list[Any]) -> bool:
    """Whether the lists hold the very same objects."""
    if len(values) != len(others) or not _are_many(values):
        return len(values) == len(others) and all(map(is_, values, others))
    from panewise.kernels import interpreter

    return interpreter.are_same(id(values), id(others))


def plain_column(rows: Sequence[Any], *key: Any) -> pa.Array | None:
    """Many values, or those of many dicts under a key, if one type loses nothing of them."""
    if not _are_many(rows):
        return None
    from panewise.kernels import interpreter

    kinds, words, size = np.empty(len(rows), np.uint8), np.zeros(len(rows) + 1, np.int64), _GUESSED_BYTES * len(rows)
    while True:  # a second round only if the guess at the size was too low
        text = np.empty(size, np.uint8)
        seen, size = interpreter.read(id(rows), id(key[0]) if key else 0, _KNOWN, _EPOCHS, kinds, words, text)
        if size <= len(text):
            break
    filled, values = seen & ~(1 << interpreter.NULL), words[1:]
    valid = None if filled == seen else kinds != interpreter.NULL
    if not filled:
        return pa.nulls(len(rows))
    if filled == 1 << interpreter.TEXT:
        return binary_column(words, text[:size].copy(), TEXT, valid)
    if filled == 1 << interpreter.INTEGER:
        return column_of(values, valid=valid)
    if filled in (1 << interpreter.DATETIME, 1 << interpreter.INSTANT):
        return column_of(values, pa.timestamp("us", "UTC" if filled == 1 << interpreter.INSTANT else None), valid)
    if filled == 1 << interpreter.BOOLEAN:
        return column_of(values != 0, valid=valid)
    if filled == 1 << interpreter.FLOAT:
        return column_of(values.view(np.float64), valid=valid)
    if filled == 1 << interpreter.FLOAT | 1 << interpreter.INTEGER:
        wholes = np.where(kinds == interpreter.INTEGER, values, 0)
        if wholes.min() >= -(2**53) and wholes.max() <= 2**53:
            return column_of(np.where(kinds == interpreter.FLOAT, values.view(np.float64), wholes), valid=valid)
    return None


@cache
def _datetime_constructor() -> int:
    """The address of `DateTime_FromDateAndTime`, the eighth member of the datetime module's interface for C."""
    pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.py_object, ctypes.c_char_p)
    members = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(datetimes.datetime_CAPI, b"datetime.datetime_CAPI")
    return int(members[7])


def datetimes_of(micros: Ints, zone: tzinfo | None) -> list[datetime] | None:
    """What a clock shows so long after 1970, with `zone` attached; if the times are many, and on fewer days."""
    if len(micros) < MANY_OBJECTS:
        return None
    first, last = int(micros.min()) // _DAY_US, int(micros.max()) // _DAY_US
    days = np.arange(first, min(last + 1, first + len(micros) // 16)).view("datetime64[D]").tolist()
    if len(days) <= last - first or not isinstance(days[0], date) or not isinstance(days[-1], date):
        return None
    from panewise.kernels import interpreter

    moments, dates = [datetime.min] * len(micros), np.array([(day.year, day.month, day.day) for day in days])
    made = _datetime_constructor(), id(zone), id(datetime), id(moments)
    interpreter.make_datetimes(micros - first * _DAY_US, dates, *made)
    return moments


def dicts_from(columns: Mapping[str, list[Any] | pa.Array], count: int) -> Iterator[list[dict[str, Any]]]:
    """Rows, a few at a time, so that they can reuse the memory of the last few. Arrow's columns are of texts only."""
    from panewise.kernels import interpreter

    texts, places = [], []  # the kernel gets only addresses, so `texts` keeps the arrays alive
    for name, values in columns.items():
        assert len(values) == count
        if isinstance(values, pa.Array):
            assert values.type == TEXT and not values.null_count
            offsets, data = bytes_of(values)
            texts.append((offsets, data))
            places.append((id(name), offsets.ctypes.data, data.ctypes.data))
        else:
            assert type(values) is list
            places.append((id(name), id(values), 0))
    model, members = dict.fromkeys(columns), np.array(places)
    for start in range(0, count, _FEW_DICTS):
        rows = [model] * min(_FEW_DICTS, count - start)
        interpreter.make_dicts(id(model), members, start, id(rows))
        yield rows
