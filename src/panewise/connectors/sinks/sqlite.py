"""The SQLite sink."""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints
from panewise.columns.types import is_binary
from panewise.connectors.databases.sqlite import path_of
from panewise.connectors.encoders.value_text import decoded, text_of
from panewise.connectors.server import Unavailable, check_options
from panewise.connectors.sinks.database import OURS, TableSink, TableWriter, quoted, table_name
from panewise.connectors.sinks.epochs import EPOCHS, EpochTable
from panewise.connectors.sinks.upsert_key import Identity
from panewise.errors import OutputError
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, Writer


@immutable
class SqliteSink(TableSink):
    path: Path
    table: str = "results"
    primary_key: tuple[str, ...] = ()

    @staticmethod
    def parse(url: str, options: Mapping[str, Any]) -> "SqliteSink":
        path, options = path_of(url, options)
        check_options(options, ["table"], "SQLite output")
        return SqliteSink(path, table_name(options.get("table", "results")))

    def __str__(self) -> str:
        return f"sqlite:///{self.path}?table={self.table}"

    def open(self, delivery: Delivery) -> Writer:
        return _SqliteWriter(self, delivery, self.table).opened()


def _type_name(kind: pa.DataType) -> str:
    """Decimals and times are text, as SQLite has no exact type for them."""
    if pa.types.is_dictionary(kind):
        return _type_name(kind.value_type)
    if pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind != pa.uint64()):
        return "INTEGER"
    return "" if kind == pa.null() else "REAL" if pa.types.is_floating(kind) else "BLOB" if is_binary(kind) else "TEXT"


def _wider(old: str, new: str) -> str:
    """An INTEGER column keeps a fraction as it is, but would turn the text 007 into 7."""
    if {old, new} == {"INTEGER", "REAL"}:
        return old
    return old or new if old == new or "" in (old, new) else "TEXT"


def _same(columns: tuple[str, ...]) -> str:
    return " AND ".join(f"old.{quoted(name)} IS ?" for name in columns) or "1"


