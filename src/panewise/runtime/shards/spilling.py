"""A keyed operator whose state may be larger than memory.

Past its limit, the state is split by key group and parked on disk. A shard is not loaded for each batch: its rows
queue in its file, and `settle` takes each shard in turn through all that has queued. Rows carry their own watermarks,
so the wait changes when results come, and their order across keys. Where a later step would see that order, or judge by
it what is late, it is restored.
"""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, empty_rows, values_of
from panewise.columns.schema import Schema
from panewise.operators.contract import (
    NO_INTS,
    Batch,
    Operator,
    OperatorMetrics,
    Progress,
    RowTaker,
    Snapshot,
    earliest,
)
from panewise.operators.portable import pack, unpack
from panewise.operators.process.apply import in_steps
from panewise.runtime.runner import NO_COLUMNS
from panewise.runtime.shards.groups import ALL_GROUPS, Groups, Maker, assembled, divided, restored, united
from panewise.runtime.shards.reordering import Reordering
from panewise.state import key_names
from panewise.state.spill_file import SpillFile
from panewise.windows.grid import FOREVER, NEVER

_FIRST_SPLIT, _LATER_SPLIT = 32, 4
_LEAST_STEP_BYTES = 16 << 20
_WEIGHED_EVERY = 4096  # single rows; then one goes as a batch
_QUEUED = ("", " ")  # the names under which the rows of each input wait in a shard's file
_TURNS = "  "  # before those, if their order is to be restored: where each came among the rows of all shards


class _Shard:
    """A range of key groups on disk: its state, then the rows that wait for it."""

    def __init__(self, groups: range, shared: dict[str, Any]) -> None:
        self.groups, self.shared, self.file = groups, shared, SpillFile()
        self.state_bytes = self.open_rows = 0
        self.behind = True  # whether it has rows queued, or nothing is known of its deadlines
        self.due: int | None = None
        self.wakeup: int | None = None

    def snapshot(self) -> Snapshot:
        return assembled(self.shared, (part for part in self.file.tables() if part[0] not in (*_QUEUED, _TURNS)))


