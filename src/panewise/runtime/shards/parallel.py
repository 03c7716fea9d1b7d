"""A keyed operator on several threads, each with its own key groups."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.taking import rows_at
from panewise.operators.contract import Batch, Operator, OperatorMetrics, Original, RowTaker, Snapshot, earliest
from panewise.planner.partial_top import PartialTop
from panewise.runtime.runner import COUNTS
from panewise.runtime.shards.groups import ALL_GROUPS, Groups, Maker, assembled, divided, restored, united
from panewise.windows.grid import FOREVER, NEVER

_SPREAD_AFTER_ROWS = 1 << 17  # a smaller job is over before threads would pay
_FEW_ROWS = 4096  # that are not worth dividing among threads
_STEP_RESULTS = 1 << 15
_LONG_RUN = 512


class Parallel(Operator):
    def __init__(
        self, make: Maker, groups: Groups, threads: int, top: PartialTop | None, metrics: OperatorMetrics
    ) -> None:
        self._top = top
        self._make, self._groups, self._ranges, self._metrics = make, groups, divided(ALL_GROUPS, threads), metrics
        self._shards = [make(metrics)]
        self._all_metrics: list[OperatorMetrics] = []
        self._rejects: list[tuple[Sequence[Original], str, str]] = []
        self._pool = ThreadPoolExecutor(threads, "panewise-keys")
        self._rows_seen, self._watermark = 0, NEVER

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        self._rows_seen += len(batch)
        if not self._all_metrics and self._rows_seen > _SPREAD_AFTER_ROWS:
            self._spread()
        for result in self._together(batch, side) if self._all_metrics else self._shards[0].process(batch, side):
            self._watermark = result.watermark
            yield result
        for metrics in self._all_metrics:
            for name in COUNTS:
                setattr(self._metrics, name, getattr(self._metrics, name) + getattr(metrics, name))
                setattr(metrics, name, 0)
        while self._rejects:
            self._metrics.on_reject(*self._rejects.pop(0))

    def _spread(self) -> None:
        snapshot = self.snapshot()
        parts = list(self._groups.split_state(snapshot, self._ranges))
        self._all_metrics = [
            OperatorMetrics(lambda *reject: self._rejects.append(reject), self._metrics.notice) for _ in self._ranges
        ]
        self._shards = [
            restored(self._make, metrics, assembled(snapshot.shared, (part[1:] for part in parts if part[0] == index)))
            for index, metrics in enumerate(self._all_metrics)
        ]

    def _together(self, batch: Batch, side: int) -> Iterator[Batch]:
        """Step the shards that are furthest behind, and give out in order of time what all of them have passed.

        This thread does nothing for each row. The pool divides a stretch of the rows on each of its threads, runs the
        shards, and merges a stretch of time on each.
        """
        count = len(self._shards) if len(batch) > _FEW_ROWS else 1
        edges = [len(batch) * index // count for index in range(count + 1)]
        shares = [self._pool.submit(self._divide, batch.rows, side, *stretch) for stretch in pairwise(edges)]

        def run(index: int) -> Iterator[Batch]:
            own = batch.take(np.concatenate([share.result()[index] for share in shares]))
            results = self._shards[index].process(own, side)
            yield from map(self._top.pruned, results) if self._top else results

        running = dict.fromkeys(map(run, range(len(self._shards))), self._watermark)
        held: list[Batch] = []
        begun = reached = self._watermark
        while running:
            middle = sorted(running.values())[len(running) // 2]
            behind = [shard for shard, watermark in running.items() if watermark <= middle]
            for shard, (results, done) in zip(behind, self._pool.map(_step, behind), strict=True):
                for latest in results:
                    running[shard], reached = latest.watermark, max(reached, latest.watermark)
                    held.append(latest)
                if done:
                    del running[shard]
            passed = min(running.values(), default=reached)
            settled = (
                max(passed - 2, begun) if running else FOREVER
            )  # a join's results keep the watermark it began with
            cuts = [int(result.row_watermarks.searchsorted(settled, "right")) for result in held]
            ready = [_part(result, 0, cut) for result, cut in zip(held, cuts, strict=True) if cut]
            held = [
                _part(result, cut, len(result)) for result, cut in zip(held, cuts, strict=True) if cut < len(result)
            ]
            passed = min([passed, *(int(result.row_watermarks[0]) for result in held)])
            merged = self._merged(ready) or [_part(latest, 0, 0)]
            for result, following in zip_longest(merged, merged[1:]):
                watermark = passed if following is None else min(passed, int(following.row_watermarks[0]))
                yield Batch(result.rows, result.times, result.row_watermarks, watermark, result.now, result.zone)

    def _divide(self, rows: pa.RecordBatch, side: int, start: int, stop: int) -> list[Ints]:
        return [own + start for own in self._groups.split_rows(rows.slice(start, stop - start), side, self._ranges)]

    def _merged(self, results: list[Batch]) -> list[Batch]:
        """The same rows in order of their watermarks."""
        if not results:
            return []
        longest, count = max(results, key=len), min(len(self._shards), sum(map(len, results)) // _FEW_ROWS)
        if count < 2:
            return [_merge(results)]
        pivots = np.unique(longest.row_watermarks[len(longest) * np.arange(1, count) // count])
        cuts = [[0, *result.row_watermarks.searchsorted(pivots).tolist(), len(result)] for result in results]
        stretches = [
            [
                _part(result, own[at], own[at + 1])
                for result, own in zip(results, cuts, strict=True)
                if own[at] < own[at + 1]
            ]
            for at in range(len(pivots) + 1)
        ]
        return list(self._pool.map(_merge, filter(None, stretches)))

    def snapshot(self) -> Snapshot:
        return united([shard.snapshot() for shard in self._shards])

    def restore(self, snapshot: Snapshot) -> None:
        self._shards[0].restore(snapshot)

    @property
    def state_bytes(self) -> int:
        return sum(shard.state_bytes for shard in self._shards)

    def holder_of(self, keys: Sequence[pa.Array]) -> Operator:
        return self._shards[self._groups.owner(keys, self._ranges) if len(self._shards) > 1 else 0]

    @property
    def row_bytes(self) -> int:
        return self._shards[0].row_bytes

    def standing(self, now: int) -> Iterator[Batch]:
        for shard in self._shards:
            yield from shard.standing(now)

    def open_rows(self) -> int:
        return sum(shard.open_rows() for shard in self._shards)

    def next_due(self) -> int | None:
        return earliest(shard.next_due() for shard in self._shards)

    def next_wakeup(self) -> int | None:
        return earliest(shard.next_wakeup() for shard in self._shards)

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        """Rows that come one at a time gain nothing from threads, so from the first on, the operator stays as it is."""
        taker = None if self._all_metrics else self._shards[0].row_taker(emit, decline)
        if taker is None:
            return None

        def take(values: list[Any] | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            self._rows_seen = -sys.maxsize
            (decline if self._all_metrics else taker)(values, time, row_watermark, watermark, now)

        return take

    def quiet_until(self) -> int:
        return min(shard.quiet_until() for shard in self._shards)


def _step(shard: Iterator[Batch]) -> tuple[list[Batch], bool]:
    """Some of a shard's results, and whether they are its last."""
    results, count = [], 0
    for result in shard:
        results.append(result)
        if (count := count + len(result)) >= _STEP_RESULTS:
            return results, False
    return results, True


def _part(batch: Batch, start: int, stop: int) -> Batch:
    if stop - start == len(batch):
        return batch
    times, row_watermarks = batch.times[start:stop], batch.row_watermarks[start:stop]
    return Batch(batch.rows.slice(start, stop - start), times, row_watermarks, batch.watermark, batch.now, batch.zone)


def _merge(results: Sequence[Batch]) -> Batch:
    times = np.concatenate([result.times for result in results])
    row_watermarks = np.concatenate([result.row_watermarks for result in results])
    rows, order = pa.concat_batches([result.rows for result in results]), np.argsort(row_watermarks, kind="stable")
    return replace(results[0], rows=_picked(rows, order), times=times[order], row_watermarks=row_watermarks[order])


def _picked(rows: pa.RecordBatch, indices: Ints) -> pa.RecordBatch:
    """A window's results lie together, and copying such runs whole is far quicker."""
    edges = [0, *(np.flatnonzero(np.diff(indices) != 1) + 1).tolist(), len(indices)]
    if len(edges) * _LONG_RUN > len(indices):
        return rows_at(rows, indices)
    return pa.concat_batches([rows.slice(indices[start], stop - start) for start, stop in pairwise(edges)])
