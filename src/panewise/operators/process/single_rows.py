"""A pushed row on its way to a user's function and back, with no columns made. See `columns/single_rows.py`."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from panewise.columns.schema import Role, Schema
from panewise.columns.single_rows import CLASSES, Values, datetime_maker, is_plain, is_plain_value
from panewise.columns.times import PER_SECOND
from panewise.windows.aggregates import Row


class SingleRowShapes:
    """It holds while the input's schema, and the `types` of the function's results, stay as they are."""

    def __init__(self, input: Schema, types: Mapping[str, pa.DataType]) -> None:
        self._shown = [(field.name, index) for index, field in enumerate(input) if field.role != Role.HIDDEN]
        self._times = {
            name: (index, datetime_maker(kind), 1_000_000 // PER_SECOND[kind.unit])
            for name, index in self._shown
            if pa.types.is_timestamp(kind := input.fields[index].type) and is_plain(kind)
        }
        self._classes = {name: CLASSES.get(kind) for name, kind in types.items()}
        self._passed = {  # the times that a function may hand on as they are
            name
            for name in self._times.keys() & types.keys()
            if types[name] == pa.timestamp("us", input.arrow.field(name).type.tz)
        }
        self._moments: Row = {}

    def row(self, values: Values) -> Row:
        row = {name: values[index] for name, index in self._shown}
        for name, (index, as_datetime, _) in self._times.items():
            if values[index] is not None:
                row[name] = self._moments[name] = as_datetime(values[index])
        return row

    def values(self, made: Any, given: Values) -> Values | None:
        """What the function has made of the last row; or None, unless it plainly fits the columns so far."""
        if type(made) is not dict or not made.keys() <= self._classes.keys():
            return None
        values = []
        for name, wanted in self._classes.items():
            value = made.get(name)
            if value is None or (type(value) is wanted and is_plain_value(value)):
                values.append(value)
            elif name in self._passed and value is self._moments.get(name) and given[self._times[name][0]] is not None:
                index, _, micros = self._times[name]
                values.append(given[index] * micros)
            else:
                return None
        return values
