"""Reading a table of MySQL or MariaDB."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

from panewise.connectors.databases import mysql
from panewise.connectors.server import Address
from panewise.connectors.tables.base import Client, Key, Table
from panewise.connectors.tables.relational import (
    Column,
    RelationalClient,
    as_bytes,
    as_date,
    as_integer,
    as_number,
    as_text,
)
from panewise.errors import InputError
from panewise.immutable import immutable


@immutable(eq=False)
class MysqlTable(Table):
    address: Address
    name: str

    def __str__(self) -> str:
        return f"{self.address}?table={self.name}"

    def client(self) -> Client:
        return _Client(self)


def _quoted(name: str) -> str:
    """The client library takes a single % for a parameter."""
    return "`" + name.replace("`", "``").replace("%", "%%") + "`"


def _in_utc(column: pa.Array) -> pa.Array:
    return column.cast(pa.timestamp("us", "UTC")) if pa.types.is_timestamp(column.type) else column


def _column(name: str, declared: str, collation: str | None) -> Column:
    plain, kind = _quoted(name), re.split(r"\W", declared)[0].lower()
    if kind in ("tinyint", "smallint", "mediumint", "int", "bigint", "year"):
        return Column(name, plain, plain, "%s", as_integer)
    if kind == "bit":
        return Column(name, f"{plain} + 0", f"{plain} + 0", "%s", as_integer)
    if kind in ("decimal", "double", "float"):
        return Column(name, plain, plain, "%s", as_number)
    if kind in ("date", "datetime", "timestamp"):  # a zero date is MySQL's way to say that there is none
        selected = f"IF(MONTH({plain}) * DAYOFMONTH({plain}), {plain}, NULL)"
        spell = as_date if kind == "date" else as_text
        return Column(name, selected, plain, "%s", spell, _in_utc if kind == "timestamp" else None)
    if kind.endswith(("binary", "blob")):
        return Column(name, plain, plain, "%s", as_bytes)
    if collation:  # comparing a key that the column's character set cannot hold would be an error
        parameter = f"CONVERT(%s USING {_quoted(collation.partition('_')[0])}) COLLATE {_quoted(collation)}"
        return Column(name, plain, plain, parameter, as_text)
    return Column(name, f"CAST({plain} AS CHAR)", plain, "%s", as_text)


class _Client(RelationalClient):
    table: MysqlTable

    def translated(self) -> AbstractContextManager[None]:
        return mysql.translated(self.table.address, InputError, f"read {self.table}")

    def connect(self) -> None:
        self.connection = mysql.connect(self.table.address)
        self.query("SET time_zone = '+00:00', lock_wait_timeout = 2, net_write_timeout = 3600")
        self.relation = ".".join(map(_quoted, self.table.name.split(".", 1)))
        self.columns = [_column(*row[:3]) for row in self.query(f"SHOW FULL COLUMNS FROM {self.relation}")]

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> Sequence[Key]:
        with self.connection.cursor() as cursor:
            cursor.execute(statement, parameters)
            return list(cursor.fetchall())

    def stream(self, statement: str) -> Callable[[int], Sequence[Key]]:
        cursor = self.connection.cursor(mysql.client().cursors.SSCursor)
        cursor.execute(statement, ())
        return cursor.fetchmany  # type: ignore[no-any-return]

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> tuple[str, list[Any]]:
        key = f"({', '.join(column.parameter for column in columns)})"
        condition = f"({', '.join(column.compared for column in columns)}) IN ({', '.join([key] * len(keys))})"
        return condition, [value for key in keys for value in key]
