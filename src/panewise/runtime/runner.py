"""One step of a plan at run time: its operator, bound once its inputs show their schemas and again when they widen."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from panewise.columns.arrays import empty_rows
from panewise.columns.changes import undone
from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.columns.schema import Schema
from panewise.columns.widening import conform, turns_to_text, widened
from panewise.immutable import immutable
from panewise.operators.contract import NO_INTS, Answer, Batch, Operator, OperatorMetrics, RowTaker, Snapshot
from panewise.operators.stored import with_keys
from panewise.plan.node import Node, is_live
from panewise.planner.binder import BoundStep, bind
from panewise.runtime.cutoff import Cutoff
from panewise.runtime.idle_inputs import idle_inputs_of
from panewise.runtime.journal import Entries, Journal
from panewise.runtime.mini_batch import MiniBatch
from panewise.runtime.namesakes import right_columns_of
from panewise.windows.grid import FOREVER, NEVER

Builder = Callable[[BoundStep, OperatorMetrics], Operator]
COUNTS = ("added", "filtered", "accepted", "no_window", "rejected")
NO_COLUMNS = empty_rows(pa.schema([]))


@immutable
class RunnerState:
    """A snapshot and the batches that came after it. With no snapshot, `journal` continues the state saved before."""

    inputs: list[Schema | None]
    watermarks: list[int]  # of each input, and then of the output
    counts: dict[str, int]
    snapshot: Snapshot | None
    journal: Entries
    cutoff: Cutoff | None = None
    after_journal: Callable[[Snapshot], Snapshot] | None = None  # a change to make to the state once it is whole


class Restated(Batch):
    """Changes that are only for outputs. Later steps that have state widen their own."""


class OperatorRunner:
    def __init__(
        self, node: Node, id: str, metrics: OperatorMetrics, build: Builder, after: RequiredColumns = EVERYTHING
    ) -> None:
        self.node, self.id, self.metrics, self._build = node, id, metrics, build
        self.step: BoundStep | None = None
        self.operator: Operator | None = None
        self.schema = Schema()  # of the batch that it gave last
        self.watermark = NEVER  # of its output
        self.restates = False  # whether an output needs its rows anew when a column turns to text
        self._live = is_live(node)
        self._watermarks = [NEVER] * len(node.inputs)
        self._inputs: list[Schema | None] = [None] * len(node.inputs)  # the widest so far
        self._latest = list(self._inputs)
        self._cutoff: Cutoff | None = None
        self._idle_inputs = idle_inputs_of(node)
        self._right_columns = right_columns_of(node, after, metrics)
        self._has_rows = False  # an empty input lacks every column, and that is no mistake
        self._unjournaled = False  # whether rows reach the operator that the journal does not see
        self._waiting: Entries = []  # rows that came before every input had shown its schema
        self._journal, self._mini_batch = Journal(), MiniBatch()

    def process(self, batch: Batch, schema: Schema, side: int = 0) -> Iterator[Batch]:
        """Take a batch of one input. While a result is being yielded, `self.schema` is its schema."""
        if self._idle_inputs:
            batch = replace(batch, watermark=self._idle_inputs.watermark(batch, side, self._watermarks))
        if self._right_columns and side and (left := self._inputs[0]) is not None:
            batch, schema = self._right_columns.read(batch, schema, left)
        if schema is not self._latest[side] and self._tells_schema(batch, side):
            yield from self._follow(schema, side, batch)
        if self.step is None or self.operator is None:
            if len(batch):
                self._waiting.append((side, batch))
            yield replace(batch, rows=NO_COLUMNS, times=NO_INTS, row_watermarks=NO_INTS, ids=None, watermark=NEVER)
        else:
            self._has_rows |= len(batch) > 0
            if batch.watermark >= FOREVER and self.step.missing and self._has_rows and not self._live:
                self._check_missing(side)
            batch = self._conformed(batch, side)
            if self._mini_batch.offer(batch, max(self._watermarks[side], batch.watermark), self.operator):
                self.watermark = max(self.watermark, batch.watermark)
                yield Batch(NO_COLUMNS, NO_INTS, NO_INTS, self.watermark, batch.now, batch.zone)
            else:
                self.catch_up()
                yield from self._run(batch, side)
        self._watermarks[side] = max(self._watermarks[side], batch.watermark)

    def waiting_rows(self, among: Collection[Node]) -> int:
        """How many rows of these inputs are held until another input shows its columns."""
        return sum(len(batch) for side, batch in self._waiting if self.node.inputs[side] in among)

    @property
    def awaited(self) -> list[Node]:
        """The inputs that those rows wait for."""
        return [
            node
            for node, schema in zip(self.node.inputs, self._inputs, strict=True)
            if self._waiting and schema is None
        ]

    def _tells_schema(self, batch: Batch, side: int) -> bool:
        """A batch with no rows and no columns only passes time, unless the input has ended with nothing else."""
        return bool(len(batch) or batch.rows.num_columns or (self._inputs[side] is None and batch.watermark >= FOREVER))

    def _check_missing(self, side: int) -> None:
        assert self.step
        if all(watermark >= FOREVER for other, watermark in enumerate(self._watermarks) if other != side):
            raise self.step.missing[0]

    def _follow(self, schema: Schema, side: int, batch: Batch) -> Iterator[Batch]:
        known, self._latest[side] = self._inputs[side], schema
        wider = schema if known is None else widened(known, schema)
        if wider == known:
            return
        self.catch_up()
        yield from self.settle()
        self._inputs[side] = wider
        if None in self._inputs:
            return
        if known is None and side == 0:
            self._read_waiting_rows(wider)
        previous, before = self.operator, self.schema
        self._bind(previous.snapshot() if previous else None)
        if previous is None:
            yield from self._start(batch)
        elif self.restates and turns_to_text(pa.struct(before.arrow), pa.struct(self.schema.arrow)):
            yield from self._restated(previous, before, batch.now)

    def _restated(self, previous: Operator, before: Schema, now: int) -> Iterator[Batch]:
        """Retract the rows that stand as they were given, and add them in their new types."""
        after, self.schema = self.schema, before
        for held in previous.standing(now):
            old = self._cutoff.applied(held) if self._cutoff and len(held) else held
            self.schema = before.as_found(old.rows.schema, old.zone)
            yield Restated(undone(old.rows), old.times[::-1].copy(), old.row_watermarks, NEVER, now, old.zone)
        self.schema = after
        for new in self.standing(now):
            yield Restated(new.rows, new.times, new.row_watermarks, NEVER, now, new.zone)

    def _read_waiting_rows(self, left: Schema) -> None:
        """The right's rows that came before the left had shown its names."""
        if self._right_columns is None or (right := self._inputs[1]) is None:
            return
        nothing = Batch(empty_rows(right.arrow), NO_INTS, NO_INTS, NEVER, 0)
        _, widest = self._right_columns.read(nothing, right, left)
        for index, (side, batch) in enumerate(self._waiting):
            batch, schema = self._right_columns.read(batch, right.as_found(batch.rows.schema, right.zone), left)
            self._waiting[index], widest = (side, batch), widened(widest, schema)
        self._inputs[1], self._latest[1] = widest, None

    def _bind(self, snapshot: Snapshot | None) -> None:
        known = {unknown.name for unknown in self.step.missing} if self.step else set()
        old_keys = self.step.moving_keys if self.step else ()
        self.step = bind(self.node, [schema for schema in self._inputs if schema is not None], self.id)
        self.operator, self.schema = self._build(self.step, self.metrics), self.step.schema
        self._journal, self._mini_batch = Journal(), MiniBatch()
        if snapshot is not None and old_keys:
            places = [old_keys.index(key) if key in old_keys else None for key in self.step.moving_keys]
            tables = {name: with_keys(table, len(old_keys), places) for name, table in snapshot.tables.items()}
            snapshot = Snapshot(snapshot.shared, tables)
        if snapshot is not None:
            self.operator.restore(snapshot)
        for unknown in self.step.missing:
            if self._live and unknown.name not in known:
                self.metrics.notice(f"{unknown.name!r} counts as null until it appears. {unknown}")

    def _start(self, batch: Batch) -> Iterator[Batch]:
        """Give a new operator the rows and the watermarks that came before it could be built."""
        waiting, self._waiting = self._waiting, []
        for side, earlier in waiting:
            yield from self._run(self._conformed(earlier, side), side)
        for side, watermark in enumerate(self._watermarks):
            if watermark > NEVER:
                passing = Batch(NO_COLUMNS, NO_INTS, NO_INTS, watermark, batch.now, progress=batch.progress)
                yield from self._run(self._conformed(passing, side), side)

    def row_taker(self, schema: Schema, following: Callable[[], RowTaker], decline: RowTaker) -> RowTaker:
        """What takes single rows of this schema, until the step is bound again."""
        assert self.step and self.operator
        if len(self._inputs) > 1 or self._cutoff or not schema.arrow.equals(self.step.inputs[0].arrow):
            return decline
        emit = following()
        own = self.operator.row_taker(emit, decline)
        self._unjournaled = own is not None
        return own or self._mini_batch.row_taker(schema, self.operator, emit, decline)

    def catch_up(self) -> None:
        """Give the operator the batches that were buffered. Its state and metrics are complete only after this."""
        if (batch := self._mini_batch.take()) is not None:
            for result in self._run(batch, 0):
                assert not len(result), "the operator promised to be quiet"

    def _conformed(self, batch: Batch, side: int) -> Batch:
        assert self.step
        schema = self.step.inputs[side]
        if schema.arrow.equals(batch.rows.schema):
            return batch
        return replace(batch, rows=conform(batch.rows, schema.arrow), zone=schema.zone)

    def _run(self, batch: Batch, side: int) -> Iterator[Batch]:
        assert self.operator
        for result in self.operator.process(batch, side):
            yield self._noted(result)
        if self._journal.entries is not None:
            self._journal.add(side, batch, self.operator.state_bytes)

    def _noted(self, result: Batch) -> Batch:
        self.watermark = max(self.watermark, result.watermark)
        if self.operator and self.operator.found_schema is not None:
            self.schema = self.operator.found_schema
            return result
        differs = result.zone != self.schema.zone or not self.schema.arrow.equals(result.rows.schema)
        if differs and self.step and (result.rows.num_columns or len(result) or result.watermark >= FOREVER):
            self.schema = self.step.schema.as_found(result.rows.schema, result.zone)
        return self._cutoff.applied(result) if self._cutoff and len(result) else result

    def holder_of(self, keys: Sequence[pa.Array]) -> Operator | None:
        self.catch_up()
        return self.operator and self.operator.holder_of(keys)

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        holder = self.holder_of(keys)
        return self.if_whole(holder.ask(keys, now) if holder else None)

    def if_whole(self, answer: Answer | None) -> Answer | None:
        """Without the windows that began before an edit added the step."""
        return self._cutoff.applied_to_answer(answer) if self._cutoff and answer else answer

    def standing(self, now: int) -> Iterator[Batch]:
        return map(self._noted, self.operator.standing(now) if self.operator else ())

    def settle(self) -> Iterator[Batch]:
        return map(self._noted, self.operator.settle() if self.operator else ())

    def save(self, *, whole: bool) -> RunnerState:
        """The state now: only the batches since the last call if that is cheaper, unless `whole`."""
        self.catch_up()
        if self.operator is None:
            snapshot, journal = Snapshot(), list(self._waiting)
        elif whole or self._unjournaled or self._journal.entries is None:
            snapshot, journal = self.operator.snapshot(), []
        else:
            snapshot, journal = None, self._journal.entries
        state_bytes = self.operator.state_bytes if self.operator else 0
        self._journal.begin(after_snapshot=snapshot is not None, state_bytes=state_bytes)
        counts = {name: getattr(self.metrics, name) for name in COUNTS}
        return RunnerState(
            list(self._inputs), [*self._watermarks, self.watermark], counts, snapshot, journal, self._cutoff
        )

    def restore(self, state: RunnerState) -> None:
        self._inputs, self._cutoff = list(state.inputs), state.cutoff
        *self._watermarks, self.watermark = state.watermarks
        if None in self._inputs:
            self._waiting = list(state.journal)
        else:
            self._bind(state.snapshot or Snapshot())
            # The journal's results and rejects were given out before the checkpoint.
            on_reject, self.metrics.on_reject = self.metrics.on_reject, OperatorMetrics().on_reject
            rejects_errors, self.metrics.rejects_errors = self.metrics.rejects_errors, True
            runs = (self._run(self._conformed(batch, side), side) for side, batch in state.journal)
            for _ in itertools.chain(*runs, self.settle() if state.journal else ()):
                pass
            self.metrics.on_reject, self.metrics.rejects_errors = on_reject, rejects_errors
            if state.after_journal and self.operator:
                self._bind(state.after_journal(self.operator.snapshot()))
        for name, count in state.counts.items():
            setattr(self.metrics, name, count)
