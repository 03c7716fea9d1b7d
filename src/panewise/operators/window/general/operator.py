"""The loop over rows and timers.

Every window of a key has contents of its own, so a row costs as much as it has windows. That is the price of triggers,
evictors and functions that can tell windows apart.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.schema import Schema
from panewise.errors import FunctionError, InputError, RowFailure, UsageError
from panewise.operators.contract import Answer as Asked
from panewise.operators.contract import Batch, Operator, OperatorMetrics, Snapshot
from panewise.operators.overflow import FunctionCause, Overflow
from panewise.operators.process.apply import in_steps, step_rows
from panewise.operators.process.rows import any_rows, row_copier, rows_from
from panewise.operators.window.general.assigners import Assigner, GlobalAssigner, GridAssigner, SessionAssigner
from panewise.operators.window.general.contents import Buffered, contents_for
from panewise.operators.window.general.keys import Keys
from panewise.operators.window.general.results import Results
from panewise.operators.window.general.scope import Scope, Stored
from panewise.operators.window.general.snapshots import Saver
from panewise.operators.window.general.window import ENDLESS, FiringWindow, OpenWindow
from panewise.windows import triggers
from panewise.windows.aggregates import Row
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Aligned, Count, Session
from panewise.windows.limits import too_many_open
from panewise.windows.state import shown_name
from panewise.windows.triggers import FIRE, FIRE_AND_PURGE, PURGE, Answer, Trigger
from panewise.windows.windowing import EARLY, LATE, ON_TIME, Windowing

_STEP_ROWS = 8192  # about the most results in a batch
_STEP_WINDOWS = 1 << 16  # how many windows the rows of one step may open
_MANY_ROWS = 128
_FIRING = (FIRE, FIRE_AND_PURGE)
_WINDOW_BYTES, _VALUE_BYTES = 800, 100


class _Never(Trigger):
    reads_rows = False

    def on_row(self, row: Any, time_ms: int, window: Any) -> Answer:
        return None


class GeneralWindows(Operator):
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
        self._withdraws = withdraws
        self._windowing, self._schema, self._metrics = windowing, input.arrow, metrics
        trigger, evictor = windowing.in_force
        self._trigger = trigger or _Never()
        self._keys = Keys(windowing.keys, input)
        self._contents = contents_for(windowing, evictor, input)
        self._scope = Scope(windowing.bound_type(input.zone).tz, windowing.ttl, self._aggregate_of)
        self._assigner = self._assigner_for(input)
        self._results = Results(windowing, input, self._keys, metrics, live=live, retracts=retracts)
        self._saver = Saver(self._assigner, self._contents, self._keys, input.arrow)
        self._copy_row = row_copier(input)
        self._by_count = isinstance(windowing.kind, Count) and not windowing.trigger
        self._arrivals = self._open_rows = 0
        self._overlap = math.ceil(windowing.kind.overlap) if isinstance(windowing.kind, Aligned) else 1
        # Dicts that are kept would leave the cache in a larger step.
        keeps_dicts = isinstance(self._contents, Buffered) and self._contents.reads_rows
        most_rows = _STEP_ROWS if keeps_dicts else step_rows(input)
        self._step_rows = min(most_rows, max(_STEP_WINDOWS // self._overlap, 1))
        self._gathers = type(self._trigger) is triggers.EventTime and evictor is None

    def _aggregate_of(self, window: OpenWindow) -> Row | None:
        try:
            return self._contents.aggregate(window)
        except Overflow as overflow:  # only a column is too narrow for it, not a trigger
            return dict(overflow.exact)

    def _assigner_for(self, input: Schema) -> Assigner:
        kind, lateness_ms = self._windowing.kind, self._windowing.lateness_ms
        if isinstance(kind, Aligned):
            return GridAssigner(self._scope, kind.grid(zoneless=input.zone is None), lateness_ms)
        if not isinstance(kind, Session):
            return GlobalAssigner(self._scope, self._close)
        if not self._trigger.can_merge:
            raise UsageError(f"Sessions merge, but the trigger {self._trigger} cannot. Give it an on_merge method.")
        return SessionAssigner(self._scope, kind, lateness_ms, self._merge)

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        scope = self._scope
        scope.now_ms = max(scope.now_ms, batch.now)
        if scope.clock_timers.heap:
            yield from self._run_clock(int(batch.row_watermarks[0]) if len(batch) else batch.watermark)
        for part in in_steps(batch, self._step_rows) if len(batch) else ():
            yield from self._take_together(part) if self._gathers and len(part) >= _MANY_ROWS else self._take_rows(part)
            if self._overlap > 1:
                self._check_budget()
        yield from self._advance(batch.watermark)
        self._sweep()
        yield self._results.take(scope.watermark_ms, batch.now)

    def _check_budget(self) -> None:
        # Windows share their rows, so each has only a pointer to them.
        if self._assigner.size * _WINDOW_BYTES + self._contents.kept_rows * 8 > self._budget:
            raise too_many_open(self._assigner.size, self._windowing.kind, self._budget)

    def _take_together(self, batch: Batch) -> Iterator[Batch]:
        """Give each window its rows at once. As all are on time, no firing in between could tell the difference."""
        scope, contents = self._scope, self._contents
        if not isinstance(self._assigner, GridAssigner) or not (gathered := self._assigner.gather(batch, self._keys)):
            yield from self._take_rows(batch)
            return
        arrivals = range(self._arrivals, self._arrivals + len(batch))
        indices, windows = gathered
        failed = contents.distribute(
            contents.items_at(batch, arrivals, indices), windows, go_on=self._metrics.rejects_errors
        )
        failures = {int(indices[place]): error for place, error in failed.items()}
        self._arrivals, scope.newest_ms = arrivals.stop, max(scope.newest_ms, int(batch.times.max()))
        self._open_rows += len(batch)
        self._metrics.accepted += len(batch)
        for index, failure in sorted(failures.items()):
            (key,), time_ms = self._keys.at(batch.rows, np.array([index])), int(batch.times[index])
            self._reject_row(batch, index, failure, self._assigner.first_window(key, time_ms))
        watermarks = batch.row_watermarks
        while (due_ms := scope.timers.first_ms()) is not None and max(due_ms, scope.watermark_ms + 1) <= watermarks[-1]:
            yield from self._advance(int(watermarks[watermarks.searchsorted(max(due_ms, scope.watermark_ms + 1))]))
        yield from self._advance(int(watermarks[-1]))

    def _reject_row(self, batch: Batch, index: int, error: FunctionError, first: OpenWindow) -> None:
        """A user's function has raised on a row that was counted in `first`."""
        if not self._metrics.rejects_errors:
            raise RowFailure(f"{error}. The row is {batch.originals(np.array([index]))[0]}") from error.__cause__
        self._metrics.reject(batch, np.array([index]), "error", str(error))
        self._metrics.accepted -= 1
        self._open_rows -= 1
        first.open_rows -= 1

    def _take_rows(self, batch: Batch) -> Iterator[Batch]:
        scope, contents, trigger = self._scope, self._contents, self._trigger
        batch, placings = self._assigner.prepare(batch, self._metrics)
        arrivals = range(self._arrivals, self._arrivals + len(batch))
        self._arrivals = arrivals.stop
        rows = rows_from(batch.rows) if contents.reads_rows or trigger.reads_rows else []
        keys = self._keys.read([batch.rows.column(field.name) for field in self._keys.fields], len(batch))
        items = contents.items(batch, arrivals, rows)
        place, add, on_row = self._assigner.place, contents.add, trigger.on_row
        copy_row = self._copy_row if trigger.reads_rows else None
        timers, clock_timers, pending = scope.timers.heap, scope.clock_timers.heap, self._results.pending
        only_at_end = type(trigger) is triggers.EventTime
        late, holes, failed = [], 0, -1
        for arrival, key, time_ms, mark_ms, placing, item, row in zip(
            arrivals,
            keys,
            batch.times.tolist(),
            batch.row_watermarks.tolist(),
            placings,
            items,
            rows or repeat({}),
            strict=False,
        ):
            if mark_ms > scope.watermark_ms:
                if timers and timers[0][0] <= mark_ms:
                    yield from self._advance(mark_ms)
                scope.watermark_ms = scope.passed_ms = mark_ms
            scope.time_ms = time_ms
            if time_ms > scope.newest_ms:
                scope.newest_ms = time_ms
            windows = place(key, time_ms, placing)
            if not windows:
                if time_ms + self._windowing.lateness_ms <= scope.watermark_ms:
                    late.append(arrival - arrivals.start)
                else:
                    holes += 1
                continue
            windows[-1].open_rows += 1  # the window that ends first
            self._open_rows += 1
            for window in windows:
                try:
                    window.held = add(window.held, item, window)
                except FunctionError as error:
                    if failed != arrival:
                        failed = arrival
                        self._reject_row(batch, arrival - arrivals.start, error, windows[-1])
                    self._act(window, None, EARLY)
                    continue
                if only_at_end and window.timers:
                    continue  # it would only set the same timer again
                try:
                    answer = on_row(copy_row(row) if copy_row else {}, time_ms, window)
                except Exception as error:
                    raise self._trigger_failure(window, error) from error
                if answer:
                    self._act(window, answer, LATE if window.last_ms <= scope.watermark_ms else EARLY)
            if clock_timers and clock_timers[0][0] <= scope.now_ms:
                yield from self._run_clock(scope.watermark_ms)
            if len(pending) >= _STEP_ROWS:
                yield self._results.take(scope.passed_ms, scope.now_ms)
        self._metrics.accepted += len(batch) - len(late) - holes
        self._metrics.no_window += holes
        self._metrics.reject(batch, np.array(late, np.int64), "late")

    def _advance(self, watermark_ms: int) -> Iterator[Batch]:
        """Raise the watermark, and run the event-time timers that it reaches."""
        scope, before_ms = self._scope, self._scope.watermark_ms
        if watermark_ms <= before_ms:
            return
        scope.watermark_ms = watermark_ms
        while due := scope.timers.pop(watermark_ms):
            time_ms, window = due
            is_set, final = window.timers[:1] == [time_ms], time_ms == window.cleanup_ms
            if is_set:
                del window.timers[0]
            if is_set or final:
                # The end of input is no time at which a result could lie or state could expire.
                scope.time_ms = time_ms if time_ms < FOREVER else max(scope.newest_ms, scope.passed_ms + 1)
                scope.passed_ms = max(scope.passed_ms, scope.time_ms - 1)
                self._on_timer(self._trigger.on_event_time, time_ms, window, _firing(window, before_ms, time_ms), final)
            else:
                window.book_timers()
            if len(self._results.pending) >= _STEP_ROWS:
                yield self._results.take(scope.passed_ms, scope.now_ms)
        scope.passed_ms = watermark_ms

    def _run_clock(self, coming_ms: int) -> Iterator[Batch]:
        """Run the processing-time timers that are due. `coming_ms` is the watermark that is about to hold."""
        scope = self._scope
        while (time_ms := scope.clock_timers.first_ms()) is not None and time_ms <= scope.now_ms:
            # Where the watermark follows the wall clock, the two kinds of timer lie on one axis and take turns.
            in_step = coming_ms == scope.now_ms - 1
            if in_step:
                yield from self._advance(time_ms - 1)
            if not (due := scope.clock_timers.pop(time_ms)):
                continue
            time_ms, window = due
            if window.clock_timers[:1] == [time_ms]:
                del window.clock_timers[0]
                scope.time_ms = max(scope.newest_ms, scope.watermark_ms + 1)
                firing = _firing(window, scope.watermark_ms, time_ms if in_step else scope.watermark_ms)
                self._on_timer(self._trigger.on_processing_time, time_ms, window, firing, False)
            else:
                window.book_timers()
            if len(self._results.pending) >= _STEP_ROWS:
                yield self._results.take(scope.passed_ms, scope.now_ms)

    def _on_timer(
        self, call: Callable[[int, OpenWindow], Answer], time_ms: int, window: OpenWindow, firing: str, final: bool
    ) -> None:
        if window.expires_ms is not None and self._scope.has_expired(window):
            self._close(window)
            return
        try:
            answer = call(time_ms, window)
        except Exception as error:
            raise self._trigger_failure(window, error) from error
        if final:
            if answer in _FIRING and window.held is not None:
                self._fire(window, firing, True)
            self._close(window)
        else:
            window.book_timers()
            self._act(window, answer, firing)

    def _act(self, window: OpenWindow, answer: Answer, firing: str) -> None:
        if answer and answer not in _FIRING and answer != PURGE:
            error = TypeError(f"it must return FIRE, PURGE, FIRE_AND_PURGE or CONTINUE, not {answer!r:.80}")
            raise self._trigger_failure(window, error)
        purge = answer in (PURGE, FIRE_AND_PURGE)
        if answer in _FIRING and window.held is not None:
            self._fire(window, ON_TIME if self._by_count else firing, purge)
        if purge:
            self._empty(window)
        # Nothing ever cleans a global window up, so one that a new window would equal goes now.
        if window.cleanup_ms == ENDLESS and window.is_blank:
            self._close(window)

    def _fire(self, window: OpenWindow, firing: str, final: bool) -> None:
        function, rows = self._windowing.process, None
        try:
            made = rows = self._contents.fire(window, firing, final)
            if function and rows is not None:
                try:
                    made = list(any_rows(function(FiringWindow(window, firing), rows)))
                except Exception as error:
                    raise window.failure(f"The process function {shown_name(function)}", error) from error
        except Overflow as overflow:
            self._results.reject(window.key, window.start_ms, window.end_ms, overflow.exact, str(overflow))
            made = None
        except FunctionError as error:
            self._reject_window(window, error, {} if rows is None else {"rows": rows})
            made = None
        self._results.add(window, made or [], firing)
        self._contents.fired(window, firing)
        self._open_rows -= window.open_rows
        window.open_rows = 0
        if window.expires_ms is not None:
            self._scope.was_read(window)

    def _reject_window(self, window: OpenWindow, error: FunctionError, content: Row) -> None:
        if not self._metrics.rejects_errors:
            raise RowFailure(*error.args) from error.__cause__
        self._results.reject(window.key, window.start_ms, window.end_ms, content, FunctionCause(error))

    def _empty(self, window: OpenWindow) -> None:
        self._contents.clear(window)
        self._open_rows -= window.open_rows
        window.open_rows, window.emitted, window.given = 0, (), ()  # later results hold other rows, and so replace none

    def _close(self, window: OpenWindow) -> None:
        self._empty(window)
        window.cancel_timers()
        self._assigner.remove(window)

    def _merge(self, sessions: list[OpenWindow]) -> None:
        window, states = sessions[0], [session.state for session in sessions]
        if len(sessions) > 1:
            parts = [session.held for session in sessions if session.held is not None]
            try:
                window.held = self._contents.merge(parts, window) if parts else None
            except FunctionError as error:
                self._reject_window(window, error, {"parts": parts})
                window.held = None
            for session in sessions[1:]:
                session.cancel_timers()
                window.open_rows += session.open_rows
                window.emitted += session.emitted
                window.given += session.given
                window.function_state = (session.function_state or {}) | (window.function_state or {})
        if self._withdraws:
            self._results.retract(window)
        window.state, window.timers, window.clock_timers = {}, [], []
        try:
            self._trigger.on_merge(states, window)
        except Exception as error:
            raise self._trigger_failure(window, error) from error

    def _trigger_failure(self, window: OpenWindow, error: Exception) -> Exception:
        if isinstance(error, FunctionError | InputError):  # from `window.aggregate`, and complete already
            return type(error)(*error.args)
        return window.failure(f"The trigger {self._trigger}", error)

    def _sweep(self) -> None:
        """Free what has expired, and the room that it took."""
        scope, ended = self._scope, self._scope.watermark_ms >= FOREVER
        if scope.ttl:
            event_ms = scope.newest_ms if ended else scope.watermark_ms
            until_ms = event_ms if scope.ttl.time == "event" else scope.now_ms
            while due := scope.expiries.pop(until_ms):
                holder = due[1]
                if holder.expires_ms is not None and holder.expires_ms > until_ms:
                    scope.expiries.book(holder, holder.expires_ms)
                elif isinstance(holder, Stored):
                    scope.forget(holder)
                else:
                    self._close(holder)
        if ended:
            for stored in [stored for values in scope.key_states.values() for stored in values.values()]:
                scope.forget(stored)
        scope.tidy()
        self._assigner.tidy()

    def standing(self, now: int) -> Iterator[Batch]:
        for window in self._assigner:
            self._results.repeat(window)
            if len(self._results.pending) >= _STEP_ROWS:
                yield self._results.take(NEVER, now)
        yield self._results.take(NEVER, now)

    def snapshot(self) -> Snapshot:
        return self._saver.save({"arrivals": self._arrivals, "columns": self._results.columns.state()})

    def restore(self, snapshot: Snapshot) -> None:
        self._saver.load(snapshot)
        self._results.columns.restore(snapshot.shared["columns"])
        self._arrivals = snapshot.shared["arrivals"]
        self._open_rows = sum(window.open_rows for window in self._assigner)

    @property
    def state_bytes(self) -> int:
        values = self._contents.kept_rows * (len(self._schema) + 1) + 3 * self._scope.stored_values
        return self._assigner.size * _WINDOW_BYTES + values * _VALUE_BYTES

    @property
    def row_bytes(self) -> int:
        return self._overlap * _WINDOW_BYTES if self._overlap > 1 else 0

    def ask(self, keys: Sequence[pa.Array], now: int) -> Asked | None:
        own = self._assigner.windows_of(self._keys.read(keys, 1)[0])
        if self._scope.ttl and self._scope.ttl.time == "processing":
            own = [window for window in own if window.expires_ms is None or window.expires_ms > now]
        windows = sorted((window for window in own if window.held is not None), key=attrgetter("start_ms", "end_ms"))
        seen = map(self._contents.as_if_fired, windows)
        rows = [self._aggregate_of(window) or {"rows": self._contents.count(window)} for window in seen]
        starts = self._results.starts_of(windows) if isinstance(self._windowing.kind, Session) else None
        return Asked(self._results.peek(windows, rows), [window.last_ms for window in windows], starts)

    def open_rows(self) -> int:
        return self._open_rows

    def next_due(self) -> int | None:
        due_ms = self._scope.timers.first_ms()
        return due_ms if due_ms is None or due_ms < FOREVER else None

    def next_wakeup(self) -> int | None:
        scope = self._scope
        expiry_ms = scope.expiries.first_ms() if scope.ttl and scope.ttl.time == "processing" else None
        times_ms = (scope.clock_timers.first_ms(), expiry_ms)
        return min((time_ms for time_ms in times_ms if time_ms is not None and time_ms < FOREVER), default=None)


def _firing(window: OpenWindow, before_ms: int, at_ms: int) -> str:
    """How a firing at `at_ms` stands to the window's end, when the watermark was `before_ms` until then."""
    if before_ms >= window.last_ms or at_ms > window.last_ms:
        return LATE
    return ON_TIME if at_ms == window.last_ms else EARLY
