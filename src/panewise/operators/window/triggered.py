"""The operator for aligned and global windows that have a built-in trigger or a count evictor."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, empty_rows, frozen, grown
from panewise.columns.changes import OP_FIELD, repaired, with_ops, without_ops
from panewise.columns.schema import Schema
from panewise.kernels import tape
from panewise.kernels.panes.cells import rehash
from panewise.kernels.triggers import cells as cell
from panewise.kernels.triggers import firing
from panewise.operators.contract import NO_INTS, Answer, Batch, OperatorMetrics, Snapshot, held_back
from panewise.operators.window.taped import Columns, TapedOperator, record, scratch
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Aligned
from panewise.windows.limits import too_many_open
from panewise.windows.windowing import Windowing

_WINDOW_FIELDS = ("pane", "closing", "due", "count", "open")


class TriggeredWindows(TapedOperator):
    cell_bytes = cell.CELL.itemsize + 12

    def __init__(
        self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool, retracts: bool
    ) -> None:
        kind, policy = windowing.kind, windowing.built_in_policy
        assert policy is not None
        self._policy, self._retracts = policy, retracts
        self._grid = kind.grid(zoneless=input.zone is None) if isinstance(kind, Aligned) else None
        self._overlap = math.ceil(kind.overlap) + 1 if isinstance(kind, Aligned) else 1
        self._lateness_ms = windowing.lateness_ms if self._grid else 0
        self._now = NEVER
        self._tick: int | None = None  # when the wall clock next fires every open window
        super().__init__(windowing, input, metrics, live=live)

    def _clear(self) -> None:
        super()._clear()
        policy = self._policy
        at = record(
            cell.HEAD,
            every=policy.every_rows,
            interval=policy.event_ms,
            lateness=self._lateness_ms,
            purges=policy.purges,
            keeps=policy.keeps_rows,
            retracts=self._retracts,
            overlap=self._overlap,
            watermark=NEVER,
            passed=NEVER,
            newest=NEVER,
        )
        arrays = np.zeros(1, cell.CELL), np.zeros(0, np.int32), np.zeros(0, cell.KEY), np.zeros((0, 2), np.int64)
        self._triggers = cell.Triggers(*arrays, np.zeros((6, 0), np.int64), at)

    def _make_room(self) -> None:
        cells, buckets, keys, timers, results, at = self._triggers
        needed, used = cell.most_needed(self._overlap, int(at["longest"])), int(self._tape.at["slots"])
        cells = grown(cells, used + 2 * needed + 1024, used)
        self._reserve(len(cells) - used, tape.SLACK + needed)
        if len(buckets) < len(cells):
            buckets = np.zeros(1 << len(cells).bit_length(), np.int32)
            if used > 1:
                rehash(cells[:used], buckets)
        keys, timers = grown(keys, len(self._keys)), grown(timers, len(cells), at["timers"])
        self._triggers = cell.Triggers(
            cells, buckets, keys, timers, scratch(results, tape.SLACK + 2 * self._overlap), at
        )

    def _run(self, kernel: Callable[..., int], lifted: list[Any], items: Ints, *rest: Any) -> Iterator[Batch]:
        """Call a kernel until it has been through the items, and yield what it fires."""
        done = 0
        while done <= len(items):
            self._make_room()
            done = kernel(self._triggers, self._tape, done, items, *rest)
            results = self._triggers.results[:, : self._tape.at["results"]].copy()
            if (measures := self._play(lifted)) is not None:
                yield self._fired(measures, results)

    def _fired(self, measures: Columns, results: Ints) -> Batch:
        keys, numbers, times, watermarks, firings, changes = results
        bounds = self._grid.bounds(numbers) if self._grid else ()
        columns = self._window_columns(keys, bounds, times, measures, firings)
        if self._retracts:
            columns.append((OP_FIELD.arrow, column_of(changes.astype(np.int8))))
        batch = self._results(columns, keys, times, watermarks, int(self._triggers.at["passed"]), self._now)
        if self._retracts and len(batch) < len(keys):  # half of an update has overflowed
            kept = np.delete(np.arange(len(keys)), list(self._accumulator_set.overflows))
            batch = replace(batch, rows=with_ops(without_ops(batch.rows), repaired(changes.astype(np.int8), kept)))
        return batch

    def _placed(self, times: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """Each row's first and last window, where the last is among some windows, and when those close."""
        if self._grid is None or not len(times):
            zeros = np.zeros(len(times), np.int64)
            return zeros, zeros, zeros, np.array([FOREVER])
        firsts, lasts = self._grid.windows(times)
        low, high = int(firsts.min()), int(lasts.max())
        if high - low <= len(times) + self._overlap:
            return firsts, lasts, lasts - low, self._grid.closing_times(np.arange(low, high + 1))
        ends = np.unique(lasts)
        counts = np.minimum(np.diff(ends, prepend=ends[0] - self._overlap), self._overlap)
        numbers = (ends + 1 - counts.cumsum()).repeat(counts) + np.arange(counts.sum())
        return firsts, lasts, numbers.searchsorted(lasts), self._grid.closing_times(numbers)

    def _take(self, batch: Batch) -> Iterator[Batch]:
        watermarks = np.maximum(np.append(batch.row_watermarks, batch.watermark), self._watermark)
        at, skipped = self._triggers.at, np.empty(len(batch), np.int64)
        at["skipped"] = 0
        rows = map(frozen, (batch.times, *self._placed(batch.times), watermarks))
        lifted = self._accumulator_set.lift(batch.rows)
        for results in self._run(firing.run, lifted, self._numbers(batch.rows), *rows, skipped):
            yield results
            self._check_budget()
        self._watermark = int(at["watermark"])
        self._account(batch, skipped[: at["skipped"]], watermarks, self._lateness_ms)

    def _process(self, batch: Batch) -> Iterator[Batch]:
        self._now = max(self._now, batch.now)
        for results in self._steps(batch):
            # A changelog's watermark passes only what can no longer change.
            yield held_back(results, self._lateness_ms if self._grid else 2 * FOREVER) if self._retracts else results
        self._check_budget()

    def _steps(self, batch: Batch) -> Iterator[Batch]:
        interval_ms = self._policy.clock_ms
        if self._tick is not None and self._tick <= self._now:
            # Where the watermark follows the wall clock, the two kinds of timer lie on one axis and take turns.
            if (batch.row_watermarks[0] if len(batch) else batch.watermark) == self._now - 1:
                yield from self._take(replace(batch.take(NO_INTS), watermark=self._tick - 1))
            slots = self._slots(cell.WINDOW)
            slots = slots[self._triggers.cells["closing"][slots] > self._watermark]
            yield from self._run(firing.visit, self._lifted_nothing(), slots, True)
            self._tick = self._now - self._now % interval_ms + interval_ms if len(slots) else None
        if interval_ms and len(batch) and self._tick is None:
            self._tick = self._now - self._now % interval_ms + interval_ms
        yield from self._take(batch)
        yield self._nothing(self._watermark, self._now)

    def _slots(self, *roles: int) -> Ints:
        """Those that have one of the roles, in the order in which they were last queued."""
        cells = self._triggers.cells[: self._tape.at["slots"]]
        slots = np.flatnonzero(np.isin(cells["role"], roles))
        return slots[np.argsort(cells["order"][slots], kind="stable")]

    def _check_budget(self) -> None:
        if self.row_bytes and self._live_slots * (self.cell_bytes + self._accumulator_set.slot_bytes) > self._budget:
            raise too_many_open(len(self._slots(cell.WINDOW)), self._windowing.kind, self._budget)

    @property
    def row_bytes(self) -> int:
        overlapping = isinstance(self._windowing.kind, Aligned) and self._windowing.kind.overlap > 1
        return self._overlap * (self.cell_bytes + self._accumulator_set.slot_bytes) if overlapping else 0

    def _end_runs(self, windows: Ints) -> None:
        for _ in self._run(firing.visit, self._lifted_nothing(), windows, False):
            pass

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        key = self._keys.find(keys)
        if key is None or key >= len(self._triggers.keys) or not (slot := int(self._triggers.keys["newest"][key])):
            return None
        if self._triggers.keys["rows"][key]:
            self._end_runs(np.array([slot]))
        cells, items = self._triggers.cells, []
        older, following, heads, sizes, numbers = (cells[name] for name in ("older", "next", "head", "size", "pane"))
        while slot:
            entry = heads[slot] or slot
            for _ in range(sizes[slot]):
                items.append((entry, numbers[slot], numbers[slot]))
                entry = following[entry]
            slot = older[slot]
        if not items:
            return None
        items.sort(key=itemgetter(1))
        found, measures = self._peek(np.array(items, np.int64), int(items[0][1]) - 1, len(items))
        if self._grid is None:
            return Answer(measures, np.array([FOREVER]))
        return Answer(self._bounds(*self._grid.bounds(found)) | measures, self._grid.closing_times(found))

    def _tables(self) -> dict[str, pa.Table]:
        windows = self._slots(cell.WINDOW)
        if self._triggers.keys["rows"].any():
            self._end_runs(windows)
        cells = self._triggers.cells
        held = self._slots(cell.ENTRY, cell.GIVEN)
        owners, given = cells["before"][held], cells["role"][held] == cell.GIVEN
        firings, times = np.where(given, cells["count"][held], -1), np.where(given, cells["due"][held], 0)
        if not self._policy.keeps_rows:
            filled = windows[cells["size"][windows] > 0]
            held, owners = np.append(held, filled), np.append(owners, filled)
            firings, times = np.append(firings, np.full(len(filled), -1)), np.append(times, np.zeros_like(filled))
        fields = {name: cells[name][windows] for name in (*_WINDOW_FIELDS, "order")}
        return {
            "triggers": self._table(cells["key"][windows], None, **fields),
            "contents": self._table(cells["key"][owners], held, pane=cells["pane"][owners], firing=firings, time=times),
        }

    def snapshot(self) -> Snapshot:
        saved, clocks = super().snapshot(), {"newest": int(self._triggers.at["newest"]), "now": self._now}
        return replace(saved, shared=saved.shared | clocks | {"tick": self._tick})

    def restore(self, snapshot: Snapshot) -> None:
        if "windows" in snapshot.tables:
            from panewise.operators.window.general.migration import as_triggered

            snapshot = as_triggered(snapshot, self._windowing, self._input)
        at, shared = self._triggers.at, snapshot.shared
        at["watermark"] = at["passed"] = shared["watermark"]
        at["newest"], self._now, self._tick = shared["newest"], shared["now"], shared["tick"]
        super().restore(snapshot)

    def _load(self, tables: dict[str, pa.Table]) -> None:
        for _, keys, fields in self._parts(tables["triggers"].sort_by("order"), *_WINDOW_FIELDS):
            for _ in self._run(firing.load, self._lifted_nothing(), keys, np.stack(fields), True):
                pass
        for saved, keys, fields in self._parts(tables["contents"], "pane", "firing", "time"):
            for _ in self._run(firing.load, self._accumulator_set.load(saved), keys, np.stack(fields), False):
                pass

    def _lifted_nothing(self) -> list[Any]:
        return self._accumulator_set.lift(empty_rows(self._input.arrow))

    def open_rows(self) -> int:
        cells = self._triggers.cells[: self._tape.at["slots"]]
        return int(cells["open"][cells["role"] == cell.WINDOW].sum() + self._triggers.keys["rows"].sum())

    def next_due(self) -> int | None:
        due = int(self._triggers.timers[0, 0]) if self._triggers.at["timers"] else FOREVER
        return due if due < FOREVER else None

    def next_wakeup(self) -> int | None:
        return self._tick

    def quiet_until(self) -> int:
        if self._retracts:  # a buffer would pass the watermark on without holding it back
            return NEVER
        if self._policy.every_rows or self._policy.clock_ms or self._watermark <= NEVER:
            return NEVER
        # A row ahead of the watermark sets no timer before the next multiple of the interval, or the next window's end.
        bounds, interval_ms = [FOREVER if (due := self.next_due()) is None else due], self._policy.event_ms
        if interval_ms:
            bounds.append(self._watermark - self._watermark % interval_ms + interval_ms)
        if self._grid:
            bounds.append(int(self._grid.closing_times(self._grid.due(np.array([self._watermark])) + 1)[0]))
        return min(bounds)
