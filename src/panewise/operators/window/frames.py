"""The operators for windows that end at a row: trailing windows, SQL's OVER, and count windows."""

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, empty_rows, frozen, grown
from panewise.columns.schema import Schema
from panewise.columns.single_rows import Values, batch_of_values, is_plain, values_of_batch
from panewise.columns.widening import conform
from panewise.kernels import frames
from panewise.operators.accumulators.objects import Failure
from panewise.operators.accumulators.rehearsal import Held, Placing
from panewise.operators.contract import NO_INTS, Answer, Batch, OperatorMetrics, RowTaker
from panewise.operators.stored import restored, stored
from panewise.operators.window.row_by_row import RowByRow, passed_on
from panewise.operators.window.taped import Columns, record, scratch
from panewise.state.expiry import Expiry
from panewise.state.keyed import KeyedState
from panewise.state.sort_buffer import SortBuffer
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Count, Trailing
from panewise.windows.windowing import Windowing

_SPARE_ROWS = 256
_ROWS_FOR_A_BATCH = 100  # about how many rows can be turned into values in the time that a batch of one takes
_SWEEPS = 16  # how often, in the length of a trailing window, the keys that have had no rows are emptied


class Unanswered(NamedTuple):
    parts: list[tuple[pa.RecordBatch, Ints]]  # rows and their times, in order
    present: int  # the time of the stream's latest row, or its watermark if that has gone further


class _Frames(RowByRow):
    cell_bytes = frames.CELL.itemsize + 4

    def __init__(
        self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool, **frame: int
    ) -> None:
        self._frame = {"span": -1, "rows": -1, "every": 1} | frame
        super().__init__(windowing, input, metrics, live=live)

    def _clear(self) -> None:
        super()._clear()
        self._frames = frames.Frames(
            np.zeros(1, frames.CELL),
            np.zeros(0, frames.KEY),
            np.zeros(0, np.int32),
            np.zeros(0, np.int64),
            record(frames.HEAD, **self._frame),
        )
        self._room = -1  # how many more rows the arrays are known to have room for

    def _make_room(self, rows: int) -> None:
        self._room -= rows
        if self._room >= 0:
            return
        self._room = _SPARE_ROWS  # a row that comes alone should not pay for all this
        rows += _SPARE_ROWS
        cells, keys, queue, results, at = self._frames
        count, used = self._live_slots + rows, self._tape.at["slots"]
        new_slots = count + 2 * rows
        if at["span"] >= 0:  # the queue says how many cells there are: each may get a suffix, and each key a total
            count = int(at["newest"] - at["oldest"]) + rows
            new_slots = max(2 * count + len(self._keys) + rows + 1 - int(used), 0)
        cells = grown(cells, self._reserve(new_slots, 2 * count + 4 * rows), used, 4)
        if at["newest"] + rows > len(queue):
            held = queue[at["oldest"] : at["newest"]]
            queue, at["oldest"], at["newest"] = grown(held, len(held) + rows + 1), 0, len(held)
        self._frames = frames.Frames(
            cells, grown(keys, len(self._keys) + _SPARE_ROWS), queue, scratch(results, rows), at
        )

    def _run(self, keys: Ints, times: Ints, horizon: int, lifted: list[Any]) -> tuple[Columns | None, Ints]:
        """Take rows in order. Returns aggregates, and the rows that they are for."""
        self._make_room(len(keys))
        at = self._frames.at
        frames.run(self._frames, self._tape, keys, frozen(np.append(times, horizon)))
        rows = self._frames.results[: self._tape.at["results"]]

        def blame(failure: Failure) -> str:
            row = failure.row if failure.result is None else rows[failure.result]
            if row is None:
                return "while merging rows"
            bounds = (times[row] - at["span"], times[row] + 1) if at["span"] >= 0 else ()
            return self._describe(keys[row], *bounds)

        return self._play(lifted, blame), rows

    def _take(self, rows: pa.RecordBatch, times: Ints, horizon: int) -> tuple[Columns | None, Ints, Ints]:
        """Like `_run`, and gives the rows' keys too. A frame of so many rows orders its cells by arrival."""
        keys = self._numbers(rows)
        order = times if self._frame["rows"] < 0 else np.arange(len(rows)) + self._accumulator_set.arrivals
        return *self._run(keys, order, horizon, self._accumulator_set.lift(rows)), keys

    def _record(self, keys: Ints, times: list[int]) -> Sequence[int]:
        following = self._accumulator_set.arrivals
        order = np.array([*(times if self._frame["rows"] < 0 else range(following - len(keys), following)), times[-1]])
        order.setflags(write=False)
        self._make_room(len(keys))
        frames.run(self._frames, self._tape, keys, order)
        return self._frames.results[: self._counters[2]].tolist()  # type: ignore[no-any-return]

    def _frame_now(self, keys: Sequence[pa.Array], time_ms: int, waiting: pa.RecordBatch | None) -> Answer | None:
        """The frame that a row of this time would see, without that row. `waiting` rows are not in cells yet."""
        from panewise.kernels.peeking import frame_cells

        key, span, limit = self._keys.find(keys), self._frame["span"], self._frame["rows"]
        record = self._frames.keys[key] if key is not None and key < len(self._frames.keys) else None
        extra = 0 if waiting is None else len(waiting)
        items, count = np.zeros((1 + extra + (0 if record is None else record["size"]), 3), np.int64), 0
        if key is not None and record is not None and record["size"]:
            count = frame_cells(
                self._frames.cells, self._frames.keys, key, time_ms - span if span >= 0 else NEVER, items
            )
        elif record is not None and record["total"] and span < 0:
            items[0, 0], count = record["total"], 1
        items[count : count + extra, 0] = ~np.arange(extra)
        items = items[: count + extra][-limit:] if limit > 0 else items[: count + extra]
        return Answer(self._peek(items, -1, 1, waiting)[1], [time_ms]) if len(items) else None

    def _tables(self) -> dict[str, pa.Table]:
        cells = self._frames.cells
        slots = np.flatnonzero(cells["live"][: self._tape.at["slots"]])
        keys = cells["key"][slots]
        return {"cells": self._table(keys, slots, order=cells["time"][slots], since=self._frames.keys["since"][keys])}

    def _load(self, tables: dict[str, pa.Table]) -> None:
        self._frames.at["restoring"] = 1
        for saved, keys, (order, since) in self._parts(tables["cells"].sort_by("order"), "order", "since"):
            self._run(keys, order, NEVER, self._accumulator_set.load(saved))
            self._frames.keys["since"][keys] = since
        self._frames.at["restoring"] = 0


