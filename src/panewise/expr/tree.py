"""The typed tree: a term once its columns are known, with every cast written out.

A value that cannot be computed fails its own row and no other, and only if the row needs it.
"""

from collections.abc import Callable, Iterator
from dataclasses import field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints
from panewise.errors import FunctionError
from panewise.expr.datatypes import BOOLEAN, DOUBLE, NULL, TEXT
from panewise.expr.terms import NOTHING, Term
from panewise.expr.vectors import (
    Vector,
    all_valid,
    dtype_of,
    from_arrow,
    from_numpy,
    nulls,
    scattered,
    text_constant,
    within,
)
from panewise.immutable import immutable

CHEAP = 1  # the cost of one pass over numbers
COSTLY = 30  # from here on, it pays to keep a result, and to pick out the rows that need it
_MOST_PLAIN_PARTS = 1000
OnError = Callable[[int, str, Exception], None]  # takes a row's index, the name of a user's function, and its error


def stop(row: int, function: str, error: Exception) -> None:
    raise FunctionError(f"The function {function} failed. {type(error).__name__}: {error}") from error


class Frame:
    """The rows for which expressions are being computed, and what is known of them so far."""

    __slots__ = ("_indices", "_whole", "known", "length", "now", "on_error", "rows", "watermarks")

    def __init__(
        self, rows: pa.RecordBatch, length: int, now: int = 0, watermarks: Ints | None = None, on_error: OnError = stop
    ) -> None:
        self.rows, self.length, self.now, self.watermarks, self.on_error = rows, length, now, watermarks, on_error
        self.known: dict[object, Vector] = {}  # by a column's index, or by what computed it
        self._whole: Frame | None = None
        self._indices: Ints | None = None

    def only(self, indices: Ints) -> "Frame":
        part = Frame(
            None, len(indices), self.now, None if self.watermarks is None else self.watermarks[indices], self.on_error
        )
        part._whole, part._indices = self, indices
        return part

    def original(self, row: int) -> int:
        """A row's index among those that were given."""
        return row if self._whole is None or self._indices is None else self._whole.original(int(self._indices[row]))

    def column(self, index: int, kind: pa.DataType) -> Vector:
        vector = self.known.get(index)
        if vector is None:
            if self._whole is None or self._indices is None:
                vector = from_arrow(self.rows.column(index), kind)
            else:
                vector = self._whole.column(index, kind).take(self._indices)
            self.known[index] = vector
        return vector

    def recalled(self, key: object) -> Vector | None:
        vector = self.known.get(key)
        if vector is None and self._whole is not None and self._indices is not None:
            whole = self._whole.recalled(key)
            return None if whole is None or whole.failures else whole.take(self._indices)
        return vector


@immutable(eq=False, kw_only=True)
class Expr:
    """A value computed from one row. `str()` gives it as the user wrote it."""

    type: pa.DataType
    declared: bool | None = None  # whether DDL or CAST gave the type; None for a constant, which follows the others
    bits: int = 64  # at most, of an integer in Flink; they decide the digits of a decimal that is computed from it
    term: Term = NOTHING
    args: tuple["Expr", ...] = ()
    cost: int = 0  # with that of its arguments

    def evaluate(self, frame: Frame) -> Vector:
        raise NotImplementedError

    def evaluate_for(self, frame: Frame, rows: Bools) -> Vector:
        """Values for some rows. Only those can fail, and the others are arbitrary."""
        if self.cost < COSTLY:
            vector = self.evaluate(frame)
            return vector.with_failures(within(vector.failures, rows)) if vector.failures else vector
        rows = np.broadcast_to(rows, frame.length)
        (indices,) = rows.nonzero()
        if len(indices) == frame.length:
            return self.evaluate(frame)
        return scattered(self.evaluate(frame.only(indices)), rows) if len(indices) else nulls(self.type, frame.length)

    @cached_property
    def of_one_row(self) -> Callable[[Any], Any] | None:
        """A function from one row's values, by index, to its own, all as Python's; if the parts are all so simple.

        Rows are often pushed one at a time, and for one a call of NumPy costs far more than the work.
        """
        return None

    def walk(self) -> Iterator["Expr"]:
        """Each of its parts once."""
        pending, seen = [self], set()
        while pending:
            if (expr := pending.pop()) not in seen:
                seen.add(expr)
                yield expr
                pending += reversed(expr.args)

    @cached_property
    def size(self) -> int:
        """How many parts it has, counting one that is shared each time."""
        return 1 + sum(argument.size for argument in self.args)

    @cached_property
    def columns(self) -> frozenset[int]:
        """The indices of the columns that it reads."""
        return frozenset(part.index for part in self.walk() if isinstance(part, ColumnRef))

    @property
    def calls_user(self) -> bool:
        """Whether a part runs a user's code, which must not be called on a guess, nor on two threads at once."""
        return any(isinstance(part, SpecialForm) and part.is_users for part in self.walk())

    def __str__(self) -> str:
        return self.term.shown()


@immutable(eq=False, kw_only=True)
class ColumnRef(Expr):
    index: int  # in the input's schema

    def evaluate(self, frame: Frame) -> Vector:
        return frame.column(self.index, self.type)

    @cached_property
    def of_one_row(self) -> Callable[[Any], Any] | None:
        return itemgetter(self.index) if _is_plain(self.type) else None


@immutable(eq=False, kw_only=True)
class Literal(Expr):
    """A constant, or a part that reads only constants and so was computed at once. That may have failed."""

    vector: Vector  # of one row

    def __post_init__(self) -> None:
        _ = self.vector.held, dtype_of(self.type) and self.vector.values  # every batch shares both forms

    def evaluate(self, frame: Frame) -> Vector:
        return self.vector.repeated(frame.length)

    @cached_property
    def of_one_row(self) -> Callable[[Any], Any] | None:
        if self.vector.failures or not _is_plain(self.type):
            return None
        value = self.vector.item()
        return lambda rows: value


