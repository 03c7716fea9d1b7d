"""In Python, a name after a join means the right's column only if the left has none, which may take a row to tell.

Until then the right's decoder cannot know how the job uses such a column, and so only keeps its values. The join then
reads them as the decoder would have.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.changes import is_changelog, ops_of, repaired, with_ops, without_ops
from panewise.columns.readers.base import Findings
from panewise.columns.readers.inferred import Inference
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.schema import Field, Schema
from panewise.columns.types import TEXT, is_number
from panewise.columns.values import bare_field
from panewise.operators.contract import Batch, OperatorContext, OperatorMetrics
from panewise.operators.projection import set_aside
from panewise.plan.joins import Join
from panewise.plan.node import Node, scans


class RightColumns:
    def __init__(self, right: Node, hints: Mapping[str, TypeHint], metrics: OperatorMetrics) -> None:
        sources, reading = [scan.source for scan in scans(right)], scans(right)[0].reading
        live = any(source.live for source in sources)
        self._context = OperatorContext(metrics, live or any(source.skip_bad for source in sources))
        inference = Inference(
            RequiredColumns(), reading.zone, reading.time_unit, reading.time_format, loose=True, live=live
        )
        self._hints = hints
        self._readers = {
            name: inference.reader(name, TypeHint.NUMBER if hint == TypeHint.ORDER else hint)
            for name, hint in hints.items()
        }

    def read(self, batch: Batch, schema: Schema, left: Schema) -> tuple[Batch, Schema]:
        """A batch of the right input and its schema, with the columns that the names turn out to mean read anew."""
        rows, findings = batch.rows, Findings(self._context.metrics.notice)
        for name, hint in self._hints.items():
            field = None if left.get(name) else schema.get(name)
            if field and field.name in rows.schema.names and _needs_reading(field, hint):
                reader, column = self._readers[name], rows[field.name]
                written = bare_field(name, field.decimal) if column.type == TEXT else pa.field(name, column.type)
                column = reader.settle(reader.draft(written, column), findings)
                rows = rows.set_column(rows.schema.get_field_index(field.name), field.name, column)
        if rows is batch.rows:
            return batch, schema
        failed = np.array(sorted(findings.faults), np.int64)
        set_aside(batch, failed, findings.faults.__getitem__, self._context)
        kept = np.delete(np.arange(len(batch)), failed)
        sound = replace(batch, rows=rows).take(kept) if len(failed) else replace(batch, rows=rows)
        if len(failed) and is_changelog(schema):
            sound = replace(sound, rows=with_ops(without_ops(sound.rows), repaired(ops_of(rows), kept)))
        found = schema.as_found(rows.schema, schema.zone)
        fields = (own if own.type == TEXT else replace(own, mostly_numbers=False) for own in found)
        return sound, found.with_fields(fields)


def _needs_reading(field: Field, hint: TypeHint) -> bool:
    if field.declared or field.type == pa.null():
        return False
    if hint == TypeHint.TIME:
        return not pa.types.is_temporal(field.type)
    if hint == TypeHint.FLAG:
        return bool(field.type != pa.bool_())
    return field.mostly_numbers if hint == TypeHint.ORDER else not is_number(field.type)


def right_columns_of(node: Node, after: RequiredColumns, metrics: OperatorMetrics) -> RightColumns | None:
    hints = node.hints_put_off(after) if isinstance(node, Join) else {}
    return RightColumns(node.inputs[1], hints, metrics) if hints else None
