"""The window step, and the choice of the fastest operator that is correct for it."""

from dataclasses import field, replace
from typing import Literal, NamedTuple

from panewise.columns.required import EVERYTHING, RequiredColumns, TypeHint
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Node, walk
from panewise.plan.watermarks import AssignWatermarks
from panewise.windows.durations import spell
from panewise.windows.kinds import Aligned, Count, Global, Session, Trailing
from panewise.windows.limits import MAX_RESULTS_AT_ONCE, MAX_WINDOWS_KEPT_APART, check_overlap
from panewise.windows.windowing import END, FIRING, REPLACES, START, Windowing


class Choice(NamedTuple):
    operator: Literal["panes", "sessions", "frames", "triggered", "general"]
    why: str
    faster: str | None = None  # what would let a compiled operator run


def choose(windowing: Windowing) -> Choice:
    kind = windowing.kind
    functions = [measure.function for _, measure in windowing.measures if not isinstance(measure.function, str)]
    ordered = ", ".join(type(function).__name__ for function in functions if not function.commutative)
    shares = (isinstance(kind, Aligned) and kind.overlap > 1) or (isinstance(kind, Count) and kind.n != kind.every)
    if windowing.built_in_policy:
        folding = "a key's rows in one pane are folded in once" if isinstance(kind, Aligned) else "takes its own rows"
        return Choice("triggered", f"each window has its own timing, and {folding}")
    if windowing.trigger or windowing.evictor:
        what = "trigger" if windowing.trigger else "evictor"
        return Choice("general", f"the {what} gives each window its own contents and timing", f"drop the {what}")
    if windowing.process or windowing.reduce:
        what = "process" if windowing.process else "reduce"
        return Choice("general", f"{what} runs Python on each window", f"use aggregate() in place of {what}()")
    if isinstance(kind, Global) or (windowing.ttl and not isinstance(kind, Trailing)):
        return Choice("general", "its state lasts until a trigger or a time to live ends it")
    if ordered and (shares or isinstance(kind, Trailing)):
        faster = f"set commutative = True on {ordered}, if order does not matter to it"
        return Choice("general", f"{ordered} may depend on the order of rows, so windows cannot share work", faster)
    if isinstance(kind, Aligned):
        return Choice("panes", "each row is folded in once, and a result costs a constant number of merges")
    if isinstance(kind, Session):
        return Choice("sessions", "each row is folded into one session")
    return Choice("frames", "each row enters and leaves its key's queue once")


