"""The loop over a keyed process's rows and timers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import empty_rows
from panewise.columns.schema import Field, Schema
from panewise.columns.values import plain
from panewise.errors import RowFailure
from panewise.operators.contract import (
    NO_INTS,
    Answer,
    Batch,
    Operator,
    OperatorContext,
    Original,
    Snapshot,
    earliest,
    raised,
)
from panewise.operators.process.apply import in_steps
from panewise.operators.process.keyed_context import Context, Held
from panewise.operators.process.keyed_store import KeyedStore
from panewise.operators.process.rows import ResultColumns, any_rows, passing_rows
from panewise.operators.process.values import isolated
from panewise.operators.time_order import TimeOrderOperator
from panewise.windows.aggregates import Row
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.process import KeyedProcess
from panewise.windows.state import Ttl
from panewise.windows.triggers import Clock

_STEP_ROWS = 8192  # rows turned into Python values at a time, and about the most results in a batch


class KeyedProcessOperator(Operator):
    """If `ordered`, rows wait here for the watermark. A step before this one could not keep timers between them."""

    def __init__(
        self,
        process: KeyedProcess,
        input: Schema,
        keys: Sequence[Field],
        context: OperatorContext,
        *,
        ttl: Ttl | None,
        ordered: bool,
        zone: str,
    ) -> None:
        self._process, self._input, self._ttl, self._metrics = process, input, ttl, context.metrics
        self._name, self._keys = type(process).__name__, [key.name for key in keys]
        self._store = KeyedStore(context.keyed_state([key.type for key in keys]), input.with_fields(keys), self._name)
        self._sorter = TimeOrderOperator(input, self._keys, context.metrics) if ordered else None
        self._context, self._columns = Context(input.zone), ResultColumns(zone)
        self._newest_ms = NEVER  # the highest time of any row, or watermark short of the end
        self._passed_ms = NEVER  # the watermark; but while that jumps, only as far as just before the current timer
        self._taken: dict[int, Held] = {}
        self._pending: list[tuple[Row, int, int]] = []  # results, each with its time and watermark

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        batches: Iterator[Batch] = iter([batch])
        self._newest_ms = max(self._newest_ms, batch.progress.newest, int(batch.times.max(initial=NEVER)))
        if self._sorter:
            late = batch.times <= np.maximum(batch.row_watermarks, self._context.watermark_ms)
            batches = self._sorter.process(self._metrics.without_late(batch, late))
        for own in batches:
            for part in in_steps(own, _STEP_ROWS):
                yield from self._step(part)
        yield self._results()

    def _step(self, batch: Batch) -> Iterator[Batch]:
        context, store = self._context, self._store
        context.now_ms = max(context.now_ms, batch.now)
        ending, reach_ms = batch.watermark >= FOREVER, max(batch.watermark, context.watermark_ms)
        ids = store.ids_of([batch.rows[name] for name in self._keys], len(batch)).tolist() if len(batch) else []
        self._taken = store.take_out(dict.fromkeys(ids))
        for agenda in context.agendas.values():
            agenda.until_ms = reach_ms if ending or agenda.clock == "event" else context.now_ms
            due = store.take_out(store.timers[agenda.clock].pop(agenda.until_ms)[0].tolist())
            self._taken |= due
            agenda.heap.clear()
            for held in due.values():
                agenda.book(held)
        yield from self._fire("processing", context.now_ms)
        if len(batch):
            yield from self._take_rows(batch, ids)
        yield from self._advance(batch.watermark)
        if ending:
            yield from self._fire("processing", FOREVER)
        store.put_back(self._taken.values())
        self._taken = {}
        if self._ttl:
            self._sweep(context.watermark_ms if self._ttl.time == "event" else context.now_ms)

    def _take_rows(self, batch: Batch, ids: list[int]) -> Iterator[Batch]:
        context, taken, on_row, ttl = self._context, self._taken, self._process.on_row, self._ttl
        timers, clock_timers = (agenda.heap for agenda in context.agendas.values())
        rows = passing_rows(batch.rows, self._input)
        self._metrics.accepted += len(batch)
        for index, (row, id, time_ms, mark_ms) in enumerate(
            zip(rows, ids, batch.times.tolist(), batch.row_watermarks.tolist(), strict=True)
        ):
            if mark_ms > context.watermark_ms:
                if timers and timers[0][0][0] <= mark_ms:
                    yield from self._advance(mark_ms)
                context.watermark_ms = self._passed_ms = mark_ms
            held = context.held = taken[id]
            context.time_ms = time_ms
            held.calls += 1
            if ttl:
                self._keep_alive(held, ttl, time_ms, refresh=True)
            try:
                if (made := on_row(row, context)) is not None:
                    self._keep(made, held, time_ms)
            except Exception as error:
                self._metrics.accepted -= 1
                self._metrics.function_failed(batch.originals(np.array([index]))[0], f"{self._name}.on_row", error)
            if clock_timers and clock_timers[0][0][0] <= context.now_ms:
                yield from self._fire("processing", context.now_ms)
            if len(self._pending) >= _STEP_ROWS:
                yield self._results()

    def _advance(self, watermark_ms: int) -> Iterator[Batch]:
        if watermark_ms > self._context.watermark_ms:
            if watermark_ms < FOREVER:
                self._newest_ms = max(self._newest_ms, watermark_ms)
            self._context.watermark_ms = watermark_ms
            yield from self._fire("event", watermark_ms)
            self._context.watermark_ms = watermark_ms
            self._passed_ms = watermark_ms if watermark_ms < FOREVER else self._passed_ms

    def _fire(self, clock: Clock, until_ms: int) -> Iterator[Batch]:
        context, agenda = self._context, self._context.agendas[clock]
        while due := agenda.pop(until_ms, self._taken):
            context.time_ms, context.held = time_ms, held = due
            reached_ms = self._newest_ms if clock == "event" else context.now_ms
            context.clock, context.firing, context.ended = clock, True, time_ms > reached_ms
            if clock == "processing":
                time_ms = self._passed_ms + 1 if self._passed_ms > NEVER else self._newest_ms
            else:
                self._passed_ms = max(self._passed_ms, time_ms - 1)
                if self._sorter:  # how far the real one has got depends on the cut into batches
                    context.watermark_ms = max(time_ms, self._passed_ms)
            held.calls += 1
            if self._ttl:
                self._keep_alive(held, self._ttl, time_ms, refresh=self._ttl.refresh_on_read)
            try:
                self._keep(self._process.on_timer(context), held, time_ms)
            except Exception as error:
                self._timer_failed(held, error)
            context.clock, context.firing, context.ended = "event", False, False
            if len(self._pending) >= _STEP_ROWS:
                yield self._results()

    def _timer_failed(self, held: Held, error: Exception) -> None:
        context, method = self._context, f"{self._name}.on_timer"
        position = f"key {context.key!r:.200}, timer at {context.time.isoformat()}"
        if not self._metrics.rejects_errors:
            raise RowFailure(f"{raised(method, error)} ({position})") from error
        content = dict(zip(self._keys, held.parts, strict=True)) | {"timer": context.time, "state": held.state}
        self._metrics.added += 1
        self._metrics.function_failed(Original(position, plain(content)), method, error)

    def _keep(self, made: object, held: Held, time_ms: int) -> None:
        for row in list(any_rows(made)):  # all of a call's results, or none
            self._pending.append((dict(zip(self._keys, held.parts, strict=True)) | row, time_ms, self._passed_ms))

    def _keep_alive(self, held: Held, ttl: Ttl, time_ms: int, *, refresh: bool) -> None:
        """Expiry is judged at each call, so it cannot matter when the expired are swept."""
        clock_ms = max(time_ms, self._passed_ms) if ttl.time == "event" else self._context.now_ms
        if not held.state or (held.expires_ms is not None and held.expires_ms <= clock_ms):
            held.state.clear()
            held.expires_ms = clock_ms + ttl.duration_ms
        elif refresh or held.expires_ms is None:  # it has none if an edit has added the time to live
            held.expires_ms = max(held.expires_ms or NEVER, clock_ms + ttl.duration_ms)

    def _sweep(self, until_ms: int) -> None:
        expired = self._store.take_out(self._store.expiries.pop(until_ms)[0].tolist()).values()
        for held in expired:
            held.state, held.expires_ms, held.weigh_at = {}, None, 0
        self._store.put_back(expired)

    def _results(self) -> Batch:
        context, pending = self._context, self._pending
        watermark_ms = FOREVER if context.watermark_ms >= FOREVER and not self._taken else self._passed_ms
        if not pending:
            rows = empty_rows(pa.schema(self._columns.types))
            return Batch(rows, NO_INTS, NO_INTS, watermark_ms, context.now_ms, self._input.zone)
        rows, unfit = self._columns.fitting([row for row, _, _ in pending])
        for index, error in unfit.items():
            self._metrics.added += 1
            self._metrics.function_failed(Original("a result", plain(pending[index][0])), self._name, error)
        times, watermarks = (np.delete(np.array([each[part] for each in pending]), list(unfit)) for part in (1, 2))
        self._pending = []
        return Batch(rows, times, watermarks, watermark_ms, context.now_ms, self._input.zone)

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        held = self._store.find(keys)
        if held is None or not held.state:
            return None
        if self._ttl and self._ttl.time == "processing" and (held.expires_ms or FOREVER) <= now:
            return None
        columns = {str(name): [isolated(value)] for name, value in held.state.items() if name not in self._keys}
        return Answer(columns, np.zeros(1, np.int64))

    def snapshot(self) -> Snapshot:
        context = self._context
        shared = {"watermark": context.watermark_ms, "newest": self._newest_ms, "now": context.now_ms}
        waiting = self._sorter.snapshot().tables if self._sorter else {}
        return Snapshot(
            shared | {"serial": context.serial, "columns": self._columns.state()},
            {"keys": self._store.table(), **waiting},
        )

    def restore(self, snapshot: Snapshot) -> None:
        context, shared = self._context, snapshot.shared
        context.watermark_ms, context.now_ms, context.serial = shared["watermark"], shared["now"], shared["serial"]
        self._newest_ms, self._passed_ms = shared["newest"], shared["watermark"]
        self._columns.restore(shared["columns"])
        self._store.restore(snapshot.tables["keys"])
        if self._sorter:
            self._sorter.restore(replace(snapshot, shared={}))

    @property
    def state_bytes(self) -> int:
        return self._store.nbytes + (self._sorter.state_bytes if self._sorter else 0)

    def open_rows(self) -> int:
        return self._sorter.open_rows() if self._sorter else 0

    def next_due(self) -> int | None:
        due_ms = earliest([self._store.timers["event"].earliest(), self._sorter.next_due() if self._sorter else None])
        return None if due_ms is None else max(due_ms, self._context.watermark_ms + 1)

    def next_wakeup(self) -> int | None:
        expiry_ms = self._store.expiries.earliest() if self._ttl and self._ttl.time == "processing" else None
        return earliest([self._store.timers["processing"].earliest(), expiry_ms])
