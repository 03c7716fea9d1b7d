"""Lookups in the plan that runs: the table is no input, but a plan of its own that the step runs when it needs to."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from panewise.columns.changes import with_op, without_op
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.schema import Schema
from panewise.columns.scope import Scope
from panewise.immutable import immutable
from panewise.operators.contract import Operator, OperatorContext
from panewise.operators.join.marks import copies_in, is_mark, with_marks
from panewise.operators.join.matching import BoundJoin
from panewise.plan.changes import retracts_late, ttl_before
from panewise.plan.endpoints import PlanProperties
from panewise.plan.joins import LookupJoin
from panewise.plan.node import Changes, Node, Scan, scans, walk
from panewise.plan.updating import Keyed
from panewise.planner.bind.base import Binding, binds
from panewise.planner.binder import bind
from panewise.planner.sharing import with_inputs


@immutable(eq=False)
class Lookup(Node):
    join: LookupJoin  # as it was written
    table: Node

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return self.join.required(after, self.join.streamed)

    @property
    def properties(self) -> PlanProperties:
        return self.join.properties

    @property
    def sure_names(self) -> tuple[str, ...]:
        return self.join.sure_names

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    def __str__(self) -> str:
        tables = ", ".join(str(scan.source) for scan in scans(self.join.inputs[self.join.table]))
        return self.join.worded(f"with the rows that {tables} has at the time")


@immutable(eq=False)
class Recall(Keyed):
    """After a lookup over a changelog: a retraction takes back what its row met, whatever the table holds by then."""

    until_watermark: bool

    def __str__(self) -> str:
        return f"remember what each row has met, for its retraction{self._lasting}"


def with_lookups(root: Node) -> dict[Node, Node]:
    """Each node's place in a plan with no tables among the inputs of lookups. A table's own steps are in none."""
    made: dict[Node, Node] = {}
    for node in walk(root):
        if isinstance(node, LookupJoin):
            rows = made[node.inputs[node.streamed]]
            made[node] = Lookup((rows,), node, _anchored(node.inputs[node.table]))
            if rows.properties.changelog:
                key = rows.properties.upsert_key if node.streamed == 0 else None
                made[node] = Recall((made[node],), key or (), ttl_before(rows), not retracts_late(rows))
        else:
            made[node] = with_inputs(node, tuple(made[source] for source in node.inputs))
    used = set(walk(made[root]))
    return {node: step for node, step in made.items() if step in used}


def _anchored(root: Node) -> Node:
    """The same plan, for a process that may be in another folder when it reads its files."""
    made: dict[Node, Node] = {}
    for node in walk(root):
        own = with_inputs(node, tuple(made[source] for source in node.inputs))
        made[node] = replace(own, source=own.source.anchored()) if isinstance(own, Scan) else own
    return made[root]


@binds(Lookup)
def _bind_lookup(node: Lookup, scopes: Sequence[Scope]) -> Binding:
    """The table's columns are known only once the operator has read it."""
    join, joining = node.join, node.join.joining
    for (name, qualifier), _ in joining.on.uses(TypeHint.KEY) if joining.on else ():
        if joining.side_of(qualifier) == join.streamed and "." not in name:
            scopes[0].table_field(qualifier if joining.aliases[join.streamed] is None else None, name)
    bind_table = partial(_bound_lookup, join, scopes[0].schema)

    def make(context: OperatorContext) -> Operator:
        from panewise.operators.join.lookup import LookupOperator

        return LookupOperator(scopes[0].schema, bind_table, join.table, join.caching, context)

    return Binding(scopes[0].schema, make)


def _bound_lookup(node: LookupJoin, rows: Schema, table: Schema) -> BoundJoin:
    from panewise.planner.bind.joins import bound_join

    inputs = [rows, table] if node.table else [table, rows]
    join, schema = bound_join(node, list(map(Scope, inputs))), bind(node, inputs).schema
    if node.properties.changelog:
        schema = with_op(with_marks(without_op(schema), join.inputs[node.streamed]))
    return replace(join, schema=schema)


@binds(Recall)
def _bind_recall(node: Recall, scopes: Sequence[Scope]) -> Binding:
    marked = scopes[0].schema
    schema = marked.with_fields(field for field in marked if not is_mark(field))

    def make(context: OperatorContext) -> Operator:
        from panewise.operators.join.recall import RecallOperator

        return RecallOperator(marked, schema, context, node.ttl, until_watermark=node.until_watermark)

    keys = copies_in(marked)
    return Binding(schema, make, (lambda rows: [rows[key.name] for key in keys],), tuple(key.name for key in keys))
