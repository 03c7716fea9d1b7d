"""Values of any flat type in the two forms that kernels take: 64-bit words, or strings of bytes. Both keep order."""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import (
    Bools,
    Bytes,
    Ints,
    binary_column,
    bytes_of,
    column_of,
    frozen,
    grown,
    true_of,
    values_of,
)
from panewise.columns.taking import strings_at
from panewise.columns.types import is_text
from panewise.columns.widening import cast
from panewise.kernels.text import SHORT, pick

SIGN = np.int64(-(2**63))
NO_STRINGS: tuple[Ints, Bytes] = frozen(np.zeros(0, np.int64)), frozen(np.zeros(0, np.uint8))
_PADDING = np.zeros(8, np.uint8)  # kernels read eight bytes at a time
BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_word(kind: pa.DataType) -> bool:
    if pa.types.is_decimal(kind):
        return bool(kind.bit_width == 128 and kind.precision <= 18)
    return bool(kind == pa.null() or (pa.types.is_primitive(kind) and kind.bit_width <= 64))


def is_flat(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return is_word(kind) or is_text(kind) or kind in BINARY or pa.types.is_decimal128(kind)


def _signed(kind: pa.DataType) -> np.dtype[np.generic]:
    return np.dtype(f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.bit_width // 8}")


def _flip_negatives(bits: Ints) -> Ints:
    """Between a float's bits and a word of the same order. It is its own inverse."""
    return bits ^ ((bits >> 63) & ~SIGN)


def to_words(column: pa.Array) -> Ints:
    """Equal values give equal words: there is one zero, and one NaN, which is the greatest float."""
    kind = column.type
    if kind in (pa.null(), pa.bool_()):
        return true_of(column).astype(np.int64)
    if pa.types.is_floating(kind):
        floats = values_of(column if kind == pa.float64() else column.cast(pa.float64()), np.float64)
        if len(floats) and floats.min() > 0:  # no sign, zero or NaN to see to
            return floats.view(np.int64)
        return _flip_negatives(np.where(floats == floats, floats + 0.0, np.nan).view(np.int64))
    if pa.types.is_decimal(kind):
        return values_of(column, "V16").view(np.int64)[::2].copy()
    words: Ints = values_of(column, _signed(kind)).astype(np.int64, copy=False)
    return words ^ SIGN if kind == pa.uint64() else words


def from_words(words: Ints, kind: pa.DataType, valid: Bools | None) -> pa.Array:
    if kind == pa.null():
        return pa.nulls(len(words))
    if kind == pa.bool_():
        return column_of(words != 0, kind, valid)
    if pa.types.is_floating(kind):
        return column_of(_flip_negatives(words), pa.float64(), valid).cast(kind)
    if pa.types.is_decimal(kind):
        return column_of(np.stack([words, words >> 63], 1), kind, valid)
    return column_of((words ^ SIGN if kind == pa.uint64() else words).astype(_signed(kind), copy=False), kind, valid)


def to_bytes(column: pa.Array) -> tuple[Ints, Bytes]:
    if not pa.types.is_decimal(column.type):
        offsets, data = bytes_of(column.dictionary_decode() if pa.types.is_dictionary(column.type) else column)
        return offsets, data if len(data) >= 8 else frozen(np.concatenate([data, _PADDING]))
    big_endian = values_of(column, "V16").view(np.uint8).reshape(-1, 16)[:, ::-1].copy()
    big_endian[:, 0] ^= 0x80
    return frozen(np.arange(len(column) + 1) * 16), frozen(big_endian.reshape(-1))


class Strings:
    """Strings of bytes, numbered as they are added. Number 0 stands for null."""

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind
        self._width = 16 if pa.types.is_decimal(kind) else 0
        self._offsets, self._data, self.count = np.array([0, self._width]), np.zeros(self._width + 8, np.uint8), 1
        self._arrays = frozen(self._offsets), frozen(self._data)

    @property
    def nbytes(self) -> int:
        return 8 * self.count + int(self._offsets[self.count])

    def arrays(self) -> tuple[Ints, Bytes]:
        return self._arrays

    def add(self, offsets: Ints, data: Bytes, rows: Ints) -> None:
        size = int(self._offsets[self.count])
        self._offsets = grown(self._offsets, self.count + len(rows) + 1)
        self._data = grown(self._data, size + int((offsets[rows + 1] - offsets[rows]).sum()) + SHORT, size)
        pick(offsets, data, frozen(rows), self._offsets[self.count :], self._data)
        self._arrays, self.count = (frozen(self._offsets), frozen(self._data)), self.count + len(rows)

    def column(self, numbers: Ints, valid: Bools | None) -> pa.Array:
        offsets, data = strings_at(self._arrays[0][: self.count + 1], self._arrays[1], numbers)
        if self._width:
            little_endian = data.reshape(-1, 16)[:, ::-1].copy()
            little_endian[:, 15] ^= 0x80
            return column_of(little_endian, self._kind, valid)
        column = binary_column(offsets, data, pa.large_binary() if self._kind in BINARY else pa.large_string(), valid)
        return column if column.type == self._kind else column.cast(self._kind)


class Values:
    """Values as words: themselves, or the numbers of their bytes."""

    def __init__(self, kind: pa.DataType) -> None:
        self.kind, self.strings = kind, None if is_word(kind) else Strings(kind)

    @property
    def nbytes(self) -> int:
        return self.strings.nbytes if self.strings else 0

    def words(self, column: pa.Array) -> Ints:
        column = cast(column, self.kind)
        if self.strings is None:
            return to_words(column)
        rows, first = np.arange(len(column)), self.strings.count
        self.strings.add(*to_bytes(column), rows)
        return rows + first

    def column(self, words: Ints, valid: Bools) -> pa.Array:
        return (
            self.strings.column(np.where(valid, words, 0), valid)
            if self.strings
            else from_words(words, self.kind, valid)
        )
