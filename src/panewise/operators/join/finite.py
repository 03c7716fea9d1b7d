"""The join of rows with the whole of a finite input. Rows that come before it is complete wait for it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, empty_rows
from panewise.columns.changes import OP_FIELD, is_changelog, ops_of, repaired, with_ops
from panewise.operators.contract import NO_INTS, Batch, OperatorContext, OperatorMetrics
from panewise.operators.join.base import JoinOperator
from panewise.operators.join.matching import BoundJoin
from panewise.operators.join.sorted_rows import SortedRows
from panewise.operators.portable import pack, unpack
from panewise.operators.stored import restored, stored
from panewise.state.spill_file import SpillFile
from panewise.windows.grid import FOREVER, NEVER


def looked_up(batch: Batch, table: SortedRows, metrics: OperatorMetrics, *, onward: bool = True) -> Iterator[Batch]:
    """A batch's results, which keep the times of its rows. `onward` says whether the row counts follow them."""
    matched, results = np.zeros(len(batch), np.bool_), 0
    for own, found in table.probe(batch.rows, batch.now):
        matched[own], results = True, results + len(own)
        if len(own):
            rows = table.results(batch.rows, own, found)
            if is_changelog(table.join.schema):
                rows = with_ops(rows, repaired(ops_of(batch.rows), own))
            yield replace(batch.take(own, rows), watermark=int(batch.row_watermarks[own[-1]]))
    count = int(np.count_nonzero(matched))
    metrics.filtered += len(batch) - count
    if onward:
        metrics.added += results - count
    else:
        metrics.accepted += count


class FiniteJoinOperator(JoinOperator):
    def __init__(self, join: BoundJoin, context: OperatorContext, counted: Sequence[bool], table: int) -> None:
        super().__init__(join, context, counted)
        self._table, self._parts, self._bytes = table, [empty_rows(join.inputs[table])], 0
        self._sorted: SortedRows | None = None
        self._waiting: list[Batch] = []
        self._parked: SpillFile | None = None  # the earliest of the rows that wait for the table
        rows = join.inputs[1 - table]
        self._rows = rows.append(OP_FIELD.arrow) if is_changelog(join.schema) else rows

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        self._watermarks[side] = max(self._watermarks[side], batch.watermark)
        if side == self._table:
            self._parts.append(batch.rows)
            self._metrics.accepted += len(batch) if self._counted[side] else 0
        elif len(batch):
            self._waiting.append(batch)
        if self._watermarks[self._table] < FOREVER:
            self._bytes += batch.rows.nbytes
            if self._waiting and self._bytes > self._budget // 16:  # each also holds on to its input text
                self._parked = self._parked or SpillFile()
                self._parked.add("waiting", pack(self._waiting))
                self._waiting, self._bytes = [], sum(part.nbytes for part in self._parts)
            self._check_budget()
            yield self._passing(NEVER, batch.now)
            return
        waiting, self._waiting, self._parked = self._all_waiting(), [], None
        for earlier in waiting:
            metrics = self._metrics if self._counted[1 - self._table] else OperatorMetrics()
            rows = replace(earlier, now=batch.now)
            yield from looked_up(rows, self._whole(batch.now), metrics, onward=self._counted[self._table])
        passing = self._passing(self._watermarks[1 - self._table], batch.now)
        yield passing if side == self._table else replace(passing, progress=batch.progress)

    def _all_waiting(self) -> Iterator[Batch]:
        parked, zone = self._parked.read_all() if self._parked else (), self._join.schema.zone
        return chain((batch for table in parked for batch in unpack(table, zone)), self._waiting)

    def _whole(self, now: int) -> SortedRows:
        if self._sorted is None:
            self._parts = [pa.concat_batches(self._parts)]
            self._sorted = SortedRows(self._join, self._parts[0], self._table, now, self._metrics.notice)
            self._bytes = self._sorted.nbytes
        return self._sorted

    def _tables(self) -> dict[str, pa.Table]:
        join, table = self._join, pa.Table.from_batches(self._parts)
        batches = list(self._all_waiting())
        waiting = pa.Table.from_batches([batch.rows for batch in batches], self._rows)

        def numbers(name: str) -> Ints:
            return np.concatenate([NO_INTS, *(getattr(batch, name) for batch in batches)])

        saved = stored(waiting, time=numbers("times"), mark=numbers("row_watermarks"))
        return {
            "table": join.keyed(stored(table, row=np.arange(len(table))), table, self._table),
            "waiting": join.keyed(saved, waiting, 1 - self._table),
        }

    def _load(self, tables: Mapping[str, pa.Table]) -> None:
        self._parts = [restored(tables["table"], self._join.inputs[self._table], "row")[0]]
        self._waiting = waiting_rows(tables["waiting"], self._rows, self._join.schema.zone)
        self._bytes = self._parts[0].nbytes + tables["waiting"].nbytes

    @property
    def state_bytes(self) -> int:
        return int(self._bytes)


def waiting_rows(saved: pa.Table, schema: pa.Schema, zone: str | None) -> list[Batch]:
    (rows, times), (_, row_watermarks) = (restored(saved, schema, name) for name in ("time", "mark"))
    order = np.argsort(row_watermarks, kind="stable")  # shards that were put together lie one after another
    return [Batch(rows, times, row_watermarks, NEVER, 0, zone).take(order)] if len(times) else []
