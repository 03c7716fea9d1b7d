"""GROUP BY with no window. For each batch, a group's old result is retracted and its new one given."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, column_of, empty_rows, rows_of
from panewise.columns.changes import OP_FIELD, paired, signs_of, with_ops, without_ops
from panewise.columns.schema import Field, Schema
from panewise.errors import FunctionError
from panewise.kernels import keyed
from panewise.operators.accumulators.objects import Failure
from panewise.operators.accumulators.rehearsal import Held, Placing
from panewise.operators.accumulators.trial import Trial
from panewise.operators.aggregate.base import Aggregates, Update
from panewise.operators.aggregate.merged import MergedAggregates
from panewise.operators.contract import NO_INTS, Answer, Batch, OperatorContext, Snapshot
from panewise.operators.keyed import KeyedOperator
from panewise.operators.overflow import name_window, reject_result
from panewise.operators.process.rows import rows_from
from panewise.operators.process.values import values_from
from panewise.state.keys import Keys
from panewise.state.packing import Packer
from panewise.windows.aggregates import Measure
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.state import Ttl

_AGGREGATES = "aggregates"
_BATCH_ROWS = 1 << 16


class RunningAggregate(KeyedOperator):
    """No result is stored: the old one is computed again, from accumulators that give the same bits every time."""

    def __init__(
        self,
        input: Schema,
        keys: Sequence[Field],
        measures: Sequence[tuple[str, Measure]],
        output: Sequence[Field],
        context: OperatorContext,
        ttl: Ttl | None,
        repeats: bool,
    ) -> None:
        """With `repeats` it gives a result again even if that is the same, so that their order is that of the rows."""
        self._repeats = repeats
        super().__init__(input, keys, [*output, OP_FIELD], context, ttl=ttl)
        self._names, self._measure_names = [field.name for field in output], [name for name, _ in measures]
        self._rows = self._state.keys.column(np.int64, "rows")
        self._no_data = empty_rows(self._data.arrow)
        self._trial = Trial(measures, self._data, context.metrics)
        measures = self._trial.measures
        subtracting = [named for named in measures if self._changing or named[1].distinct]
        merging = [named for named in measures if named not in subtracting]
        self._sets: list[Aggregates] = [MergedAggregates(merging, self._data)] if merging else []
        if subtracting:
            from panewise.operators.aggregate.retractable import RetractableAggregates

            self._sets.append(RetractableAggregates(subtracting, self._data, self._state))

    def _counted(self, batch: Batch, keys: Ints, touched: Ints) -> tuple[Update, Bools, Bools]:
        """Count each group's rows. Also gives which of the groups that the batch touches had and have any."""
        rows, ops = self._split(batch)
        signs = signs_of(ops)
        stood = self._rows.values[touched] > 0
        keyed.count(keys, signs, self._rows.values)
        stands = self._rows.values[touched] > 0
        self._context.metrics.accepted += len(batch)
        update = Update(keys, rows, signs, born=touched[~stood], old=touched[stood], new=touched[stands])
        return update, stood, stands

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        last = self._last_rows(keys)
        touched = keys[last]
        update, stood, stands = self._counted(batch, keys, touched)
        results, overflows = self._results(update)
        # Each group's old and new result, by its index among the results; -1 for none.
        old = np.where(stood, stood.cumsum() - 1, -1)
        new = np.where(stands, len(update.old) + stands.cumsum() - 1, -1)
        if overflows:
            self._reject(results, touched, new, overflows)
            old, new = (np.where(np.isin(side, list(overflows)), -1, side) for side in (old, new))
        differs = old != new if self._repeats else self._differing(results, old, new)
        picks, ops, groups = paired(old[differs], new[differs], none=-1)
        changes = self._shown(touched[differs][groups], [column.take(column_of(picks)) for column in results])
        if not changes.schema.equals(self._no_rows.schema.remove(len(self._names))):
            self._no_rows = with_ops(changes, ops).take(column_of(picks[:0]))  # a user's aggregate has told its type
        self._forget(touched[~stands])
        yield self._changes(batch, changes, ops, NO_INTS, last[differs][groups])

    def _results(self, update: Update) -> tuple[list[pa.Array], dict[int, str]]:
        columns: dict[str, pa.Array] = {}
        overflows: dict[int, str] = {}
        try:
            for aggregates in self._sets:
                columns |= aggregates.update(update, overflows)
        except Failure as failure:
            cause, groups = failure.__cause__, np.concatenate([update.old, update.new])
            blamed = failure.key or (groups[failure.result or 0] if failure.row is None else update.keys[failure.row])
            raise FunctionError(
                f"{failure.function} raised {type(cause).__name__}: {cause} ({self._describe(blamed)})"
            ) from cause
        return [columns[name] for name in self._measure_names], overflows

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        key = self._state.keys.find(keys, 1)
        if not key[0] or self._rows.values[key[0]] <= 0 or self._expiry.has_expired(key, now):
            return None
        if len(self._sets) == 1 and (values := self._sets[0].peek(int(key[0]))) is not None:
            return Answer(values, [FOREVER])
        results, _ = self._results(Update(NO_INTS, self._no_data, NO_INTS, NO_INTS, NO_INTS, key))
        return Answer(dict(zip(self._measure_names, map(values_from, results), strict=True)), [FOREVER])

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        results, overflows = self._results(Update(NO_INTS, self._no_data, NO_INTS, NO_INTS, NO_INTS, keys))
        return self._shown(keys, results).take(column_of(np.delete(np.arange(len(keys)), list(overflows))))

    def _shown(self, keys: Ints, results: list[pa.Array]) -> pa.RecordBatch:
        columns = [*self._state.keys.columns(keys), *results]
        schema = pa.schema(zip(self._names, (column.type for column in columns), strict=True))
        return rows_of(columns, schema, len(keys))

    def _describe(self, key: int) -> str:
        values = [column[0].as_py() for column in self._state.keys.columns(np.array([key]))]
        return name_window(values[0] if len(values) == 1 else tuple(values) or None)

    def _reject(self, results: list[pa.Array], keys: Ints, new: Ints, overflows: dict[int, str]) -> None:
        """A group has no result for as long as it overflows."""
        unfit = np.isin(new, list(overflows))
        rows = self._shown(keys[unfit], [column.take(column_of(new[unfit])) for column in results])
        for key, index, row in zip(keys[unfit], new[unfit].tolist(), rows_from(rows), strict=True):
            reject_result(self._context.metrics, self._describe(key), row, overflows[index], live=self._context.live)

    def _differing(self, results: list[pa.Array], old: Ints, new: Ints) -> Bools:
        differs: Bools = old != new
        both = np.flatnonzero((old >= 0) & (new >= 0))
        if not results:
            differs[both] = False
        elif len(both):
            packed = Packer([column.type for column in results], as_keys=False).pack(results, len(results[0]))
            differs[both] = ~packed.equal(old[both], new[both])
        return differs

    def _forget(self, keys: Ints) -> None:
        if len(keys):
            for aggregates in self._sets:
                aggregates.forget(keys)
            super()._forget(keys)

    def _placing(self, batch: Batch) -> Placing | None:
        """A retraction must fare as its row did, so rows that may be retracted are tried on their own."""
        if self._changing or not isinstance(merged := self._sets[0], MergedAggregates):
            return None
        columns, zeros = [batch.rows[name] for name in self._key_names], np.zeros(len(batch), np.int64)
        numbers = Keys([self._data.find(name).arrow for name in self._key_names]).numbers(columns, len(batch))
        slots = dict(zip(numbers.tolist(), self._state.keys.find(columns, len(batch)).tolist(), strict=True))

        def held(key: int) -> list[Held]:
            is_gone = not slots[key] or self._expiry.has_expired(np.array([slots[key]]), batch.now)
            return [] if is_gone else [Held(0, 0, slots[key])]

        return Placing(numbers, zeros, zeros, held, merged.accumulators)

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        with self._trial.taking(batch, self._placing) as taken:
            yield from super().process(taken, side)
        for aggregates in self._sets:
            aggregates.tidy(self._state.keys)

    def snapshot(self) -> Snapshot:
        keys, columns, shared = self._state.keys.live(), dict[str, pa.Array](), dict[str, object]()
        try:
            for aggregates in self._sets:
                columns |= aggregates.save(keys)
                shared |= aggregates.shared()
        except Failure as failure:
            raise FunctionError(f"{failure.function} failed: {failure.__cause__!r}") from failure.__cause__
        own = {_AGGREGATES: self._state.table(keys, columns)} if columns else {}
        return Snapshot(shared, self._state.tables() | own)

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        for aggregates in self._sets:
            aggregates.resume(snapshot.shared)
        for keys, saved in self._state.parts(snapshot.tables[_AGGREGATES]) if _AGGREGATES in snapshot.tables else ():
            for aggregates in self._sets:
                aggregates.load(keys, saved)

    @property
    def state_bytes(self) -> int:
        return self._state.nbytes + sum(aggregates.nbytes(len(self._state.keys)) for aggregates in self._sets)


