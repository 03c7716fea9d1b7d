"""Binding the steps that put the columns of two tables side by side."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from panewise.columns.changes import OP_FIELD, is_changelog, without_op
from panewise.columns.required import TypeHint
from panewise.columns.schema import Field, Role, Schema, is_derived, joined_fields, unused
from panewise.columns.scope import Scope
from panewise.columns.types import is_number, is_text
from panewise.errors import UsageError
from panewise.expr.datatypes import sql_type, type_name
from panewise.expr.expression import Dialect, Formula
from panewise.expr.terms import Term, call, conjuncts
from panewise.operators.contract import Operator, OperatorContext
from panewise.operators.join.matching import BoundJoin
from panewise.operators.join.unnest import UnnestOperator, item_type
from panewise.plan.joins import (
    RIGHT,
    FiniteJoin,
    IntervalJoin,
    Join,
    Joining,
    RegularJoin,
    TemporalJoin,
    Unnest,
)
from panewise.plan.node import has_windows, is_live
from panewise.planner.bind.base import Binding, binds
from panewise.planner.bind.conditions import Splitter
from panewise.windows.durations import Span


def bound_join(node: Join, scopes: Sequence[Scope]) -> BoundJoin:
    joining = node.joining
    formulas = list(filter(None, (joining.on, joining.implied)))
    _await_columns(joining, formulas, scopes)
    sides = [without_op(scope.schema) for scope in scopes]
    growing = any(side.growing for side in sides)
    both = Scope(Schema(tuple(joined_fields(sides, joining.aliases)), growing=growing), live=is_live(node))
    parts = [part for formula in formulas for part in conjuncts(formula.term)]
    dialect = formulas[0].dialect if formulas else Dialect(tables=tuple(filter(None, joining.aliases)))
    if isinstance(node, IntervalJoin) and joining.shared is not None:
        parts += _exactly_between(node, sides)
    splitter = Splitter(both, len(sides[0]), dialect)
    condition = splitter.condition(parts, node.key if isinstance(node, TemporalJoin) else None)
    versioned_by = {right.casefold() for _, right in condition.key_columns if right}
    if isinstance(node, TemporalJoin) and len(versioned_by) < len(node.key):
        raise UsageError(f"The join's condition must set the table's key, {', '.join(node.key)}, equal to left values.")
    if node.shuffled:
        _check_shuffle(joining, sides)
    alternatives = splitter.alternatives(parts) if joining.kind == "ANTI" else ()
    scopes[0].missing += both.missing

    fields, sources = list(both.schema), [(index,) for index in range(len(both.schema))]
    if joining.kind in ("SEMI", "ANTI"):
        fields, sources = fields[: len(sides[0])], sources[: len(sides[0])]
    columns: list[tuple[Field, tuple[int, ...]]] = list(zip(fields, sources, strict=True))
    if joining.shared is not None:
        columns = _python_columns(joining, sides, [key.left.type for key in condition.keys])
    timed_by = node.timed_by if isinstance(node, IntervalJoin) else node.streamed or 0
    fields = [
        replace(field, role=None)
        if field.role == Role.TIME and (isinstance(node, RegularJoin) or (source[0] >= len(sides[0])) != timed_by)
        else field
        for field, source in columns
    ]
    schema = sides[timed_by].with_fields([*fields, OP_FIELD] if node.properties.changelog else fields)
    inputs, origins = (sides[0].arrow, sides[1].arrow), tuple(source for _, source in columns)
    fine_times = tuple(side.fine_time for side in sides)
    return BoundJoin(joining.kind, inputs, schema, origins, condition, alternatives, is_live(node), fine_times)


def _exactly_between(node: IntervalJoin, sides: Sequence[Schema]) -> list[Term]:
    """The operator bounds milliseconds. SQL has a condition that sees finer times, and Python's gets one here."""
    names = [next((field.name for field in side if field.role == Role.TIME), None) for side in sides]
    if None in names or all(side.fine_time is None for side in sides):
        return []
    left, right = (Term("COLUMN", (), path) for path in zip(node.joining.aliases, names, strict=True))
    return [call("BETWEEN", right, *(call("+", left, Term("INTERVAL", (), Span(ms))) for ms in node.between))]


