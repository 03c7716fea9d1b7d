"""Columns that appear or widen while a job runs: the type that holds two others, and values brought into it."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa

from panewise.columns.arrays import rows_of, valid_of
from panewise.columns.schema import Field, Schema
from panewise.columns.types import EMPTY_LISTS, TEXT, is_list, is_number, is_text
from panewise.columns.values import as_text, items_in, struct_of, with_items
from panewise.errors import InputError


def wider(old: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    """The type for a column that has held both; None if they are of different families, and neither is text."""
    types, both = pa.types, (old, new)
    if old == new or pa.null() in both:
        return new if old == pa.null() else old
    if EMPTY_LISTS in both and any(map(types.is_struct, both)):
        return new if old == EMPTY_LISTS else old
    if is_list(old) and is_list(new):
        return pa.list_(wider(old.value_type, new.value_type) or TEXT)
    if types.is_struct(old) and types.is_struct(new):
        members = {member.name: member.type for member in old}
        return pa.struct(members | {m.name: wider(members.get(m.name, m.type), m.type) or TEXT for m in new})
    if is_text(old) != is_text(new):
        return old if is_text(old) else new
    if all(map(is_number, both)) and not all(map(types.is_integer, both)):
        scale = max(getattr(kind, "scale", 0) for kind in both)
        return pa.float64() if any(map(types.is_floating, both)) else pa.decimal128(38, scale)
    if all(map(types.is_timestamp, both)) and old.tz and new.tz:
        both = old, pa.timestamp(new.unit, old.tz)
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in both], promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def turns_to_text(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether widening makes values unequal to what they were. Numbers stay equal, and what was absent is null."""
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        return any(turns_to_text(own.type, new.field(own.name).type) for own in old if own.name in new.names)
    if is_list(old) and is_list(new):
        return turns_to_text(old.value_type, new.value_type)
    return is_text(new) and not is_text(old) and old != pa.null()


def widened(old: Schema, new: Schema) -> Schema:
    """The later schema of one step's rows, except that no column is lost or narrowed."""
    before, names = {column.name: column for column in old}, {name.casefold() for name in new.names}

    def following(column: Field) -> Field:
        earlier = before.get(column.name, column)
        kind = wider(earlier.type, column.type) or column.type
        return column if kind == column.type else replace(earlier, type=kind)

    def is_lost(column: Field) -> bool:
        stood_in = column.type == pa.null() and column.name.casefold() in names  # for one in another letter case
        return column.name not in new.names and not stood_in

    return new.with_fields([*map(following, new), *filter(is_lost, old)])


def widest(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema for the rows of all of these, which were learnt apart. Columns come in order of first appearance."""
    columns: dict[str, pa.Field] = {}
    for column in (column for schema in schemas for column in schema):
        kind = wider(columns.get(column.name, column).type, column.type) or TEXT
        columns[column.name] = column if kind == column.type else columns[column.name].with_type(kind)
    return pa.schema(columns.values())


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """A column in a wider type. A float may round it, but a decimal holds it exactly."""
    if column.type == kind:
        return column
    if column.null_count == len(column) or (column.type == EMPTY_LISTS and pa.types.is_struct(kind)):
        return pa.nulls(len(column), kind)
    if pa.types.is_struct(column.type) and pa.types.is_struct(kind):
        own = dict(zip(column.type.names, column.flatten(), strict=True))
        members = [(member, cast(own.get(member.name, pa.nulls(len(column))), member.type)) for member in kind]
        return struct_of(members, valid_of(column))
    if is_list(column.type) and is_list(kind):
        return with_items(column, cast(items_in(column)[1], kind.value_type)).cast(kind)
    if is_text(kind) and pa.types.is_nested(column.type):
        column = as_text(pa.field("", column.type), column)
    try:
        return column.cast(kind, safe=pa.types.is_decimal(kind))
    except pa.ArrowInvalid:
        if not pa.types.is_decimal(kind):
            raise
        raise InputError(
            f"A column's decimals now have {kind.scale} digits after the point, so a value or total that it holds "
            "overflows 38 digits. Round them, or give floats."
        ) from None


def conform(rows: pa.RecordBatch | pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    """Rows under a wider schema: columns are cast, and new ones are null."""

    def column(wanted: pa.Field) -> pa.Array:
        if not len(rows) or wanted.name not in rows.schema.names:
            return pa.nulls(len(rows), wanted.type)
        values = rows[wanted.name]
        return cast(values.combine_chunks() if isinstance(rows, pa.Table) else values, wanted.type)

    return rows_of([column(wanted) for wanted in schema], schema, len(rows))