class CountWindows(_Frames):
    def __init__(self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool) -> None:
        kind = windowing.kind
        assert isinstance(kind, Count)
        self._passed_over = max(kind.every - kind.n, 0)
        frame = {"resets": 1} if kind.n == kind.every else {"rows": kind.n}
        super().__init__(windowing, input, metrics, live=live, every=kind.every, **frame)

    def _process(self, batch: Batch) -> Iterator[Batch]:
        measures, rows, keys = self._take(batch.rows, batch.times, NEVER)
        self._metrics.no_window += self._passed_over * len(rows)
        self._metrics.accepted += len(batch) - self._passed_over * len(rows)
        if measures is None:
            yield self._nothing(batch.watermark, batch.now)
        else:
            keys = keys[rows]
            columns = self._key_columns(keys) + measures
            yield self._results(
                columns, keys, batch.times[rows], batch.row_watermarks[rows], batch.watermark, batch.now
            )

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            if values is not None:
                self._metrics.accepted += 1
                for _, aggregates in self._take_values([values], [NEVER]):
                    self._metrics.no_window += self._passed_over
                    self._metrics.accepted -= self._passed_over
                    emit(
                        [values[index] for index in self._key_indices] + aggregates, time, row_watermark, watermark, now
                    )
                    return
            emit(None, 0, 0, watermark, now)

        return take if self._takes_single_rows() else None

    def _placing(self, batch: Batch) -> Placing:
        def held(key: int) -> list[Held]:
            return [Held(0, 0, int(own["total"]), int(own["since"])) for own in self._frames.keys[key : key + 1]]

        zeros = np.zeros(len(batch), np.int64)
        return Placing(self._numbers(batch.rows), zeros, zeros, held, self._accumulator_set, self._frame["every"])

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        return self._frame_now(keys, FOREVER, None)

    def open_rows(self) -> int:
        return int(self._frames.keys["since"][: len(self._keys)].sum())


