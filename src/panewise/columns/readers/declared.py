"""The reader for a column whose type is declared. A value that the type cannot hold is unreadable."""

import base64
from contextlib import suppress
from datetime import time as clock
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, bytes_of, column_of, valid_of, values_of
from panewise.columns.json_text import as_java_double
from panewise.columns.readers.base import Draft, Findings, Reader, Spellings, natural, settle_items
from panewise.columns.readers.inferred import Inference
from panewise.columns.times import PER_SECOND, read_times
from panewise.columns.types import TEXT, is_binary, is_list, is_text
from panewise.columns.values import (
    BARE,
    MIXED,
    SEPARATOR,
    VERBATIM,
    are_numerals,
    as_text,
    bare_field,
    column_from,
    decimal_of,
    items_in,
    struct_of,
    values_in,
    with_nulls,
    written,
)

_types = pa.types


class DeclaredReader(Reader):
    def __init__(self, name: str, kind: pa.DataType, inference: Inference) -> None:
        super().__init__(name)
        self._kind, self._inference = kind, inference
        self._numeric = _types.is_integer(kind) or _types.is_floating(kind)
        inner = {}
        if _types.is_struct(kind):
            inner = {member.name: member.type for member in kind}
        elif _types.is_map(kind):
            inner = {"": pa.struct([("key", kind.key_type), ("value", kind.item_type)])}
        elif is_list(kind):
            inner = {"": kind.value_type}
        self._members = {
            own: DeclaredReader(f"{name}.{own}" if own else name, its, inference) for own, its in inner.items()
        }
        self._spellings = Spellings(list(inner))

    def state(self) -> dict[str, Any]:
        members = {name: state for name, reader in self._members.items() if (state := reader.state())}
        nested = {"members": members, "spelled": self._spellings.state()}
        return self.learnt | {name: state for name, state in nested.items() if state}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._spellings.restore(self.learnt.pop("spelled", []))
        for name, inner in self.learnt.pop("members", {}).items():
            if name in self._members:
                self._members[name].restore(inner)

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        kind, inference = self._kind, self._inference
        if column.type == kind and written(field) != MIXED and not self._members:
            return Draft(field, column)
        draft = Draft(field, natural(column))
        if self._members:
            draft.split = self._split(draft)
        elif written(field) == MIXED or _types.is_nested(column.type):
            draft = Draft(pa.field("", TEXT), as_text(field, draft.column, as_java_double))
        if _types.is_integer(kind):
            draft.numerals = _numerals(field, column)
        if _types.is_timestamp(kind) or _types.is_date(kind):
            fine = getattr(kind, "unit", "ms") in ("us", "ns")
            draft.times = read_times(draft.column, inference.time_unit, inference.time_format, "us" if fine else "ms")
        elif self._numeric and draft.column.type not in (pa.int64(), pa.float64(), pa.null()):
            from panewise.columns.numbers import read_java_doubles, read_numbers

            draft.numbers = read_numbers(draft.column if draft.column.type == TEXT else as_text(field, draft.column))
            if _types.is_floating(kind) and draft.column.type == TEXT:
                read_java_doubles(draft.column, draft.numbers)
        return draft

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        kind, column = self._kind, draft.column
        if column.null_count == len(column):
            return pa.nulls(len(column), kind)
        if self._members:
            return self._nested(draft, findings)
        if column.type == kind:
            return column
        if draft.times is not None:
            times = self._times(draft, bool(getattr(kind, "tz", None)), self._inference.zone, findings)
            return _cut(times, kind)
        if is_text(kind):
            return (column if column.type == TEXT else as_text(draft.field, column)).cast(kind)
        if self._numeric:
            numbers = column if draft.numbers is None else self._numbers(draft, findings, widen=False)
            return self._whole(draft, numbers, findings) if _types.is_integer(kind) else numbers.cast(kind, safe=False)
        return self._other(draft, findings)

    def _whole(self, draft: Draft, numbers: pa.Array, findings: Findings) -> pa.Array:
        if numbers.type == pa.null() or numbers.type == self._kind:
            return numbers.cast(self._kind)
        limits, valid = np.iinfo(str(self._kind)), valid_of(numbers)
        values = values_of(numbers, np.int64 if numbers.type == pa.int64() else np.float64)
        fits = np.ones(len(values), bool)
        if values.dtype == np.float64:
            fits = (values == np.floor(values)) & (np.abs(values) <= 2**53)
            if draft.numerals is not None and limits.bits >= 32:  # Flink drops the fraction of a JSON number
                fits |= draft.numerals & (np.abs(values) < 2**63)
            values = np.where(fits, values, 0).astype(np.int64)
            if draft.numbers is not None:  # a fraction in the piece must not cost a long integer its digits
                whole = draft.numbers.are_whole()
                values, fits = np.where(whole, draft.numbers.wholes, values), fits | whole
        fits &= (values >= limits.min) & (values <= limits.max)
        self._refuse(draft, valid & ~fits, f"does not fit its declared type, {self._kind}", findings)
        return column_of(values.astype(limits.dtype, copy=False), valid=valid & fits)

    def _other(self, draft: Draft, findings: Findings) -> pa.Array:
        kind, column = self._kind, draft.column
        if _types.is_decimal(kind) or _types.is_boolean(kind) or column.type == pa.int64():
            column = column if column.type == TEXT else as_text(draft.field, column)
        if column.type == TEXT and not is_binary(kind):
            from panewise.columns.numbers import is_missing

            column = with_nulls(column, ~is_missing(column))
        if not (column.type == TEXT and is_binary(kind)) or written(draft.field) == VERBATIM:
            with suppress(pa.ArrowException):
                return column.cast(kind)
        values = values_in(pa.field("", column.type), column)
        settled = [None if value is None else self._one(value, written(draft.field) == BARE) for value in values]
        bad = np.array([new is None for new in settled], bool) & valid_of(column)
        self._refuse(draft, bad, f"does not fit its declared type, {kind}", findings)
        return column_from("", settled)[1].cast(kind) if _types.is_decimal(kind) else pa.array(settled, kind)

    def _one(self, value: Any, bare: bool) -> Any:
        kind = self._kind
        try:
            if is_binary(kind):
                return base64.b64decode(value, validate=True)
            value = value.strip() if isinstance(value, str) else value
            if _types.is_decimal(kind):
                digits = value.replace(",", ".") if bare and len(value.partition(",")[2]) != 3 else value
                number = Decimal(digits).quantize(
                    Decimal(1).scaleb(-kind.scale), ROUND_HALF_UP, Context(kind.precision)
                )
                return number if number.is_finite() else None
            if _types.is_time(kind):
                return clock.fromisoformat(value)
            return pa.array([value]).cast(kind)[0].as_py()
        except (ArithmeticError, TypeError, ValueError, pa.ArrowException):
            return None

    def _split(self, draft: Draft) -> tuple[pa.Array, Bools] | None:
        from panewise.columns.nested import entries_of, lists_of, objects_of

        kind = self._kind
        if written(draft.field) == BARE and not are_numerals(draft.field) and not _types.is_map(kind):
            return _separated(draft, kind)
        split = entries_of if _types.is_map(kind) else lists_of if is_list(kind) else objects_of
        return split(draft.field, draft.column)

    def _nested(self, draft: Draft, findings: Findings) -> pa.Array:
        assert draft.split is not None
        kind, (column, unlike) = self._kind, draft.split
        self._refuse(draft, unlike, f"does not fit its declared type, {kind}", findings)
        if is_list(kind):
            return settle_items(self._members[""], column, findings).cast(kind)
        if _types.is_map(kind):
            return _map_of(settle_items(self._members[""], column, findings), kind)
        spelled = self._spellings.of(column.type.names)
        given = {spelled.get(own.name): (own, inner) for own, inner in zip(column.type, column.flatten(), strict=True)}
        absent = pa.field("", pa.null()), pa.nulls(len(column))
        members = [
            reader.settle(reader.draft(*given.get(name, absent)), findings) for name, reader in self._members.items()
        ]
        return struct_of(list(zip(kind, members, strict=True)), valid_of(column))


