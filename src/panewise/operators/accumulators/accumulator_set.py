"""The accumulators behind a window's aggregates, and the arithmetic from their totals to result columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import AnyArray, Ints, column_of, empty_rows
from panewise.columns.schema import Field, Schema, derived
from panewise.columns.values import with_nulls
from panewise.errors import FunctionError
from panewise.kernels.folds import OVERFLOWED
from panewise.operators.accumulators.base import Accumulator, Operands, Recording
from panewise.operators.accumulators.choices import Extremes, Picks
from panewise.operators.accumulators.numeric import (
    Counts,
    ExactSums,
    FloatSums,
    Moments,
    exact_integers,
    words_of,
)
from panewise.operators.overflow import is_oversized, oversized_cause, sum_cause
from panewise.operators.process.rows import ResultColumns
from panewise.operators.process.values import typed_column, values_from
from panewise.state.encoding import is_flat, is_word
from panewise.windows.aggregates import PERCENTILES, SPREADS, Aggregate, Measure

Totals = dict[str, Any]  # each accumulator's results, by its name
Finisher = Callable[[Totals], pa.Array]
BAGGED = ("count_distinct", "collect", *PERCENTILES)
ROWS = str(Measure("count"))  # the accumulator that every set has


def earlier_rows(name: str) -> Measure:
    """Counts the rows that came before an edit gave the job this aggregate. Those have a flag, in a column for it."""
    return Measure("count", where=derived(f"before {name}"))


def part_names(name: str, measure: Measure, *, own: bool) -> list[str]:
    """The names of the accumulators that an aggregate may be saved in. `own` says that it is the user's."""
    shared = [str(replace(measure, function=function)) for function in ("count", "sum", "var_pop")]
    return [f"python {name}"] if own else [str(measure), f"python {measure}", *shared]


