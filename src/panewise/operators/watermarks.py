"""The operators that give rows their times and watermarks."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, column_of, frozen, valid_of
from panewise.columns.changes import DELETE, is_changelog, ops_of, repaired, with_ops, without_ops
from panewise.columns.readers.base import Findings, natural
from panewise.columns.readers.time import TimeReader
from panewise.columns.schema import Schema
from panewise.columns.single_rows import Values
from panewise.columns.times import PER_SECOND, is_possible, millis_of
from panewise.errors import InputError
from panewise.operators.clock_guard import ClockGuard, report_ahead, wall_time
from panewise.operators.contract import (
    Batch,
    Operator,
    OperatorMetrics,
    Progress,
    RowTaker,
    Snapshot,
    earliest,
    held_back,
)
from panewise.windows.grid import FOREVER, NEVER

_IDLE_STEP_MS = 100
_MOST_PASSED = 64
_QUARTER_MS = 900_000
FIRST_ROWS = 16


def first_time(times: Ints, wall: int = FOREVER) -> int:
    """Where a partition with these first rows begins. If they are ahead of the wall clock, that cannot be told."""
    first = int(times[:FIRST_ROWS].min())
    return first if first <= wall else NEVER


class NoTime(Operator):
    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        yield batch

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker:
        return emit


class OtherTime(Operator):
    def __init__(self, column: str, delay_ms: int, metrics: OperatorMetrics) -> None:
        self._column, self._delay_ms, self._metrics = column, delay_ms, metrics

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        if batch.rows[self._column].null_count:
            timed = valid_of(batch.rows[self._column])
            self._metrics.reject(batch, np.flatnonzero(~timed), "no time")
            batch = batch.take(np.flatnonzero(timed))
        times = millis_of(batch.rows[self._column]) if len(batch) else batch.times
        yield held_back(replace(batch, times=times), self._delay_ms)


class WallTime(Operator):
    """Processing time. It stands still rather than follow a wall clock that is set back."""

    def __init__(self, zone: str) -> None:
        self._zone, self._now = zone, NEVER

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        now = self._now = max(self._now, batch.now)
        times, row_watermarks = frozen(np.full(len(batch), now)), frozen(np.full(len(batch), now - 1))
        yield replace(
            batch, times=times, row_watermarks=row_watermarks, watermark=max(batch.watermark, now - 1), zone=self._zone
        )

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker:
        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            now = self._now = max(self._now, now)
            emit(values, now, now - 1, max(watermark, now - 1), now)

        return take

    def snapshot(self) -> Snapshot:
        return Snapshot({"now": self._now})

    def restore(self, snapshot: Snapshot) -> None:
        self._now = snapshot.shared["now"]


class Watermarks(Operator):
    """Event time. The watermark trails the least of the greatest times of the partitions that hold it back.

    With `retimed`, the rows have had another time, whose watermark and partitions say nothing about this one.
    With `bare_deletes`, the changes are a source's own, in which a delete may have only its key.
    """

    def __init__(
        self,
        input: Schema,
        metrics: OperatorMetrics,
        reader: TimeReader,
        delay_ms: int | None,
        idle_ms: int | None,
        *,
        live: bool,
        strict: bool,
        retimed: bool = False,
        bare_deletes: bool = False,
    ) -> None:
        self._field = input.find(reader.name).arrow
        self._index = input.arrow.get_field_index(self._field.name)
        self._metrics, self._reader, self._delay_ms, self._idle_ms = metrics, reader, delay_ms, idle_ms
        self._live, self._strict, self._retimed = live, strict, retimed
        self._changing, self._bare_deletes = is_changelog(input), bare_deletes
        self._typed = pa.types.is_timestamp(self._field.type)
        self._zone = reader.zone if self._typed and self._field.type.tz else None
        self._watermark = NEVER
        self._greatest: dict[str, int] = {}  # by partition
        self._holding: frozenset[str] = frozenset()
        self._ceiling = FOREVER
        self._guard = ClockGuard(delay_ms or 0)
        self._last_row_at: int | None = None
        self._now = 0
        self._progress: Progress | None = None  # of the last batch

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        batch, times, zone = self._timed(batch)
        if self._retimed:
            ended = batch.watermark >= FOREVER
            batch = replace(batch, watermark=FOREVER if ended else NEVER, progress=Progress(trusted=True))
        self._now, self._holding, self._ceiling = batch.now, batch.progress.holding, batch.progress.ceiling
        self._progress, row_watermarks = batch.progress, times
        if self._last_row_at is None and self._greatest:
            self._last_row_at = batch.now
            self._guard.resume(batch.now)
        if len(times):
            row_watermarks = self._row_watermarks(batch, times, zone)
            self._last_row_at = batch.now
        if not batch.progress.trusted:
            self._guard.pass_time(self._greatest, batch.now)
        self._watermark = max(self._watermark, batch.watermark, self._reached())
        if len(self._greatest) > len(self._holding) + _MOST_PASSED:
            self._forget_passed()
        yield Batch(
            batch.rows,
            times,
            frozen(row_watermarks),
            self._watermark,
            batch.now,
            zone,
            batch.origin,
            batch.ids,
            batch.progress,
        )

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        """For an input of one partition."""
        progress, index, delay_ms = self._progress, self._index, self._delay_ms
        if not self._typed or self._retimed or progress not in (Progress(), Progress(trusted=True)):
            return None
        per_ms, guarded = PER_SECOND[self._field.type.unit] // 1000, self._live and not progress.trusted
        if not per_ms or self._idle_ms == 0:
            return None
        # The guard reads the offset of the job's zone from batches, and that can change every quarter of an hour.
        local = guarded and self._zone is None and self._reader.zone != "UTC"

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            earlier = self._greatest.get("")
            if values is None or values[index] is None or (local and now // _QUARTER_MS != self._now // _QUARTER_MS):
                decline(values, time, row_watermark, watermark, now)
                return
            own, before = values[index] // per_ms, self._watermark
            if delay_ms is not None:
                if earlier is None or (guarded and not self._guard.believes(own, now)):
                    decline(values, time, row_watermark, watermark, now)
                    return
                if own > earlier:
                    self._greatest[""] = own
                    if own - delay_ms > before:
                        self._watermark = own - delay_ms
            self._now = self._last_row_at = now
            emit(values, own, before, self._watermark, now)

        return take

    def _timed(self, batch: Batch) -> tuple[Batch, Ints, str | None]:
        """The rows that have a time, with that column as timestamps; their times; and the zone to show them in."""
        given = batch.rows.column(self._index)
        if self._typed and not given.null_count and is_possible(times := millis_of(given)):
            return batch, times, self._zone
        findings = Findings(self._metrics.notice)
        column = self._reader.settle(self._reader.draft(self._field, natural(given)), findings)
        if not pa.types.is_timestamp(given.type):
            batch = replace(batch, rows=batch.rows.set_column(self._index, self._field.name, column))
        untyped = not pa.types.is_timestamp(column.type)
        times = frozen(np.zeros(len(column), np.int64)) if untyped else millis_of(column)
        if column.null_count:
            timed = valid_of(column)
            if self._changing and self._bare_deletes:
                deletes = ~timed & (ops_of(batch.rows) == DELETE)
                timed, times = timed | deletes, np.where(deletes, NEVER, times)
            self._reject(batch, ~timed, findings.faults)
            kept, rows = np.flatnonzero(timed), None
            if self._changing:
                rows = with_ops(without_ops(batch.rows).take(column_of(kept)), repaired(ops_of(batch.rows), kept))
            batch, times = batch.take(kept, rows), frozen(times[timed])
        return batch, times, self._reader.zone if untyped or column.type.tz else None

    def _reject(self, batch: Batch, untimed: Bools, faults: dict[int, str]) -> None:
        for row, cause in sorted(faults.items()):
            if self._strict:
                raise InputError(f"{batch.originals(np.array([row]))[0].position}: {cause}")
            untimed[row] = False
            self._metrics.reject(batch, np.array([row]), "unreadable", cause)
        self._metrics.reject(batch, np.flatnonzero(untimed), "no time", f"Column {self._field.name!r} has no value.")

    def _row_watermarks(self, batch: Batch, times: Ints, zone: str | None) -> Ints:
        if self._delay_ms is None:
            return np.full(len(times), self._watermark)
        partition = batch.progress.partition
        if self._live and not batch.progress.trusted:
            times = self._screened(batch, times, zone)
        earlier = self._greatest.get(partition, NEVER)
        others = min([self._ceiling, *(self._greatest.get(name, NEVER) for name in self._holding if name != partition)])
        self._watermark = max(self._watermark, min(earlier, others) - self._delay_ms)
        if len(times) == 1:
            self._greatest[partition] = max(earlier, times.item())
            return np.array([self._watermark])
        greatest = np.empty(len(times) + 1, np.int64)
        np.maximum.accumulate(times, out=greatest[1:])
        greatest[: 1 + greatest[1:].searchsorted(earlier)] = earlier
        self._greatest[partition] = int(greatest[-1])
        row_watermarks = greatest[:-1]
        if others < FOREVER:
            np.minimum(row_watermarks, others, out=row_watermarks)
        row_watermarks -= self._delay_ms
        row_watermarks[: np.searchsorted(row_watermarks, self._watermark)] = self._watermark
        self._watermark = int(row_watermarks[-1])
        return row_watermarks

    def _screened(self, batch: Batch, times: Ints, zone: str | None) -> Ints:
        wall = wall_time(batch.now, self._reader.zone, zoned=zone is not None)
        counting, ahead = self._guard.screen(batch.progress.partition, times, wall, batch.now)
        if ahead is not None:
            report_ahead(self._metrics.notice, batch, ahead, int(times[ahead]) - wall)
        return counting

    def _reached(self) -> int:
        if self._delay_ms is None or not self._greatest:
            return NEVER
        reached = max(self._greatest.values())
        if (
            self._idle_ms is not None
            and self._last_row_at is not None
            and self._now - self._last_row_at >= self._idle_ms
        ):
            if reached > NEVER:
                reached += self._now - self._last_row_at
        elif self._holding:
            reached = min(self._greatest.get(partition, NEVER) for partition in self._holding)
        return min(reached, self._ceiling) - self._delay_ms

    def _forget_passed(self) -> None:
        """Files come and go. The time of one that the watermark has passed can no longer raise it."""
        passed = min(self._watermark + (self._delay_ms or 0), max(self._greatest.values()) - 1)
        self._greatest = {name: at for name, at in self._greatest.items() if at > passed or name in self._holding}

    def waiting_for(self) -> str | None:
        """The partition that holds the watermark back."""
        return min(sorted(self._holding), key=lambda name: self._greatest.get(name, NEVER), default=None) or None

    def next_wakeup(self) -> int | None:
        wakeups = [self._guard.next_wakeup()]
        if self._idle_ms is not None and self._last_row_at is not None:
            wakeups.append(max(self._last_row_at + self._idle_ms, self._now + _IDLE_STEP_MS))
        return earliest(wakeups)

    def snapshot(self) -> Snapshot:
        return Snapshot(
            {
                "watermark": self._watermark,
                "greatest": dict(self._greatest),
                "clock": asdict(self._guard),
                "reader": self._reader.state(),
                "zoned": bool(self._zone or self._reader.learnt.get("instants")),
            }
        )

    def restore(self, snapshot: Snapshot) -> None:
        """Silence is counted anew, since a job that was down has not been listening."""
        shared = snapshot.shared
        self._watermark, self._greatest = shared["watermark"], dict(shared["greatest"])
        self._guard = replace(self._guard, **deepcopy(shared["clock"]))
        self._reader.restore(shared["reader"])
