"""Columns from Python's values, and the notes that tell a decoder how a column's text was written."""

import math
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate, chain, islice, repeat
from operator import attrgetter, itemgetter, sub
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, binary_column, column_of, valid_of, values_of
from panewise.columns.json_text import Numeral, as_spelled, decode, encode, unquoted
from panewise.columns.objects import plain_column
from panewise.columns.record_types import is_record, record_of
from panewise.columns.types import TEXT, is_list, is_text
from panewise.columns.zones import EPOCH, WALL_EPOCH

MOST_FIELDS = 1000  # different names among the objects of one column, or among records
SURPLUS = "\0surplus"  # a column that is not null in the rows that have fields past that limit
Make = Callable[[str, Sequence[Any]], tuple[pa.Field, pa.Array]]  # a column from its name and values
_MANY = 100
_PACKED = {int: "q", float: "d", bool: "?"}
_SINGLE = {str: TEXT, int: pa.int64(), float: pa.float64()}
_field = lru_cache(maxsize=4096)(pa.field)
_nulls = lru_cache(maxsize=4)(pa.nulls)
_WRITTEN = b"written"
BARE = b"bare"  # text that may stand for anything, as in CSV
MIXED = b"mixed"  # each value as JSON, since they are of several types, or are objects or arrays yet to be split
VERBATIM = b"verbatim"  # text whose bytes are the value
_ADDRESS = re.compile(r"<(?:[^\s<>]|<locals>)*?(\w+)(?: [^\s]+)? at 0x[0-9a-fA-F]+>")
MOST_DIGITS = 38  # of a decimal
_MICROSECOND = timedelta(microseconds=1)
_SPAN_UNITS = ("days", "seconds", "microseconds")
SEPARATOR = ";"  # between the items of a declared array, or the members of a row, within a field of CSV
_POSSIBLE_US = ((datetime.min - WALL_EPOCH) // _MICROSECOND, (datetime.max - WALL_EPOCH) // _MICROSECOND)


def bare_field(name: str, decimal: str) -> pa.Field:
    """`decimal` is the mark that a fraction is likely to have, followed by "!" if that is certain."""
    return pa.field(name, TEXT, metadata={_WRITTEN: BARE, b"decimal": decimal})


def numerals_field(name: str) -> pa.Field:
    """Bare text of which every value is known to be a number, as JSON spells them."""
    return pa.field(name, TEXT, metadata={_WRITTEN: BARE, b"decimal": ".!", b"numerals": ""})


def mixed_field(name: str) -> pa.Field:
    return pa.field(name, TEXT, metadata={_WRITTEN: MIXED})


def verbatim_field(name: str) -> pa.Field:
    return pa.field(name, TEXT, metadata={_WRITTEN: VERBATIM})


def are_numerals(field: pa.Field) -> bool:
    return b"numerals" in (field.metadata or {})


def has_objects(field: pa.Field) -> bool:
    """Whether some values of a mixed column are Python's objects, whose text is only their address."""
    return b"objects" in (field.metadata or {})


def class_at_address(text: str) -> str | None:
    """The class of the object, if the text is such as `<Card object at 0x7f3a>`."""
    found = _ADDRESS.search(text)
    return found and found[1]


def written(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(_WRITTEN)


def decimal_of(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"decimal", b".").decode())


def has_decimals(field: pa.Field) -> bool:
    """Whether there are exact numbers, and no floats, among the values of a mixed column."""
    return b"exact" in (field.metadata or {})


def digits_of(number: Decimal) -> tuple[int, int]:
    """How many digits a number has before the point, and after it."""
    if not number.is_finite():
        return MOST_DIGITS + 1, 0
    return max(number.adjusted() + 1, 0), max(-int(number.as_tuple().exponent), 0)


def text_column(texts: Sequence[str], valid: Bools | None = None) -> pa.Array:
    if len(texts) >= _MANY:  # one call encodes them all, and NumPy finds where they end
        joined = np.frombuffer("\0".join(texts).encode(errors="backslashreplace") + b"\0", np.uint8)
        are_ends = joined == 0
        if len(ends := np.flatnonzero(are_ends)) == len(texts):
            return binary_column(np.append(0, ends - np.arange(len(ends))), joined[~are_ends], TEXT, valid)
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64, len(encoded) + 1)
    return binary_column(offsets, np.frombuffer(b"".join(encoded), np.uint8), TEXT, valid)


