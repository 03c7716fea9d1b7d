"""Splitting a keyed operator by key group: across threads when there is much input, and onto disk when much state."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, cast

from panewise.operators.contract import Operator, OperatorContext, OperatorMetrics
from panewise.plan.endpoints import Control
from panewise.plan.node import Node, is_live
from panewise.planner.binder import BoundStep
from panewise.planner.ordering import may_give_late_rows, must_keep_order
from panewise.planner.partial_top import partial_tops
from panewise.planner.physical import PhysicalPlan, exchanges
from panewise.runtime.runner import Builder
from panewise.runtime.settings import Settings
from panewise.runtime.shards.groups import Groups, Maker
from panewise.runtime.shards.parallel import Parallel
from panewise.runtime.shards.spilling import Spilling

if TYPE_CHECKING:
    from panewise.operators.join.lookup import TableReader

_PROCESS_BYTES = 300 << 20  # what the interpreter, the libraries and the queues take
_PEAK_TO_STATE = 6  # arrays that double, and a snapshot being split
_LEAST_BUDGET = 192 << 20  # for state that cannot be split, however little memory the job is given
_MOST_THREADS = 16


def unsplit(step: BoundStep, metrics: OperatorMetrics) -> Operator:
    return step.make(OperatorContext(metrics, is_live(step.node)))


def _budget(settings: Settings) -> int:
    return max(settings.memory - _PROCESS_BYTES, settings.memory // 2)


def unsplit_budget(settings: Settings) -> int:
    return max(_budget(settings), _LEAST_BUDGET)


def builder(plan: PhysicalPlan, settings: Settings, control: Control, tables: Mapping[Node, "TableReader"]) -> Builder:
    """How to build a plan's operators so that they keep to the settings."""
    keyed = [node for node in plan.steps if exchanges(node)]
    ordered, judged = must_keep_order(plan.steps), may_give_late_rows(plan.steps)
    tops = partial_tops(plan.steps)
    limit = _budget(settings) // _PEAK_TO_STATE // max(len(keyed), 1)
    threads = min(settings.threads // 2, _MOST_THREADS)  # the other half parse and write

    def budgeted(step: BoundStep, metrics: OperatorMetrics) -> Operator:
        node = step.node
        operator = step.make(
            OperatorContext(
                metrics, is_live(node), control.stop, tables.get(node), plan.required[node], settings.threads
            )
        )
        operator.keep_within(unsplit_budget(settings))
        return operator

    def build(step: BoundStep, metrics: OperatorMetrics) -> Operator:
        node, make = step.node, cast(Maker, partial(budgeted, step))
        if node not in keyed or not (groups := Groups(step)).can_split:
            return make(metrics)
        if threads > 1 and node.is_built_in and node not in ordered:
            make = partial(Parallel, make, groups, threads, tops.get(node))
        return Spilling(make, groups, step.inputs, limit, metrics, ordered=node in ordered or node in judged)

    return build
