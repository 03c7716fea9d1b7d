"""A join once its columns are known: which rows may go together, whether they do, and the rows that they make."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Bools, Ints, column_of, frozen, true_of, valid_of
from panewise.columns.changes import is_changelog
from panewise.columns.required import RequiredColumns
from panewise.columns.schema import Field, Schema
from panewise.columns.values import batch_of
from panewise.columns.widening import cast, conform
from panewise.errors import InputError
from panewise.expr.evaluator import Evaluated, evaluate
from panewise.expr.tree import Expr
from panewise.immutable import immutable
from panewise.state import key_names

if TYPE_CHECKING:
    from panewise.state.tables import RowTable

MOST_PAIRS = 1 << 16  # that are looked at, or given out, at once
Columns = Callable[[int], pa.Array]  # one side of some pairs: its column with this index


class Comparison(NamedTuple):
    """A value of each side, in one type."""

    left: Expr
    right: Expr


@immutable
class Condition:
    """The parts of a condition that AND joins, by what they read. Columns are numbered across both sides."""

    keys: tuple[Comparison, ...] = ()  # equal
    key_columns: tuple[tuple[str | None, str | None], ...] = ()  # the names of those that are plain columns
    null_safe: frozenset[int] = frozenset()  # the keys in which a null equals a null
    filters: tuple[tuple[Expr, ...], tuple[Expr, ...]] = ((), ())  # each on one side alone
    others: tuple[Expr, ...] = ()
    others_read: frozenset[int] = frozenset()
    at_most: tuple[Comparison, ...] = ()  # follow from `others`: the left value is no greater than the right
    at_least: tuple[Comparison, ...] = ()


@immutable
class BoundJoin:
    kind: str  # INNER, LEFT, RIGHT, FULL, SEMI or ANTI
    inputs: tuple[pa.Schema, pa.Schema]  # without the column that says what a change is
    schema: Schema
    sources: tuple[tuple[int, ...], ...]  # for each column of the results, those of which it is the first non-null
    condition: Condition
    alternatives: tuple[Condition, ...] = ()  # for SEMI and ANTI: the same, as a choice of ones that have more keys
    live: bool = False
    fine_times: tuple[int | None, ...] = (None, None)  # each input's `Schema.fine_time`

    @property
    def tests_existence(self) -> bool:
        return self.kind in ("SEMI", "ANTI")

    def keeps_unmatched(self, side: int) -> bool:
        return self.kind in (("LEFT", "FULL", "ANTI"), ("RIGHT", "FULL"))[side]

    @property
    def key_types(self) -> list[pa.DataType]:
        return [key.left.type for key in self.condition.keys]

    def for_readers(self, required: RequiredColumns) -> "BoundJoin":
        """The same, with nulls in the columns that no later step reads: gathering them is most of a join's work."""
        if required.rest:
            return self
        tables = {field.qualifier for field in self.schema} - {None}
        read = {(used.qualifier if used.qualifier in tables else None, used.name.casefold()) for used in required.hints}

        def is_read(field: Field) -> bool:
            names = {field.name.casefold(), (field.name_in_table or field.name).casefold()}
            return any(
                name in names and (field.qualifier is None or table in (None, field.qualifier)) for table, name in read
            )

        # After an edit, a retraction must repeat a row that a later step holds with only the columns that are read.
        pairs, final = zip(self.schema, self.sources, strict=False), not is_changelog(self.schema)
        sources = (own if (field.role and final) or is_read(field) else () for field, own in pairs)
        return replace(self, sources=tuple(sources))

    def keys(self, rows: pa.RecordBatch | pa.Table, side: int) -> list[pa.Array]:
        """Rows that differ in these never meet. A key that cannot be computed is null."""
        if isinstance(rows, pa.Table):
            rows = conform(rows, self.inputs[side])
        return values(self.inputs, [key[side] for key in self.condition.keys], rows, side, 0)[0]

    def keyed(self, table: pa.Table, rows: pa.Table, side: int) -> pa.Table:
        """A table of a snapshot, which is about these rows, with their keys in front."""
        keys = self.keys(rows, side)
        return pa.Table.from_arrays([*keys, *table.columns], [*key_names(len(keys)), *table.column_names])

    def rows(self, side: int, own: Columns, other: Columns, count: int) -> pa.RecordBatch:
        """The results for pairs, of which `own` is this side."""
        pairs, columns = _PairRows(self.inputs, side, own, other, count), []
        for field, sources in zip(self.schema.arrow, self.sources, strict=False):
            first, *rest = [cast(pairs.column(index), field.type) for index in sources] or [pa.nulls(count, field.type)]
            for following in rest:
                first = _first_of(first, following)
            columns.append((field, first))
        return batch_of(columns, count)


