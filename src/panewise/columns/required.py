"""What a job needs of an input's columns, which decides how untyped text is read."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import field, replace
from enum import IntEnum
from functools import cached_property, reduce
from typing import NamedTuple

from panewise.immutable import immutable


class TypeHint(IntEnum):
    """What a job does with a column. Of two hints the higher wins."""

    VALUE = 0  # counted or passed on: any type that loses nothing will do
    SPELLED = 1  # part of a distinct row: read as for KEY, but objects and arrays keep their shape
    ARRAY = 2  # taken apart as one: read as for VALUE, but never as an object
    KEY = 3  # grouped by, joined on or told apart: text is identified by its spelling
    DIGITS = 4  # read as for VALUE, but a number keeps every digit
    ORDER = 5  # compared or sorted: a stray word among numbers must not turn them into text
    TEXT = 6
    LABEL = 7  # sorted, but also a key or text: read as for KEY, so that 007 keeps its zeros
    FLAG = 8  # a condition: TRUE, yes and 1 are true
    NUMBER = 9
    EXACT = 10  # a number that may have more digits than a float or an integer holds
    TIME = 11


_LABELLING = tuple({TypeHint.ORDER, other} for other in (TypeHint.SPELLED, TypeHint.KEY, TypeHint.TEXT))


def _both(one: TypeHint, other: TypeHint) -> TypeHint:
    return TypeHint.LABEL if {one, other} in _LABELLING else max(one, other)


ITEMS = "[]"  # in a dotted name, the items of an array. Their fields follow the array's name directly
MEMBERS = "{}"  # ends the dotted name of a column whose fields are read, since a name may have dots of its own


class ColumnName(NamedTuple):
    """A column as a step names it. A member of a nested column has a dotted name."""

    name: str
    qualifier: str | None = None  # the case-folded alias of one of a join's tables


@immutable
class RequiredColumns:
    """The columns that a step and everything after it read."""

    hints: Mapping[ColumnName, TypeHint] = field(default_factory=dict)
    rest: bool = False  # whether columns not named in `hints` are read too
    least: TypeHint = TypeHint.VALUE  # what is done with every column that is read, besides what `hints` says

    def using(self, uses: Iterable[tuple[str | ColumnName, TypeHint]]) -> "RequiredColumns":
        hints = dict(self.hints)
        for name, hint in uses:
            column = ColumnName(name) if isinstance(name, str) else name
            hints[column] = _both(hint, hints.get(column, TypeHint.VALUE))
        return replace(self, hints=hints)

    def without(self, names: Iterable[str]) -> "RequiredColumns":
        """What is left to ask of the input of a step that makes these columns."""
        made = {name.casefold() + ending for name in names for ending in ("", f".{MEMBERS}")}
        hints = {column: hint for column, hint in self.hints.items() if column.name.casefold() not in made}
        return replace(self, hints=hints)

    @cached_property
    def uses(self) -> dict[str, TypeHint]:
        """The hints by case-folded name."""
        uses: dict[str, TypeHint] = {}
        for column, hint in self.hints.items():
            uses[column.name.casefold()] = _both(hint, uses.get(column.name.casefold(), TypeHint.VALUE))
        return uses

    def hint_for(self, name: str, beside: Collection[str] = ()) -> TypeHint | None:
        """How a column is used, or None if nothing reads it. `beside` has the names of the other columns."""
        folded = name.casefold()
        meant = [self.uses[folded]] if folded in self.uses else []
        if meant and beside:
            meant = [
                hint
                for column, hint in self.hints.items()
                if column.name == name or (column.name.casefold() == folded and column.name not in beside)
            ]
        return reduce(_both, meant, self.least) if meant or self.rest else None

    def within(self, name: str) -> list[tuple[str, TypeHint]]:
        """The fields within this column that are read, each by the rest of its dotted name."""
        parts = ((*column.name.partition("."), hint) for column, hint in self.hints.items())
        return [(rest, hint) for first, _, rest, hint in parts if rest and first.casefold() == name.casefold()]

    def has_members(self, name: str) -> bool:
        """Whether a field within this column is read."""
        return f"{name.casefold()}.{MEMBERS}" in self.uses

    def __or__(self, other: "RequiredColumns") -> "RequiredColumns":
        least = _both(self.least, other.least)
        return RequiredColumns(self.hints, self.rest or other.rest, least).using(other.hints.items())


EVERYTHING = RequiredColumns(rest=True)
DISTINCT_ROWS = RequiredColumns(rest=True, least=TypeHint.SPELLED)
