"""Streams: each step returns a new one, with one more node in its plan."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from panewise.api.launch import configured
from panewise.api.results import Results
from panewise.columns.schema import derived
from panewise.errors import UsageError
from panewise.plan.apply import Apply
from panewise.plan.node import Node, scans, walk
from panewise.plan.relational import Compute, Star, Top
from panewise.plan.window import Window
from panewise.sql.expressions import expression
from panewise.windows.aggregates import Aggregate, Measure, Operand, Row
from panewise.windows.durations import Duration, millis
from panewise.windows.evictors import Evictor
from panewise.windows.kinds import Kind, Session
from panewise.windows.state import Ttl
from panewise.windows.triggers import Trigger
from panewise.windows.windowing import Windowing


def with_column(node: Node, name: str, operand: Operand) -> Node:
    """A plan whose rows also have `operand` as the column `name`."""
    if callable(operand):
        return Apply((node,), "column", operand, name)
    if not isinstance(operand, str):
        raise UsageError(f"{operand!r} is not a column's name, a SQL expression or a function of the row.")
    value = expression(operand, _zone(node))
    if name == operand and operand.isidentifier():
        return node
    if (
        isinstance(node, Compute)
        and node.where is None
        and isinstance(node.columns[0], Star)
        and name == derived(operand)
    ):
        made = [column[0] for column in node.columns if not isinstance(column, Star)]
        if all(column == derived(column[1:-1]) for column in made):  # none is used by another, so one call does all
            return node if name in made else replace(node, columns=(*node.columns, (name, value)))
    return Compute((node,), (Star(), (name, value)))


def as_column(node: Node, operand: Operand) -> tuple[Node, str]:
    """A plan in which `operand` is a column, and that column's name."""
    if isinstance(operand, str) and operand.isidentifier():
        return node, operand
    name = derived(operand if isinstance(operand, str) else f"{_label(operand, 'function')} {len(list(walk(node)))}")
    return with_column(node, name, operand), name


def _label(function: object, anonymous: str) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else anonymous


def _zone(node: Node) -> str:
    return scans(node)[0].reading.zone


