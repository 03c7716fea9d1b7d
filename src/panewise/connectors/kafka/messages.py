"""Turning one partition's messages into rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, valid_of
from panewise.columns.changes import DELETE, UPDATE_AFTER
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.types import TEXT, is_binary
from panewise.columns.values import batch_of, text_column, unread
from panewise.connectors.encoders.value_text import literal
from panewise.connectors.formats.base import Format
from panewise.connectors.formats.cutter import in_utf8
from panewise.connectors.kafka.partitions import Partition
from panewise.immutable import immutable
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed

DETAILS = ("headers", "timestamp-type", "leader-epoch")  # which take an object for each message
METADATA = ("timestamp", "offset", "partition", "topic", *DETAILS)
_TIME_TYPES = ("NoTimestampType", "CreateTime", "LogAppendTime")


@immutable
class Messages:
    """One partition's messages, in order."""

    values: pa.Array  # binary; null for a tombstone
    offsets: Ints
    times: Ints  # -1 for none
    keys: pa.Array | None = None  # these two only if they are read
    details: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.offsets)

    def before(self, offset: int) -> "Messages":
        count = int(np.searchsorted(self.offsets, offset))
        return Messages(*(None if part is None else part[:count] for part in vars(self).values()))  # type: ignore[arg-type]

    @staticmethod
    def joined(runs: Sequence["Messages"]) -> "Messages":
        if len(runs) == 1:
            return runs[0]
        return Messages(
            pa.concat_arrays([run.values for run in runs]),
            np.concatenate([run.offsets for run in runs]),
            np.concatenate([run.times for run in runs]),
            None if runs[0].keys is None else pa.concat_arrays([run.keys for run in runs]),
            None if runs[0].details is None else [details for run in runs for details in run.details or ()],
        )


@immutable
class KeyColumns:
    """The columns that are read from a message's key."""

    format: Format
    names: tuple[str, ...]
    prefix: str = ""  # which the key's own fields lack


@immutable
class MessageParser:
    format: Format
    required: RequiredColumns
    encoding: str | None
    metadata: Mapping[str, str]  # by column
    key: KeyColumns | None = None
    upserts: bool = False  # whether a message replaces the row of its key, and a tombstone deletes it
    declared: pa.Schema | None = None

    @property
    def wanted(self) -> set[str]:
        """What it needs of a message besides its value."""
        kinds = {kind for name, kind in self.metadata.items() if self.required.hint_for(name) is not None}
        return kinds | ({"key"} if self.key else set())

    def parse(self, partition: Partition, messages: Messages) -> Parsed:
        values = messages.values
        if self.encoding:
            texts = [value and b"".join(in_utf8([value], self.encoding)) for value in values.to_pylist()]
            values = pa.array(texts, pa.large_binary())

        def position(index: int) -> str:
            return f"{partition}, offset {messages.offsets[index]}"

        parsed = self.format.parse_messages(values, position, self.required)
        if self.upserts:
            parsed = _with_deletes(parsed, np.flatnonzero(~valid_of(values)), position)
        if self.key:
            parsed = self._with_keys(parsed, self.key, messages.keys, position)
        assert parsed.lines is not None
        wanted = self.wanted
        added = {
            name: _metadata(kind, partition, messages, parsed.lines, self._has_bytes(name))
            for name, kind in self.metadata.items()
            if kind in wanted
        }
        return _with_columns(parsed, [(pa.field(name, column.type), column) for name, column in added.items()])

    def _has_bytes(self, name: str) -> bool:
        kind = self.declared.field(name).type if self.declared else pa.null()
        return pa.types.is_map(kind) and is_binary(kind.item_type)

    def _with_keys(self, parsed: Parsed, key: KeyColumns, keys: pa.Array, position: Callable[[int], str]) -> Parsed:
        """A message whose key is unreadable is set aside. So is an upsert that has none."""
        assert parsed.lines is not None
        lines, fields = parsed.lines, [name.removeprefix(key.prefix) for name in key.names]
        keys = keys.take(column_of(lines))
        needed = RequiredColumns().using((name, TypeHint.KEY) for name in fields)
        found = key.format.parse_messages(keys, lambda row: position(lines[row]), needed)
        assert found.lines is not None
        rows = np.full(len(lines), -1)
        rows[found.lines] = np.arange(len(found.lines))
        given = {
            each.name.casefold(): (each, its) for each, its in zip(found.rows.schema, found.rows.columns, strict=True)
        }
        columns = [given.get(name.casefold(), unread(name, len(found.rows))) for name in fields]
        taken = column_of(rows, valid=rows >= 0)
        parsed = _with_columns(
            parsed,
            [(each.with_name(name), its.take(taken)) for name, (each, its) in zip(key.names, columns, strict=True)],
        )
        causes = {original.position: f"Its key is unreadable. {cause}" for original, cause in found.broken}
        if not (causes or (self.upserts and (rows < 0).any())):
            return parsed
        bad = [row for row in np.flatnonzero(rows < 0).tolist() if self.upserts or position(lines[row]) in causes]
        no_key = "The message has no key, so it names no row."
        broken = [(each, causes.get(each.position, no_key)) for each in parsed.origin(np.array(bad, np.int64))]
        kept, origin = np.setdiff1d(np.arange(len(lines)), bad), parsed.origin
        ops = None if parsed.ops is None else parsed.ops[kept]
        return Parsed(
            parsed.rows.take(column_of(kept)),
            lambda some: origin(kept[some]),
            [*parsed.broken, *broken],
            lines=lines[kept],
            ops=ops,
        )


