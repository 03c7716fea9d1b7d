"""How a changelog travels: as rows whose last column, `_op`, says whether each is added or retracted.

- The codes are Flink's, and the odd ones retract. They become text only when rows leave the job.
- A retraction repeats the row that it removes, and comes after it. So the table is a multiset: the rows added, less
  those retracted. An operator needs only that sign.
- An update is `-U` directly followed by `+U`. A step that drops one of the two makes the other `-D` or `+I`.
- If the plan gives an upsert key, the table never holds two rows with one value of it, even between two changes.
- The plan says which rows are a changelog, by `Role.CHANGE`. An input's own column called `_op` is plain data.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from panewise.columns.arrays import Bools, Ints, column_of, values_of
from panewise.columns.schema import Field, Role, Schema
from panewise.columns.values import text_column
from panewise.errors import UsageError

Ops = NDArray[np.int8]

OP = "_op"
INSERT, UPDATE_BEFORE, UPDATE_AFTER, DELETE = range(4)
OP_TEXTS = ("+I", "-U", "+U", "-D")
OP_FIELD = Field(OP, pa.int8(), OP, Role.CHANGE)


def ops_of(changes: pa.RecordBatch) -> Ops:
    return values_of(changes[OP], np.int8)


def retracting(ops: Ops) -> Bools:
    return (ops & 1).view(np.bool_)


def with_ops(rows: pa.RecordBatch, ops: Ops) -> pa.RecordBatch:
    return rows.append_column(OP_FIELD.arrow, column_of(ops.astype(np.int8, copy=False)))


def without_ops(changes: pa.RecordBatch) -> pa.RecordBatch:
    return changes.drop_columns(OP)


def is_changelog(schema: Schema) -> bool:
    return any(field.role == Role.CHANGE for field in schema)


def with_op(schema: Schema) -> Schema:
    if OP in schema.names:
        raise UsageError(f"These results are a changelog, which has a column {OP!r} of its own. Rename the other one.")
    return schema.with_fields([*schema, OP_FIELD])


def without_op(schema: Schema) -> Schema:
    return schema.with_fields(field for field in schema if field.role != Role.CHANGE)


def signs_of(ops: Ops) -> Ints:
    return np.where(retracting(ops), -1, 1)


def starts_update(ops: Ops) -> Bools:
    """Which rows are a `-U` that has its `+U`."""
    starts = np.zeros(len(ops), np.bool_)
    starts[:-1] = (ops[:-1] == UPDATE_BEFORE) & (ops[1:] == UPDATE_AFTER)
    return starts


def repaired(ops: Ops, sources: Ints) -> Ops:
    """The codes of rows that were made from these ones: half of an update becomes a delete or an insert."""
    ops = ops[sources]
    starts = starts_update(ops)
    starts[:-1] &= sources[:-1] + 1 == sources[1:]
    whole = starts | np.roll(starts, 1)
    return np.where(whole, ops, np.where(retracting(ops), DELETE, INSERT)).astype(np.int8, copy=False)


def paired(old: Ints, new: Ints, *, none: int) -> tuple[Ints, Ops, Ints]:
    """The changes from each old row to a new one, either of which may be `none`: their rows, codes and pairs."""
    rows, ops = np.stack([old, new], 1).reshape(-1), np.empty(2 * len(old), np.int8)
    ops[::2], ops[1::2] = np.where(new == none, DELETE, UPDATE_BEFORE), np.where(old == none, INSERT, UPDATE_AFTER)
    present = np.flatnonzero(rows != none)
    return rows[present], ops[present], present >> 1


def undone(changes: pa.RecordBatch) -> pa.RecordBatch:
    """The changes that put the table back as it was before these."""
    backwards = changes[::-1]
    return with_ops(without_ops(backwards), DELETE - ops_of(backwards))


def spelled(changes: pa.RecordBatch) -> pa.RecordBatch:
    """Changes as users see them: `_op` is text, and comes first."""
    return without_ops(changes).add_column(0, OP, text_column(OP_TEXTS).take(changes[OP]))
