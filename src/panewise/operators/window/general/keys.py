"""Key columns as Python values that group properly, and back."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from panewise.columns.arrays import Ints, column_of
from panewise.columns.schema import Schema
from panewise.operators.process.values import canonical, thawed, typed_column, values_from
from panewise.state import keys as numbered
from panewise.state.encoding import is_flat


class Keys:
    """A key is None without key columns, the value for one, and a tuple for several."""

    def __init__(self, names: Sequence[str], schema: Schema) -> None:
        self.fields = [schema.find(name).arrow for name in names]
        self._canonicals = [canonical(field.type) for field in self.fields]

    def read(self, columns: Sequence[pa.Array], count: int) -> list[Any]:
        parts = [
            list(map(convert, values_from(column))) if convert else values_from(column)
            for column, convert in zip(columns, self._canonicals, strict=True)
        ]
        if len(parts) == 1:
            return parts[0]
        return list(zip(*parts, strict=True)) if parts else [None] * count

    def at(self, rows: pa.RecordBatch, indices: Ints) -> list[Any]:
        return self.read([rows.column(field.name).take(column_of(indices)) for field in self.fields], len(indices))

    def codes(self, rows: pa.RecordBatch) -> Ints | None:
        """A small number for each row that is the same for the same key, unless keys are nested."""
        if not all(is_flat(field.type) for field in self.fields):
            return None
        return numbered.Keys(self.fields).numbers([rows.column(field.name) for field in self.fields], len(rows))

    def columns(self, keys: Sequence[Any]) -> list[pa.Array]:
        columns = []
        for index, field in enumerate(self.fields):
            values = keys if len(self.fields) == 1 else [key[index] for key in keys]
            if pa.types.is_nested(field.type):
                values = [thawed(value, field.type) for value in values]
            columns.append(typed_column(values, field.type))
        return columns

    def agrees(self, key: Any, index: int, value: Any) -> bool:
        """Whether `value` is what key column number `index` holds for this key."""
        convert = self._canonicals[index]
        return (convert(value) if convert else value) in (key if len(self.fields) == 1 else key[index],)
