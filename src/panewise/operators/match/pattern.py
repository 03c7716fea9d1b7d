"""A pattern as a plan holds it, and bound to its input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import pyarrow as pa

from panewise.columns.schema import Field, Schema
from panewise.columns.scope import Scope
from panewise.expr.expression import Expression, bind_condition
from panewise.expr.tree import Expr
from panewise.immutable import immutable
from panewise.operators.rank.sorting import SortKey
from panewise.windows.aggregates import Measure

MOST_PARTIAL_MATCHES = 10_000  # of one key
MATCH_TIME = "[MATCH_ROWTIME]"
Skip = Literal["PAST LAST ROW", "TO NEXT ROW", "TO FIRST", "TO LAST"]


@immutable
class Variable:
    name: str
    least: int = 1
    most: int | None = 1
    reluctant: bool = False
    condition: Expression | None = None  # its columns are the pattern's references

    @property
    def greedy(self) -> bool:
        """Whether no later variable may take a row that fits this one. In Flink, `A?` is not."""
        return not self.reluctant and self.least != self.most and self.most != 1

    def __str__(self) -> str:
        short = {(1, 1): "", (0, 1): "?", (0, None): "*", (1, None): "+"}.get((self.least, self.most))
        bounds = str(self.least) if self.least == self.most else f"{self.least},{self.most or ''}"
        return self.name + (f"{{{bounds}}}" if short is None else short) + ("?" if self.reluctant else "")


@immutable
class Reference:
    """Something about the rows that one variable has taken, or all of them: one row's value, or an aggregate."""

    name: str  # of the column that stands for it
    variable: int | None
    value: Expression | None  # of an input row
    function: Literal["FIRST", "LAST"] | Measure = "LAST"
    offset: int = 0

    def is_current_row(self, variable: int) -> bool:
        """Whether, in a variable's condition, it reads nothing but the row that is being tested."""
        return self.function == "LAST" and not self.offset and self.variable in (None, variable)


@immutable
class Pattern:
    variables: tuple[Variable, ...]
    references: tuple[Reference, ...]
    shown: tuple[str, ...]  # the references that are columns of a match, after its keys and before its time
    keys: tuple[str, ...]
    time: str
    order: tuple[SortKey, ...]  # among rows with one time
    within_ms: int | None
    skip: Skip
    skip_target: int = 0


class BoundReference(NamedTuple):
    reference: Reference
    value: Expr | None
    field: Field


class BoundPattern:
    def __init__(self, pattern: Pattern, scope: Scope) -> None:
        self.pattern = pattern
        named = [scope.field(name) for name in (*pattern.keys, pattern.time, *(key.column for key in pattern.order))]
        values = [reference.value.bind(scope) for reference in pattern.references if reference.value]
        read = {index for value in values for index in value.columns} | set(map(scope.schema.index, named))
        self.columns = sorted(read)  # of the input; only these are kept
        self.rows = scope.schema.with_fields(scope.schema.fields[index] for index in self.columns)
        self.references = [_bound(reference, Scope(self.rows)) for reference in pattern.references]
        known = Schema(tuple(bound.field for bound in self.references))
        self.conditions = [
            bind_condition(variable.condition, Scope(known), f"The condition of {variable.name}")
            if variable.condition
            else None
            for variable in pattern.variables
        ]
        self.keys, time = named[: len(pattern.keys)], named[len(pattern.keys)]
        self.order = pattern.order
        if getattr(time.type, "unit", "") in ("us", "ns"):  # the rows' times are whole milliseconds
            self.order = (SortKey(time.name), *self.order)
        self.shown = [known.names.index(name) for name in pattern.shown]
        self.fields: Sequence[Field] = [
            *(key.copied(name) for key, name in zip(self.keys, pattern.keys, strict=True)),
            *(known.fields[index] for index in self.shown),
            Field(MATCH_TIME, pa.timestamp("ms", getattr(time.type, "tz", None)), declared=time.declared),
        ]


def _bound(reference: Reference, scope: Scope) -> BoundReference:
    if reference.value is None:
        return BoundReference(reference, None, Field(reference.name, pa.int64()))
    value = reference.value.bind(scope)
    field = Field(str(reference.value), value.type, declared=bool(value.declared), bits=value.bits)
    if isinstance(reference.function, Measure):
        field = replace(reference.function, column=field.name).result_field(reference.name, Schema((field,)))
    return BoundReference(reference, value, replace(field, name=reference.name))
