"""Reading Redis as a table: each hash that is named PREFIX:KEY is a row, as the Redis sink writes them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import product
from typing import Any

import pyarrow as pa

from panewise.columns.records import batch_from
from panewise.columns.required import RequiredColumns
from panewise.columns.types import TEXT
from panewise.columns.values import bare_field, batch_of
from panewise.connectors.databases import redis
from panewise.connectors.server import Address
from panewise.connectors.tables.base import Client, Key, Page, Table
from panewise.connectors.tables.relational import as_text
from panewise.errors import InputError
from panewise.immutable import immutable

_AT_ONCE = 1000  # names in one call, which keeps the server busy for a few milliseconds
# One reply in JSON is far quicker to read than a reply for each name. A string is a row with one column.
_SCRIPT = """
local rows = {}
for index, name in ipairs(KEYS) do
  local kind = redis.call('TYPE', name).ok
  rows[index] = kind == 'hash' and redis.call('HGETALL', name)
    or kind == 'string' and {'value', redis.call('GET', name)} or kind
end
return cjson.encode(rows)
"""


@immutable(eq=False)
class RedisTable(Table):
    address: Address
    prefix: str
    key: tuple[str, ...] = ()  # the columns that the rest of a name holds; by default those that a lookup is on

    open_ended = True

    def __str__(self) -> str:
        return f"{self.address}?table={self.prefix}"

    def client(self) -> Client:
        return _Client(self)

    def asked_by(self, names: Sequence[str]) -> Sequence[str]:
        by_folded = {name.casefold(): name for name in names}
        wanted = [name.casefold() for name in self.key] or list(by_folded)
        return [by_folded[name] for name in wanted] if by_folded.keys() >= set(wanted) else []


def _label(key: Sequence[str]) -> str:
    special = r"[\\:]" if len(key) > 1 else r"\\"
    return ":".join(re.sub(special, r"\\\g<0>", part) for part in key)


def _key(label: str, width: int) -> list[str | None]:
    parts = re.findall(r"((?:\\.|[^:\\])*):", label + ":", re.DOTALL) if width > 1 else [label]
    return [None if part == "\\N" else re.sub(r"\\(.)", r"\1", part, flags=re.DOTALL) for part in parts]


class _Client(Client):
    def __init__(self, table: RedisTable) -> None:
        self._table = table
        self._connection: Any = None

    def translated(self) -> AbstractContextManager[None]:
        return redis.translated(self._table.address, InputError, f"read {self._table}")

    def connect(self) -> None:
        self._connection = redis.connect(self._table.address)

    def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(OSError):
                connection.close()

    def pages(self, required: RequiredColumns, after: Any) -> Iterator[Page]:
        pattern, columns = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._table.prefix) + ":*", self._table.key or ("key",)
        names = {name.decode(errors="surrogateescape") for name in self._connection.scan_iter(pattern, _AT_ONCE)}
        labels = sorted(name[len(self._table.prefix) + 1 :] for name in names)
        labels = [label for label in labels if after is None or label > after]
        for start in range(0, len(labels), _AT_ONCE):
            page = labels[start : start + _AT_ONCE]
            yield self._rows(required, columns, page), page[-1]

    def fetch(self, required: RequiredColumns, names: Sequence[str], keys: Sequence[Key]) -> pa.RecordBatch:
        labels = dict.fromkeys(_label(spelled) for key in keys for spelled in product(*map(as_text, key)))
        return self._rows(required, self._table.key or names, list(labels))

    def _rows(self, required: RequiredColumns, columns: Sequence[str], labels: list[str]) -> pa.RecordBatch:
        rows = []
        for start in range(0, len(labels), _AT_ONCE):
            page = labels[start : start + _AT_ONCE]
            names = [f"{self._table.prefix}:{label}".encode(errors="surrogateescape") for label in page]
            reply = json.loads(self._connection.eval(_SCRIPT, len(names), *names).decode(errors="backslashreplace"))
            for label, found in zip(page, reply, strict=True):
                if isinstance(found, list):
                    key = dict(zip(columns, _key(label, len(columns)), strict=False))
                    rows.append(key | dict(zip(found[::2], found[1::2], strict=True)) | key)
                elif found != "none":
                    raise InputError(f"Cannot read {self._table}: {label!r} is a {found}, and a row must be a hash.")
        texts = batch_from(rows, required)
        fields = [bare_field(own.name, ".!") if own.type == TEXT else own for own in texts.schema]
        return batch_of(list(zip(fields, texts.columns, strict=True)), len(rows))

    def is_larger(self, rows: int) -> bool:
        """Redis cannot count the names with a prefix but by going through all of its names."""
        return True