class AccumulatorSet:
    """Aggregates share accumulators: `sum(x)`, `avg(x)` and `count(x)` need two between them.

    An accumulator is named after the aggregate that it would compute alone, and saved under that name.
    """

    def __init__(self, measures: Sequence[tuple[str, Measure]], schema: Schema, limit: int | None = None) -> None:
        """With `limit`, the values of distinct counts go to disk when they take more bytes than that."""
        distinct = sum(measure.function == "count_distinct" for _, measure in measures)
        self._schema, self._distinct_limit = schema, limit and limit // max(distinct, 1)
        self._parts: dict[str, tuple[Accumulator, Measure]] = {}
        self.with_bags = False
        self.arrivals = 1
        self.made = ResultColumns()  # the types of users' results so far
        self.overflows: dict[int, str] = {}  # why, for each of the results last finished that lacks a value
        self._no_rows: list[Any] | None = None
        self.rows = Counts()
        self._part(Measure("count"), lambda: self.rows)
        self._fields = [measure.result_field(name, schema).arrow for name, measure in measures]
        self._names = [name for name, _ in measures]
        self._finishers = [
            self._finisher(field, measure) for field, (_, measure) in zip(self._fields, measures, strict=True)
        ]
        self._partial = {
            index: self._part(earlier, Counts)[0]
            for index, earlier in enumerate(map(earlier_rows, self._names))
            if earlier.where in schema.names
        }
        self.slot_bytes = sum(part.slot_bytes for part, _ in self._parts.values())
        self._operands = {
            name: [
                operand and schema.find(str(operand)).name for operand in (measure.column, measure.by, measure.where)
            ]
            for name, (_, measure) in self._parts.items()
        }
        used = {column for columns in self._operands.values() for column in columns if column}
        self._indices: dict[str | None, int] = {column: schema.names.index(column) for column in used}

    def _part(self, measure: Measure, make: Callable[[], Accumulator], name: str = "") -> tuple[str, Any]:
        name = name or str(measure)
        if name not in self._parts:
            self._parts[name] = make(), measure
        return name, self._parts[name][0]

    def _finisher(self, result: pa.Field, measure: Measure) -> Finisher:
        function = measure.function
        source, by = (operand and self._schema.find(str(operand)) for operand in (measure.column, measure.by))
        kind = source.type if source else pa.null()
        flat = is_flat(kind) and is_flat(by.type if by else kind)
        if function == "count":
            return self._counts(measure)
        if not isinstance(function, str) or not (flat or function == "collect"):
            return self._in_python(result, measure, source or None)
        if function in BAGGED:
            return self._bagged(measure, kind)
        if function in SPREADS:
            moments, _ = self._part(replace(measure, function="var_pop"), Moments)
            return lambda totals: _spread(function, totals[moments])
        if function in ("sum", "avg") or (function in ("min", "max") and is_word(kind)):
            counts, _ = self._part(replace(measure, function="count"), partial(Counts, self.rows))
            if function in ("min", "max"):
                name, extremes = self._part(measure, partial(Extremes, kind, greatest=function == "max"))
                return lambda totals: extremes.column(totals[name], totals[counts] > 0)
            floats = pa.types.is_floating(kind)
            name, _ = self._part(
                replace(measure, function="sum"), FloatSums if floats else partial(ExactSums, source and source.arrow)
            )
            exactly = partial(exact_total, str(measure.column), self.overflows, getattr(kind, "scale", 0), result.type)
            finish = _float_total if floats else exactly
            return lambda totals: finish(totals[name], totals[counts], function == "avg")
        rank = None if function in ("first", "last") else by or source or None
        name, picks = self._part(measure, partial(Picks, kind, rank, greatest=function in ("last", "max", "max_by")))
        return lambda totals: picks.column(totals[name])

    def _counts(self, measure: Measure) -> Finisher:
        name, _ = self._part(measure, partial(Counts, self.rows))
        return lambda totals: column_of(totals[name])

    def _bagged(self, measure: Measure, kind: pa.DataType) -> Finisher:
        from panewise.operators.accumulators.bags import ApproximatePercentiles, Distinct, Lists, Percentiles
        from panewise.operators.accumulators.spilled_distinct import SpillingDistinct

        self.with_bags = True
        if measure.function == "count_distinct":
            limit = self._distinct_limit
            name, _ = self._part(measure, partial(SpillingDistinct, kind, limit) if limit else partial(Distinct, kind))
            return lambda totals: column_of(totals[name])
        exact = partial(Percentiles, measure.fraction)
        approximate = partial(ApproximatePercentiles, measure.fraction, measure.error)
        makers: dict[str, Callable[[], Accumulator]] = {
            "percentile": exact,
            "approx_percentile": approximate,
            "collect": partial(Lists, kind),
        }
        name, bag = self._part(measure, makers[str(measure.function)])
        return lambda totals: bag.column(totals[name])

    def _in_python(self, result: pa.Field, measure: Measure, source: Field | None) -> Finisher:
        from panewise.operators.accumulators.machine_code import Compiled
        from panewise.operators.accumulators.objects import Objects
        from panewise.operators.process.interpreted import interpreted

        own = measure.function
        if not isinstance(own, Aggregate):
            name, objects = self._part(
                measure, lambda: Objects(interpreted(measure, self._schema), self._schema), f"python {measure}"
            )
            return lambda totals: typed_column(objects.values(totals[name], self.overflows), result.type)
        make = partial(Compiled, own, self._schema, source) if own.compiles else partial(Objects, own, self._schema)
        name, objects = self._part(measure, make, f"python {result.name}")
        return lambda totals: self._own_column(result.name, objects.values(totals[name], self.overflows))

    def _own_column(self, name: str, values: list[Any]) -> pa.Array:
        try:
            return self.made.column(name, values)
        except FunctionError:
            unfit = {index: oversized_cause(name) for index, value in enumerate(values) if is_oversized(value)}
            if not unfit:
                raise
        self.overflows |= unfit
        return self.made.column(name, [None if index in unfit else value for index, value in enumerate(values)])

    @property
    def names(self) -> list[str]:
        return list(self._parts)

    def parts(self) -> list[tuple[Accumulator, Measure]]:
        """In the order of what `lift` gives."""
        return list(self._parts.values())

    def own(self, name: str, slot: int) -> Any:
        """What a slot holds for a user's aggregate that is interpreted."""
        objects: Any = self._parts[f"python {name}"][0]
        return objects.at(slot)

    def lift(self, rows: pa.RecordBatch) -> list[Any]:
        """Rows as each accumulator takes them."""
        first, self.arrivals = self.arrivals, self.arrivals + len(rows)
        columns = {name: rows.column(index) for name, index in self._indices.items()}
        return [
            part.lift(Operands(rows, first, *map(columns.get, self._operands[name])))
            for name, (part, _) in self._parts.items()
        ]

    def play(self, tape: Recording, lifted: list[Any]) -> Totals:
        return {
            name: part.play(tape, rows) for (name, (part, _)), rows in zip(self._parts.items(), lifted, strict=True)
        }

    def _columns(self, totals: Totals) -> list[pa.Array]:
        self.overflows.clear()
        columns = [finish(totals) for finish in self._finishers]
        for index, name in self._partial.items():
            columns[index] = with_nulls(columns[index], totals[name] == 0)
        return columns

    def finish(self, totals: Totals) -> list[tuple[pa.Field, pa.Array]]:
        columns = self._columns(totals)
        return [(field.with_type(column.type), column) for field, column in zip(self._fields, columns, strict=True)]

    def peek(self, tape: Recording, rows: pa.RecordBatch | None = None) -> Totals:
        """Play a tape that changes no slot in use. Its rows do not count as having arrived."""
        if self._no_rows is None:
            self._no_rows = self.lift(empty_rows(self._schema.arrow))
        arrivals = self.arrivals
        lifted, self.arrivals = self._no_rows if rows is None else self.lift(rows), arrivals
        return self.play(tape, lifted)

    def values(self, totals: Totals) -> dict[str, list[Any]]:
        """The aggregates as users get them. Nothing is learnt of the types of their own."""
        types = dict(self.made.types)
        try:
            return dict(zip(self._names, map(values_from, self._columns(totals)), strict=True))
        finally:
            self.made.types = types

    @property
    def is_partial(self) -> bool:
        return bool(self._partial)

    def save(self, slots: Ints) -> dict[str, pa.Array]:
        return {name: part.save(slots) for name, (part, _) in self._parts.items()}

    def save_results(self, totals: Totals) -> dict[str, pa.Array]:
        """The accumulators of the results that were just played. Not for those that keep a bag."""
        return self.save(~np.arange(len(next(iter(totals.values())))))

    def load(self, saved: pa.RecordBatch) -> list[Any]:
        """Saved accumulators as rows. One that was not saved is empty: it is new, or its column was all null."""
        nothing = pa.RecordBatch.from_arrays(
            [pa.nulls(len(saved), field.type) for field in self._schema], schema=self._schema.arrow
        )
        lifted = []
        for name, (part, measure) in self._parts.items():
            if name in saved.schema.names:
                lifted.append(part.load(saved[name]))
            elif f"python {name}" in saved.schema.names and measure.function in BAGGED:
                from panewise.operators.accumulators.format_1 import as_bags

                lifted.append(part.load(as_bags(saved[f"python {name}"], measure, self._schema)))
            else:
                value, by = (operand and nothing[operand] for operand in self._operands[name][:2])
                lifted.append(part.lift(Operands(nothing, 0, value, by, pa.nulls(len(saved), pa.bool_()))))
        return lifted

    def extra_bytes(self, live_slots: int) -> tuple[int, int]:
        needed, held = zip(*(part.extra_bytes(live_slots) for part, _ in self._parts.values()), strict=True)
        return sum(needed), sum(held)


