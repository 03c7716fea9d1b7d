"""Turning results into messages."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, column_of
from panewise.columns.changes import OP
from panewise.columns.frames import gathered
from panewise.columns.schema import find
from panewise.columns.types import is_binary
from panewise.connectors.encoders.base import SLICE_ROWS, JsonLines, RecordFormat, slices
from panewise.connectors.encoders.raw import Raw
from panewise.connectors.encoders.value_text import text_of
from panewise.connectors.sinks.changes import group_numbers, last_of_each, retracted
from panewise.errors import OutputError
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties

WRITABLE = ("timestamp", "headers", "topic")
Fields = dict[str, list[Any]]  # of some messages, by the names of the producer's arguments


@immutable
class MessageLayout:
    """Which columns go where in a message."""

    format: RecordFormat
    key_format: RecordFormat | None = None
    key: tuple[str, ...] | None = None  # None for the columns that the results are keyed by
    key_in_value: bool = True
    key_prefix: str = ""  # which the key's fields lack
    metadata: Mapping[str, str] = field(default_factory=dict)  # by column
    upsert: bool = False  # whether the topic is a table: its key's last message stands, and an empty one deletes

    def is_upsert(self, properties: PlanProperties) -> bool:
        return self.upsert or (properties.changelog and not self.format.takes_changes)

    def key_of(self, properties: PlanProperties) -> tuple[str, ...] | None:
        """None if the messages have to be upserts, and nothing identifies a result."""
        if self.key is not None:
            return self.key
        if not self.is_upsert(properties):
            if properties.changelog:
                return properties.upsert_key or ()
            return properties.rank_within if properties.rank else properties.keys
        if properties.upsert_key is None and properties.complete and not properties.changelog:
            return (*filter(None, (properties.start, properties.end)), *properties.keys)
        return properties.upsert_key

    def messages(self, results: Iterable[pa.RecordBatch], properties: PlanProperties) -> Iterator[Fields]:
        key, upsert = self.key_of(properties) or (), self.is_upsert(properties)
        if not (upsert and properties.changelog):
            yield from (self._fields(rows, key, upsert, None) for rows in slices(results))
            return
        for changes in gathered(filter(len, results)):
            columns = (changes[find(changes.schema, name).name] for name in key)
            changes = changes.take(column_of(last_of_each(group_numbers(columns, len(changes)))))
            for rows in slices([changes], SLICE_ROWS):
                yield self._fields(rows.drop_columns(OP), key, upsert, retracted(rows, properties))

    def _fields(self, rows: pa.RecordBatch, key: tuple[str, ...], upsert: bool, deleted: Bools | None) -> Fields:
        names = [find(rows.schema, name).name for name in key]
        described = {find(rows.schema, name).name: kind for name, kind in self.metadata.items()}
        values = self.format.records(rows.drop_columns([*described, *([] if self.key_in_value else names)]))
        if deleted is not None:
            values = values.take(column_of(np.arange(len(rows)), valid=~deleted))
        fields = {"value": _bytes(values)}
        if names or upsert:
            usual = Raw(as_text=True) if len(names) == 1 and not upsert else JsonLines()
            keys = rows.select(names)
            if self.key_prefix:
                keys = keys.rename_columns([name.removeprefix(self.key_prefix) for name in names])
            fields["key"] = _bytes((self.key_format or usual).records(keys))
        return fields | {kind: _described(name, kind, rows[name]) for name, kind in described.items()}


def _bytes(column: pa.Array) -> list[Any]:
    return column.view(pa.large_binary()).to_pylist()  # type: ignore[no-any-return]


def _described(name: str, kind: str, column: pa.Array) -> list[Any]:
    if kind == "topic":
        return text_of(column).to_pylist()  # type: ignore[no-any-return]
    if column.null_count == len(column):
        return [0 if kind == "timestamp" else None] * len(column)
    if kind == "timestamp" and (pa.types.is_timestamp(column.type) or pa.types.is_integer(column.type)):
        times = column.cast(pa.timestamp("ms"), safe=False).view(pa.int64()).to_pylist()
        return [max(time, 1) if time is not None else 0 for time in times]  # to the client, 0 means now
    if kind == "headers" and pa.types.is_map(column.type):
        if not is_binary(column.type.item_type):
            column = column.cast(pa.map_(pa.string(), pa.string()))
        return column.to_pylist()  # type: ignore[no-any-return]
    if kind == "headers" and pa.types.is_struct(column.type):
        members = zip(*(text_of(member).to_pylist() for member in column.flatten()), strict=True)
        return [[pair for pair in zip(column.type.names, row, strict=True) if pair[1] is not None] for row in members]
    raise OutputError(f"The column {name!r} is of type {column.type}, and cannot be a message's {kind}.")
