"""Reading a table of SQLite."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from panewise.connectors.server import Unavailable
from panewise.connectors.sinks.database import quoted
from panewise.connectors.tables.base import Client, Key, Table
from panewise.connectors.tables.relational import Column, RelationalClient, as_number, as_text
from panewise.errors import InputError, did_you_mean
from panewise.immutable import immutable


@immutable(eq=False)
class SqliteTable(Table):
    path: Path
    name: str

    def __str__(self) -> str:
        return f"sqlite:///{self.path}?table={self.name}"

    def anchored(self) -> Table:
        return replace(self, path=self.path.absolute())

    def client(self) -> Client:
        return _Client(self)


def _as_any(value: Any) -> list[Any]:
    """Any column may hold a number or its text."""
    if isinstance(value, bytes):
        return [value]
    numbers = []
    with suppress(ArithmeticError):
        numbers = [int(own) if own == int(own) and abs(own) < 2**63 else float(own) for own in as_number(value)]
    return [*as_text(value), *numbers]


class _Client(RelationalClient):
    table: SqliteTable
    _inode = 0

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Unavailable("there is no such file") from None
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
                raise Unavailable(str(error)) from None
            raise InputError(f"Cannot read {self.table}: {error}.") from None

    def connect(self) -> None:
        self._inode, self.relation = self.table.path.stat().st_ino, f"main.{quoted(self.table.name)}"
        uri = f"{self.table.path.resolve().as_uri()}?mode=ro"
        self.connection = sqlite3.connect(uri, timeout=2, isolation_level=None, check_same_thread=False, uri=True)
        known = [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")]
        if self.table.name.casefold() not in map(str.casefold, known):
            raise InputError(f"Cannot read {self.table}: there is no such table.{did_you_mean(self.table.name, known)}")
        names = [column[0] for column in self.connection.execute(f"SELECT * FROM {self.relation} LIMIT 0").description]
        self.columns = [Column(name, quoted(name), quoted(name), "?", _as_any) for name in names]

    def query(self, statement: str, parameters: Sequence[Any] = ()) -> Sequence[Key]:
        if self.table.path.stat().st_ino != self._inode:  # the connection would keep to the file that was replaced
            self.disconnect()
            self.connect()
        return self.connection.execute(statement, parameters).fetchall()  # type: ignore[no-any-return]

    def stream(self, statement: str) -> Callable[[int], Sequence[Key]]:
        """From a copy, since a reader keeps writers out of the whole file, the job's own output among them."""
        self.query(f"CREATE TEMP TABLE scan AS {statement}")
        return self.connection.execute("SELECT * FROM temp.scan").fetchmany  # type: ignore[no-any-return]

    def end_stream(self) -> None:
        self.connection.execute("DROP TABLE temp.scan")

    def among(self, columns: Sequence[Column], keys: Sequence[Key]) -> tuple[str, list[Any]]:
        key = f"({', '.join(column.parameter for column in columns)})"
        compared = ", ".join(column.compared for column in columns)
        condition = f"({compared}) IN (SELECT * FROM (VALUES {', '.join([key] * len(keys))}))"
        return condition, [value for key in keys for value in key]
