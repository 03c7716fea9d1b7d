"""The PostgreSQL sink. Values travel as text, by COPY, and the server reads them as its columns' types."""

import binascii
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.types import is_binary
from panewise.connectors.encoders.value_text import content, decoded, encoded, filled, joined, present, text_of
from panewise.connectors.server import Address, Unavailable, check_options
from panewise.connectors.sinks.database import EPOCHS, OURS, TableWriter, quoted, table_name
from panewise.connectors.sinks.superseding import Identity
from panewise.errors import OutputError, import_extra
from panewise.plan.endpoints import Delivery, Sink, Writer

_UNTYPED = "Only nulls so far."  # a comment on a text column, which gets its real type with its first value
_NUMBERS = ("bigint", "double precision", "numeric")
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
_NAME_BYTES = 63
_LOCK = int.from_bytes(b"panewise")  # taken for every change to tables, as CREATE IF NOT EXISTS can race
# A peer that vanishes without closing the connection is noticed within a minute.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 30, "keepalives_interval": 10, "tcp_user_timeout": 60_000}


@dataclass(frozen=True)
class PostgresqlSink(Sink):
    address: Address
    table: str = "results"
    primary_key: tuple[str, ...] = ()

    @staticmethod
    def parse(url: str, options: Mapping[str, Any]) -> "PostgresqlSink":
        address = Address.parse(url, options)
        known = [option.keyword.decode() for option in import_extra("psycopg", "postgresql").pq.Conninfo.get_defaults()]
        check_options(address.options, ["table", *known], "PostgreSQL output")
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


def _shortened(name: str) -> str:
    """A name as the server keeps it."""
    return name.encode()[:_NAME_BYTES].decode(errors="ignore")


