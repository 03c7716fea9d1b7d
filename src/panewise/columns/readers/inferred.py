"""Choosing the reader for a column whose type is not declared."""

from collections.abc import Iterable

import pyarrow as pa

from panewise.columns.readers.base import Findings, Reader
from panewise.columns.readers.exact import ExactReader
from panewise.columns.readers.flag import FlagReader
from panewise.columns.readers.key import KeyReader
from panewise.columns.readers.time import TemporalReader
from panewise.columns.readers.value import ValueReader
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.immutable import immutable


@immutable
class Inference:
    """What the readers of one input share."""

    required: RequiredColumns
    zone: str
    time_unit: str | None
    time_format: str | None
    loose: bool  # whether the input has no schema, so that a number may stand where text is meant
    live: bool = False
    scouting: bool = False  # whether only the types are wanted, so that no value need be kept

    def reader(self, name: str, use: TypeHint, beside: Iterable[str] = ()) -> Reader:
        """`beside` has the other columns' names. One that is spelled as a field of this column may be what is meant."""
        if use == TypeHint.TIME:
            return TemporalReader(name, self.zone, self.time_unit, self.time_format)
        if use in (TypeHint.EXACT, TypeHint.DIGITS):
            return ExactReader(name, TypeHint.NUMBER if use == TypeHint.EXACT else TypeHint.VALUE, self)
        if use in (TypeHint.KEY, TypeHint.LABEL):
            # One odd row must not make the keys objects; it gets a key of JSON text.
            return KeyReader(name, self, nests=not self.loose)
        if use == TypeHint.FLAG:
            return FlagReader(name, self)
        if use == TypeHint.ARRAY:
            return ValueReader(name, TypeHint.VALUE, self, shape=list)
        shape = dict if use in (TypeHint.VALUE, TypeHint.SPELLED) and self.required.has_members(name) else None
        if shape and any(other.casefold().startswith(f"{name.casefold()}.") for other in beside):
            shape = None
        if use == TypeHint.SPELLED:
            return KeyReader(name, self, nests=True, shape=shape)
        return ValueReader(name, use, self, shape=shape)


def as_numbers(field: pa.Field, texts: pa.Array, findings: Findings) -> pa.Array:
    reader = ValueReader(field.name, TypeHint.NUMBER, Inference(RequiredColumns(), "UTC", None, None, loose=True))
    return reader.settle(reader.draft(field, texts), findings)
