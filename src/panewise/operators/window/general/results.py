"""Gathering firings into batches."""

from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns import zones
from panewise.columns.arrays import Ints, column_of, empty_rows, values_of
from panewise.columns.changes import DELETE, INSERT, OP, UPDATE_AFTER, UPDATE_BEFORE, repaired
from panewise.columns.schema import Schema
from panewise.errors import FunctionError
from panewise.operators.contract import NO_INTS, Batch, OperatorMetrics, held_back
from panewise.operators.overflow import is_oversized, name_window, oversized_cause, reject_result
from panewise.operators.process.rows import ResultColumns
from panewise.operators.process.values import isolated, typed_column, values_from
from panewise.operators.window.general.keys import Keys
from panewise.operators.window.general.window import OpenWindow, Result
from panewise.windows.aggregates import Row
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Session
from panewise.windows.state import name_of
from panewise.windows.windowing import END, FIRING, REPLACES, START, TIME, Windowing


class Results:
    def __init__(
        self, windowing: Windowing, input: Schema, keys: Keys, metrics: OperatorMetrics, *, live: bool, retracts: bool
    ) -> None:
        self._metrics, self._live, self._retracts = metrics, live, retracts
        self._windowing, self._input, self._keys = windowing, input, keys
        self._bounded, self._free_form = windowing.bounded, bool(windowing.process or windowing.reduce)
        self._replaces = windowing.revisable and isinstance(windowing.kind, Session)
        self._wall_zone = windowing.kind.sql_zone if isinstance(windowing.kind, Session) and input.zone else None
        self._bound_type = windowing.bound_type(input.zone)
        self._builtins = {
            name: measure.result_field(name, input).arrow
            for name, measure in windowing.measures
            if isinstance(measure.function, str)
        }
        self._key_indices = {field.name: index for index, field in enumerate(keys.fields)}
        self._reserved = {START, END} if self._bounded else set()
        self._reserved |= {
            *self._key_indices,
            *([FIRING] if windowing.revisable else []),
            *([REPLACES] if self._replaces else []),
        }
        self._empty: pa.RecordBatch | None = None
        self.columns = ResultColumns()
        self.pending: list[tuple[Result, Any, int, int]] = []  # with key, watermark and code; always this one list

    def add(self, window: OpenWindow, rows: list[Row], firing: str) -> None:
        scope, bounds = window.scope, (window.start_ms, window.end_ms)
        replaces = None
        if self._replaces and rows:
            replaces, window.emitted = [earlier for earlier in window.emitted if earlier != bounds], (bounds,)
        time_ms = window.last_ms if self._bounded else scope.time_ms
        for row in rows if self._free_form else ():
            for name in self._reserved.intersection(row):
                self._check_repeated(name, row.pop(name), window, firing)
        updates = len(rows) == 1 and bool(window.given)
        if window.given:
            self.retract(window, UPDATE_BEFORE if updates else DELETE)
        for row in rows:
            result = Result(*bounds, time_ms, row, firing, replaces)
            self.pending.append((result, window.key, scope.passed_ms, UPDATE_AFTER if updates else INSERT))
            if self._retracts:
                window.given += (result,)

    def retract(self, window: OpenWindow, last_op: int = DELETE) -> None:
        ops = [*[DELETE] * (len(window.given) - 1), last_op]
        self.pending += [
            (old, window.key, window.scope.passed_ms, op) for old, op in zip(window.given, ops, strict=False)
        ]
        window.given = ()

    def repeat(self, window: OpenWindow) -> None:
        """Give again the results that the window's next firing would retract."""
        self.pending += [(old, window.key, NEVER, INSERT) for old in window.given]

    def _check_repeated(self, name: str, value: Any, window: OpenWindow, firing: str) -> None:
        """A function may repeat a column that results have anyway, or pass on an input column of that name."""
        if not self._windowing.process:
            return
        if name in self._key_indices:
            agrees = self._keys.agrees(window.key, self._key_indices[name], value)
        else:
            own = {START: window.start, END: window.end, FIRING: firing}
            agrees = name in self._input.arrow.names or value == own.get(name)
        if not agrees:
            raise FunctionError(
                f"The process function {name_of(self._windowing.process)} gave {name}={value!r:.80}, but results have "
                f"a column {name!r} already, with another value. Give the field another name."
            )

    def reject(self, key: Any, start_ms: int, end_ms: int, row: Row, cause: str) -> None:
        """Set aside a result that has overflowed, or on which a user's function has raised."""
        bounds = values_from(self._bounds([start_ms, end_ms])) if self._bounded else []
        result = dict(zip((START, END), bounds, strict=False))
        result |= {
            name: values_from(column)[0]
            for name, column in zip(self._key_indices, self._keys.columns([key]), strict=True)
        }
        for name, value in row.items():
            kind = self._builtins[name].type if name in self._builtins else None
            result[name] = None if is_oversized(value, getattr(kind, "scale", 0)) else value
        reject_result(self._metrics, name_window(key, *bounds), result, cause, live=self._live)

    def _reject_oversized(self) -> bool:
        """Set aside the pending results in which users' functions gave too large a number. Says if there were any."""
        kept = []
        for entry in self.pending:
            result, key, _, op = entry
            if not (unfit := [name for name, value in result.row.items() if is_oversized(value)]):
                kept.append(entry)
            elif op in (INSERT, UPDATE_AFTER):
                self.reject(key, result.start_ms, result.end_ms, result.row, oversized_cause(unfit[0]))
        found, self.pending[:] = len(kept) < len(self.pending), kept
        return found

    def take(self, watermark_ms: int, now_ms: int) -> Batch:
        """Everything gathered since the last call. A changelog's watermark passes only what can no longer change."""
        batch = self._gathered(watermark_ms, now_ms)
        if not self._retracts:
            return batch
        return held_back(batch, self._windowing.lateness_ms if self._bounded else 2 * FOREVER)

    def _gathered(self, watermark_ms: int, now_ms: int) -> Batch:
        if not self.pending:
            if self._empty is None:
                unknown = self._free_form and not self.columns.types
                self._empty = empty_rows(pa.schema([])) if unknown else self._table(*[()] * 8)
            return Batch(self._empty, NO_INTS, NO_INTS, watermark_ms, now_ms, self._input.zone)
        results, keys, row_watermarks, ops = zip(*self.pending, strict=True)
        starts, ends, times, *rest = zip(*results, strict=True)
        self._empty = None
        try:
            rows = self._table(keys, ops, starts, ends, times, *rest)
        except FunctionError:
            if not self._reject_oversized():
                self.pending.clear()
                raise
            return self._gathered(watermark_ms, now_ms)
        self.pending.clear()
        return Batch(rows, np.array(times), np.array(row_watermarks), watermark_ms, now_ms, self._input.zone)

    def _table(self, *parts: Any) -> pa.RecordBatch:
        keys, ops, starts, ends, times, rows, firings, replaces = parts
        windowing = self._windowing
        columns: list[tuple[pa.Field | str, pa.Array]] = []
        if self._bounded:
            columns += [(START, self._bounds(starts)), (END, self._bounds(ends))]
            if windowing.sql:
                columns.append((TIME, column_of(np.array(times, np.int64), pa.timestamp("ms", self._input.zone))))
        columns += zip(self._keys.fields, self._keys.columns(keys), strict=True)
        if self._free_form:
            made = self.columns.rows(rows)
            columns += zip(made.schema, made.columns, strict=True)
        else:
            for name, _ in windowing.measures:
                values, field = [row[name] for row in rows], self._builtins.get(name)
                columns.append(
                    (field, typed_column(values, field.type)) if field else (name, self.columns.column(name, values))
                )
        if windowing.revisable:
            columns.append((FIRING, typed_column(firings, pa.string())))
        if self._replaces:
            columns.append((REPLACES, self._replaced(replaces)))
        if self._retracts:
            columns.append((OP, column_of(repaired(np.array(ops, np.int8), np.arange(len(ops))))))
        fields = [pa.field(name, column.type) if isinstance(name, str) else name for name, column in columns]
        return pa.RecordBatch.from_arrays([column for _, column in columns], schema=pa.schema(fields))

    def peek(self, windows: list[OpenWindow], rows: list[Row]) -> dict[str, list[Any]]:
        """The bounds of open windows, and their values so far."""
        columns = {}
        if self._bounded:
            columns[START] = values_from(self._bounds([window.start_ms for window in windows]))
            columns[END] = values_from(self._bounds([window.end_ms for window in windows]))
        for name in dict.fromkeys(name for row in rows for name in row if name not in self._reserved):
            columns[name] = [isolated(row.get(name)) for row in rows]
        return columns

    def starts_of(self, windows: list[OpenWindow]) -> Ints:
        return values_of(self._bounds([window.start_ms for window in windows]), np.int64)

    def _bounds(self, times_ms: Any) -> pa.Array:
        instants: Ints = np.array(times_ms, np.int64)
        return column_of(zones.wall_times(self._wall_zone, instants) if self._wall_zone else instants, self._bound_type)

    def _replaced(self, replaces: Any) -> pa.Array:
        sides = [self._bounds([bounds[side] for listed in replaces for bounds in listed]) for side in (0, 1)]
        offsets = column_of(np.cumsum([0, *map(len, replaces)], dtype=np.int32))
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(sides, [START, END]))
