"""Whether an edited job could fill what is new in it by reading its source again."""

from collections.abc import Collection

from panewise.plan.joins import Join
from panewise.plan.node import walk
from panewise.plan.watermarks import AssignWatermarks
from panewise.planner.lookups import Lookup
from panewise.planner.physical import PhysicalPlan
from panewise.planner.standing import has_every_row


def can_fill(plan: PhysicalPlan, incomplete: Collection[str], kept: Collection[str]) -> bool:
    """As far as the plan tells. The ids are of the steps that lack earlier rows, and of those that keep their state."""
    if not incomplete or len(plan.sources) > 1 or not plan.sources[0].source.replayable:
        return False
    timers = [node for node in plan.steps if isinstance(node, AssignWatermarks) and node.time]
    if not all(isinstance(node.time, str) for node in timers):
        return False
    # A new join holds the watermark back, so windows that an output has had would be open again.
    fed = [step for output in plan.outputs if plan.ids[output] in kept for step in walk(output)]
    if any(isinstance(step, Join) and plan.ids[step] not in kept for step in fed):
        return False
    # Results that have been given may be revised later, and a table that is looked up may have changed.
    needed = [step for node in plan.steps if plan.ids[node] in incomplete for step in walk(node)]
    # But changes that no output has had can be made again, if the outputs can then begin with the rows that stand.
    begun = [output for output in plan.outputs if plan.ids[output] in kept or not has_every_row(output)]
    given = {step for output in begun for step in walk(output)}
    changing = [step for step in needed if step.properties.changelog]
    if any(step in given or plan.ids[step] in kept or getattr(step, "ttl", None) for step in changing):
        return False
    return not any(isinstance(step, Lookup) or step.properties.firing for step in needed)
