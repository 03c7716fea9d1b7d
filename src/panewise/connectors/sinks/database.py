"""Writing results to a table, whatever the database."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from panewise.columns.arrays import Ints, column_of
from panewise.columns.changes import OP
from panewise.columns.frames import gathered
from panewise.connectors.encoders.base import slices
from panewise.connectors.sinks.changes import copies, group_numbers, last_of_each, netted, retracted, signs
from panewise.connectors.sinks.epochs import EPOCHS, Epochs
from panewise.connectors.sinks.server_writer import ServerWriter
from panewise.connectors.sinks.upsert_key import Identity, UpsertKey, identities
from panewise.errors import UsageError
from panewise.plan.endpoints import Delivery, PlanProperties, Sink

OURS = "Made by panewise, which adds and widens columns as its results need."  # other tables are never altered
UNTYPED = "Only nulls so far."  # a comment on a text column, which gets its real type with its first value


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def table_name(name: object) -> str:
    if not isinstance(name, str) or not name or "\0" in name or name.lower() == EPOCHS:
        raise UsageError(f"table={name!r} cannot name a table of results. Give another name.")
    return name


class TableSink(Sink):
    def wants_changelog(self, properties: PlanProperties) -> bool:
        return bool(self.primary_key) or UpsertKey.of(properties) is None

    def finds_rows_by(self, properties: PlanProperties) -> tuple[str, ...] | None:
        if key := UpsertKey.of(properties, self.primary_key):
            return key.key
        return None if properties.changelog else ()

    def guesses_key(self, properties: PlanProperties) -> bool:
        return not self.primary_key and UpsertKey.of(properties) is not None

    def check(self, properties: PlanProperties) -> None:
        """It takes any. With no key, a retraction deletes one row that equals it."""


class TableWriter(ServerWriter):
    """The table's columns are settled first, apart from the rows, so that writers never hold up each other for long."""

    epochs: Epochs  # chosen on connecting

    def __init__(self, sink: TableSink, delivery: Delivery, table: str) -> None:
        super().__init__(sink, delivery)
        self.table = table
        self.upsert_key = UpsertKey.of(delivery.properties, sink.primary_key)
        self.connection: Any = None
        self._settled: set[pa.Schema] = set()

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def settle(self, schema: pa.Schema) -> None:
        """Create the table, or make room in it for these columns."""

    @abstractmethod
    def stored(self, column: pa.Array) -> list[Any]:
        """A column's values as the client takes them."""

    @abstractmethod
    def unique_keys(self, names: list[str]) -> list[list[str]]:
        """The table's unique constraints that lie wholly within these columns."""

    @abstractmethod
    def select(self, shown: tuple[str, ...], columns: tuple[str, ...], identities: list[Identity]) -> set[Identity]:
        """Columns of the rows that have these identities, as `delete` takes them. A null equals a null."""

    @abstractmethod
    def delete(self, columns: tuple[str, ...], identities: list[Identity]) -> None: ...

    @abstractmethod
    def delete_copies(self, rows: pa.RecordBatch, counts: Ints) -> None:
        """Delete so many of the table's rows that equal each of these, which are distinct."""

    @abstractmethod
    def insert(self, rows: pa.RecordBatch) -> None: ...

    @abstractmethod
    def upsert(self, key: tuple[str, ...], rows: pa.RecordBatch) -> None:
        """Update in place the rows that have these keys, which are distinct, and insert the others.

        `ON CONFLICT` will not do: it needs a unique constraint, and takes no null for equal to another.
        """

    @property
    def index_name(self) -> str:
        return f"panewise_{hashlib.sha256(self.table.encode()).hexdigest()[:16]}"

    def indexed_columns(self, schema: pa.Schema) -> tuple[str, ...]:
        """Those by which rows are found again."""
        if self.upsert_key:
            return self.upsert_key.key
        return tuple(schema.names) if self.delivery.properties.changelog else ()

    def prepared(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """The rows in the form that the table's columns take."""
        return rows

    def disconnect(self) -> None:
        self._settled.clear()
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()

    def last_epoch(self) -> int:
        with self.transaction():
            return self.epochs.last()

    def commit(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        changelog = self.delivery.properties.changelog
        for batch in results:
            if batch.num_columns and batch.schema not in self._settled:
                with self.transaction():
                    self.settle(batch.drop_columns(OP).schema if changelog else batch.schema)
                self._settled.add(batch.schema)
        with self.transaction():
            if not self.epochs.claim(epoch):
                return
            if changelog:
                for changes in gathered(filter(len, results)):
                    self._change(self.prepared(changes))
            elif self.upsert_key:
                for rows in self.upsert_key.slices(results):
                    self._supersede(self.upsert_key, self.prepared(rows))
            else:
                for rows in slices(results):
                    self.insert(self.prepared(rows))

    def _change(self, changes: pa.RecordBatch) -> None:
        rows, retracting = changes.drop_columns(OP), retracted(changes, self.delivery.properties)
        if not self.upsert_key:
            rows, counts = netted(rows, signs(retracting))
            self.delete_copies(rows.filter(column_of(counts < 0)), -counts[counts < 0])
            for added in slices([copies(rows, counts)]):
                self.insert(added)
            return
        key = self.upsert_key.key
        last = last_of_each(group_numbers((rows[name] for name in key), len(rows)))
        self.delete(key, self._identities(rows.take(column_of(last[retracting[last]])), key))
        for standing in slices([rows.take(column_of(last[~retracting[last]]))]):
            self.upsert(key, standing)

    def _supersede(self, upsert_key: UpsertKey, results: pa.RecordBatch) -> None:
        withdrawn, rows = upsert_key.apply(results, retracted(results, self.delivery.properties), self.stored)
        key = upsert_key.key
        if upsert_key.rank:
            key = self._ranking_key(upsert_key, rows)
            if ranked := self.select(key, upsert_key.columns, withdrawn):
                ranked -= self.select(key, key, self._identities(rows, key))
            withdrawn = list(ranked)
        self.delete(key, withdrawn)
        self.upsert(key, rows)

    def _ranking_key(self, upsert_key: UpsertKey, rows: pa.RecordBatch) -> tuple[str, ...]:
        """Rows that change places would break a unique constraint halfway, unless its columns identify them."""
        unique = [name for names in self.unique_keys(rows.schema.names) for name in names]
        key = tuple(dict.fromkeys([*upsert_key.columns, *unique]))
        if unique and len(set(self._identities(rows, key))) == len(rows):  # a unique index lets nulls repeat
            return key
        return tuple(dict.fromkeys([*key, *upsert_key.member]))

    def _identities(self, rows: pa.RecordBatch, columns: tuple[str, ...]) -> list[Identity]:
        return identities([rows[name] for name in columns], len(rows), self.stored)