def _numerals(field: pa.Field, column: pa.Array) -> Bools | None:
    if written(field) == MIXED:
        from panewise.columns.nested import first_bytes

        return np.isin(first_bytes(column), list(b"-0123456789"))
    return np.ones(len(column), np.bool_) if are_numerals(field) else None


def _cut(times: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow cuts towards zero, which would move a time before 1970 forward."""
    if _types.is_timestamp(kind) and (step := PER_SECOND[times.type.unit] // PER_SECOND[kind.unit]) > 1:
        return column_of(values_of(times, np.int64) // step, kind, valid_of(times))
    return times.cast(kind, safe=False)


def _separated(draft: Draft, kind: pa.DataType) -> tuple[pa.Array, Bools]:
    """Fields of CSV as arrays or as rows. An empty one is an array with no items, or no row; a short row is unfit."""
    import pyarrow.compute as pc

    column, decimal = draft.column, decimal_of(draft.field)
    filled = valid_of(column) & (np.diff(bytes_of(column)[0]) > 0)
    offsets, items = items_in(pc.split_pattern(with_nulls(column, filled), SEPARATOR))
    if is_list(kind):
        starts, mask = column_of(offsets.astype(np.int32)), column_of(~valid_of(column))
        lists = pa.ListArray.from_arrays(starts, items, pa.list_(bare_field("item", decimal)), mask=mask)
        return lists, np.zeros(len(column), np.bool_)
    places = [column_of(offsets[:-1] + index, valid=np.diff(offsets) > index) for index in range(kind.num_fields)]
    members = [(bare_field(name, decimal), items.take(at)) for name, at in zip(kind.names, places, strict=True)]
    return struct_of(members, filled), filled & (np.diff(offsets) < kind.num_fields)


def _map_of(lists: pa.Array, kind: pa.DataType) -> pa.Array:
    """An entry whose key was unreadable is left out, as a map cannot hold it. Its row is set aside anyway."""
    offsets, entries = items_in(lists)
    kept = np.flatnonzero(valid_of(entries.field("key")))
    keys, values = entries.take(column_of(kept)).flatten()
    starts = column_of(np.searchsorted(kept, offsets).astype(np.int32))
    return pa.MapArray.from_arrays(starts, keys, values, kind, mask=column_of(~valid_of(lists)))
