"""Users' aggregates that raise, where accumulators are shared and a row that has been taken cannot be taken back.

So under on_error="reject" each row is first tried: on a new accumulator if the aggregate is commutative, since any row
could then be the first; otherwise on a copy of the one that it would join. What fails even so costs as little as
it can.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from panewise.columns.arrays import true_of
from panewise.columns.schema import Schema
from panewise.columns.values import plain
from panewise.errors import FunctionError, RowFailure
from panewise.operators.accumulators.objects import Failure
from panewise.operators.accumulators.rehearsal import Placing, Rehearsal
from panewise.operators.contract import Batch, OperatorMetrics, Original, raised
from panewise.operators.overflow import FailedResult
from panewise.operators.process.rows import shown_rows
from panewise.operators.process.values import values_from
from panewise.windows.aggregates import Aggregate, Measure


class Spoilt(NamedTuple):
    """Stands for an accumulator that could not be merged, and for all that are made from it."""

    cause: str


class _Forgiving(Aggregate):
    def __init__(self, own: Aggregate, name: str, metrics: OperatorMetrics) -> None:
        self._own, self._name, self._metrics = own, name, metrics
        self.commutative = own.commutative

    def _raised(self, method: str, error: Exception) -> str:
        return raised(f"{type(self._own).__name__}.{method} (for {self._name!r})", error)

    def create(self) -> Any:
        return self._own.create()

    def add(self, accumulator: Any, row: Any) -> Any:
        if isinstance(accumulator, Spoilt):
            return accumulator
        try:
            return self._own.add(accumulator, row)
        except Exception as error:
            self._metrics.added += 1
            self._metrics.rejected += 1
            detail = f"{self._raised('add', error)}. The row still counts in any other aggregate"
            self._metrics.on_reject([Original("", plain(row))], "error", detail)
            return accumulator

    def merge(self, first: Any, second: Any) -> Any:
        if isinstance(first, Spoilt) or isinstance(second, Spoilt):
            return first if isinstance(first, Spoilt) else second
        try:
            return self._own.merge(first, second)
        except Exception as error:
            return Spoilt(self._raised("merge", error))

    def result(self, accumulator: Any) -> Any:
        if isinstance(accumulator, Spoilt):
            raise FailedResult(accumulator.cause)
        try:
            return self._own.result(accumulator)
        except Exception as error:
            raise FailedResult(self._raised("result", error)) from error


class Trial:
    def __init__(self, measures: Sequence[tuple[str, Measure]], schema: Schema, metrics: OperatorMetrics) -> None:
        self._schema, self._metrics = schema, metrics
        self._own = [(name, each, each.function) for name, each in measures if isinstance(each.function, Aggregate)]
        computed = dict(measures)
        for name, measure, own in self._own if metrics.rejects_errors else ():
            computed[name] = replace(measure, function=_Forgiving(own, name, metrics))
        self.measures = tuple(computed.items())  # to compute in place of those given

    def _items(self, batch: Batch, measure: Measure) -> list[Any]:
        """What each row adds; None for one that does not count."""
        column, where = (
            None if operand is None else batch.rows[self._schema.find(str(operand)).name]
            for operand in (measure.column, measure.where)
        )
        items: list[Any] = shown_rows(batch.rows, self._schema) if column is None else values_from(column)
        if where is None:
            return items
        return [item if counts else None for item, counts in zip(items, true_of(where).tolist(), strict=True)]

    def _failures(self, batch: Batch, placing: Placing | None = None) -> dict[int, tuple[str, Exception]]:
        failures: dict[int, tuple[str, Exception]] = {}
        rehearsal = Rehearsal({name: own for name, _, own in self._own}, placing)
        for index, items in enumerate(zip(*(self._items(batch, each) for _, each, _ in self._own), strict=True)):
            if failure := rehearsal.failure(index, items):
                failures[index] = failure
        return failures

    @contextmanager
    def taking(self, batch: Batch, place: Callable[[Batch], Placing | None] = lambda batch: None) -> Iterator[Batch]:
        """Gives the rows to aggregate."""
        if self._own and self._metrics.rejects_errors and len(batch):
            in_order = not all(own.commutative for _, _, own in self._own)
            if failures := self._failures(batch, place(batch) if in_order else None):
                for index, original in zip(failures, batch.originals(np.array(list(failures))), strict=True):
                    self._metrics.function_failed(original, *failures[index])
                batch = batch.take(np.delete(np.arange(len(batch)), list(failures)))
        with self.blaming(batch):
            yield batch

    @contextmanager
    def blaming(self, batch: Batch) -> Iterator[None]:
        """If an aggregate stops the job, add the row at fault to the message."""
        try:
            yield
        except FunctionError as error:
            if isinstance(error, RowFailure):
                raise
            failure, failures = error.__context__, self._failures(batch)
            alike = [index for index, (_, own) in failures.items() if type(own) is type(error.__cause__)]
            if isinstance(failure, Failure) and failure.row is not None and failure.key is None:
                alike = [failure.row]
            if not alike:
                raise
            original = batch.originals(np.array([min(alike)]))[0]
            raise RowFailure(f"{error} on the row {original}") from error.__cause__
