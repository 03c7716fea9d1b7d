"""Where a job's results go. A job's plan ends in one `Outputs`."""

from collections.abc import Mapping
from dataclasses import field

from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties, Sink
from panewise.plan.node import Changes, Node


@immutable(eq=False)
class Output(Node):
    """A stream and its sink. With no sink, the caller takes the results."""

    sink: Sink | None = None
    # Once it is planned: each step as it was written, in order, and the one that has its state.
    written: Mapping[Node, Node | None] = field(default_factory=dict, compare=False)

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    @property
    def target(self) -> str:
        return str(self.sink or "the caller")

    def __str__(self) -> str:
        return f"write to {self.target}"


@immutable(eq=False)
class Outputs(Node):
    inputs: tuple[Output, ...]

    @property
    def properties(self) -> PlanProperties:
        return PlanProperties()