class _PostgresqlWriter(TableWriter):
    placeholders = ("$1", "$2", "$3")

    def __init__(self, sink: PostgresqlSink, delivery: Delivery) -> None:
        super().__init__(sink, delivery, sink.table, sink.primary_key)
        self._address, self._psycopg = sink.address, import_extra("psycopg", "postgresql")
        self._relation = quoted(self.table)
        self._types: dict[str, str] = {}  # by column; empty for one that has held only nulls
        self._warned = False

    def connect(self) -> None:
        address = self._address
        login = {"user": address.user, "password": address.password, "dbname": address.path}
        settings = _DEFAULTS | {name: value for name, value in login.items() if value} | dict(address.options)
        settings.pop("table", None)
        self.connection = self._psycopg.connect(
            f"postgresql://{address.hosts}",
            **{"fallback_application_name": "panewise"} | settings | {"client_encoding": "UTF8"},
            autocommit=True,
            cursor_factory=self._psycopg.RawCursor,  # to which a % in a name means nothing
            prepare_threshold=None,  # the table grows from nothing, so an early plan would be a poor one
        )
        schema, _, name = self.table.partition(".")
        if name and self._value("SELECT to_regnamespace($1)", quoted(schema)):
            self._relation, self.epochs = f"{quoted(schema)}.{quoted(name)}", f"{quoted(schema)}.{EPOCHS}"
        if not self._value("SELECT to_regclass($1)", self.epochs):
            with self.transaction():
                self._value("SELECT pg_advisory_xact_lock($1)", _LOCK)
                self.create_epochs()

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except self._psycopg.Error as error:
            cause = self._address.scrubbed(error.diag.message_primary or str(error).partition("\n")[0])
            # Lost connections, deadlocks, exhausted resources, shutdowns, and a server that has become a standby.
            state = error.sqlstate or ("08" if isinstance(error, self._psycopg.OperationalError) else "")
            if state.startswith(("08", "40", "53", "55P03", "57P", "25006")):
                raise Unavailable(cause) from None
            raise OutputError(f"Cannot write to {self.sink}: {cause}.") from None

    def transaction(self) -> AbstractContextManager[Any]:
        return self.connection.transaction()  # type: ignore[no-any-return]

    def settle(self, schema: pa.Schema) -> None:
        execute, table = self.connection.execute, self._relation
        self._value("SELECT pg_advisory_xact_lock($1)", _LOCK)
        if not self._value("SELECT to_regclass($1)", table):
            execute(f"CREATE TABLE {table} ()")
            execute(f"COMMENT ON TABLE {table} IS '{OURS}'")
        self._types = dict(
            execute(
                "SELECT attname, CASE WHEN col_description(attrelid, attnum) = $2 THEN '' "
                "ELSE format_type(atttypid, atttypmod) END "
                "FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
                [table, _UNTYPED],
            )
        )
        if self._value("SELECT obj_description(to_regclass($1), 'pg_class')", table) != OURS:
            return
        for column in schema:
            self._make_room(_shortened(column.name), _type_name(column.type))
        if self.superseding and self.superseding.columns and not self._indexed():
            terms = ", ".join(f"({self._indexable(name, self._column(name))})" for name in self.superseding.columns)
            execute(f"CREATE INDEX {self.index_name} ON {table} ({terms})")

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
                execute(f"DROP INDEX {self.epochs.removesuffix(EPOCHS)}{self.index_name}")
            as_text = f"to_json({column}) #>> '{{}}'"  # unlike a cast, it writes times in ISO 8601
            execute(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE {new} USING ({as_text})::{new}")
        execute(f"COMMENT ON COLUMN {table}.{column} IS '{'' if new else _UNTYPED}'")
        self._types[name] = new

    def _wider(self, column: str, old: str, new: str) -> str:
        if old == new or "" in (old, new):
            return old or new
        if (old, new) == ("bigint", "double precision"):
            query = f"SELECT EXISTS (SELECT FROM {self._relation} WHERE {column} NOT BETWEEN -{2**53} AND {2**53})"
            return "numeric" if self._value(query) else new
        return max(old, new, key=_NUMBERS.index) if old in _NUMBERS and new in _NUMBERS else "text"

    def stored(self, column: pa.Array) -> list[Any]:
        return self._text(column).to_pylist()  # type: ignore[no-any-return]

    def delete(self, columns: tuple[str, ...], identities: list[Identity]) -> None:
        # One statement for each pattern of nulls, because IS NOT DISTINCT FROM can use neither an index nor a hash.
        by_nulls: dict[tuple[bool, ...], list[Identity]] = defaultdict(list)
        for identity in identities:
            by_nulls[tuple(value is None for value in identity)].append(identity)
        for nulls, group in by_nulls.items():
            tests = [self._same(name, None if nulls[at] else f"new.c{at}") for at, name in enumerate(columns)]
            arrays = ", ".join(f"${at + 1}::text[]" for at in range(len(columns)))
            names = ", ".join(f"c{at}" for at in range(len(columns)))
            using = f"USING unnest({arrays}) AS new({names}) WHERE {' AND '.join(tests)}" if columns else ""
            values = [list(column) for column in zip(*group, strict=True)]
            self.connection.execute(f"DELETE FROM {self._relation} AS old {using}", values)

    def insert(self, rows: pa.RecordBatch) -> None:
        fields = []
        for text in map(self._text, rows.columns):
            for special in present(text, "".join(_ESCAPES).encode()):
                text = pc.replace_substring(text, special, _ESCAPES[special])
            fields.append(filled(text, "\\N"))
        names = ", ".join(map(self._column, rows.schema.names))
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
        name = _shortened(name)
        return name.lower() if name not in self._types and name.lower() in self._types else name

    def _column(self, name: str) -> str:
        return quoted(self._name(name))

    def _type(self, name: str) -> str:
        return self._types.get(self._name(name)) or "text"

    def _indexable(self, name: str, value: str) -> str:
        """An index entry has a limited size."""
        return f"left({value}::text, 128)" if self._type(name) in ("text", "json") else value

    def _same(self, name: str, given: str | None) -> str:
        old = f"old.{self._column(name)}"
        if given is None:
            return f"{self._indexable(name, old)} IS NULL"
        if self._type(name) in ("text", "json"):
            return f"{self._indexable(name, old)} = {self._indexable(name, given)} AND {old}::text = {given}"
        return f"{old} = {given}::{self._type(name)}"

    def _value(self, query: str, *parameters: object) -> Any:
        return self.connection.execute(query, parameters).fetchone()[0]
