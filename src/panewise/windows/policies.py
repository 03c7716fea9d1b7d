"""Built-in triggers and evictors as numbers, for the operator that runs them without calling Python."""

from typing import NamedTuple

from panewise.windows import evictors, triggers
from panewise.windows.aggregates import Row
from panewise.windows.triggers import FIRE, Answer, TriggerWindow


class EachRow(triggers.EventTime):
    """SQL's update mode: gives a window's result so far after every row, and again when the window is complete."""

    purges = False

    def on_row(self, row: Row, time_ms: int, window: TriggerWindow) -> Answer:
        super().on_row(row, time_ms, window)
        return FIRE

    def __str__(self) -> str:
        return "each row"


class Policy(NamedTuple):
    """Unless it counts rows or waits for the wall clock, a window fires when complete, and for each late row."""

    every_rows: int = 0
    interval_ms: int = 0  # between early firings
    by_clock: bool = False  # whether that is wall-clock time
    at_end: bool = False  # whether it fires only when the wall clock reaches its end
    each_row: bool = False  # whether it fires for the rows that are on time too
    purges: bool = False
    keeps_rows: int | None = None  # the evictor's limit, if it is a count
    keeps_ms: int | None = None  # or a time
    evicts_after: bool = False

    @property
    def evicts(self) -> bool:
        return self.keeps_rows is not None or self.keeps_ms is not None


def policy_of(trigger: triggers.Trigger, evictor: evictors.Evictor | None, *, bounded: bool) -> Policy | None:
    """None unless both are among those that it can describe. A subclass may behave in any way."""
    policy = Policy()
    if type(evictor) is evictors.Count and (evictor.n or evictor.is_after):
        policy = Policy(keeps_rows=evictor.n, evicts_after=evictor.is_after)
    elif type(evictor) is evictors.Time:
        policy = Policy(keeps_ms=evictor.size_ms, evicts_after=evictor.is_after)
    elif evictor is not None:
        return None
    while type(trigger) is triggers.Purging:
        policy, trigger = policy._replace(purges=True), trigger.trigger
    if type(trigger) is triggers.Count:
        return policy._replace(every_rows=trigger.n)
    if type(trigger) is triggers.Continuous:
        return policy._replace(interval_ms=trigger.interval_ms, by_clock=trigger.time == "processing")
    if type(trigger) is triggers.ProcessingTime:  # with no end, it fires as `EventTime` does: when the input ends
        return policy._replace(at_end=bounded)
    if type(trigger) is EachRow:
        return policy._replace(each_row=True)
    return policy if type(trigger) is triggers.EventTime else None
