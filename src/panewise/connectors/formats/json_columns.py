"""Columns straight from the bytes of many JSON objects. They equal what Python's parser and `column_from` give."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Bytes, column_of
from panewise.columns.numbers import bits, plain_numbers
from panewise.columns.values import EXACT_LENGTH, bare_field, column_from, with_nulls
from panewise.connectors.formats.spans import text_at
from panewise.kernels import numbers as number
from panewise.kernels import objects as kernel
from panewise.kernels.delimited import Places

Decode = Callable[[str], Any]
Members = dict[str, tuple[Bytes, Places]]  # each one's kinds and spans
_MOST_KEYS = 512
_MOST_CELLS = 1 << 23


def members_of(data: Bytes, objects: Places, decode: Decode) -> tuple[Members, Bools] | None:
    """The members of the valid objects, and which those are; or None if their keys are too varied for this way."""
    room = min(_MOST_KEYS, _MOST_CELLS // max(len(objects), 1))
    keys, good = np.empty((room, 2), np.int32), np.empty(len(objects), bool)
    kinds, spans = np.empty((room, len(objects)), np.uint8), np.empty((room, len(objects), 2), np.int32)
    count = kernel.find_members(data, objects, keys, kinds, spans, good)
    names = [decode(data[start:end].tobytes().decode()) for start, end in keys[: max(count, 0)]]
    if len(set(names)) != count or not all(map(str.isprintable, names)):
        return None
    if good.all():
        return {name: (kinds[key], spans[key]) for key, name in enumerate(names)}, good
    # A key that only broken objects have is no column.
    first_rows = np.searchsorted(objects[:, 0], keys[:count, 0], "right") - 1
    kept = [key for key in range(count) if good[first_rows[key]] or kinds[key][good].any()]
    return {names[key]: (kinds[key][good], spans[key][good]) for key in kept}, good


def column_at(name: str, data: Bytes, kinds: Bytes, spans: Places, decode: Decode) -> tuple[pa.Field, pa.Array]:
    valid, kind = kinds != kernel.NULL, kinds.max(initial=kernel.NULL)
    if not valid.all():
        spans = spans * valid[:, None]
    column = None
    if kind == kernel.NULL:
        column = pa.nulls(len(kinds))
    elif kind == kernel.STRING:
        inner = spans.copy()
        inner[:, 0] += valid
        inner[:, 1] -= valid
        column = with_nulls(text_at(data, inner), valid)
    elif kind != kernel.OTHER and np.array_equal(kinds == kind, valid):
        if kind == kernel.OBJECT:
            column = _struct(data, spans, valid, decode)
        elif (numbers := _numbers(name, text_at(data, spans), spans, valid)) is not None:
            return numbers
    if column is not None:
        return pa.field(name, column.type), column
    distinct = text_at(data, spans).dictionary_encode()
    field, column = column_from(
        name, decode(f"[{','.join(text or 'null' for text in distinct.dictionary.to_pylist())}]")
    )
    return field, column.take(distinct.indices)


def _numbers(name: str, texts: pa.Array, spans: Places, valid: Bools) -> tuple[pa.Field, pa.Array] | None:
    numbers = plain_numbers(texts)
    if numbers.seen & bits(number.WORD, number.CODE, number.PADDED):
        return None
    if not numbers.seen & ~bits(number.EMPTY, number.WHOLE):
        return pa.field(name, pa.int64()), column_of(numbers.wholes, valid=valid)
    if (spans[:, 1] - spans[:, 0]).max() > EXACT_LENGTH:
        return bare_field(name, ".!"), with_nulls(texts, valid)
    return pa.field(name, pa.float64()), column_of(numbers.floats, valid=valid)


def _struct(data: Bytes, spans: Places, valid: Bools, decode: Decode) -> pa.Array | None:
    found = members_of(data, spans[valid], decode)
    if found is None or not found[0]:
        return None
    fields, columns = zip(*(column_at(name, data, *member, decode) for name, member in found[0].items()), strict=True)
    column = pa.StructArray.from_arrays(columns, fields=fields)
    return column if valid.all() else column.take(column_of(np.cumsum(valid) - 1, valid=valid))
