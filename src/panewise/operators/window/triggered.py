"""The operator for windows that have a built-in trigger or evictor."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, empty_rows, frozen, grown
from panewise.columns.changes import OP_FIELD, repaired, with_ops, without_ops
from panewise.columns.schema import Schema
from panewise.columns.single_rows import Values
from panewise.kernels import tape
from panewise.kernels.panes.cells import rehash
from panewise.kernels.triggers import aligned, saving, sessions
from panewise.kernels.triggers import cells as cell
from panewise.kernels.triggers.results import list_standing
from panewise.operators.contract import Answer, Batch, OperatorMetrics, RowTaker, Snapshot, as_inserts, held_back
from panewise.operators.gaps import gaps_ms
from panewise.operators.window.taped import Columns, TapedOperator, record, scratch
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Aligned, Session
from panewise.windows.limits import too_many_open
from panewise.windows.windowing import Windowing


class TriggeredWindows(TapedOperator):
    cell_bytes = cell.CELL.itemsize + 12

    def __init__(
        self,
        windowing: Windowing,
        input: Schema,
        metrics: OperatorMetrics,
        *,
        live: bool,
        retracts: bool,
        withdraws: bool,
    ) -> None:
        kind, policy = windowing.kind, windowing.built_in_policy
        assert policy is not None
        self._policy, self._retracts, self._withdraws = policy, retracts, withdraws
        self._grid = kind.grid(zoneless=input.zone is None) if isinstance(kind, Aligned) else None
        self._session = kind if isinstance(kind, Session) else None
        self._overlap = math.ceil(kind.overlap) + 1 if isinstance(kind, Aligned) else 1
        self._lateness_ms = windowing.lateness_ms if windowing.bounded else 0
        self._ttl = None if windowing.bounded else windowing.ttl  # other windows close of themselves
        super().__init__(windowing, input, metrics, live=live)

    def _clear(self) -> None:
        super()._clear()
        policy, ttl = self._policy, self._ttl
        at = record(
            cell.HEAD,
            every=policy.every_rows,
            interval=policy.interval_ms,
            by_clock=policy.by_clock,
            at_end=policy.at_end,
            each_row=policy.each_row,
            purges=policy.purges,
            evicts=policy.evicts,
            keeps_rows=cell.NO_LIMIT if policy.keeps_rows is None else min(policy.keeps_rows, cell.NO_LIMIT),
            keeps_time=policy.keeps_ms or cell.NO_LIMIT,
            after=policy.evicts_after,
            ttl=ttl.duration_ms if ttl else 0,
            ttl_by_clock=ttl is not None and ttl.time == "processing",
            refresh_on_read=ttl is not None and ttl.refresh_on_read,
            merges=self._session is not None,
            overlap=self._overlap,
            lateness=self._lateness_ms,
            retracts=self._retracts,
            withdraws=self._withdraws,
            **dict.fromkeys(("watermark", "passed", "newest", "now"), NEVER),
        )
        self._triggers = cell.Triggers(
            cells=np.zeros(1, cell.CELL),
            buckets=np.zeros(0, np.int32),
            keys=np.zeros(0, cell.KEY),
            roots=np.zeros(0, np.int32),
            timers=np.zeros((0, 2), np.int64),
            alarms=np.zeros((0, 2), np.int64),
            results=np.zeros((6, 0), np.int64),
            replaced=np.zeros((0, 3), np.int64),
            at=at,
        )

    def _make_room(self) -> None:
        cells, buckets, keys, roots, timers, alarms, results, replaced, at = self._triggers
        needed, used = cell.most_needed(self._overlap, int(at["longest_run"])), int(self._tape.at["slots"])
        cells = grown(cells, used + 2 * needed + 1024, used)
        self._reserve(len(cells) - used, tape.SLACK + cell.LINES_PER_SLOT * len(cells))
        if len(buckets) < len(cells):
            buckets = np.zeros(1 << len(cells).bit_length(), np.int32)
            if used > 1:
                rehash(cells[:used], buckets)
        # One row can join any number of sessions, and so retract as many results. Each is listed as replaced twice.
        most_results = tape.SLACK + (len(cells) if self._session and self._retracts else 2 * self._overlap)
        self._triggers = cell.Triggers(
            cells,
            buckets,
            grown(keys, len(self._keys)),
            grown(roots, len(self._keys)),
            grown(timers, len(cells), at["timers"]),
            grown(alarms, len(cells), at["alarms"]),
            scratch(results, most_results),
            grown(replaced, 2 * (len(cells) + most_results) if self._session else 0, 0),
            at,
        )
        at["replaced"] = 0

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
        at = self._triggers.at
        columns = self._window_columns(keys, self._bounds_of(numbers, times), times, measures, firings)
        if self._session and self._windowing.revisable:
            replaced = self._triggers.replaced[: at["replaced"]]
            columns.append(self._replaces(replaced, (keys, numbers, times + 1), changes))
        if self._retracts:
            columns.append((OP_FIELD.arrow, column_of(changes.astype(np.int8))))
        batch = self._results(columns, keys, times, watermarks, int(at["passed"]), int(at["now"]))
        if self._retracts and len(batch) < len(keys):  # half of an update has overflowed
            kept = np.delete(np.arange(len(keys)), list(self._accumulator_set.overflows))
            batch = replace(batch, rows=with_ops(without_ops(batch.rows), repaired(changes.astype(np.int8), kept)))
        return batch

    def _bounds_of(self, panes: Ints, closings: Ints) -> Sequence[Ints]:
        if self._session:
            return self._session_bounds(panes), self._session_bounds(closings + 1)
        return self._grid.bounds(panes) if self._grid else ()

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

    def _process(self, batch: Batch) -> Iterator[Batch]:
        at = self._triggers.at
        at["now"] = max(int(at["now"]), batch.now)
        delay_ms = self._lateness_ms if self._windowing.bounded else 2 * FOREVER
        for results in self._take(batch):
            # A changelog's watermark passes only what can no longer change.
            yield held_back(results, delay_ms) if self._retracts else results
            self._check_budget()

    def _take(self, batch: Batch) -> Iterator[Batch]:
        kernel: Callable[..., int]
        if self._session:
            kernel, (batch, *placed) = sessions.run, gaps_ms(self._session, batch, self._metrics)
        else:
            kernel, placed = aligned.run, list(self._placed(batch.times))
        watermarks = np.maximum(np.append(batch.row_watermarks, batch.watermark), self._watermark)
        at, skipped = self._triggers.at, np.empty(len(batch), np.int64)
        at["skipped"] = 0
        rows = map(frozen, (batch.times, *placed, watermarks))
        yield from self._run(kernel, self._accumulator_set.lift(batch.rows), self._numbers(batch.rows), *rows, skipped)
        self._watermark = int(at["watermark"])
        self._account(batch, skipped[: at["skipped"]], watermarks, self._lateness_ms)
        yield self._nothing(self._watermark, int(at["now"]))

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        """With a count trigger no timer gives a result, so it is easy to tell a row that fires nothing."""
        every, session, skipped = self._policy.every_rows, self._session, np.empty(1, np.int64)
        if not every or self._retracts or self._withdraws or (session and session.gap_from):
            return None
        kernel: Callable[..., int] = sessions.run if session else aligned.run
        gaps = [np.array([session.gap_ms])] if session else None

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            before = max(row_watermark, self._watermark)
            if values is None or time <= before or self._may_fire(key := self._number_of(values)):
                decline(values, time, row_watermark, watermark, now)
                return
            assert self._plain is not None
            at, numbers = self._triggers.at, frozen(np.array([key, time, before, max(watermark, self._watermark)]))
            at["now"], at["skipped"] = max(int(at["now"]), now), 0
            placed = map(frozen, gaps or self._placed(numbers[1:2]))
            for _ in self._run(
                kernel, self._plain.lift([values]), numbers[:1], numbers[1:2], *placed, numbers[2:], skipped
            ):
                pass
            self._watermark, self._needed = int(at["watermark"]), None
            if at["skipped"]:
                self._metrics.no_window += 1
            else:
                self._metrics.accepted += 1
            emit(None, 0, 0, self._watermark, int(at["now"]))

        return take if self._takes_single_rows() and not self.row_bytes else None

    def _may_fire(self, key: int) -> bool:
        """A row can join all of a key's sessions, whose counts then add up."""
        counts = list(map(self._triggers.cells["count"].item, self._windows_of(key)))
        if not counts:
            return self._policy.every_rows == 1
        most: int = sum(counts) if self._session else max(counts) + self._triggers.keys["rows"].item(key)
        return most + 1 >= self._policy.every_rows

    def _windows(self) -> Ints:
        """Their slots, in the order in which they opened."""
        cells = self._triggers.cells[: self._tape.at["slots"]]
        slots = np.flatnonzero(cells["role"] == cell.WINDOW)
        return slots[np.argsort(cells["order"][slots])]

    def _open_sessions(self) -> tuple[Ints, Ints]:
        windows = self._triggers.cells[self._windows()]
        return windows["key"], windows["pane"]

    def _windows_of(self, key: int) -> list[int]:
        """Their slots, newest first."""
        older, slots = self._triggers.cells["older"], []
        slot = self._triggers.keys["newest"].item(key) if key < len(self._triggers.keys) else 0
        while slot:
            slots.append(slot)
            slot = older.item(slot)
        return slots

    @property
    def _live_slots(self) -> int:
        """A timer that all have left stays in its heap until it is due. Those that must be such count as garbage."""
        timers = int(self._triggers.at["timers"] + self._triggers.at["alarms"])
        others = super()._live_slots - timers
        return others + min(timers, others)

    def _check_budget(self) -> None:
        if self.row_bytes and self._live_slots * (self.cell_bytes + self._accumulator_set.slot_bytes) > self._budget:
            raise too_many_open(len(self._windows()), self._windowing.kind, self._budget)

    @property
    def row_bytes(self) -> int:
        overlapping = isinstance(self._windowing.kind, Aligned) and self._windowing.kind.overlap > 1
        return self._overlap * (self.cell_bytes + self._accumulator_set.slot_bytes) if overlapping else 0

    def _end_runs(self, keys: Ints) -> None:
        if len(keys := keys[self._triggers.keys["rows"][keys] > 0]):
            for _ in self._run(aligned.end_runs, self._lifted_nothing(), keys):
                pass

    def _contents(self, windows: Ints) -> tuple[Ints, Ints]:
        """The slots of all that these windows hold, and whose each is."""
        found = np.empty((2, self._live_slots), np.int64)
        count = saving.list_contents(self._triggers.cells, windows, found)
        return found[0, :count], found[1, :count]

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        key = self._keys.find(keys)
        if key is None or key >= len(self._triggers.keys):
            return None
        if self._triggers.keys["rows"][key]:
            self._end_runs(np.array([key]))
        cells, policy, windows = self._triggers.cells, self._policy, self._windows_of(key)
        if self._ttl and self._ttl.time == "processing":
            windows = [slot for slot in windows if cells["due"][cells["expiry"][slot]] > now]
        windows.sort(key=cells["pane"].item)
        items = np.empty((len(windows) + sum(map(cells["size"].item, windows)), 3), np.int64)
        seen = np.empty((2, len(windows)), np.int64)
        keeps_ms = cell.NO_LIMIT if policy.evicts_after else policy.keeps_ms or cell.NO_LIMIT
        count, filled = saving.list_seen(cells, np.array(windows, np.int64), keeps_ms, items, seen)
        if not count:
            return None
        _, measures = self._peek(items[:count], 0, filled)
        closings = seen[1, :filled]
        bounds = self._bounds_of(seen[0, :filled], closings)
        columns = self._bounds(*bounds) | measures if bounds else measures
        return Answer(columns, closings, bounds[0] if self._session else None)

    def standing(self, now: int) -> Iterator[Batch]:
        """They are listed as deletes, so that one that overflowed is not set aside a second time."""
        for deletes in self._run(list_standing, self._lifted_nothing(), self._windows()):
            inserts = as_inserts(without_ops(deletes.rows), now, deletes.zone)
            yield replace(inserts, times=deletes.times)

    def _tables(self) -> dict[str, pa.Table]:
        self._end_runs(np.arange(len(self._triggers.keys)))
        cells, windows = self._triggers.cells, self._windows()
        fields = {name: cells[name][windows] for name in (*saving.WINDOW_FIELDS, "order")}
        for name in ("alarm", "expiry"):
            fields[name] = np.where(fields[name], cells["due"][fields[name]], cell.NO_TIMER)
        held, owners = self._contents(windows)
        # Sessions may yet join, so the entries of all are kept in order of arrival.
        order = np.argsort(np.where(cells["role"][held] == cell.ENTRY, cells["order"][held], 0), kind="stable")
        held, owners = held[order], owners[order]
        own = {name: cells[name][held] for name in ("role", "closing", "due", "count")}
        own |= {"pane": cells["pane"][owners], "own_pane": cells["pane"][held]}
        own["filled"] = (own["role"] == cell.ENTRY) | (cells["filled"][held] > 0)
        return {
            "triggers": self._table(cells["key"][windows], None, **fields),
            "contents": self._table(cells["key"][owners], np.where(own["filled"], held, 0), **own),
        }

    def snapshot(self) -> Snapshot:
        saved = super().snapshot()
        return replace(saved, shared=saved.shared | {name: int(self._triggers.at[name]) for name in ("newest", "now")})

    def restore(self, snapshot: Snapshot) -> None:
        if "windows" in snapshot.tables:
            from panewise.operators.window.general.migration import as_triggered

            snapshot = as_triggered(snapshot, self._windowing, self._input)
        at, shared = self._triggers.at, snapshot.shared
        at["watermark"] = at["passed"] = shared["watermark"]
        at["newest"], at["now"] = shared["newest"], shared["now"]
        super().restore(snapshot)

    def _load(self, tables: dict[str, pa.Table]) -> None:
        for _, keys, fields in self._parts(tables["triggers"].sort_by("order"), *saving.WINDOW_FIELDS):
            for _ in self._run(saving.load_windows, self._lifted_nothing(), keys, np.stack(fields)):
                pass
        for saved, keys, fields in self._parts(tables["contents"], *saving.CONTENT_FIELDS):
            for _ in self._run(saving.load_contents, self._accumulator_set.load(saved), keys, np.stack(fields)):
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
        return int(self._triggers.alarms[0, 0]) if self._triggers.at["alarms"] else None

    def quiet_until(self) -> int:
        policy, session = self._policy, self._session
        if self._retracts:  # a buffer would pass the watermark on without holding it back
            return NEVER
        by_event_time = not (policy.every_rows or policy.each_row or policy.by_clock or policy.at_end or self._ttl)
        if not by_event_time or self._watermark <= NEVER:
            return NEVER
        if session and (session.gap_from or (self._lateness_ms and policy.interval_ms)):
            return NEVER  # a row may be rejected; or may extend a complete session, whose last timer is then set again
        # A row ahead of the watermark sets no timer before the next multiple of the interval, or the next window's end.
        bounds = [FOREVER if (due := self.next_due()) is None else due]
        if policy.interval_ms:
            bounds.append(self._watermark - self._watermark % policy.interval_ms + policy.interval_ms)
        if self._grid:
            bounds.append(int(self._grid.closing_times(self._grid.due(np.array([self._watermark])) + 1)[0]))
        if session:
            bounds.append(self._watermark + session.gap_ms)
        return min(bounds)
