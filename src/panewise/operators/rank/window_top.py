"""The best rows of each window. A window's rows share their time, which is its last millisecond."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, empty_rows, values_of
from panewise.columns.ordering import sortable
from panewise.columns.schema import Schema
from panewise.columns.taking import rows_at
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorMetrics, RowTaker, Snapshot
from panewise.operators.rank.sorting import RankFunction, SortKey, contenders, group_starts, places, sort_order
from panewise.operators.stored import restored, stored
from panewise.windows.grid import FOREVER

_BATCH_ROWS = 1 << 16


@immutable
class Ranking:
    n: int | None  # None keeps every row
    order: tuple[SortKey, ...]
    bounds: tuple[str, ...]  # tell apart windows that end together
    per: tuple[str, ...]
    keys: tuple[str, ...]  # tell apart a window's results, and so break ties
    rank: str | None
    latest_first: bool  # whether the later arrival wins the ties that remain
    function: RankFunction = "ROW_NUMBER"

    @property
    def tie_breaks(self) -> tuple[SortKey, ...]:
        return tuple(map(SortKey, self.keys)) if self.function == "ROW_NUMBER" else ()


class Ranker(Operator):
    def __init__(self, input: Schema, ranking: Ranking) -> None:
        self._input, self._schema, self._ranking = input, input.arrow, ranking
        self._bounds, self._per, self._keys = (
            [input.find(name).name for name in names] for names in (ranking.bounds, ranking.per, ranking.keys)
        )
        self._per = [name for name in self._per if name not in self._bounds]
        self._order = [key._replace(column=input.find(key.column).name) for key in ranking.order]
        for name in (*self._per, *(key.column for key in self._order)):
            if pa.types.is_nested(kind := input.arrow.field(name).type):
                raise UsageError(f"Rows cannot be ranked by {name!r}, which is {kind}. Rank by one of its parts.")
        self._order += map(SortKey, self._keys)

    def _sorted(self, rows: pa.RecordBatch, groups: list[pa.Array]) -> tuple[Ints, list[pa.Array]]:
        """The order of the rows within their groups, and the columns that gave it."""
        asked = len(self._ranking.order)  # the others only break ties
        columns, keys = [*groups], self._order
        columns += [sortable(self._input.find(key.column), rows[key.column]) for key in keys[:asked]]
        columns += [rows[key.column] for key in keys[asked:]]
        if self._ranking.latest_first:
            columns, keys = [*columns, column_of(-np.arange(len(rows)))], [*keys, SortKey("")]
        return sort_order(columns, keys), columns

    def _best(self, rows: pa.RecordBatch, times: Ints) -> tuple[Ints, Ints]:
        """The indices of the best rows, by window and best first, and their ranks."""
        if not len(times):
            return NO_INTS, NO_INTS
        groups = [column_of(times), *(rows[name] for name in (*self._bounds, *self._per))]
        order, columns = self._sorted(rows, groups)
        starts = group_starts(groups, order)
        ranks = places(starts)
        if self._ranking.function != "ROW_NUMBER":
            peers = starts | group_starts(columns[len(groups) :][: len(self._ranking.order)], order)
            firsts = np.flatnonzero(peers)
            ranks = (ranks[firsts] if self._ranking.function == "RANK" else places(starts[firsts]))[peers.cumsum() - 1]
        best = ranks <= (self._ranking.n or len(times))
        return order[best], ranks[best]

    def _ranked(self, rows: pa.RecordBatch, ranks: Ints) -> pa.RecordBatch:
        return rows.append_column(self._ranking.rank, column_of(ranks)) if self._ranking.rank else rows


class TopOperator(Ranker):
    """Ranks a window when the watermark passes it. What it holds is cut to `n` a group whenever it has doubled."""

    def __init__(self, input: Schema, ranking: Ranking, metrics: OperatorMetrics) -> None:
        super().__init__(input, ranking)
        self._metrics = metrics
        self._hold(empty_rows(input.arrow), NO_INTS)

    def _hold(self, rows: pa.RecordBatch, times: Ints) -> None:
        self._rows, self._times = [rows], [times]
        self._count, self._bytes, self._limit = len(times), rows.nbytes, 2 * len(times) + 1024
        self._due = int(times.min()) if len(times) else None

    def _held(self) -> tuple[pa.RecordBatch, Ints]:
        return pa.concat_batches(self._rows), np.concatenate(self._times)

    def _add(self, batch: Batch) -> None:
        batch = self._metrics.without_late(batch, batch.row_watermarks >= batch.times)
        rows, times = batch.rows, batch.times
        if self._ranking.n and self._ranking.order and not self._per and self._ranking.function != "DENSE_RANK":
            groups, key = [times, *(values_of(rows[name], np.int64) for name in self._bounds)], self._order[0]
            if (likely := contenders(groups, rows[key.column], key, self._ranking.n)) is not None:
                rows, times = rows_at(rows, likely), times[likely]
        if len(times):
            self._rows.append(rows)
            self._times.append(times)
            self._count, self._bytes = self._count + len(times), self._bytes + rows.nbytes
            self._due = min(int(times.min()), FOREVER if self._due is None else self._due)

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        if len(batch):
            self._add(batch)
        rows, times, ranks = batch.rows.slice(0, 0), NO_INTS, NO_INTS
        if self._due is not None and self._due <= batch.watermark:
            rows, times = self._held()
            waiting, due = np.flatnonzero(times > batch.watermark), np.flatnonzero(times <= batch.watermark)
            self._hold(rows_at(rows, waiting), times[waiting])
            best, ranks = self._best(rows_at(rows, due), times[due])
            rows, times = rows_at(rows, due[best]), times[due[best]]
        elif self._ranking.n and self._count > self._limit:
            held, held_times = self._held()
            best = np.sort(self._best(held, held_times)[0])
            self._hold(rows_at(held, best), held_times[best])
        rows = self._ranked(rows, ranks)
        for start in range(0, max(1, len(times)), _BATCH_ROWS):
            part, stop = times[start : start + _BATCH_ROWS], start + _BATCH_ROWS
            watermark = int(times[stop]) - 1 if stop < len(times) else batch.watermark
            yield Batch(rows.slice(start, _BATCH_ROWS), part, part - 1, watermark, batch.now, batch.zone)

    def snapshot(self) -> Snapshot:
        rows, times = self._held()
        return Snapshot(tables={"rows": stored(rows, self._ranking.per, time=times)})

    def restore(self, snapshot: Snapshot) -> None:
        self._hold(*restored(snapshot.tables["rows"], self._schema, "time"))

    @property
    def state_bytes(self) -> int:
        return int(self._bytes)

    def next_due(self) -> int | None:
        return self._due

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker:
        """Between one window and the next, it only passes time on."""

        def take(values: list[Any] | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            idle = values is None and (self._due is None or watermark < self._due)
            (emit if idle else decline)(values, time, row_watermark, watermark, now)

        return take
