"""Temporal joins: each left row meets its key's version as of its own time, once both watermarks have passed that.

No version is late, since dropping one would leave the table wrong for good. One that comes behind its watermark holds
from that watermark on, unless a newer one already does. So the way in which the inputs interleave changes no result.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, values_of
from panewise.columns.changes import DELETE, UPDATE_BEFORE, ops_of, without_ops
from panewise.columns.times import PER_SECOND
from panewise.operators.contract import Batch, OperatorContext
from panewise.operators.join.base import JoinOperator
from panewise.operators.join.matching import BoundJoin, Pairs, kept, only, picked
from panewise.operators.join.timed_rows import TimedRows
from panewise.operators.stored import restored, stored
from panewise.state.sort_buffer import SortBuffer
from panewise.windows.grid import FOREVER

_FURTHEST_MS = 2**51  # beyond any row's time, and short of overflowing as microseconds


def _micros(times_ms: Ints | int) -> Ints:
    return np.minimum(np.maximum(times_ms, -_FURTHEST_MS), _FURTHEST_MS) * 1000


class TemporalJoinOperator(JoinOperator):
    """With `in_order`, a version is dropped if a newer one of its key came before it, as a deduplicating view does.

    Versions are timed in microseconds, so that no row meets one from later in its own millisecond.
    """

    def __init__(self, join: BoundJoin, context: OperatorContext, counted: Sequence[bool], in_order: bool) -> None:
        super().__init__(join, context, counted)
        self._in_order, self._state, self._waiting = in_order, context.keyed_state(join.key_types), SortBuffer()
        self._versions = TimedRows(self._state, "right", join.inputs[1], versions=True)
        self._since = self._versions.table.column(np.int64, "since")  # its own time, where it came late
        self._joins = self._versions.table.column(np.uint8, "joins")  # 0 for a delete, or if the condition bars it

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        row_watermarks = self._row_watermarks(batch, side)
        batch = self._admitted(batch, side, np.zeros(len(batch), np.bool_) if side else batch.times < row_watermarks)
        if side == 0:
            self._waiting.add(batch.rows, batch.times)
        elif len(batch):
            self._add_versions(batch, row_watermarks)
        watermark = self._behind(*self._watermarks)
        for rows, times in self._waiting.release(watermark):
            yield self._joined(rows, times, batch.now)
        self._versions.table.free(self._versions.expire(int(_micros(watermark)))[1])
        yield self._passing(watermark, batch.now)

    def _exact_times(self, rows: pa.RecordBatch, times: Ints, side: int) -> Ints:
        if (index := self._join.fine_times[side]) is None:
            return _micros(times)
        column = rows.column(index)
        micros: Ints = values_of(column, np.int64) // (PER_SECOND[column.type.unit] // 10**6)
        return _micros(times) + micros % 1000

    def _add_versions(self, batch: Batch, row_watermarks: Ints) -> None:
        changing = batch.rows.num_columns > len(self._join.inputs[1])
        rows = without_ops(batch.rows) if changing else batch.rows
        columns, used = self._matcher.keys(rows, 1, batch.now)
        joins = self._matcher.passes(rows, 1, batch.now)
        if changing:
            used &= ops_of(batch.rows) != UPDATE_BEFORE
            joins &= ops_of(batch.rows) != DELETE
        since = self._exact_times(rows, batch.times, 1)[used]
        times = np.maximum(since, _micros(row_watermarks[used]))
        keys = self._state.keys.intern(only(columns, used), len(times))
        ids = self._versions.table.add(rows.filter(column_of(used)))
        self._since.values[ids], self._joins.values[ids] = since, joins[used]
        rivals = np.full(len(times), _micros(FOREVER)) if self._in_order else times
        self._versions.place_versions(keys, ids, times, rivals, self._since.values)

    def _joined(self, rows: pa.RecordBatch, times: Ints, now: int) -> Batch:
        columns, able = self._matcher.candidates(rows, 0, now)
        keys = np.where(able, self._state.keys.find(columns, len(rows)), 0)
        versions = self._versions.latest(keys, self._exact_times(rows, times, 0))
        own, of_table = np.flatnonzero(self._joins.values[versions]), partial(kept, self._versions.table)
        pairs = self._matcher.matching(Pairs(own, versions[own], 0, len(rows)), rows, 0, of_table, now)
        own, found = pairs.padded(np.zeros(len(rows), np.bool_), 0) if self._join.keeps_unmatched(0) else pairs[:2]
        results = self._join.rows(0, picked(rows, own), of_table(found), len(own))
        return Batch(results, times[own], times[own] - 1, int(times[-1]) - 1, now, self._join.schema.zone)

    def _tables(self) -> dict[str, pa.Table]:
        waiting, times = self._waiting.contents(self._join.inputs[0])
        return self._state.tables() | {"left": self._join.keyed(stored(waiting, time=times), waiting, 0)}

    def _load(self, tables: Mapping[str, pa.Table]) -> None:
        self._waiting.add(*restored(tables["left"], self._join.inputs[0], "time"))
        self._state.restore(tables)
        self._versions.reindex()

    @property
    def state_bytes(self) -> int:
        return self._state.nbytes + self._waiting.nbytes

    def open_rows(self) -> int:
        return len(self._waiting) if self._counted[0] else 0

    def next_due(self) -> int | None:
        first = self._waiting.earliest
        return None if first is None else first + 1
