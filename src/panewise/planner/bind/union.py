"""Binding a union, and the step that sorts by time."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from panewise.columns.schema import Field, Role, Schema
from panewise.columns.scope import Scope
from panewise.columns.types import TEXT, is_number
from panewise.errors import UsageError
from panewise.expr.coercion import unified
from panewise.expr.expression import Dialect, Formula, reference
from panewise.expr.strays import suspects
from panewise.expr.terms import Place, SqlType, Term, call, column
from panewise.operators.contract import Operator, OperatorContext
from panewise.operators.projection import ComputeOperator, Projection
from panewise.operators.time_order import TimeOrderOperator
from panewise.operators.union import UnionOperator
from panewise.plan.node import has_windows
from panewise.plan.union import SortByTime, Union, is_timed
from panewise.planner.bind.base import Binding, binds


def copied(name: str, kind: pa.DataType | None, zone: str, place: Place) -> Formula:
    """A column's values, cast if a type is given."""
    source = column(name, place)
    return Formula(source if kind is None else Term("CAST", (source,), SqlType(kind), place), Dialect(zone))


@binds(Union)
def bind_union(node: Union, scopes: Sequence[Scope]) -> Binding:
    first, second = (scope.schema for scope in scopes)
    pairs = _by_name(first, second) if node.by_name else _by_position(node, first, second)
    for side, scope in enumerate(scopes):
        lacking = [pair[side] for pair in pairs if pair[side] not in scope.schema.fields]
        scope.schema = scope.schema.with_fields([*scope.schema, *lacking])
    fields = [_common(node, scopes, pair) for pair in pairs]

    def alike(side: int) -> Projection:
        columns = []
        for pair, field in zip(pairs, fields, strict=True):
            kind = None if pair[side].type == field.type else field.type
            value = copied(pair[side].name, kind, node.zone, node.place)
            if kind == TEXT and pair[side].type == pa.bool_() and not pair[side].declared:  # as it was written
                value = replace(value, term=call("LOWER", value.term))
            columns.append((field.name, value))
        return Projection(scopes[side], columns)

    projections = [alike(0), alike(1)]
    schema = replace(first, fields=tuple(fields), zone=first.zone or second.zone)

    def make(context: OperatorContext) -> Operator:
        operators = [ComputeOperator(projection, context) for projection in projections]
        timed = node.has_time if node.properties.changelog else all(map(is_timed, node.inputs))
        last = [has_windows(node) and not has_windows(side) for side in node.inputs]
        converts = timed and schema.zone and node.zone != "UTC"
        wall_zones = [node.zone if converts and side.zone is None else None for side in (first, second)]
        ordered, in_turn = timed or not context.live, not (is_timed(node) or has_windows(node))
        return UnionOperator(
            operators,
            schema,
            context.metrics,
            ordered=ordered,
            in_turn=in_turn,
            last_counted=last,
            wall_zones=wall_zones,
        )

    return Binding(schema, make)


def _by_position(node: Union, first: Schema, second: Schema) -> list[tuple[Field, Field]]:
    if len(first) != len(second):
        sides = f"{len(first)} columns ({', '.join(first.names)}) and {len(second)} ({', '.join(second.names)})"
        raise node.place.error(f"The sides of UNION ALL have {sides}. Select the same number on each.")
    return list(zip(first, second, strict=True))


def _by_name(first: Schema, second: Schema) -> list[tuple[Field, Field]]:
    shown = [[field for field in side if field.role != Role.HIDDEN] for side in (first, second)]
    unmatched, pairs = second.with_fields(shown[1]), []
    for field in shown[0]:
        other = unmatched.get(field.name)
        if other and other.name != field.name and other.name in first.names:
            other = None  # it differs only in letter case, and has a namesake of its own
        pairs.append((field, other or Field(field.name, pa.null(), declared=field.declared)))
        unmatched = unmatched.with_fields(each for each in unmatched if each is not other)
    return pairs + [(Field(field.name, pa.null(), declared=field.declared), field) for field in unmatched]


def _common(node: Union, scopes: Sequence[Scope], pair: tuple[Field, Field]) -> Field:
    kind = pair[0].type
    if kind != pair[1].type:
        values = [reference(scope, own, column(own.name, node.place)) for scope, own in zip(scopes, pair, strict=True)]
        try:
            kind = unified(values, node.zone)[0].type
        except UsageError:
            if not (scopes[0].live and (strays := suspects(values))):
                raise
            kind = pair[1 - strays[0]].type  # the cast to it fails the other side's rows
    long = any(field.long for field in pair)
    has_stray_flags = is_number(kind) and any(field.type == pa.bool_() for field in pair)
    if (long and pa.types.is_floating(kind)) or has_stray_flags:
        kind = TEXT
    return Field(pair[0].name, kind, declared=all(field.declared for field in pair), long=long)


@binds(SortByTime)
def bind_sort_by_time(node: SortByTime, scopes: Sequence[Scope]) -> Binding:
    keys = [scopes[0].field(key).name for key in node.keys]
    rows = scopes[0].schema
    sortable = [
        own.name for own in rows if node.by_values and not (pa.types.is_nested(own.type) or own.type == pa.null())
    ]
    return Binding(rows, lambda context: TimeOrderOperator(rows, keys, context.metrics, sortable))
