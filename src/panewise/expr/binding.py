"""From a term to the typed tree."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Literal

import pyarrow as pa

from panewise.columns.types import is_list
from panewise.columns.values import text_column
from panewise.errors import UsageError, did_you_mean
from panewise.expr import tree
from panewise.expr.casts import cast
from panewise.expr.datatypes import BIGINT, BOOLEAN, DOUBLE, ELAPSED, INT, MONTHS, MOST_DIGITS, NULL, TEXT, type_name
from panewise.expr.functions import collections, encodings, json, logic, regex, text, time_text  # noqa: F401
from panewise.expr.functions.numbers import number_of
from panewise.expr.functions.registry import FUNCTIONS, CallSite, function_of
from panewise.expr.functions.times import time_of
from panewise.expr.strays import failing_with, suspects, unfit
from panewise.expr.terms import GROUP_WINDOWS, PYTHON, PYTHON_AGGREGATE, SPARK_WINDOWS, Term
from panewise.expr.tree import Expr, constant, null
from panewise.expr.vectors import from_arrow
from panewise.immutable import immutable

_LEAVES = ("COLUMN", "NUMBER", "TEXT", "BOOLEAN", "NULL", "INTERVAL", "WORD")
_KEEP_WIDTH = ("+", "-", "*", "/", "%", "MOD", "NEGATIVE", "ABS", "COALESCE", "IFNULL", "NULLIF", "CASE", "IF")
_CONVERTED = {"s": TEXT, "i": BIGINT, "d": DOUBLE, "b": BOOLEAN}
_MISPLACED = {
    **{name: f"{name}(...) goes in GROUP BY, and can then be selected." for name in (*GROUP_WINDOWS, *SPARK_WINDOWS)},
    **{
        f"{name}_{part}": f"{name}_{part} needs GROUP BY {name}(...). Over a table function, select {instead}."
        for name in GROUP_WINDOWS
        for part, instead in (("START", "window_start"), ("END", "window_end"), ("ROWTIME", "window_time"))
    },
    **dict.fromkeys(
        ("EXISTS", "IN QUERY", "ANY QUERY", "SUBQUERY"),
        "A subquery can only be in SELECT, WHERE, HAVING or an inner join's ON.",
    ),
    **dict.fromkeys(("FILTER", "DISTINCT", "IGNORE NULLS"), "FILTER, DISTINCT and IGNORE NULLS go with an aggregate."),
    PYTHON_AGGREGATE: "An aggregate can only be used in SELECT or HAVING.",
    "OVER": "OVER can only be used in SELECT or QUALIFY. Compute it in a subquery.",
    "STAR": "* can only be a whole item of SELECT, or the argument of COUNT.",
}


@immutable
class Dialect:
    zone: str = "UTC"
    # Which columns count as declared: all that come from DDL tables alone, counts and ranks among them; or those
    # that are marked so. In Spark's spelling no integer does.
    declared: Literal["all", "marked", "none"] = "marked"
    tables: tuple[str, ...] = ()  # the case-folded aliases of a join's tables
    python: bool = False  # whether it is the Python API's, in which constants too keep their fractions


def check_call(term: Term, aggregates: Iterable[str] = ()) -> None:
    """Refuse what is neither a leaf nor a known function. `aggregates` are further names that may have been meant."""
    if term.op in FUNCTIONS or term.op == PYTHON:
        function_of(term).letters(term)
    elif term.op in _MISPLACED:
        raise term.place.error(_MISPLACED[term.op])
    elif term.op not in _LEAVES:
        hint = did_you_mean(term.op, [*FUNCTIONS, *aggregates])
        hint = hint or "Give your own with functions=, or CREATE FUNCTION ... LANGUAGE PYTHON."
        raise term.place.unsupported(f"The function {term.op}", hint.strip())


class Binder:
    """Equal terms become one part of the tree, which is computed once."""

    def __init__(self, dialect: Dialect, resolve: Callable[[Term], Expr], *, live: bool = False) -> None:
        self._dialect, self._resolve, self._live = dialect, resolve, live
        self._bound: dict[tuple[object, ...], Expr] = {}

    def bind(self, term: Term) -> Expr:
        arguments = list(map(self.bind, term.args))
        key = (term.op, term.value, *arguments)
        if (
            key not in self._bound
            or term.op in ("RAND", "RAND_INTEGER", "UUID")
            or (term.op == PYTHON and not term.args)
        ):
            if term.op == "COLUMN":
                value = self._resolve(term)
                value = replace(value, declared=True) if self._dialect.declared == "all" else value
            else:
                value = _constant(term) if term.op in _LEAVES else self._called_or_failing(term, arguments)
            loose = self._dialect.declared == "none" and value.declared and pa.types.is_integer(value.type)
            self._bound[key] = replace(value, declared=False if loose else value.declared, term=term)
        return self._bound[key]

    def _called_or_failing(self, term: Term, values: list[Expr]) -> Expr:
        """A live column's first value may be a stray whose type does not suit. Then only its rows fail."""
        try:
            return self._called(term, values)
        except UsageError as error:
            letters, values, needed = function_of(term).letters(term), list(values), []
            for index in suspects(values) if self._live else ():
                values[index] = null() if term.op == "TRY_CAST" else unfit(values[index], str(error))
                if letters[index] != "r":  # a result is needed only by the rows that choose it
                    needed.append(values[index])
                with suppress(UsageError):
                    return failing_with(self._called(term, values), needed)
            raise

    def _called(self, term: Term, values: list[Expr]) -> Expr:
        function, declared = function_of(term), _is_declared(term, values)
        letters = function.letters(term)
        if any(letter in "ntul" and value.type == NULL for letter, value in zip(letters, values, strict=True)):
            return replace(null(), declared=declared)
        truncates = not self._dialect.python if declared is None else declared
        call = CallSite(term, self._dialect.zone, truncates and self._dialect.declared != "none")
        arguments = [_argument(call, letter, value) for letter, value in zip(letters, values, strict=True)]
        widths = [min(value.bits, value.type.bit_width) for value in values if pa.types.is_integer(value.type)]
        bits = max(widths) if widths and term.op in _KEEP_WIDTH else 64
        return replace(function.make(call, *arguments), declared=declared, bits=bits)