class TrailingWindows(_Frames):
    """Rows wait until the watermark reaches them, and are then taken in order of time.

    With `at_once`, rows are known to come in order; each is answered as it comes, without waiting for ties.
    """

    def __init__(
        self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool, at_once: bool
    ) -> None:
        kind = windowing.kind
        assert isinstance(kind, Trailing)
        self._at_once, self._lag_ms = at_once, int(windowing.sql)
        self._passed_on, self._fine_time = passed_on(windowing, input), input.fine_time
        limits = {name: limit for name, limit in (("span", kind.size_ms), ("rows", kind.rows)) if limit is not None}
        super().__init__(windowing, input, metrics, live=live, ties=not (kind.by_rows or at_once), **limits)

    def _clear(self) -> None:
        super()._clear()
        self._held, self._next_sweep = SortBuffer(self._fine_time), NEVER
        self._held_singly: list[tuple[int, int, int, Values]] = []  # a heap; only if `_held` is empty
        self._single_rows = self._declined = 0
        self._expiry: Expiry | None = None
        if self._windowing.ttl and self._frame["span"] < 0:  # a frame with a span empties by itself
            self._lives = KeyedState([field.type for field in self._key_fields])
            self._expiry = Expiry(self._lives, self._windowing.ttl, self._forget)

    def _forget(self, expired: Ints) -> None:
        if len(expired):
            keys = self._keys.numbers(self._lives.keys.columns(expired), len(expired))
            self._make_room(_SPARE_ROWS + 1)  # which takes stock anew
            frames.forget(self._frames, self._tape, keys)
            self._play(self._accumulator_set.lift(empty_rows(self._input.arrow)))
            self._lives.forget(expired)

    def _bytes(self) -> tuple[int, int]:
        needed, held = super()._bytes()
        beside = self._held.nbytes + (self._lives.nbytes if self._expiry else 0)
        return needed + beside, held + beside

    def _process(self, batch: Batch) -> Iterator[Batch]:
        self._hold_as_batch()
        late = batch.times <= np.maximum(batch.row_watermarks - self._lag_ms, self._watermark)
        batch = self._metrics.without_late(batch, late)
        self._metrics.accepted += len(batch)
        ended = batch.watermark >= FOREVER  # later steps must hear of the end as such, with no lag
        self._watermark = FOREVER if ended else max(self._watermark, batch.watermark - self._lag_ms)
        self._age(empty_rows(self._input.arrow), batch.now)
        if not self._at_once:
            self._held.add(batch.rows, batch.times)
        for rows, times in [(batch.rows, batch.times)] if self._at_once else self._held.release(self._watermark):
            if len(times):
                self._age(rows, batch.now)
                yield self._answer(rows, times, int(times[-1]), min(int(times[-1]), self._watermark), batch.now)
        if self._no_results is not None and self._watermark < self._next_sweep:
            yield self._nothing(self._watermark, batch.now)
            return
        self._next_sweep = self._watermark + self._frame["span"] // _SWEEPS
        yield self._answer(empty_rows(self._input.arrow), NO_INTS, self._watermark + 1, self._watermark, batch.now)

    def _age(self, rows: pa.RecordBatch, now: int) -> None:
        """Forget the keys that have expired by the wall clock, and let those of these rows live on."""
        if self._expiry:
            clocks = np.full(len(rows), now)
            for _ in self._expiry.parts([rows.column(index) for index in self._key_indices], clocks, clocks, now):
                pass

    def _answer(self, rows: pa.RecordBatch, times: Ints, horizon: int, watermark: int, now: int) -> Batch:
        with self._trial.blaming(Batch(rows, times, times, watermark, now)):  # they may be of an earlier batch
            measures, _, keys = self._take(rows, times, horizon)
        if measures is None:
            return self._nothing(watermark, now)
        return self._results(self._columns(rows, keys) + measures, keys, times, times - 1, watermark, now)

    def _columns(self, rows: pa.RecordBatch, keys: Ints) -> Columns:
        return [(rows.schema.field(index), rows.column(index)) for index in self._passed_on]

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        if self._expiry or not self._takes_single_rows() or not all(map(is_plain, self._input.arrow.types)):
            return None
        lag_ms, shown = self._lag_ms, None if len(self._passed_on) == len(self._input) else self._passed_on

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            late = values is not None and (time <= self._watermark or time <= row_watermark - lag_ms)
            if late or (len(self._held) and not self._hold_singly()):
                decline(values, time, row_watermark, watermark, now)
                return
            reached = self._watermark = max(self._watermark, watermark - lag_ms)
            rows, times, held = [], [], self._held_singly
            if values is not None:
                self._metrics.accepted += 1
                if self._at_once:
                    rows, times = [values], [time]
                else:
                    self._single_rows += 1
                    heappush(held, self._turn(time, self._single_rows, values))
            while held and held[0][0] <= reached:
                due, _, _, row = heappop(held)
                times.append(due)
                rows.append(row)
            for index, aggregates in self._take_values(rows, times) if rows else ():
                own = rows[index] if shown is None else [rows[index][column] for column in shown]
                emit(own + aggregates, times[index], times[index] - 1, min(times[index] - 1, reached), now)
            emit(None, 0, 0, reached, now)

        return take

    def _turn(self, time: int, arrival: int, values: Values) -> tuple[int, int, int, Values]:
        """A single row behind what orders it as `_held` would."""
        return time, 0 if self._fine_time is None else values[self._fine_time] or 0, arrival, values

    def _hold_singly(self) -> bool:
        """Turn the rows that wait into values, once single rows have been declined for as long as that takes."""
        self._declined += 1
        if self._declined * _ROWS_FOR_A_BATCH < len(self._held):
            return False
        table, times = self._held.contents(self._input.arrow)
        rows = values_of_batch(table.combine_chunks().to_batches()[0])
        self._held_singly = list(map(self._turn, times.tolist(), range(len(rows)), rows))
        heapify(self._held_singly)
        self._held, self._single_rows, self._declined = SortBuffer(self._fine_time), len(rows), 0
        return True

    def _hold_as_batch(self) -> None:
        if self._held_singly:
            times, _, _, rows = zip(*sorted(self._held_singly), strict=True)
            self._held.add(batch_of_values(rows, self._input.arrow), np.array(times))
            self._held_singly = []

    def _tables(self) -> dict[str, pa.Table]:
        self._hold_as_batch()
        table, times = self._held.contents(self._input.arrow)
        rows = table.combine_chunks().to_batches()[0] if len(table) else empty_rows(table.schema)
        lives = {"lives": self._lives.tables()["keys"]} if self._expiry else {}
        return super()._tables() | {"held": stored(rows, self._windowing.keys, time=times)} | lives

    def _load(self, tables: dict[str, pa.Table]) -> None:
        super()._load(tables)
        self._held.add(*restored(tables["held"], self._input.arrow, "time"))
        if self._expiry and "lives" in tables:
            self._lives.restore({"keys": tables["lives"]})

    def next_wakeup(self) -> int | None:
        return self._expiry.next_wakeup() if self._expiry else None

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        return self.ask_with(keys, self.unanswered(keys, now))

    def unanswered(self, keys: Sequence[pa.Array], now: int, coming: Unanswered | None = None) -> Unanswered:
        """A key's rows that wait here, and those that are `coming` from an earlier step where they wait."""
        self._hold_as_batch()
        present = max(self._watermark + 1, now) if self._at_once else self._watermark
        buffers = [self._held]
        if coming:
            present = max(present, coming.present)
            buffers.append(SortBuffer())
            for rows, times in coming.parts:
                buffers[-1].add(conform(rows, self._input.arrow), times)
        parts = [buffer.matching(self._key_indices, keys) for buffer in buffers if len(buffer)]
        return Unanswered(list(filter(None, parts)), max(present, self._held.latest) if len(self._held) else present)

    def ask_with(self, keys: Sequence[pa.Array], waiting: Unanswered) -> Answer | None:
        since = NEVER if self._frame["span"] < 0 else waiting.present - self._frame["span"]
        recent = [rows.slice(times.searchsorted(since)) for rows, times in waiting.parts]
        return self._frame_now(keys, waiting.present, pa.concat_batches(recent) if recent else None)

    def open_rows(self) -> int:
        return len(self._held) + len(self._held_singly)

    def next_due(self) -> int | None:
        earliest = self._held_singly[0][0] if self._held_singly else self._held.earliest
        return None if earliest is None else earliest + self._lag_ms
