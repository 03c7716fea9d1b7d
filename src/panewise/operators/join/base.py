"""What the joins of two inputs share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, empty_rows
from panewise.errors import UsageError
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorContext, Snapshot
from panewise.operators.join.matching import BoundJoin, Matcher, only
from panewise.state.keyed import KeyedState, RowStore
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.limits import check_fits

SIDES = ("left", "right")


class JoinOperator(Operator):
    """`counted` says of each input whether its rows are still those that were read, which the row counts follow."""

    def __init__(self, join: BoundJoin, context: OperatorContext, counted: Sequence[bool]) -> None:
        self._join, self._metrics, self._counted = join, context.metrics, counted
        self._matcher = Matcher(join, context.metrics.notice)
        self._watermarks = [NEVER, NEVER]
        self._zones: dict[int, str | None] = {}
        self._no_rows = empty_rows(join.schema.arrow)

    def _check_budget(self) -> None:
        what = "The rows of one key in a join" if self._join.condition.keys else "The rows of a join with no equality"
        check_fits(what, self.state_bytes, self._budget, "Join on equal values of which there are many")

    def _admitted(self, batch: Batch, side: int, late: Bools | None = None) -> Batch:
        """Count a batch's rows and follow its watermark. Gives the rows that are not late."""
        self._check_budget()
        if late is not None and len(batch):
            self._check_zone(batch.zone, side)
        on_time = batch if late is None else self._metrics.without_late(batch, late)
        if self._counted[side]:
            self._metrics.accepted += len(on_time)
        else:
            self._metrics.added += len(batch) - len(on_time)
        self._watermarks[side] = max(self._watermarks[side], batch.watermark)
        return on_time

    def _check_zone(self, zone: str | None, side: int) -> None:
        """Only rows tell for sure whether their times are instants, or readings of a clock."""
        self._zones[side] = zone
        if None in self._zones.values() and set(self._zones.values()) - {None, "UTC"}:
            raise UsageError("One side is timed by a TIMESTAMP, and the other by a TIMESTAMP_LTZ. CAST one of them.")

    def _row_watermarks(self, batch: Batch, side: int) -> Ints:
        return np.maximum(batch.row_watermarks, self._watermarks[side])

    def _behind(self, *watermarks: int) -> int:
        """The watermark of results that may have the very time of the least of these."""
        return FOREVER if min(self._watermarks) >= FOREVER else max(min(*watermarks, FOREVER) - 1, NEVER)

    def _results(self, rows: pa.RecordBatch, times: Ints, watermark: int, now: int) -> Batch:
        return Batch(rows, times, np.full(len(times), watermark), watermark, now, self._join.schema.zone)

    def _passing(self, watermark: int, now: int) -> Batch:
        return Batch(self._no_rows, NO_INTS, NO_INTS, watermark, now, self._join.schema.zone)

    @abstractmethod
    def _tables(self) -> dict[str, pa.Table]: ...

    @abstractmethod
    def _load(self, tables: Mapping[str, pa.Table]) -> None: ...

    def snapshot(self) -> Snapshot:
        return Snapshot(dict(zip(SIDES, self._watermarks, strict=True)), self._tables())

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.tables:
            self._watermarks = [snapshot.shared[name] for name in SIDES]
            self._load(snapshot.tables)


def interned(state: KeyedState, keys: Sequence[pa.Array], able: Bools) -> Ints:
    """The ids of the keys of rows that could match, and 0 for the others."""
    if able.all():
        return state.keys.intern(keys, len(able))
    ids = np.zeros(len(able), np.int64)
    ids[able] = state.keys.intern(only(keys, able), int(np.count_nonzero(able)))
    return ids


def forget_empty(state: KeyedState, stores: Sequence[RowStore], keys: Ints) -> None:
    """Free those of these keys that neither side has a row of."""
    for store in stores:
        keys = keys[store.counts(keys) == 0]
    state.forget(np.unique(keys))
