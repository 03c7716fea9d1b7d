"""Top-N with no window: the best rows of each key, as a changelog."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, column_of, frozen
from panewise.columns.changes import OP_FIELD, without_op
from panewise.columns.schema import Field, Schema
from panewise.immutable import immutable
from panewise.kernels import top
from panewise.operators.contract import Batch, OperatorContext, Snapshot
from panewise.operators.keyed import KeyedOperator
from panewise.operators.rank.sorting import RankFunction, SortKey
from panewise.state.ordered import OrderedStore, Sort
from panewise.windows.state import Ttl

_FUNCTIONS = {"ROW_NUMBER": top.ROW_NUMBER, "RANK": top.RANK, "DENSE_RANK": top.DENSE_RANK}
_BATCH_ROWS = 1 << 17


@immutable
class TopN:
    n: int
    order: tuple[SortKey, ...]
    per: tuple[str, ...]
    rank: str | None
    function: RankFunction = "ROW_NUMBER"
    latest_first: bool = (
        False  # whether the later of two rows that tie comes first. In a changelog, their values decide
    )
    numbered: bool = True  # if false, `rank` is null
    # What is netted out: a batch; nothing; or the rows of one watermark, after which a ranking is given whole.
    step: Literal["batch", "row", "watermark"] = "batch"
    ttl: Ttl | None = None


class TopNOperator(KeyedOperator):
    """Of rows that are never retracted it keeps only the best. Of a changelog it keeps all."""

    def __init__(self, input: Schema, ranking: TopN, output: Sequence[Field], context: OperatorContext) -> None:
        data, whole = without_op(input), ranking.step == "watermark"
        keys = [data.find(name) for name in ranking.per]
        timed = ranking.step != "batch"
        super().__init__(input, keys, [*output, OP_FIELD], context, ttl=ranking.ttl, timed=timed, until_watermark=whole)
        order = [Sort(data.index(data.find(key.column)), key.descending, key.nulls_first) for key in ranking.order]
        latest_first = ranking.latest_first and not self._changing
        store = OrderedStore(self._state.keys, data.fields, order, findable=self._changing, latest_first=latest_first)
        self._ranking, self._store = ranking, self._state.keep("rows", store)
        self._places, self._shown = store.rows.column(top.PLACE), self._state.keys.column(top.SHOWN)
        self._ranks = store.rows.column(np.int32, "rank")  # filled in only for a snapshot
        self._times = store.rows.column(np.int64, "time") if timed else None
        self._lines = np.empty((4, _BATCH_ROWS), np.int64)
        numbered = ranking.numbered and ranking.rank is not None
        self._at = at = np.zeros(1, top.HEAD)[0]
        at["n"], at["function"], at["sort_columns"] = ranking.n, _FUNCTIONS[ranking.function], len(order)
        at["keeps_all"], at["numbered"], at["whole"] = self._changing, numbered, whole
        at["by_place"] = ranking.function == "ROW_NUMBER" and (numbered or ranking.n == 1) and not whole

    def _step_ends(self, batch: Batch) -> Bools:
        ends = np.full(len(batch), self._ranking.step == "row")
        if self._ranking.step == "watermark":
            ends[:-1] = batch.row_watermarks[1:] > batch.row_watermarks[:-1]
        ends[-1] = True
        return ends

    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        (rows, ops), at = self._split(batch), self._at
        ids, ends = self._store.stage(rows.columns, len(batch)), self._step_ends(batch)
        if self._times:
            self._times.values[ids] = batch.times
        self._context.metrics.accepted += len(batch)
        trees, touched, lacking = self._store.trees(), np.empty(len(batch), np.int64), 1
        at["row"] = 0
        while lacking:
            state = top.Top(self._places.values, self._shown.values, touched, self._lines, at)
            lacking = top.run(trees, state, keys, ids, frozen(ops), ends)
            if at["changes"]:
                yield self._given(batch, *self._lines[:, : at["changes"]].copy())
            at["changes"] = 0
            if lacking > self._lines.shape[1]:
                self._lines = np.empty((4, 2 * lacking), np.int64)
        self._store.free_dropped()
        if self._changing:
            touched = keys[self._last_rows(keys)]
            self._forget(touched[self._store.counts(touched) == 0])

    def _given(self, batch: Batch, ids: Ints, ranks: Ints, ops: Ints, causes: Ints) -> Batch:
        rows = self._ranked(ids, ranks)
        return self._changes(batch, rows, ops.astype(np.int8), self._times.values[ids] if self._times else ids, causes)

    def _ranked(self, ids: Ints, ranks: Ints) -> pa.RecordBatch:
        if not self._ranking.rank:
            return self._store.take(ids)
        shown = column_of(ranks) if self._ranking.numbered else pa.nulls(len(ranks), pa.int64())
        return self._store.take(ids).append_column(self._ranking.rank, shown)

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        ids = self._store.members(keys)
        ranks = self._places.values["rank"][ids].astype(np.int64)
        return self._ranked(ids[ranks > 0], ranks[ranks > 0])

    def snapshot(self) -> Snapshot:
        size = self._store.rows.size
        self._ranks.values[:size] = self._places.values["rank"][:size]
        return super().snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        places, shown = self._places.values, self._shown.values
        ids = np.flatnonzero(self._ranks.values[: self._store.rows.size])
        ids = ids[np.lexsort((self._ranks.values[ids], self._store.keys_of(ids)))]
        keys = self._store.keys_of(ids)
        places["rank"][ids] = self._ranks.values[ids]
        places["next"][ids[:-1]] = np.where(keys[1:] == keys[:-1], ids[1:], 0)
        shown["first"][keys[::-1]] = ids[::-1]
        np.add.at(shown["count"], keys, 1)
