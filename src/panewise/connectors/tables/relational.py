"""What reading a table has in common in PostgreSQL, MySQL and SQLite."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import product
from typing import Any

import pyarrow as pa

from panewise.columns.required import RequiredColumns
from panewise.columns.values import batch_of, column_from, unread
from panewise.connectors.tables.base import Changed, Client, Key, Page, Table
from panewise.errors import UnknownColumn
from panewise.immutable import immutable

PAGE_ROWS = 1 << 14
Spell = Callable[[Any], list[Any]]  # gives the values of a column that may equal a key; it may raise if none can


def as_number(value: Any) -> list[Decimal]:
    number = Decimal(str(int(value) if isinstance(value, bool) else value))
    return [number] if number.is_finite() and abs(number.adjusted()) < 400 else []


def as_integer(value: Any) -> list[int]:
    return [int(number) for number in as_number(value) if number == int(number)]


def as_text(value: Any) -> list[str]:
    if isinstance(value, bool):
        return [str(value).lower(), str(int(value))]
    if isinstance(value, bytes):
        return [value.decode()]
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return [digits, digits.rstrip("0").rstrip(".") if "." in digits else digits]
    return [value] if isinstance(value, str) else [str(value), str(value).removesuffix(".0")]


def as_date(value: Any) -> list[date]:
    return [date.fromisoformat(str(value))]


def as_bytes(value: Any) -> list[bytes]:
    return [value if isinstance(value, bytes) else str(value).encode()]


@immutable
class Column:
    name: str
    selected: str  # the SQL that reads it
    compared: str  # the SQL that is compared with keys
    parameter: str  # how a key is written in a statement
    spell: Spell
    loaded: Callable[[pa.Array], pa.Array] | None = None

    def spellings(self, value: Any) -> list[Any]:
        """A key that the column cannot hold matches nothing, and must not make the statement fail."""
        with suppress(ArithmeticError, ValueError):
            return list(dict.fromkeys(self.spell(value)))
        return []


class RelationalClient(Client):
    keys_at_once = 2000

    def __init__(self, table: Table) -> None:
        self.table = table
        self.connection: Any = None
        self.relation = ""  # the table's name in SQL
        self.columns: list[Column] = []

    @abstractmethod
    def query(self, statement: str, parameters: Sequence[Any] = ()) -> Sequence[Key]: ...

    @abstractmethod
    def stream(self, statement: str) -> Callable[[int], Sequence[Key]]:
        """Begin a query whose rows may not fit in memory. The function gives up to so many more of them."""

    @abstractmethod
    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> tuple[str, list[Any]]:
        """The condition that these columns have one of the keys, and its parameters."""

    def end_stream(self) -> None:
        """All rows of `stream` have been taken."""

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            with suppress(Exception):  # it may be broken in any way
                connection.close()

    def _select(self, required: RequiredColumns) -> tuple[str, list[Column]]:
        columns = [column for column in self.columns if required.hint_for(column.name) is not None]
        return f"SELECT {', '.join(column.selected for column in columns) or '1'} FROM {self.relation}", columns

    def _batch(self, columns: Sequence[Column], rows: Sequence[Key]) -> pa.RecordBatch:
        made = {column.name: unread(column.name, len(rows)) for column in self.columns}
        for column, values in zip(columns, zip(*rows, strict=True), strict=False):
            field, array = column_from(column.name, values)
            array = column.loaded(array) if column.loaded else array
            made[column.name] = field.with_type(array.type), array
        return batch_of(list(made.values()), len(rows))

    def pages(self, required: RequiredColumns, after: Any) -> Iterator[Page]:
        """Rows come as they are stored, which is about as they were written. A digest shows if that has changed."""
        statement, columns = self._select(required)
        take, count, digest = self.stream(statement), 0, 0
        if after is None:
            yield self._batch(columns, []), [count, digest]
        skipped = after[0] if after else 0
        while rows := take(min(PAGE_ROWS, skipped - count) if count < skipped else PAGE_ROWS):
            count, digest = count + len(rows), zlib.crc32("".join(map(repr, rows)).encode(), digest)
            if count == skipped and digest != after[1]:
                raise Changed(self.table)
            if count > skipped:
                yield self._batch(columns, rows), [count, digest]
        if count < skipped:
            raise Changed(self.table)
        self.end_stream()

    def fetch(self, required: RequiredColumns, names: Sequence[str], keys: Sequence[Key]) -> pa.RecordBatch:
        statement, columns = self._select(required)
        asked = list(map(self._column, names))
        spelled = (product(*map(Column.spellings, asked, key)) for key in keys)
        wanted = list(dict.fromkeys(key for spellings in spelled for key in spellings))
        rows: list[Key] = []
        earlier: set[str] = set()
        for start in range(0, len(wanted), self.keys_at_once):
            condition, parameters = self.among(asked, wanted[start : start + self.keys_at_once])
            found = self.query(f"{statement} WHERE {condition}", parameters)
            if len(wanted) > self.keys_at_once:  # a database that ignores letter case gives one row for several keys
                texts = list(map(repr, found))
                found = [row for row, text in zip(found, texts, strict=True) if text not in earlier]
                earlier.update(texts)
            rows += found
        return self._batch(columns, rows)

    def _column(self, name: str) -> Column:
        alike = [column for column in self.columns if column.name.casefold() == name.casefold()]
        if not alike:
            raise UnknownColumn(name, [column.name for column in self.columns], f" They are those of {self.table}.")
        return next((column for column in alike if column.name == name), alike[0])

    def is_larger(self, rows: int) -> bool:
        return bool(self.query(f"SELECT 1 FROM {self.relation} LIMIT 1 OFFSET {rows}"))
