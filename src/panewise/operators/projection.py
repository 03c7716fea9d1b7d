"""Filtering rows and computing columns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, empty_rows
from panewise.columns.schema import Field, Role, Schema, unused
from panewise.columns.scope import Scope
from panewise.columns.single_rows import CLASSES, Values
from panewise.columns.taking import values_at
from panewise.errors import InputError
from panewise.expr.evaluator import holds
from panewise.expr.expression import Expression, bind_condition
from panewise.expr.parallel import ParallelEvaluator
from panewise.expr.tree import ColumnRef, Expr
from panewise.immutable import immutable
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorContext, RowTaker

_EXPLAINED = 64  # failed rows of a batch whose rejects give the cause


@immutable
class Star:
    """All input columns, or those from one table of a join."""

    table: str | None = None
    without: tuple[str, ...] = ()
    yields: bool = True  # whether a named column replaces its namesake in place; in SQL the later one is numbered

    def expanded(self, schema: Schema) -> Iterator[tuple[Field, int]]:
        for index, column in enumerate(schema):
            if column.name not in self.without and self.table in (None, column.qualifier):
                yield replace(column, name=column.name_in_table or column.name) if self.table else column, index

    def __str__(self) -> str:
        star = f"{self.table}.*" if self.table else "*"
        return f"{star} except ({', '.join(self.without)})" if self.without else star


Column = tuple[str, Expression] | Star


def _outputs(scope: Scope, columns: Sequence[Column]) -> list[tuple[Field, int | Expr]]:
    """Each output column, with the index of the input column that it copies or else the expression for it."""
    named = iter([_named(scope, *column) for column in columns if not isinstance(column, Star)])
    stars = [column for column in columns if isinstance(column, Star)]
    replacing = any(star.yields for star in stars)
    outputs: list[tuple[Field, int | Expr]] = []
    for column in columns:
        earlier = Schema(tuple(field for field, _ in outputs))
        for field, source in column.expanded(scope.schema) if isinstance(column, Star) else [next(named)]:
            namesake = earlier.get(field.name) if stars else None
            if namesake is None:
                outputs.append((field, source))
            elif not replacing:
                outputs.append((replace(field, name=unused(field.name, [taken.name for taken, _ in outputs])), source))
            elif not isinstance(column, Star):
                outputs[earlier.index(namesake)] = field, source
    return outputs


def _named(scope: Scope, name: str, value: Expression) -> tuple[Field, int | Expr]:
    bound = value.bind(scope)
    field = Field(name, bound.type, declared=bool(bound.declared))
    if isinstance(bound, ColumnRef):
        copied = scope.schema.fields[bound.index]
        if bound.term.op == "COLUMN":
            field = replace(field, bits=copied.bits, decimal=copied.decimal, long=copied.long)
            return replace(field, type=copied.type, id=copied.id), bound.index
        if copied.type == bound.type:
            return replace(field, id=copied.id), bound.index
    return field, bound


class Projection:
    """A filter and a list of columns, bound to an input."""

    def __init__(self, scope: Scope, columns: Sequence[Column], where: Expression | None = None) -> None:
        self.where = bind_condition(where, scope, "A filter") if where else None
        outputs = _outputs(scope, columns)
        self.fields = [field for field, _ in outputs]
        times = [field.id for field in scope.schema if field.role == Role.TIME]
        copies = [index for index, field in enumerate(self.fields) if field.id in times]
        if copies and not any(field.role == Role.TIME for field in self.fields):
            self.fields[copies[0]] = replace(self.fields[copies[0]], role=Role.TIME)
        self.computed = [source for _, source in outputs if isinstance(source, Expr)]
        following = iter(range(len(scope.schema), len(scope.schema) + len(self.computed)))
        self.sources = [next(following) if isinstance(source, Expr) else source for _, source in outputs]
        self.changes_nothing = [(field.arrow, source) for field, source in outputs] == [
            (field.arrow, index) for index, field in enumerate(scope.schema)
        ]


class ComputeOperator(Operator):
    def __init__(self, projection: Projection, context: OperatorContext) -> None:
        self._projection, self._context = projection, context
        self._schema = pa.schema([field.arrow for field in projection.fields])
        self._nothing = empty_rows(self._schema)
        self._evaluator = ParallelEvaluator(projection.computed, projection.where, context.threads)

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        projection, rows, count = self._projection, batch.rows, len(batch.times)
        where = projection.where
        if count == 1 and where is not None and (passes := holds(where, rows)) is not None:
            if not passes:
                self._context.metrics.filtered += 1
                time = batch.watermark, batch.now, batch.zone
                yield Batch(self._nothing, NO_INTS, NO_INTS, *time, progress=batch.progress)
                return
            where = None
        computed, kept = self._computed(batch, where) if projection.computed or where else ([], None)
        if kept is None:
            yield batch if projection.changes_nothing else replace(batch, rows=self._rows(rows, computed, None))
            return
        yield batch.take(kept, self._rows(rows, computed, kept) if len(kept) else self._nothing)

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        projection, metrics = self._projection, self._context.metrics
        where, sources = projection.where and projection.where.of_one_row, projection.sources
        computed = [value.of_one_row for value in projection.computed if value.of_one_row and value.type in CLASSES]
        if (projection.where and not where) or len(computed) < len(projection.computed):
            return None
        changes = not projection.changes_nothing

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            try:
                if values is None:
                    pass
                elif where and not where(values):
                    metrics.filtered += 1
                    values = None
                elif changes:
                    every = values + [compute(values) for compute in computed]
                    values = [every[source] for source in sources]
            except ArithmeticError:
                decline(values, time, row_watermark, watermark, now)
            else:
                emit(values, time, row_watermark, watermark, now)

        return take

    def _computed(self, batch: Batch, where: Expr | None) -> tuple[list[pa.Array], Ints | None]:
        """The computed columns and the rows that are kept. The others are accounted for."""
        metrics, raised = self._context.metrics, dict[int, tuple[str, Exception]]()

        def report(row: int, function: str, error: Exception) -> None:
            metrics.function_failed(batch.originals(np.array([row]))[0], f"The function {function}", error)

        def note(row: int, function: str, error: Exception) -> None:  # the row may turn out not to need the value
            raised[row] = function, error

        on_error = note if metrics.rejects_errors else report
        result = self._evaluator.evaluate(batch.rows, batch.now, where, batch.row_watermarks, on_error)
        if result.kept is not None:
            metrics.filtered += len(batch) - len(result.kept) - len(result.failed)
        if len(result.failed):
            by_function = np.isin(result.failed, list(raised))
            for row in result.failed[by_function].tolist():
                report(row, *raised[row])
            set_aside(batch, result.failed[~by_function], result.why, self._context)
        return result.columns, result.kept

    def _rows(self, rows: pa.RecordBatch, computed: list[pa.Array], kept: Ints | None) -> pa.RecordBatch:
        own = rows.num_columns

        def column(index: int) -> pa.Array:
            if index >= own:
                return computed[index - own]
            values = rows.column(index)
            return values if kept is None else values_at(values, kept)

        return pa.RecordBatch.from_arrays(list(map(column, self._projection.sources)), schema=self._schema)


def set_aside(batch: Batch, failed: Ints, why: Callable[[int], str], context: OperatorContext) -> None:
    """Reject the rows for which an expression cannot be computed. On a finite input, stop at the first."""
    if len(failed) and not context.live:
        first = batch.originals(failed[:1])[0]
        raise InputError(f"{first.position or f'In the row {first.content}'}: {why(int(failed[0]))}")
    for place, row in enumerate(failed[:_EXPLAINED].tolist()):
        context.metrics.reject(batch, failed[place : place + 1], "unreadable", why(row))
    context.metrics.reject(batch, failed[_EXPLAINED:], "unreadable", "an expression cannot be computed for this row")