class FinalAggregate(RunningAggregate):
    """For a finite input: it gives each group's result once, at the end, and no changelog."""

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        touched = keys[self._last_rows(keys)]
        update, _, stands = self._counted(batch, keys, touched)
        self._results(update._replace(old=NO_INTS, new=NO_INTS))
        self._forget(touched[~stands])
        return iter(())

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        for nothing in super().process(batch, side):
            yield replace(nothing, rows=without_ops(nothing.rows), watermark=NEVER)
        if batch.watermark < FOREVER:
            return
        groups = self._state.keys.live()
        for keys in np.split(groups, range(_BATCH_ROWS, len(groups), _BATCH_ROWS)):
            results, overflows = self._results(
                Update(NO_INTS, empty_rows(self._data.arrow), NO_INTS, NO_INTS, NO_INTS, keys)
            )
            if overflows:
                self._reject(results, keys, np.arange(len(keys)), overflows)
            rows, times = self._shown(keys, results), np.zeros(len(keys), np.int64)
            yield Batch(rows, times, times + NEVER, NEVER, batch.now, self._zone)
        self._forget(groups)
        yield Batch(rows[:0], NO_INTS, NO_INTS, FOREVER, batch.now, self._zone)

    def open_rows(self) -> int:
        return int(self._rows.values[: self._state.keys.size].sum())
