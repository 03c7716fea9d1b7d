"""Rows from dicts."""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from panewise.columns.schema import Needs
from panewise.columns.values import MIXED, TEXT, bare_field, batch_of, column_from, unread, written
from panewise.errors import InputError

MOST_COLUMNS = 10_000
DEEPEST = 64
TOO_DEEP = f"The record is nested deeper than the limit of {DEEPEST} levels."


def batch_from(records: Sequence[Mapping[str, Any]], needs: Needs, *, bare: bool = False) -> pa.RecordBatch:
    """The needed fields as columns, and the first record's other fields as names. `bare` text may be anything."""
    columns = []
    names = dict.fromkeys(chain.from_iterable(records))
    for name in islice(names, MOST_COLUMNS + 1 if needs.rest else None):
        if needs.use_of(str(name)) is not None:
            try:
                field, column = column_from(str(name), [record.get(name) for record in records])
            except RecursionError:
                raise InputError(f"The field {name!r} is nested too deeply, or holds itself.") from None
            is_bare = bare and column.type == TEXT and written(field) != MIXED
            columns.append((bare_field(str(name), ".") if is_bare else field, column))
        elif name in records[0]:
            columns.append(unread(str(name), len(records)))
    return batch_of(columns, len(records))
