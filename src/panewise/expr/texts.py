"""Operations on vectors of text that several functions and casts share. Kernels are imported at their first use."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import (
    AnyArray,
    Bools,
    Bytes,
    Ints,
    binary_column,
    bytes_of,
    column_of,
    frozen,
    true_of,
)
from panewise.expr.datatypes import TEXT
from panewise.expr.tree import operands
from panewise.expr.vectors import Vector, from_arrow, text_constant


@lru_cache(maxsize=1024)
def scalar(text: str) -> pa.Scalar:
    return text_constant(text).held[0]


def ints(values: AnyArray) -> Ints:
    """In the one form that kernels are compiled for."""
    return frozen(np.ascontiguousarray(values, np.int64))


def joined(*parts: Vector | str) -> Vector:
    """Texts side by side, of which at least one is a vector. A null in any of them gives a null."""
    arrays = iter(operands(*(part for part in parts if isinstance(part, Vector))))
    given = [scalar(part) if isinstance(part, str) else next(arrays) for part in parts]
    result = from_arrow(pc.binary_join_element_wise(*given, scalar("")), TEXT)
    length = max(part.length for part in parts if isinstance(part, Vector))
    return result if result.length == length else result.repeated(length)


def or_else(texts: Vector, default: str) -> Vector:
    return texts if texts.valid is None else from_arrow(pc.coalesce(texts.held, scalar(default)), TEXT)


def padded(numbers: Ints, width: int) -> Vector:
    """Whole numbers with zeros in front."""
    texts = column_of(numbers).cast(TEXT)
    return from_arrow(pc.ascii_lpad(texts, width, "0") if width > 1 else texts, TEXT)


def named(indices: AnyArray, names: pa.Array) -> Vector:
    return from_arrow(names.take(column_of(indices.astype(np.int64, copy=False))), TEXT)


def replaced(texts: Vector, pattern: str, replacement: str) -> Vector:
    return from_arrow(pc.replace_substring_regex(texts.array, pattern, replacement), TEXT)


def matching(texts: Vector, pattern: str) -> Bools:
    return true_of(pc.match_substring_regex(texts.array, pattern))


def cut(data: Bytes, starts: Ints, stops: Ints, valid: Bools | None) -> Vector:
    """Stretches of bytes as text."""
    from panewise.kernels.text import SHORT, gather

    offsets = np.zeros(len(starts) + 1, np.int64)
    np.cumsum(stops - starts if valid is None else np.where(valid, stops - starts, 0), out=offsets[1:])
    into = np.empty(offsets[-1] + SHORT, np.uint8)
    gather(data, ints(starts), frozen(offsets), into)
    return from_arrow(binary_column(offsets, into, TEXT, valid), TEXT)


def sliced(texts: Vector, skipped: AnyArray, counts: AnyArray, valid: Bools | None) -> Vector:
    """So many characters of each text, after skipping so many. A negative number counts as none."""
    from panewise.kernels.text import slice_characters

    offsets, data = bytes_of(texts.held)
    starts, stops = np.empty((2, texts.length), np.int64)
    slice_characters(offsets, data, ints(skipped), ints(counts), starts, stops)
    return cut(data, starts, stops, valid)


def lengths(texts: Vector) -> Ints:
    """In characters."""
    return from_arrow(pc.utf8_length(texts.held), pa.int64()).filled


def is_ascii(texts: Vector) -> bool:
    offsets, data = bytes_of(texts.held)
    return bool(data[offsets[0] : offsets[-1]].max(initial=0) < 128)
