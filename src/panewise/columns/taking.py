"""Rows by their indices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Bytes, Ints, binary_column, bytes_of, column_of, frozen, valid_of
from panewise.columns.types import TEXT
from panewise.kernels.text import SHORT, pick

_MANY_ROWS = 4096


def values_at(column: pa.Array, indices: Ints) -> pa.Array:
    """For many rows of text, it is three times as fast as Arrow's `take`. The indices are known to be in range."""
    if len(indices) <= _MANY_ROWS or column.type != TEXT:
        return pc.take(column, column_of(indices), boundscheck=False)
    valid = valid_of(column)[indices] if column.null_count else None
    return binary_column(*strings_at(*bytes_of(column), indices), TEXT, valid)


def strings_at(offsets: Ints, data: Bytes, indices: Ints) -> tuple[Ints, Bytes]:
    """The offsets and the bytes of some of the strings."""
    new_offsets = np.empty(len(indices) + 1, np.int64)
    new_offsets[0] = 0
    size = (int(offsets[-1] - offsets[0]) * 9 // 8 // (len(offsets) - 1) + 2) * len(indices)
    while True:  # a second round only if the guess at the size was too low
        into = np.empty(size + SHORT, np.uint8)
        pick(offsets, data, frozen(indices.astype(np.int64, copy=False)), new_offsets, into)
        if new_offsets[-1] <= size:
            return new_offsets, into[: new_offsets[-1]]
        size = int(new_offsets[-1])


def rows_at(rows: pa.RecordBatch, indices: Ints) -> pa.RecordBatch:
    if len(indices) <= _MANY_ROWS or not rows.num_columns:
        return rows.take(column_of(indices))
    return pa.RecordBatch.from_arrays([values_at(column, indices) for column in rows.columns], schema=rows.schema)
