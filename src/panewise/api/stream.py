"""Streams: each step returns a new one, with one more node in its plan."""

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from inspect import isfunction
from typing import Any, Literal, Never, TypeVar, Unpack

from panewise.api import functions, joining
from panewise.api.no_window import aggregated, is_windowed, ttl_for
from panewise.api.options import JobOptions, configured
from panewise.api.results import Results
from panewise.columns.schema import derived
from panewise.errors import UsageError
from panewise.expr.expression import Expression
from panewise.operators.process.awaiting import Limits
from panewise.operators.process.batches import FrameFormat
from panewise.operators.projection import Star
from panewise.operators.rank.sorting import Keep, SortKey
from panewise.plan.apply import Apply
from panewise.plan.assign import Whole
from panewise.plan.endpoints import Reading
from panewise.plan.node import Node, is_live, walk
from panewise.plan.process import Process
from panewise.plan.relational import Compute, Top
from panewise.plan.union import Union, in_time_order, is_timed
from panewise.plan.updating import Deduplicate, Rank
from panewise.plan.watermarks import AssignWatermarks, job_zone
from panewise.plan.window import Window
from panewise.sql.text import expression
from panewise.windows.aggregates import Aggregate, Measure, Operand
from panewise.windows.durations import Duration, millis
from panewise.windows.evictors import Evictor
from panewise.windows.kinds import Aligned, Kind, Session, Trailing
from panewise.windows.process import KeyedProcess
from panewise.windows.state import Ttl
from panewise.windows.triggers import Trigger
from panewise.windows.windowing import Windowing

_Function = TypeVar("_Function")


def with_column(node: Node, name: str, operand: Operand) -> Node:
    """A plan whose rows also have `operand` as the column `name`."""
    if callable(operand):
        return Apply((node,), "column", operand, name)
    value = _expression(node, operand)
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


def _expression(node: Node, text: object) -> Expression:
    if not isinstance(text, str):
        hint = " Give several as separate arguments." if isinstance(text, list | tuple) else ""
        raise UsageError(f"{text!r} is not a column's name, a SQL expression or a function of the row.{hint}")
    return expression(text, job_zone(node))


def _function(given: _Function, step: str) -> _Function:
    if isinstance(given, KeyedProcess):
        raise UsageError("A KeyedProcess needs no window. Give it to process() straight after key_by().")
    if not callable(given):
        raise UsageError(f"{step}() takes a function, and {given!r:.60} is not one.")
    return given


def _not_a(base: type, name: str, given: object, example: str) -> UsageError:
    role = f"{'an' if base.__name__[0] in 'AE' else 'a'} {base.__name__.lower()}"
    if isinstance(given, type) or isfunction(given):
        return UsageError(f"{name}={given.__name__} is not {role} until it is called, as in {example}.")
    return UsageError(
        f"{name}={given!r:.60} is not {role}. Give one such as {example}, or an object of a class that inherits "
        f"from panewise.{base.__name__}."
    )


