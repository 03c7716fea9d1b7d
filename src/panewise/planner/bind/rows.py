"""Binding the steps that take one row at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from panewise.columns.readers.time import TimeReader
from panewise.columns.schema import Field, Role, is_derived
from panewise.columns.scope import Scope
from panewise.operators.contract import Operator, OperatorContext
from panewise.operators.process.apply import ApplyFunction
from panewise.operators.process.batches import MapBatches
from panewise.operators.projection import ComputeOperator, Projection
from panewise.operators.watermarks import NoTime, OtherTime, WallTime, Watermarks
from panewise.plan.apply import Apply, ApplyToBatches
from panewise.plan.node import has_windows, scans
from panewise.plan.relational import Compute
from panewise.plan.watermarks import AssignWatermarks, Retime, job_zone
from panewise.planner.bind.base import Binding, binds


@binds(Compute)
def bind_compute(node: Compute, scopes: Sequence[Scope]) -> Binding:
    projection = Projection(scopes[0], node.columns, node.where)
    return Binding(scopes[0].schema.with_fields(projection.fields), partial(ComputeOperator, projection))


@binds(Apply)
def bind_apply(node: Apply, scopes: Sequence[Scope]) -> Binding:
    rows, zone = scopes[0].schema, job_zone(node)
    fields = list(rows) if node.how in ("filter", "column") else []
    if node.how == "column":
        made = Field(node.name, pa.null(), role=Role.HIDDEN if is_derived(node.name) else None)
        fields = [made if field.name == node.name else field for field in fields]
        if node.name not in rows.names:
            fields.append(made)

    may_be_object = node.is_key and any(scan.source.has_objects for scan in scans(node))

    def make(context: OperatorContext) -> Operator:
        return ApplyFunction(
            node.how, node.function, node.name, rows, zone, context.metrics, node.limits, may_be_object=may_be_object
        )

    return Binding(rows.with_fields(fields), make)


@binds(ApplyToBatches)
def bind_batches(node: ApplyToBatches, scopes: Sequence[Scope]) -> Binding:
    rows = scopes[0].schema
    return Binding(rows.with_fields([]), lambda context: MapBatches(node.function, node.format, rows, context.metrics))


@binds(Retime)
def bind_retime(node: Retime, scopes: Sequence[Scope]) -> Binding:
    time, rows = scopes[0].field(node.time), scopes[0].schema
    fields = [replace(field, role=Role.TIME if field is time else None) for field in rows]
    return Binding(rows.with_fields(fields), lambda context: OtherTime(time.name, node.delay_ms, context.metrics))


@binds(AssignWatermarks)
def bind_watermarks(node: AssignWatermarks, scopes: Sequence[Scope]) -> Binding:
    reading, name = node.reading, node.time
    if name is None:
        return Binding(scopes[0].schema, lambda context: NoTime())
    if not isinstance(name, str):
        return Binding(replace(scopes[0].schema, zone=reading.zone), lambda context: WallTime(reading.zone))
    time, rows = scopes[0].field(name, may_appear=node.live), scopes[0].schema
    strict = not node.live and not any(scan.source.skip_bad for scan in scans(node))

    def make(context: OperatorContext) -> Operator:
        reader = TimeReader(name, reading.zone, reading.time_unit, reading.time_format)
        delay_ms, idle_ms = node.delay_ms, node.idle_ms
        return Watermarks(
            rows,
            context.metrics,
            reader,
            delay_ms,
            idle_ms,
            live=node.live,
            strict=strict,
            retimed=node.retimes,
            bare_deletes=not has_windows(node),
        )

    # Text or numbers become times, and only their values tell whether those are instants.
    timed = replace(time, role=Role.TIME)
    if not pa.types.is_timestamp(time.type):
        timed = replace(timed, type=pa.timestamp("ms", reading.zone), declared=False)
    fields = tuple(timed if field is time else _untimed(field) for field in rows)
    return Binding(replace(rows, fields=fields, zone=reading.zone if timed.type.tz else None), make)


def _untimed(field: Field) -> Field:
    return replace(field, role=None) if field.role == Role.TIME else field
