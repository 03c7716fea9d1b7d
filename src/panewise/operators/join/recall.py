"""Lookups over a changelog. The table may change between a row and its retraction, so a row's results are kept."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, frozen, rows_of, true_of
from panewise.columns.changes import ops_of, repaired, retracting, without_op
from panewise.columns.schema import Schema
from panewise.kernels import joins
from panewise.operators.contract import Batch, OperatorContext, OperatorMetrics
from panewise.operators.join.marks import FIRST, copies_in
from panewise.operators.join.sorted_rows import SortedRows
from panewise.operators.keyed import KeyedOperator
from panewise.windows.state import Ttl


def marked(batch: Batch, table: SortedRows, metrics: OperatorMetrics) -> Iterator[Batch]:
    """A changelog's results with their marks. All that are of one batch are given at once."""
    ops = ops_of(batch.rows)
    adding = np.flatnonzero(~retracting(ops))
    pairs = [(adding[own], found) for own, found in table.probe(batch.rows.take(column_of(adding)), batch.now)]
    retractions = np.flatnonzero(retracting(ops))
    own, found = map(np.concatenate, zip(*pairs, (retractions, np.full(len(retractions), -1)), strict=True))
    order = np.argsort(own, kind="stable")
    own, found = own[order], found[order]
    firsts, part = np.diff(own, prepend=-1) != 0, batch.take(own)
    metrics.filtered += len(batch) - int(np.count_nonzero(firsts))
    metrics.added += len(own) - int(np.count_nonzero(firsts))
    if len(own):
        results, marks = table.results(batch.rows, own, found).columns, [*part.rows.columns[:-1], column_of(firsts)]
        rows = rows_of([*results, *marks, column_of(repaired(ops, own))], table.join.schema.arrow, len(own))
        yield replace(part, rows=rows, watermark=int(part.row_watermarks[-1]))


class RecallOperator(KeyedOperator):
    def __init__(
        self, input: Schema, output: Schema, context: OperatorContext, ttl: Ttl | None, *, until_watermark: bool
    ) -> None:
        keys = copies_in(input)
        super().__init__(input, keys, output.fields, context, ttl=ttl, timed=True, until_watermark=until_watermark)
        self._results = without_op(output).arrow
        self._store = self._state.rows("rows", self._results)
        self._firsts = self._store.rows.column(np.uint8, "first")

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        rows, ops = self._split(batch)
        self._context.metrics.accepted += len(batch)
        adding, ids = ~retracting(ops), np.zeros(len(batch), np.int64)
        ids[adding] = self._store.rows.add(rows.select(self._results.names).filter(column_of(adding)))
        self._firsts.values[ids[adding]] = true_of(rows[FIRST])[adding]
        touched = keys[self._last_rows(keys)]
        causes, given = np.empty((2, 2 * len(batch) + self._store.counts(touched).sum()), np.int64)
        lists = self._store.lists.values, self._store.links.values
        count = joins.recall(*lists, self._firsts.values, frozen(keys), frozen(ids), causes, given)
        causes, given = causes[:count], given[:count]
        changes = self._changes(batch, self._store.take(given), repaired(ops, causes), batch.times[causes], causes)
        self._store.rows.free(given[~adding[causes]])
        self._forget(touched[self._store.counts(touched) == 0])
        yield changes

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        return self._store.take(self._store.members(keys))
