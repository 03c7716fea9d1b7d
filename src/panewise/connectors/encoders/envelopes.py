"""Writing changes as Debezium, Canal and Maxwell do. As in Flink, an update is a delete and then an insert."""

from collections.abc import Iterable
from dataclasses import field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import column_of, true_of
from panewise.columns.changes import OP
from panewise.columns.types import TEXT
from panewise.columns.values import struct_of, text_column
from panewise.connectors.encoders.base import JsonLines, RecordFormat
from panewise.immutable import immutable

_WORDS = {"debezium": ("c", "d"), "canal": ("INSERT", "DELETE"), "maxwell": ("insert", "delete")}


def debezium_fields(row: Iterable[pa.Field]) -> list[pa.Field]:
    return [*(pa.field(side, pa.struct(row)) for side in ("before", "after")), pa.field("op", TEXT)]


@immutable
class Envelopes(RecordFormat):
    tool: str  # debezium, canal or maxwell
    inner: RecordFormat = field(default_factory=JsonLines)
    extension = "jsonl"
    takes_changes = True

    def connect(self) -> None:
        self.inner.connect()

    def records(self, batch: pa.RecordBatch, end: str = "") -> pa.Array:
        retracting = np.zeros(len(batch), np.bool_)
        if batch.schema.names[:1] == [OP]:
            retracting, batch = true_of(pc.starts_with(batch[OP], "-")), batch.drop_columns(OP)
        members = list(zip(batch.schema, batch.columns, strict=True))
        words = text_column(_WORDS[self.tool]).take(column_of(retracting.view(np.int8)))
        if self.tool == "debezium":
            columns = {"before": struct_of(members, retracting), "after": struct_of(members, ~retracting), "op": words}
        else:
            data = struct_of(members, np.ones(len(batch), np.bool_))
            if self.tool == "canal":
                data = pa.LargeListArray.from_arrays(column_of(np.arange(len(batch) + 1)), data)
            columns = {"data": data, "type": words}
        return self.inner.records(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)), end)
