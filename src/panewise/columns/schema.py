"""Finding columns, and saying what a job needs of them."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

import pyarrow as pa

from panewise.errors import UnknownColumn

_DECLARED = b"declared"
_MOSTLY_NUMBERS = b"mostly numbers"


def find(schema: pa.Schema, name: str) -> pa.Field:
    """The column with this name: spelled exactly so, or else the only one that differs in letter case."""
    index = schema.get_field_index(name)
    if index >= 0:
        return schema.field(index)
    alike = [column for column in schema if column.name.casefold() == name.casefold()]
    if len(alike) != 1:
        raise UnknownColumn(name, schema.names)
    return alike[0]


def declare(column: pa.Field) -> pa.Field:
    """Mark a type as given by DDL or CAST, so that SQL applies Flink's arithmetic to it."""
    return column.with_metadata({_DECLARED: b"1"})


def is_declared(column: pa.Field) -> bool:
    return _DECLARED in (column.metadata or {})


def mostly_numbers(column: pa.Field) -> pa.Field:
    """Mark a column as text only because of some words among its numbers. Functions still get those as numbers."""
    return column.with_metadata({_MOSTLY_NUMBERS: b"1"})


def is_mostly_numbers(column: pa.Field) -> bool:
    return _MOSTLY_NUMBERS in (column.metadata or {})


class Use(IntEnum):
    """What a job does with a column, which decides how untyped text is read. The highest use wins."""

    VALUE = 0  # counted or passed on: any type that loses nothing will do
    KEY = 1  # grouped by or matched: read as for VALUE
    DIGITS = 2  # read as for VALUE, but a number keeps every digit
    ORDER = 3  # compared or sorted: a stray word among numbers must not turn them into text
    TEXT = 4
    LABEL = 5  # sorted, but also a key or text: read as for VALUE, so that 007 keeps its zeros and 10 follows 9
    NUMBER = 6
    EXACT = 7  # a number that may have more digits than a float or an integer holds
    TIME = 8


_LABELLING = ({Use.ORDER, Use.KEY}, {Use.ORDER, Use.TEXT})


@dataclass(frozen=True)
class Needs:
    """The columns that a step and everything after it read."""

    uses: Mapping[str, Use] = field(default_factory=dict)  # by case-folded name
    rest: bool = False  # whether columns not named in `uses` are read too

    def using(self, uses: Iterable[tuple[str, Use]]) -> "Needs":
        merged = dict(self.uses)
        for name, use in uses:
            both = {use, merged.get(name.casefold(), Use.VALUE)}
            merged[name.casefold()] = Use.LABEL if both in _LABELLING else max(both)
        return Needs(merged, self.rest)

    def use_of(self, name: str) -> Use | None:
        """How a column is used, or None if nothing reads it."""
        return self.uses.get(name.casefold(), Use.VALUE if self.rest else None)

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(self.uses, self.rest or other.rest).using(other.uses.items())


EVERYTHING = Needs(rest=True)


def schema_text(schema: pa.Schema) -> str:
    """A schema in a form that JSON can hold."""
    return base64.b64encode(schema.serialize()).decode()


def schema_from(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def derived(text: str) -> str:
    """The name of a column that is computed only to feed an aggregate, and is in no result."""
    return f"⟨{text}⟩"


def is_derived(name: str) -> bool:
    return name.startswith("⟨") and name.endswith("⟩")
