"""Keys as dense numbers, and as key groups."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, Ints, column_of, frozen, grown, valid_of
from panewise.columns.types import TEXT
from panewise.errors import UsageError
from panewise.kernels import interning
from panewise.state.encoding import NO_STRINGS, Strings, from_words, is_flat, is_word, to_bytes, to_words

_VALID, _NULL = frozen(np.ones(1, np.bool_)), frozen(np.zeros(1, np.bool_))
_FEW_ROWS, _MOST_PLACES, _SPARSEST = 4096, 1 << 20, 8


def _fingerprints(column: pa.Array, are_words: bool) -> tuple[Ints, Ints, Bytes]:
    if are_words:
        return frozen(to_words(column)), *NO_STRINGS
    offsets, data = to_bytes(column)
    prints = np.empty(len(column), np.int64)
    interning.fingerprint(offsets, data, prints)
    return frozen(prints), offsets, data


def key_groups(columns: Sequence[pa.Array], groups: int) -> Ints:
    """Each row's key group. It depends on the keys' values and types alone, in any process."""
    digests = np.zeros(len(columns[0]), np.int64)
    for count, column in enumerate(columns, 1):
        prints = _fingerprints(column, is_word(column.type))[0]
        interning.stir(prints, frozen(valid_of(column)), digests, groups if count == len(columns) else 0)
    return digests


class Dictionary:
    """Numbers one column's distinct values from 1; null is 0. It only grows: its owner rebuilds it to forget."""

    def __init__(self, kind: pa.DataType) -> None:
        self._kind, self.count = kind, 1
        self._strings = None if is_word(kind) else Strings(kind)
        self.words = np.zeros(1, np.int64)  # by number, if the values are words
        self._table = np.zeros((1024, 2), np.int64)
        self._found = np.zeros(1, np.int64)  # for `find`: a fingerprint, and then a number
        self._print = frozen(self._found)
        self._seed = int.from_bytes(os.urandom(7))  # no input can be made to crowd one place of the table

    @property
    def nbytes(self) -> int:
        return 96 * self.count + (self._strings.nbytes if self._strings else 8 * self.count)

    def numbers(self, column: pa.Array) -> Ints:
        (prints, offsets, data), valid = _fingerprints(column, not self._strings), frozen(valid_of(column))
        numbers = np.empty(len(column), np.int64)
        start = 0
        while start < len(column):
            known = self.count
            if 4 * known > len(self._table):  # few probes go past their first place, which the processor can predict
                old, self._table = self._table, np.zeros((1 << (4 * known).bit_length(), 2), np.int64)
                interning.rehash(old, self._table, self._seed)
            firsts = np.empty(min(len(self._table) // 2 - known, len(column)), np.int64)
            kept = self._strings.arrays() if self._strings else NO_STRINGS
            rest = (prints[start:], valid[start:], offsets[start:]) if start else (prints, valid, offsets)
            done, new = interning.intern(*rest, data, self._table, self._seed, known, *kept, numbers[start:], firsts)
            if new and self._strings:
                self._strings.add(offsets, data, firsts[:new] + start)
            elif new:
                self.words = grown(self.words, known + new)
                self.words[known : known + new] = prints[firsts[:new] + start]
            self.count, start = known + new, start + done
        return numbers

    def find(self, column: pa.Array) -> int | None:
        """The number of one value, if it has one."""
        if column.type == TEXT and not (column.offset or column.null_count):  # a short cut
            _, ends, text = column.buffers()
            offsets = frozen(np.frombuffer(ends, np.int64, 2))
            data = np.frombuffer(text.to_pybytes() + bytes(8), np.uint8)  # kernels read eight bytes at a time
            interning.fingerprint(offsets, data, self._found)
            prints = self._print
        else:
            prints, offsets, data = _fingerprints(column, not self._strings)
        kept, valid = self._strings.arrays() if self._strings else NO_STRINGS, _NULL if column.null_count else _VALID
        known = (self._table, self._seed, self.count, *kept)
        done, _ = interning.intern(prints, valid, offsets, data, *known, self._found, self._found[:0])
        return int(self._found[0]) if done else None

    def column(self, numbers: Ints) -> pa.Array:
        valid = numbers != 0
        return (
            self._strings.column(numbers, valid)
            if self._strings
            else from_words(self.words[numbers], self._kind, valid)
        )


class Pairs(Dictionary):
    """Numbers pairs of numbers. While both are small, a grid remembers the answers: it fits the processor's cache."""

    def __init__(self) -> None:
        super().__init__(pa.int64())
        self._grid = np.zeros((0, 0), np.int32)

    @property
    def nbytes(self) -> int:
        return super().nbytes + self._grid.nbytes

    def numbers_of(self, firsts: Ints, seconds: Ints, shape: tuple[int, int]) -> Ints:
        """The numbers are below those of `shape`."""
        if len(firsts) < _FEW_ROWS or shape[0] * shape[1] > min(_MOST_PLACES, _SPARSEST * self.count):
            return self.numbers(column_of(firsts << 32 | seconds))
        if shape[0] > len(self._grid) or shape[1] > self._grid.shape[1]:
            self._grid = np.zeros((shape[0] * 5 // 4, shape[1] * 5 // 4), np.int32)
            known = self.words[1 : self.count]
            self._grid[known >> 32, known & 0xFFFFFFFF] = np.arange(1, self.count)
        places = firsts * self._grid.shape[1]
        places += seconds
        numbers = self._grid.take(places, mode="clip").astype(np.int64)
        if not numbers.all():
            new = np.flatnonzero(numbers == 0)
            numbers[new] = self.numbers(column_of(firsts[new] << 32 | seconds[new]))
            self._grid.put(places[new], numbers[new])
        return numbers


class Keys:
    """Numbers the distinct combinations of some columns: each column's values, then pairs of numbers."""

    def __init__(self, fields: Sequence[pa.Field]) -> None:
        for field in fields:
            if not is_flat(field.type):
                raise UsageError(
                    f"{field.name!r} cannot be a key, being {field.type}. Make each part of it a key of its own, or "
                    "CAST it to text."
                )
        self._columns = [Dictionary(field.type) for field in fields]
        self._pairs = [Pairs() for _ in fields[1:]]

    def __len__(self) -> int:
        """One more than the highest number."""
        return (self._pairs or self._columns)[-1].count if self._columns else 1

    @property
    def nbytes(self) -> int:
        return sum(dictionary.nbytes for dictionary in (*self._columns, *self._pairs))

    def numbers(self, columns: Sequence[pa.Array], length: int) -> Ints:
        each = [dictionary.numbers(column) for dictionary, column in zip(self._columns, columns, strict=True)]
        numbers = each[0] if each else np.zeros(length, np.int64)
        count = self._columns[0].count if each else 1
        for pairs, dictionary, following in zip(self._pairs, self._columns[1:], each[1:], strict=True):
            numbers = pairs.numbers_of(numbers, following, (count, dictionary.count))
            count = pairs.count
        return frozen(numbers)

    def find(self, columns: Sequence[pa.Array]) -> int | None:
        """The number of one key, if it has one."""
        each = [dictionary.find(column) for dictionary, column in zip(self._columns, columns, strict=True)]
        number = each[0] if each else 0
        for pairs, following in zip(self._pairs, each[1:], strict=True):
            if number is None or following is None:
                return None
            number = pairs.find(column_of(np.array([number << 32 | following])))
        return number

    def columns(self, numbers: Ints) -> list[pa.Array]:
        each = []
        for pairs in reversed(self._pairs):
            pair = pairs.words[numbers]
            each.append(pair & 0xFFFFFFFF)
            numbers = pair >> 32
        return [
            dictionary.column(own) for dictionary, own in zip(self._columns, reversed([*each, numbers]), strict=False)
        ]
