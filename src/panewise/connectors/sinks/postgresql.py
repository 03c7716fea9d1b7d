"""The PostgreSQL sink. Values travel as text, by COPY or in arrays, and the server reads them as its columns' types."""

import binascii
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints, column_of, valid_of
from panewise.columns.types import is_binary, is_list, is_number
from panewise.columns.values import with_nulls
from panewise.connectors.databases import postgresql
from panewise.connectors.databases.postgresql_names import shortened
from panewise.connectors.encoders.value_text import content, decoded, encoded, filled, joined, listed, present, text_of
from panewise.connectors.server import Address
from panewise.connectors.sinks.database import OURS, UNTYPED, TableSink, TableWriter, quoted, table_name
from panewise.connectors.sinks.epochs import EPOCHS, EpochObject, Epochs, EpochTable
from panewise.connectors.sinks.upsert_key import Identity
from panewise.errors import OutputError, did_you_mean
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, Writer

_NUMBERS = ("bigint", "double precision", "numeric")
_INTEGERS = ("smallint", "integer", "bigint")
_TYPES = (
    (pa.types.is_boolean, "boolean"),
    (pa.types.is_uint64, "numeric"),
    (pa.types.is_integer, "bigint"),
    (pa.types.is_floating, "double precision"),
    (pa.types.is_decimal, "numeric"),
    (pa.types.is_date, "date"),
    (pa.types.is_time, "time without time zone"),
    (pa.types.is_duration, "interval"),
    (pa.types.is_nested, "json"),
    (is_binary, "bytea"),
)
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}
_LOCK_WAIT = "2s"  # then the attempt lets go of its own locks, and the job can speak, stop or try again


@immutable
class PostgresqlSink(TableSink):
    address: Address
    table: str = "results"
    primary_key: tuple[str, ...] = ()
    folded: tuple[str, ...] = ()  # if `table` is written as in SQL, the parts of the name that it stands for

    @staticmethod
    def parse(url: str, options: Mapping[str, Any]) -> "PostgresqlSink":
        address = postgresql.address_of(url, options)
        return PostgresqlSink(address, table_name(address.options.get("table", "results")))

    def __str__(self) -> str:
        return f"{self.address}?table={self.table}"

    def open(self, delivery: Delivery) -> Writer:
        return _PostgresqlWriter(self, delivery).opened()


