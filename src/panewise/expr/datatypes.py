"""SQL's types as Arrow's, and their names in messages."""

import pyarrow as pa
from pyarrow import types

from panewise.columns.types import TEXT as TEXT
from panewise.columns.types import is_binary, is_list, is_text

BYTES, BOOLEAN, NULL = pa.large_binary(), pa.bool_(), pa.null()
INT, BIGINT, FLOAT, DOUBLE = pa.int32(), pa.int64(), pa.float32(), pa.float64()
DATE, TIME, TIMESTAMP = pa.date32(), pa.time32("ms"), pa.timestamp("ms")
ELAPSED, MONTHS = pa.duration("ms"), pa.month_day_nano_interval()
DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # of a timestamp, after the point
MOST_DIGITS = 38  # of a decimal

_INTEGERS = {8: "TINYINT", 16: "SMALLINT", 32: "INT", 64: "BIGINT"}
_NAMES = {TEXT: "STRING", BYTES: "BLOB", BOOLEAN: "BOOLEAN", NULL: "NULL", FLOAT: "FLOAT", DOUBLE: "DOUBLE"}


def is_exact(kind: pa.DataType) -> bool:
    return bool(types.is_integer(kind) or types.is_decimal(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) or types.is_date(kind))


def is_instant(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(kind) and kind.tz)


def is_interval(kind: pa.DataType) -> bool:
    return bool(types.is_duration(kind) or kind == MONTHS)


def sql_type(kind: pa.DataType) -> pa.DataType:
    """The type in which expressions see a column. Arrow has several layouts for some of SQL's types."""
    if types.is_dictionary(kind):
        return sql_type(kind.value_type)
    if is_text(kind):
        return TEXT
    if is_binary(kind):
        return BYTES
    if types.is_decimal(kind) and kind.precision <= MOST_DIGITS:
        return pa.decimal128(kind.precision, kind.scale)
    if types.is_decimal(kind) or types.is_float16(kind):
        return DOUBLE
    if types.is_date(kind):
        return DATE
    if types.is_fixed_size_list(kind):
        return pa.list_(kind.value_type)
    return ELAPSED if kind == pa.duration("s") else kind


def type_name(kind: pa.DataType) -> str:
    """The type as messages spell it, and the descriptions by which checkpoints know their steps."""
    kind = sql_type(kind)
    if kind in _NAMES:
        return _NAMES[kind]
    if types.is_integer(kind):
        return _INTEGERS[kind.bit_width] + (" UNSIGNED" if types.is_unsigned_integer(kind) else "")
    if types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if is_interval(kind):
        return "INTERVAL"
    if types.is_temporal(kind):
        return "TIMESTAMP_LTZ" if is_instant(kind) else _name_within(kind)
    if types.is_map(kind):
        return f"MAP({_name_within(kind.key_type)}, {_name_within(kind.item_type)})"
    if is_list(kind):
        return _name_within(kind.value_type) + "[]"
    if types.is_struct(kind):
        members = ('"{}" {}'.format(member.name.replace('"', '""'), _name_within(member.type)) for member in kind)
        return f"STRUCT({', '.join(members)})"
    return str(kind)


def _name_within(kind: pa.DataType) -> str:
    if is_moment(kind) or types.is_time(kind):
        return "TIMESTAMP" if types.is_timestamp(kind) else "DATE" if types.is_date(kind) else "TIME"
    return type_name(kind)
