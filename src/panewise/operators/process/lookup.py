"""Lookups that ask a user's function, such as a call to a service, for each key's rows."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.schema import Field, Schema
from panewise.immutable import immutable
from panewise.operators.contract import Batch, Operator, OperatorMetrics, Snapshot
from panewise.operators.process.apply import in_steps
from panewise.operators.process.awaiting import Limits, Raised, awaited
from panewise.operators.process.rows import ResultColumns, any_rows, shown_columns
from panewise.operators.process.values import canonical
from panewise.windows.aggregates import Row
from panewise.windows.state import shown_name

_CACHED_KEYS = 100_000


@immutable
class Calling:
    left: bool  # whether a row with no match is kept
    refresh_ms: int | None  # how long an answer is used again, after the batch that asked for it
    limits: Limits


class FunctionLookup(Operator):
    def __init__(
        self,
        function: Callable[..., Any],
        calling: Calling,
        input: Schema,
        keys: Sequence[Field],
        zone: str,
        metrics: OperatorMetrics,
    ) -> None:
        self._function, self._calling, self._metrics = function, calling, metrics
        self._keys, self._columns = input.with_fields(keys), ResultColumns(zone)
        self._taken = {name.casefold() for name in input.names}
        self._cache: OrderedDict[Any, tuple[int, list[Row]]] = OrderedDict()  # oldest first

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        for part in in_steps(batch, self._calling.limits.step_rows):
            made: list[Row] = []
            sources: list[int] = []
            for index, found in enumerate(self._answers(part)):
                if isinstance(found, Raised):
                    self._fail(part, index, found.error)
                elif rows := found or ([{}] if self._calling.left else []):
                    made += rows
                    sources += [index] * len(rows)
                    self._metrics.added += len(rows) - 1
                else:
                    self._metrics.filtered += 1
            right, unfit = self._columns.fitting(made)
            for index, error in unfit.items():
                self._fail(part, sources[index], error)
            matched = part.take(np.delete(np.array(sources, np.int64), list(unfit)))
            yield replace(matched, rows=self._beside(matched.rows, right))

    def _fail(self, batch: Batch, index: int, error: Exception) -> None:
        original = batch.originals(np.array([index]))[0]
        self._metrics.function_failed(original, f"The function {shown_name(self._function)}", error)

    def _answers(self, batch: Batch) -> Iterator[list[Row] | Raised]:
        """For each row. The function is called once for a key, and never for one with a null."""
        columns = [shown.values for shown in shown_columns(batch.rows.select(self._keys.names), self._keys).values()]
        converts = [canonical(key.type) for key in self._keys]
        hashable = (map(convert, own) if convert else own for convert, own in zip(converts, columns, strict=True))
        keys = list(zip(*hashable, strict=True))
        cache, refresh_ms = self._cache, self._calling.refresh_ms
        while cache and (len(cache) > _CACHED_KEYS or next(iter(cache.values()))[0] <= batch.now):
            cache.popitem(last=False)
        arguments = dict(zip(keys, zip(*columns, strict=True), strict=True))
        asked = {key: own for key, own in arguments.items() if None not in own and key not in cache}
        results = awaited(
            lambda own: self._function(*own),
            list(asked.values()),
            self._take_over,
            self._calling.limits,
            go_on=self._metrics.rejects_errors,
        )
        answers = dict(zip(asked, results, strict=False))
        if refresh_ms:
            cache |= {key: (batch.now + refresh_ms, rows) for key, rows in answers.items() if isinstance(rows, list)}
        return (cache[key][1] if key in cache else answers.get(key, []) for key in keys)

    def _take_over(self, made: object) -> list[Row]:
        return [{name: value for name, value in row.items() if name not in self._keys.names} for row in any_rows(made)]

    def _beside(self, rows: pa.RecordBatch, right: pa.RecordBatch) -> pa.RecordBatch:
        for name, column in zip(right.schema.names, right.columns, strict=True):
            own = name
            while own.casefold() in self._taken or own in rows.schema.names:
                own += "_right"
            rows = rows.append_column(own, column)
        return rows

    def snapshot(self) -> Snapshot:
        return Snapshot({"columns": self._columns.state()})

    def restore(self, snapshot: Snapshot) -> None:
        self._columns.restore(snapshot.shared["columns"])
