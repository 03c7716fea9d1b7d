"""SQL's types as Arrow's, and their names in DuckDB and in messages."""

import re

import pyarrow as pa

from panewise.columns.types import TEXT, is_list
from panewise.errors import UsageError

BYTES, BOOLEAN, NULL = pa.large_binary(), pa.bool_(), pa.null()
INT, BIGINT, DOUBLE = pa.int32(), pa.int64(), pa.float64()
DATE, TIME, TIMESTAMP = pa.date32(), pa.time32("ms"), pa.timestamp("ms")
ELAPSED, MONTHS = pa.duration("ms"), pa.month_day_nano_interval()
DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # of a timestamp, after the point

_NAMES = {
    pa.int8(): "TINYINT",
    pa.int16(): "SMALLINT",
    INT: "INT",
    BIGINT: "BIGINT",
    pa.float32(): "FLOAT",
    pa.uint8(): "UTINYINT",
    pa.uint16(): "USMALLINT",
    pa.uint32(): "UINTEGER",
    pa.uint64(): "UBIGINT",
    DOUBLE: "DOUBLE",
    BOOLEAN: "BOOLEAN",
    NULL: "INT",
    MONTHS: "BIGINT",
    **dict.fromkeys((TEXT, pa.string(), pa.string_view()), "STRING"),
    **dict.fromkeys((BYTES, pa.binary(), pa.binary_view()), "BLOB"),
}


def is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_instant(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz)


def is_interval(kind: pa.DataType) -> bool:
    return bool(pa.types.is_duration(kind) or kind == MONTHS)


def duck_type(kind: pa.DataType) -> str:
    if kind in _NAMES:
        return _NAMES[kind]
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if pa.types.is_temporal(kind):
        return {"timestamp": "TIMESTAMP", "date": "DATE", "time": "TIME"}.get(
            re.split(r"\W|\d", str(kind))[0], "BIGINT"
        )
    if pa.types.is_map(kind):
        return f"MAP({duck_type(kind.key_type)}, {duck_type(kind.item_type)})"
    if is_list(kind):
        return duck_type(kind.value_type) + "[]"
    if pa.types.is_struct(kind) and "\0" not in "".join(kind.names):
        members = ('"{}" {}'.format(member.name.replace('"', '""'), duck_type(member.type)) for member in kind)
        return f"STRUCT({', '.join(members)})"
    raise UsageError(f"SQL cannot compute with a column of type {kind}.")


def type_name(kind: pa.DataType) -> str:
    """The type as messages spell it."""
    if is_interval(kind) or kind == NULL:
        return "NULL" if kind == NULL else "INTERVAL"
    return "TIMESTAMP_LTZ" if is_instant(kind) else duck_type(kind)