def with_nulls(column: pa.Array, valid: Bools) -> pa.Array:
    """The column with nulls wherever `valid` is false."""
    if valid.all():
        return column
    if column.offset or not (is_text(column.type) or pa.types.is_primitive(column.type)):
        return column.take(column_of(np.arange(len(column)), valid=valid))
    bitmap = pa.py_buffer(np.packbits(valid & valid_of(column), bitorder="little"))
    return pa.Array.from_buffers(column.type, len(column), [bitmap, *column.buffers()[1:]])


def plain(value: Any) -> Any:
    """A value as JSON can hold it."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, Mapping):
        return {str(name): plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    if isinstance(value, np.generic) or is_record(value):
        return plain(_native(value))
    return value.isoformat() if isinstance(value, date | time) else str(value)


def _native(value: Any) -> Any:
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if type(value).__name__ in ("NaTType", "NAType"):  # pandas' nulls, known without importing it
        return None
    if is_record(value) and not isinstance(value, tuple):
        return record_of(value)
    return value.item() if isinstance(value, np.generic) else value


def _family(kind: type) -> type:
    for family in (str, bool, int, float, datetime, Mapping):
        if issubclass(kind, family):
            return family
    return list if issubclass(kind, list | tuple) else kind


def _single(name: str, value: Any) -> tuple[pa.Field, pa.Array] | None:
    """A short cut for the commonest values, since rows often come one at a time."""
    kind = type(value)
    if kind is str:
        text = value.encode(errors="backslashreplace")
        buffers = [None, pa.py_buffer(struct.pack("qq", 0, len(text))), pa.py_buffer(text)]
    elif kind is float or (kind is int and abs(value) < 2**63):
        buffers = [None, pa.py_buffer(struct.pack("q" if kind is int else "d", value))]
    else:
        return None
    return _field(name, _SINGLE[kind]), pa.Array.from_buffers(_SINGLE[kind], 1, buffers)


def column_from(name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
    """A column that loses nothing of the values. If no one type would, it is marked as mixed."""
    if len(values) == 1 and (single := _single(name, values[0])):
        return single
    kinds = set(map(type, values))
    if not kinds <= {str, int, float, bool, dict, list, datetime, NoneType}:
        values = [_native(value) for value in values]
        kinds = set(map(type, values))
    valid = np.array([value is not None for value in values], bool) if NoneType in kinds else None
    try:
        column = _uniform(values, {_family(kind) for kind in kinds if kind is not NoneType}, valid)
    except (OverflowError, struct.error, TypeError, ValueError, pa.ArrowException):
        column = None
    if column is not None:
        return pa.field(name, column.type), column
    field, column = mixed_column(name, values)
    if Decimal in kinds and float not in kinds:
        field = field.with_metadata({**field.metadata, b"exact": b""})
    return field, column


def mixed_column(name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
    texts = [
        _text(value) if isinstance(value, float) and math.isfinite(value) else encode(plain(value)) for value in values
    ]
    field, valid = mixed_field(name), np.array([value is not None for value in values], np.bool_)
    if any(" at 0x" in text and not isinstance(value, str) for text, value in zip(texts, values, strict=True)):
        field = field.with_metadata({**field.metadata, b"objects": b""})
    return field, text_column(texts, valid)


def json_column(name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
    """A column of values that were JSON. Numbers keep their spelling, and objects and arrays are text again."""
    kinds = set(map(type, values)) - {NoneType}
    if kinds <= {str} or kinds == {bool}:
        return column_from(name, values)
    valid = np.array([value is not None for value in values], np.bool_)
    if kinds <= {int, float, Numeral}:
        return numerals_field(name), text_column(["" if each is None else as_spelled(each) for each in values], valid)
    return mixed_field(name), text_column(list(map(encode, values)), valid)


def _uniform(values: Sequence[Any], families: set[type], valid: Bools | None) -> pa.Array | None:
    def filled(filler: Any) -> Sequence[Any]:
        return values if valid is None else [filler if value is None else value for value in values]

    if not families:
        return pa.nulls(len(values))
    if families == {str}:
        return text_column(filled(""), valid)
    if families in ({int}, {float}, {bool}):
        code = _PACKED[families.pop()]
        return column_of(np.frombuffer(struct.pack(f"{len(values)}{code}", *filled(0)), code), valid=valid)
    if families == {int, float}:
        floats = np.frombuffer(struct.pack(f"{len(values)}d", *filled(0)))
        large = (values[index] for index in np.flatnonzero(np.abs(floats) >= 2**53).tolist())
        is_exact = all(abs(value) <= 2**53 for value in large if isinstance(value, int))
        return column_of(floats, valid=valid) if is_exact else None
    if families == {datetime}:
        aware = next(value for value in values if value is not None).utcoffset() is not None
        epoch = EPOCH if aware else WALL_EPOCH
        spans = list(map(sub, filled(epoch), repeat(epoch)))
        whole_days, seconds, micros = (np.fromiter(map(attrgetter(unit), spans), np.int64) for unit in _SPAN_UNITS)
        micros = (whole_days * 86_400 + seconds) * 10**6 + micros
        are_plain = set(map(type, values)) <= {datetime, NoneType}
        nanos = [] if are_plain else [getattr(value, "nanosecond", 0) for value in values]  # pandas' times have them
        ticks, unit = (micros * 1000 + np.array(nanos), "ns") if any(nanos) else (micros, "us")
        return column_of(ticks, pa.timestamp(unit, "UTC" if aware else None), valid)
    mask = None if valid is None else column_of(~valid)
    if families == {Mapping}:
        return struct_of(
            members_from(filled({}), are_native=True), np.ones(len(values), np.bool_) if valid is None else valid
        )
    if families == {list}:
        field, items = column_from("item", list(chain.from_iterable(filled(()))))
        offsets = np.fromiter(accumulate(map(len, filled(())), initial=0), np.int32)
        return pa.ListArray.from_arrays(column_of(offsets), items, pa.list_(field), mask=mask)
    if families <= {Decimal, int}:
        numbers = list(map(Decimal, filled(0)))
        wholes, places = map(max, zip(*map(digits_of, numbers), strict=True))
        if wholes + places > MOST_DIGITS:
            return None
        return text_column([format(number, "f") for number in numbers], valid).cast(pa.decimal128(MOST_DIGITS, places))
    if families == {date}:
        days = [value.toordinal() - WALL_EPOCH.toordinal() for value in filled(WALL_EPOCH)]
        return column_of(np.array(days, np.int32), pa.date32(), valid)
    return pa.array(values) if len(families) == 1 else None


def struct_of(members: Sequence[tuple[pa.Field, pa.Array]], valid: Bools) -> pa.Array:
    """A column of objects, which may have no members."""
    bitmap = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    kind = pa.struct([field for field, _ in members])
    return pa.Array.from_buffers(kind, len(valid), [bitmap], children=[column for _, column in members])


def items_in(lists: pa.Array) -> tuple[Ints, pa.Array]:
    """The offsets of a column of arrays, from 0, and the items that they stand for."""
    offsets = values_of(lists.offsets.cast(pa.int64()), np.int64)
    return offsets - offsets[0], lists.values.slice(offsets[0], offsets[-1] - offsets[0])


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    offsets = column_of(items_in(lists)[0].astype(np.int32))
    return pa.ListArray.from_arrays(offsets, items, mask=column_of(~valid_of(lists)))


def members_from(
    rows: Sequence[Mapping[Any, Any]],
    names: Iterable[Any] | None = None,
    make: Make = column_from,
    *,
    are_native: bool = False,
) -> list[tuple[pa.Field, pa.Array]]:
    """A column for each of these keys, or else for every key. `are_native`: `make` leaves plain values as they are."""
    surplus = []
    keys = dict.fromkeys(keys_of(rows) if names is None else names)
    if names is None and len(keys) > MOST_FIELDS:
        counts = Counter(chain.from_iterable(row for row in rows if len(row) <= MOST_FIELDS))
        # Keys that are really ids would make a column each, nearly all null. Only keys in common use are kept.
        keys = {
            key: None
            for key, count in counts.most_common(MOST_FIELDS)
            if len(counts) <= MOST_FIELDS or count * 100 >= len(rows)
        }
        surplus = [column_from(SURPLUS, [None if row.keys() <= keys.keys() else True for row in rows])]
        rows = [row if row.keys() <= keys.keys() else {} for row in rows]

    def member(key: Any) -> tuple[pa.Field, pa.Array]:
        if are_native and (column := plain_column(rows, key)) is not None:
            return pa.field(_name(key), column.type), column
        return make(_name(key), _values_at(rows, key))

    return [*map(member, keys), *surplus]


def keys_of(rows: Sequence[Mapping[Any, Any]]) -> Iterable[Any]:
    """In order of first appearance."""
    if rows and len(set().union(*rows)) == len(rows[0]):
        return rows[0]
    return dict.fromkeys(chain.from_iterable(rows))


def _values_at(rows: Sequence[Mapping[Any, Any]], key: Any) -> list[Any]:
    try:
        return list(map(itemgetter(key), rows))
    except KeyError:
        return [row.get(key) for row in rows]


@lru_cache(maxsize=4096, typed=True)
def _name(key: Any) -> str:
    return str(key).encode(errors="backslashreplace").decode()


def batch_of(columns: Sequence[tuple[pa.Field, pa.Array]], count: int) -> pa.RecordBatch:
    """Rows from their columns. The count is kept even if there is no column."""
    if not columns:
        return pa.RecordBatch.from_arrays([pa.nulls(count)], names=[""]).select([])
    return pa.RecordBatch.from_arrays([column for _, column in columns], schema=pa.schema([f for f, _ in columns]))


def unread(name: str, count: int) -> tuple[pa.Field, pa.Array]:
    """A column that the job does not need. Only its name is kept, for messages."""
    return _field(_name(name), pa.null()), _nulls(count)


def values_in(field: pa.Field, column: pa.Array) -> list[Any]:
    """The values from which `column_from` would make this column."""
    if written(field) == MIXED:
        return [None if text is None else decode(text) for text in column.to_pylist()]
    kind = column.type
    if pa.types.is_struct(kind):
        members = [values_in(member, inner) for member, inner in zip(kind, column.flatten(), strict=True)]
        rows = zip(valid_of(column), *members, strict=True)
        return [dict(zip(kind.names, row, strict=True)) if valid else None for valid, *row in rows]
    if is_list(kind):
        items = iter(values_in(kind.value_field, column.flatten()))
        return [None if count is None else list(islice(items, count)) for count in column.value_lengths().to_pylist()]
    if are_numerals(field):
        return [text and decode(text.replace("inf", "Infinity")) for text in column.to_pylist()]
    if pa.types.is_timestamp(kind):  # to_pylist would import pandas
        micros = column.cast(pa.timestamp("us", kind.tz), safe=False).view(pa.int64()).to_pylist()
        epoch, (first, last) = EPOCH if kind.tz else WALL_EPOCH, _POSSIBLE_US
        return [epoch + us * _MICROSECOND if us is not None and first <= us <= last else us for us in micros]
    return list(column.to_pylist())


def as_text(field: pa.Field, column: pa.Array, fraction: Callable[[float], str] = as_spelled) -> pa.Array:
    """Any column as text. Objects and arrays become JSON, whose fractions are written by `fraction`."""
    if written(field) == MIXED:
        distinct = column.dictionary_encode()
        return text_column([unquoted(text, fraction) for text in distinct.dictionary.to_pylist()]).take(
            distinct.indices
        )
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type) or is_text(column.type):
        return column.cast(TEXT)
    return text_column([_text(plain(value)) for value in values_in(field, column)], valid_of(column))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")  # as Arrow writes it
    return value if isinstance(value, str) else encode(value)


TRUE_WORDS, FALSE_WORDS = text_column(["t", "true", "y", "yes", "1"]), text_column(["f", "false", "n", "no", "0"])
