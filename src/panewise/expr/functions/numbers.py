"""Arithmetic, with Flink's result types, and mathematical functions."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import add, floordiv, mod, mul, neg, sub, truediv
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from panewise.columns.arrays import AnyArray, Floats
from panewise.columns.types import is_number
from panewise.expr import exact
from panewise.expr.casts import cast
from panewise.expr.coercion import awaiting_numbers, common_type, decimal, digits_of, loosened
from panewise.expr.datatypes import BIGINT, DOUBLE, FLOAT, INT, NULL, TEXT, is_exact, is_interval, type_name
from panewise.expr.functions.registry import CallSite, function, template, whole_constant
from panewise.expr.functions.times import rounded_time, time_arithmetic
from panewise.expr.tree import COSTLY, Call, Expr, Frame, SpecialForm, UnlessNull, called, constant, mapped, null
from panewise.expr.vectors import Vector, all_valid, from_numpy

_OPERATORS: dict[str, Callable[..., Any]] = {"+": add, "-": sub, "*": mul, "/": truediv, "%": np.fmod}
_OF_INTEGERS = {"+": add, "-": sub, "*": mul, "/": floordiv, "%": mod}


def _power(base: Floats, exponent: Floats) -> Floats:
    return np.where((abs(base) == 1) & ~np.isfinite(exponent), np.nan, np.power(base, exponent))  # as in Java


_MATHEMATICS: dict[str, Callable[..., AnyArray]] = {
    **{name.upper(): getattr(np, name) for name in ("sqrt", "exp", "log10", "log2", "degrees", "radians")},
    **{
        name.upper(): getattr(np, name)
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
    },
    "LN": np.log,
    "COT": lambda angles: 1 / np.tan(angles),
    "LOG": lambda first, second=None: np.log(first) if second is None else np.log(second) / np.log(first),
    "ATAN2": np.atan2,
    **dict.fromkeys(("POWER", "POW"), _power),
}
template("BIN", "i", TEXT, "bin({0})")


def _mathematics(call: CallSite, *values: Expr) -> Expr:
    return mapped(DOUBLE, _MATHEMATICS[call.term.op], *values)


for _name in _MATHEMATICS:
    function(_name, {"LOG": "d|d", "ATAN2": "dd", "POWER": "dd", "POW": "dd"}.get(_name, "d"))(_mathematics)


@function("PI, E", "")
def _constant(call: CallSite) -> Expr:
    return constant(math.pi if call.term.op == "PI" else math.e, DOUBLE)


def number_of(value: Expr) -> Expr:
    value = awaiting_numbers(value)
    if value.type == TEXT:
        return cast(value, DOUBLE)
    if not is_number(value.type):
        raise value.term.place.error(f"A number is needed here, but {value.term} is {type_name(value.type)}.")
    return value


@function("+, -, *, /, %, MOD", "oo")
def _arithmetic(call: CallSite, left: Expr, right: Expr) -> Expr:
    if NULL in (left.type, right.type):
        return null()
    if types.is_temporal(left.type) or types.is_temporal(right.type):
        return time_arithmetic(call, left, right)
    return arithmetic(call.term.op.replace("MOD", "%"), left, right, declared=call.declared)


def arithmetic(operator: str, left: Expr, right: Expr, *, declared: bool) -> Expr:
    left, right = loosened([number_of(left), number_of(right)])
    kinds = {left.type, right.type}
    if all(map(is_exact, kinds)) and any(map(types.is_decimal, kinds)):
        return decimal_call(operator, _decimal_type(operator, left, right), left, right)
    kind: pa.DataType = (
        FLOAT if FLOAT in kinds and kinds <= {FLOAT, INT, BIGINT} else common_type(left.type, right.type)
    )
    if types.is_integer(kind) and not declared:
        kind = DOUBLE if operator == "/" else BIGINT
    elif types.is_unsigned_integer(kind):
        kind = BIGINT
    left, right = cast(left, kind), cast(right, kind)
    if types.is_integer(kind):
        plain = UnlessNull(partial(_of_integers, operator, 2 ** (kind.bit_width - 1)))
        return called(kind, partial(exact.integer_arithmetic, operator, kind), left, right, plain=plain)
    if operator == "%" and not declared:
        return called(kind, _remainder_as_of_integers, left, right)
    return mapped(kind, _OPERATORS[operator], left, right, plain=kind == DOUBLE and operator != "%")


def _of_integers(operator: str, limit: int, left: int, right: int) -> int:
    """Python's own arithmetic, where that is the same: with no overflow, and no division of negative numbers."""
    result: int = _OF_INTEGERS[operator](left, right)
    if not -limit <= result < limit or (operator in "/%" and min(left, right) < 0):
        raise ArithmeticError
    return result


def _remainder_as_of_integers(left: Vector, right: Vector) -> Vector:
    """The column may have held only integers so far, and then a zero failed its row."""
    result = from_numpy(np.fmod(left.values, right.values), left.type, all_valid(left, right))
    return result.failing(right.values == 0, exact.by_zero)


def decimal_call(operator: str, kind: pa.DataType, left: Expr, right: Expr) -> Expr:
    return called(kind, partial(exact.decimal_arithmetic, operator, kind), left, right)