def _is_declared(term: Term, values: list[Expr]) -> bool | None:
    if term.op in ("CAST", "TRY_CAST"):
        return True
    flags = {value.declared for value in values[1::2] + values[-1:]} if term.op in ("CASE", "IF") else set()
    flags = flags - {None} or {value.declared for value in values} - {None}
    return all(flags) if flags else None


def _constant(term: Term) -> Expr:
    if term.op in ("TEXT", "BOOLEAN"):
        return constant(term.value, TEXT if term.op == "TEXT" else BOOLEAN)
    if term.op == "INTERVAL":
        return constant(term.value.length, MONTHS if term.value.months else ELAPSED)
    if term.op != "NUMBER":
        return null()
    try:
        _, digits, exponent = (number := Decimal(term.value)).as_tuple()
    except ArithmeticError:
        raise term.place.error(f"{term.value} is not a number.") from None
    precision = max(len(digits), 1 - int(exponent))
    if "e" in term.value.lower() or precision > MOST_DIGITS:
        return constant(float(number), DOUBLE)
    if "." not in term.value and number < 2**63:
        return constant(int(number), INT if number < 2**31 else BIGINT)
    kind = pa.decimal128(precision, -int(exponent))
    return tree.Literal(type=kind, vector=from_arrow(text_column([f"{number:f}"]), kind))


def _argument(call: CallSite, letter: str, value: Expr) -> Expr | str:
    """The argument as the signature's letter asks for it."""
    if letter in "cw":
        if value.term.op != ("TEXT" if letter == "c" else "WORD"):
            raise value.term.place.error(f"{call.term.op} needs a constant here, but has {value.term}.")
        return str(value.term.value)
    if (letter == "b" and value.type not in (BOOLEAN, NULL, TEXT)) or (letter == "l" and not is_list(value.type)):
        wanted = "true or false" if letter == "b" else "an array"
        raise value.term.place.error(f"{call.term.op} needs {wanted}, but {value.term} is {type_name(value.type)}.")
    if letter == "x":
        return cast(value, pa.list_(TEXT) if is_list(value.type) else TEXT, call.zone)
    if letter in _CONVERTED:
        return cast(value, _CONVERTED[letter], call.zone)
    return number_of(value) if letter == "n" else time_of(value) if letter == "t" else value