@dataclass(frozen=True)
class Stream(Results):
    """Rows that flow. Text given to a step is a column's name if there is one, and otherwise a SQL expression."""

    keys: tuple[str, ...] = ()

    def configure(self, **options: Unpack[JobOptions]) -> "Stream":
        """Say how to run: rejects, on_error, checkpoint, memory, threads, ui, engine and the others of `JobOptions`."""
        return replace(self, settings=configured(self.settings, options))

    def filter(self, condition: Operand) -> "Stream":
        """Keep the rows for which the condition is true."""
        if callable(condition):
            return replace(self, plan=Apply((self.plan,), "filter", condition))
        return replace(self, plan=Compute((self.plan,), (Star(),), _expression(self.plan, condition)))

    def select(self, *columns: str, **named: Operand) -> "Stream":
        """Keep these columns, and compute the named ones. "*" stands for all that there are."""
        if not (columns or named) or any(map(callable, columns)):
            raise UsageError("select() needs columns, and a name for each function: select('a', b=function).")
        node = self.plan
        outputs: list[Any] = [Star() if text == "*" else (text, _expression(node, text)) for text in columns]
        for name, operand in named.items():
            if callable(operand):
                node, operand = with_column(node, name, operand), name
            outputs.append((name, _expression(node, operand)))
        return replace(self, plan=Compute((node,), tuple(outputs)))

    def map(self, function: Callable[[Any], object], *, concurrency: int = 100, timeout: Duration = "30s") -> "Stream":
        """Replace each row by the one that the function returns. The row keeps its time.

        An async function has at most `concurrency` calls in flight, each for at most `timeout`. Rows keep their order.
        """
        limits = Limits.of(concurrency, timeout)
        return replace(self, plan=Apply((self.plan,), "map", _function(function, "map"), limits=limits))

    def flat_map(
        self, function: Callable[[Any], object], *, concurrency: int = 100, timeout: Duration = "30s"
    ) -> "Stream":
        """Replace each row by those that the function returns or yields. They keep its time."""
        limits = Limits.of(concurrency, timeout)
        return replace(self, plan=Apply((self.plan,), "flat_map", _function(function, "flat_map"), limits=limits))

    def map_batches(self, function: Callable[[Any], object], format: FrameFormat = "arrow") -> "Stream":
        """Replace each batch by the frame that the function returns: a row for each that it got, in the same order.

        It gets a `pyarrow.RecordBatch` or a `DataFrame`. Batches vary in size, so it must treat each row on its own.
        """
        return replace(self, plan=functions.map_batches(self.plan, _function(function, "map_batches"), format))

    def join(
        self,
        other: "Stream",
        on: str | Iterable[str],
        how: Literal["inner", "left", "right", "full"] = "inner",
        *,
        between: tuple[Duration, Duration] | None = None,
        ttl: Duration | None = None,
    ) -> "Stream":
        """Pair rows that are equal in `on`. Those columns come once, and another right name that clashes gets `_right`.

        `between` bounds the other row's time less this one's, ends included; a pair then has this one's time. Without
        it, rows of live inputs are kept for ever, or for `ttl` by the wall clock.
        """
        return replace(self, plan=joining.join(self._beside(other, "join"), on, how, between, ttl), keys=())

    def join_asof(self, other: "Stream", on: str | Iterable[str], how: Literal["inner", "left"] = "inner") -> "Stream":
        """Pair each row with the other stream's last row of its key at or before its own time."""
        return replace(self, plan=joining.join_asof(self._beside(other, "join_asof"), on, how))

    def lookup(
        self,
        table: "Stream | Callable[..., object]",
        on: str | Iterable[str],
        how: Literal["inner", "left"] = "inner",
        *,
        refresh: Duration | None = None,
        concurrency: int = 100,
        timeout: Duration = "30s",
    ) -> "Stream":
        """Add the columns of a table's rows as they are now. With `refresh`, they may be as old as that.

        The table may be a function of the keys' values, which returns their rows; an async one is limited as in `map`.
        """
        if callable(table):
            limits = Limits.of(concurrency, timeout)
            return replace(self, plan=functions.lookup(self.plan, table, on, how, refresh, limits))
        return replace(self, plan=joining.lookup(self._beside(table, "lookup"), on, how, refresh))

    def _beside(self, other: "Stream", step: str) -> tuple[Node, Node]:
        if not isinstance(other, Stream):
            raise UsageError(f"{step}() takes a stream, not a {type(other).__name__}. Give that to read() first.")
        return self.plan, other.plan

    def union(self, *others: "Stream") -> "Stream":
        """The rows of all these streams, with columns matched by name. The watermark is that of the slowest."""
        if not others or not all(isinstance(other, Stream) for other in others):
            raise UsageError("union() takes one or more other streams, as in clicks.union(views).")
        if len({is_timed(stream.plan) for stream in (self, *others)}) > 1:
            raise UsageError("Only some of these streams have a time. Give each one with time=, or with retime().")
        zones = [job_zone(stream.plan) for stream in (self, *others)]
        node, zone = self.plan, next((zone for zone in zones if zone != "UTC"), "UTC")
        for other in others:
            node = Union((node, other.plan), zone, by_name=True)
        return replace(self, plan=node, keys=self.keys if all(other.keys == self.keys for other in others) else ())

    def retime(self, time: Operand, watermark: Duration | None = None) -> "Stream":
        """Time the rows by another column, expression or function, with a new watermark so far behind."""
        node, column = as_column(self.plan, time)
        # DataStream's watermark trails the greatest time by one millisecond more than the delay.
        delay_ms = None if watermark is None else millis(watermark, "watermark") + 1
        reading = Reading(zone=job_zone(node))
        return replace(self, plan=AssignWatermarks((node,), column, delay_ms, is_live(node), reading))

    def key_by(self, *keys: Operand, **named: Operand) -> "Stream":
        """Give each key its own windows, aggregates or rows. A function's key is named after it, or "key"."""
        pairs = [(key if isinstance(key, str) else _label(key, "key"), key) for key in keys] + list(named.items())
        node = self.plan
        for name, operand in pairs:
            if callable(operand):
                node = Apply((node,), "column", operand, name, is_key=True)
            else:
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
        name: str | None = None,
    ) -> "WindowedStream":
        """Group rows into windows. With `empty`, a window that a key has just left gives a result too."""
        if not isinstance(kind, Kind):
            raise UsageError(
                f"{kind!r} is not a kind of window. Give one such as Tumbling('1m') or Sliding('5m', every='30s')."
            )
        if trigger is not None and not isinstance(trigger, Trigger):
            raise _not_a(Trigger, "trigger", trigger, "triggers.Count(100)")
        if evictor is not None and not isinstance(evictor, Evictor):
            raise _not_a(Evictor, "evictor", evictor, "evictors.Count(100)")
        node = self.plan
        if isinstance(kind, Aligned):
            kind = kind.in_job(job_zone(node))
        if isinstance(kind, Session) and kind.gap_from:
            kind = copy.copy(kind)
            node, kind.gap_from = as_column(node, kind.gap_from or "")
        lateness_ms = millis(allowed_lateness, "allowed_lateness")
        ttl = ttl_for(node, ttl)
        windowing = Windowing(
            kind, self.keys, trigger=trigger, evictor=evictor, lateness_ms=lateness_ms, empty=empty, ttl=ttl
        )
        return WindowedStream(replace(self, plan=node, keys=()), windowing, name)

    def aggregate(
        self, /, *unnamed: Never, ttl: Ttl | Duration | None = None, **measures: Measure | Aggregate | str
    ) -> "Stream":
        """Each key's aggregates over all of its rows so far. On a live input the results are a changelog.

        With `ttl`, a key that has had no row for so long is forgotten, and starts again with its next. Text given
        as `name` names the step.
        """
        label = str(measures.pop("name")) if isinstance(measures.get("name"), str) else None
        node, bound = _with_measures(self.plan, unnamed, measures)
        return replace(self, plan=aggregated(node, self.keys, bound, ttl_for(node, ttl), label), keys=())

    def distinct(self, keep: Keep = "first", *, ttl: Ttl | Duration | None = None) -> "Stream":
        """Keep the first or the last row of each key to arrive; with no key, one of each set of equal rows."""
        if keep not in ("first", "last"):
            raise UsageError(f"keep={keep!r} must be 'first' or 'last'. Name the columns with key_by() before it.")
        return replace(
            self, plan=Deduplicate((self.plan,), self.keys, ttl_for(self.plan, ttl), keep, whole=not self.keys)
        )

    def process(
        self,
        function: KeyedProcess | Callable[..., Any],
        *,
        ordered: bool = False,
        ttl: Ttl | Duration | None = None,
        name: str | None = None,
    ) -> "Stream":
        """Give each key's rows and timers to a `KeyedProcess`. If `ordered`, rows wait for the watermark to sort them.

        With `ttl`, a key's state goes so long after its last row.
        After `aggregate` or `reduce` in windows, a plain function is called as `function(window, [result])`.
        """
        if isinstance(function, KeyedProcess) or (isinstance(function, type) and issubclass(function, KeyedProcess)):
            node, process = self.plan, functions.keyed_process(function)
            ordered = ordered or in_time_order(node, self.keys) is not node
            return replace(
                self, plan=Process((node,), self.keys, ttl_for(node, ttl), process, ordered, label=name), keys=()
            )
        if not isinstance(self.plan, Window) or self.plan.windowing.process:
            raise UsageError(
                "process() takes a function straight after window(), aggregate() or reduce(), and elsewhere an object "
                "of a class that inherits from panewise.KeyedProcess. For single rows, use map()."
            )
        if ordered or ttl is not None or name is not None:
            raise UsageError("ordered=, ttl= and name= are for a KeyedProcess. A window takes its own in window().")
        windowing = replace(self.plan.windowing, process=_function(function, "process"))
        return replace(self, plan=replace(self.plan, windowing=windowing))

    def top(
        self,
        n: int,
        by: str,
        *,
        ascending: bool = False,
        per: str | Iterable[str] = (),
        rank: str | None = None,
        ttl: Ttl | Duration | None = None,
    ) -> "Stream":
        """Keep each window's `n` greatest results, best first; with `per`, for each value of those keys.

        With no window, keep the greatest rows so far, of each key and `per`; on a live input they are a changelog.
        Ties go to the lesser key, or the earlier row. `rank` names a column in which to number them from 1.
        """
        if not isinstance(n, int) or n < 1:
            raise UsageError(f"n={n!r} must be a whole number, 1 or more.")
        node, column = as_column(self.plan, by)
        order, within = (SortKey(column, not ascending),), (per,) if isinstance(per, str) else tuple(per)
        if is_windowed(node):
            if ttl is not None:
                raise UsageError("A window's ranking is freed when the window ends, so it takes no ttl. Remove it.")
            return replace(self, plan=Top((node,), n, order, within, rank))
        keys = tuple(dict.fromkeys((*self.keys, *within)))
        ranked = (*order, *map(SortKey, node.properties.keys))
        if is_live(node) or ttl is not None:
            return replace(self, plan=Rank((node,), keys, ttl_for(node, ttl), n, ranked, rank))
        return replace(self, plan=Top((Whole((node,)),), n, ranked, keys, rank, whole=True))


