"""Filtering rows and computing columns. Picking and renaming columns does not call DuckDB."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, true_of, values_of
from panewise.columns.schema import declare, find
from panewise.errors import InputError, UsageError
from panewise.operators.contract import NO_INTS, Batch, Layout, Ledger, Operator
from panewise.operators.duck import ROW, Duck, inputs
from panewise.operators.expression import Expression
from panewise.operators.origins import flink_bits, table_of, with_flink_bits


@dataclass(frozen=True)
class Star:
    """All input columns, or those from one table of a join. A named column replaces its namesake in place."""

    table: str | None = None
    without: tuple[str, ...] = ()

    def covers(self, column: pa.Field) -> bool:
        return column.name not in self.without and self.table in (None, table_of(column))

    def __str__(self) -> str:
        return f"{self.table}.*" if self.table else "*"


Column = tuple[str, Expression] | Star


class ComputeOperator(Operator):
    def __init__(
        self, layout: Layout, columns: Sequence[Column], where: Expression | None, ledger: Ledger, *, live: bool
    ) -> None:
        schema = layout.schema
        self._ledger, self._live, self._duck = ledger, live, Duck()
        self._computed: list[Expression] = []
        outputs: dict[str, tuple[pa.Field, int]] = {}  # each with its index among input, then computed, columns
        named = {column[0].casefold() for column in columns if not isinstance(column, Star)}
        starred = any(isinstance(column, Star) for column in columns)
        for column in columns:
            if isinstance(column, Star):
                for index, field in enumerate(schema):
                    if column.covers(field):
                        folded = field.name.casefold()
                        outputs.setdefault(folded if folded in named else field.name, (field, index))
                continue
            name, value = column
            if (source := value.column(schema)) is None:
                self._computed.append(value)
            index = len(schema) + len(self._computed) - 1 if source is None else schema.get_field_index(source)
            field = pa.field(name, value.result_type(schema))
            field = declare(field) if value.is_declared(schema) else field
            if source and value.name:
                field = with_flink_bits(field, flink_bits(schema.field(source)))
            outputs[name.casefold() if starred else name] = field, index
        self._schema = pa.schema([field for field, _ in outputs.values()])
        self._sources = [index for _, index in outputs.values()]

        if where and where.result_type(schema) not in (pa.bool_(), pa.null()):
            raise UsageError(f"A filter must be true or false, but {str(where)!r} is {where.result_type(schema)}.")
        flag = where and where.column(schema)
        self._flag = find(schema, flag).name if flag and not self._computed else None
        self._where = None if self._flag else where
        self._values = [value.to_duckdb(schema) for value in self._computed]
        self._types = [value.result_type(schema) for value in self._computed]
        self._condition = self._where.to_duckdb(schema) if self._where else "TRUE"
        self._sql = f"SELECT {', '.join([ROW, *self._values])} FROM batch WHERE {self._condition}"

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        count, computed = len(batch), [pa.nulls(0, kind) for kind in self._types]
        kept: Ints | None = None
        if self._flag:
            kept = np.flatnonzero(true_of(batch.rows[self._flag]))
        elif count and (self._computed or self._where):
            rows = inputs(batch.rows, self._sql, batch.now)
            try:
                kept, computed = self._compute(rows)
            except InputError:
                failed = self._set_aside(batch, rows)
                count -= len(failed)
                kept, computed = self._compute(rows.take(column_of(np.delete(np.arange(len(rows)), failed))))
        columns = [*batch.rows.columns, *computed]
        picked = [columns[index] for index in self._sources]
        if kept is None or len(kept) == len(batch):
            yield replace(batch, rows=self._rows(picked))
            return
        self._ledger.filtered += count - len(kept)
        indices, own = column_of(kept), batch.rows.num_columns
        picked = [column.take(indices) if i < own else column for column, i in zip(picked, self._sources, strict=True)]
        yield batch.take(kept, self._rows(picked))

    def _rows(self, columns: list[pa.Array]) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _compute(self, rows: pa.RecordBatch) -> tuple[Ints, list[pa.Array]]:
        kept, *columns = self._duck.query(self._sql, batch=rows)
        return values_of(kept, np.int64), list(map(_as_type, columns, self._types))

    def _set_aside(self, batch: Batch, rows: pa.RecordBatch) -> Ints:
        """Find the rows that make an expression fail, and reject them; on a finite input, stop at the first."""
        wanted = f"TRY([{self._condition}])"
        checks = [f"{wanted} IS NULL", *(f"{wanted}[1] AND TRY([{value}]) IS NULL" for value in self._values)]
        failures = np.array(list(map(true_of, self._duck.query(f"SELECT {', '.join(checks)} FROM batch", batch=rows))))
        failed = np.flatnonzero(failures.any(axis=0))
        if not len(failed):
            return NO_INTS
        culprit = [self._where, *self._computed][failures[:, failed[0]].argmax()]
        try:
            self._compute(rows.slice(failed[0], 1))
        except InputError as cause:
            problem = f"{culprit} cannot be computed: {cause}"
            if not self._live:
                first = batch.originals(failed[:1])[0]
                raise InputError(f"{first.position or f'In the row {first.content}'}: {problem}") from cause
            self._ledger.reject(batch, failed[:1], "unreadable", problem)
            self._ledger.reject(batch, failed[1:], "unreadable", "an expression cannot be computed for this row")
            return failed
        return NO_INTS


def _as_type(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return pa.nulls(len(column)) if kind == pa.null() else column.cast(kind, safe=False)