class _SqliteWriter(TableWriter):
    sink: SqliteSink
    epochs: EpochTable

    def connect(self) -> None:
        self.connection = sqlite3.connect(self.sink.path, timeout=2, isolation_level=None, check_same_thread=False)
        # SQLite's own conversion keeps only 15 digits of a float.
        self.connection.create_function("exact_text", 1, lambda v: repr(v) if isinstance(v, int | float) else v)
        self.connection.execute("PRAGMA legacy_alter_table = ON")  # lets a table be replaced under its views
        self.connection.execute("PRAGMA fullfsync = ON")  # on macOS, fsync alone does not reach the medium
        self.epochs = EpochTable(self.connection.execute, EPOCHS, self.delivery.job_id, self.table, "?")

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise Unavailable(str(error)) from None
            hint = "" if self.sink.path.parent.is_dir() else f" There is no folder {self.sink.path.parent}."
            raise OutputError(f"Cannot write to {self.sink}: {error}.{hint}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        self.epochs.create()
        yield
        self.connection.execute("COMMIT")

    def settle(self, schema: pa.Schema) -> None:
        execute, table = self.connection.execute, quoted(self.table)
        wanted = {column.name: _type_name(column.type) for column in schema}
        parts = execute(
            "SELECT type, sql FROM sqlite_master WHERE tbl_name = ? COLLATE NOCASE", [self.table]
        ).fetchall()
        if not parts:
            self._create(table, wanted)
        elif not any(OURS in (sql or "") for _, sql in parts):
            return
        known = dict(execute("SELECT name, type FROM pragma_table_info(?)", [self.table]))
        for name in wanted:
            if name not in known:
                execute(f"ALTER TABLE {table} ADD COLUMN {quoted(name)} {wanted[name]}")
                known[name] = wanted[name]
        widened = {name: _wider(old, wanted.get(name, old)) for name, old in known.items()}
        if widened != known:  # SQLite cannot change a column's type in place
            copy = quoted(f"{self.index_name}_wider")
            self._create(copy, widened)
            values = [f"exact_text({quoted(n)})" if kind == "TEXT" else quoted(n) for n, kind in widened.items()]
            execute(f"INSERT INTO {copy} SELECT {', '.join(values)} FROM {table}")
            execute(f"DROP TABLE {table}")
            execute(f"ALTER TABLE {copy} RENAME TO {table}")
            for kind, sql in parts:
                if kind != "table" and sql:
                    execute(sql)
        if columns := ", ".join(map(quoted, self.indexed_columns(schema))):
            execute(f"CREATE INDEX IF NOT EXISTS {self.index_name} ON {table} ({columns})")

    def _create(self, table: str, types: dict[str, str]) -> None:
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
        self.connection.execute(f"CREATE TABLE {table} (/* {OURS} */ {columns})")

    def stored(self, column: pa.Array) -> list[Any]:
        column = decoded(column)
        name = _type_name(column.type)
        values: list[Any] = (text_of(column) if name == "TEXT" else column).to_pylist()
        if name == "REAL" and pc.is_nan(column).true_count:  # which SQLite would store as a null
            return ["NaN" if value is not None and math.isnan(value) else value for value in values]
        return values

    def unique_keys(self, names: list[str]) -> list[list[str]]:
        indexes = self.connection.execute(
            "SELECT list.name, info.name FROM pragma_index_list(:table) AS list, pragma_index_info(list.name) AS info "
            "WHERE list.\"unique\" UNION ALL SELECT '', name FROM pragma_table_info(:table) WHERE pk",
            {"table": self.table},
        )
        written, keys = {name.lower(): name for name in names}, defaultdict(list)
        for index, column in indexes:
            keys[index].append(written.get((column or "").lower(), ""))
        return [key for key in keys.values() if all(key)]

    def select(self, shown: tuple[str, ...], columns: tuple[str, ...], identities: list[Identity]) -> set[Identity]:
        names = ", ".join(f"old.{quoted(name)}" for name in shown)
        query = f"SELECT {names} FROM {quoted(self.table)} AS old WHERE {_same(columns)}"
        return {row for identity in identities for row in self.connection.execute(query, identity)}

    def delete(self, columns: tuple[str, ...], identities: list[Identity]) -> None:
        self.connection.executemany(f"DELETE FROM {quoted(self.table)} AS old WHERE {_same(columns)}", identities)

    def delete_copies(self, rows: pa.RecordBatch, counts: Ints) -> None:
        table = quoted(self.table)
        copies = f"SELECT rowid FROM {table} AS old WHERE {_same(tuple(rows.schema.names))} LIMIT ?"
        values = zip(*map(self.stored, rows.columns), counts.tolist(), strict=True)
        self.connection.executemany(f"DELETE FROM {table} WHERE rowid IN ({copies})", values)

    def upsert(self, key: tuple[str, ...], rows: pa.RecordBatch) -> None:
        table, others = quoted(self.table), [name for name in rows.schema.names if name not in key]
        names, keys = [*others, *key], [self.stored(rows[name]) for name in key]
        values = [*(self.stored(rows[name]) for name in others), *keys]
        if others:
            changes = ", ".join(f"{quoted(name)} = ?" for name in others)
            update = f"UPDATE {table} AS old SET {changes} WHERE {_same(key)}"
            self.connection.executemany(update, zip(*values, strict=True))
        self.connection.executemany(
            f"INSERT INTO {table} ({', '.join(map(quoted, names))}) SELECT {', '.join('?' * len(names))} "
            f"WHERE NOT EXISTS (SELECT 1 FROM {table} AS old WHERE {_same(key)})",
            zip(*values, *keys, strict=True),
        )

    def insert(self, rows: pa.RecordBatch) -> None:
        names, slots = ", ".join(map(quoted, rows.schema.names)), ", ".join("?" * rows.num_columns)
        values = zip(*map(self.stored, rows.columns), strict=True)
        self.connection.executemany(f"INSERT INTO {quoted(self.table)} ({names}) VALUES ({slots})", values)