def _with_measures(
    node: Node, unnamed: tuple[object, ...], measures: Mapping[str, object]
) -> tuple[Node, tuple[tuple[str, Measure], ...]]:
    """A plan in which the aggregates' operands are columns, and the aggregates over those."""
    if unnamed or not measures:
        raise UsageError("aggregate() needs aggregates, each with a name, as in aggregate(n=agg.count()).")
    bound = []
    for name, given in measures.items():
        measure = Measure(given) if isinstance(given, Aggregate) else given
        if not isinstance(measure, Measure):
            raise _not_a(Aggregate, name, given, "agg.count()")
        columns: dict[str, Any] = {}
        for role in ("column", "by", "where"):
            if (operand := getattr(measure, role)) is not None:
                node, columns[role] = as_column(node, operand)
        bound.append((name, replace(measure, **columns)))
    return node, tuple(bound)


@dataclass(frozen=True)
class WindowedStream:
    """Rows in windows, waiting to be told what to compute."""

    _stream: Stream
    _windowing: Windowing
    _name: str | None

    def aggregate(self, /, *unnamed: Never, **measures: Measure | Aggregate) -> Stream:
        """One result for each window, with these named aggregates."""
        node, bound = _with_measures(self._stream.plan, unnamed, measures)
        return self._computing(node, measures=bound)

    def reduce(self, function: Callable[[Any, Any], object]) -> Stream:
        """Fold each window's rows into one, in order of arrival, with `function(so_far, row)`."""
        return self._computing(self._stream.plan, reduce=_function(function, "reduce"))

    def process(self, function: Callable[..., Any]) -> Stream:
        """Call `function(window, rows)` when a window fires, and give the dicts that it returns or yields."""
        return self._computing(self._stream.plan, process=_function(function, "process"))

    def _computing(self, node: Node, **computation: Any) -> Stream:
        windowing = replace(self._windowing, **computation)
        sorts_its_rows = isinstance(windowing.kind, Trailing) and not windowing.kind.at_once
        if windowing.reads_order and not sorts_its_rows:
            node = in_time_order(node, windowing.keys)
        return replace(self._stream, plan=Window((node,), windowing, label=self._name))
