"""The best results of each window that fires again and again."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, empty_rows
from panewise.columns.changes import INSERT, OP_FIELD, ops_of, with_ops, without_op, without_ops
from panewise.columns.schema import Field, Schema, derived
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorContext, Snapshot, joined
from panewise.operators.rank.deduplicate import LastRows
from panewise.operators.rank.top import TopN, TopNOperator
from panewise.operators.rank.window_top import Ranking
from panewise.operators.stored import restored, stored
from panewise.windows.grid import FOREVER, NEVER

_TIME = Field(derived("time"), pa.int64())  # tells windows apart even if their bounds were not selected


class RevisedTopOperator(Operator):
    """Changes with one watermark are one step. Only a higher watermark shows that a step is complete, so each ranking
    that it has touched is given then, whole. If `identified`, a result always replaces that of its window and keys.
    """

    def __init__(self, input: Schema, ranking: Ranking, context: OperatorContext, *, identified: bool) -> None:
        data, quiet = without_op(input), replace(context, metrics=replace(context.metrics))
        self._input, self._per = input, ranking.per
        timed = input.with_fields([*data, _TIME, OP_FIELD])
        window = (*ranking.per, *ranking.bounds, _TIME.name)
        order = (*ranking.order, *ranking.tie_breaks)
        top = TopN(ranking.n or 2**31 - 2, order, window, ranking.rank, ranking.function, step="watermark")
        output = [*data, _TIME, Field(str(ranking.rank), pa.int64())]
        self._stages: dict[str, Operator] = {"top": TopNOperator(timed, top, output, quiet)}
        if identified:
            identity = [timed.find(name) for name in (*window, *ranking.keys)]
            self._stages = {"last": LastRows(timed, identity, quiet, timed=True, until_watermark=True), **self._stages}
        self._open: list[Batch] = []  # the step that is not yet complete
        self._watermark = NEVER

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        watermarks = np.maximum(batch.row_watermarks, self._watermark)
        watermark = max(batch.watermark, int(watermarks[-1]) if len(batch) else self._watermark)
        cut = len(batch) if watermark >= FOREVER else int(watermarks.searchsorted(watermark))
        batch, complete = replace(batch, row_watermarks=watermarks, watermark=NEVER), []
        if watermark > self._watermark:
            complete, self._open = self._open, []
        if cut < len(batch):
            self._open.append(batch.take(np.arange(cut, len(batch)), batch.rows[cut:]))
        self._watermark = watermark
        complete.append(batch.take(np.arange(cut), batch.rows[:cut]))
        yield from self._ranked(replace(joined(complete), watermark=watermark))

    def _ranked(self, batch: Batch) -> Iterator[Batch]:
        rows = without_ops(batch.rows).append_column(_TIME.arrow, column_of(batch.times))
        results = [replace(batch, rows=with_ops(rows, ops_of(batch.rows)))]
        *earlier, top = self._stages.values()
        for stage in earlier:
            results = [replace(joined(list(stage.process(results[0]))), watermark=batch.watermark)]
        for result in top.process(results[0]):
            yield replace(result, rows=result.rows.drop_columns(_TIME.name))

    def standing(self, now: int) -> Iterator[Batch]:
        return (replace(own, rows=own.rows.drop_columns(_TIME.name)) for own in self._stages["top"].standing(now))

    def _held(self, rows: pa.RecordBatch, times: np.ndarray, watermark: int) -> Batch:
        return Batch(rows, times, np.full(len(times), watermark), NEVER, 0, self._input.zone)

    def snapshot(self) -> Snapshot:
        held = joined([self._held(empty_rows(self._input.arrow), NO_INTS, NEVER), *self._open])
        tables = {"open": stored(held.rows, self._per, time=held.times)}
        for stage, operator in self._stages.items():
            tables |= {f"{stage}.{name}": table for name, table in operator.snapshot().tables.items()}
        return Snapshot({"step": self._watermark}, tables)

    def restore(self, snapshot: Snapshot) -> None:
        if "latest" in snapshot.tables:
            self._migrate(snapshot.tables["latest"], snapshot.tables["fresh"])
            return
        self._watermark = snapshot.shared["step"]
        self._open = [self._held(*restored(snapshot.tables["open"], self._input.arrow, "time"), self._watermark)]
        for stage, operator in self._stages.items():
            own = {name: table for name, table in snapshot.tables.items() if name.startswith(f"{stage}.")}
            operator.restore(Snapshot(tables={name.removeprefix(f"{stage}."): table for name, table in own.items()}))

    def _migrate(self, latest: pa.Table, fresh: pa.Table) -> None:
        """Format 1 holds the results that were ranked, and those of the open step, as firings."""
        batches = []
        for table in (latest, fresh):
            rows, times = restored(table, without_op(self._input).arrow, "time")
            batches.append(self._held(with_ops(rows, np.full(len(rows), INSERT, np.int8)), times, NEVER))
        for _ in self._ranked(batches[0]):
            pass
        self._open = batches[1:]

    @property
    def state_bytes(self) -> int:
        return sum(operator.state_bytes for operator in self._stages.values())
