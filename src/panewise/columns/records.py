"""Rows from dicts."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.values import (
    MOST_FIELDS,
    Make,
    batch_of,
    column_from,
    keys_of,
    members_from,
    mixed_column,
    unread,
)
from panewise.errors import InputError

DEEPEST = 64
TOO_DEEP = f"The record is nested deeper than the limit of {DEEPEST} levels."


_IDENTIFYING = (TypeHint.KEY, TypeHint.LABEL)


def batch_from(
    records: Sequence[Mapping[str, Any]], required: RequiredColumns, make: Make | None = None
) -> pa.RecordBatch:
    """The needed fields as columns, and the first record's other fields as names."""

    def from_python(name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
        field, column = column_from(name, values)
        if pa.types.is_nested(field.type) and required.hint_for(name) in _IDENTIFYING:
            return mixed_column(name, values)  # in a struct, a key would take on the members of its neighbours
        return field, column

    needed = None
    if not required.rest:
        has_all = len(records) > 1 and all(column.name in records[0] for column in required.hints)
        keys = records[0] if has_all else keys_of(records)
        needed = [name for name in keys if required.hint_for(str(name)) is not None]
    try:
        columns = members_from(records, needed, make or from_python, are_native=make is None)
    except RecursionError:
        raise InputError("A row is nested too deeply, or holds itself.") from None
    if needed is not None and records:
        columns += [unread(name, len(records)) for name in islice(records[0], MOST_FIELDS) if name not in needed]
    return batch_of(columns, len(records))
