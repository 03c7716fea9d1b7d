"""What the compiled window operators share: keys, a tape, the accumulators that play it, and their upkeep."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns import zones
from panewise.columns.arrays import AnyArray, Ints, column_of, grown, values_of
from panewise.columns.changes import DELETE, OP, UPDATE_BEFORE
from panewise.columns.schema import Schema
from panewise.columns.single_rows import Values, batch_of_values, datetime_maker, is_plain
from panewise.columns.values import text_column
from panewise.columns.widening import cast
from panewise.errors import FunctionError
from panewise.kernels import peeking, tape
from panewise.operators.accumulators.accumulator_set import AccumulatorSet, Totals
from panewise.operators.accumulators.base import Recording
from panewise.operators.accumulators.objects import Failure
from panewise.operators.accumulators.rehearsal import Placing
from panewise.operators.accumulators.single_rows import SingleRowAggregates
from panewise.operators.accumulators.trial import Trial
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorMetrics, Snapshot
from panewise.operators.overflow import name_window, reject_result
from panewise.operators.process.rows import rows_from
from panewise.operators.process.values import values_from
from panewise.operators.window.unpublished import Unpublished
from panewise.state import key_names
from panewise.state.keys import Keys
from panewise.windows.grid import NEVER
from panewise.windows.kinds import Session
from panewise.windows.windowing import EARLY, END, FIRING, LATE, ON_TIME, REPLACES, START, TIME, WITHDRAWN, Windowing

Columns = list[tuple[pa.Field, pa.Array]]
_TOLERATED_GARBAGE = 16 << 20
_BUDGET_TO_LIMIT = 8
_UNPUBLISHED = "unpublished"
_SCATTERED = 1 << 10
_PART_ROWS = 1 << 17
_MOST_KNOWN_KEYS = 1 << 16


def record(dtype: np.dtype[Any], **values: int) -> Any:
    """A record of a kernel's counters: zero, apart from these."""
    made = np.zeros(1, dtype)[0]
    for name, value in values.items():
        made[name] = value
    return made


def scratch(array: Any, length: int) -> Any:
    """An array of (fields, length) or longer, whose contents are not kept."""
    return array if array.shape[-1] >= length else np.empty((*array.shape[:-1], 2 * length), array.dtype)