@immutable(eq=False)
class Window(Node):
    windowing: Windowing
    retracts: bool = field(default=True, kw_only=True)  # whether results that are revised come as a changelog
    # Whether a session's result is retracted as soon as the session grows, so before the watermark has passed it.
    withdraws: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        windowing, choice = self.windowing, choose(self.windowing)
        if windowing.kind.needs_time and not any(assigner.time for assigner in self.assigners):
            raise UsageError(
                f"The rows have no time, which is needed for {windowing.kind}. "
                "Name its column with read(..., time='ts'), or pass time=PROCESSING_TIME."
            )
        if windowing.kind.needs_time and not self.inputs[0].has_time and not windowing.sql:
            raise UsageError(
                f"Results with no window have no time, which is needed for {windowing.kind}. "
                "Put the rows in windows first, and aggregate those."
            )
        if windowing.ttl and windowing.ttl.time == "event" and not any(assigner.time for assigner in self.assigners):
            raise UsageError(
                "The rows have no time for the ttl to follow. Name one, or use Ttl(..., time='processing')."
            )
        kept_apart = choice.operator in ("triggered", "general")
        if windowing.empty and choice.operator != "panes":
            reason = choice.why if kept_apart else "these windows exist only where there are rows"
            raise UsageError(f"empty=True cannot be used here: {reason}.")
        if isinstance(windowing.kind, Trailing) and (choice.operator != "frames" or windowing.lateness_ms):
            reason = choice.faster or "use a longer watermark in place of allowed_lateness"
            raise UsageError(f"A trailing window gives each row's aggregates once, from shared work: {reason}.")
        if isinstance(kind := windowing.kind, Trailing) and windowing.ttl and kind.size_ms is not None:
            raise UsageError(
                f"A trailing window frees each row after {spell(kind.size_ms)}, so it takes no ttl. Remove it."
            )
        if kept_apart:
            way_out = f"drop the {'trigger' if windowing.trigger else 'evictor' if windowing.evictor else 'ttl'}"
            check_overlap(windowing.kind, MAX_WINDOWS_KEPT_APART, choice.why, choice.faster or way_out)
        elif windowing.lateness_ms:
            why = "a late row fires each of them again"
            check_overlap(windowing.kind, MAX_RESULTS_AT_ONCE, why, "a longer watermark in place of allowed_lateness")
        names = [
            *([START, END] if windowing.bounded else []),
            *windowing.keys,
            *(name for name, _ in windowing.measures),
        ]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"The results would have two columns named {repeated[0]!r}. Rename one.")

    @property
    def assigners(self) -> list[AssignWatermarks]:
        return [node for node in walk(self) if isinstance(node, AssignWatermarks)]

    @property
    def is_built_in(self) -> bool:
        """What has expired when the input ends depends on the newest row of any key, which no one thread would know."""
        windowing, operator = self.windowing, choose(self.windowing).operator
        if operator == "triggered" and windowing.ttl and windowing.ttl.time == "event" and not windowing.bounded:
            return False
        return not windowing.has_own_aggregates and operator != "general"

    @property
    def reads_order(self) -> bool:
        return self.windowing.reads_order

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        windowing = self.windowing
        measures = [measure for _, measure in windowing.measures]
        sees_rows = any(measure.column is None and not isinstance(measure.function, str) for measure in measures)
        sees_rows |= bool(
            windowing.trigger or windowing.evictor or windowing.reduce or (not measures and windowing.process)
        )
        required = EVERYTHING if sees_rows and not windowing.built_in_policy else RequiredColumns()
        if isinstance(windowing.kind, Trailing):
            required |= after.without(name for name, _ in windowing.measures)
        if isinstance(windowing.kind, Session) and windowing.kind.gap_from:
            required = required.using([(str(windowing.kind.gap_from), TypeHint.VALUE)])
        required = required.using(
            (key, use)
            for key in windowing.keys
            for use in (TypeHint.KEY, after.hint_for(key, windowing.keys) or TypeHint.KEY)
        )
        return required.using(use for measure in measures for use in measure.uses())

    @property
    def properties(self) -> PlanProperties:
        windowing = self.windowing
        if isinstance(windowing.kind, Trailing):
            time = self.assigners[-1].time
            return PlanProperties(keys=windowing.keys, time=time if isinstance(time, str) else None)
        sessions = isinstance(windowing.kind, Session)
        complete = windowing.bounded and not windowing.process and windowing.purges is False
        properties = PlanProperties(keys=windowing.keys, sessions=sessions, complete=complete)
        if windowing.bounded:
            properties = replace(properties, start=START, end=END)
        if windowing.revisable and not windowing.purges:
            properties = replace(properties, firing=FIRING, replaces=REPLACES if sessions else None)
        if properties.firing and self.retracts:
            return replace(properties, changelog=True, upsert_key=(START, END, *windowing.keys) if complete else None)
        return properties

    @property
    def sure_names(self) -> tuple[str, ...]:
        own = self.windowing
        passed = super().sure_names if isinstance(own.kind, Trailing) else own.keys
        return () if own.process or own.reduce else (*passed, *dict(own.measures))

    @property
    def has_time(self) -> bool:
        """A result of a window that never ends can be revised at any time."""
        return self.inputs[0].has_time and (self.windowing.bounded or not self.properties.changelog)

    @property
    def kept_for_ever(self) -> str | None:
        windowing, kind = self.windowing, self.windowing.kind
        if windowing.bounded or windowing.ttl or (isinstance(kind, Trailing) and kind.size_ms is not None):
            return None
        if windowing.keys:
            return f"a window for each {', '.join(windowing.keys)}"
        grows = isinstance(kind, Trailing) and kind.rows is None
        values = [str(measure) for _, measure in windowing.measures if measure.keeps_values(retractions=False)]
        return f"the values of {', '.join(values)}" if grows and values else None

    @property
    def open_ended(self) -> bool:
        passes_rows = isinstance(self.windowing.kind, Trailing) and self.inputs[0].open_ended
        return passes_rows or bool(self.windowing.process or self.windowing.reduce)

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.windowing.keys

    def __str__(self) -> str:
        return str(self.windowing)
