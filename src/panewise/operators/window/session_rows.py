"""The SESSION table function without an aggregate: each row comes out, with its session's bounds, when that closes.

A session operator decides the bounds and which rows are late, while the rows wait here. A row belongs to the first
session of its key that closes neither before its time nor before it arrived: an earlier one would have merged with it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints, column_of, empty_rows, true_of
from panewise.columns.schema import Schema, find
from panewise.columns.taking import rows_at
from panewise.operators.contract import NO_INTS, Batch, Operator, Original, Snapshot
from panewise.operators.rank.sorting import group_starts, sort_order
from panewise.operators.stored import restored, stored
from panewise.operators.window.assign import repeated, with_bounds
from panewise.windows.windowing import END, START, TIME

_WAITING = "waiting rows"


class SessionRows(Operator):
    def __init__(self, input: Schema, keys: Sequence[str], sessions: Operator) -> None:
        self._schema, self._sessions = input.arrow, sessions
        self._keys = [input.find(key).name for key in keys]
        self._hold(empty_rows(input.arrow), NO_INTS)

    def _hold(self, rows: pa.RecordBatch, earliest: Ints) -> None:
        """`earliest` is, for each row, the first time at which its session could close."""
        self._rows, self._earliest, self._bytes = [rows], [earliest], rows.nbytes

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        accepted = np.ones(len(batch), np.bool_)

        def rejected(indices: Ints) -> list[Original]:
            accepted[indices] = False
            return batch.originals(indices)

        results = list(self._sessions.process(replace(batch, origin=rejected, ids=None)))
        if accepted.any():
            kept = batch if accepted.all() else batch.take(np.flatnonzero(accepted))
            self._rows.append(kept.rows)
            self._earliest.append(np.maximum(kept.times, kept.row_watermarks + 1))
            self._bytes += kept.rows.nbytes
        for closed in results:
            rows, counts = self._members(closed) if len(closed) else (batch.rows.slice(0, 0), NO_INTS)
            done = 0
            for part, _, _ in repeated(replace(closed, rows=closed.rows.select([START, END, TIME])), counts):
                yield replace(part, rows=with_bounds(rows.slice(done, len(part)), part.rows.columns), ids=None)
                done += len(part)

    def _members(self, closed: Batch) -> tuple[pa.RecordBatch, Ints]:
        """Remove the rows of closed sessions. They come session by session, with how many each has."""
        rows, earliest = pa.concat_batches(self._rows), np.concatenate(self._earliest)
        pairs = [
            (rows[key], closed.rows[find(closed.rows.schema, key).name].cast(rows[key].type)) for key in self._keys
        ]
        likely = earliest <= closed.times.max()
        if pairs and pairs[0][0].type != pa.null():
            likely &= true_of(pc.is_in(*pairs[0]))
        waiting = np.flatnonzero(likely)
        # Rows and sessions are sorted together, so that each row comes before its session with no other between.
        keys = [pa.concat_arrays([own.take(column_of(waiting)), theirs]) for own, theirs in pairs]
        order = sort_order([*keys, column_of(np.concatenate([earliest[waiting], closed.times]))])
        groups, ends = np.cumsum(group_starts(keys, order)), np.flatnonzero(order >= len(waiting))
        places = np.flatnonzero(order[: ends[-1]] < len(waiting))
        following = ends[ends.searchsorted(places)]
        matched = groups[places] == groups[following]
        members, sessions = waiting[order[places[matched]]], order[following[matched]] - len(waiting)
        left = np.delete(np.arange(len(rows)), members)
        self._hold(rows_at(rows, left), earliest[left])
        return rows_at(rows, members[np.lexsort((members, sessions))]), np.bincount(sessions, minlength=len(closed))

    def snapshot(self) -> Snapshot:
        own = stored(pa.concat_batches(self._rows), self._keys, earliest=np.concatenate(self._earliest))
        sessions = self._sessions.snapshot()
        return replace(sessions, tables=sessions.tables | {_WAITING: own})

    def restore(self, snapshot: Snapshot) -> None:
        tables = dict(snapshot.tables)
        self._hold(*restored(tables.pop(_WAITING), self._schema, "earliest"))
        self._sessions.restore(replace(snapshot, tables=tables))

    @property
    def state_bytes(self) -> int:
        return self._sessions.state_bytes + int(self._bytes)

    def open_rows(self) -> int:
        return self._sessions.open_rows()

    def next_due(self) -> int | None:
        return self._sessions.next_due()
