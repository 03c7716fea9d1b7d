"""Writing one column as it is, as Flink's `raw` format does: text in UTF-8, and numbers with the highest byte first."""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import binary_column, true_of, valid_of, values_of
from panewise.columns.types import TEXT, is_binary
from panewise.connectors.encoders.base import RecordFormat
from panewise.connectors.encoders.value_text import decoded, filled, joined, text_of
from panewise.errors import UsageError
from panewise.immutable import immutable


@immutable
class Raw(RecordFormat):
    as_text: bool = False  # whether any value is spelled out, and a null is empty
    extension = "txt"

    def records(self, batch: pa.RecordBatch, end: str = "") -> pa.Array:
        if batch.num_columns != 1:
            raise UsageError(f"The raw format holds one column, and these are {batch.schema.names}. Use json or csv.")
        column = decoded(batch.column(0))
        kind = column.type
        if self.as_text or end:
            return joined(filled(text_of(column), ""), end)
        if is_binary(kind):
            return column.cast(pa.large_binary())
        if pa.types.is_boolean(kind):
            values = true_of(column)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            values = values_of(column, f"u{kind.byte_width}").byteswap()
        else:
            return text_of(column).cast(TEXT)
        offsets = np.arange(len(values) + 1) * values.itemsize
        return binary_column(offsets, values.view(np.uint8), pa.large_binary(), valid_of(column))
