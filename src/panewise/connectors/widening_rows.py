"""Finding the row of a chunk at which a column widens, so that the rows before it keep the narrower type."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial

import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.readers.base import Findings, Reader
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.types import EMPTY_LISTS, is_list, is_text
from panewise.columns.values import MIXED, batch_of, written
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed


def part_of(parsed: Parsed, part: slice) -> Parsed:
    """Some of a chunk's rows, as they would be in a chunk of their own. The last part has the broken records."""
    start, stop, _ = part.indices(len(parsed.rows))
    make = parsed.part or partial(_sliced, parsed.rows)

    def inner(rows: slice) -> pa.RecordBatch:
        first, last, _ = rows.indices(stop - start)
        return make(slice(start + first, start + last))

    def origin(indices: Ints) -> list[Original]:
        return parsed.origin(indices + start)

    broken, ops = () if part.stop else parsed.broken, None if parsed.ops is None else parsed.ops[part]
    return replace(parsed, rows=make(part), origin=origin, broken=broken, part=inner, ops=ops)


def _sliced(rows: pa.RecordBatch, part: slice) -> pa.RecordBatch:
    from panewise.columns.nested import narrowed

    rows = rows[part]
    pairs = zip(rows.schema, rows.columns, strict=True)
    return batch_of([narrowed(*pair) if written(pair[0]) == MIXED else pair for pair in pairs], len(rows))


def first_widening(readers: Mapping[str, Reader], parsed: Parsed, required: RequiredColumns) -> int | None:
    """The first row, other than the very first, that changes the type of values before it."""
    head = cache(lambda count: part_of(parsed, slice(0, count)).rows)
    count = len(parsed.rows)
    for name, reader in readers.items():
        hint = required.hint_for(name)
        if hint != TypeHint.TIME:  # a finer unit changes no time
            count = _steady_rows(cache(partial(_type_after, reader, name, head)), count, votes=hint == TypeHint.ORDER)
    return count if count < len(parsed.rows) else None


def _type_after(reader: Reader, name: str, head: Callable[[int], pa.RecordBatch], count: int) -> pa.DataType:
    rows, undo = head(count), reader.mark()
    pair = (rows.field(name), rows[name]) if name in rows.schema.names else (pa.field(name, pa.null()), pa.nulls(count))
    kind = reader.settle(reader.draft(*pair), Findings(lambda notice: None)).type
    undo()
    return kind


def _steady_rows(type_after: Callable[[int], pa.DataType], count: int, *, votes: bool) -> int:
    """How many of so many rows come before one that widens the column. With `votes`, later rows may outvote them."""
    rows = 1
    while (kind := type_after(rows)) != type_after(count):
        low, high = rows, min(2 * rows, count)
        while type_after(high) == kind:  # most changes come early
            low, high = high, min(2 * high, count)
        rows = bisect_left(range(high), True, low, key=lambda each: type_after(each) != kind)
        if votes and (kind != pa.bool_() or rows == 2) and (is_text(kind) or is_text(type_after(rows))):
            break
        if _changes_values(kind, type_after(rows)):
            return rows - 1
    return count


def _changes_values(old: pa.DataType, new: pa.DataType) -> bool:
    """Nulls are the same in any type, and so is a member that was absent."""
    if old in (new, pa.null()) or (old == EMPTY_LISTS and is_list(new)):
        return False
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        return any(_changes_values(member.type, new.field(member.name).type) for member in old)
    return _changes_values(old.value_type, new.value_type) if is_list(old) and is_list(new) else True
