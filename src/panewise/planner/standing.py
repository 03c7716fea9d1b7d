"""Which step can give an output of changes the rows that stand: for a new output, or because their types change."""

from panewise.plan.changes import Normalize, Remember, Revise, Withdraw
from panewise.plan.joins import RegularJoin
from panewise.plan.node import Node
from panewise.plan.relational import Top
from panewise.plan.updating import Deduplicate, GroupAggregate, Rank
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.lookups import Recall

_HOLDERS = (GroupAggregate, Rank, Normalize, Deduplicate, RegularJoin, Recall, Remember, Revise, Top, Window)


def standing_path(output: Node) -> list[Node]:
    """From the step that holds the rows that may yet be retracted to the output; or nothing, if no one step does."""
    path = [output]
    while len(path[0].inputs) == 1 and ((step := path[0].inputs[0]).properties.changelog or isinstance(step, Withdraw)):
        path.insert(0, step)
        if isinstance(step, _HOLDERS):
            return path
        if step.partition_keys is not None or (isinstance(step, AssignWatermarks) and step.time):
            break
    return []


def has_every_row(output: Node) -> bool:
    """Whether that step also holds the rows that stand for good."""
    holder = next(iter(standing_path(output)), None)
    if isinstance(holder, Deduplicate):
        return not holder.until_watermark
    return isinstance(holder, GroupAggregate | Rank | Normalize)