def _decimal_type(operator: str, left: Expr, right: Expr) -> pa.DataType:
    (p1, s1), (p2, s2) = digits_of(left.type, left.bits), digits_of(right.type, right.bits)
    if operator == "/":
        scale = max(6, s1 + p2 + 1)
        return decimal(p1 - s1 + s2 + scale, scale)
    if operator == "*":
        return decimal(p1 + p2 + 1, s1 + s2)
    whole = min(p1 - s1, p2 - s2) if operator == "%" else max(p1 - s1, p2 - s2) + 1
    return decimal(max(1, whole + max(s1, s2)), max(s1, s2))


def _of_digits(kind: pa.DataType, change: Callable[[AnyArray], AnyArray], value: Expr) -> Expr:
    """A function of the digits of an integer or a decimal."""
    return called(kind, lambda vector: exact.from_digits(change(exact.digits_in(vector)), kind, vector.valid), value)


@function("NEGATIVE, ABS", "r")
def _signed(call: CallSite, value: Expr) -> Expr:
    if value.type == NULL:
        return value
    change: Callable[[Any], Any] = abs if call.term.op == "ABS" else neg
    value = value if is_interval(value.type) else number_of(value)
    if not is_exact(value.type):
        return mapped(value.type, change, value, plain=True)
    kind = BIGINT if types.is_integer(value.type) and value.declared is False else value.type
    result = _of_digits(kind, lambda digits: change(exact.shifted(digits, 0)), value)
    if not (isinstance(result, Call) and types.is_signed_integer(kind)):
        return result
    return replace(
        result, plain=UnlessNull(lambda whole: _of_integers("+", 2 ** (kind.bit_width - 1), change(whole), 0))
    )


@function("SIGN", "n")
def _sign(call: CallSite, value: Expr) -> Expr:
    if not types.is_decimal(value.type):
        return mapped(value.type, np.sign, value)
    kind = decimal(max(value.type.precision, value.type.scale + 1), value.type.scale)
    return _of_digits(kind, lambda digits: exact.shifted(np.sign(digits), kind.scale), value)


@function("FLOOR, CEIL, CEILING", "a|w")
def _whole(call: CallSite, value: Expr, unit: str | None = None) -> Expr:
    up = call.term.op != "FLOOR"
    if value.type == NULL or (types.is_integer(value.type) and not unit):
        return value
    if unit:
        return rounded_time(call, value, unit, up=up)
    value = number_of(value)
    if not types.is_decimal(value.type):
        return mapped(value.type, np.ceil if up else np.floor, value)
    whole = partial(exact.rescaled, scale=value.type.scale, to=0, rounding="ceiling" if up else "floor")
    return _of_digits(pa.decimal128(value.type.precision, 0), whole, value)


@function("ROUND, TRUNCATE", "n|i")
def _round(call: CallSite, value: Expr, places: Expr | None = None) -> Expr:
    return rounded(value, whole_constant(places), "half up" if call.term.op == "ROUND" else "down")


def rounded(value: Expr, places: int, rounding: str) -> Expr:
    kind = value.type
    if types.is_floating(kind):
        printed = value if kind == DOUBLE else cast(cast(value, TEXT), DOUBLE)
        return mapped(kind, partial(_rounded_floats, min(max(places, -308), 308), rounding), printed)
    precision, scale = digits_of(kind)
    if places >= scale:
        return value
    places = max(places, -40)
    if types.is_decimal(kind):
        kind = pa.decimal128(min(38, 1 + precision - scale + max(places, 0)), max(places, 0))

    def change(digits: AnyArray) -> AnyArray:
        return exact.shifted(exact.rescaled(digits, scale, places, rounding), max(-places, 0))

    return _of_digits(kind, change, value)


def _rounded_floats(places: int, rounding: str, values: Floats) -> Floats:
    """Flink rounds the digits that are printed, so 1.005 goes up although the double lies below it.

    A division of two whole doubles gives the double that is nearest to a decimal, and so prints as it.
    """
    size, power = abs(values), 10.0 ** abs(places)

    def unscaled(steps: Floats) -> Floats:
        return steps / power if places >= 0 else steps * power

    scaled = size * power if places >= 0 else size / power
    if rounding == "half up":
        steps = np.floor(scaled)
        steps = np.where(size >= unscaled(steps + 0.5), steps + 1, steps)
    else:
        steps = np.rint(scaled)
        steps = np.where(size < unscaled(steps), steps - 1, steps)
    return np.where(scaled < 2.0**52, np.copysign(unscaled(steps), values) + 0.0, values)


@function("RAND, RAND_INTEGER", "|i")
def _random(call: CallSite, bound: Expr | None = None) -> Expr:
    if (bound is None) == (call.term.op == "RAND_INTEGER"):
        raise call.term.place.error("Write RAND() or RAND_INTEGER(bound). They take no seed.")

    def draw(frame: Frame) -> Vector:
        return from_numpy(np.random.default_rng().random(frame.length), DOUBLE)

    fraction = called(DOUBLE, draw, cost=COSTLY, form=SpecialForm)  # a costly value is computed once for a row
    return cast(mapped(BIGINT, np.multiply, fraction, bound), INT) if bound else fraction
