"""One windowed computation, complete: what every window operator is built from."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from panewise.immutable import immutable
from panewise.windows import evictors, triggers
from panewise.windows.aggregates import Measure, Row
from panewise.windows.durations import spell
from panewise.windows.evictors import Evictor
from panewise.windows.kinds import Aligned, Count, Kind, Session, Trailing
from panewise.windows.policies import Policy, policy_of
from panewise.windows.state import Ttl
from panewise.windows.triggers import Trigger

START, END, TIME, FIRING, REPLACES = "window_start", "window_end", "window_time", "firing", "replaces"
EARLY, ON_TIME, LATE, WITHDRAWN = "early", "on_time", "late", "withdrawn"


@immutable
class Windowing:
    """Results have START and END (for time windows), the keys, the measures, then FIRING and REPLACES if revisable.

    A trailing window instead gives each input row followed by the measures.
    """

    kind: Kind
    keys: tuple[str, ...] = ()
    measures: tuple[tuple[str, Measure], ...] = ()
    reduce: Callable[[Row, Row], Row] | None = None
    process: Callable[..., Any] | None = None
    trigger: Trigger | None = None
    evictor: Evictor | None = None
    lateness_ms: int = 0
    empty: bool = False  # also emit a key's first empty window; without keys, every empty window
    ttl: Ttl | None = None
    sql: bool = False  # add TIME after END, and let trailing windows wait until the watermark has passed a row

    @property
    def bounded(self) -> bool:
        """Whether results have a start and an end."""
        return isinstance(self.kind, Aligned | Session)

    @property
    def has_own_aggregates(self) -> bool:
        return any(not isinstance(measure.function, str) for _, measure in self.measures)

    @property
    def reads_order(self) -> bool:
        """Whether a key's rows can give other results in another order, be it only that of equal times."""
        kind = self.kind
        by_rows = isinstance(kind, Count) or (isinstance(kind, Trailing) and (kind.by_rows or kind.at_once))
        sees_each_row = self.trigger or self.evictor or self.process or self.reduce
        return by_rows or bool(sees_each_row) or any(measure.depends_on_order for _, measure in self.measures)

    @property
    def revisable(self) -> bool:
        """Whether a window can fire more than once."""
        return self.trigger is not None or (self.bounded and self.lateness_ms > 0)

    @property
    def purges(self) -> bool | None:
        """Whether every firing empties its window, or none does; None if some may. A subclass must say so again."""
        return vars(type(self.trigger)).get("purges") if self.trigger else False

    @property
    def in_force(self) -> tuple[Trigger | None, Evictor | None]:
        """The trigger and evictor, with the defaults. Count windows are global ones with their own, as in Flink."""
        kind, trigger, evictor = self.kind, self.trigger, self.evictor
        if not isinstance(kind, Count):
            return trigger or (triggers.EventTime() if self.bounded else None), evictor
        if kind.every == kind.n:
            return trigger or triggers.Purging(triggers.Count(kind.n)), evictor
        return trigger or triggers.Count(kind.every), evictor or evictors.Count(kind.n)

    @property
    def built_in_policy(self) -> Policy | None:
        """Its trigger and evictor, if it was given either and nothing about it needs Python for each row."""
        if not (self.trigger or self.evictor) or self.has_own_aggregates or self.reduce or self.process:
            return None
        trigger, evictor = self.in_force
        return policy_of(trigger, evictor, bounded=self.bounded) if trigger else None

    def bound_type(self, zone: str | None) -> pa.DataType:
        """The type of START and END, given the zone of the rows' times (None if they have none)."""
        if zone is None or self.sql:
            return pa.timestamp("ms")
        return pa.timestamp("ms", (isinstance(self.kind, Aligned) and self.kind.tz) or zone)

    def __str__(self) -> str:
        parts = [f"{self.kind}" + (f" per {', '.join(self.keys)}" if self.keys else "")]
        options = ("trigger", "evictor") if self.sql else ("trigger", "evictor", "ttl")  # in SQL that is a setting
        parts += [f"{name} {value}" for name in options if (value := getattr(self, name))]
        if self.lateness_ms:
            parts.append(f"allowed lateness {spell(self.lateness_ms)}")
        if self.empty:
            parts.append("empty ones too")
        steps = [name if name == str(measure) else f"{name} = {measure}" for name, measure in self.measures]
        for name in ("reduce", "process"):
            if function := getattr(self, name):
                steps.append(f"{name} with {getattr(function, '__name__', type(function).__name__)}")
        return f"in {', '.join(parts)}: {', '.join(steps) or 'one row each'}"
