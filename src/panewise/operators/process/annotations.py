"""SQL's types from Python's annotations, and columns of those types from what users' functions return."""

import dataclasses
import inspect
import re
from collections import abc
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints, is_typeddict

import numpy as np
import pyarrow as pa
from pyarrow import types

from panewise.columns.types import is_list, is_number
from panewise.columns.values import MIXED, column_from, written
from panewise.expr.casts import converter
from panewise.expr.datatypes import BIGINT, BOOLEAN, BYTES, DATE, DOUBLE, NULL, TEXT, TIME, is_moment, sql_type
from panewise.expr.nested import list_of, row_of
from panewise.expr.vectors import Vector, from_arrow, from_numpy, nulls

Form = Literal["value", "arrow", "numpy", "pandas"]  # one value, or a whole column
_PLAIN: dict[object, pa.DataType] = {bool: BOOLEAN, int: BIGINT, float: DOUBLE, str: TEXT, bytes: BYTES}
_PLAIN |= {Decimal: pa.decimal128(38, 18), datetime: pa.timestamp("us"), date: DATE, time: TIME}
_PLAIN |= {timedelta: pa.duration("us")}
_ARROW = {pa.BooleanArray: BOOLEAN, pa.Int32Array: pa.int32(), pa.Int64Array: BIGINT, pa.DoubleArray: DOUBLE}
_ARROW |= {pa.FloatArray: pa.float32(), pa.StringArray: TEXT, pa.LargeStringArray: TEXT}
_SEVERAL = (list, set, frozenset, abc.Sequence, abc.Iterable, abc.Iterator, abc.Generator, abc.Collection)


class Annotation(NamedTuple):
    form: Form = "value"
    type: pa.DataType | None = None  # of a value, if it says
    optional: bool = True  # whether it may be None


def annotations_of(function: Callable[..., Any]) -> dict[str, Annotation]:
    """By the name of a parameter, or "return". Raises NameError for a name that the function's module lacks."""
    while hasattr(function, "func"):  # a partial
        function = function.func
    described = function if inspect.isroutine(function) else type(function).__call__
    # To a type checker a Series is generic, but at run time pandas' class takes no argument.
    texts = {
        name: re.sub(r"([\w.]*Series)\[(.*)\]", r"_Annotated[\1, \2]", hint) if isinstance(hint, str) else hint
        for name, hint in inspect.get_annotations(described).items()
    }
    names = getattr(inspect.unwrap(described), "__globals__", {})
    hints = get_type_hints(SimpleNamespace(__annotations__=texts), names, {"_Annotated": Annotated}, True)
    return {name: annotation(hint) for name, hint in hints.items()}


def annotation(hint: Any) -> Annotation:
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin is Annotated:
        said = arguments[1] if isinstance(arguments[1], pa.DataType) else annotation(arguments[1]).type
        inner = annotation(arguments[0])
        return inner if said is None else inner._replace(type=sql_type(said))
    if origin in (Union, UnionType):
        others = {annotation(argument) for argument in arguments if argument is not NoneType}
        numbers = {one.type for one in others} == {BIGINT, DOUBLE}
        only = Annotation(type=DOUBLE) if numbers else others.pop() if len(others) == 1 else Annotation()
        return only._replace(optional=NoneType in arguments)
    if origin is np.ndarray:
        return Annotation(
            "numpy", annotation(get_args(arguments[1])[0]).type if get_args((*arguments, 0, 0)[1]) else None
        )
    if isinstance(origin, type) and issubclass(origin, pa.Array | pa.ChunkedArray):
        return Annotation("arrow", _ARROW.get(origin))
    if getattr(origin, "__name__", "") == "Series" and origin.__module__.startswith("pandas"):
        return Annotation("pandas")
    return Annotation("value", _type_of(origin, arguments), optional=hint in (Any, object))


def _type_of(origin: Any, arguments: tuple[Any, ...]) -> pa.DataType | None:
    if origin is Literal:
        return _PLAIN.get(type(arguments[0]))
    if not isinstance(origin, type):
        return None
    if origin in _PLAIN:
        return _PLAIN[origin]
    if origin in set(np.sctypeDict.values()) - {np.object_, np.void, np.datetime64, np.timedelta64}:
        return sql_type(pa.from_numpy_dtype(np.dtype(origin)))
    if dataclasses.is_dataclass(origin) or is_typeddict(origin) or hasattr(origin, "_fields"):
        named = get_type_hints(origin, include_extras=True)
    else:
        named = {f"f{index}": argument for index, argument in enumerate(arguments)}
    parts = [annotation(hint).type for hint in named.values()]
    if origin in _SEVERAL or arguments[1:] == (...,):
        return pa.list_(parts[0]) if parts and parts[0] is not None else None
    if not parts or None in parts:
        return None
    return pa.map_(*parts) if origin in (dict, abc.Mapping) else pa.struct(zip(named, parts, strict=True))


def vector_from(values: Sequence[Any], kind: pa.DataType, zone: str) -> Vector:
    """Raises TypeError or ValueError if a value does not fit the type."""
    if not (types.is_nested(kind) and values):
        field, column = column_from("", values) if values else (pa.field("", NULL), pa.nulls(0))
        if written(field) != MIXED:
            return fitted(column, kind, zone)
        if len(values) == 1:
            raise TypeError
        return from_arrow(pa.concat_arrays([vector_from([value], kind, zone).array for value in values]), kind)
    valid = np.array([value is not None for value in values])
    if types.is_struct(kind):
        rows = [(None,) * len(kind) if value is None else _members(value, kind.names) for value in values]
        members = zip(zip(*rows, strict=True), kind, strict=True)
        return row_of([vector_from(column, member.type, zone) for column, member in members], kind, valid)
    if any(
        isinstance(value, str | bytes) or isinstance(value, Mapping) == is_list(kind)
        for value in values
        if value is not None
    ):
        raise TypeError
    lists = [[] if value is None else list(value if is_list(kind) else value.items()) for value in values]
    offsets = np.array(list(accumulate(map(len, lists), initial=0)))
    return list_of(offsets, vector_from(list(chain.from_iterable(lists)), kind.field(0).type, zone), kind, valid)


def _members(row: Any, names: list[str]) -> Sequence[Any]:
    if isinstance(row, Mapping):
        return [row.get(name) for name in names]
    return row if isinstance(row, tuple | list) else [getattr(row, name) for name in names]


def fitted(column: pa.Array, kind: pa.DataType, zone: str) -> Vector:
    """A column in a type of its own family. Raises TypeError or ValueError if a value would be lost."""
    if column.null_count == len(column):
        return nulls(kind, len(column))
    given = from_arrow(column, sql_type(column.type))
    if given.type == kind:
        return given
    families = (
        lambda one: is_number(one) or one == BOOLEAN,
        is_moment,
        types.is_time,
        types.is_duration,
        types.is_nested,
    )
    convert = converter(given.type, kind, zone)
    if convert is None or not any(alike(given.type) and alike(kind) for alike in families):
        raise TypeError
    result = convert(given)
    if result.failures:
        raise ValueError
    cuts = types.is_floating(given.type) and (types.is_integer(kind) or kind == BOOLEAN)
    if cuts and from_numpy(result.values != given.values, BOOLEAN, given.valid).true.any():
        raise ValueError
    return result