@dataclass(frozen=True)
class Stream(Results):
    """Rows that flow. Text given to a step is a column's name if there is one, and otherwise a SQL expression."""

    keys: tuple[str, ...] = ()

    def configure(self, **options: Any) -> "Stream":
        """Say how to run: rejects, checkpoint, checkpoint_every, memory, threads, ui, engine, master and notice."""
        return replace(self, settings=configured(self.settings, options))

    def filter(self, condition: Operand) -> "Stream":
        """Keep the rows for which the condition is true."""
        if callable(condition):
            return replace(self, plan=Apply((self.plan,), "filter", condition))
        return replace(self, plan=Compute((self.plan,), (Star(),), expression(condition, _zone(self.plan))))

    def select(self, *columns: str, **named: Operand) -> "Stream":
        """Keep these columns, and compute the named ones. "*" stands for all that there are."""
        node, zone = self.plan, _zone(self.plan)
        outputs: list[Any] = [Star() if text == "*" else (text, expression(text, zone)) for text in columns]
        for name, operand in named.items():
            if callable(operand):
                node, operand = with_column(node, name, operand), name
            outputs.append((name, expression(operand, zone)))
        return replace(self, plan=Compute((node,), tuple(outputs)))

    def map(self, function: Callable[[Row], Row]) -> "Stream":
        """Replace each row by the dict that the function returns. The row keeps its time."""
        return replace(self, plan=Apply((self.plan,), "map", function))

    def flat_map(self, function: Callable[[Row], Iterable[Row]]) -> "Stream":
        """Replace each row by the dicts that the function returns or yields. They keep its time."""
        return replace(self, plan=Apply((self.plan,), "flat_map", function))

    def key_by(self, *keys: Operand, **named: Operand) -> "Stream":
        """Give each key its own windows. A function's key is named after it, or "key"."""
        pairs = [(key if isinstance(key, str) else _label(key, "key"), key) for key in keys] + list(named.items())
        node = self.plan
        for name, operand in pairs:
            node = with_column(node, name, operand)
        return replace(self, plan=node, keys=tuple(name for name, _ in pairs))

    def window(
        self,
        kind: Kind,
        *,
        trigger: Trigger | None = None,
        evictor: Evictor | None = None,
        allowed_lateness: Duration = "0s",
        empty: bool = False,
        ttl: Ttl | Duration | None = None,
    ) -> "WindowedStream":
        """Group rows into windows. With `empty`, a window that a key has just left gives a result too."""
        if not isinstance(kind, Kind):
            raise UsageError(
                f"{kind!r} is not a kind of window. Give one such as Tumbling('1m') or Sliding('5m', every='30s')."
            )
        node = self.plan
        if isinstance(kind, Session) and kind.gap_from:
            kind = copy.copy(kind)
            node, kind.gap_from = as_column(node, kind.gap_from or "")
        lateness_ms = millis(allowed_lateness, "allowed_lateness")
        ttl = ttl if ttl is None or isinstance(ttl, Ttl) else Ttl(ttl)
        windowing = Windowing(
            kind, self.keys, trigger=trigger, evictor=evictor, lateness_ms=lateness_ms, empty=empty, ttl=ttl
        )
        return WindowedStream(replace(self, plan=node, keys=()), windowing)

    def aggregate(self, **_: Any) -> NoReturn:
        """Only windows can be aggregated; this says so."""
        raise UsageError("aggregate() needs windows. Call window(Tumbling('1m')), or with another kind, before it.")

    def process(self, function: Callable[..., Any]) -> "Stream":
        """After `aggregate` or `reduce`: call `function(window, [result])`, and give the dicts that it returns."""
        if not isinstance(self.plan, Window) or self.plan.windowing.process:
            raise UsageError(
                "process() comes straight after window(), aggregate() or reduce(). For single rows, use map()."
            )
        return replace(self, plan=Window(self.plan.inputs, replace(self.plan.windowing, process=function)))

    def top(
        self, n: int, by: str, *, ascending: bool = False, per: str | Iterable[str] = (), rank: str | None = None
    ) -> "Stream":
        """Keep each window's `n` greatest results, best first; with `per`, for each value of those keys.

        Ties go to the lesser key. `rank` names a column in which to number them from 1.
        """
        if not isinstance(n, int) or n < 1:
            raise UsageError(f"n={n!r} must be a whole number, 1 or more.")
        if not any(isinstance(node, Window) and node.windowing.bounded for node in walk(self.plan)):
            raise UsageError("top() ranks the results of time windows. Call window() and aggregate() before it.")
        node, column = as_column(self.plan, by)
        within = (per,) if isinstance(per, str) else tuple(per)
        return replace(self, plan=Top((node,), n, ((column, not ascending, False),), within, rank))


@dataclass(frozen=True)
class WindowedStream:
    """Rows in windows, waiting to be told what to compute."""

    _stream: Stream
    _windowing: Windowing

    def aggregate(self, **measures: Measure | Aggregate) -> Stream:
        """One result for each window, with these named aggregates."""
        if not measures:
            raise UsageError("aggregate() needs at least one named aggregate, such as aggregate(n=agg.count()).")
        node, bound = self._stream.plan, []
        for name, given in measures.items():
            measure = Measure(given) if isinstance(given, Aggregate) else given
            if not isinstance(measure, Measure):
                raise UsageError(
                    f"{name}={given!r} is not an aggregate. Give one such as agg.count(), or an Aggregate object."
                )
            columns: dict[str, Any] = {}
            for role in ("column", "by", "where"):
                if (operand := getattr(measure, role)) is not None:
                    node, columns[role] = as_column(node, operand)
            bound.append((name, replace(measure, **columns)))
        return self._computing(node, measures=tuple(bound))

    def reduce(self, function: Callable[[Row, Row], Row]) -> Stream:
        """Fold each window's rows into one, in order of arrival, with `function(so_far, row)`."""
        return self._computing(self._stream.plan, reduce=function)

    def process(self, function: Callable[..., Any]) -> Stream:
        """Call `function(window, rows)` when a window fires, and give the dicts that it returns or yields."""
        return self._computing(self._stream.plan, process=function)

    def _computing(self, node: Node, **computation: Any) -> Stream:
        return replace(self._stream, plan=Window((node,), replace(self._windowing, **computation)))
