"""What the operators that give changelogs share: keyed state, its time to live, and the form of their output."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, empty_rows
from panewise.columns.changes import INSERT, Ops, is_changelog, ops_of, with_ops, without_op, without_ops
from panewise.columns.schema import Field, Schema
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorContext, Snapshot, as_inserts
from panewise.state.expiry import Expiry
from panewise.state.timers import Timers
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.limits import check_fits
from panewise.windows.state import Ttl

_STANDING_KEYS = 1 << 14


class KeyedOperator(Operator):
    """If it is `timed`, its changes have times and watermarks, and it nets none out.

    Otherwise any of its rows may yet be retracted, so its watermark stays at the beginning until the input ends.
    With `until_watermark`, no row of a key comes once the watermark has passed its time, and the key is then freed.
    """

    tells_causes = True

    def __init__(
        self,
        input: Schema,
        keys: Sequence[Field],
        output: Sequence[Field],
        context: OperatorContext,
        *,
        ttl: Ttl | None = None,
        timed: bool = False,
        until_watermark: bool = False,
    ) -> None:
        self._changing, self._data, self._zone = is_changelog(input), without_op(input), input.zone
        self._key_names, self._context, self._timed = [key.name for key in keys], context, timed
        self._no_rows = empty_rows(pa.schema([field.arrow for field in output]))
        self._state = context.keyed_state([key.type for key in keys])
        self._expiry = Expiry(self._state, ttl, self._forget)
        self._ends = self._state.timers("end", self._state.keys) if until_watermark else None
        self._scratch = self._state.keys.column(np.int64)

    @abstractmethod
    def _take(self, batch: Batch, keys: Ints) -> Iterator[Batch]:
        """Take one row or more, among which no key expires."""

    def _forget(self, keys: Ints) -> None:
        self._state.forget(keys)

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        what = "The state of one key" if self._key_names else "The state of a step with no key"
        check_fits(what, self.state_bytes, self._budget, "Give the step keys that have many values")
        columns, latest = [batch.rows[name] for name in self._key_names], None
        for start, stop, keys in self._expiry.parts(columns, batch.times, batch.row_watermarks, batch.now):
            part = batch if stop - start == len(batch) else batch.take(np.arange(start, stop), batch.rows[start:stop])
            if self._ends:
                self._keep_until(self._ends, keys, part.times)
            for result in self._take(part, keys) if len(keys) else ():
                if latest is not None:
                    yield latest
                latest = result
        self._expiry.sweep(batch.watermark)
        if self._ends:
            self._forget(self._ends.pop(batch.watermark)[0])
        if latest is None:
            latest = Batch(self._no_rows, NO_INTS, NO_INTS, NEVER, batch.now, self._zone)
        yield replace(latest, watermark=batch.watermark) if self._timed or batch.watermark >= FOREVER else latest

    def _keep_until(self, ends: Timers, keys: Ints, times: Ints) -> None:
        dues, is_set = ends.dues(keys)
        self._scratch.values[keys] = np.where(is_set, dues, NEVER)
        np.maximum.at(self._scratch.values, keys, times)
        ends.set(keys, self._scratch.values[keys])

    def _split(self, batch: Batch) -> tuple[pa.RecordBatch, Ops]:
        if self._changing:
            return without_ops(batch.rows), ops_of(batch.rows)
        return batch.rows, np.full(len(batch), INSERT, np.int8)

    def _last_rows(self, keys: Ints) -> Ints:
        """The index of each key's last row."""
        rows = np.arange(len(keys))
        self._scratch.values[keys] = rows
        return np.flatnonzero(self._scratch.values[keys] == rows)

    def _changes(self, batch: Batch, rows: pa.RecordBatch, ops: Ops, times: Ints, causes: Ints) -> Batch:
        """`causes` are the rows of the batch that the changes follow from. `times` matter only if timed."""
        rows, ids = with_ops(rows, ops), batch.ids_of(causes)
        if not (self._timed and len(ops)):
            times, row_watermarks = np.zeros(len(ops), np.int64), np.full(len(ops), NEVER)
            return Batch(rows, times, row_watermarks, NEVER, batch.now, self._zone, ids=ids)
        row_watermarks = batch.row_watermarks[causes]
        return Batch(rows, times, row_watermarks, int(row_watermarks[-1]), batch.now, self._zone, ids=ids)

    def _standing(self, keys: Ints) -> pa.RecordBatch:
        raise NotImplementedError

    def standing(self, now: int) -> Iterator[Batch]:
        keys = self._state.keys.live()
        for start in range(0, len(keys), _STANDING_KEYS):
            yield as_inserts(self._standing(keys[start : start + _STANDING_KEYS]), now, self._zone)

    def snapshot(self) -> Snapshot:
        return Snapshot(tables=self._state.tables())

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot.tables:
            self._state.restore(snapshot.tables)

    @property
    def state_bytes(self) -> int:
        return self._state.nbytes

    def next_wakeup(self) -> int | None:
        return self._expiry.next_wakeup()
