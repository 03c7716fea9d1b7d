"""Turning one partition's messages into rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of
from panewise.columns.schema import Needs
from panewise.columns.values import batch_of
from panewise.connectors.formats.base import Format
from panewise.connectors.formats.cutter import in_utf8
from panewise.connectors.kafka_partitions import Partition
from panewise.connectors.value_text import literal
from panewise.runtime.endpoints import Parsed

METADATA = ("timestamp", "offset", "partition", "topic")


@dataclass(frozen=True)
class MessageParser:
    format: Format
    needs: Needs
    encoding: str | None
    metadata: Mapping[str, str]  # by column

    def parse(self, partition: Partition, messages: list[Any]) -> Parsed:
        values = list(map(type(messages[0]).value, messages))
        if None in values:  # a tombstone holds no record, like an empty line
            values = [value or b"" for value in values]
        if self.encoding:
            values = [b"".join(in_utf8([value], self.encoding)) for value in values]

        def position(index: int) -> str:
            return f"{partition}, offset {messages[index].offset()}"

        parsed = self.format.parse_messages(values, position, self.needs)
        wanted = {name: kind for name, kind in self.metadata.items() if self.needs.use_of(name) is not None}
        if not wanted:
            return parsed
        rows, kept = parsed.rows, messages
        if len(rows) != len(messages):
            by_position = {position(index): message for index, message in enumerate(messages)}
            kept = [by_position[original.position] for original in parsed.origin(np.arange(len(rows)))]
        added = {name: _metadata(kind, partition, kept) for name, kind in wanted.items()}
        columns = [pair for pair in zip(rows.schema, rows.columns, strict=True) if pair[0].name not in added]
        columns += [(pa.field(name, column.type), column) for name, column in added.items()]
        return replace(parsed, rows=batch_of(columns, len(rows)))


def _metadata(kind: str, partition: Partition, messages: list[Any]) -> pa.Array:
    if kind == "timestamp":
        times = np.array([message.timestamp()[1] for message in messages], np.int64)
        return column_of(times, pa.timestamp("ms", "UTC"), times >= 0)
    if kind == "offset":
        return column_of(np.array([message.offset() for message in messages], np.int64))
    if kind == "partition":
        return column_of(np.full(len(messages), partition.number, np.int64))
    return pa.repeat(literal(partition.topic), len(messages))