def _await_columns(joining: Joining, formulas: Sequence[Formula], scopes: Sequence[Scope]) -> None:
    """Give a null column, for each name that no side has, to the first side in which it may still appear."""
    for (name, qualifier), _ in (use for formula in formulas for use in formula.uses(TypeHint.VALUE)):
        both = Schema(tuple(joined_fields([scope.schema for scope in scopes], joining.aliases)))
        sides = [side for side in (0, 1) if joining.side_of(qualifier) in (side, None) and scopes[side].is_open]
        if sides and "." not in name and not both.lookup(name, qualifier):
            scopes[sides[0]].table_field(qualifier if joining.aliases[sides[0]] is None else None, name)


def _check_shuffle(joining: Joining, sides: Sequence[Schema]) -> None:
    """Spark's readers each see one side, and share its rows out by the spelling of their keys."""
    for names in joining.key_columns:
        left, right = (side.find(name) for side, name in zip(sides, names, strict=True))
        kinds = [sql_type(left.type), sql_type(right.type)]
        ids = not (left.declared or right.declared) and all(
            is_text(kind) or pa.types.is_integer(kind) for kind in kinds
        )
        times = all(map(pa.types.is_timestamp, kinds)) and (kinds[0].tz is None) == (kinds[1].tz is None)
        if not (kinds[0] == kinds[1] or pa.null() in kinds or all(map(is_number, kinds)) or ids or times):
            raise UsageError(
                f"On Spark, the keys {left.name!r} and {right.name!r} must be of one kind, but are "
                f"{type_name(kinds[0])} and {type_name(kinds[1])}. CAST one of them before the join."
            )


def _python_columns(
    joining: Joining, sides: Sequence[Schema], key_types: Sequence[pa.DataType]
) -> list[tuple[Field, tuple[int, ...]]]:
    left, right = sides
    columns: list[tuple[Field, tuple[int, ...]]] = [(own.copied(own.name), (at,)) for at, own in enumerate(left)]
    keys = [(left.index(left.find(name)), right.index(right.find(name))) for name in joining.shared or ()]
    for (first, second), kind in zip(keys, key_types, strict=True):
        if joining.keeps_unmatched(1):
            columns[first] = replace(columns[first][0], type=kind), (first, len(left) + second)
    for index, own in enumerate(right):
        if all(index != second for _, second in keys) and not is_derived(own.name):
            name = own.name + RIGHT if left.get(own.name) else own.name
            taken = [*(field.name for field, _ in columns), *(other for other in right.names if other != own.name)]
            columns.append((own.copied(unused(name, taken)), (len(left) + index,)))
    return columns


@binds(Join)
def bind_join(node: Join, scopes: Sequence[Scope]) -> Binding:
    join, changing = bound_join(node, scopes), [is_changelog(scope.schema) for scope in scopes]
    selectors = tuple(partial(join.keys, side=side) for side in (0, 1))
    return Binding(join.schema, partial(_operator, node, join, changing), selectors if join.condition.keys else ())


def _operator(node: Join, join: BoundJoin, changing: Sequence[bool], context: OperatorContext) -> Operator:
    # A job with no join need not load the compiler.
    from panewise.operators.join import finite, interval, regular, temporal, window

    join, counted = join.for_readers(context.required), [not has_windows(side) for side in node.inputs]
    match node:
        case FiniteJoin():
            return finite.FiniteJoinOperator(join, context, counted, node.table)
        case IntervalJoin():
            return interval.IntervalJoinOperator(join, context, counted, node.between, node.timed_by)
        case TemporalJoin():
            return temporal.TemporalJoinOperator(join, context, counted, node.in_order)
        case RegularJoin():
            return regular.RegularJoinOperator(join, context, counted, changing, node.ttls_ms)
    return window.WindowJoinOperator(join, context, counted)


@binds(Unnest)
def bind_unnest(node: Unnest, scopes: Sequence[Scope]) -> Binding:
    *own, array = scopes[0].schema
    item, names = item_type(array.type), node.names
    if pa.types.is_struct(item):
        parts = list(item)
    else:
        parts = [pa.field("EXPR$0", item)] * (len(names) if item == pa.null() else 1)
    if names and len(names) != len(parts):
        raise UsageError(f"UNNEST gives {len(parts)} columns, but {len(names)} names are listed: {', '.join(names)}.")
    made = [Field(part.name, part.type, declared=array.declared) for part in parts]
    if names:
        made = [replace(field, name=name) for field, name in zip(made, names, strict=True)]
    schema = scopes[0].schema.with_fields(joined_fields([own, made], node.aliases))
    return Binding(schema, lambda context: UnnestOperator(item, schema.arrow, context.metrics, outer=node.outer))