def _is_plain(kind: pa.DataType) -> bool:
    return kind in (TEXT, BOOLEAN, DOUBLE, NULL) or bool(pa.types.is_integer(kind))


@immutable(eq=False, kw_only=True)
class Call(Expr):
    """A function of its arguments' values. A row fails if one of them did."""

    compute: Callable[..., Vector]  # takes a Vector for each argument
    key: object = field(default_factory=object)  # copies of a call share their results by it
    plain: Callable[..., Any] | None = None  # the same for Python's values and None; it may raise ArithmeticError

    @cached_property
    def of_one_row(self) -> Callable[[Any], Any] | None:
        plain, parts = self.plain, [part for argument in self.args if (part := argument.of_one_row)]
        if plain is None or len(parts) < len(self.args) or self.size > _MOST_PLAIN_PARTS:
            return None
        if len(parts) == 2:
            first, second = parts
            if isinstance(self.args[1], Literal) and isinstance(plain, UnlessNull) and second(()) is not None:
                function, constant = plain.function, second(())
                return lambda rows: None if (value := first(rows)) is None else function(value, constant)
            return lambda rows: plain(first(rows), second(rows))
        return lambda rows: plain(*[part(rows) for part in parts])

    def evaluate(self, frame: Frame) -> Vector:
        if self.cost < COSTLY:
            return self._computed(frame)
        vector = frame.recalled(self.key)
        if vector is None:
            vector = frame.known[self.key] = self._computed(frame)
        return vector

    def _computed(self, frame: Frame) -> Vector:
        arguments, failing = [], False
        for argument in self.args:
            vector = argument.evaluate(frame)
            arguments.append(vector)
            if vector.failures:
                failing = True
        result = self.compute(*arguments)
        if result.constant or result.length != frame.length:
            result = _spread(result, frame.length)
        return result.after(*arguments) if failing else result


@immutable(eq=False, kw_only=True)
class Cast(Call):
    """Its one argument in another type."""


@immutable(eq=False, kw_only=True)
class SpecialForm(Call):
    """A call such as CASE, which decides which rows need which argument; or one such as NOW, which reads the frame.

    Its `compute` takes the Frame, and then the arguments themselves.
    """

    is_users: bool = False

    def _computed(self, frame: Frame) -> Vector:
        result = self.compute(frame, *self.args)
        return _spread(result, frame.length) if result.constant or result.length != frame.length else result


def _spread(single: Vector, length: int) -> Vector:
    """A result in which only constants had a say, for every row. So a function of one argument meets no constant."""
    result = single.repeated(length)
    return from_arrow(result.array, result.type) if result.constant else result


def null(kind: pa.DataType = NULL) -> Literal:
    return Literal(type=kind, vector=nulls(kind, 1))


def constant(value: str | float, kind: pa.DataType) -> Literal:
    """Text, a number or a truth value. A time or an interval is a count of its unit."""
    vector = text_constant(value) if isinstance(value, str) else from_numpy(np.array([value]), kind)
    return Literal(type=kind, vector=vector)


def called(
    kind: pa.DataType,
    compute: Callable[..., Vector],
    *args: Expr,
    cost: int | None = None,
    form: type[Call] = Call,
    plain: Callable[..., Any] | None = None,
) -> Expr:
    """A call; or its value, if it has arguments and they are all constant."""
    if cost is None:
        cost = CHEAP if dtype_of(kind) and all(dtype_of(argument.type) for argument in args) else COSTLY
    cost = min(cost + sum(argument.cost for argument in args), COSTLY)
    call = form(type=kind, compute=compute, args=args, cost=cost, plain=plain)
    if not args or not all(isinstance(argument, Literal) for argument in args):
        return call
    with np.errstate(all="ignore"):
        return Literal(type=kind, vector=call.evaluate(Frame(None, 1)))


def mapped(kind: pa.DataType, function: Callable[..., Any], *args: Expr, plain: bool = False) -> Expr:
    """A call of a function of NumPy arrays, and if `plain` of Python's values too. It is null where an argument is."""

    def compute(*vectors: Vector) -> Vector:
        return from_numpy(function(*[vector.values for vector in vectors]), kind, all_valid(*vectors))

    return called(kind, compute, *args, plain=UnlessNull(function) if plain else None)


@immutable
class UnlessNull:
    """A function of Python's values that is None if any of them is."""

    function: Callable[..., Any]

    def __call__(self, *values: Any) -> Any:
        return None if None in values else self.function(*values)


def by_arrow(kind: pa.DataType, function: Callable[..., pa.Array], *args: Expr) -> Expr:
    """A call of a function of Arrow's arrays, and of its scalars for constants."""
    return called(kind, lambda *vectors: from_arrow(function(*operands(*vectors)), kind), *args)


def operands(*vectors: Vector) -> list[pa.Array | pa.Scalar]:
    """Arguments for one of Arrow's functions, of which at least one is an array."""
    if all(vector.constant for vector in vectors):
        return [vector.held for vector in vectors]
    return [vector.operand for vector in vectors]


def like(result: Expr, source: Expr) -> Expr:
    """A value that stands for another in messages, and is as declared as that."""
    return replace(result, declared=source.declared, bits=source.bits, term=source.term)


def conjuncts(condition: Expr) -> list[Expr]:
    """The conditions that AND joins."""
    if condition.term.op != "AND" or not isinstance(condition, SpecialForm):
        return [condition]
    return [part for side in condition.args for part in conjuncts(side)]
