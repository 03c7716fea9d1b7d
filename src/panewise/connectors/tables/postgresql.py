"""Reading a table of PostgreSQL."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any
from uuid import UUID

from panewise.connectors.databases import postgresql
from panewise.connectors.databases.postgresql_names import sql_name
from panewise.connectors.server import Address
from panewise.connectors.sinks.database import quoted
from panewise.connectors.tables.base import Client, Key, Table
from panewise.connectors.tables.relational import (
    PAGE_ROWS,
    Column,
    RelationalClient,
    Spell,
    as_bytes,
    as_date,
    as_integer,
    as_number,
    as_text,
)
from panewise.errors import InputError, did_you_mean
from panewise.immutable import immutable


def _as_bigint(value: Any) -> list[int]:
    return [number for number in as_integer(value) if -(2**63) <= number < 2**63]


def _as_text(value: Any) -> list[str]:
    return [text for text in as_text(value) if "\0" not in text]


# Values of other types are read as the text that PostgreSQL writes for them.
_SCALARS = ("int2", "int4", "int8", "float4", "float8", "numeric", "bool", "text", "varchar", "date", "bytea")
_LOADED = {*_SCALARS, *(f"_{name}" for name in _SCALARS), "time", "timestamp", "timestamptz", "json", "jsonb"}
_KEYS: dict[str, tuple[str, Spell]] = {  # the type in which keys are sent, so that the column's index serves
    **dict.fromkeys(("int2", "int4", "int8"), ("int8", _as_bigint)),
    **dict.fromkeys(("text", "varchar"), ("text", _as_text)),
    "bpchar": ("bpchar", _as_text),
    "numeric": ("numeric", as_number),
    "float8": ("float8", lambda value: [float(value)]),
    "uuid": ("uuid", lambda value: [UUID(str(value))]),
    "date": ("date", as_date),
    "bytea": ("bytea", as_bytes),
}


@immutable(eq=False)
class PostgresqlTable(Table):
    address: Address
    name: str

    def __str__(self) -> str:
        return f"{self.address}?table={self.name}"

    def client(self) -> Client:
        return _Client(self)


class _Client(RelationalClient):
    table: PostgresqlTable
    keys_at_once = PAGE_ROWS

    def translated(self) -> AbstractContextManager[None]:
        return postgresql.translated(self.table.address, InputError, f"read {self.table}")

    def connect(self) -> None:
        self.connection = postgresql.connect(self.table.address)
        # Otherwise a large table is read in another order each time. A lock is waited for in turns, to say so.
        self.query("SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0; SET lock_timeout = '2s'")
        self.relation = self._locate()
        described = self.connection.execute(f"SELECT * FROM {self.relation} LIMIT 0").description or []
        oids = [column.type_code for column in described]
        types = {row[0]: row[1] for row in self.query("SELECT oid, typname FROM pg_type WHERE oid = ANY($1)", [oids])}
        self.columns = [_column(column.name, types[column.type_code]) for column in described]

    def _locate(self) -> str:
        """The name as it is spelled, or else as SQL would fold it."""
        name = self.table.name
        for parts in filter(None, (name.split(".", 1), [name], sql_name(name))):
            relation = ".".join(map(quoted, parts))
            if all(parts) and self.query("SELECT to_regclass($1)", [relation])[0][0]:
                return relation
        known = self.query("SELECT relname::text FROM pg_class WHERE relkind IN ('r', 'v', 'm', 'p', 'f')")
        hint = did_you_mean(name, [own for (own,) in known if not own.startswith(("pg_", "sql_"))])
        raise InputError(f"Cannot read {self.table}: there is no such table.{hint}")

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> Sequence[Key]:
        cursor = self.connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []

    def stream(self, statement: str) -> Callable[[int], Sequence[Key]]:
        self.query(f"BEGIN READ ONLY; DECLARE scan NO SCROLL CURSOR FOR {statement}")
        return lambda count: self.query(f"FETCH {count} FROM scan")

    def end_stream(self) -> None:
        self.query("COMMIT")

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> tuple[str, list[Any]]:
        arrays = ", ".join(f"${number}::{column.parameter}[]" for number, column in enumerate(columns, 1))
        compared = ", ".join(column.compared for column in columns)
        return f"({compared}) IN (SELECT * FROM unnest({arrays}))", list(map(list, zip(*keys, strict=True)))


def _column(name: str, kind: str) -> Column:
    plain, text = quoted(name), f"{quoted(name)}::text"
    parameter, spell = _KEYS.get(kind, ("text", _as_text))
    return Column(name, plain if kind in _LOADED else text, plain if kind in _KEYS else text, parameter, spell)
