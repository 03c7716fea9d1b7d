"""Values such as NOW() and RAND(), which a retraction must repeat rather than compute again."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.changes import OP_FIELD, repaired, signs_of, without_op
from panewise.columns.schema import Field, Schema
from panewise.operators.contract import Batch, OperatorContext
from panewise.operators.keyed import KeyedOperator
from panewise.state.ordered import OrderedStore
from panewise.windows.state import Ttl


class RememberedValues(KeyedOperator):
    """Finds the row that a retraction names by its other columns, and retracts that one."""

    def __init__(
        self,
        input: Schema,
        keys: Sequence[Field],
        volatile: Sequence[str],
        context: OperatorContext,
        *,
        ttl: Ttl | None,
        until_watermark: bool,
    ) -> None:
        data = without_op(input)
        super().__init__(input, keys, [*data, OP_FIELD], context, ttl=ttl, timed=True, until_watermark=until_watermark)
        unmatched = [data.names.index(name) for name in volatile]
        self._store = self._state.keep(
            "rows", OrderedStore(self._state.keys, data.fields, [], findable=True, unmatched=unmatched)
        )

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        rows, ops = self._split(batch)
        self._context.metrics.accepted += len(batch)
        ids = self._store.apply(keys, self._store.stage(rows.columns, len(batch)), signs_of(ops)).rows
        found = np.flatnonzero(ids)
        changes = self._changes(batch, self._store.take(ids[found]), repaired(ops, found), batch.times[found], found)
        self._store.free_dropped()
        touched = keys[self._last_rows(keys)]
        self._forget(touched[self._store.counts(touched) == 0])
        yield changes

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        return self._store.take(self._store.members(keys))