class TapedOperator(Operator):
    """Keys and bytes are never freed one by one. When most of what is held is garbage, the operator restores itself
    from its own snapshot: the cost is that of the live state, so it is paid for by the garbage.
    """

    cell_bytes = 0  # the kernel's own, for each slot

    def __init__(self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool) -> None:
        self._windowing, self._input, self._metrics, self._live = windowing, input, metrics, live
        self._key_fields = [input.find(key).arrow for key in windowing.keys]
        self._key_indices = [input.arrow.get_field_index(field.name) for field in self._key_fields]
        self._watermark = NEVER
        self._as_datetime = lru_cache(4096)(datetime_maker(windowing.bound_type(input.zone)))
        self._trial = Trial(windowing.measures, input, metrics)
        self._limit: int | None = None  # for the accumulators, if the state has no key to be split by
        self._needed: int | None = 0  # bytes; None if they must be counted again
        self._clear()

    def _clear(self) -> None:
        vars(self).pop("_plain", None)
        self._keys = Keys(self._key_fields)
        self._known_keys: dict[tuple[Any, ...], int] = {}  # the numbers of some keys of single rows
        self._unpublished = Unpublished()
        self._accumulator_set = AccumulatorSet(self._trial.measures, self._input, self._limit)
        no_lines = np.zeros((0, 3), np.int32)
        self._tape = tape.Tape(
            no_lines,
            no_lines,
            np.zeros(0, np.int32),
            record(tape.HEAD, slots=1, with_bags=self._accumulator_set.with_bags),
        )
        self._counters = self._tape.at.base.view(np.int64)  # far quicker to read than a record
        self._no_results: pa.RecordBatch | None = None

    @abstractmethod
    def _process(self, batch: Batch) -> Iterator[Batch]:
        """Like `process`, without the upkeep."""

    @abstractmethod
    def _tables(self) -> dict[str, pa.Table]: ...

    @abstractmethod
    def _load(self, tables: dict[str, pa.Table]) -> None: ...

    def _placing(self, batch: Batch) -> Placing | None:
        """Asked only for aggregates that depend on order, so no two windows share an accumulator."""
        return None

    def _open_sessions(self) -> tuple[Ints, Ints]:
        """Their keys and starts."""
        return NO_INTS, NO_INTS

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        with self._trial.taking(batch, self._placing) as taken:
            yield from self._process(taken)
        self._needed, held = self._bytes()
        if held > 4 * self._needed + _TOLERATED_GARBAGE:
            snapshot = self.snapshot()
            self._clear()
            self.restore(snapshot)

    def keep_within(self, budget: int) -> None:
        super().keep_within(budget)
        if self._accumulator_set.with_bags and not self._key_fields:
            self._limit = budget // _BUDGET_TO_LIMIT
            self._clear()

    def snapshot(self) -> Snapshot:
        try:
            tables = self._tables()
        except Failure as failure:
            raise FunctionError(f"{failure.function} failed: {failure.__cause__!r}") from failure.__cause__
        if self._unpublished.nbytes:
            keys, fields = self._unpublished.saved(*self._open_sessions())
            tables[_UNPUBLISHED] = self._table(keys, None, **fields)
        made = self._accumulator_set.made.state() if self._accumulator_set.made.types else None
        return Snapshot(
            {"watermark": self._watermark, "arrivals": self._accumulator_set.arrivals, "made": made}, tables
        )

    def restore(self, snapshot: Snapshot) -> None:
        self._watermark, self._accumulator_set.arrivals = snapshot.shared["watermark"], snapshot.shared["arrivals"]
        if snapshot.shared["made"]:
            self._accumulator_set.made.restore(snapshot.shared["made"])
        self._load(snapshot.tables)
        if _UNPUBLISHED in snapshot.tables:
            for _, keys, fields in self._parts(snapshot.tables[_UNPUBLISHED], *Unpublished.FIELDS):
                self._unpublished.load(keys, fields)
        self._needed = self._bytes()[0]

    @property
    def state_bytes(self) -> int:
        if self._needed is None:
            self._needed = self._bytes()[0]
        return self._needed

    @property
    def _live_slots(self) -> int:
        return int(self._tape.at["slots"] - self._tape.at["free"]) - 1

    def _bytes(self) -> tuple[int, int]:
        """Roughly how much memory the state needs, and how much is held."""
        live, slot_bytes, keys = self._live_slots, self._accumulator_set.slot_bytes + self.cell_bytes, len(self._keys)
        needed, held = self._accumulator_set.extra_bytes(live)
        key_bytes = self._keys.nbytes + 32 * keys
        needed += live * slot_bytes + key_bytes * min(live, keys) // keys
        return needed, held + int(self._tape.at["slots"]) * slot_bytes + key_bytes + self._unpublished.nbytes

    def _numbers(self, rows: pa.RecordBatch) -> Ints:
        return self._keys.numbers([rows.column(index) for index in self._key_indices], len(rows))

    def _takes_single_rows(self) -> bool:
        keys_are_plain = all(is_plain(field.type) and field.type != pa.float64() for field in self._key_fields)
        return keys_are_plain and self._plain is not None

    def _number_of(self, values: Values) -> int:
        key = tuple([values[index] for index in self._key_indices])
        number = self._known_keys.get(key)
        if number is None:
            if len(self._known_keys) >= _MOST_KNOWN_KEYS:
                self._known_keys.clear()
            columns = batch_of_values([list(key)], pa.schema(self._key_fields)).columns
            number = self._known_keys[key] = self._keys.numbers(columns, 1).item()
        return number

    def _reserve(self, slots: int, lines: int) -> int:
        """Make room on the tape for so many more slots and lines. Returns how many slots there may then be."""
        merges, steps, free, at = self._tape
        most = int(at["slots"]) + slots
        if len(merges) < lines or len(free) < most:
            merges = grown(merges, lines, 0)
            steps = grown(steps, len(merges) * self._accumulator_set.with_bags, 0)
            self._tape = tape.Tape(merges, steps, grown(free, most, at["free"]), at)
        return most

    def _rewind(self) -> Recording:
        lines, steps, results, slots, free, _ = self._counters.tolist()
        if _SCATTERED < free < lines:  # cells that are made in turn then lie in turn, and are read ahead
            self._tape.free[:free].sort()
        self._counters[:3] = 0
        return Recording(self._tape.merges[:lines], self._tape.steps[:steps], slots, len(self._keys), results)

    def _play(self, lifted: list[Any], blame: Callable[[Failure], str] = lambda failure: "") -> Columns | None:
        """Have the accumulators play the tape, and rewind it. Returns the aggregates of its results.

        With no results, they are None once `_no_results` can stand in, which keeps a step that fires nothing cheap.
        """
        recording = self._rewind()
        try:
            totals = self._accumulator_set.play(recording, lifted)
            return self._finish(totals) if recording.results or self._no_results is None else None
        except Failure as failure:
            cause = failure.__cause__
            raise FunctionError(
                f"{failure.function} raised {type(cause).__name__}: {cause} ({blame(failure)})"
            ) from cause

    def _peek(
        self, items: Ints, after: int, most: int, rows: pa.RecordBatch | None = None
    ) -> tuple[Ints, dict[str, list[Any]]]:
        """The numbers and aggregates of `most` windows at most, from items as `peeking.record_windows` takes them."""
        spare, spare_key = int(self._tape.at["slots"]), len(self._keys)
        merges, steps = np.empty((2, 4 * len(items) + most, 3), np.int32)
        out = np.empty(2 + most, np.int64)
        count = peeking.record_windows(items, after, spare, spare_key, merges, steps, out)
        recording = Recording(merges[: out[0]], steps[: out[1]], spare + 2 * len(items) + 1, spare_key + 1, count)
        try:
            return out[2 : 2 + count], self._values(self._accumulator_set.peek(recording, rows), count)
        except Failure as failure:
            raise FunctionError(f"{failure.function} failed: {failure.__cause__!r}") from failure.__cause__

    def _values(self, totals: Totals, count: int) -> dict[str, list[Any]]:
        """Arrow's columns would cost more than all the rest, so the commonest aggregates do without."""
        if self._plain is not None and not self._accumulator_set.is_partial:
            with suppress(OverflowError):
                rows = self._plain.finish(totals, count)
                return {name: [row[at] for row in rows] for at, (name, _) in enumerate(self._windowing.measures)}
        return self._accumulator_set.values(totals)

    @cached_property
    def _plain(self) -> SingleRowAggregates | None:
        return SingleRowAggregates.of(self._accumulator_set, self._windowing.measures, self._input)

    def _bounds(self, starts: Ints, ends: Ints) -> dict[str, list[Any]]:
        return {START: list(map(self._as_datetime, starts.tolist())), END: list(map(self._as_datetime, ends.tolist()))}

    def _finish(self, totals: Totals) -> Columns:
        return self._accumulator_set.finish(totals)

    def _shown_key(self, key: int) -> Any:
        values = [column[0].as_py() for column in self._keys.columns(np.array([key]))]
        return values[0] if len(values) == 1 else tuple(values) or None

    def _describe(self, key: int, start_ms: int | None = None, end_ms: int | None = None) -> str:
        if start_ms is None or end_ms is None:
            return name_window(self._shown_key(key))
        kind = self._windowing.bound_type(self._input.zone)
        return name_window(self._shown_key(key), *values_from(column_of(np.array([start_ms, end_ms]), kind)))

    def _key_columns(self, numbers: Ints) -> Columns:
        fields = [field.with_name(name) for field, name in zip(self._key_fields, self._windowing.keys, strict=True)]
        return list(zip(fields, self._keys.columns(numbers), strict=True))

    def _window_columns(
        self, numbers: Ints, bounds: Sequence[Ints], times: Ints, measures: Columns, firings: Any
    ) -> Columns:
        """`firings` has 0 for a result that is on time, 1 for a late one, 2 if withdrawn, and 3 if early."""
        kind, zone = self._windowing.bound_type(self._input.zone), self._input.zone
        named = [(name, column_of(bound, kind)) for name, bound in zip((START, END), bounds, strict=False)]
        if self._windowing.sql:
            named.append((TIME, column_of(times, pa.timestamp("ms", zone))))
        columns = [
            *((pa.field(name, column.type), column) for name, column in named),
            *self._key_columns(numbers),
            *measures,
        ]
        if self._windowing.revisable:
            labels = text_column([ON_TIME, LATE, WITHDRAWN, EARLY]).cast(pa.string())
            labels = labels.take(column_of(firings.astype(np.int8)))
            columns.append((pa.field(FIRING, labels.type), labels))
        return columns

    def _session_bounds(self, instants: Ints) -> Ints:
        """As results show them, which in SQL is on the wall clock."""
        kind = self._windowing.kind
        zone = self._input.zone and isinstance(kind, Session) and kind.sql_zone
        return zones.wall_times(zone, instants) if zone else instants

    def _replaces(self, replaced: Ints, sessions: Sequence[Ints], changes: Ints) -> tuple[pa.Field, pa.Array]:
        """What each result of sessions supersedes, from sorted rows of (result, start, end).

        `sessions` are the results' keys, starts and ends, and `changes` what they would be in a changelog.
        """
        replaced = self._unpublished.mended(replaced, sessions, changes, self._accumulator_set.overflows)
        results, *bounds = replaced.T.copy()  # the kernel writes there again
        kind = self._windowing.bound_type(self._input.zone)
        items = pa.StructArray.from_arrays([column_of(self._session_bounds(own), kind) for own in bounds], [START, END])
        offsets = np.bincount(results + 1, minlength=len(changes) + 1).cumsum(dtype=np.int32)
        column = pa.ListArray.from_arrays(column_of(offsets), items)
        return pa.field(REPLACES, column.type), column

    def _results(
        self, columns: Columns, keys: Ints, times: Ints, row_watermarks: Ints, watermark: int, now: int
    ) -> Batch:
        """The results that were just played, less those that overflowed."""
        rows = pa.RecordBatch.from_arrays(
            [column for _, column in columns], schema=pa.schema(field for field, _ in columns)
        )
        if self._no_results is None or not self._no_results.schema.equals(rows.schema):
            self._no_results = rows.slice(0, 0).take(column_of(NO_INTS))  # a bare slice would hold on to the rows
        if overflows := self._accumulator_set.overflows:
            unfit = np.array(sorted(overflows))
            for index, row in zip(unfit.tolist(), rows_from(rows.take(column_of(unfit))), strict=True):
                if self._windowing.revisable and row.pop(OP, None) in (UPDATE_BEFORE, DELETE):
                    continue  # it was set aside when it first fired
                bounds = (row[START], row[END]) if self._windowing.bounded else ()
                window = name_window(self._shown_key(keys[index]), *bounds)
                reject_result(self._metrics, window, row, overflows[index], live=self._live)
            kept = np.delete(np.arange(len(times)), unfit)
            rows, times, row_watermarks = rows.take(column_of(kept)), times[kept], row_watermarks[kept]
        return Batch(rows, times, row_watermarks, watermark, now, self._input.zone)

    def _account(self, batch: Batch, skipped: Ints, row_watermarks: Ints, lateness_ms: int) -> None:
        """Count a batch's rows, of which no window took the skipped ones."""
        self._metrics.accepted += len(batch) - len(skipped)
        if len(skipped):
            late = skipped[batch.times[skipped] + lateness_ms <= row_watermarks[skipped]]
            self._metrics.no_window += len(skipped) - len(late)
            self._metrics.reject(batch, late, "late")

    def _nothing(self, watermark: int, now: int) -> Batch:
        assert self._no_results is not None
        return Batch(self._no_results, NO_INTS, NO_INTS, watermark, now, self._input.zone)

    def _table(self, numbers: AnyArray, slots: Ints | None, **integers: Ints) -> pa.Table:
        """Part of a snapshot: keys, some integers, and the accumulators in these slots."""
        keys = dict(zip(key_names(len(self._key_fields)), self._keys.columns(numbers.astype(np.int64)), strict=True))
        own = {name: column_of(values.astype(np.int64)) for name, values in integers.items()}
        columns = keys | own | ({} if slots is None else self._accumulator_set.save(slots))
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def _parts(self, table: pa.Table, *integers: str) -> Iterator[tuple[pa.RecordBatch, Ints, list[Ints]]]:
        """What `_table` made, a part at a time: the rows, their keys' numbers, and the named integers."""
        for part in table.to_batches(_PART_ROWS):
            keys = [cast(part[index], field.type) for index, field in enumerate(self._key_fields)]
            yield part, self._keys.numbers(keys, len(part)), [values_of(part[name], np.int64) for name in integers]
