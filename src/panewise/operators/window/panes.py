"""The operator for tumbling, sliding and cumulating windows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, frozen, grown
from panewise.columns.schema import Schema
from panewise.kernels import tape
from panewise.kernels.panes.cells import CELL, HEAD, KEY, Panes, rehash
from panewise.kernels.panes.rows import run
from panewise.kernels.peeking import pane_cells
from panewise.operators.accumulators.objects import Failure
from panewise.operators.accumulators.rehearsal import Held, Placing
from panewise.operators.contract import Answer, Batch, OperatorMetrics
from panewise.operators.overflow import reject_result
from panewise.operators.process.values import values_from
from panewise.operators.window.taped import Columns, TapedOperator, record, scratch
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Aligned
from panewise.windows.limits import MAX_RESULTS_AT_ONCE
from panewise.windows.windowing import END, START, Windowing

_BEFORE_ALL = -(2**62)
_FEW_ROWS = 64
_SPARE_ROWS = 256


class PaneWindows(TapedOperator):
    cell_bytes = CELL.itemsize + 12

    def __init__(self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool) -> None:
        assert isinstance(windowing.kind, Aligned)
        self._grid = windowing.kind.grid(zoneless=input.zone is None)
        self._lateness_ms = windowing.lateness_ms
        # The most that one row causes.
        self._refirings = 2 * int(windowing.kind.overlap) + 4 if self._lateness_ms else 0
        self._late_windows = min(self._refirings, self._lateness_ms // max(self._grid.step.ms, 1) + 2)
        super().__init__(windowing, input, metrics, live=live)

    def _clear(self) -> None:
        super()._clear()
        self._room = -1  # how many more rows the arrays are known to have room for
        empty, links = self._windowing.empty, np.zeros(1, np.int32)
        at = record(
            HEAD,
            due=_BEFORE_ALL,
            expired=_BEFORE_ALL,
            boundary=_BEFORE_ALL,
            empty=empty,
            endless=empty and not self._key_fields,
            most_empty=MAX_RESULTS_AT_ONCE,
        )
        self._panes = Panes(
            np.zeros(1, CELL),
            links,
            np.zeros(0, KEY),
            links[:0],
            np.zeros((0, 2), np.int64),
            links[:0],
            links[:0],
            np.zeros((0, 2), np.int64),
            np.zeros((3, 0), np.int64),
            at,
        )

    def _make_room(self, rows: int) -> None:
        """Allow for the worst that so many rows can do, so that the kernel need not check."""
        late_bags = bool(self._lateness_ms) and self._accumulator_set.with_bags
        self._room -= rows
        if self._room >= 0 and not late_bags:
            return
        self._room = _SPARE_ROWS  # a row that comes alone should not pay for all this
        rows += _SPARE_ROWS
        cells, buckets, keys, listed, waiting, entered, patches, bags, results, at = self._panes
        key_count, cell_count, used = (
            len(self._keys) + _SPARE_ROWS,
            int(at["cells"]) + rows,
            int(self._tape.at["slots"]),
        )
        pane_count, patch_count = int(at["waiting"] + at["newest"] - at["oldest"]) + rows, int(at["patches"]) + rows
        firing = 3 * (cell_count + pane_count) + key_count + patch_count + 2 * self._refirings
        new_bags = min(rows * self._late_windows, tape.SLACK + self._refirings) if late_bags else 0
        if late_bags:  # each window that one row fires again may gather all of its panes
            firing += self._late_windows * (min(pane_count, self._refirings) + 2) + new_bags
        cells = grown(cells, self._reserve(cell_count + 3 * rows + key_count + 1 + new_bags, tape.SLACK + firing), used)
        if len(buckets) < cell_count:
            buckets = np.zeros(2 << cell_count.bit_length(), np.int32)
            if used > 1:
                rehash(cells[:used], buckets)
        if at["oldest"] + pane_count > len(entered):
            entered = grown(entered[at["oldest"] : at["newest"]], 2 * pane_count)
            at["oldest"], at["current"], at["newest"] = 0, at["current"] - at["oldest"], at["newest"] - at["oldest"]
        self._panes = Panes(
            cells,
            buckets,
            grown(keys, key_count),
            grown(listed, key_count + 1),
            grown(waiting, pane_count, at["waiting"]),
            entered,
            grown(patches, patch_count, at["patches"]),
            grown(bags, int(at["late_bags"]) + new_bags, at["late_bags"]),
            scratch(results, tape.SLACK + key_count + self._refirings),
            at,
        )

    def _run(
        self, keys: Ints, firsts: Ints, lasts: Ints, row_watermarks: Ints, lifted: list[Any]
    ) -> Iterator[tuple[Columns | None, Ints]]:
        """Yield aggregates with their windows. `row_watermarks` has one before each row, and one after the last."""
        dues = self._dues(row_watermarks)
        expiries = self._dues(row_watermarks - self._lateness_ms) if self._lateness_ms else None
        firsts, lasts, ending = frozen(firsts), frozen(lasts), bool(row_watermarks[-1] >= FOREVER)
        self._skipped = np.empty(len(keys), np.int64)
        self._panes.at["skipped"] = row = 0

        def blame(failure: Failure) -> str:
            if failure.row is None and failure.result is None:
                return "while merging panes"
            key, window = (
                (keys[failure.row], firsts[failure.row]) if failure.row is not None else results[:2, failure.result]
            )
            return self._describe(key, *(int(bound[0]) for bound in self._grid.bounds(np.array([window]))))

        while row <= len(keys):
            self._make_room(len(keys) - row)
            row = run(self._panes, self._tape, keys, firsts, lasts, dues, expiries, row, ending, self._skipped)
            results = self._panes.results[:, : self._tape.at["results"]]
            self._reached = int(row_watermarks[-1]) if row > len(keys) else None
            yield self._play(lifted, blame), results
            if self._panes.at["gap_windows"]:
                self._reject_gap()

    def _reject_gap(self) -> None:
        at = self._panes.at
        first, count, at["gap_windows"] = int(at["gap_first"]), int(at["gap_windows"]), 0
        starts, ends = self._grid.bounds(np.array([first, first + count - 1]))
        kind = self._windowing.bound_type(self._input.zone)
        start, end = values_from(column_of(np.array([starts[0], ends[1]]), kind))
        cause = (
            f"empty=True would give {count:,} empty windows in a row; the limit is {MAX_RESULTS_AT_ONCE:,}. "
            "Look for a row with a wrong time, or use longer windows."
        )
        reject_result(self._metrics, f"from {start} to {end}", {START: start, END: end}, cause, live=self._live)

    def _dues(self, row_watermarks: Ints) -> Ints:
        """The last window that each of the rising watermarks closes. Usually far fewer windows close than rows come."""
        if len(row_watermarks) > _FEW_ROWS:
            low, high = self._grid.due(row_watermarks[[0, -1]])
            if high - low < len(row_watermarks) // 16:
                windows = np.arange(low, high + 1)
                turns = row_watermarks.searchsorted(self._grid.closing_times(windows[1:]))
                return frozen(windows.repeat(np.diff(turns, prepend=0, append=len(row_watermarks))))
        return frozen(self._grid.due(row_watermarks))

    def _placed(self, batch: Batch) -> tuple[Ints, Ints, list[Any]]:
        """Each row's first and last window, and what it adds to them."""
        return *self._grid.windows(batch.times), self._accumulator_set.lift(batch.rows)

    def _fired(self, keys: Ints, numbers: Ints, times: Ints, measures: Columns, causes: Ints) -> Columns:
        return self._window_columns(keys, self._grid.bounds(numbers), times, measures, causes >= 0)

    def _process(self, batch: Batch) -> Iterator[Batch]:
        row_watermarks = np.empty(len(batch) + 1, np.int64)
        np.maximum(batch.row_watermarks, self._watermark, out=row_watermarks[:-1])
        row_watermarks[-1] = max(batch.watermark, row_watermarks[-2] if len(batch) else self._watermark)
        firsts, lasts, lifted = self._placed(batch)
        for measures, (keys, numbers, causes) in self._run(
            self._numbers(batch.rows), firsts, lasts, row_watermarks, lifted
        ):
            reached = self._reached
            if reached is None:
                reached = max(self._watermark, int(self._grid.closing_times(np.array([self._panes.at["due"]]))[0]))
            if measures is not None:
                times = self._grid.closing_times(numbers)
                columns = self._fired(keys, numbers, times, measures, causes)
                result_watermarks = (
                    np.where(causes < 0, times - 1, row_watermarks[causes]) if self._lateness_ms else times - 1
                )
                yield self._results(columns, keys, times, result_watermarks, reached, batch.now)
            elif self._reached is not None:
                yield self._nothing(reached, batch.now)
        self._watermark = int(row_watermarks[-1])
        self._account(batch, self._skipped[: self._panes.at["skipped"]], row_watermarks, self._lateness_ms)

    def _cells(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Every cell's slot, key, first window and last window."""
        cells = self._panes.cells[: self._tape.at["slots"]]
        slots = np.flatnonzero((cells["windows"] > 0) & (cells["key"] >= 0))
        pane, windows = cells["pane"][slots], cells["windows"][slots]
        return slots, cells["key"][slots], (pane - windows + 1) >> 1, (pane + windows - 1) >> 1

    def _tables(self) -> dict[str, pa.Table]:
        slots, keys, firsts, lasts = self._cells()
        tables = {"cells": self._table(keys, slots, first=firsts, last=lasts)}
        if self._windowing.empty:  # these are owed a result for the next window, rows or no rows
            listed = self._panes.listed[: self._panes.at["listed"]]
            tables["owed"] = self._table(listed, None, order=np.arange(len(listed)))
        return tables

    def _load(self, tables: dict[str, pa.Table]) -> None:
        at, watermark = self._panes.at, np.array([self._watermark])
        at["due"], at["expired"] = self._grid.due(watermark)[0], self._grid.due(watermark - self._lateness_ms)[0]
        at["stale"] = at["restoring"] = 1
        for _, keys, _ in self._parts(tables["owed"]) if "owed" in tables else ():
            self._make_room(len(keys))
            self._panes.keys["listed"][keys] = 1
            self._panes.listed[at["listed"] :][: len(keys)] = keys
            at["listed"] += len(keys)
        for saved, keys, (firsts, lasts) in self._parts(_oldest_first(tables["cells"]), "first", "last"):
            for _ in self._run(keys, firsts, lasts, watermark.repeat(len(keys) + 1), self._accumulator_set.load(saved)):
                pass
        at["restoring"] = 0

    def _cells_of(self, key: int) -> Ints:
        """Each of a key's cells, as its slot, first window and last window."""
        panes, at = self._panes, self._panes.at
        entered, waiting = panes.entered[at["oldest"] : at["newest"]], panes.waiting[: at["waiting"]]
        items = np.empty((len(entered) + len(waiting), 3), np.int64)
        return items[: pane_cells(panes.cells, panes.buckets, entered, waiting, key, items)]

    def _placing(self, batch: Batch) -> Placing:
        def held(key: int) -> list[Held]:
            return [Held(first, last, slot) for slot, first, last in self._cells_of(key).tolist()]

        return Placing(self._numbers(batch.rows), *self._grid.windows(batch.times), held, self._accumulator_set)

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        if (key := self._keys.find(keys)) is None or not len(items := self._cells_of(key)):
            return None
        at = self._panes.at
        most = int(items[0, 2] - items[0, 1]) + 1
        if len(items) > 1:
            items = items[np.argsort(items[:, 1] + items[:, 2])]
            most = int(min(items[-1, 2] - items[0, 1] + 1, (items[:, 2] - items[:, 1] + 1).sum()))
        numbers, measures = self._peek(items, int(at["expired" if self._lateness_ms else "due"]), most)
        return Answer(self._bounds(*self._grid.bounds(numbers)) | measures, self._grid.closing_times(numbers))

    def open_rows(self) -> int:
        slots, _, firsts, _ = self._cells()
        return int(self._accumulator_set.rows.at(slots[firsts > self._panes.at["due"]]).sum())

    def quiet_until(self) -> int:
        if self._watermark <= NEVER or self._windowing.has_own_aggregates:
            return NEVER
        return int(self._grid.closing_times(np.array([self._panes.at["due"] + 1]))[0])

    def next_due(self) -> int | None:
        at, cells = self._panes.at, self._panes.cells
        if at["open_cells"] or (at["empty"] and at["listed"]):
            window = at["due"] + 1
        elif at["waiting"]:
            header = cells[self._panes.waiting[0, 1]]
            window = (header["pane"] - header["windows"] + 1) >> 1
        else:
            return None
        return int(self._grid.closing_times(np.array([window]))[0])


def _oldest_first(cells: pa.Table) -> pa.Table:
    """So that each pane goes at the end of the entered ones, and none has to be moved."""
    return cells.sort_by([("first", "ascending"), ("last", "ascending")])
