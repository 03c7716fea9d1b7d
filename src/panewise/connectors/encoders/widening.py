"""Following result columns that appear or widen while a job runs."""

import pyarrow as pa

from panewise.connectors.encoders.value_text import TEXT, is_text, plain, text_of


def wider(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type for a column that has held both."""
    if old == new:
        return old
    try:
        both = pa.unify_schemas([pa.schema([("", kind)]) for kind in (old, new)], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return TEXT
    return both.field(0).type


def widest(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """The columns of both, the old ones first."""
    kinds = dict(zip(old.names, old.types, strict=True))
    for column in new:
        kinds[column.name] = wider(kinds.get(column.name, column.type), column.type)
    return pa.schema(kinds.items())


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A batch with the columns of a wider schema. Raises `ArrowInvalid` if a value would change."""
    if batch.schema == schema:
        return batch
    names = set(batch.schema.names)
    columns = [batch[name] if name in names else pa.nulls(len(batch)) for name in schema.names]
    return pa.RecordBatch.from_arrays(list(map(cast, columns, schema.types)), schema=schema)


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    return (text_of(column) if is_text(kind) else plain(column)).cast(kind)