class Spilling(Operator):
    def __init__(
        self,
        make: Maker,
        groups: Groups,
        inputs: Sequence[Schema],
        limit: int,
        metrics: OperatorMetrics,
        *,
        ordered: bool,
    ) -> None:
        self._make, self._groups, self._limit, self._metrics = make, groups, limit, metrics
        self._whole: Operator | None = make(metrics)
        row_bytes = self._whole.row_bytes  # the state is weighed between steps, so one step must not add too much
        self._step_rows = max(max(limit, _LEAST_STEP_BYTES) // row_bytes, 1) if row_bytes else sys.maxsize
        self._shards: list[_Shard] = []
        # Results go by the turns of the rows that caused them, if those are known, and otherwise by their watermarks.
        self._ordered, self._by_turns, self._turn = ordered, ordered and self._whole.tells_causes, 0
        # How far each input's time has got.
        self._latest = [Batch(empty_rows(own.arrow), NO_INTS, NO_INTS, NEVER, 0, own.zone) for own in inputs]
        self._newest = NEVER
        self._reached = NEVER  # the watermark of the output

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        for part in in_steps(batch, self._step_rows):
            yield from self._step(part, side)

    def _step(self, batch: Batch, side: int) -> Iterator[Batch]:
        before = self._latest[side].watermark
        if batch.watermark > before:
            self._latest[side] = replace(self._latest[side], watermark=batch.watermark)
        if self._whole:
            for result in self._whole.process(batch, side):
                self._reached = result.watermark
                yield result
            if self._whole.state_bytes > self._limit:
                open_rows, snapshot, self._whole = self._whole.open_rows(), self._whole.snapshot(), None
                self._shards = self._park(snapshot, divided(ALL_GROUPS, _FIRST_SPLIT))
                self._shards[0].open_rows = open_rows
            return
        reached = batch.watermark if batch.watermark < FOREVER else NEVER
        self._newest = max(self._newest, reached, int(batch.times.max(initial=NEVER)))
        turns = np.arange(self._turn, self._turn + len(batch)) if self._by_turns else None
        self._turn += len(batch)
        self._queue(replace(batch, row_watermarks=np.maximum(batch.row_watermarks, before)), side, turns, self._shards)
        self._latest = [replace(latest, now=batch.now) for latest in self._latest]
        for shard in self._shards if batch.watermark >= FOREVER > before else ():
            shard.behind = True
        yield from self.settle() if batch.watermark >= FOREVER else [self._idle()]

    def _idle(self) -> Batch:
        return replace(self._latest[0], rows=NO_COLUMNS, watermark=self._reached)

    def _park(self, snapshot: Snapshot, ranges: Sequence[range]) -> list[_Shard]:
        shards = [_Shard(groups, snapshot.shared) for groups in ranges]
        whole = ((0, name, table) for name, table in snapshot.tables.items())
        for index, name, table in self._groups.split_state(snapshot, ranges) if len(ranges) > 1 else whole:
            shards[index].file.add(name, table)
            shards[index].state_bytes += table.nbytes
        return shards

    def _queue(self, batch: Batch, side: int, turns: Ints | None, shards: Sequence[_Shard]) -> None:
        self._metrics.accepted += len(batch)  # for now, so that the row counts balance while the rows wait
        shares = self._groups.split_rows(batch.rows, side, [shard.groups for shard in shards]) if len(batch) else []
        for shard, rows in zip(shards, shares, strict=False):
            if len(rows):
                if turns is not None:
                    shard.file.add(_TURNS, pa.table([column_of(turns[rows])], [_TURNS]))
                shard.file.add(_QUEUED[side], pack([batch.take(rows)]))
                shard.open_rows += len(rows)
                shard.behind = True

    def _has_work(self, shard: _Shard) -> bool:
        watermark, now = min(latest.watermark for latest in self._latest), self._latest[0].now
        is_due = (shard.due is not None and shard.due <= watermark) or (
            shard.wakeup is not None and shard.wakeup <= now
        )
        return shard.behind or is_due

    @property
    def settled(self) -> bool:
        return not self._shards or not any(map(self._has_work, self._shards))

    def settle(self) -> Iterator[Batch]:
        if not self._shards:
            return
        index, reached, zone = 0, self._reached, None
        reordering = Reordering() if self._ordered else None
        while index < len(self._shards):
            own = self._reached
            for result, turns in self._catch_up(index) if self._has_work(self._shards[index]) else ():
                if reordering and len(result):
                    marks, zone = np.maximum(result.row_watermarks, own), result.zone
                    given = marks if turns is None or result.ids is None else turns[result.ids]
                    reordering.add(replace(result, row_watermarks=marks), given)
                else:  # the other shards have yet to get this far
                    marks = np.minimum(result.row_watermarks, self._reached)
                    yield replace(result, row_watermarks=marks, watermark=self._reached)
                own, reached = max(own, result.watermark), max(reached, result.watermark)
            if not self._shards[index].behind:
                index += 1
        if reordering:
            yield from reordering.merged(replace(self._idle(), zone=zone))
        self._reached = reached
        yield self._idle()
        if self.state_bytes < self._limit // 4:
            self._whole, self._shards = restored(self._make, self._metrics, self.snapshot()), []

    def _catch_up(self, index: int) -> Iterator[tuple[Batch, Ints | None]]:
        """Take a shard through its queue. If it outgrows memory, several take its place that are still behind.

        Each result comes with the turns of the rows that it follows from.
        """
        shard, progress = self._shards[index], Progress(newest=self._newest)
        operator = restored(self._make, self._metrics, shard.snapshot())
        queue = self._queued(shard)
        for side, batch, turns in queue:
            self._metrics.accepted -= len(batch)
            yield from ((result, turns) for result in operator.process(replace(batch, progress=progress), side))
            if operator.state_bytes > self._limit and len(shard.groups) > 1:
                self._shards[index : index + 1] = parts = self._park(
                    operator.snapshot(), divided(shard.groups, _LATER_SPLIT)
                )
                for own, waiting, later in queue:
                    self._metrics.accepted -= len(waiting)
                    self._queue(waiting, own, later, parts)
                return
        for side, latest in enumerate(self._latest):
            yield from ((result, None) for result in operator.process(replace(latest, progress=progress), side))
        [shard] = self._shards[index : index + 1] = self._park(operator.snapshot(), [shard.groups])
        shard.state_bytes, shard.open_rows, shard.behind = operator.state_bytes, operator.open_rows(), False
        shard.due, shard.wakeup = operator.next_due(), operator.next_wakeup()

    def snapshot(self) -> Snapshot:
        return self._whole.snapshot() if self._whole else united([shard.snapshot() for shard in self._shards])

    def restore(self, snapshot: Snapshot) -> None:
        tables = snapshot.tables.values()
        keyed = all(table.column_names[:1] == key_names(1) for table in tables)  # a join of format 1 is not
        if self._whole and (not keyed or sum(table.nbytes for table in tables) <= self._limit // 2):
            self._whole.restore(snapshot)
        else:
            self._whole, self._shards = None, self._park(snapshot, divided(ALL_GROUPS, _FIRST_SPLIT))

    @property
    def state_bytes(self) -> int:
        return self._whole.state_bytes if self._whole else sum(shard.state_bytes for shard in self._shards)

    def holder_of(self, keys: Sequence[pa.Array]) -> Operator:
        """On disk, a copy of the key's shard is taken through the rows that wait for it."""
        if self._whole:
            return self._whole.holder_of(keys)
        shard = self._shards[self._groups.owner(keys, [shard.groups for shard in self._shards])]
        copy = restored(self._make, OperatorMetrics(rejects_errors=True), shard.snapshot())
        queued = ((side, batch) for side, batch, _ in self._queued(shard))
        for side, batch in (*queued, *enumerate(self._latest)):
            deque(copy.process(batch, side), maxlen=0)
        return copy.holder_of(keys)

    def _queued(self, shard: _Shard) -> Iterator[tuple[int, Batch, Ints | None]]:
        turns = None
        for name, table in shard.file.tables():
            if name == _TURNS:
                turns = values_of(table[_TURNS].chunk(0), np.int64)
            elif name in _QUEUED:
                side = _QUEUED.index(name)
                yield from ((side, batch, turns) for batch in unpack(table, self._latest[side].zone))

    def standing(self, now: int) -> Iterator[Batch]:
        if self._whole:
            yield from self._whole.standing(now)
        for shard in self._shards:
            yield from restored(self._make, self._metrics, shard.snapshot()).standing(now)

    def open_rows(self) -> int:
        return self._whole.open_rows() if self._whole else sum(shard.open_rows for shard in self._shards)

    def next_due(self) -> int | None:
        return self._whole.next_due() if self._whole else earliest(shard.due for shard in self._shards)

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        whole = self._whole
        if whole is None or (own := whole.row_taker(emit, decline)) is None:
            return None
        taker, taken = own, 0

        def take(values: list[Any] | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            nonlocal whole, taker, taken
            if self._whole is not whole:  # the state has gone to disk, or has come back
                whole = self._whole
                taker = (whole and whole.row_taker(emit, decline)) or decline
            taken += 1
            (taker if taken % _WEIGHED_EVERY else decline)(values, time, row_watermark, watermark, now)

        return take

    def quiet_until(self) -> int:
        return self._whole.quiet_until() if self._whole else NEVER

    def next_wakeup(self) -> int | None:
        return self._whole.next_wakeup() if self._whole else None
