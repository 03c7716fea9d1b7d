"""The type in which values meet, and the casts that bring them there."""

import re
from collections.abc import Sequence
from functools import reduce

import pyarrow as pa
from pyarrow import types

from panewise.columns.times import PER_SECOND, plausible_unit
from panewise.columns.types import is_list, is_number, is_text
from panewise.expr.casts import cast
from panewise.expr.datatypes import (
    BIGINT,
    BOOLEAN,
    DIGITS,
    DOUBLE,
    MOST_DIGITS,
    NULL,
    TEXT,
    is_exact,
    is_instant,
    is_moment,
    type_name,
)
from panewise.expr.tree import Expr, called, constant, like
from panewise.expr.vectors import Vector, nulls

_INTEGER_DIGITS = {8: 3, 16: 5, 32: 10, 64: 19}
_OFFSET = r":\d\d(\.\d*)? ?(Z|[-+]\d\d(:?\d\d)?)$"


def digits_of(kind: pa.DataType, bits: int = 64) -> tuple[int, int]:
    """The precision and scale of a decimal or integer type."""
    if types.is_decimal(kind):
        return kind.precision, kind.scale
    return 20 if kind == pa.uint64() else _INTEGER_DIGITS[min(bits, kind.bit_width)], 0


def decimal(precision: int, scale: int) -> pa.DataType:
    """Past 38 digits, Flink gives up digits after the point, but keeps six."""
    if precision > MOST_DIGITS:
        precision, scale = MOST_DIGITS, max(MOST_DIGITS - (precision - scale), min(scale, 6))
    return pa.decimal128(precision, scale)


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if first == second or NULL in (first, second):
        return second if first == NULL else first
    if is_text(first) or is_text(second):
        return TEXT if not (types.is_nested(first) or types.is_nested(second)) else None
    if is_number(first) and is_number(second):
        if not (is_exact(first) and is_exact(second)):
            return DOUBLE
        if types.is_signed_integer(first) and types.is_signed_integer(second):
            return max(first, second, key=lambda kind: kind.bit_width)
        if types.is_integer(first) and types.is_integer(second):
            return BIGINT
        (p1, s1), (p2, s2) = digits_of(first), digits_of(second)
        whole = max(p1 - s1, p2 - s2)
        return pa.decimal128(min(MOST_DIGITS, whole + max(s1, s2)), min(MOST_DIGITS - whole, max(s1, s2)))
    if is_moment(first) and is_moment(second):
        stamps = [kind for kind in (first, second) if types.is_timestamp(kind)] or [pa.timestamp("s")]
        return pa.timestamp(max((kind.unit for kind in stamps), key=DIGITS.__getitem__), stamps[0].tz or stamps[-1].tz)
    if is_list(first) and is_list(second):
        item = common_type(first.value_type, second.value_type)
        return None if item is None else pa.list_(item)
    if types.is_map(first) and types.is_map(second):
        key, item = common_type(first.key_type, second.key_type), common_type(first.item_type, second.item_type)
        return None if key is None or item is None else pa.map_(key, item)
    if types.is_struct(first) and types.is_struct(second) and first.names == second.names:
        members = [common_type(mine.type, theirs.type) for mine, theirs in zip(first, second, strict=True)]
        return None if None in members else pa.struct(zip(first.names, members, strict=True))
    if all(map(types.is_time, (first, second))) or all(map(types.is_duration, (first, second))):
        return max(first, second, key=lambda kind: DIGITS[kind.unit])
    return None


def awaiting_numbers(value: Expr) -> Expr:
    """A column of booleans that nobody declared may yet hold numbers. Where one is needed, only its rows fail."""
    if value.type != BOOLEAN or value.declared is not False or value.term.op not in ("COLUMN", "ITEM"):
        return value

    def compute(flags: Vector) -> Vector:
        failed = flags.failing(flags.present, lambda row: f"{value.term} is {flags.item(row)}, which is not a number")
        return nulls(BIGINT, flags.length).after(failed)

    return like(called(BIGINT, compute, value), value)


def loosened(values: Sequence[Expr]) -> list[Expr]:
    """An integer column that nobody declared may yet hold fractions, so a constant such as 1.5 meets it as a DOUBLE."""
    if any(is_number(value.type) for value in values):
        values = list(map(awaiting_numbers, values))
    if not any(value.declared is False and types.is_integer(value.type) for value in values):
        return list(values)
    return [
        cast(value, DOUBLE) if value.declared is None and types.is_decimal(value.type) else value for value in values
    ]


def _epochs_as_times(values: Sequence[Expr]) -> Sequence[Expr]:
    """A column of epoch numbers that nobody declared is read as times, and so is a number that it is compared with."""
    if not any(value.declared is False and is_instant(value.type) for value in values):
        return values

    def as_time(value: Expr) -> Expr:
        whole = value.term.op == "NUMBER" and types.is_integer(value.type)
        if not (whole and (unit := plausible_unit(int(value.term.value)))):
            return value
        return like(constant(int(value.term.value) * 10**6 // PER_SECOND[unit], pa.timestamp("us", "UTC")), value)

    return list(map(as_time, values))


def _meeting(values: Sequence[Expr]) -> pa.DataType:
    def meet(kind: pa.DataType, value: Expr) -> pa.DataType:
        met = common_type(kind, value.type)
        if met is None:
            problem = f"{value.term} is {type_name(value.type)}, which does not go with {type_name(kind)}."
            raise value.term.place.error(f"{problem} CAST one of them.")
        return met

    return reduce(meet, values, NULL)


def unified(values: Sequence[Expr], zone: str) -> list[Expr]:
    """The values in one type."""
    values = loosened(values)
    kind = _meeting(values)
    return [cast(value, kind, zone) for value in values]


def comparable(values: Sequence[Expr], zone: str) -> list[Expr]:
    """The values in one type in which to compare them. Text that is compared with something else is read as that."""
    values = loosened(_epochs_as_times(values))
    others = [value for value in values if value.type not in (TEXT, NULL)]
    kind = _meeting(others or values)
    if kind == BIGINT and any(value.type == pa.uint64() for value in values):
        kind = pa.decimal128(20, 0)
    if others and any(value.type == TEXT for value in values):
        if is_exact(kind):  # '2.5' must not be cut to the other side's digits
            kind = pa.decimal128(MOST_DIGITS, max(18, digits_of(kind)[1]))
        elif types.is_timestamp(kind):
            offset = any(value.term.op == "TEXT" and re.search(_OFFSET, value.term.value) for value in values)
            kind = pa.timestamp("us", kind.tz or (zone if offset else None))
    return [cast(value, kind, zone, saturating=True) for value in values]
