"""Giving a step that reads the order of its rows the same order, whatever the batches, threads and restarts."""

from collections.abc import Sequence

from panewise.plan.assign import Regroup
from panewise.plan.joins import IntervalJoin, Join, RegularJoin
from panewise.plan.node import Node, walk
from panewise.plan.relational import Compute, Top
from panewise.plan.union import SortByTime
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.sharing import with_inputs


def _closes_windows(node: Node) -> bool:
    """Whether it gives one result for each key and window, in order of time, and those of one time in no order."""
    if not isinstance(node, Window) or isinstance(node, Regroup):
        return False
    windowing = node.windowing
    return windowing.bounded and not (windowing.revisable or windowing.trigger or windowing.process)


def with_sorts(root: Node, *, of_windows: bool) -> dict[Node, Node]:
    """Each node's place in a plan that sorts such results, and an interval join's pairs, where their order is read.

    A sort comes after any projections, where it can be split by the keys of the step that needs it.
    """
    nodes, passing = list(walk(root)), set[Node]()  # the steps that pass their rows' order on to one that reads it
    for node in reversed(nodes):
        if node.reads_order or node in passing:
            passing |= {own for own in node.inputs if not (isinstance(own, Top) or _closes_windows(own))}
    made: dict[Node, Node] = {}

    def input_of(node: Node, side: int) -> Node:
        rows = source = made[node.inputs[side]]
        if isinstance(node, Compute | IntervalJoin) or not (node in passing or node.reads_order):
            return rows
        while isinstance(source, Compute):
            source = source.inputs[0]
        keys = () if node in passing else node.keys_of(side) or ()
        mixes_keys = of_windows and _closes_windows(source) and not set(source.partition_keys or ()) <= set(keys)
        return SortByTime((rows,), keys, by_values=True) if mixes_keys or isinstance(source, IntervalJoin) else rows

    for node in nodes:
        made[node] = with_inputs(node, tuple(input_of(node, side) for side in range(len(node.inputs))))
    return made


def must_keep_order(steps: Sequence[Node]) -> set[Node]:
    """The steps whose results for different keys meet in a later one that reads their order.

    So does a watermark that follows their times. Windows and interval joins have no such order to keep.
    """
    found = set()
    for reader in (node for node in steps if node.reads_order or _makes_watermarks(node)):
        for step in walk(reader):
            keys = [left for left, _ in step.joining.key_columns] if isinstance(step, Join) else step.partition_keys
            apart = set(keys or ()) <= set(reader.partition_keys or ())
            if isinstance(step, RegularJoin) and not keys:  # they are known only once it is bound
                apart = False
            if not (apart or isinstance(step, IntervalJoin) or _closes_windows(step)):
                found.add(step)
    return found


def _makes_watermarks(node: Node) -> bool:
    return isinstance(node, AssignWatermarks) and isinstance(node.time, str) and node.delay_ms is not None


def may_give_late_rows(steps: Sequence[Node]) -> set[Node]:
    """The steps whose results may be behind their watermark, by which a later step judges whether they are late."""
    judges = (node for node in steps if node.reads_time and node.partition_keys is not None)
    return {
        step
        for judge in judges
        for step in walk(judge)
        if step is not judge and step.has_time and any(map(_makes_watermarks, walk(step)))
        if not (isinstance(step, IntervalJoin) or _closes_windows(step))
    }
