"""From a logical node and the schemas of its inputs to a step with types."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from panewise.columns.changes import OP, is_changelog, with_op, without_op
from panewise.columns.schema import Field, Role, Schema, is_derived
from panewise.columns.scope import Scope
from panewise.errors import UnknownColumn
from panewise.immutable import immutable
from panewise.operators.changes.rowwise import PassingChanges
from panewise.operators.contract import Operator, OperatorContext
from panewise.plan.node import Changes, Node, Scan, is_live, walk
from panewise.planner.bind import rows, windows  # noqa: F401
from panewise.planner.bind.base import KeySelector, binding_of
from panewise.planner.changes import with_changes


@immutable
class BoundStep:
    node: Node
    inputs: tuple[Schema, ...]  # with a null column for each name that may still appear
    schema: Schema
    make: Callable[[OperatorContext], Operator]
    key_selectors: tuple[KeySelector, ...]  # for each input; none if its state cannot be split by key
    missing: tuple[UnknownColumn, ...]  # the names that are taken as null
    moving_keys: tuple[str, ...]  # as in `Binding`


def bind(node: Node, inputs: Sequence[Schema], id: str = "") -> BoundStep:
    """Raises `UsageError` if the inputs do not suit the step. The fields that it makes get ids that begin with `id`."""
    passing = node.changes == Changes.PASSED and is_changelog(inputs[0])
    scopes = [Scope(without_op(schema) if passing else schema, live=is_live(node)) for schema in inputs]
    binding = binding_of(node, scopes)
    inputs, selectors = tuple(scope.schema for scope in scopes), binding.key_selectors
    if passing:
        inputs, make = (with_op(inputs[0]),), binding.make
        binding = replace(binding, schema=with_op(binding.schema), make=lambda context: PassingChanges(make(context)))
    if selectors is None:
        selectors = tuple(
            partial(_columns_at, [schema.index(schema.find(key)) for key in keys])
            for side, schema in enumerate(inputs)
            if (keys := node.keys_of(side))
        )
    schema = replace(
        binding.schema,
        fields=_identified(node, binding.schema, id),
        open_ended=node.open_ended,
        growing=any(schema.growing for schema in inputs),
        blank=all(schema.blank for schema in inputs),
    )
    missing = {unknown.name: unknown for scope in scopes for unknown in scope.missing}
    return BoundStep(node, inputs, schema, binding.make, selectors, tuple(missing.values()), binding.moving_keys)


def _columns_at(indices: list[int], batch: pa.RecordBatch) -> list[pa.Array]:
    return [batch.column(index) for index in indices]


def _identified(node: Node, schema: Schema, id: str) -> tuple[Field, ...]:
    properties = node.properties
    named = dict.fromkeys(properties.keys, Role.KEY) | {
        properties.start: Role.START,
        properties.end: Role.END,
        properties.time: Role.TIME,
        properties.rank: Role.RANK,
        properties.firing: Role.FIRING,
        properties.replaces: Role.REPLACES,
        OP if properties.changelog else None: Role.CHANGE,
    }
    roles = {field.name: role for name, role in named.items() if name and (field := schema.get(name))}

    def role_of(field: Field) -> Role | None:
        if is_derived(field.name):
            return Role.HIDDEN
        return roles.get(field.name, Role.TIME if field.role == Role.TIME else None)

    return tuple(replace(field, id=field.id or f"{id}.{field.name}", role=role_of(field)) for field in schema)


def declared_schema(scan: Scan) -> Schema:
    schema = Schema(tuple(Field(column.name, column.type, declared=True) for column in scan.reading.declared or ()))
    return with_op(schema) if scan.properties.changelog else schema


def declared_result(root: Node) -> Schema | None:
    """Bind the steps whose inputs all have DDL, and so need no row. Gives the last one's schema, if it is such."""
    schemas: dict[Node, Schema] = {}
    for node in walk(root := with_changes(root).root):
        if isinstance(node, Scan):
            if node.reading.declared is not None:
                schemas[node] = declared_schema(node)
        elif all(source in schemas and not source.open_ended for source in node.inputs):
            step = bind(node, [schemas[source] for source in node.inputs])
            step.make(OperatorContext())  # an operator checks what only it needs
            schemas[node] = step.schema
    return schemas.get(root)
