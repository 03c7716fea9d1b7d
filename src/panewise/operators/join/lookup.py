"""Lookups: rows meet a table that is read as it is needed, and is no part of any checkpoint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from panewise.columns.arrays import empty_rows
from panewise.columns.changes import is_changelog
from panewise.columns.schema import Schema
from panewise.columns.widening import conform, widened
from panewise.errors import InputError, PanewiseError
from panewise.operators.contract import NO_INTS, Batch, Operator, OperatorContext, Snapshot
from panewise.operators.join.caching import Caching
from panewise.operators.join.finite import looked_up, waiting_rows
from panewise.operators.join.key_cache import KeyCache
from panewise.operators.join.matching import BoundJoin, Matcher
from panewise.operators.join.recall import marked
from panewise.operators.join.sorted_rows import SortedRows
from panewise.operators.portable import unpack
from panewise.windows.grid import NEVER

_CHECK_FILES_MS = 1000


class TableRows(NamedTuple):
    schema: Schema
    rows: pa.RecordBatch


class TableReader(ABC):
    """How a lookup gets at its table. A database that is away is waited for."""

    is_database: bool
    can_be_asked: bool  # whether rows come one by one from a database, so that they can be fetched by key
    latest: tuple[TableRows, int, object] | None = None  # as last read whole, when, and its `version` then

    @abstractmethod
    def meet(self, names: Sequence[str]) -> None:
        """Learn the columns of the rows that it is looked up for: a use of one of those says nothing of its own."""

    @abstractmethod
    def whole(self) -> TableRows: ...

    @abstractmethod
    def version(self) -> object:
        """What changes when the table's files do. None if it has none."""

    @abstractmethod
    def is_larger(self, rows: int) -> bool: ...

    @abstractmethod
    def asked_by(self, names: Sequence[str]) -> Sequence[str]:
        """Those of these columns by whose values rows can be asked for."""

    @abstractmethod
    def fetch(self, names: Sequence[str], keys: Sequence[tuple[Any, ...]]) -> TableRows:
        """The rows that have these keys, and perhaps others."""


