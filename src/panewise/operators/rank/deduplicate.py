"""One row for each key: the first or the last to arrive."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.changes import OP_FIELD, UPDATE_AFTER, UPDATE_BEFORE, paired, retracting, signs_of, without_op
from panewise.columns.schema import Field, Schema
from panewise.operators.contract import Batch, OperatorContext
from panewise.operators.keyed import KeyedOperator
from panewise.operators.rank.sorting import Keep
from panewise.state.keyed import RowStore
from panewise.state.ordered import OrderedStore
from panewise.windows.state import Ttl


class FirstRows(KeyedOperator):
    """A first row is never retracted, so this is a filter. It keeps only the keys."""

    def __init__(self, input: Schema, keys: Sequence[Field], context: OperatorContext, ttl: Ttl | None) -> None:
        super().__init__(input, keys, input.fields, context, ttl=ttl, timed=True)
        self._seen = self._state.keys.column(np.uint8, "seen")

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        unseen = np.flatnonzero(self._seen.values[keys] == 0)[::-1]
        firsts = unseen[self._last_rows(keys[unseen])][::-1].copy()
        self._seen.values[keys[firsts]] = 1
        self._context.metrics.filtered += len(batch) - len(firsts)
        yield replace(batch.take(firsts), watermark=int(batch.row_watermarks[-1]))


class _OneRow(KeyedOperator):
    _store: RowStore

    def _keep(self, store: RowStore) -> None:
        self._store, self._times = store, store.rows.column(np.int64, "time")

    def _given(self, batch: Batch, causes: Ints, keys: Ints, old: Ints, new: Ints) -> Batch:
        """The changes, given for some of the batch's rows what their keys had before each and have after it."""
        self._context.metrics.accepted += len(batch)
        if not self._timed:
            last = self._last_rows(keys)
            self._scratch.values[keys[::-1]] = old[::-1]
            causes, old, new = causes[last], self._scratch.values[keys[last]], new[last]
        differs = old != new
        ids, ops, pairs = paired(old[differs], new[differs], none=0)
        return self._changes(batch, self._store.take(ids), ops, self._times.values[ids], causes[differs][pairs])

    def _forget_empty(self, keys: Ints) -> None:
        emptied = keys[self._store.counts(keys) == 0]
        self._forget(emptied[self._last_rows(emptied)])


class LastRows(_OneRow):
    """Each row replaces its key's. A retraction deletes it, and needs only the key, as that of an upsert has."""

    def __init__(
        self,
        input: Schema,
        keys: Sequence[Field],
        context: OperatorContext,
        *,
        ttl: Ttl | None = None,
        timed: bool,
        until_watermark: bool = False,
    ) -> None:
        output = [*without_op(input), OP_FIELD]
        super().__init__(input, keys, output, context, ttl=ttl, timed=timed, until_watermark=until_watermark)
        self._keep(self._state.rows("rows", self._data.arrow))

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        rows, ops = self._split(batch)
        ids = self._store.rows.add(rows)
        self._times.values[ids] = batch.times
        deleting = retracting(ops)
        # The first half of an update says nothing that the second does not.
        acts = (ops[:-1] != UPDATE_BEFORE) | (ops[1:] != UPDATE_AFTER) | (keys[:-1] != keys[1:])
        acting = np.flatnonzero(np.append(acts, True))
        new = np.where(deleting, 0, ids)[acting]
        old = self._store.replace(keys[acting], new)
        changes = self._given(batch, acting, keys[acting], old, new)
        self._store.rows.free(np.concatenate([old[old != 0], ids[deleting]]))
        self._forget_empty(keys[deleting])
        yield changes

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        return self._store.take(self._store.members(keys))


class StandingRows(_OneRow):
    """Of each key's rows that have not been retracted, the first or the last to arrive."""

    def __init__(
        self,
        input: Schema,
        keys: Sequence[Field],
        context: OperatorContext,
        keep: Keep,
        *,
        ttl: Ttl | None,
        timed: bool,
        until_watermark: bool,
    ) -> None:
        output = [*without_op(input), OP_FIELD]
        super().__init__(input, keys, output, context, ttl=ttl, timed=timed, until_watermark=until_watermark)
        self._ordered, self._first = (
            OrderedStore(self._state.keys, self._data.fields, [], findable=True),
            keep == "first",
        )
        self._keep(self._state.keep("rows", self._ordered))

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        rows, ops = self._split(batch)
        ids = self._ordered.stage(rows.columns, len(batch))
        self._times.values[ids] = batch.times
        effects = self._ordered.apply(keys, ids, signs_of(ops))
        old, new = (
            (effects.earliest_before, effects.earliest) if self._first else (effects.latest_before, effects.latest)
        )
        changes = self._given(batch, np.arange(len(keys)), keys, old, new)
        self._ordered.free_dropped()
        self._forget_empty(keys[retracting(ops)])
        yield changes

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        counts = self._store.counts(keys)  # a key's rows are listed in order of arrival
        return self._store.take(self._store.members(keys)[counts.cumsum() - (counts if self._first else 1)])
