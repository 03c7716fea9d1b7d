"""Steps that put rows in windows without aggregating them, and that aggregate rows already in windows."""

from dataclasses import replace

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node
from panewise.plan.window import Window
from panewise.windows.kinds import Aligned, Session
from panewise.windows.periods import Period
from panewise.windows.windowing import END, START, TIME


@immutable(eq=False)
class Assign(Node):
    """Each row once for each of its windows, followed by START, END and TIME."""

    kind: Aligned | Session
    keys: tuple[str, ...] = ()  # of sessions
    keep_late: bool = True  # as in Flink, until a later step waits for the window to be complete

    @property
    def read_columns(self) -> list[str]:
        return [
            *self.keys,
            *([str(self.kind.gap_from)] if isinstance(self.kind, Session) and self.kind.gap_from else []),
        ]

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return after.without((START, END, TIME)).using((name, TypeHint.KEY) for name in self.read_columns)

    @property
    def properties(self) -> PlanProperties:
        changelog = self.changes == Changes.PASSED and self.inputs[0].properties.changelog
        return PlanProperties(start=START, end=END, changelog=changelog)

    @property
    def changes(self) -> Changes:
        return Changes.PASSED if isinstance(self.kind, Aligned) else Changes.REFUSED

    @property
    def reads_time(self) -> bool:
        return True

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def partition_keys(self) -> tuple[str, ...] | None:
        return self.keys if isinstance(self.kind, Session) else None

    def __str__(self) -> str:
        keys = f" for each {', '.join(self.keys)}" if self.keys else ""
        return f"put each row in its {self.kind}{keys}" + ("" if self.keep_late else ", unless they have closed")


@immutable(eq=False)
class Whole(Node):
    """All rows of a finite input, as one window."""

    @property
    def has_time(self) -> bool:
        return False

    @property
    def reads_time(self) -> bool:
        return False

    @property
    def windows_rows(self) -> bool:
        return True

    def __str__(self) -> str:
        return "take the whole input as one window"


@immutable(eq=False)
class ByPeriod(Node):
    """Rows that are in windows, timed by the last window of their period."""

    kind: Aligned
    period: Period

    def __str__(self) -> str:
        return f"have each row wait for the end of {self.period}"


@immutable(eq=False)
class Regroup(Window):
    """Aggregates rows that are in windows already.

    A window's rows share one time, so tumbling windows of a millisecond, keyed by the bounds, close just when it does.
    """

    start: str | None = None  # among the keys
    end: str | None = None

    def __post_init__(self) -> None:
        """The rows have a time even if no column gave it."""

    @property
    def properties(self) -> PlanProperties:
        keys = tuple(key for key in self.windowing.keys if key not in (self.start, self.end))
        return replace(super().properties, start=self.start, end=self.end, keys=keys)

    def __str__(self) -> str:
        measures = ", ".join(str(measure) for _, measure in self.windowing.measures) or "nothing"
        return f"aggregate {measures} for each {', '.join(self.windowing.keys) or 'window'}, once its rows are complete"
