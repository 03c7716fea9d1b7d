"""Users' Python functions as SQL's. A table function is one that gives an array, which the query then unnests."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import repeat, starmap
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from panewise.columns.arrays import Bools
from panewise.columns.required import TypeHint
from panewise.columns.types import is_number
from panewise.errors import UsageError
from panewise.expr.casts import cast
from panewise.expr.datatypes import DOUBLE, NULL, TEXT, is_instant, sql_type, type_name
from panewise.expr.functions.registry import CallSite, Function
from panewise.expr.terms import Term
from panewise.expr.tree import COSTLY, Expr, Frame, Literal, SpecialForm
from panewise.expr.vectors import Failure, Vector, failed, from_arrow, nulls, scattered
from panewise.operators.process.annotations import Annotation, annotations_of, fitted, vector_from
from panewise.operators.process.values import values_from
from panewise.windows.aggregates import Aggregate

_UNFIT = (TypeError, ValueError, AttributeError, pa.ArrowException)


class PythonAggregate:
    def __init__(self, name: str, aggregate: Aggregate) -> None:
        self.name, self.aggregate = name, aggregate
        self.type = _annotations(name, aggregate.result).get("return", Annotation()).type

    def of_array(self) -> "PythonFunction":
        """The aggregate of an array's items, for a step that has all the values at hand."""
        aggregate = self.aggregate

        def fold(values: Any) -> Any:
            return aggregate.result(reduce(aggregate.add, values, aggregate.create()))

        fold.__annotations__["return"] = Annotated[object, self.type]
        return PythonFunction(self.name, fold)

    def __str__(self) -> str:
        return self.name


def _annotations(name: str, function: Callable[..., Any]) -> dict[str, Annotation]:
    try:
        return annotations_of(function)
    except (NameError, TypeError) as error:
        raise UsageError(f"The annotations of the function {name} cannot be read: {error}.") from error


