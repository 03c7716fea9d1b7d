"""The firings of compiled windows with allowed lateness, as a changelog."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints, column_of, true_of, values_of
from panewise.columns.changes import DELETE, INSERT, OP_FIELD, UPDATE_AFTER, UPDATE_BEFORE, Ops, with_ops
from panewise.columns.schema import Schema
from panewise.operators.contract import Batch, OperatorContext, held_back
from panewise.operators.rank.deduplicate import LastRows
from panewise.windows.windowing import END, FIRING, REPLACES, START, WITHDRAWN


class Revisions(LastRows):
    """Remembers each window's last result while a late row could revise it, and holds the watermark back as long."""

    def __init__(self, input: Schema, keys: Sequence[str], lateness_ms: int, context: OperatorContext) -> None:
        identity = [input.find(name) for name in (*keys, START, END)]
        super().__init__(input.with_fields([*input, OP_FIELD]), identity, context, timed=True, until_watermark=True)
        self._lateness_ms, self._sessions = lateness_ms, input.fields[-1].name == REPLACES

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        ops = np.full(len(batch), INSERT, np.int8)
        if self._sessions and len(batch):
            batch, ops = _with_replaced(batch)
        yield from super().process(held_back(replace(batch, rows=with_ops(batch.rows, ops)), self._lateness_ms))

    def _changes(self, batch: Batch, rows: pa.RecordBatch, ops: Ops, times: Ints, causes: Ints) -> Batch:
        """A session is an update of the last one that it replaces."""
        grown = np.flatnonzero((ops[:-1] == DELETE) & (ops[1:] == INSERT) & (causes[:-1] + 1 == causes[1:]))
        ops[grown], ops[grown + 1] = UPDATE_BEFORE, UPDATE_AFTER
        return super()._changes(batch, rows, ops, times, causes)


def _with_replaced(batch: Batch) -> tuple[Batch, Ops]:
    """Before each session's result, a delete for each of those that it replaces."""
    replaced = batch.rows[REPLACES]
    copies = np.diff(values_of(replaced.offsets, np.int32)) + 1
    own = np.zeros(copies.sum(), np.bool_)
    own[copies.cumsum() - 1] = True
    picks = column_of(np.where(own, own.cumsum() - 1, len(batch) + (~own).cumsum() - 1))
    expanded = batch.take(np.arange(len(batch)).repeat(copies))
    rows = expanded.rows
    for name in (START, END):
        bounds = pa.concat_arrays([batch.rows[name], replaced.flatten().field(name)]).take(picks)
        rows = rows.set_column(rows.schema.names.index(name), name, bounds)
    stands = own & ~true_of(pc.equal(rows[FIRING], WITHDRAWN))
    return replace(expanded, rows=rows), np.where(stands, INSERT, DELETE).astype(np.int8)