def _first_of(first: pa.Array, second: pa.Array) -> pa.Array:
    rows = np.arange(len(first))
    return pa.concat_arrays([first, second]).take(column_of(np.where(valid_of(first), rows, rows + len(first))))


class _PairRows:
    """As much of a record batch as expressions use. A column is gathered only if it is read."""

    def __init__(self, inputs: Sequence[pa.Schema], side: int, own: Columns, other: Columns, count: int) -> None:
        self._left, self._right = (other, own) if side else (own, other)
        self._width, self.num_rows = len(inputs[0]), count

    def column(self, index: int) -> pa.Array:
        return self._left(index) if index < self._width else self._right(index - self._width)


def picked(rows: pa.RecordBatch, indices: Ints) -> Columns:
    """These rows, and nulls for -1."""
    first = int(indices[0]) if len(indices) else -1
    if first >= 0 and indices[-1] == first + len(indices) - 1 and (indices[1:] > indices[:-1]).all():
        return rows.slice(first, len(indices)).column  # type: ignore[no-any-return]
    chosen = column_of(indices, valid=indices >= 0)
    return lambda index: rows.column(index).take(chosen)


def kept(table: "RowTable", ids: Ints) -> Columns:
    """These rows of a table in the state, and nulls for 0."""
    return partial(table.packer.column, table.packed(ids))


def nulls(schema: pa.Schema, count: int) -> Columns:
    return lambda index: pa.nulls(count, schema.field(index).type)


def values(
    inputs: Sequence[pa.Schema], expressions: Sequence[Expr], rows: pa.RecordBatch, side: int, now: int
) -> tuple[list[pa.Array], Evaluated]:
    """Values that depend on one side alone, with nulls where they cannot be computed."""
    pairs = _PairRows(inputs, side, rows.column, nulls(inputs[1 - side], len(rows)), len(rows))
    evaluated = evaluate(expressions, pairs, now)
    if evaluated.kept is None:
        return evaluated.columns, evaluated
    places = np.full(len(rows), -1)
    places[evaluated.kept] = np.arange(len(evaluated.kept))
    return [column.take(column_of(places, valid=places >= 0)) for column in evaluated.columns], evaluated


class Pairs(NamedTuple):
    """Rows of a batch, in order, each beside a row of the other side."""

    own: Ints
    found: Ints
    start: int  # the rows before this one had all their pairs earlier
    done: int  # and those before this one have had them now

    def padded(self, matched: Bools, nothing: int) -> tuple[Ints, Ints]:
        """The pairs, and `nothing` beside each finished row that has had none. `matched` keeps track of that."""
        matched[self.own] = True
        alone = np.flatnonzero(~matched[self.start : self.done]) + self.start
        if not len(alone):
            return self.own, self.found
        places = self.own.searchsorted(alone)
        return np.insert(self.own, places, alone), np.insert(self.found, places, nothing)