def _spread(function: str, moments: AnyArray) -> pa.Array:
    degrees = moments[:, 0] - function.endswith("samp")
    variances = moments[:, 3] / np.maximum(degrees, 1)
    return column_of(np.sqrt(variances) if function.startswith("stddev") else variances, valid=degrees > 0)


def _float_total(sums: AnyArray, counts: Ints, average: bool) -> pa.Array:
    return column_of(sums / np.maximum(counts, 1) if average else sums, valid=counts > 0)


def exact_total(
    column: str, overflows: dict[int, str], scale: int, kind: pa.DataType, sums: Ints, counts: Ints, average: bool
) -> pa.Array:
    valid, counts = counts > 0, np.maximum(counts, 1)
    low, high = sums[:, 0], sums[:, 1]
    factor = 10 ** (kind.scale - scale) if pa.types.is_decimal(kind) else 1
    roomy = (high == low >> 63).all() and (np.abs(low.astype(float)) < 2.0**61 / factor).all()
    exact: AnyArray = low if roomy else exact_integers(sums)
    if kind == pa.float64():
        return column_of((exact / counts).astype(float), valid=valid)
    if average:  # a decimal rounds half away from zero, and an integer truncates
        rounding = counts if pa.types.is_decimal(kind) else 0
        sizes = (2 * factor * abs(exact) + rounding) // (2 * counts)
        exact = np.where(exact < 0, -sizes, sizes)
    if not roomy:
        if kind == pa.int64():
            unfit, limit = (exact < -(2**63)) | (exact >= 2**63), "a 64-bit integer"
        else:
            unfit, limit = (abs(exact) >= 10**38) | (high == OVERFLOWED), "38 digits"
        overflows |= dict.fromkeys(np.flatnonzero(unfit).tolist(), sum_cause(column, limit))
        exact, valid = np.where(unfit, 0, exact), valid & ~unfit
    if kind == pa.int64():
        return column_of(exact.astype(np.int64), valid=valid)
    return column_of(np.stack([exact, exact >> 63], 1) if roomy else words_of(exact), kind, valid)
