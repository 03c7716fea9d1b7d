"""Giving rows their time. The time column is the one that a query windows on, so this happens when one does."""

from dataclasses import replace

from panewise.errors import UsageError, did_you_mean
from panewise.expr.expression import Formula
from panewise.immutable import immutable
from panewise.operators.projection import Star
from panewise.plan.endpoints import Reading
from panewise.plan.joins import FiniteJoin, IntervalJoin, Join, RegularJoin, TemporalJoin, Unnest
from panewise.plan.node import Node, Scan, has_windows, is_live, walk
from panewise.plan.relational import Compute
from panewise.plan.union import Union
from panewise.plan.updating import Deduplicate, Rank
from panewise.plan.watermarks import PROCESSING_TIME, AssignWatermarks, Retime
from panewise.sql.parsing.syntax import Place, column, hidden_name
from panewise.sql.queries.lineage import (
    Reference,
    Role,
    across,
    behind_ms,
    definition,
    earlier,
    may_be_one,
    origin,
    role,
    timed_side,
    with_input,
)
from panewise.sql.queries.positional import column_names


@immutable
class Watermark:
    column: str | None  # None if any column will do
    delay_ms: int | None


class Timing:
    """Puts a Stamp right after the table, since rows that WHERE drops still move the watermark."""

    def __init__(self, default: Watermark, reading: Reading, idle_ms: int | None) -> None:
        self._default, self._reading, self._idle_ms = default, reading, idle_ms
        self.tables: dict[Node, Watermark | None] = {}  # the last step of each DDL table, and what it declares
        self._assigners: dict[tuple[Node, str], Node] = {}  # so that a table that is read twice is timed once

    @property
    def has_default(self) -> bool:
        """Whether a table that declares no watermark is given one."""
        return self._default.delay_ms is not None

    def is_time(self, node: Node, time: Reference) -> bool:
        """Whether the column is known to be a time without being windowed on."""
        if role(node, time) in (Role.TIME, Role.CLOCK):
            return True
        while node not in self.tables and (step := earlier(node, time)):
            if isinstance(node, RegularJoin) or (isinstance(node, TemporalJoin) and step[0]):
                return False
            if isinstance(node, IntervalJoin):
                return role(node.inputs[step[0]], step[1]) == Role.TIME
            node, time = node.inputs[step[0]], step[1]
        declared = self.tables.get(node)
        return bool(declared and may_be_one(node, declared.column or "", time[1]))

    def takes_default(self, node: Node, time: Reference) -> bool:
        """Whether a column of a live table with no watermark of its own would be given the default one."""
        declares = any(self.tables.get(step) for step in walk(node))
        return is_live(node) and self.has_default and not declares and self._at_table(node, time) is not None

    def stamped(self, node: Node, time: Reference, place: Place) -> Node:
        """The same rows, timed by a column."""
        if role(node, time) == Role.TIME:
            return node
        watermarked = self.has_default or any(self.tables.get(step) for step in walk(node))
        if (watermarked or is_live(node) or role(node, time) == Role.CLOCK) and (early := self._at_table(node, time)):
            return early
        if is_live(node) and (delay_ms := behind_ms(node, time)) is not None:
            return Retime((node,), time[1], delay_ms)
        if is_live(node):
            raise place.error(self._why_not(node, time))
        return self._stamp(node, time[1], None)

    def _stamp(self, node: Node, name: str, delay_ms: int | None) -> Node:
        time = PROCESSING_TIME if role(node, (None, name)) == Role.CLOCK else name
        for (step, known), assigner in self._assigners.items():
            # Where the columns are not all known, two spellings may be two fields.
            if step is node and may_be_one(node, known, name) and (known == name or _is_listed(node)):
                return assigner
        self._assigners[node, name] = AssignWatermarks(
            (node,), time, delay_ms, is_live(node), self._reading, self._idle_ms
        )
        return self._assigners[node, name]

    def _at_table(self, node: Node, time: Reference) -> Node | None:
        name = time[1]
        if node in self.tables or isinstance(node, Scan):
            watermark = self.tables.get(node) or self._default
            fits = may_be_one(node, watermark.column or name, name) or role(node, time) == Role.CLOCK
            return self._stamp(node, name, watermark.delay_ms) if fits else None
        if isinstance(node, Union):
            sides = [
                own and self._at_table(side, own) for side, own in zip(node.inputs, across(node, name), strict=True)
            ]
            return replace(node, inputs=tuple(filter(None, sides))) if all(sides) else None
        if role(node, time) == Role.TIME:
            return node
        step = earlier(node, time)
        if step and isinstance(node, IntervalJoin):
            return replace(node, timed_by=step[0]) if role(node.inputs[step[0]], step[1]) == Role.TIME else None
        if (
            step
            and isinstance(node, Compute | Unnest | FiniteJoin | Rank | Deduplicate)
            and step[0] == timed_side(node)
        ):
            before = self._at_table(node.inputs[step[0]], step[1])
            return before and with_input(node, step[0], before)
        if isinstance(node, Join):  # the times of a table that is looked up come in no order
            return None
        if any(step.windows_rows or (isinstance(step, AssignWatermarks) and step.time) for step in walk(node)):
            return None
        if role(node, time) != Role.CLOCK and any(map(self.tables.get, walk(node))):
            return None
        if not (isinstance(node, Compute) and node.where and (value := definition(node, name))):
            return self._stamp(node, name, self._default.delay_ms)
        own = hidden_name("time", column_names(node.inputs[0]) or [])
        timed = self._stamp(Compute(node.inputs, (Star(), (own, value))), own, self._default.delay_ms)
        columns = [
            replace(part, without=(*part.without, own)) if isinstance(part, Star) else part for part in node.columns
        ]
        columns[node.columns.index(next(pair for pair in node.named if pair[1] is value))] = name, Formula(column(own))
        return Compute((timed,), tuple(columns), node.where)

    def _why_not(self, node: Node, time: Reference) -> str:
        times = [step.time for step in walk(node) if isinstance(step, AssignWatermarks) and isinstance(step.time, str)]
        times += [declared.column for step in walk(node) if (declared := self.tables.get(step)) and declared.column]
        if any(isinstance(step, RegularJoin) for step in walk(node)):
            way_out = "A join keeps a time only if it bounds one side's time by the other's, as BETWEEN does."
        elif has_windows(origin(node, time)[0]):
            way_out = "To put a window's results in windows, select its window_time (or TUMBLE_ROWTIME) and use that."
        else:
            way_out = (
                f"Use {times[0]!r}, unchanged.{did_you_mean(time[1], times)}"
                if times
                else "Declare a WATERMARK for it."
            )
        return f"No watermark follows {time[1]!r}, so on a live input nothing would ever be emitted. {way_out}"


def _is_listed(node: Node) -> bool:
    return bool(node.sure_names) and not node.open_ended


def never_emits(what: str, way_out: str, place: Place) -> UsageError:
    return place.error(f"{what} waits for the end of input, so on a live input it would never emit. {way_out}")
