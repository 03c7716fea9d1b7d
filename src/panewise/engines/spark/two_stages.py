"""Spreading an unkeyed window: each key group aggregates a share of the rows, and one merges their accumulators."""

from collections.abc import Sequence
from dataclasses import replace

from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.columns.scope import Scope
from panewise.immutable import immutable
from panewise.plan.node import Node, walk
from panewise.plan.window import Window, choose
from panewise.planner.bind.base import Binding, binds
from panewise.planner.bind.windows import result_schema
from panewise.windows.aggregates import SPREADS

# These are of fixed size, and do not depend on the order of rows, which is lost between the shares.
_MERGEABLE = ("count", "sum", "avg", "min", "max", *SPREADS)


@immutable(eq=False)
class Share(Window):
    def __str__(self) -> str:
        return f"for a share of the rows, {self.windowing}"


@immutable(eq=False)
class Merge(Window):
    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return EVERYTHING


@binds(Share)
def _bind_share(node: Share, scopes: Sequence[Scope]) -> Binding:
    from panewise.operators.window.two_stages import PartialWindows

    result_schema(node, scopes[0])
    rows = scopes[0].schema  # its results have these columns too, as nulls
    return Binding(rows, lambda context: PartialWindows(node.windowing, rows, context.metrics, live=context.live))


@binds(Merge)
def _bind_merge(node: Merge, scopes: Sequence[Scope]) -> Binding:
    from panewise.operators.window.two_stages import FinalWindows

    schema, rows = result_schema(node, scopes[0]), scopes[0].schema
    return Binding(schema, lambda context: FinalWindows(node.windowing, rows, context.metrics, live=context.live))


def in_two_stages(root: Node) -> Node:
    """The same plan, with each unkeyed window that takes rows straight from readers split in two, if it can be."""
    made: dict[Node, Node] = {}
    for node in walk(root):
        inputs = tuple(made[source] for source in node.inputs)
        if type(node) is Window and _can_split(node):
            made[node] = Merge((Share(inputs, replace(node.windowing, empty=False)),), node.windowing)
        else:
            made[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
    return made[root]


def _can_split(node: Window) -> bool:
    windowing = node.windowing
    return (
        choose(windowing).operator == "panes"
        and not (windowing.keys or windowing.lateness_ms)
        and all(measure.function in _MERGEABLE for _, measure in windowing.measures)
        and all(step.partition_keys is None and not step.windows_rows for step in walk(node.inputs[0]))
    )