def pairs_of(fill: Callable[[int, Ints, Ints], tuple[int, int]], rows: int) -> Iterator[Pairs]:
    """What one of the kernels that list pairs gives for so many rows, in parts of bounded size."""
    start, room = 0, min(16 * rows, MOST_PAIRS)
    while start < rows:
        own, found = np.empty(room, np.int64), np.empty(room, np.int64)
        done, count = fill(start, own, found)
        yield Pairs(frozen(own[:count]), frozen(found[:count]), start, done)
        start, room = done, MOST_PAIRS


class Matcher:
    """Applies a condition. One that cannot be computed stops a finite job; in a live one, it does not hold."""

    def __init__(self, join: BoundJoin, notice: Callable[[str], None], condition: Condition | None = None) -> None:
        self.join, self.condition, self._notice = join, condition or join.condition, notice

    def values(self, expressions: Sequence[Expr], rows: pa.RecordBatch, side: int, now: int) -> list[pa.Array]:
        columns, evaluated = values(self.join.inputs, expressions, rows, side, now)
        self._check(evaluated)
        return columns

    def keys(self, rows: pa.RecordBatch, side: int, now: int) -> tuple[list[pa.Array], Bools]:
        """Each row's keys, and whether with those it could match at all."""
        keys = self.values([key[side] for key in self.condition.keys], rows, side, now)
        able = np.ones(len(rows), np.bool_)
        for index, key in enumerate(keys):
            if key.null_count and index not in self.condition.null_safe:
                able &= valid_of(key)
            if pa.types.is_floating(key.type):
                able &= ~true_of(pc.is_nan(key))
        return keys, able

    def passes(self, rows: pa.RecordBatch, side: int, now: int) -> Bools:
        """Whether each row meets what the condition asks of its side alone."""
        passing = np.zeros(len(rows), np.bool_)
        others = partial(nulls, self.join.inputs[1 - side])
        every = np.arange(len(rows))
        passing[self._holding(self.condition.filters[side], side, rows, every, lambda at: others(len(at)), now)] = True
        return passing

    def candidates(self, rows: pa.RecordBatch, side: int, now: int) -> tuple[list[pa.Array], Bools]:
        """Each row's keys, and whether some row of the other side could match it."""
        keys, able = self.keys(rows, side, now)
        return keys, able & self.passes(rows, side, now) if self.condition.filters[side] else able

    def matching(
        self, pairs: Pairs, rows: pa.RecordBatch, side: int, other: Callable[[Ints], Columns], now: int
    ) -> Pairs:
        """Those of these pairs with equal keys for which the rest of the condition holds."""
        if not (self.condition.others and len(pairs.own)):
            return pairs
        at = self._holding(self.condition.others, side, rows, pairs.own, lambda at: other(pairs.found[at]), now)
        return (
            pairs
            if len(at) == len(pairs.own)
            else pairs._replace(own=frozen(pairs.own[at]), found=frozen(pairs.found[at]))
        )

    def _holding(
        self,
        tests: Sequence[Expr],
        side: int,
        rows: pa.RecordBatch,
        own: Ints,
        other: Callable[[Ints], Columns],
        now: int,
    ) -> Ints:
        """The numbers of the pairs that pass every test."""
        at = np.arange(len(own))
        for test in tests:
            pairs = _PairRows(self.join.inputs, side, picked(rows, own[at]), other(at), len(at))
            evaluated = evaluate((), pairs, now, test)
            self._check(evaluated)
            if evaluated.kept is not None:
                at = at[evaluated.kept]
        return at

    def _check(self, evaluated: Evaluated) -> None:
        if len(evaluated.failed):
            cause = evaluated.why(int(evaluated.failed[0]))
            if not self.join.live:
                raise InputError(f"In a join's condition, {cause}")
            self._notice(f"Some rows match nothing in a join, since {cause}")


def only(columns: Sequence[pa.Array], able: Bools) -> list[pa.Array]:
    """Some rows of these columns."""
    return list(columns) if able.all() else [column.filter(column_of(able)) for column in columns]
