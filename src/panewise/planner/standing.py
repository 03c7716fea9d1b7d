"""Which outputs of changes can begin with the rows that stand, when an edit adds them to a job."""

from panewise.plan.changes import Normalize
from panewise.plan.node import Node
from panewise.plan.updating import Deduplicate, GroupAggregate, Rank
from panewise.planner.description import has_state


def standing_path(output: Node) -> list[Node]:
    """From the step that holds those rows to the output; or nothing, if no step holds them all."""
    path = [output]
    while len(path[0].inputs) == 1 and (step := path[0].inputs[0]).properties.changelog:
        path.insert(0, step)
        if has_state(step):
            holds_all = isinstance(step, GroupAggregate | Rank | Normalize | Deduplicate)
            return path if holds_all and not (isinstance(step, Deduplicate) and step.until_watermark) else []
    return []
