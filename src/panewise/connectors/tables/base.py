"""A table that a server or a database file holds: a finite source, which a lookup can also ask by key."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from panewise.columns.required import RequiredColumns
from panewise.connectors.server import Unavailable, persist
from panewise.connectors.sources.memory import originals_in
from panewise.errors import InputError
from panewise.immutable import immutable
from panewise.plan.endpoints import Control, Parsed, RawChunk, Source

_Outcome = TypeVar("_Outcome")
Key = tuple[Any, ...]
Page = tuple[pa.RecordBatch, Any]  # rows, and JSON from which a scan goes on after them


class Changed(InputError):
    """The rows that a scan has given are no longer the table's first, so it cannot go on."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has changed since the job read its first rows, so the job cannot go on from there. Run it "
            "again, with a new checkpoint folder if it has one."
        )


class Client(ABC):
    """The statements of one kind of database, over one connection."""

    @abstractmethod
    def connect(self) -> None:
        """Open the connection, and learn the table's columns."""

    @abstractmethod
    def disconnect(self) -> None:
        """Drop the connection, if there is one. Never raises."""

    @abstractmethod
    def translated(self) -> AbstractContextManager[None]:
        """Turn the library's errors into `Unavailable` or `InputError`."""

    @abstractmethod
    def pages(self, required: RequiredColumns, after: Any) -> Iterator[Page]:
        """The rows after a position; or for None all rows, after a page with only the columns if those are known."""

    @abstractmethod
    def fetch(self, required: RequiredColumns, names: Sequence[str], keys: Sequence[Key]) -> pa.RecordBatch:
        """The rows that have one of these keys in the named columns, and perhaps others."""

    @abstractmethod
    def is_larger(self, rows: int) -> bool:
        """Whether the table has more rows than this, or may have."""


@immutable(eq=False, kw_only=True)
class Table(Source):
    skip_bad: bool = False
    lookup_options: tuple[tuple[str, str], ...] = ()  # Flink's, as its DDL has them

    @abstractmethod
    def client(self) -> Client: ...

    def asked_by(self, names: Sequence[str]) -> Sequence[str]:
        """Of the columns whose values a lookup knows, those by which to ask for rows. With none, all are read."""
        return names

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        with closing(Session(self, control).opened()) as session:
            yield from session.scan(required, position)


class Session:
    """A table that is absent at the start is a mistake; one that goes away later is waited for."""

    def __init__(self, table: Table, control: Control) -> None:
        self._table, self._client, self._control = table, table.client(), control
        self._connected = False
        self._pages: Iterator[Page] | None = None  # of the scan that the connection is busy with

    def opened(self) -> "Session":
        try:
            self._attempt(lambda: None)
        except Unavailable as cause:
            raise InputError(
                f"Cannot connect to {self._table}: {cause}. Check the address and login, and that the server runs."
            ) from None
        return self

    def scan(self, required: RequiredColumns, position: Any = None) -> Iterator[RawChunk]:
        done, after = position or (0, None)

        def next_page() -> Page | None:
            self._pages = self._pages or self._client.pages(required, after)
            return next(self._pages, None)

        try:
            while page := self._persist(next_page):
                rows, after = page
                origin, done = partial(originals_in, rows, name=f"{self._table}, ", first=done), done + len(rows)
                yield RawChunk(partial(Parsed, rows, origin), [done, after])
        except BaseException:
            self.close()
            raise
        self._pages = None

    def fetch(self, required: RequiredColumns, names: Sequence[str], keys: Sequence[Key]) -> RawChunk:
        rows = self._persist(lambda: self._client.fetch(required, names, keys))
        return RawChunk(partial(Parsed, rows, partial(originals_in, rows, name=f"{self._table}, fetched ", first=0)))

    def is_larger(self, rows: int) -> bool:
        return self._persist(lambda: self._client.is_larger(rows))

    def close(self) -> None:
        self._connected, self._pages = False, None
        self._client.disconnect()

    def _persist(self, work: Callable[[], _Outcome]) -> _Outcome:
        return persist(lambda: self._attempt(work), self._table, self._control, reading=True)

    def _attempt(self, work: Callable[[], _Outcome]) -> _Outcome:
        try:
            with self._client.translated():
                if not self._connected:
                    self._client.connect()
                    self._connected = True
                return work()
        except BaseException:
            self.close()
            raise
