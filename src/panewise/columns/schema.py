"""The typed columns of a bound plan, and finding one by its name."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

import pyarrow as pa

from panewise.errors import UnknownColumn, UsageError
from panewise.immutable import immutable


class Role(Enum):
    """What a column means to the steps and sinks that read it."""

    KEY = auto()
    TIME = auto()  # what the rows are timed by
    START = auto()  # of a window
    END = auto()
    RANK = auto()
    FIRING = auto()
    REPLACES = auto()
    CHANGE = auto()  # whether the row is added or retracted
    HIDDEN = auto()  # computed only to feed a later step, and in no result


@immutable
class Field:
    """A column of a bound plan."""

    name: str  # of the Arrow column; no other in its schema has exactly this one
    type: pa.DataType
    id: str = ""  # names the step that made the values, so a copy under another name has the same one
    role: Role | None = None
    qualifier: str | None = None  # after a join, the case-folded alias of its table
    name_in_table: str | None = None  # after a join, which numbers the names that clash
    declared: bool = False  # whether DDL or CAST gave the type, so that Flink's arithmetic applies
    bits: int = 64  # at most this wide in Flink, where SUM(INT) is an INT; ours has 64 bits
    mostly_numbers: bool = False  # text only because of some words among its numbers, which functions get as numbers
    decimal: str = "."  # of text that may be read as numbers later: its likely mark, followed by "!" if that is certain
    long: bool = False  # whether it has held an integer that a float would round, and so meets floats as text

    @property
    def flink_bits(self) -> int:
        return min(self.bits, int(self.type.bit_width)) if pa.types.is_integer(self.type) else 64

    def copied(self, name: str) -> "Field":
        """The same values as a column of a later step, which belongs to no table of a join."""
        return replace(self, name=name, qualifier=None, name_in_table=None)

    @property
    def arrow(self) -> pa.Field:
        return pa.field(self.name, self.type)


@immutable
class Schema:
    """The columns of a step's rows."""

    fields: tuple[Field, ...] = ()
    zone: str | None = None  # in which to show the rows' times; None if they are zoneless
    open_ended: bool = False  # whether a column that is missing now may still appear
    growing: bool = False  # whether a member of a nested column may, as in JSON
    blank: bool = False  # whether the input has ended with no row or header, and so lacks no column

    @staticmethod
    def of(arrow: pa.Schema, zone: str | None = None) -> "Schema":
        """Columns of which only the names and types are known."""
        return Schema(tuple(Field(column.name, column.type) for column in arrow), zone)

    def __iter__(self) -> Iterator[Field]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def with_fields(self, fields: Iterable[Field]) -> "Schema":
        return replace(self, fields=tuple(fields))

    @cached_property
    def fine_time(self) -> int | None:
        """The index of the column that the rows are timed by, if it has more to say than their milliseconds."""
        times = (index for index, column in enumerate(self.fields) if column.role == Role.TIME)
        return next((index for index in times if getattr(self.fields[index].type, "unit", "") in ("us", "ns")), None)

    def as_found(self, arrow: pa.Schema, zone: str | None) -> "Schema":
        """The schema of rows that were planned to have this one. A user's function decides columns only as it runs."""
        known = {column.name: column for column in self.fields}
        fields = (
            replace(known[column.name], type=column.type) if column.name in known else Field(column.name, column.type)
            for column in arrow
        )
        return replace(self, fields=tuple(fields), zone=zone)

    def get(self, name: str) -> Field | None:
        """The column that is spelled exactly so, or else the only one that differs in letter case."""
        index = _index_of(self.names, name)
        return None if index is None else self.fields[index]

    def find(self, name: str) -> Field:
        if found := self.get(name):
            return found
        raise self.unknown(name)

    @cached_property
    def arrow(self) -> pa.Schema:
        return pa.schema([column.arrow for column in self.fields])

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.fields]

    def index(self, column: Field) -> int:
        return self.names.index(column.name)

    def visible(self, qualifier: str | None) -> list[Field]:
        return [column for column in self.fields if qualifier is None or column.qualifier in (qualifier, None)]

    def lookup(self, name: str, qualifier: str | None = None, where: str = "") -> Field | None:
        """Like `get`, by the names that a join's columns had in their tables. `where` ends an error's message."""
        named = [(column.name_in_table or column.name, column) for column in self.visible(qualifier)]
        found = [column for own, column in named if own == name]
        found = found or [column for own, column in named if own.casefold() == name.casefold()]
        if len({column.qualifier for column in found}) > 1:
            choices = " or ".join(f"{column.qualifier}.{name}" for column in found)
            raise UsageError(f"{name!r} is in more than one table. Write {choices}.{where}")
        if len(found) > 1:
            choices = " or ".join(repr(column.name) for column in found)
            raise UsageError(f"{name!r} could be {choices}. Spell it exactly.{where}")
        return found[0] if found else None

    def unknown(self, name: str, qualifier: str | None = None, where: str = "") -> UnknownColumn:
        shown = (column for column in self.visible(qualifier) if column.role != Role.HIDDEN)
        return UnknownColumn(name, dict.fromkeys(column.name_in_table or column.name for column in shown), where)


def _index_of(names: list[str], name: str) -> int | None:
    if name in names:
        return names.index(name)
    alike = [index for index, other in enumerate(names) if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def spelled_among(names: list[str], name: str) -> str:
    """The one of these names that a name finds, or else itself."""
    index = _index_of(names, name)
    return name if index is None else names[index]


def find(schema: pa.Schema, name: str) -> pa.Field:
    """Like `Schema.find`, for rows that have only Arrow's schema."""
    index = _index_of(schema.names, name)
    if index is None:
        raise UnknownColumn(name, schema.names)
    return schema.field(index)


def unused(name: str, taken: Sequence[str]) -> str:
    """The name or, as in Flink, the first of name0, name1, ... that is not taken."""
    folded = {other.casefold() for other in taken}
    candidates = (name + suffix for suffix in ("", *map(str, range(len(taken)))))
    return next(candidate for candidate in candidates if candidate.casefold() not in folded)


def joined_fields(sides: Sequence[Iterable[Field]], aliases: Sequence[str | None]) -> list[Field]:
    """The sides' columns in order, qualified by their alias if one is given, and numbered where names clash."""
    fields: list[Field] = []
    for side, alias in zip(sides, aliases, strict=True):
        earlier = [column.name for column in fields]
        for column in side:
            if alias is not None:
                column = replace(column, qualifier=alias.casefold(), name_in_table=column.name)
            if unused(column.name, earlier) != column.name or column.name in (other.name for other in fields):
                column = replace(column, name=unused(column.name, [other.name for other in fields]))
            fields.append(column)
    return fields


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
