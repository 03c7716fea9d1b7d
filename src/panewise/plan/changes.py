"""Steps between changelogs and the other forms in which results come. The planner adds most of them."""

from dataclasses import replace

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node, Scan, walk
from panewise.plan.updating import Deduplicate, Keyed, Rank, every_change, for_each, keyed
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window, choose
from panewise.windows.kinds import Aligned, Session
from panewise.windows.state import Ttl


@immutable(eq=False)
class Normalize(Keyed):
    """Upserts as a changelog: each key's last row is kept, so that its retraction can repeat it."""

    timed: bool = False  # as for `Rank`

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return keyed(after, self.keys, after)

    @property
    def kept_for_ever(self) -> str | None:
        return f"a row{for_each(self.keys)} until it is deleted"

    def __str__(self) -> str:
        return f"retract the row that each upsert replaces{for_each(self.keys)}{every_change(self.timed)}"


@immutable(eq=False)
class Revise(Keyed):
    """The firings of a compiled window as a changelog."""

    lateness_ms: int
    gives: PlanProperties

    @property
    def properties(self) -> PlanProperties:
        return self.gives

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return keyed(after, self.keys, after)

    def __str__(self) -> str:
        return "retract each result that a late one replaces"


@immutable(eq=False)
class Remember(Keyed):
    """Gives a retraction the values that its row had in the last columns, which are never computed alike twice."""

    volatile: tuple[str, ...]
    until_watermark: bool  # as for `Deduplicate`

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return keyed(after, self.keys, after)

    @property
    def kept_for_ever(self) -> str | None:
        return (
            None if self.ttl or self.until_watermark else f"every row that stands, with its {', '.join(self.volatile)}"
        )

    def __str__(self) -> str:
        return f"remember {', '.join(self.volatile)} for retractions{self._lasting}"


@immutable(eq=False)
class Settle(Node):
    """A changelog's rows once they are final: when their first window closes, at their time, or at the end of input."""

    keys: tuple[str, ...]  # any columns, by which to split the state
    windows: Aligned | Session | None = None
    at_end: bool = False

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return after.using((key, TypeHint.VALUE) for key in self.keys)

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.keys

    def __str__(self) -> str:
        when = (
            "the input ends"
            if self.at_end
            else "its window closes"
            if isinstance(self.windows, Aligned)
            else "the watermark passes it"
        )
        return f"apply the changes, and give each row that stands when {when}"


@immutable(eq=False)
class ChangingWindow(Window):
    """Overlapping windows that take changes themselves: a row is not final until the last of them has closed."""

    @staticmethod
    def suits(node: Window) -> bool:
        windowing = node.windowing
        plain = choose(windowing).operator == "panes" and not (windowing.lateness_ms or windowing.empty)
        return plain and isinstance(windowing.kind, Aligned) and windowing.kind.overlap > 1

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN


@immutable(eq=False)
class AsChangelog(Node):
    @property
    def properties(self) -> PlanProperties:
        return replace(self.inputs[0].properties, changelog=True)

    def __str__(self) -> str:
        return "take each row as an insert"


@immutable(eq=False)
class Withdraw(Node):
    """A changelog of windows' results as firings."""

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    @property
    def properties(self) -> PlanProperties:
        return replace(self.inputs[0].properties, changelog=False, upsert_key=None)

    def __str__(self) -> str:
        return "withdraw the results that no longer stand"


@immutable(eq=False)
class Repeat(Node):
    """Each row as often as its column `count` says. The other columns identify a row."""

    count: str

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return after.using([(self.count, TypeHint.NUMBER)])

    @property
    def properties(self) -> PlanProperties:
        return PlanProperties(changelog=self.inputs[0].properties.changelog)

    def __str__(self) -> str:
        return f"repeat each row {self.count} times"


def retracts_late(node: Node) -> bool:
    """Whether a row of this changelog may be retracted after the watermark has passed it."""
    if not node.has_time or isinstance(node, Scan | Rank | Deduplicate | AssignWatermarks):
        return True
    if isinstance(node, Window):
        return node.properties.sessions and not node.withdraws
    return any(retracts_late(before) for before in node.inputs if before.properties.changelog)


def ttl_before(node: Node) -> Ttl | None:
    """The time to live for a step that the planner adds: the nearest earlier one that is by the wall clock."""
    ttls = (step.ttl for step in reversed(list(walk(node))) if isinstance(step, Keyed) and step.ttl)
    return next((ttl for ttl in ttls if ttl.time == "processing"), None)
