"""Cutting a plan into levels, with a shuffle between each and the next.

Level 0 reads: it runs the steps that keep no state, wherever Spark puts the input. Each later level is one stateful
Spark operator, whose keys are our key groups.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from panewise.columns.scope import Scope
from panewise.engines.spark.output import has_one_writer
from panewise.engines.spark.shuffle.blocks import ANY_WAY
from panewise.engines.spark.two_stages import Share, in_two_stages
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.watermarks import NoTime
from panewise.plan.changes import Revise, Settle
from panewise.plan.joins import FiniteJoin, Join, LookupJoin, WindowJoin
from panewise.plan.node import Changes, Node, Scan, walk
from panewise.plan.outputs import Output, Outputs
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.bind.base import Binding, binds
from panewise.planner.physical import Exchange, PhysicalPlan
from panewise.planner.sharing import with_inputs
from panewise.windows.kinds import Count


@immutable(eq=False)
class Gather(Node):
    """Brings results together, in order, for an output that has one writer."""

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return ()

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    def __str__(self) -> str:
        return "gather the results"


@binds(Gather)
def _bind_gather(node: Gather, scopes: Sequence[Scope]) -> Binding:
    return Binding(scopes[0].schema, lambda context: NoTime())


class Place(NamedTuple):
    level: int
    keys: tuple[str, ...] = ()  # that share the rows out among the key groups; with none, group 0 has them all

    @property
    def single(self) -> bool:
        return bool(self.level and not self.keys)


class Levels:
    def __init__(self, root: Node) -> None:
        self.root = root
        self.places: dict[Node, Place] = {}
        self.exchanges: list[Exchange] = []
        for node in walk(root):
            if isinstance(node, Outputs):
                continue
            self.places[node] = Place(0) if isinstance(node, Scan) else self._place(node)
        self.last = max(place.level for place in self.places.values())

    def _place(self, node: Node) -> Place:
        before, keys = [self.places[source] for source in node.inputs], node.keys_of(0)
        _check(node, before[0])
        follows = isinstance(node, Revise) or (isinstance(node.inputs[0], Settle) and len(before) == 1)
        if follows and keys == before[0].keys:  # its rows are in their key groups already
            return before[0]
        if isinstance(node, Share):
            keys = ANY_WAY
        if keys is None and node.windows_rows and not before[0].level and delay_of(node) is not None:
            keys = ()  # it judges lateness, and a reader knows only its own part of the watermark
        if keys is None or (not keys and before[0].single and len(set(before)) == 1):
            return before[0]
        self.exchanges += [Exchange(node, side) for side in range(len(before))]
        return Place(max(place.level for place in before) + 1, keys)


def assigner_of(node: Node) -> AssignWatermarks | None:
    """The latest step up to `node` that gives rows a time."""
    return next((step for step in reversed(list(walk(node))) if isinstance(step, AssignWatermarks) and step.time), None)


def delay_of(node: Node) -> int | None:
    assigner = assigner_of(node)
    return assigner.delay_ms if assigner else None


def _check(node: Node, before: Place) -> None:
    """Results of different key groups come in no order among themselves."""
    if isinstance(node, AssignWatermarks) and node.delay_ms is not None and before.keys:
        raise UsageError(
            f"On Spark, the results of a keyed step cannot be given a new watermark ({node}), as they come in no "
            "order. Put them in windows by their window_time, or run the job embedded."
        )
    counts = isinstance(node, Window) and isinstance(node.windowing.kind, Count)
    if counts and not set(before.keys) <= set(node.partition_keys or ()):
        raise UsageError(
            f"On Spark, results for different {', '.join(before.keys)} come in no order, so they cannot share a count "
            "window. Keep those keys, use a time window, or run the job embedded."
        )


def _with_joins(root: Outputs, as_released: bool) -> Outputs:
    """Spark's state cannot move between key groups. So a checkpoint of format 1 keeps its joins in one, with the tables
    of its lookups."""
    made: dict[Node, Node] = {}
    for node in walk(root):
        own = with_inputs(node, tuple(made[source] for source in node.inputs))
        if as_released and isinstance(own, LookupJoin):
            own = FiniteJoin(own.inputs, own.joining, own.table)
        elif isinstance(own, Join) and not (
            isinstance(own, LookupJoin) or (as_released and isinstance(own, WindowJoin | FiniteJoin))
        ):
            own = replace(own, shuffled=True)
        made[node] = own
    return cast(Outputs, made[root])


def spark_plan(
    logical: Outputs, *, two_stages: bool = True, gathers: bool = True, as_released: bool = False
) -> PhysicalPlan:
    """With unkeyed windows spread over the key groups, and results gathered for the outputs that have one writer."""
    logical, outputs = _with_joins(logical, as_released), []
    for output in (in_two_stages(logical) if two_stages else logical).inputs:
        assert isinstance(output, Output)
        if gathers and (has_one_writer(output.sink) or not Levels(output).last):
            output = replace(output, inputs=(Gather(output.inputs),))
        outputs.append(output)
    return PhysicalPlan(Outputs(tuple(outputs)), sorts_windows=False)  # a stored query cannot gain a shuffle
