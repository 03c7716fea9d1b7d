"""The MySQL and MariaDB sink. Values travel as literals, many rows to a statement."""

import binascii
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints, bytes_of, column_of, true_of
from panewise.columns.types import TEXT, is_binary
from panewise.columns.values import text_column, with_nulls
from panewise.connectors.databases import mysql
from panewise.connectors.encoders.value_text import content, decoded, encoded, filled, joined, present, text_of
from panewise.connectors.server import Address
from panewise.connectors.sinks.database import OURS, UNTYPED, TableSink, TableWriter, quoted, table_name
from panewise.connectors.sinks.epochs import EPOCHS, MysqlEpochTable, NoEpochs
from panewise.connectors.sinks.upsert_key import Identity
from panewise.errors import OutputError, did_you_mean
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, Writer

# A quote is then the only special character in a literal or a name, and a value that does not fit is an error.
_SESSION = (
    "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', "
    "innodb_lock_wait_timeout = 2, lock_wait_timeout = 2"
)
_TYPES = (
    (pa.types.is_boolean, "tinyint"),
    (pa.types.is_uint64, "decimal(65,0)"),
    (pa.types.is_integer, "bigint"),
    (pa.types.is_floating, "double"),
    (pa.types.is_timestamp, "datetime(6)"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time(6)"),
    (is_binary, "longblob"),
)
_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint", "bit", "year")
_DENIED = (1044, 1142, 1143)
_OUT_OF_RANGE = 1690
_STATEMENT_ROWS, _STATEMENT_BYTES = 500, 1 << 20


@immutable
class MysqlSink(TableSink):
    address: Address
    table: str = "results"
    primary_key: tuple[str, ...] = ()

    @staticmethod
    def parse(url: str, options: Mapping[str, Any]) -> "MysqlSink":
        address = mysql.address_of(url, options)
        return MysqlSink(address, table_name(address.options.get("table", "results")))

    def __str__(self) -> str:
        return f"{self.address}?table={self.table}"

    def open(self, delivery: Delivery) -> Writer:
        return _MysqlWriter(self, delivery, self.table).opened()


class _Column(NamedTuple):
    family: str  # its type, without lengths
    declared: str
    comment: str
    charset: str | None
    collation: str | None

    def comparable(self, value: str) -> str:
        """A value as the column would hold it, so that it equals what was stored and can use an index."""
        if self.collation:
            return f"CONVERT({value} USING {self.charset}) COLLATE {self.collation}"
        if self.family in _INTEGERS:
            return f"CAST({value} AS DECIMAL(20))"
        if self.family in ("decimal", "datetime", "timestamp", "date", "time", "json"):
            return f"CAST({value} AS {self.declared.split()[0].replace('timestamp', 'datetime')})"
        return f"CAST({value} AS FLOAT)" if self.family == "float" else value


def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _type_name(kind.value_type)
    if pa.types.is_decimal(kind):
        return f"decimal(65,{kind.scale})" if 0 <= kind.scale <= 27 else "longtext"
    return "" if kind == pa.null() else next((name for matches, name in _TYPES if matches(kind)), "longtext")


def _scale(type_name: str) -> int:
    return int(type_name.partition(",")[2].rstrip(")") or 0)


def _portions(texts: pa.Array) -> Iterator[pa.Array]:
    """As many values at a time as one statement can take."""
    offsets, start = bytes_of(texts)[0], 0
    while start < len(texts):
        fitting = int(np.searchsorted(offsets, offsets[start] + _STATEMENT_BYTES)) - 1 - start
        count = min(max(fitting, 1), _STATEMENT_ROWS)
        yield texts.slice(start, count)
        start += count


def _listed(texts: pa.Array, between: str) -> str:
    return content(joined(texts, between)).decode().removesuffix(between)


class _MysqlWriter(TableWriter):
    sink: MysqlSink

    def __init__(self, sink: MysqlSink, delivery: Delivery, table: str) -> None:
        super().__init__(sink, delivery, table)
        self._relation = quoted(table)
        self._columns: dict[str, _Column] = {}  # by case-folded name
        self._unique: list[list[str]] = []
        self._warned = False

    def _execute(self, statement: str, parameters: Any = None) -> Any:
        cursor = self.connection.cursor()
        cursor.execute(statement, parameters)
        return cursor

    def _about(self, view: str, columns: str, table: str) -> list[Any]:
        where = "table_schema = database() AND table_name = %s"
        return list(self._execute(f"SELECT {columns} FROM information_schema.{view} WHERE {where}", [table]))

    def connect(self) -> None:
        self.connection = mysql.connect(self.sink.address)
        self._execute(_SESSION)
        self.epochs = MysqlEpochTable(self._execute, self.delivery.job_id, self.table)
        try:
            if not self._about("tables", "1", EPOCHS):
                self._execute(f"CREATE TABLE IF NOT EXISTS {EPOCHS} ({MysqlEpochTable.COLUMNS}) ENGINE = InnoDB")
            self.epochs.last()
        except mysql.client().OperationalError as error:
            if error.args[0] not in _DENIED:
                raise
            if not self.upsert_key:
                raise OutputError(
                    f"Cannot write to {self.sink}: to write each result once, the job needs the table {EPOCHS}. "
                    f"Run GRANT CREATE, SELECT, INSERT, UPDATE ON `{self.sink.address.path}`.{EPOCHS} TO its user."
                ) from None
            self.epochs = NoEpochs()

    def disconnect(self) -> None:
        with suppress(mysql.client().Error):
            super().disconnect()

    def translated(self) -> AbstractContextManager[None]:
        return mysql.translated(self.sink.address, OutputError, f"write to {self.sink}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.begin()
        yield
        self.connection.commit()

    def settle(self, schema: pa.Schema) -> None:
        """The server commits at each change to a table, so a named lock keeps other jobs away meanwhile."""
        lock = "panewise " + hashlib.sha256(f"{self.sink.address.path}.{self.table}".encode()).hexdigest()[:32]
        if not self._execute("SELECT GET_LOCK(%s, 2)", [lock]).fetchone()[0]:
            raise mysql.client().OperationalError(1205, "")
        if not self._about("tables", "1", self.table):
            self._create(schema)
        ((engine, comment),) = self._about("tables", "engine, table_comment", self.table)
        self._describe()
        if comment == OURS:
            for column in schema:
                self._make_room(column.name, _type_name(column.type))
            self._index(schema)
        elif str(engine).lower() in ("myisam", "aria", "memory", "csv") and not self.upsert_key:
            raise OutputError(
                f"Cannot write to {self.sink}: its engine, {engine}, has no transactions, so a retry would write "
                f"results twice. Run ALTER TABLE `{self.table}` ENGINE = InnoDB."
            )
        self._execute("DO RELEASE_LOCK(%s)", [lock])
        # The server reads a time that is meant for a TIMESTAMP column in the session's zone.
        families = [(column.type, self._column(column.name).family) for column in schema]
        if any(getattr(kind, "tz", None) and family == "timestamp" for kind, family in families):
            self._execute("SET time_zone = '+00:00'")

    def _create(self, schema: pa.Schema) -> None:
        """Its collation tells letter cases apart, and counts trailing spaces, as keys do here."""
        names = "'utf8mb4_nopad_bin', 'utf8mb4_0900_bin', 'utf8mb4_bin'"
        found = [name for name, *_ in self._execute(f"SHOW COLLATION WHERE Collation IN ({names})")]
        columns = ", ".join(self._definition(column.name, _type_name(column.type)) for column in schema)
        self._execute(
            f"CREATE TABLE {self._relation} ({columns}) ENGINE = InnoDB COLLATE = {max(found, key=len)} "
            f"COMMENT = '{OURS}'"
        )

    @staticmethod
    def _definition(name: str, kind: str) -> str:
        return f"{quoted(name)} {kind}" if kind else f"{quoted(name)} longtext COMMENT '{UNTYPED}'"

    def _describe(self) -> None:
        described = "column_name, data_type, column_type, column_comment, character_set_name, collation_name"
        found = self._about("columns", described, self.table)
        self._columns = {name.casefold(): _Column(*rest) for name, *rest in found}
        keys: dict[str, list[str]] = {}
        for index, column, repeats in self._about("statistics", "index_name, column_name, non_unique", self.table):
            if not int(repeats):
                keys.setdefault(index, []).append(str(column).casefold())
        self._unique = list(keys.values())

    def _column(self, name: str) -> _Column:
        if name.casefold() not in self._columns:
            hint = did_you_mean(name, self._columns)
            raise OutputError(f"Cannot write to {self.sink}: the table has no column {name!r}.{hint}")
        return self._columns[name.casefold()]

    def _indexed(self) -> bool:
        return (self.index_name,) in self._about("statistics", "index_name", self.table)

    def _index(self, schema: pa.Schema) -> None:
        if (names := self.indexed_columns(schema)[:8]) and not self._indexed():
            terms = [f"{quoted(n)}(64)" if self._column(n).family.startswith("long") else quoted(n) for n in names]
            self._execute(f"CREATE INDEX {self.index_name} ON {self._relation} ({', '.join(terms)})")

    def _make_room(self, name: str, new: str) -> None:
        if (column := self._columns.get(name.casefold())) is None:
            change = f"ADD COLUMN {self._definition(name, new)}"
        else:
            old = column.family if column.family in _INTEGERS else column.declared
            old = "" if column.comment == UNTYPED else old
            if (new := self._wider(name, old, new)) == old:
                return
            change = f"MODIFY COLUMN {self._definition(name, new)}"
            if self._indexed():  # it is made again for the new type
                change = f"DROP INDEX {self.index_name}, {change}"
        self._execute(f"ALTER TABLE {self._relation} {change}")
        self._describe()

    def _wider(self, name: str, old: str, new: str) -> str:
        if old == new or "" in (old, new):
            return old or new
        if not all(kind.startswith(("bigint", "decimal", "double")) for kind in (old, new)):
            return "longtext"
        if old.startswith("decimal") or new.startswith("decimal"):
            return f"decimal(65,{27 if 'double' in (old, new) else max(_scale(old), _scale(new))})"
        huge = f"SELECT 1 FROM {self._relation} WHERE {quoted(name)} NOT BETWEEN -{2**53} AND {2**53} LIMIT 1"
        return "decimal(65,27)" if old == "bigint" and self._execute(huge).fetchone() else "double"

    def _literals(self, column: pa.Array) -> pa.Array:
        column = decoded(column)
        kind = column.type
        if is_binary(kind):
            return filled(joined("_binary X'", encoded(column, binascii.hexlify), "'"), "NULL")
        if pa.types.is_boolean(kind) or pa.types.is_integer(kind):
            return filled((column.cast(pa.int8()) if pa.types.is_boolean(kind) else column).cast(TEXT), "NULL")
        if pa.types.is_timestamp(kind):
            column = column.cast(pa.timestamp("us"), safe=False).cast(TEXT)  # an instant, as in UTC
        elif pa.types.is_floating(kind) and (finite := pc.is_finite(column)).false_count:
            if not self._warned:
                self._warned = True
                self.delivery.control.notice("MySQL cannot store NaN or an infinity, so it is written as NULL.")
            column = with_nulls(column, true_of(finite))
        text = text_of(column)
        if present(text, b"'"):
            text = pc.replace_substring(text, "'", "''")
        return filled(joined("'", text, "'"), "NULL")

    def stored(self, column: pa.Array) -> list[Any]:
        return self._literals(column).to_pylist()  # type: ignore[no-any-return]

    def unique_keys(self, names: list[str]) -> list[list[str]]:
        written = {name.casefold(): name for name in names}
        return [[written[column] for column in key] for key in self._unique if written.keys() >= set(key)]

    def _given(self, literals: list[pa.Array], count: int) -> Iterator[str]:
        """Derived tables `new(at, c0, c1, ...)` that hold these rows between them."""
        parts = [part for at, column in enumerate(literals) for part in (", ", column, f" c{at}")]
        for selects in _portions(joined("SELECT ", text_of(column_of(np.arange(count))), " at", *parts)):
            yield f"({_listed(selects, ' UNION ALL ')}) AS new"

    def _known(self, identities: list[Identity]) -> Iterator[str]:
        return self._given([text_column(column) for column in zip(*identities, strict=True)], len(identities))

    def _same(self, names: tuple[str, ...]) -> str:
        tests = (f"old.{quoted(n)} <=> {self._column(n).comparable(f'new.c{at}')}" for at, n in enumerate(names))
        return " AND ".join(tests) or "true"

    def select(self, shown: tuple[str, ...], columns: tuple[str, ...], identities: list[Identity]) -> set[Identity]:
        names = ", ".join(f"concat('_binary X''', hex(CAST(old.{quoted(name)} AS BINARY)), '''')" for name in shown)
        found: set[Identity] = set()
        for new in self._known(identities):
            found.update(self._execute(f"SELECT {names} FROM {new} JOIN {self._relation} old ON {self._same(columns)}"))
        return {tuple(value or "NULL" for value in row) for row in found}

    def delete(self, columns: tuple[str, ...], identities: list[Identity]) -> None:
        for new in self._known(identities):
            self._execute(f"DELETE old FROM {new} JOIN {self._relation} AS old ON {self._same(columns)}")

    def delete_copies(self, rows: pa.RecordBatch, counts: Ints) -> None:
        names = rows.schema.names
        for count, *values in zip(counts.tolist(), *map(self.stored, rows.columns), strict=True):
            tests = (f"{quoted(n)} <=> {self._column(n).comparable(v)}" for n, v in zip(names, values, strict=True))
            self._execute(f"DELETE FROM {self._relation} WHERE {' AND '.join(tests)} LIMIT {count}")

    def upsert(self, key: tuple[str, ...], rows: pa.RecordBatch) -> None:
        others = [name for name in rows.schema.names if name not in key]
        table, rows = self._relation, rows.select([*key, *others])
        names = list(map(quoted, rows.schema.names))
        if any(set(unique) == set(key) for unique in self.unique_keys(list(key))) and not any(
            rows[name].null_count for name in key
        ):
            self._insert_or_update(key, rows)
            return
        same, values = self._same(key), [f"new.c{at}" for at in range(len(names))]
        changes = ", ".join([f"old.{name} = {value}" for name, value in zip(names, values, strict=True)][len(key) :])
        absent = np.ones(len(rows), np.bool_)
        for new in self._given(list(map(self._literals, rows.columns)), len(rows)):
            found = [at for (at,) in self._execute(f"SELECT new.at FROM {new} JOIN {table} AS old ON {same}")]
            if found and others:
                self._execute(f"UPDATE {new} JOIN {table} AS old ON {same} SET {changes}")
            absent[found] = False
        # Another job may insert a key that this one has just found absent.
        self._insert_or_update(key, rows.filter(column_of(absent)))

    def _insert_or_update(self, key: tuple[str, ...], rows: pa.RecordBatch) -> None:
        """The server updates the row that clashes on any unique index, which may be that of another key.

        A statement cannot raise an error of its own, so for such a row it overflows the largest integer, ~0.
        """
        table, (first, *others) = self._relation, map(quoted, rows.schema.names)
        same = " AND ".join(f"{table}.{name} <=> VALUES({name})" for name in map(quoted, key)) or "true"
        changes = [f"{table}.{first} = IF(~0 + (NOT ({same})), VALUES({first}), NULL)"]
        changes += [f"{table}.{name} = VALUES({name})" for name in others]
        try:
            self._insert(rows, f" ON DUPLICATE KEY UPDATE {', '.join(changes)}")
        except mysql.client().Error as error:
            if error.args[0] != _OUT_OF_RANGE or "~" not in error.args[-1]:
                raise
            indexes = " or ".join(f"({', '.join(unique)})" for unique in self._unique)
            raise OutputError(
                f"Cannot write to {self.sink}: a result would duplicate a row that has another ({', '.join(key)}), in "
                f"the unique index on {indexes}. Delete that row, or drop the index that the results do not obey."
            ) from None

    def insert(self, rows: pa.RecordBatch) -> None:
        self._insert(rows, "")

    def _insert(self, rows: pa.RecordBatch, ending: str) -> None:
        names = ", ".join(map(quoted, rows.schema.names))
        for values in _portions(joined("(", joined(*map(self._literals, rows.columns), between=","), ")")):
            self._execute(f"INSERT INTO {self._relation} ({names}) VALUES {_listed(values, ',')}{ending}")
