"""The reader for a column whose type is declared. A value that the type cannot hold is unreadable."""

from datetime import time as clock
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, valid_of, values_of
from panewise.columns.readers.base import Draft, Findings, Reader, natural, settle_items
from panewise.columns.readers.inferred import Inference
from panewise.columns.times import read_times
from panewise.columns.types import TEXT, is_list, is_text
from panewise.columns.values import BARE, MIXED, as_text, column_from, values_in, with_nulls, written

_types = pa.types


class DeclaredReader(Reader):
    def __init__(self, name: str, kind: pa.DataType, inference: Inference) -> None:
        super().__init__(name)
        self._kind, self._inference = kind, inference
        self._numeric = _types.is_integer(kind) or _types.is_floating(kind)
        inner = list(kind) if _types.is_struct(kind) else [kind.value_field] if is_list(kind) else []
        self._members = {field.name: DeclaredReader(f"{name}.{field.name}", field.type, inference) for field in inner}

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        kind, inference = self._kind, self._inference
        if column.type == kind and written(field) != MIXED and not self._members:
            return Draft(field, column)
        draft = Draft(field, natural(column))
        if not _types.is_nested(kind) and (written(field) == MIXED or _types.is_nested(column.type)):
            draft = Draft(pa.field("", TEXT), as_text(field, draft.column))
        if _types.is_timestamp(kind) or _types.is_date(kind):
            fine = getattr(kind, "unit", "ms") in ("us", "ns")
            draft.times = read_times(draft.column, inference.time_unit, inference.time_format, "us" if fine else "ms")
        elif self._numeric and draft.column.type not in (pa.int64(), pa.float64(), pa.null()):
            from panewise.columns.numbers import read_numbers

            draft.numbers = read_numbers(draft.column if draft.column.type == TEXT else as_text(field, draft.column))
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
            return times.cast(kind, safe=False)
        if is_text(kind):
            return (column if column.type == TEXT else as_text(draft.field, column)).cast(kind)
        if self._numeric:
            numbers = column if draft.numbers is None else self._numbers(draft, findings, widen=False)
            return self._whole(draft, numbers, findings) if _types.is_integer(kind) else numbers.cast(kind, safe=False)
        return self._other(draft, findings)

    def _whole(self, draft: Draft, numbers: pa.Array, findings: Findings) -> pa.Array:
        if numbers.type == pa.null():
            return numbers.cast(self._kind)
        limits, valid = np.iinfo(str(self._kind)), valid_of(numbers)
        values = values_of(numbers, np.int64 if numbers.type == pa.int64() else np.float64)
        fits = np.ones(len(values), bool)
        if values.dtype == np.float64:
            fits = (values == np.floor(values)) & (np.abs(values) <= 2**53)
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
        if column.type == TEXT and not _types.is_nested(kind) and not _types.is_binary(kind):
            from panewise.columns.numbers import is_missing

            column = with_nulls(column, ~is_missing(column))
        try:
            return column.cast(kind)
        except pa.ArrowException:
            values = values_in(draft.field if written(draft.field) == MIXED else pa.field("", column.type), column)
        settled = [None if value is None else self._one(value, written(draft.field) == BARE) for value in values]
        bad = np.array([new is None for new in settled], bool) & valid_of(column)
        self._refuse(draft, bad, f"does not fit its declared type, {kind}", findings)
        return column_from("", settled)[1].cast(kind) if _types.is_decimal(kind) else pa.array(settled, kind)

    def _one(self, value: Any, bare: bool) -> Any:
        kind = self._kind
        try:
            if _types.is_decimal(kind):
                digits = value.replace(",", ".") if bare and len(value.partition(",")[2]) != 3 else value
                number = Decimal(digits).quantize(
                    Decimal(1).scaleb(-kind.scale), ROUND_HALF_UP, Context(kind.precision)
                )
                return number if number.is_finite() else None
            if _types.is_time(kind):
                return clock.fromisoformat(value)
            if _types.is_map(kind):
                value = [pair for pair in dict(value).items() if pair[1] is not None]
                return pa.array([value], kind)[0].as_py()
            return pa.array([value]).cast(kind)[0].as_py()
        except (ArithmeticError, TypeError, ValueError, pa.ArrowException):
            return None

    def _nested(self, draft: Draft, findings: Findings) -> pa.Array:
        kind, column = self._kind, draft.column
        shape, fits = (list, is_list) if is_list(kind) else (dict, _types.is_struct)
        if not fits(column.type):
            values = values_in(draft.field, column)
            unlike = np.array([value is not None and type(value) is not shape for value in values], bool)
            self._refuse(draft, unlike, f"does not fit its declared type, {kind}", findings)
            _, column = column_from("", [value if type(value) is shape else None for value in values])
            if column.type == pa.null():
                return pa.nulls(len(column), kind)
        if shape is list:
            return settle_items(self._members[kind.value_field.name], column, findings).cast(kind)
        given = {
            field.name.casefold(): (field, inner) for field, inner in zip(column.type, column.flatten(), strict=True)
        }
        absent = pa.field("", pa.null()), pa.nulls(len(column))
        members = [
            reader.settle(reader.draft(*given.get(name.casefold(), absent)), findings)
            for name, reader in self._members.items()
        ]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=column_of(~valid_of(column)))