class PythonFunction(Function):
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self.function = name, function
        said = _annotations(name, function)
        self._result = said.get("return", Annotation())
        if self._result.form == "value" and self._result.type is None:
            raise UsageError(
                f"The function {name} does not say what it returns. Annotate it, as in def {name}(x: float) -> float; "
                "with Iterator[str] or Iterator[tuple[str, int]] for a table, or pa.Array, np.ndarray or pd.Series."
            )
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
        ]
        self._parameters = [said.get(parameter.name, Annotation(self._result.form)) for parameter in parameters]
        if self._result.form == "value" and any(parameter.form != "value" for parameter in self._parameters):
            raise UsageError(f"The function {name} takes a column, so it must return one. For a total, use Aggregate.")
        repeats = any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters)
        needed = sum(one.default is one.empty and one.kind != one.VAR_POSITIONAL for one in parameters)
        super().__init__("a" * needed + "|" + "a" * (len(parameters) - needed) + ("*" if repeats else ""), self._call)

    def __str__(self) -> str:
        return self.name

    def _wanted(self, count: int) -> list[Annotation]:
        return (self._parameters + self._parameters[-1:] * count)[:count]

    def hints(self, term: Term) -> list[TypeHint] | None:
        def hint(kind: pa.DataType | None) -> TypeHint:
            if kind is not None and is_number(kind):
                return TypeHint.EXACT if types.is_decimal(kind) else TypeHint.NUMBER
            return (
                TypeHint.TEXT
                if kind == TEXT
                else TypeHint.TIME
                if kind and types.is_timestamp(kind)
                else TypeHint.VALUE
            )

        return [hint(parameter.type) for parameter in self._wanted(len(term.args))]

    def _call(self, call: CallSite, *given: Expr) -> Expr:
        wanted = self._wanted(len(given))
        values = [_converted(value, parameter.type, call.zone) for value, parameter in zip(given, wanted, strict=True)]
        kind = self._result.type
        if self._result.form != "value":
            for value, parameter in zip(values, wanted, strict=True):
                if parameter.form == "value" and not isinstance(value, Literal):
                    raise value.term.place.error(f"{self.name} takes one value here, so {value} must be a constant.")
            if all(parameter.form == "value" for parameter in wanted):
                raise call.term.place.error(f"{self.name} returns a column, so it must take one.")
            kind = kind or self._type_for(values, wanted)
        if kind == pa.timestamp("us") and any(is_instant(value.type) for value in values):
            kind = pa.timestamp("us", call.zone)
        compute = partial(self._compute, kind, call.zone, wanted)
        return SpecialForm(type=kind, compute=compute, args=tuple(values), cost=COSTLY, is_users=True)

    def _type_for(self, values: Sequence[Expr], wanted: Sequence[Annotation]) -> pa.DataType:
        """What a column's annotation leaves open: the type that the function gives for no rows, or else DOUBLE."""
        if any(value.type == NULL for value in values):
            return NULL
        vectors = [
            value.vector if isinstance(value, Literal) and parameter.form == "value" else nulls(value.type, 0)
            for value, parameter in zip(values, wanted, strict=True)
        ]
        try:
            with warnings.catch_warnings(action="ignore"):
                kind = sql_type(_as_arrow(self.function(*map(_argument, vectors, wanted))).type)
        except Exception:  # many models refuse to score no rows
            return DOUBLE
        return TEXT if kind == NULL else kind

    def _compute(self, kind: pa.DataType, zone: str, wanted: list[Annotation], frame: Frame, *args: Expr) -> Vector:
        vectors = [argument.evaluate(frame) for argument in args]
        rows = ~failed([failure for vector in vectors for failure in vector.failures], frame.length)
        for vector, parameter in zip(vectors, wanted, strict=True):
            if vector.valid is not None and (parameter.form == "numpy" or not parameter.optional):
                rows &= vector.valid
        (indices,) = rows.nonzero()
        if not len(indices) or kind == NULL:
            return nulls(kind, frame.length).after(*vectors)
        whole = len(indices) == frame.length
        part, given = (frame, vectors) if whole else (frame.only(indices), [vector.take(indices) for vector in vectors])
        result = (
            self._by_row(kind, zone, part, given)
            if self._result.form == "value"
            else self._by_column(kind, zone, part, given, wanted)
        )
        return result if whole else scattered(result, rows).after(*vectors)

    def _by_row(self, kind: pa.DataType, zone: str, frame: Frame, vectors: list[Vector]) -> Vector:
        columns = [values_from(vector.array) for vector in vectors]
        calls: Iterator[Any] = (
            map(self.function, *columns) if columns else starmap(self.function, repeat((), frame.length))
        )
        if types.is_list(kind):
            calls = map(_exhausted, calls)  # unlike a generator, it goes on after an error
        results: list[Any] = []
        failures = np.zeros(frame.length, np.bool_)
        while len(results) < frame.length:
            try:
                results.extend(calls)
                if len(results) < frame.length:
                    raise RuntimeError("it raised StopIteration")
            except Exception as error:
                frame.on_error(frame.original(len(results)), self.name, error)
                failures[len(results)] = True
                results.append(None)

        def convert(start: int, stop: int) -> Vector:
            try:
                return vector_from(results[start:stop], kind, zone)
            except _UNFIT:
                problem = f"it returned {results[start]!r:.100}, which is not the {type_name(kind)} of its annotation"
                raise TypeError(problem) from None

        return self._by_halves(convert, kind, frame, failures)

    def _by_column(
        self, kind: pa.DataType, zone: str, frame: Frame, vectors: list[Vector], wanted: list[Annotation]
    ) -> Vector:
        def compute(start: int, stop: int) -> Vector:
            some = vectors if stop - start == frame.length else [one.take(np.arange(start, stop)) for one in vectors]
            column = _as_arrow(self.function(*map(_argument, some, wanted)))
            if len(column) != stop - start:
                raise ValueError(f"it must return a value for each row, but gave {len(column)} for {stop - start}")
            try:
                return fitted(column, kind, zone)
            except _UNFIT:
                way_out = "Give the type in its annotation, as in Annotated[np.ndarray, str]."
                raise TypeError(
                    f"it returned {type_name(column.type)}, but {type_name(kind)} is expected. {way_out}"
                ) from None

        return self._by_halves(compute, kind, frame, np.zeros(frame.length, np.bool_))

    def _by_halves(
        self, attempt: Callable[[int, int], Vector], kind: pa.DataType, frame: Frame, failures: Bools
    ) -> Vector:
        """The values of all the rows at once or, if that fails, of halves, until the rows to blame are found."""
        parts, pending = [], [(0, frame.length)]
        while pending:
            start, stop = pending.pop()
            try:
                parts.append(attempt(start, stop).array)
            except Exception as error:
                if stop - start > 1:
                    pending += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
                else:
                    frame.on_error(frame.original(start), self.name, error)
                    failures[start] = True
                    parts.append(pa.nulls(1, kind))
        result = from_arrow(pa.concat_arrays(parts) if len(parts) > 1 else parts[0], kind)
        return result.with_failures([Failure(failures, lambda _: "the function raised")] if failures.any() else ())


def _exhausted(made: Any) -> Any:
    return list(made) if isinstance(made, Iterator) else made


def _converted(value: Expr, kind: pa.DataType | None, zone: str) -> Expr:
    """An argument as its parameter's annotation asks, unless that would lose a fraction or a zone."""
    if kind is None or types.is_nested(kind) or (types.is_timestamp(kind) and types.is_timestamp(value.type)):
        return value
    if is_number(value.type) and (types.is_integer(kind) or (types.is_decimal(kind) and types.is_decimal(value.type))):
        return value
    return cast(value, kind, zone)


def _argument(vector: Vector, parameter: Annotation) -> Any:
    if parameter.form == "value":
        return values_from(vector.held)[0]
    if parameter.form == "numpy":
        return vector.array.to_numpy(zero_copy_only=False, writable=True)
    if parameter.form == "pandas":
        import pandas as pd

        nullable = types.is_integer(vector.type) and vector.valid is not None  # floats would round long integers
        return vector.array.to_pandas(types_mapper=(lambda _: pd.Int64Dtype()) if nullable else None).copy()
    return vector.array


def _as_arrow(column: Any) -> pa.Array:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        made = column
    else:  # a function may go on to reuse its array
        made = pa.array(column.copy() if isinstance(column, np.ndarray) else column)
    return made.combine_chunks() if isinstance(made, pa.ChunkedArray) else made
