"""The rows of two inputs as one stream, and putting a stream's rows in order of time."""

from panewise.columns.required import DISTINCT_ROWS, EVERYTHING, RequiredColumns, TypeHint
from panewise.expr.terms import NOWHERE, Place
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node, walk
from panewise.plan.watermarks import AssignWatermarks


def is_timed(node: Node) -> bool:
    return any(isinstance(step, AssignWatermarks) and step.time for step in walk(node))


@immutable(eq=False)
class Union(Node):
    """Columns are matched by position, as in SQL; or `by_name`, and then a column that one side lacks is null."""

    zone: str
    place: Place = NOWHERE
    by_name: bool = False
    paired: tuple[tuple[str, str], ...] = ()  # the names at each position, if they are known before any row is read
    as_set: bool = False  # whether its rows are then told apart by all their columns, whatever each side calls them

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        if self.by_name:
            return after
        uses = ((pair[side], after.hint_for(pair[0])) for pair in self.paired)
        whole = DISTINCT_ROWS if self.as_set else EVERYTHING
        return (after | whole).using((name, hint) for name, hint in uses if hint)

    @property
    def properties(self) -> PlanProperties:
        return PlanProperties(changelog=any(side.properties.changelog for side in self.inputs))

    @property
    def changes(self) -> Changes:
        return Changes.MERGED

    @property
    def open_ended(self) -> bool:
        return self.by_name and any(side.open_ended for side in self.inputs)

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return ()

    def __str__(self) -> str:
        return "take the rows of both inputs"


@immutable(eq=False)
class SortByTime(Node):
    """Each key's rows in order of time, once the watermark has reached them."""

    keys: tuple[str, ...] = ()
    by_values: bool = False  # whether rows with one time are ordered by their columns, or keep their order

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return after.using((key, TypeHint.KEY) for key in self.keys)

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.keys

    def __str__(self) -> str:
        order = "time and then of their values" if self.by_values else "time"
        return f"put the rows in order of {order}" + (f" for each {', '.join(self.keys)}" if self.keys else "")


def in_time_order(node: Node, keys: tuple[str, ...]) -> Node:
    """The input of a step that depends on the order of rows. Those of a union have no order but that of their times."""
    step = node
    while len(step.inputs) == 1 and step.partition_keys is None:
        step = step.inputs[0]
    merges = isinstance(step, Union) and step.by_name and is_timed(node)
    return SortByTime((node,), keys) if merges else node
