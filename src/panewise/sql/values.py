"""A term once its columns are known: DuckDB's SQL, with the type that Flink gives it.

Within that SQL an instant is a TIMESTAMP on the UTC clock, and an interval is a number of milliseconds or months.
"""

import re
from dataclasses import dataclass

import pyarrow as pa

from panewise.errors import UsageError
from panewise.sql.syntax import Term, quoted

TEXT, BYTES, BOOLEAN, NULL = pa.large_string(), pa.large_binary(), pa.bool_(), pa.null()
INT, BIGINT, DOUBLE = pa.int32(), pa.int64(), pa.float64()
DATE, TIME, TIMESTAMP = pa.date32(), pa.time32("ms"), pa.timestamp("ms")
ELAPSED, MONTHS = pa.duration("ms"), pa.month_day_nano_interval()
_LONG_SQL = 400  # characters, beyond which an argument is not written out twice

_NAMES = {
    **{pa.int8(): "TINYINT", pa.int16(): "SMALLINT", INT: "INT", BIGINT: "BIGINT", pa.float32(): "FLOAT"},
    **{pa.uint8(): "UTINYINT", pa.uint16(): "USMALLINT", pa.uint32(): "UINTEGER", pa.uint64(): "UBIGINT"},
    **{DOUBLE: "DOUBLE", BOOLEAN: "BOOLEAN", NULL: "INT", MONTHS: "BIGINT"},
    **dict.fromkeys((TEXT, pa.string(), pa.string_view()), "STRING"),
    **dict.fromkeys((BYTES, pa.binary(), pa.binary_view()), "BLOB"),
}


@dataclass(frozen=True)
class Value:
    sql: str
    type: pa.DataType
    declared: bool | None = None  # whether DDL or CAST gave the type; None for a constant, which follows the others
    term: Term = Term("NULL")


def is_text(kind: pa.DataType) -> bool:
    return _NAMES.get(kind) == "STRING"


def is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def is_number(kind: pa.DataType) -> bool:
    return is_exact(kind) or bool(pa.types.is_floating(kind))


def is_moment(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def is_instant(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz)


def is_interval(kind: pa.DataType) -> bool:
    return bool(pa.types.is_duration(kind) or kind == MONTHS)


def is_array(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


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
    if is_array(kind):
        return duck_type(kind.value_type) + "[]"
    if pa.types.is_struct(kind):
        members = ('"{}" {}'.format(member.name.replace('"', '""'), duck_type(member.type)) for member in kind)
        return f"STRUCT({', '.join(members)})"
    raise UsageError(f"SQL cannot compute with a column of type {kind}.")


def type_name(kind: pa.DataType) -> str:
    """The type as messages spell it."""
    if is_interval(kind) or kind == NULL:
        return "NULL" if kind == NULL else "INTERVAL"
    return "TIMESTAMP_LTZ" if is_instant(kind) else duck_type(kind)


def literal(text: str) -> str:
    """Text as SQL. Braces are spelled out too, so the result may be part of a template."""
    text = quoted(text.encode(errors="replace").decode())
    return "(" + re.sub("[{\0]", lambda odd: f"' || chr({ord(odd[0])}) || '", text) + ")"


def fill(template: str, *arguments: Value | str) -> str:
    """Put arguments where {0}, {1}, ... stand. A long one is computed once, or nested calls would grow exponentially."""
    texts = [argument.sql if isinstance(argument, Value) else argument for argument in arguments]
    shared = [i for i, text in enumerate(texts) if len(text) > _LONG_SQL and template.count(f"{{{i}}}") > 1]
    sql = re.sub(r"\{(\d+)\}", lambda hole: f"v{hole[1]}" if int(hole[1]) in shared else texts[int(hole[1])], template)
    for index in shared:
        sql = f"list_transform([{texts[index]}], lambda v{index}: {sql})[1]"
    return f"({sql})"


def typed(kind: pa.DataType, template: str, *arguments: Value | str) -> Value:
    return Value(f"CAST({fill(template, *arguments)} AS {duck_type(kind)})", kind)


def wall_sql(instant: str, zone: str) -> str:
    """What the zone's clock shows at an instant."""
    return instant if zone == "UTC" else f"timezone({literal(zone)}, timezone('UTC', {instant}))"


def instant_sql(wall: str, zone: str) -> str:
    """When the zone's clock shows a reading: as in Java, and unlike in DuckDB, the first time if there are two."""
    if zone == "UTC":
        return wall
    convert = f"timezone('UTC', timezone({literal(zone)}, %s))"
    by_earlier_offset = "(" + convert % "{0} - INTERVAL 1 DAY" + " + INTERVAL 1 DAY)"
    return fill(f"if({wall_sql(by_earlier_offset, zone)} = {{0}}, {by_earlier_offset}, {convert % '{0}'})", wall)
