"""The rows of two inputs as one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, empty_rows, values_of
from panewise.columns.schema import Schema
from panewise.columns.zones import first_instant, first_instants
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorMetrics, Snapshot
from panewise.operators.stored import restored, stored
from panewise.state.sort_buffer import SortBuffer
from panewise.windows.grid import FOREVER, NEVER


def _in_instants(batch: Batch, zone: str) -> Batch:
    row_watermarks, begun = batch.row_watermarks.copy(), batch.row_watermarks > NEVER
    row_watermarks[begun] = first_instants(zone, row_watermarks[begun] + 1) - 1
    watermark = first_instant(zone, batch.watermark + 1) - 1
    return replace(batch, times=first_instants(zone, batch.times), row_watermarks=row_watermarks, watermark=watermark)


class UnionOperator(Operator):
    """Merges rows by their watermarks, the first input winning ties, so that neither gains by being read faster.

    `alike` bring each side to `output`. Without `ordered`, rows pass as they come: live inputs with no time have no
    order to keep. With `in_turn`, no row has a time, and the second input follows the first.
    """

    def __init__(
        self,
        alike: Sequence[Operator],
        output: Schema,
        metrics: OperatorMetrics,
        *,
        ordered: bool,
        in_turn: bool,
        last_counted: Sequence[bool],
        wall_zones: Sequence[str | None],
    ) -> None:
        self._wall_zones = wall_zones  # for a side with zoneless times beside one with instants, the job's zone
        self._last_counted = last_counted  # for each side, whether the row counts follow its rows no further
        self._counts_waiting = not any(last_counted)
        self._alike, self._output, self._ordered, self._in_turn = alike, output, ordered, in_turn
        self._timed = output.arrow.append(pa.field("$time", pa.int64()))
        self._metrics = metrics
        self._held, self._watermarks = SortBuffer(), [NEVER, NEVER]

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        schema, zone = self._output.arrow, self._output.zone
        if wall_zone := self._wall_zones[side]:
            batch = _in_instants(batch, wall_zone)
        for part in self._alike[side].process(batch):
            if self._last_counted[side]:
                self._metrics.accepted += len(part)
            if not self._ordered:
                yield replace(part, rows=pa.RecordBatch.from_arrays(part.rows.columns, schema=schema), watermark=NEVER)
                continue
            rows = pa.RecordBatch.from_arrays([*part.rows.columns, column_of(part.times)], schema=self._timed)
            marks = (
                np.zeros_like(part.times) if self._in_turn else np.maximum(part.row_watermarks, self._watermarks[side])
            )
            self._held.add(rows, 2 * marks + side)
            if self._counts_waiting:  # so that the row counts balance
                self._metrics.accepted += len(rows)
        self._watermarks[side] = max(self._watermarks[side], batch.watermark)
        first, second = self._watermarks
        if self._in_turn:
            until = 1 if first >= FOREVER else 0
        else:
            until = 2 * FOREVER + 1 if first >= FOREVER <= second else min(2 * first, 2 * second + 1)
        for rows, turns in self._held.release(until):
            if self._counts_waiting:
                self._metrics.accepted -= len(turns)
            times, row_watermarks = values_of(rows.columns[-1], np.int64), turns >> 1
            watermark = NEVER if self._in_turn else int(row_watermarks[-1])
            yield Batch(rows.remove_column(len(schema)), times, row_watermarks, watermark, batch.now, zone)
        yield Batch(empty_rows(schema), NO_INTS, NO_INTS, min(first, second), batch.now, zone)

    def snapshot(self) -> Snapshot:
        rows, turns = self._held.contents(self._timed)
        return Snapshot({"watermarks": list(self._watermarks)}, {"rows": stored(rows, turn=turns)})

    def restore(self, snapshot: Snapshot) -> None:
        self._watermarks = list(snapshot.shared["watermarks"])
        self._held.add(*restored(snapshot.tables["rows"], self._timed, "turn"))

    def open_rows(self) -> int:
        return len(self._held) if self._counts_waiting else 0

    @property
    def state_bytes(self) -> int:
        return self._held.nbytes
