"""Moving between Arrow columns and the NumPy arrays that kernels take, without copying where possible.

`pa.array`, `pa.scalar` and `to_numpy` import pandas when it is installed, which costs a third of a second at
start-up. These go through the buffers instead.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from panewise.kernels.arrays import AnyArray as AnyArray
from panewise.kernels.arrays import Bools as Bools
from panewise.kernels.arrays import Bytes as Bytes
from panewise.kernels.arrays import Floats as Floats
from panewise.kernels.arrays import Ints as Ints

_Array = TypeVar("_Array", bound=AnyArray)
_SHARED_ROWS = 1 << 19
_ZEROS = partial(np.zeros, dtype=np.int64)
_OFFSET_BYTES = {pa.string().id: 4, pa.binary().id: 4, pa.large_string().id: 8, pa.large_binary().id: 8}


def frozen(array: _Array) -> _Array:
    """A read-only view. Numba compiles anew for each mix of writable arguments, so inputs are always read-only."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array


@cache
def _shared(make: Callable[[int], AnyArray]) -> AnyArray:
    return frozen(make(_SHARED_ROWS))


def _first(make: Callable[[int], AnyArray], count: int) -> AnyArray:
    """The start of an array that all callers share, so that no batch has to fill one."""
    return _shared(make)[:count] if count <= _SHARED_ROWS else frozen(make(count))


def in_order(count: int) -> Ints:
    """The numbers from 0, read-only."""
    return _first(np.arange, count)


def zeros(count: int) -> Ints:
    """Read-only."""
    return _first(_ZEROS, count)


def values_of(column: pa.Array, dtype: DTypeLike) -> AnyArray:
    """The values of a fixed-width column, read-only. Those under a null are arbitrary."""
    if not len(column):
        return frozen(np.empty(0, dtype))
    return frozen(np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * np.dtype(dtype).itemsize))


def _bits(buffer: pa.Buffer, offset: int, count: int) -> Bools:
    covering = np.frombuffer(buffer, np.uint8)[offset // 8 : (offset + count + 7) // 8]
    return np.unpackbits(covering, bitorder="little")[offset % 8 :][:count].view(np.bool_)


def valid_of(column: pa.Array) -> Bools:
    """Which values are not null."""
    if column.null_count in (0, len(column)):
        same = np.empty(len(column), np.bool_)
        same.fill(not column.null_count)
        return same
    return _bits(column.buffers()[0], column.offset, len(column))


def true_of(column: pa.Array) -> Bools:
    """Which values of a boolean column are true; a null is not."""
    if column.null_count == len(column):
        return np.zeros(len(column), np.bool_)
    return _bits(column.buffers()[1], column.offset, len(column)) & valid_of(column)


def bytes_of(column: pa.Array) -> tuple[Ints, Bytes]:
    """The offsets and bytes of a text or binary column, read-only."""
    if column.type.id not in _OFFSET_BYTES:
        column = column.cast(pa.large_binary())
    (_, offsets, data), width = column.buffers(), _OFFSET_BYTES[column.type.id]
    starts = np.frombuffer(offsets, f"i{width}", len(column) + 1, column.offset * width) if len(column) else np.zeros(1)
    return frozen(starts.astype(np.int64, copy=False)), frozen(np.frombuffer(data or b"", np.uint8))


def _bitmap(flags: Bools | None) -> pa.Buffer | None:
    return None if flags is None else pa.py_buffer(np.packbits(flags, bitorder="little"))


def _validity(valid: Bools | None) -> pa.Buffer | None:
    return None if valid is None or valid.all() else _bitmap(valid)


def column_of(values: AnyArray, kind: pa.DataType | None = None, valid: Bools | None = None) -> pa.Array:
    """A fixed-width column over `values`, which must not be changed afterwards."""
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    kind = pa.from_numpy_dtype(values.dtype) if kind is None else kind
    return pa.Array.from_buffers(kind, len(values), [_validity(valid), data])


def binary_column(offsets: Ints, data: Bytes, kind: pa.DataType, valid: Bools | None = None) -> pa.Array:
    """A `large_string` or `large_binary` column over offsets and bytes."""
    return pa.Array.from_buffers(kind, len(offsets) - 1, [_validity(valid), pa.py_buffer(offsets), pa.py_buffer(data)])


def empty_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, column.type) for column in schema], schema=schema)


def rows_of(columns: list[pa.Array], schema: pa.Schema, length: int) -> pa.RecordBatch:
    """Rows that keep their number even if they have no columns."""
    if not columns:
        return pa.RecordBatch.from_struct_array(pa.Array.from_buffers(pa.struct([]), length, [None]))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def grown(array: _Array, length: int, used: int | None = None, factor: int = 2) -> _Array:
    """`array` if it is long enough; or one at least `factor` times as long, of its first `used` items and zeros.

    The system gives memory to a page only once it is written to, so room that is never used is free.
    """
    if len(array) >= length:
        return array
    larger = np.zeros((max(length, factor * len(array)), *array.shape[1:]), array.dtype)
    kept = np.ascontiguousarray(array[:used]).reshape(-1).view(np.uint8)  # records would be copied field by field
    larger.reshape(-1).view(np.uint8)[: len(kept)] = kept
    return larger  # type: ignore[return-value]