def _with_columns(parsed: Parsed, added: list[tuple[pa.Field, pa.Array]]) -> Parsed:
    if not added:
        return parsed
    rows, names = parsed.rows, {each.name.casefold() for each, _ in added}
    own = [pair for pair in zip(rows.schema, rows.columns, strict=True) if pair[0].name.casefold() not in names]
    return replace(parsed, rows=batch_of(own + added, len(rows)), part=None)


def _with_deletes(parsed: Parsed, tombstones: Ints, position: Callable[[int], str]) -> Parsed:
    """Upserts: the rows, and between them one of nulls for each tombstone."""
    assert parsed.lines is not None
    lines = np.concatenate([parsed.lines, tombstones])
    order = np.argsort(lines, kind="stable")
    lines, is_row = lines[order], order < len(parsed.lines)
    taken = column_of(order, valid=is_row)
    columns = [(each, its.take(taken)) for each, its in zip(parsed.rows.schema, parsed.rows.columns, strict=True)]

    def origin(indices: Ints) -> list[Original]:
        found = iter(parsed.origin(order[indices[is_row[indices]]]))
        return [next(found) if is_row[at] else Original(position(lines[at]), "") for at in indices.tolist()]

    ops = np.where(is_row, UPDATE_AFTER, DELETE).astype(np.int8)
    return Parsed(batch_of(columns, len(lines)), origin, parsed.broken, lines=lines, ops=ops)


def _detail(kind: str, values: list[Any], as_bytes: bool) -> pa.Array:
    if kind == "timestamp-type":
        return text_column([_TIME_TYPES[value] for value in values])
    if kind == "leader-epoch":
        return pa.array(values, pa.int64())
    headers = [dict(pairs or ()) for pairs in values]  # of two with one name, the last stands
    if not as_bytes:
        headers = [{name: value and value.decode(errors="replace") for name, value in own.items()} for own in headers]
    return pa.array([list(own.items()) for own in headers], pa.map_(TEXT, pa.large_binary() if as_bytes else TEXT))


def _metadata(kind: str, partition: Partition, messages: Messages, kept: Ints, as_bytes: bool) -> pa.Array:
    if kind in DETAILS:
        assert messages.details is not None
        return _detail(kind, [messages.details[at][DETAILS.index(kind)] for at in kept.tolist()], as_bytes)
    if kind == "timestamp":
        times = messages.times[kept]
        return column_of(times, pa.timestamp("ms", "UTC"), times >= 0)
    if kind == "offset":
        return column_of(messages.offsets[kept])
    if kind == "partition":
        return column_of(np.full(len(kept), partition.number, np.int64))
    return pa.repeat(literal(partition.topic), len(kept))
