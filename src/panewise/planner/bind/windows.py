"""Binding the steps that put rows in windows, and that rank a window's rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from panewise.columns.changes import with_op, without_op
from panewise.columns.schema import Field, Role, Schema
from panewise.columns.scope import Scope
from panewise.errors import UsageError
from panewise.operators.contract import Operator, OperatorContext
from panewise.operators.rank.sorting import SortKey
from panewise.operators.rank.window_top import Ranking, TopOperator
from panewise.operators.window.assign import AlignedRows, Postponed, WholeInput
from panewise.operators.window.session_rows import SessionRows
from panewise.plan.assign import Assign, ByPeriod, Whole
from panewise.plan.changes import ChangingWindow
from panewise.plan.relational import Top
from panewise.plan.watermarks import ProcessingTime, job_zone
from panewise.plan.window import Window, choose
from panewise.planner.bind.base import Binding, binds
from panewise.windows.kinds import Aligned, Count, Session, Trailing
from panewise.windows.limits import MAX_RESULTS_AT_ONCE, check_overlap
from panewise.windows.windowing import END, FIRING, REPLACES, START, TIME, Windowing


@binds(Window)
def bind_window(node: Window, scopes: Sequence[Scope]) -> Binding:
    schema = result_schema(node, scopes[0])
    schema = with_op(schema) if node.properties.changelog else schema
    return Binding(schema, partial(_window_operator, node, scopes[0].schema))


def result_schema(node: Window, scope: Scope) -> Schema:
    windowing, kind = node.windowing, node.windowing.kind
    keys = [scope.field(key).copied(key) for key in windowing.keys]
    for name in (name for _, measure in windowing.measures for name, _ in measure.uses()):
        scope.field(name)
    if isinstance(kind, Session) and kind.gap_from:
        scope.field(str(kind.gap_from))
    rows = scope.schema
    measures = [measure.result_field(name, rows) for name, measure in windowing.measures]
    if isinstance(kind, Trailing):
        return rows.with_fields([*(field for field in rows if field.role != Role.HIDDEN), *measures])
    fields = [*_bounds(windowing, rows.zone), *keys, *([] if windowing.process else measures)]
    if windowing.revisable:
        fields.append(Field(FIRING, pa.string()))
        if isinstance(kind, Session):
            fields.append(Field(REPLACES, pa.list_(pa.struct([bound.arrow for bound in fields[:2]]))))
    return rows.with_fields(fields)


def _bounds(windowing: Windowing, zone: str | None) -> list[Field]:
    if not windowing.bounded:
        return []
    bounds = [Field(name, windowing.bound_type(zone)) for name in (START, END)]
    return [*bounds, Field(TIME, pa.timestamp("ms", zone), role=Role.TIME)] if windowing.sql else bounds


def _window_operator(node: Window, rows: Schema, context: OperatorContext) -> Operator:
    windowing, metrics, live, retracts = node.windowing, context.metrics, context.live, node.properties.changelog
    from panewise.state.encoding import is_flat

    # Imported here so that a job loads only the kernels that it runs.
    match choose(windowing).operator:
        case "panes":
            from panewise.operators.window.panes import PaneWindows

            return PaneWindows(windowing, rows, metrics, live=live)
        case "sessions":
            from panewise.operators.window.sessions import SessionWindows

            return SessionWindows(windowing, rows, metrics, live=live, withdraws=node.withdraws)
        case "frames":
            from panewise.operators.window.frames import CountWindows, TrailingWindows

            if isinstance(windowing.kind, Count):
                return CountWindows(windowing, rows, metrics, live=live)
            in_order = all(isinstance(assigner.time, ProcessingTime) for assigner in node.assigners)
            if isinstance(windowing.kind, Trailing) and windowing.kind.at_once and not in_order:
                from panewise.operators.window.at_once import TrailingAtOnce

                return TrailingAtOnce(windowing, rows, metrics, live=live)
            return TrailingWindows(windowing, rows, metrics, live=live, at_once=in_order and not windowing.sql)
        case "triggered" if all(is_flat(rows.find(key).type) for key in windowing.keys):
            from panewise.operators.window.triggered import TriggeredWindows

            return TriggeredWindows(windowing, rows, metrics, live=live, retracts=retracts, withdraws=node.withdraws)
        case _:
            from panewise.operators.window.general.operator import GeneralWindows

            return GeneralWindows(windowing, rows, metrics, live=live, retracts=retracts, withdraws=node.withdraws)


@binds(Assign)
def bind_assign(node: Assign, scopes: Sequence[Scope]) -> Binding:
    for name in node.read_columns:
        scopes[0].field(name)
    rows, kind, windowing = scopes[0].schema, node.kind, Windowing(node.kind, node.keys, sql=True)
    own = [field for field in rows if field.name.casefold() not in (START, END, TIME)]
    schema = rows.with_fields([*own, *_bounds(windowing, rows.zone)])
    if isinstance(kind, Aligned):
        # Checked only now, as the planner drops this step if it can aggregate the rows without copying them.
        way_out = "aggregate the rows at once, with GROUP BY window_start, window_end"
        check_overlap(kind, MAX_RESULTS_AT_ONCE, "it is copied for each", way_out)
        grid = kind.grid(zoneless=rows.zone is None)
        return Binding(schema, lambda context: AlignedRows(grid, context.metrics, keep_late=node.keep_late))
    sessions = Window(node.inputs, windowing)
    return Binding(schema, lambda context: SessionRows(rows, node.keys, _window_operator(sessions, rows, context)))


@binds(ByPeriod)
def bind_period(node: ByPeriod, scopes: Sequence[Scope]) -> Binding:
    zone = scopes[0].schema.zone and job_zone(node)
    grid = node.kind.grid(zoneless=zone is None)
    return Binding(scopes[0].schema, lambda context: Postponed(partial(node.period.closing_times, grid, zone)))


@binds(ChangingWindow)
def bind_changing_window(node: ChangingWindow, scopes: Sequence[Scope]) -> Binding:
    from panewise.operators.aggregate.sliding import SlidingAggregate

    schema = result_schema(node, scopes[0])
    return Binding(schema, partial(SlidingAggregate, scopes[0].schema, node.windowing, schema.fields))


@binds(Whole)
def bind_whole(node: Whole, scopes: Sequence[Scope]) -> Binding:
    return Binding(replace(scopes[0].schema, zone=None), lambda context: WholeInput(context.metrics))


@binds(Top)
def bind_top(node: Top, scopes: Sequence[Scope]) -> Binding:
    before = node.inputs[0].properties
    bounds = () if node.whole else tuple(filter(None, (before.start, before.end)))
    keys = () if node.whole else before.keys
    order = tuple(SortKey(*key) for key in node.order)
    for name in (*bounds, *node.per, *keys, *(key.column for key in order)):
        scopes[0].field(name)
    rows, data = scopes[0].schema, without_op(scopes[0].schema)
    ranking = Ranking(node.n, order, bounds, node.per, keys, node.rank_column, node.latest_first, node.function)
    if ranking.rank in rows.names:
        raise UsageError(f"The rank cannot be called {ranking.rank!r}: a column has that name. Rename one.")
    schema = data.with_fields([*data, Field(ranking.rank, pa.int64())]) if ranking.rank else data
    only_sorts = node.order and not (node.n or node.per or ranking.rank or node.latest_first)
    if only_sorts and node.whole and isinstance(node.inputs[0], Whole):
        from panewise.operators.rank.sort import SortOperator

        return Binding(schema, lambda context: SortOperator(rows, ranking))
    if not node.is_revised:
        return Binding(schema, lambda context: TopOperator(rows, ranking, context.metrics))
    from panewise.operators.rank.revised_top import RevisedTopOperator

    return Binding(with_op(schema), partial(RevisedTopOperator, rows, ranking, identified=before.complete))
