"""Sorting a whole input, which may be larger than memory."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, empty_rows
from panewise.columns.schema import Schema
from panewise.columns.taking import rows_at
from panewise.operators.contract import NO_INTS, Batch, Snapshot
from panewise.operators.rank.window_top import Ranker, Ranking
from panewise.operators.stored import restored, stored
from panewise.state.spill_file import SpillFile

_BATCH_ROWS = 1 << 16
_BUDGET_TO_RUN = 16  # a run is copied twice as it is sorted, and its order takes room too
_BLOCKS_IN_A_RUN = 128


class SortOperator(Ranker):
    """Rows that outgrow their share of memory are sorted as a run, and go to disk in blocks.

    The runs are merged at the end. All rows have the same time. Rows that tie keep their order.
    """

    def __init__(self, input: Schema, ranking: Ranking) -> None:
        super().__init__(input, ranking)
        self._limit, self._time = sys.maxsize, 0
        self._clear()

    def _clear(self) -> None:
        self._rows: list[pa.RecordBatch] = []
        self._bytes = 0
        self._file: SpillFile | None = None
        self._firsts: list[pa.RecordBatch] = []  # for each run on disk, the first row of each of its blocks

    def keep_within(self, budget: int) -> None:
        self._limit = budget // _BUDGET_TO_RUN

    def _order_of(self, rows: pa.RecordBatch) -> Ints:
        return self._sorted(rows, [])[0]

    def _run(self) -> pa.RecordBatch:
        rows, self._rows, self._bytes = pa.concat_batches(self._rows), [], 0
        return rows_at(rows, self._order_of(rows))

    def _add(self, rows: pa.RecordBatch, times: Ints) -> None:
        if len(times):
            self._rows.append(rows)
            self._bytes, self._time = self._bytes + rows.nbytes + times.nbytes, int(times[0])
            if self._bytes > self._limit:
                self._spill()

    def _spill(self) -> None:
        self._file, run = self._file or SpillFile(), self._run()
        size = -(-len(run) // _BLOCKS_IN_A_RUN)
        for start in range(0, len(run), size):
            self._file.add("", pa.Table.from_batches([run.slice(start, size)]))
        self._firsts.append(rows_at(run, np.arange(0, len(run), size)))

    def _merged(self, file: SpillFile) -> Iterator[pa.RecordBatch]:
        """Read blocks in the order of their first rows. What precedes the next one's first row is then complete."""
        firsts, runs = pa.concat_batches(self._firsts), len(self._firsts)
        run_of = np.arange(runs).repeat(list(map(len, self._firsts)))
        blocks, step = self._order_of(firsts).tolist(), max(runs, _BLOCKS_IN_A_RUN // 4)
        waiting: list[list[pa.RecordBatch]] = [[] for _ in range(runs)]
        for start in range(0, len(blocks), step):
            for block in blocks[start : start + step]:
                waiting[run_of[block]] += file.read(block).to_batches()
            following = blocks[start + step : start + step + 1]
            for block in following:
                waiting[run_of[block]].append(firsts.slice(block, 1))
            ends = np.cumsum([sum(map(len, own)) for own in waiting])
            rows = pa.concat_batches([part for own in waiting for part in own])
            order, left = self._order_of(rows), NO_INTS
            if following:
                cut = int(np.argmax(order == ends[run_of[following[0]]] - 1))
                order, left = order[:cut], np.sort(order[cut + 1 :])
            yield rows_at(rows, order)
            kept, edges = rows_at(rows, left), [0, *left.searchsorted(ends).tolist()]
            waiting = [[kept.slice(edges[run], edges[run + 1] - edges[run])] for run in range(runs)]

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        self._add(batch.rows, batch.times)
        if (self._rows or self._file) and batch.watermark >= self._time:
            if self._file and self._rows:
                self._spill()
            for rows in self._merged(self._file) if self._file else [self._run()]:
                for start in range(0, len(rows), _BATCH_ROWS):
                    part = rows.slice(start, _BATCH_ROWS)
                    times = np.full(len(part), self._time)
                    yield Batch(part, times, times - 1, self._time - 1, batch.now, batch.zone)
            self._clear()
        yield replace(batch.take(NO_INTS), origin=None, ids=None)

    def snapshot(self) -> Snapshot:
        on_disk = [table for _, table in self._file.tables()] if self._file else []
        rows = pa.concat_tables([*on_disk, pa.Table.from_batches([empty_rows(self._schema), *self._rows])])
        return Snapshot(tables={"rows": stored(rows, time=np.full(len(rows), self._time))})

    def restore(self, snapshot: Snapshot) -> None:
        table = snapshot.tables["rows"]
        for start in range(0, len(table), _BATCH_ROWS):
            self._add(*restored(table.slice(start, _BATCH_ROWS), self._schema, "time"))

    @property
    def state_bytes(self) -> int:
        return self._bytes + (self._file.nbytes if self._file else 0)

    def next_due(self) -> int | None:
        return self._time if self._rows or self._file else None
