"""Columns straight from the bytes of many JSON values. They equal what `decode` and `json_column` give."""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Bytes, column_of
from panewise.columns.json_text import decode
from panewise.columns.spans import text_at
from panewise.columns.types import TEXT
from panewise.columns.values import mixed_field, numerals_field, text_column, with_nulls
from panewise.kernels import objects as kernel
from panewise.kernels.delimited import Places

Members = dict[str, tuple[Bytes, Places]]  # each one's kinds and spans
_MOST_KEYS = 512
_USUAL_CELLS = 1 << 20  # larger arrays come from the system each time, as fresh pages
_MOST_CELLS = 1 << 23
_KIND_BY_FIRST_BYTE = np.full(256, kernel.OTHER, np.uint8)
_KIND_BY_FIRST_BYTE[list(b"-0123456789")] = kernel.NUMBER
_KIND_BY_FIRST_BYTE[list(b'n"')] = kernel.NULL, kernel.STRING


def members_of(data: Bytes, objects: Places) -> tuple[Members, Bools] | None:
    """The members of the valid objects, and which those are; or None if their keys are too varied for this way."""
    most = min(_MOST_KEYS, _MOST_CELLS // max(len(objects), 1))
    for room in sorted({min(_USUAL_CELLS // max(len(objects), 1), most), most}):
        keys, good = np.empty((room, 4), np.int32), np.empty(len(objects), bool)
        kinds, spans = np.empty((room, len(objects)), np.uint8), np.empty((room, len(objects), 2), np.int32)
        if (count := kernel.find_members(data, objects, keys, kinds, spans, good)) >= 0:
            break
    names = [decode(data[start:end].tobytes().decode()) for start, end in keys[: max(count, 0), :2]]
    if len(set(names)) != count or not all(map(str.isprintable, names)):
        return None
    if good.all():
        return {name: (kinds[key], spans[key]) for key, name in enumerate(names)}, good
    # A key that only broken objects have is no column.
    first_rows = np.searchsorted(objects[:, 0], keys[:count, 0], "right") - 1
    kept = [key for key in range(count) if good[first_rows[key]] or kinds[key][good].any()]
    return {names[key]: (kinds[key][good], spans[key][good]) for key in kept}, good


def kinds_at(data: Bytes, spans: Places) -> Bytes:
    """The kinds of values that are known to be valid."""
    kinds: Bytes = _KIND_BY_FIRST_BYTE[data[spans[:, 0]]]
    if (data == ord("\\")).any():
        kinds[kinds == kernel.STRING] = kernel.OTHER
    return kinds


def column_at(name: str, data: Bytes, kinds: Bytes, spans: Places) -> tuple[pa.Field, pa.Array]:
    """Strings as text, numbers as they are spelled, true and false as booleans, and anything else as JSON."""
    least, most = kinds.min(initial=kernel.OTHER), kinds.max(initial=kernel.NULL)
    if most == kernel.NULL:
        return pa.field(name, pa.null()), pa.nulls(len(kinds))
    valid = kinds != kernel.NULL
    if least == kernel.NULL:
        spans = np.where(valid[:, None], spans, np.int32(0))
        least = kinds[valid].min()
    if most == kernel.STRING:
        return pa.field(name, TEXT), with_nulls(text_at(data, spans, margin=1), valid)
    if least == most == kernel.NUMBER:
        return numerals_field(name), with_nulls(text_at(data, spans), valid)
    first_bytes = data[spans[:, 0]]
    if ((first_bytes == ord("t")) | (first_bytes == ord("f")) | ~valid).all():
        return pa.field(name, pa.bool_()), column_of(first_bytes == ord("t"), valid=valid)
    texts = with_nulls(text_at(data, spans), valid)
    if ((first_bytes == ord('"')) | ~valid).all():
        distinct = texts.dictionary_encode()
        strings = text_column(decode(f"[{','.join(distinct.dictionary.to_pylist())}]"))
        return pa.field(name, TEXT), strings.take(distinct.indices)
    return mixed_field(name), texts