class LookupOperator(Operator):
    """`bind` gives the join for a table with some columns. `side` is the table's."""

    def __init__(
        self, rows: Schema, bind: Callable[[Schema], BoundJoin], side: int, caching: Caching, context: OperatorContext
    ) -> None:
        assert context.table
        self._bind, self._side, self._caching, self._table = bind, side, caching, context.table
        self._metrics, self._required = context.metrics, context.required
        self._table.meet(rows.names)
        self._columns: Schema | None = None  # the table's, the widest so far
        self._join: BoundJoin | None = None
        self._cache: KeyCache | None = None
        self._whole: SortedRows | None = None
        self._next_check = NEVER
        self._rows, self._waiting = rows, list[Batch]()

    def restore(self, snapshot: Snapshot) -> None:
        """Only a checkpoint of format 1 has anything for it: rows that were waiting for the table."""
        arrow, zone = self._rows.arrow, self._rows.zone
        for name, table in snapshot.tables.items():
            self._waiting += waiting_rows(table, arrow, zone) if name == "waiting" else unpack(table, zone)
        self._waiting = [replace(batch, rows=conform(batch.rows, arrow), watermark=NEVER) for batch in self._waiting]
        if snapshot.shared:
            self._waiting.append(Batch(empty_rows(arrow), NO_INTS, NO_INTS, snapshot.shared["watermark"], 0, zone))

    @property
    def settled(self) -> bool:
        return not self._waiting

    def settle(self) -> Iterator[Batch]:
        while self._waiting:
            yield from self._take(self._waiting.pop(0))

    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        yield from self.settle()
        yield from self._take(batch)

    def _take(self, batch: Batch) -> Iterator[Batch]:
        if self._join is None:
            self._begin(batch.now)
        if len(batch):
            table = self._by_key(batch) if self._cache else self._held_whole(batch.now)
            assert self._join
            join = marked if is_changelog(self._join.schema) else looked_up
            yield from join(self._conformed(batch), table, self._metrics)
        assert self._join
        yield batch.take(NO_INTS, empty_rows(self._join.schema.arrow))

    def _conformed(self, batch: Batch) -> Batch:
        """With a null column for each name in the condition that may still appear in the rows."""
        assert self._join
        rows, wanted = batch.rows, self._join.inputs[1 - self._side]
        for index, field in enumerate(wanted):
            if field.name not in rows.schema.names:
                rows = rows.add_column(index, field, pa.nulls(len(rows), field.type))
        return batch if rows is batch.rows else replace(batch, rows=rows)

    def _begin(self, now: int) -> None:
        table, caching = self._table, self._caching
        small = caching.whole is None and table.can_be_asked and not table.is_larger(caching.rows)
        if table.can_be_asked and not (caching.whole or small):
            self._follow(table.fetch([], []).schema, by_key=True)
        if self._cache is None:
            self._held_whole(now)

    def _follow(self, columns: Schema, *, by_key: bool) -> bool:
        """Bind the join again if the table's columns have widened, and say whether they had."""
        wider = columns if self._columns is None else widened(self._columns, columns)
        if wider == self._columns:
            return False
        self._columns, self._join = wider, self._bind(wider).for_readers(self._required)
        self.found_schema = self._join.schema
        asked = self._askable(self._join) if by_key else {}
        self._cache = KeyCache(self._join, self._side, asked, self._caching) if asked else None
        if self._cache and wider.open_ended:  # no row with a column may have been fetched yet
            self.found_schema = replace(self.found_schema, open_ended=True)
        return True

    def _askable(self, join: BoundJoin) -> dict[str, int]:
        """The table's columns by which to ask, each with the number of its key. A time's spelling is too unsure."""
        condition, kinds = join.condition, join.key_types
        keys = {
            name: index
            for index, key in enumerate(condition.keys)
            if (name := condition.key_columns[index][self._side]) and index not in condition.null_safe
            if not (pa.types.is_nested(kinds[index]) or pa.types.is_temporal(kinds[index]))
            or pa.types.is_date(kinds[index])
        }
        return {name: keys[name] for name in self._table.asked_by(list(keys))}

    def _by_key(self, batch: Batch) -> SortedRows:
        while self._cache and self._join:
            cache, join = self._cache, self._join
            keys = cache.keys_for(Matcher(join, self._metrics.notice), self._conformed(batch))
            if len(stale := cache.stale(keys, batch.now)):
                columns, rows = self._table.fetch(cache.names, cache.values(stale))
                if self._follow(columns, by_key=True):
                    continue
                cache.fill(stale, conform(rows, join.inputs[self._side]), batch.now)
            return SortedRows(join, cache.rows(keys, batch.now), self._side, batch.now, self._metrics.notice)
        return self._held_whole(batch.now)

    def _held_whole(self, now: int) -> SortedRows:
        table = self._table
        if table.latest is None:
            table.latest = self._read(now)
        elif self._is_stale(now):
            self._read_again(now)
        if self._whole is None:
            columns, rows = table.latest[0]
            self._follow(columns, by_key=False)
            assert self._join
            rows = conform(rows, self._join.inputs[self._side])
            self._whole = SortedRows(self._join, rows, self._side, now, self._metrics.notice)
        return self._whole

    def _read(self, now: int) -> tuple[TableRows, int, object]:
        version = self._table.version()
        return self._table.whole(), now, version

    def _is_stale(self, now: int) -> bool:
        assert self._table.latest
        (_, then, version), every, phase = self._table.latest, self._caching.refresh_ms, self._caching.phase_ms
        if every is None or now < self._next_check:
            return False
        due = then + every if phase is None else then + every - (then - phase) % every
        if now < due:
            return False
        if self._table.is_database:
            return True
        self._next_check = now + min(every or _CHECK_FILES_MS, _CHECK_FILES_MS)
        return self._table.version() != version

    def _read_again(self, now: int) -> None:
        """A file that is half written, or gone for a moment, must not leave rows without their matches."""
        table = self._table
        assert table.latest
        try:
            latest = self._read(now)
            if table.version() != latest[2]:
                return
            (columns, _), (known, _) = latest[0], table.latest[0]
            if not len(columns) or not columns.open_ended:
                self._check_columns(known, columns)
            self._bind(widened(self._columns or known, columns))
        except (PanewiseError, OSError) as error:
            if table.is_database:
                raise
            self._metrics.notice(f"{table} cannot be read again, so its rows stay as they were: {error}")
        else:
            table.latest, self._whole = latest, None

    def _check_columns(self, known: Schema, columns: Schema) -> None:
        if gone := [field.name for field in known if field.type != pa.null() and not columns.get(field.name)]:
            raise InputError(f"{self._table} has lost its column {gone[0]!r}.")
