"""Rows as lists of Python's values, for rows that come one at a time: making Arrow columns of one costs far more than
anything that is then done with it.

The values are in the order of a schema. A timestamp is a whole number of its column's unit, and a value of any other
type than those here is null.
"""

from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of
from panewise.columns.times import PER_SECOND
from panewise.columns.types import TEXT
from panewise.columns.values import batch_of, column_from
from panewise.columns.widening import cast
from panewise.columns.zones import EPOCH, WALL_EPOCH, tzinfo_of

Values = list[Any]
EXACT = 2**53  # a float holds every integer up to this
CLASSES: dict[pa.DataType, type] = {pa.int64(): int, pa.float64(): float, pa.bool_(): bool, TEXT: str, pa.string(): str}


def is_plain(kind: pa.DataType) -> bool:
    """Whether every value of a column can be part of such a row."""
    return kind in CLASSES or kind == pa.null() or (pa.types.is_timestamp(kind) and kind.unit != "ns")


def is_plain_value(value: object) -> bool:
    """Whether a float could hold an integer exactly, and whether text is surely valid Unicode."""
    if isinstance(value, str):
        return value.isascii() or value.isprintable()
    return type(value) is not int or -EXACT <= value <= EXACT


def batch_of_values(rows: Sequence[Values], schema: pa.Schema) -> pa.RecordBatch:
    if not schema:
        return batch_of([], len(rows))
    columns = map(_column, schema.types, zip(*rows, strict=True) if rows else [()] * len(schema))
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


def _column(kind: pa.DataType, values: Sequence[Any]) -> pa.Array:
    if pa.types.is_timestamp(kind) and None not in values:
        return column_of(np.array(values, np.int64), kind)
    return cast(column_from("", values)[1], kind)


def values_of_batch(rows: pa.RecordBatch) -> list[Values]:
    columns = [column.view(pa.int64()) if pa.types.is_timestamp(column.type) else column for column in rows.columns]
    return [list(values) for values in zip(*(column.to_pylist() for column in columns), strict=True)]


def datetime_maker(kind: pa.DataType) -> Callable[[int], Any]:
    """What turns a value of a column of timestamps into a datetime."""
    tick = timedelta(microseconds=1_000_000 // PER_SECOND[kind.unit])
    if kind.tz is None:
        return lambda ticks: WALL_EPOCH + ticks * tick
    zone = tzinfo_of(kind.tz)
    return lambda ticks: (EPOCH + ticks * tick).astimezone(zone)
