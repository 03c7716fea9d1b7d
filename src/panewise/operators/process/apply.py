"""Calling a user's function on each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from types import AsyncGeneratorType, CoroutineType
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.objects import MANY_OBJECTS, spread
from panewise.columns.schema import Schema
from panewise.columns.single_rows import Values
from panewise.columns.values import class_at_address
from panewise.errors import FunctionError
from panewise.operators.contract import Batch, Operator, OperatorMetrics, RowTaker, Snapshot
from panewise.operators.process.awaiting import Limits, Raised, awaited, is_async
from panewise.operators.process.rows import ResultColumns, Shown, any_rows, dicts_of, shown_columns, shown_rows
from panewise.operators.process.single_rows import SingleRowShapes
from panewise.operators.process.values import isolated
from panewise.windows.aggregates import Row
from panewise.windows.state import shown_name

How = Literal["map", "flat_map", "filter", "column"]
_STEP_VALUES = 1 << 18
_STEP_ROWS = 8192  # rows as dicts take many times their size in Arrow


class ApplyFunction(Operator):
    def __init__(
        self,
        how: How,
        function: Callable[[Any], Any],
        name: str,
        input: Schema,
        zone: str,
        metrics: OperatorMetrics,
        limits: Limits,
        *,
        may_be_object: bool,
    ) -> None:
        """`may_be_object` says that its column is a key, and could be the text of one of the source's objects."""
        self._take_value = _as_key if may_be_object else isolated
        self._how, self._function, self._name, self._metrics = how, function, name, metrics
        self._input, self._columns = input, ResultColumns(zone)
        self._limits, self._awaits = limits, is_async(function)
        self._outcomes: list[Any] = []  # of a call that a short cut made before it gave up, and that is not repeated

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        for part in in_steps(batch, self._limits.step_rows if self._awaits else step_rows(self._input)):
            if self._how == "flat_map":
                yield from self._flat_map(part)
                continue
            given = shown_columns(part.rows, self._input)
            rows = dicts_of(given, len(part))
            if self._how == "map":
                yield self._map(part, rows, given)
            elif self._how == "filter":
                part, made = self._call(part, rows, bool)
                kept = np.flatnonzero(np.frombuffer(bytes(made), np.bool_))
                self._metrics.filtered += len(part) - len(kept)
                yield part.take(kept)
            else:
                yield self._with_column(*self._call(part, rows, self._take_value))

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        how, name, function = self._how, self._name, self._function
        if self._awaits or how == "flat_map" or any(field.mostly_numbers for field in self._input):
            return None
        shapes, width = SingleRowShapes(self._input, self._columns.types), len(self._input)
        place = self._input.names.index(name) if name in self._input.names else width

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            if values is None:
                emit(None, time, row_watermark, watermark, now)
                return
            if self._awaits:  # as it has turned out since
                decline(values, time, row_watermark, watermark, now)
                return
            try:
                made = function(shapes.row(values))
            except Exception as error:
                made = Raised(error)
            if how == "filter" and type(made) is bool:
                self._metrics.filtered += 0 if made else 1
                emit(values if made else None, time, row_watermark, watermark, now)
            elif how == "map" and (own := shapes.values(made, values)):
                emit(own, time, row_watermark, watermark, now)
            elif how == "column" and not _has_address(made) and (own := shapes.values({name: made}, values)):
                emit([*values[:place], *own, *values[place + 1 :]], time, row_watermark, watermark, now)
            else:
                self._outcomes.append(made)
                decline(values, time, row_watermark, watermark, now)

        return take

    def _map(self, batch: Batch, rows: Iterator[Row], given: dict[str, Shown]) -> Batch:
        """While results have the known fields, their values go straight to columns."""
        columns, made = self._columns, list[Row]()
        if len(batch) >= MANY_OBJECTS and columns.types and not self._awaits:
            fields: dict[str, list[Any]] = {name: [] for name in columns.types}
            try:
                other = spread(self._function, rows, fields)
            except Exception as error:
                other = [{}, Raised(error)]
            if other:
                rows, self._outcomes = chain(other[:1], rows), other[1:]
            else:
                before = dict(columns.types)
                try:
                    return replace(batch, rows=columns.of_values(fields, len(batch), given))
                except FunctionError:
                    columns.types = before
            made = [dict(zip(fields, values, strict=True)) for values in zip(*fields.values(), strict=True)]
        batch, made = self._call(batch, rows, columns.taker(), made)
        return self._fitted(batch, *columns.fitting(made, given))

    def _call(
        self, batch: Batch, rows: Iterator[Row], take_over: Callable[[Any], Any], first: Sequence[Any] = ()
    ) -> tuple[Batch, list[Any]]:
        """The rows on which the function did not fail, and what it gave for each. `first`: for those before `rows`."""
        made, failed = list(first), list[int]()
        function, outcomes = self._function, self._outcomes
        for row in () if self._awaits else rows:
            try:
                result = _recalled(outcomes.pop()) if outcomes else function(row)
                if type(result) is CoroutineType:  # from a lambda that calls an async function
                    result.close()
                    self._awaits, rows = True, chain([row], rows)
                    break
                made.append(take_over(result))
            except Exception as error:
                failed.append(len(made) + len(failed))
                self._fail(batch, failed[-1], error)
        for result in self._awaited(list(rows), take_over):
            if isinstance(result, Raised):
                failed.append(len(made) + len(failed))
                self._fail(batch, failed[-1], result.error)
            else:
                made.append(result)
        return batch.take(_others(len(batch), failed)) if failed else batch, made

    def _awaited(self, rows: list[Row], take_over: Callable[[Any], Any]) -> list[Any]:
        return awaited(self._function, rows, take_over, self._limits, go_on=self._metrics.rejects_errors)

    def _fail(self, batch: Batch, index: int, error: Exception) -> None:
        original = batch.originals(np.array([index]))[0]
        self._metrics.function_failed(original, f"The function {shown_name(self._function)}", error)

    def _fitted(self, batch: Batch, rows: pa.RecordBatch, unfit: dict[int, Any]) -> Batch:
        for index, error in unfit.items():
            self._fail(batch, index, error)
        return batch.take(_others(len(batch), list(unfit)), rows) if unfit else replace(batch, rows=rows)

    def _with_column(self, batch: Batch, values: list[Any]) -> Batch:
        made, unfit = self._columns.fitting([{self._name: value} for value in values])
        column = made.column(0) if values and made.num_columns else self._columns.column(self._name, [])
        rows = batch.take(_others(len(batch), list(unfit))).rows if unfit else batch.rows
        if (index := rows.schema.get_field_index(self._name)) < 0:
            return self._fitted(batch, rows.append_column(self._name, column), unfit)
        return self._fitted(batch, rows.set_column(index, self._name, column), unfit)

    def _flat_map(self, batch: Batch) -> Iterator[Batch]:
        made: list[Row] = []
        sources: list[int] = []
        for index, results in self._expanded(batch):
            count = 0
            for result in results:
                count += 1
                made.append(result)
                sources.append(index)
                if len(made) == _STEP_ROWS:
                    full = self._fitted(batch.take(np.array(sources)), *self._columns.fitting(made))
                    yield replace(full, watermark=int(batch.row_watermarks[index]))
                    made, sources = [], []
            if count:
                self._metrics.added += count - 1
            else:
                self._metrics.filtered += 1
        yield self._fitted(batch.take(np.array(sources, np.int64)), *self._columns.fitting(made))

    def _expanded(self, batch: Batch) -> Iterator[tuple[int, Iterator[Row] | list[Row]]]:
        """Each row's index and results. A row that may be rejected gives all of its results or none."""
        rows = shown_rows(batch.rows, self._input)
        for index, row in enumerate(rows):
            if self._awaits:
                for own, results in enumerate(self._awaited(rows[index:], lambda made: list(any_rows(made))), index):
                    if isinstance(results, Raised):
                        self._fail(batch, own, results.error)
                    else:
                        yield own, results
                return
            try:
                made = self._function(row)
                if isinstance(made, CoroutineType | AsyncGeneratorType):
                    raise TypeError("it gave something to await. Give flat_map the async function itself")
                results = list(any_rows(made)) if self._metrics.rejects_errors else self._streamed(batch, index, made)
            except Exception as error:
                self._fail(batch, index, error)
            else:
                yield index, results

    def _streamed(self, batch: Batch, index: int, made: Any) -> Iterator[Row]:
        try:
            yield from any_rows(made)
        except Exception as error:
            self._fail(batch, index, error)

    def snapshot(self) -> Snapshot:
        return Snapshot({"columns": self._columns.state()})

    def restore(self, snapshot: Snapshot) -> None:
        self._columns.restore(snapshot.shared["columns"])


def _recalled(outcome: Any) -> Any:
    if isinstance(outcome, Raised):
        raise outcome.error
    return outcome


def _has_address(value: Any) -> bool:
    return type(value) is str and " at 0x" in value


def _as_key(value: Any) -> Any:
    if _has_address(value) and (name := class_at_address(value)):
        raise TypeError(f"the key is a {name}, whose text is only its address. Give its class a __str__")
    return isolated(value)


def _others(count: int, indices: Sequence[int]) -> Ints:
    return np.delete(np.arange(count), indices)


def step_rows(schema: Schema) -> int:
    """How many rows to turn into Python's values at a time. Each step has a fixed cost, and each value takes memory."""
    return min(max(_STEP_VALUES // max(len(schema), 1), _STEP_ROWS // 2), 4 * _STEP_ROWS)


def in_steps(batch: Batch, size: int) -> Iterator[Batch]:
    """The batch, cut into at least one batch of at most `size` rows."""
    if len(batch) <= size:
        yield batch
        return
    for start in range(0, len(batch), size):
        stop = min(start + size, len(batch))
        part = batch.take(np.arange(start, stop), batch.rows.slice(start, size))
        yield replace(part, watermark=int(batch.row_watermarks[stop])) if stop < len(batch) else part
