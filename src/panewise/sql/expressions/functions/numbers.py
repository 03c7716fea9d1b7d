"""Arithmetic, with Flink's result types, and mathematical functions."""

import pyarrow as pa
from pyarrow import types

from panewise.columns.types import TEXT, is_number, is_text
from panewise.sql.expressions.casts import cast, decimal, digits_of, loosened, unified
from panewise.sql.expressions.datatypes import BIGINT, DOUBLE, NULL, is_exact, is_interval, type_name
from panewise.sql.expressions.functions.registry import Call, function, template, whole_constant
from panewise.sql.expressions.functions.times import rounded_time, time_arithmetic
from panewise.sql.expressions.values import Value, fill, typed

for _name in "SQRT EXP LN LOG10 LOG2 SIN COS TAN COT ASIN ACOS ATAN SINH COSH TANH DEGREES RADIANS".split():  # noqa: SIM905
    template(_name, "d", DOUBLE, _name + "({0})")
template("POWER, POW", "dd", DOUBLE, "pow({0}, {1})")
template("ATAN2", "dd", DOUBLE, "atan2({0}, {1})")
template("PI", "", DOUBLE, "pi()")
template("E", "", DOUBLE, "exp(1)")
template("BIN", "i", TEXT, "bin({0})")


def number_of(value: Value) -> Value:
    if is_text(value.type):
        return cast(value, DOUBLE)
    if not is_number(value.type):
        raise value.term.place.error(f"A number is needed here, but {value.term} is {type_name(value.type)}.")
    return value


@function("LOG", "d|d")
def _logarithm(call: Call, *values: Value) -> Value:
    return typed(DOUBLE, "ln({1}) / ln({0})" if len(values) == 2 else "ln({0})", *values)


@function("+, -, *, /, %, MOD", "oo")
def arithmetic(call: Call, left: Value, right: Value) -> Value:
    operator = call.term.op.replace("MOD", "%")
    if NULL in (left.type, right.type):
        return Value("NULL", NULL)
    if types.is_temporal(left.type) or types.is_temporal(right.type):
        return time_arithmetic(call, left, right)
    left, right = loosened([number_of(left), number_of(right)])
    if is_exact(left.type) and is_exact(right.type) and (types.is_decimal(left.type) or types.is_decimal(right.type)):
        return decimal_arithmetic(operator, left, right)
    kind = unified([left, right], call.zone)[0].type
    if pa.float32() in (left.type, right.type) and not {left.type, right.type} - {pa.float32(), pa.int32(), BIGINT}:
        kind = pa.float32()
    if types.is_integer(kind) and not call.declared:
        kind = DOUBLE if operator == "/" else BIGINT
    elif types.is_integer(kind) and operator == "/":
        operator = "//"
    return Value(fill(f"{{0}} {operator} {{1}}", cast(left, kind), cast(right, kind)), kind)


def decimal_arithmetic(operator: str, left: Value, right: Value) -> Value:
    (p1, s1), (p2, s2) = digits_of(left.type, left.bits), digits_of(right.type, right.bits)
    if operator == "/":
        scale = max(6, s1 + p2 + 1)
        return quotient(left, right, decimal(p1 - s1 + s2 + scale, scale))
    if operator == "*":
        kind = decimal(p1 + p2 + 1, s1 + s2)
        left, right = (
            cast(v, pa.decimal128(max(kind.precision, p), s)) for v, p, s in ((left, p1, s1), (right, p2, s2))
        )
        if s1 + s2 <= max(kind.scale, 18):
            return typed(kind, "{0} * {1}", left, right)
        # The full product would not fit in 38 digits, so whole parts and fractions are multiplied apart.
        wide = f"DECIMAL(38, {max(s1, s2, kind.scale)})"
        terms = ("trunc({0}) * {1}", "({0} % 1) * trunc({1})", "({0} % 1) * ({1} % 1)")
        return typed(kind, " + ".join(f"CAST({term} AS {wide})" for term in terms), left, right)
    scale = max(s1, s2)
    whole = min(p1 - s1, p2 - s2) if operator == "%" else max(p1 - s1, p2 - s2) + 1
    working = pa.decimal128(min(38, max(p1 - s1, p2 - s2) + 1 + scale), scale)
    return typed(
        decimal(max(1, whole + scale), scale), f"{{0}} {operator} {{1}}", cast(left, working), cast(right, working)
    )


def quotient(left: Value, right: Value, kind: pa.DataType) -> Value:
    """Exact division, rounded half up. DuckDB's own goes through DOUBLE, so this one divides the digits."""
    shift = kind.scale + digits_of(right.type)[1] - digits_of(left.type)[1]
    over, under = (
        f"CAST(replace(CAST({value.sql} AS STRING), '.', '') || '{'0' * zeros}' AS HUGEINT)"
        for value, zeros in ((left, shift), (right, -shift))
    )
    digits = fill("{0} // {1} + if(2 * abs({0} % {1}) >= abs({1}), sign({0}) * sign({1}), 0)", over, under)
    return typed(kind, f"CAST({{0}} AS DECIMAL(38, 0)) * CAST('1e-{kind.scale}' AS DECIMAL(38, {kind.scale}))", digits)


@function("NEGATIVE, ABS", "r")
def _signed(call: Call, value: Value) -> Value:
    value = value if is_interval(value.type) or value.type == NULL else number_of(value)
    return typed(value.type, "abs({0})" if call.term.op == "ABS" else "- {0}", value)


@function("SIGN", "n")
def _sign(call: Call, value: Value) -> Value:
    return typed(value.type, "sign({0})", value)


@function("FLOOR, CEIL, CEILING", "a|w")
def _whole(call: Call, value: Value, unit: str | None = None) -> Value:
    if value.type == NULL or (types.is_integer(value.type) and not unit):
        return value
    if unit:
        return rounded_time(call, value, unit, up=call.term.op != "FLOOR")
    value = number_of(value)
    kind = pa.decimal128(value.type.precision, 0) if types.is_decimal(value.type) else value.type
    return typed(kind, call.term.op + "({0})", value)


@function("ROUND, TRUNCATE", "n|i")
def _round(call: Call, value: Value, places: Value | None = None) -> Value:
    count, kind = whole_constant(places), value.type
    name = "round" if call.term.op == "ROUND" else "trunc"
    if types.is_floating(kind):
        # Flink rounds the digits that are printed, so 1.005 goes up although the double lies below it.
        scale = min(max(count, 0), 20) if name == "round" and count >= 0 else 20
        printed = f"TRY_CAST(CAST({{0}} AS STRING) AS DECIMAL(38, {scale}))"
        return typed(kind, f"coalesce(CAST(CAST({name}({printed}, {count}) AS STRING) AS DOUBLE), {{0}})", value)
    precision, scale = digits_of(kind)
    if count >= scale:
        return value
    wide = cast(value, pa.decimal128(min(38, precision + 1), scale))
    if types.is_decimal(kind):
        kind = pa.decimal128(min(38, 1 + precision - scale + max(count, 0)), max(count, 0))
    return typed(kind, f"{name}({{0}}, {count})", wide)
