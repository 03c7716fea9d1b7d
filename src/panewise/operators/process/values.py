"""Single columns as lists of Python values, and back.

The common types go through NumPy, because Arrow's own conversions import pandas, and take several microseconds for
each timestamp.
"""

import copy
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from itertools import repeat
from operator import is_
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, valid_of, values_of
from panewise.columns.objects import IMMUTABLE, datetimes_of, untracked
from panewise.columns.times import PER_SECOND
from panewise.columns.types import TEXT, is_text
from panewise.columns.values import text_column
from panewise.columns.widening import cast
from panewise.columns.zones import EPOCH, WALL_EPOCH, tzinfo_of

_NUMBERS = {pa.int64(): np.int64, pa.float64(): np.float64}
_NUMPY_TYPES = {**_NUMBERS, pa.bool_(): np.bool_}
_MANY = 512
_Value = TypeVar("_Value")


def isolated(value: _Value) -> _Value:
    """A copy that shares nothing mutable with `value`. What cannot change is not copied."""
    held: Any = value
    kind = type(held)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        if IMMUTABLE.issuperset(map(type, held.values())):
            return held.copy()  # type: ignore[no-any-return]
    elif kind in (tuple, list, set) and IMMUTABLE.issuperset(map(type, held)):
        return kind(held)  # type: ignore[no-any-return]
    return copy.deepcopy(value)


def values_from(column: pa.Array) -> list[Any]:
    """A column's values. Instants are datetimes in the column's zone, and maps are dicts.

    Only pandas has a kind of datetime that holds nanoseconds.
    """
    return untracked(_values(column))


def _values(column: pa.Array) -> list[Any]:
    kind = column.type
    if pa.types.is_timestamp(kind):
        ticks = np.where(valid_of(column), values_of(column, np.int64), np.iinfo(np.int64).min)
        moments = ticks.view(f"datetime64[{kind.unit}]")
        micros = moments.astype("datetime64[us]")
        if kind.unit != "ns" or np.array_equal(micros, moments, equal_nan=True) or not find_spec("pandas"):
            if kind.tz is None:
                return micros.tolist()  # type: ignore[no-any-return]
            zone = tzinfo_of(kind.tz)
            if zone and not column.null_count and (readings := datetimes_of(micros.view(np.int64), zone)):
                return readings if kind.tz == "UTC" else list(map(zone.fromutc, readings))
            elapsed = micros.view("timedelta64[us]").tolist()
            return [None if since is None else (EPOCH + since).astimezone(zone) for since in elapsed]
    if len(column) >= _MANY and kind in (TEXT, pa.string()) and not column.null_count and _repeats(column):
        coded = column.dictionary_encode()  # equal texts then share one object, which takes half the time
        shared = np.array(coded.dictionary.to_pylist(), object)
        return shared.take(values_of(coded.indices, np.int32)).tolist()  # type: ignore[no-any-return]
    if kind in _NUMBERS and not column.null_count:
        return values_of(column, _NUMBERS[kind]).tolist()  # type: ignore[no-any-return]
    return column.to_pylist(maps_as_pydicts="lossy" if pa.types.is_nested(kind) else None)  # type: ignore[no-any-return]


def _repeats(column: pa.Array) -> bool:
    return 2 * len(column.slice(0, _MANY).unique()) < _MANY


def typed_column(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """A column of values that all suit the type."""
    if not values or kind == pa.null():
        return pa.nulls(len(values), kind)
    is_time = pa.types.is_timestamp(kind) and kind.unit != "ns"
    if not (is_text(kind) or is_time or kind in _NUMPY_TYPES):
        return pa.array(values, kind)
    if kind in _NUMPY_TYPES and not any(map(is_, values, repeat(None))):
        return column_of(np.array(values, _NUMPY_TYPES[kind]), kind)
    valid = np.array([value is not None for value in values])
    if is_text(kind):
        return text_column(["" if value is None else value for value in values], valid).cast(kind)
    if is_time:
        epoch = EPOCH if kind.tz else WALL_EPOCH
        tick = timedelta(microseconds=1_000_000 // PER_SECOND[kind.unit])
        values = [None if value is None else (value - epoch) // tick for value in values]
    filled = values if valid.all() else [0 if value is None else value for value in values]
    return column_of(np.array(filled, _NUMPY_TYPES.get(kind, np.int64)), kind, valid)


def recast(old: pa.DataType, new: pa.DataType, value: Any) -> Any:
    """One value of a column that has widened."""
    return values_from(cast(typed_column([value], old), new))[0]


def canonical(kind: pa.DataType, nan: object = math.nan) -> Callable[[Any], Any] | None:
    """How to make values of a type hashable, and equal just when they belong in one group. None if they are already.

    Every NaN becomes the one object `nan`, which dicts and tuples find by identity. Instants move to UTC, because
    Python takes the two readings of a repeated hour for equal.
    """

    def convert(value: Any) -> Any:
        if isinstance(value, float):
            return value + 0.0 if value == value else nan
        if isinstance(value, datetime):
            return value.astimezone(UTC) if value.tzinfo else value
        if isinstance(value, dict):
            return tuple((name, convert(inner)) for name, inner in value.items())
        return tuple(map(convert, value)) if isinstance(value, list | tuple) else value

    zoned = pa.types.is_timestamp(kind) and kind.tz
    return convert if zoned or pa.types.is_floating(kind) or pa.types.is_nested(kind) else None


def thawed(value: Any, kind: pa.DataType) -> Any:
    """A `canonical` value in the form that `typed_column` takes."""
    if not isinstance(value, tuple):
        return float(value) if isinstance(value, str) and pa.types.is_floating(kind) else value
    if pa.types.is_struct(kind):
        return {name: thawed(inner, kind.field(name).type) for name, inner in value}
    if pa.types.is_map(kind):
        return {name: thawed(inner, kind.item_type) for name, inner in value}
    return [thawed(inner, kind.value_type) for inner in value]
