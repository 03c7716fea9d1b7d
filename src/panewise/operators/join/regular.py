"""Regular joins: both sides are kept, and each change of one gives the changes of the result.

A side that can change holds equal rows once, with a count, so that a retraction finds its row at once. For EXISTS and
IN, the right side keeps only what the condition reads, and only a row's first copy and last are news to the left.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, column_of, frozen
from panewise.columns.changes import (
    DELETE,
    INSERT,
    UPDATE_AFTER,
    UPDATE_BEFORE,
    Ops,
    is_changelog,
    ops_of,
    repaired,
    signs_of,
    with_ops,
    without_ops,
)
from panewise.kernels import joins
from panewise.operators.contract import Batch, OperatorContext, as_inserts, earliest
from panewise.operators.join.base import SIDES, JoinOperator, forget_empty, interned
from panewise.operators.join.matching import BoundJoin, Pairs, kept, pairs_of, picked
from panewise.state.keyed import KeyedState
from panewise.windows.grid import FOREVER, NEVER

_STANDING_ROWS = 1 << 14


class _Side:
    def __init__(self, state: KeyedState, join: BoundJoin, side: int, ttl_ms: int | None, *, changing: bool) -> None:
        self.changing, self.distinct = changing, join.tests_existence and side == 1
        self._schema = schema = join.inputs[side]
        if self.distinct:
            read = {index - len(join.inputs[0]) for index in join.condition.others_read}
            self._schema = pa.schema(
                own if index in read else own.with_type(pa.null()) for index, own in enumerate(schema)
            )
            schema = pa.schema(
                [*self._schema, *((f"[key {index}]", kind) for index, kind in enumerate(join.key_types))]
            )
        self.store = state.rows(SIDES[side], schema, unique=changing or self.distinct)
        # Where each pair is a result and no more, there is nothing to count.
        plain = join.kind == "INNER" and not is_changelog(join.schema)
        self.counts = None if plain else self.store.rows.column(joins.COUNTS, "counts")
        self.ttl = state.time_to_live(ttl_ms, self.store.rows)
        self.alone = joins.IF_UNMATCHED if join.keeps_unmatched(side) else joins.NEVER_ALONE
        if join.kind == "SEMI" and side == 0:
            self.alone = joins.IF_MATCHED

    def add(self, rows: pa.RecordBatch, key_columns: Sequence[pa.Array], keys: Ints, able: Bools) -> Ints:
        """The ids of the rows that could match, and 0 for the others."""
        if self.distinct:
            own = [rows[field.name] if field.type != pa.null() else pa.nulls(len(rows)) for field in self._schema]
            rows = (
                pa.RecordBatch.from_arrays([*own, *key_columns], schema=self.store.rows.schema)
                if own or key_columns
                else rows
            )
        if able.all():
            return self.store.add(keys, rows)
        ids = np.zeros(len(rows), np.int64)
        ids[able] = self.store.add(keys[able], rows.filter(column_of(able)))
        return frozen(ids)


class RegularJoinOperator(JoinOperator):
    """A row that expires is forgotten, and its results stand."""

    tells_causes = True

    def __init__(
        self,
        join: BoundJoin,
        context: OperatorContext,
        counted: Sequence[bool],
        changing: Sequence[bool],
        ttls_ms: Sequence[int | None],
    ) -> None:
        super().__init__(join, context, counted)
        self._state = context.keyed_state(join.key_types)
        self._sides = [_Side(self._state, join, side, ttls_ms[side], changing=changing[side]) for side in (0, 1)]

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        self._admitted(batch, side)
        for own in self._sides:
            self._remove(own, own.ttl.expired(batch.now))
        if len(batch):
            yield from self._take(batch, side)
        yield self._passing(FOREVER if min(self._watermarks) >= FOREVER else NEVER, batch.now)

    def _remove(self, own: _Side, ids: Ints) -> None:
        if len(ids):
            keys = own.store.keys_of(ids)
            own.store.remove(ids)
            forget_empty(self._state, [each.store for each in self._sides], keys)

    def _take(self, batch: Batch, side: int) -> Iterator[Batch]:
        own, other, now = self._sides[side], self._sides[1 - side], batch.now
        rows = without_ops(batch.rows) if own.changing else batch.rows
        key_columns, able = self._matcher.candidates(rows, side, now)
        keys = interned(self._state, key_columns, able)
        ids = own.add(rows, key_columns, keys, able)
        if own.counts is None or other.counts is None:
            own.ttl.touch(ids[able], now)
            for pairs in self._pairs(rows, side, keys, now):
                yield self._caused(self._rows(rows, side, pairs.own, pairs.found), batch, pairs.own)
            return
        ops = ops_of(batch.rows) if own.changing else np.full(len(rows), INSERT, np.int8)
        counts, signs, copies = (own.counts.values, other.counts.values), signs_of(ops), np.empty(len(rows), np.int64)
        joins.count_copies(counts[0], ids, signs, copies)
        own.ttl.touch(ids[able & (signs > 0)], now)
        if own.distinct:
            signs[copies != np.maximum(signs, 0)] = 0
        partners, flags = np.zeros(len(rows), np.int64), np.array([not self._join.tests_existence, other.distinct])
        for changes, found, start, done in self._pairs(rows, side, np.where(signs == 0, 0, keys), now):
            tape = np.empty((4, 2 * len(changes) + done - start), np.int64)
            size = joins.join_changes(
                *counts, ids, signs, copies, partners, changes, found, start, done, flags, own.alone, other.alone, tape
            )
            yield from self._played(tape[:, :size], rows, ops, side, batch)
        if own.changing:
            self._remove(own, np.unique(ids[able & (counts[0]["copies"][ids] == 0)]))

    def _pairs(self, rows: pa.RecordBatch, side: int, keys: Ints, now: int) -> Iterator[Pairs]:
        other = self._sides[1 - side].store
        firsts, lasts = (other.lists.values[end][keys].astype(np.int64) for end in ("first", "last"))
        for candidates in pairs_of(partial(joins.follow, other.links.values, firsts, lasts), len(rows)):
            yield self._matcher.matching(candidates, rows, side, partial(kept, other.rows), now)

    def _rows(self, rows: pa.RecordBatch, side: int, own: Ints, found: Ints) -> pa.RecordBatch:
        return self._join.rows(side, picked(rows, own), kept(self._sides[1 - side].store.rows, found), len(own))

    def _played(self, tape: Ints, rows: pa.RecordBatch, ops: Ops, side: int, batch: Batch) -> Iterator[Batch]:
        changelog = is_changelog(self._join.schema)
        codes = _codes(tape, ops) if changelog else ops
        for part in _each_copy(np.abs(tape[3])):
            results = self._rows(rows, side, tape[1, part], tape[2, part])
            results = with_ops(results, repaired(codes, part)) if changelog else results
            yield self._caused(results, batch, tape[0, part])

    def _caused(self, results: pa.RecordBatch, batch: Batch, causes: Ints) -> Batch:
        return replace(self._results(results, np.zeros_like(causes), NEVER, batch.now), ids=batch.ids_of(causes))

    def standing(self, now: int) -> Iterator[Batch]:
        """Rows that can match nothing, as with a null key, are not held, and so are not among these."""
        keys = self._state.keys.live()
        for side, own in enumerate(self._sides):
            held = own.store.members(keys) if side == 0 or own.alone != joins.NEVER_ALONE else keys[:0]
            for start in range(0, len(held), _STANDING_ROWS):
                for results in self._standing(held[start : start + _STANDING_ROWS], side, now):
                    yield as_inserts(results, now, self._join.schema.zone)

    def _standing(self, ids: Ints, side: int, now: int) -> Iterator[pa.RecordBatch]:
        """The results that these rows are on their own and, for the left's, in pairs."""
        own, other = self._sides[side], self._sides[1 - side]
        assert own.counts is not None and other.counts is not None
        rows, counts = own.store.take(ids), own.counts.values[ids]
        for part in _each_copy(counts["alone"].copy()):
            yield self._rows(rows, side, part, np.zeros_like(part))
        if side == 0 and not self._join.tests_existence:
            for pairs in self._pairs(rows, side, own.store.keys_of(ids), now):
                for part in _each_copy(counts["copies"][pairs.own] * other.counts.values["copies"][pairs.found]):
                    yield self._rows(rows, side, pairs.own[part], pairs.found[part])

    def _tables(self) -> dict[str, pa.Table]:
        return self._state.tables()

    def _load(self, tables: Mapping[str, pa.Table]) -> None:
        self._state.restore(tables)

    @property
    def state_bytes(self) -> int:
        return self._state.nbytes

    def next_wakeup(self) -> int | None:
        return earliest(side.ttl.next_wakeup() for side in self._sides)


def _each_copy(copies: Ints) -> Iterator[Ints]:
    """Each index as often as `copies` says, in parts of bounded size."""
    if (copies == 1).all():
        return iter([np.arange(len(copies))] if len(copies) else [])
    parts = pairs_of(partial(joins.count_off, np.zeros(len(copies), np.int64), copies), len(copies))
    return (pairs.own for pairs in parts)


def _codes(tape: Ints, ops: Ops) -> Ops:
    """A retraction and the next result are an update if they are of one row of the other side, and for one cause."""
    changes, _, found, weights = tape
    codes = np.where(weights < 0, DELETE, INSERT).astype(np.int8)
    updated = (
        (changes[1:] == changes[:-1] + 1) & (ops[changes[:-1]] == UPDATE_BEFORE) & (ops[changes[1:]] == UPDATE_AFTER)
    )
    one_cause = updated | (changes[1:] == changes[:-1])
    updates = np.flatnonzero((weights[:-1] == -1) & (weights[1:] == 1) & (found[1:] == found[:-1]) & one_cause)
    codes[updates], codes[updates + 1] = UPDATE_BEFORE, UPDATE_AFTER
    return codes
