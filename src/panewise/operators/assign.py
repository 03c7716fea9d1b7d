"""Window table functions without an aggregate: each row comes out once for each of its windows, with the bounds.

Its time becomes the window's last millisecond, so that later steps can tell when a window's rows are complete.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, values_of
from panewise.columns.schema import find
from panewise.operators.contract import Batch, Layout, Ledger, Operator, Snapshot
from panewise.windows.grid import FOREVER, NEVER, Grid
from panewise.windows.windowing import END, START, TIME

BATCH_ROWS = 1 << 16
ROWS = "$rows"


def repeated(batch: Batch, counts: Ints) -> Iterator[tuple[Batch, Ints, Ints]]:
    """Each row `counts` times, in parts of bounded size; with each copy's row and its number among the row's copies."""
    ends = np.cumsum(counts)
    total = int(ends[-1]) if len(ends) else 0
    for start in range(0, max(total, 1), BATCH_ROWS):
        stop = min(start + BATCH_ROWS, total)
        rows = ends.searchsorted(np.arange(start, stop), "right")
        part = batch.take(rows)
        if stop < total:
            part = replace(part, watermark=int(part.marks[-1]))
        yield part, rows, np.arange(start, stop) - (ends - counts)[rows]


def _with_bounds(rows: pa.RecordBatch, bounds: Sequence[pa.Array]) -> pa.RecordBatch:
    rows = rows.select([i for i, name in enumerate(rows.schema.names) if name.casefold() not in (START, END, TIME)])
    fields = [
        *rows.schema,
        *(pa.field(name, bound.type) for name, bound in zip((START, END, TIME), bounds, strict=True)),
    ]
    return pa.RecordBatch.from_arrays([*rows.columns, *bounds], schema=pa.schema(fields))


class AlignedRows(Operator):
    def __init__(self, grid: Grid, ledger: Ledger, *, keep_late: bool) -> None:
        self._grid, self._ledger, self._keep_late = grid, ledger, keep_late

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        first, last = self._grid.windows(batch.times)
        if not self._keep_late:
            first = np.maximum(first, self._grid.due(batch.marks) + 1)
        counts = np.maximum(last - first + 1, 0)
        late = np.flatnonzero((counts == 0) & (batch.times <= batch.marks) & (not self._keep_late))
        accepted = int(np.count_nonzero(counts))
        self._ledger.reject(batch, late, "late")
        self._ledger.accepted += accepted
        self._ledger.no_window += len(batch) - accepted - len(late)
        for part, rows, copies in repeated(batch, counts):
            windows = first[rows] + copies
            times = self._grid.closing_times(windows)
            bounds = [column_of(bound, pa.timestamp("ms")) for bound in self._grid.bounds(windows)]
            bounds.append(column_of(times, pa.timestamp("ms", batch.zone)))
            yield replace(part, rows=_with_bounds(part.rows, bounds), times=times)


class SessionRows(Operator):
    """A session operator collects whole rows, as one column, and gives them back when their session closes."""

    def __init__(self, layout: Layout, read: Sequence[str], sessions: Callable[[Layout], Operator]) -> None:
        self._schema = layout.schema
        self._read = list(dict.fromkeys(find(layout.schema, name).name for name in read))
        fields = [*map(layout.schema.field, self._read), pa.field(ROWS, pa.struct(layout.schema))]
        self._packed = pa.schema(fields)
        self._sessions = sessions(Layout(self._packed, layout.zone))

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        columns = [*map(batch.rows.column, self._read), batch.rows.to_struct_array()]
        for closed in self._sessions.process(
            replace(batch, rows=pa.RecordBatch.from_arrays(columns, schema=self._packed))
        ):
            lists = closed.rows[ROWS]
            members, done = pa.RecordBatch.from_arrays(lists.flatten().flatten(), schema=self._schema), 0
            bounds = replace(closed, rows=closed.rows.select([START, END, TIME]))
            for part, _, _ in repeated(bounds, values_of(lists.value_lengths(), np.int32).astype(np.int64)):
                yield replace(part, rows=_with_bounds(members.slice(done, len(part)), part.rows.columns), ids=None)
                done += len(part)

    def snapshot(self) -> Snapshot:
        return self._sessions.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self._sessions.restore(snapshot)

    @property
    def state_bytes(self) -> int:
        return self._sessions.state_bytes

    def open_rows(self) -> int:
        return self._sessions.open_rows()

    def next_due(self) -> int | None:
        return self._sessions.next_due()


class WholeInput(Operator):
    """Puts all rows in one window, which the end of input closes."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        self._ledger.accepted += len(batch)
        times, marks = np.zeros(len(batch), np.int64), np.full(len(batch), NEVER)
        watermark = FOREVER if batch.watermark >= FOREVER else NEVER
        yield replace(batch, times=times, marks=marks, watermark=watermark, zone=None)
