"""Batches through a shuffle. Spark sees one row for each block, however many rows that holds.

A sender writes to every key group, rows or no rows, so that each learns the watermark and the types of the columns.
A block's table has the rows' columns, then their times and watermarks, then their receipts.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints, column_of, frozen, valid_of, values_of
from panewise.columns.changes import OP
from panewise.columns.required import RequiredColumns
from panewise.columns.schema import Schema, find
from panewise.columns.types import TEXT, is_number
from panewise.columns.values import batch_of
from panewise.engines.spark.shuffle.blobs import blob_of, opened, rows_in
from panewise.errors import UnknownColumn
from panewise.immutable import immutable
from panewise.operators.contract import Batch
from panewise.operators.portable import TIMING
from panewise.runtime.state_format import schema_json
from panewise.state.encoding import is_flat
from panewise.state.keys import key_groups
from panewise.windows.grid import NEVER

FULL_BYTES = 32 << 20
ANY_WAY = ("⟨any⟩",)  # in place of keys: the groups get equal shares


class Outbox:
    """Gathers batches for one port, and shares their rows out by key."""

    def __init__(self, keys: Sequence[str], groups: int, required: RequiredColumns) -> None:
        self._keys, self._groups, self._required = keys, groups if keys else 1, required
        self._schema = Schema()
        self._held: list[pa.RecordBatch] = []
        self._width = self._bytes = self._sealed = 0
        self._watermark = NEVER

    def add(
        self, batch: Batch, schema: Schema, receipts: pa.RecordBatch | None, header: dict[str, Any]
    ) -> Iterator[tuple[int, bytes]]:
        """`receipts` has a row for each that was parsed, from which its original can be made if it turns out late."""
        if len(batch) or batch.rows.num_columns:
            columns = self._columns(batch, receipts if batch.origin else None)
            rows = batch_of(columns, len(batch))
            if self._held and (schema != self._schema or rows.schema != self._held[0].schema):
                yield from self.seal(header)
            self._schema, self._width = schema, rows.schema.names.index(TIMING[0].name)
            self._held.append(rows)
            self._bytes += rows.nbytes
        self._watermark = max(self._watermark, batch.watermark)
        if self._bytes > FULL_BYTES:
            yield from self.seal(header)

    def _columns(self, batch: Batch, receipts: pa.RecordBatch | None) -> list[tuple[pa.Field, pa.Array]]:
        """Columns that nothing reads keep only their names, for messages."""
        columns = [
            (field, column)
            if field.name == OP or self._required.hint_for(field.name) is not None
            else (field.with_type(pa.null()), pa.nulls(len(batch)))
            for field, column in zip(batch.rows.schema, batch.rows.columns, strict=True)
        ]
        columns += zip(TIMING, (column_of(batch.times), column_of(batch.row_watermarks)), strict=True)
        if receipts is not None:
            receipts = receipts if batch.ids is None else receipts.take(column_of(batch.ids))
            columns += zip(receipts.schema, receipts.columns, strict=True)
        return columns

    def seal(self, header: dict[str, Any]) -> Iterator[tuple[int, bytes]]:
        """A block for each group."""
        held, self._held, self._bytes = self._held, [], 0
        self._sealed += 1
        header = header | {"number": self._sealed, "watermark": self._watermark, "schema": schema_json(self._schema)}
        header |= {"width": self._width, "rows": sum(map(len, held))}
        times = (values_of(rows.column(self._width), np.int64) for rows in held)
        header["newest"] = max((int(own.max(initial=NEVER)) for own in times), default=NEVER)
        parts = self._shares(pa.concat_batches(held)) if held else [None] * self._groups
        for group, part in enumerate(parts):
            yield group, blob_of(header, [] if part is None else [part])

    def _shares(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        if self._groups == 1 or not len(rows):
            yield from [rows] * self._groups
            return
        if self._keys == ANY_WAY:
            edges = [len(rows) * group // self._groups for group in range(self._groups + 1)]
            yield from (rows[start:stop] for start, stop in pairwise(edges))
            return
        own = rows.select(range(self._width))
        each = [column_of(_digests(own, key)) for key in self._keys]
        groups = key_groups(each, self._groups).astype(np.uint16)
        order = np.argsort(groups, kind="stable")
        for indices in np.split(order, np.cumsum(np.bincount(groups, minlength=self._groups))[:-1]):
            yield rows.take(column_of(indices))


def _digests(rows: pa.RecordBatch, key: str) -> Ints:
    """A number for each key, from its text: one reader may take for text what another takes for a number."""
    try:
        column = rows[find(rows.schema, key).name]
    except UnknownColumn:  # the step that has the key knows whether it may yet appear
        column = pa.nulls(len(rows))
    kind = column.type
    if kind == pa.null() or not is_flat(kind):
        return np.zeros(len(rows), np.int64)
    if pa.types.is_timestamp(kind):
        column = column.cast(pa.timestamp("s", kind.tz), safe=False)
    elif is_number(kind) or kind == pa.bool_():
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        return key_groups([_spelled(encoded.dictionary)], 1 << 32)[values_of(encoded.indices, np.int32)]
    return key_groups([column], 1 << 32)


def _spelled(values: pa.Array) -> pa.Array:
    """Text in which 7, 7.0 and 7.00 are alike."""
    if pa.types.is_integer(values.type) or values.type == pa.bool_():
        return values.cast(TEXT)
    floats = values.cast(pa.float64())
    numbers = values_of(floats, np.float64)
    whole = (np.abs(numbers) < 2.0**63) & (numbers == np.trunc(numbers)) & valid_of(floats)
    wholes = column_of(np.where(whole, numbers, 0).astype(np.int64))
    return pc.if_else(column_of(whole), wholes.cast(TEXT), floats.cast(TEXT))


@immutable
class ShuffleBlock:
    header: dict[str, Any]
    table: pa.RecordBatch | None  # None if the sender has yet to see the columns

    @staticmethod
    def of(blob: bytes) -> "ShuffleBlock":
        header, tables = opened(blob)
        return ShuffleBlock(header, rows_in(tables[0]) if tables else None)

    @property
    def order(self) -> tuple[Any, int]:
        return self.header["order"], self.header["number"]

    @property
    def rows(self) -> pa.RecordBatch:
        return batch_of([], 0) if self.table is None else self.table.select(range(self.header["width"]))

    @property
    def times(self) -> Ints:
        return self._integers(0)

    @property
    def row_watermarks(self) -> Ints:
        return self._integers(1)

    @property
    def receipts(self) -> pa.RecordBatch | None:
        first = self.header["width"] + 2
        if self.table is None or self.table.num_columns == first:
            return None
        return self.table.select(range(first, self.table.num_columns))

    def _integers(self, index: int) -> Ints:
        if self.table is None:
            return frozen(np.zeros(0, np.int64))
        return values_of(self.table.column(self.header["width"] + index), np.int64)
