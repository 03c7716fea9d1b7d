"""Holding rows back until the watermark reaches them, so that they go on in order of time."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, empty_rows, values_of
from panewise.columns.schema import Schema, derived
from panewise.columns.taking import rows_at
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorMetrics, Snapshot
from panewise.operators.rank.sorting import sort_order
from panewise.operators.stored import restored, stored
from panewise.state.sort_buffer import SortBuffer


class TimeOrderOperator(Operator):
    """A row that is already behind the watermark goes on when that next moves. Later steps judge if it is late."""

    def __init__(self, input: Schema, keys: Sequence[str], metrics: OperatorMetrics, ties: Sequence[str] = ()) -> None:
        """`ties` are the columns that order the rows of one time."""
        self._input, self._keys, self._metrics, self._ties = input, keys, metrics, ties
        self._timed = input.arrow.append(pa.field(derived("time"), pa.int64()))
        self._held = SortBuffer(input.fine_time)

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        rows = pa.RecordBatch.from_arrays([*batch.rows.columns, column_of(batch.times)], schema=self._timed)
        self._held.add(rows, np.maximum(batch.times, batch.row_watermarks + 1))
        self._metrics.accepted += len(batch)  # while they wait, so that the row counts balance
        for rows, turns in self._held.release(batch.watermark):
            self._metrics.accepted -= len(turns)
            ordered = (
                rows_at(rows, sort_order([column_of(turns), *rows.select(self._ties).columns])) if self._ties else rows
            )
            times, own = values_of(ordered.columns[-1], np.int64), ordered.remove_column(len(self._input))
            yield Batch(own, times, turns - 1, int(turns[-1]) - 1, batch.now, batch.zone)
        yield Batch(empty_rows(self._input.arrow), NO_INTS, NO_INTS, batch.watermark, batch.now, batch.zone)

    def snapshot(self) -> Snapshot:
        rows, turns = self._held.contents(self._timed)
        return Snapshot(tables={"rows": stored(rows, self._keys, turn=turns)})

    def restore(self, snapshot: Snapshot) -> None:
        self._held.add(*restored(snapshot.tables["rows"], self._timed, "turn"))

    @property
    def state_bytes(self) -> int:
        return self._held.nbytes

    def open_rows(self) -> int:
        return len(self._held)

    def next_due(self) -> int | None:
        return self._held.earliest