def _type_name(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return _type_name(kind.value_type)
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    return "" if kind == pa.null() else next((name for matches, name in _TYPES if matches(kind)), "text")


def _qualified(parts: Iterable[str]) -> str:
    return ".".join(map(quoted, parts))


def _transposed(identities: list[Identity], width: int) -> list[pa.Array]:
    return [pa.array([identity[at] for identity in identities], pa.large_string()) for at in range(width)]


def _items(text: pa.Array) -> pa.Array:
    """Values as they stand in the literal of an array."""
    for special in present(text, b'\\"'):
        text = pc.replace_substring(text, special, "\\" + special)
    return filled(joined('"', text, '"'), "NULL")


def _array(text: pa.Array) -> str:
    return "{" + content(joined(_items(text), ",")).decode()[:-1] + "}"


class _PostgresqlWriter(TableWriter):
    sink: PostgresqlSink

    def __init__(self, sink: PostgresqlSink, delivery: Delivery) -> None:
        super().__init__(sink, delivery, sink.table)
        self._parts: tuple[str, ...] = ()  # of the table's name
        self._relation = ""
        self._types: dict[str, str] = {}  # by column; empty for one that has held only nulls
        self._casts: dict[str, tuple[str, str]] = {}  # by column: for a value to assign, and for one to compare
        self._takes_copy = True  # a view does not, nor a table under row-level security
        self._warned = False

    def connect(self) -> None:
        self.connection = postgresql.connect(self.sink.address)
        if not self._parts:
            self.table, self._parts = self._locate()
        self._relation = _qualified(self._parts)
        self.epochs = self._choose_epochs()

    def _choose_epochs(self) -> Epochs:
        """The table if this role can use it, and unless making it would stop the subscribers of a publication."""
        private = EpochObject(self.connection.execute, self.delivery.job_id, self.table)
        shared = self._epoch_table(self._parts, self.table)
        if private.last():
            return private
        if not self._exists(shared.relation) and not self._value("SELECT bool_or(puballtables) FROM pg_publication"):
            with suppress(postgresql.client().errors.InsufficientPrivilege), self.transaction():
                self._lock(EPOCHS)
                shared.create()
        return shared if self._usable(shared) else private

    def _epoch_table(self, beside: tuple[str, ...], target: str) -> EpochTable:
        return EpochTable(self.connection.execute, self._beside(beside, EPOCHS), self.delivery.job_id, target, "$")

    def _usable(self, epochs: EpochTable) -> bool:
        rights = (f"has_table_privilege(to_regclass($1), '{right}')" for right in ("SELECT", "INSERT", "UPDATE"))
        return bool(self._value(f"SELECT {' AND '.join(rights)}", epochs.relation))

    def finish(self) -> None:
        if self.connection and not self.delivery.folder:
            with suppress(postgresql.client().Error):
                self.epochs.forget()

    def _locate(self) -> tuple[str, tuple[str, ...]]:
        """The table's name among the epochs, and in parts."""
        written, folded = self.sink.table, self.sink.folded
        schema, _, name = written.partition(".")
        exact: tuple[str, ...] = (schema, name) if schema and name else (written,)
        if not self._has_schema(exact) and self._exists(quoted(written)):  # the dot is part of its name
            exact = (written,)
        if folded and folded != exact and self._exists(_qualified(exact)):
            # It is the only table that can be meant, or the one in which this job began.
            epochs = self._epoch_table(exact, written)
            if not self._exists(_qualified(folded)) or (self._usable(epochs) and epochs.last()):
                return written, exact
        parts = folded or exact
        if not self._has_schema(parts):
            hint = did_you_mean(parts[-2], self._value("SELECT array_agg(nspname::text) FROM pg_namespace"))
            raise OutputError(
                f"Cannot write to {self.sink}: there is no schema {parts[-2]!r}.{hint} Correct its name, or create it."
            )
        return ".".join(parts), parts

    def _has_schema(self, parts: tuple[str, ...]) -> bool:
        return len(parts) == 1 or bool(self._value("SELECT to_regnamespace($1)", quoted(parts[-2])))

    def _exists(self, relation: str) -> bool:
        return bool(self._value("SELECT to_regclass($1)", relation))

    @staticmethod
    def _beside(parts: tuple[str, ...], name: str) -> str:
        return _qualified([*parts[:-1], name])

    def _lock(self, name: str) -> None:
        """Keep other jobs from creating or altering one table until the transaction ends. IF NOT EXISTS can race."""
        schema = self._parts[-2] if len(self._parts) > 1 else self._value("SELECT current_schema()")
        digest = hashlib.sha256(f"panewise {schema}.{shortened(name)}".encode()).digest()
        self._value("SELECT pg_advisory_xact_lock($1::bigint)", int.from_bytes(digest[:8], signed=True))

    def translated(self) -> AbstractContextManager[None]:
        return postgresql.translated(self.sink.address, OutputError, f"write to {self.sink}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.connection.transaction():
            self.connection.execute(f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'")
            yield

    def commit(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        if self.upsert_key:
            # Another job may insert a key that this one has just found absent. A second try updates that row.
            with suppress(postgresql.client().errors.UniqueViolation):
                return super().commit(epoch, results)
        return super().commit(epoch, results)

    def settle(self, schema: pa.Schema) -> None:
        execute, table = self.connection.execute, self._relation
        self._lock(self._parts[-1])
        if not self._exists(table):
            execute(f"CREATE TABLE {table} ()")
            execute(f"COMMENT ON TABLE {table} IS '{OURS}'")
        self._describe()
        self._takes_copy = self._value(
            "SELECT relkind <> 'v' AND NOT row_security_active(oid) FROM pg_class WHERE oid = to_regclass($1)", table
        )
        if self._value("SELECT obj_description(to_regclass($1), 'pg_class')", table) != OURS:
            return
        for column in schema:
            self._make_room(shortened(column.name), _type_name(column.type))
        self._describe()
        if (names := self.indexed_columns(schema)) and not self._indexed():
            terms = ", ".join(f"({self._indexable(name, self._column(name))})" for name in names[:4])
            execute(f"CREATE INDEX {self.index_name} ON {table} ({terms})")
        # A table that is published takes no update or delete unless its subscribers can tell which row is meant.
        unidentified = (
            "SELECT relreplident = 'd' AND pg_has_role(relowner, 'USAGE') "
            "AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary) "
            "FROM pg_class WHERE oid = to_regclass($1)"
        )
        if (names or self.upsert_key) and self._value(unidentified, table):
            execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL")

    def _describe(self) -> None:
        """A cast to `varchar(3)` cuts a longer value short, where assigning it is an error. So casts name no length.

        A key is still rounded as its column rounds it, or it would never be found again.
        """
        columns = self.connection.execute(
            "SELECT attname, col_description(attrelid, attnum), format_type(atttypid, atttypmod), typcategory::text, "
            "format_type(coalesce(nullif(typbasetype, 0), atttypid), -1) "
            "FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
            [self._relation],
        )
        self._types, self._casts = {}, {}
        for name, comment, declared, category, unlimited in columns:
            self._types[name] = "" if comment == UNTYPED else declared
            self._casts[name] = (unlimited, declared if category in "NDT" else unlimited)  # numbers, dates, timespans

    def _indexed(self) -> bool:
        query = "SELECT count(*) FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = to_regclass($1)"
        return bool(self._value(f"{query} AND relname = $2", self._relation, self.index_name))

    def _make_room(self, name: str, new: str) -> None:
        execute, table, column, old = self.connection.execute, self._relation, quoted(name), self._types.get(name)
        if old is None:
            execute(f"ALTER TABLE {table} ADD COLUMN {column} {new or 'text'}")
        else:
            new = self._wider(column, old, new)
            if new == old:
                return
            if self._indexed():  # it is made again for the new type
                execute(f"DROP INDEX {self._beside(self._parts, self.index_name)}")
            as_text = f"to_json({column}) #>> '{{}}'"  # unlike a cast, it writes times in ISO 8601
            execute(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE {new} USING ({as_text})::{new}")
        execute(f"COMMENT ON COLUMN {table}.{column} IS '{'' if new else UNTYPED}'")
        self._types[name] = new

    def _wider(self, column: str, old: str, new: str) -> str:
        if old == new or "" in (old, new):
            return old or new
        if (old, new) == ("bigint", "double precision"):
            query = f"SELECT EXISTS (SELECT FROM {self._relation} WHERE {column} NOT BETWEEN -{2**53} AND {2**53})"
            return "numeric" if self._value(query) else new
        return max(old, new, key=_NUMBERS.index) if old in _NUMBERS and new in _NUMBERS else "text"

    def prepared(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        for at, column in enumerate(rows.schema):
            if is_list(column.type) and self._cast(column.name)[0].endswith("[]"):
                rows = rows.set_column(at, column.name, self._arrays(rows.column(at)))
            elif is_number(column.type) and self._cast(column.name)[0] in _INTEGERS:
                with suppress(pa.ArrowInvalid):  # 2.0 is no integer to the server, and 2.5 stays an error
                    rows = rows.set_column(at, column.name, rows.column(at).cast(pa.int64()))
        return rows

    def _arrays(self, lists: pa.Array) -> pa.Array:
        items = lists.flatten()
        items = filled(self._arrays(items), "NULL") if is_list(items.type) else _items(self._text(items))
        return with_nulls(joined("{", listed(lists, items), "}"), valid_of(lists))

    def stored(self, column: pa.Array) -> list[Any]:
        return self._text(column).to_pylist()  # type: ignore[no-any-return]

    def unique_keys(self, names: list[str]) -> list[list[str]]:
        indexes = self.connection.execute(
            "SELECT array_agg(attname::text) FROM pg_index "
            "JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]) "
            "WHERE indrelid = to_regclass($1) AND indisunique AND indexprs IS NULL GROUP BY indexrelid",
            [self._relation],
        )
        written = {self._name(name): name for name in names}
        return [[written[column] for column in key] for (key,) in indexes if written.keys() >= set(key)]

    def select(self, shown: tuple[str, ...], columns: tuple[str, ...], identities: list[Identity]) -> set[Identity]:
        names = ", ".join(f"old.{self._column(name)}::text" for name in shown)
        found: set[Identity] = set()
        for match, arrays in self._matches(columns, _transposed(identities, len(columns)), len(identities)):
            found.update(self.connection.execute(f"SELECT {names} FROM {self._relation} AS old, {match}", arrays))
        return found

    def delete(self, columns: tuple[str, ...], identities: list[Identity]) -> None:
        for match, arrays in self._matches(columns, _transposed(identities, len(columns)), len(identities)):
            self.connection.execute(f"DELETE FROM {self._relation} AS old USING {match}", arrays)

    def delete_copies(self, rows: pa.RecordBatch, counts: Ints) -> None:
        values, table = [*map(self._text, rows.columns), text_of(column_of(counts))], self._relation
        doomed = f"row_number() OVER (PARTITION BY new.at) <= new.c{rows.num_columns}::bigint AS doomed"
        for match, arrays in self._matches(tuple(rows.schema.names), values, len(rows)):
            copies = f"SELECT old.tableoid AS part, old.ctid AS place, {doomed} FROM {table} AS old, {match}"
            self.connection.execute(
                f"DELETE FROM {table} AS gone USING ({copies}) AS copy "
                "WHERE copy.doomed AND gone.ctid = copy.place AND gone.tableoid = copy.part",
                arrays,
            )

    def upsert(self, key: tuple[str, ...], rows: pa.RecordBatch) -> None:
        others = [name for name in rows.schema.names if name not in key]
        changes = ", ".join(
            f"{self._column(name)} = new.c{at}::{self._cast(name)[0]}" for at, name in enumerate(others, len(key))
        )
        absent = np.ones(len(rows), bool)
        for match, arrays in self._matches(key, [self._text(rows[name]) for name in (*key, *others)], len(rows)):
            if others:
                found = f"UPDATE {self._relation} AS old SET {changes} FROM {match} RETURNING new.at"
            else:
                found = f"SELECT new.at FROM {self._relation} AS old, {match}"
            absent[self._value(f"WITH found AS ({found}) SELECT array_agg(at) FROM found", *arrays) or []] = False
        if absent.any():
            self.insert(rows.filter(column_of(absent)))

    def _matches(self, key: tuple[str, ...], values: list[pa.Array], count: int) -> Iterator[tuple[str, list[str]]]:
        """Clauses that join the table `old` to the rows `new(at, c0, c1, ...)`, which begin with their keys.

        There is one for each pattern of nulls, because IS NOT DISTINCT FROM can use neither an index nor a hash.
        """
        groups = [np.arange(count)] if count else []
        valid = [valid_of(column) for column in values[: len(key)]]
        for known in valid:
            groups = [part for rows in groups for part in (rows[known[rows]], rows[~known[rows]]) if len(part)]
        parameters = ", ".join(["$1::int[]", *(f"${at + 2}::text[]" for at in range(len(values)))])
        names = ", ".join(["at", *(f"c{at}" for at in range(len(values)))])
        for rows in groups:
            tests = [self._same(name, f"new.c{at}" if valid[at][rows[0]] else None) for at, name in enumerate(key)]
            numbers = column_of(rows)
            arrays = [_array(text_of(numbers)), *(_array(column.take(numbers)) for column in values)]
            yield f"unnest({parameters}) AS new({names}) WHERE {' AND '.join(tests) or 'true'}", arrays

    def insert(self, rows: pa.RecordBatch) -> None:
        names = ", ".join(map(self._column, rows.schema.names))
        if not self._takes_copy:
            values = (f"unnest(${at}::text[])::{self._cast(name)[0]}" for at, name in enumerate(rows.schema.names, 1))
            arrays = [_array(self._text(column)) for column in rows.columns]
            self.connection.execute(f"INSERT INTO {self._relation} ({names}) SELECT {', '.join(values)}", arrays)
            return
        fields = []
        for text in map(self._text, rows.columns):
            for special in present(text, "".join(_ESCAPES).encode()):
                text = pc.replace_substring(text, special, _ESCAPES[special])
            fields.append(filled(text, "\\N"))
        with self.connection.cursor().copy(f"COPY {self._relation} ({names}) FROM STDIN") as copy:
            copy.write(content(joined(joined(*fields, between="\t"), "\n")))

    def _text(self, column: pa.Array) -> pa.Array:
        column = decoded(column)
        if is_binary(column.type):
            return joined("\\x", encoded(column, binascii.hexlify))
        text = text_of(column)
        if not present(text, b"\0"):
            return text
        if not self._warned:
            self._warned = True
            self.delivery.control.notice("PostgreSQL cannot store the character U+0000, so it is written as U+FFFD.")
        return pc.replace_substring(text, "\0", "\ufffd")

    def _name(self, name: str) -> str:
        """A table that was created with unquoted names has them in lower case."""
        name = shortened(name)
        return name.lower() if name not in self._types and name.lower() in self._types else name

    def _column(self, name: str) -> str:
        return quoted(self._name(name))

    def _type(self, name: str) -> str:
        return self._types.get(self._name(name)) or "text"

    def _cast(self, name: str) -> tuple[str, str]:
        return self._casts.get(self._name(name), ("text", "text"))

    def _indexable(self, name: str, value: str) -> str:
        """An index entry has a limited size."""
        return f"left({value}::text, 128)" if self._type(name) in ("text", "json") else value

    def _same(self, name: str, given: str | None) -> str:
        old = f"old.{self._column(name)}"
        if given is None:
            return f"{self._indexable(name, old)} IS NULL"
        if self._type(name) in ("text", "json"):
            return f"{self._indexable(name, old)} = {self._indexable(name, given)} AND {old}::text = {given}"
        return f"{old} = {given}::{self._cast(name)[1]}"

    def _value(self, query: str, *parameters: object) -> Any:
        return self.connection.execute(query, parameters).fetchone()[0]
