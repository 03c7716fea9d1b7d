"""Reading a dict without making columns of it, if it is just like the rows before.

Nothing is learnt or refused here. Whatever might change a column's type, or be unreadable, is left to the decoder.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.schema import Schema
from panewise.columns.single_rows import CLASSES, EXACT, Values
from panewise.columns.times import PER_SECOND
from panewise.columns.zones import EPOCH, WALL_EPOCH
from panewise.plan.endpoints import Reading

_MOST_IGNORED = 1000  # fields
_UNREAD = object()
_MICROSECOND = timedelta(microseconds=1)
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6})?(?:Z|[-+](?:0\d|1[0-4]):[0-5]\d)?", re.ASCII)
# In seconds since 1970. Without a unit, a later number may also spell a date and an hour.
_FIRST_S, _LAST_UNAMBIGUOUS_S, _LAST_S = 315_532_800, 1_900_000_000, 7_258_118_400


class SingleRowDecoder:
    """It holds while the decoder's schema stays as it is."""

    def __init__(self, schema: Schema, required: RequiredColumns, reading: Reading) -> None:
        self._required = required
        # A column that nothing reads is null, whatever the row has.
        self._names = [_UNREAD if required.hint_for(name, schema.names) is None else name for name in schema.names]
        self._times = [
            (index, _time_reader(field.type, reading))
            for index, field in enumerate(schema)
            if required.hint_for(field.name, schema.names) == TypeHint.TIME and pa.types.is_timestamp(field.type)
        ]
        timed = {index for index, _ in self._times}
        self._others = [
            (index, CLASSES.get(field.type))
            for index, field in enumerate(schema)
            if index not in timed and self._names[index] is not _UNREAD
        ]
        self._known = frozenset(schema.names)  # the fields that are columns, or are known to be ignored

    def _learn(self, row: dict[Any, Any]) -> None:
        """Note which fields of a row nothing reads."""
        if len(self._known) < len(self._names) + _MOST_IGNORED:
            self._known |= {name for name in row if type(name) is str and self._required.hint_for(name) is None}

    def read(self, row: dict[Any, Any]) -> Values | None:
        if not self._known.issuperset(row):
            self._learn(row)
            if not self._known.issuperset(row):
                return None
        values: Values = list(map(row.get, self._names))
        for index, wanted in self._others:
            value = values[index]
            kind = type(value)
            if kind is int:
                if not -EXACT <= value <= EXACT or (wanted is not int and wanted is not float):
                    return None
                values[index] = wanted(value)
            elif kind is not wanted:
                if value is not None:
                    return None
            elif kind is str and not (value.isascii() or value.isprintable()):  # it may be no valid Unicode
                return None
        for index, read_time in self._times:
            if (ticks := read_time(values[index])) is None:
                return None
            values[index] = ticks
        return values


def _time_reader(kind: pa.DataType, reading: Reading) -> Callable[[Any], int | None]:
    """Gives a time in the unit of its column, if it is written in one of the commonest ways and fits that."""
    if kind.unit == "ns" or reading.time_format:
        return lambda value: None
    epoch, per_tick = EPOCH if kind.tz else WALL_EPOCH, 1_000_000 // PER_SECOND[kind.unit]
    units = [reading.time_unit] if reading.time_unit else ["ms", "s", "us"]
    counts = [
        (
            _FIRST_S * PER_SECOND[unit],
            (_LAST_S if reading.time_unit or unit == "ms" else _LAST_UNAMBIGUOUS_S) * PER_SECOND[unit],
            1_000_000 // PER_SECOND[unit],
        )
        for unit in units
        if unit != "ns" and kind.tz
    ]
    first_us, last_us = _FIRST_S * 1_000_000, _LAST_S * 1_000_000

    def read(value: Any) -> int | None:
        given = type(value)
        if given is int or given is float:
            for low, high, scale in counts:
                if low <= value < high:
                    micros: int = value * scale if given is int else round(value * scale)
                    break
            else:
                return None
        elif given is datetime or (given is str and _ISO.fullmatch(value)):
            try:
                micros = ((value if given is datetime else datetime.fromisoformat(value)) - epoch) // _MICROSECOND
            except (TypeError, ValueError):  # it has a zone and the column has none, or the reverse; or is no date
                return None
            if not first_us <= micros < last_us:
                return None
        else:
            return None
        return None if micros % per_tick else micros // per_tick

    return read
