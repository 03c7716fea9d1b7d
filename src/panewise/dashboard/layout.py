"""What an output's columns mean, read from its plan.

`PlanProperties` keeps a role only while a column is copied, which is what a sink needs. A chart can use more: a column
that is computed from keys still tells them apart, and a ranking has places even if its rank is not selected.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of
from panewise.columns.required import TypeHint
from panewise.columns.schema import Schema
from panewise.columns.scope import Scope
from panewise.columns.zones import DAY_MS
from panewise.expr.evaluator import evaluate
from panewise.expr.expression import Expression, bind_condition
from panewise.immutable import immutable
from panewise.operators.rank.sorting import SortKey
from panewise.plan.apply import Apply
from panewise.plan.assign import Assign, Regroup, Whole
from panewise.plan.changes import AsChangelog, Normalize, Remember, Revise, Settle, Withdraw
from panewise.plan.joins import Join
from panewise.plan.node import Node
from panewise.plan.process import Process
from panewise.plan.relational import Compute, Top
from panewise.plan.union import SortByTime, Union
from panewise.plan.updating import Deduplicate, GroupAggregate, Rank
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.lookups import Lookup
from panewise.windows.kinds import Aligned, Kind, Session, Trailing
from panewise.windows.windowing import END, START, TIME

_MOST_PLACES = 100_000


@immutable
class Ranking:
    within: tuple[str, ...]  # the columns whose values have a ranking each, besides the window
    by: str | None
    order: tuple[SortKey, ...]  # empty once one of its columns is gone
    rank: str | None
    in_order: bool  # whether each ranking's rows still come best first
    places: tuple[int, ...] | None  # those of a ranking's rows, from its best; None if only `rank` could tell


@immutable
class Layout:
    title: str = "rows"
    keys: tuple[str, ...] = ()
    series: bool = False  # whether the plan promises that the results with equal `keys` belong to one key
    windowed: bool = False
    start: str | None = None
    end: str | None = None
    of_window: tuple[str, ...] = ()  # other columns that follow from the window alone
    time: str | None = None  # of results that are rows
    step_ms: int | None = None  # the longest time between two windows that follow one another
    sessions: bool = False
    totals: bool = False  # whether each key has one result at a time, with no window
    measures: tuple[str, ...] = ()  # the columns that hold aggregates
    ranking: Ranking | None = None
    unranked: bool = False  # whether they were ranked, but lack the columns that it takes to show it
    copies: tuple[tuple[str, str], ...] = ()  # columns that repeat others, as SQL makes for OVER and ORDER BY
    keyed_step: Node | None = None  # the step whose keys `keys` are copies of, in its order


def layout_of(node: Node) -> Layout:
    if not node.inputs:
        return Layout(keys=node.properties.upsert_key or ())
    before = layout_of(node.inputs[0])
    match node:
        case Compute():
            return _computed(_filtered(before, node.where) if node.where else before, node)
        case AssignWatermarks():
            return replace(before, time=node.time if isinstance(node.time, str) else None)
        case Assign():
            return replace(_in_windows(node.kind), title=f"rows in {node.kind}", time=before.time)
        case Whole():
            return before
        case Window() | GroupAggregate():
            return _aggregated(before, node)
        case Top() | Rank():
            return _ranked(before, node)
        case Deduplicate() if not node.is_filter and not before.keys:
            return replace(before, title=f"the {node.keep} row of each key", keys=node.keys, series=True, totals=True)
        case Apply() if node.how == "column":
            return before
        case Apply() if node.how == "filter":
            return _reranked(before, places=None)
        case Union():
            sides = {replace(layout_of(side), keyed_step=None) for side in node.inputs}
            return replace(sides.pop(), series=False, ranking=None) if len(sides) == 1 else Layout()
        case Join() | Lookup():
            kept = node.properties.keys or node.properties.start or node.properties.end or not before.windowed
            return _reranked(replace(before, series=False), places=None) if kept else Layout(title="joined rows")
        case Withdraw() | AsChangelog():
            return before
        case Settle() | Revise() | Remember() | Normalize() | SortByTime():
            return _reranked(before, in_order=False)
        case Deduplicate():
            return _reranked(replace(before, keys=before.keys or node.keys), in_order=False, places=None)
    # Any other step, such as a function, is taken to leave a column's meaning with its name. Curves check that.
    keys = node.properties.keys or node.partition_keys or before.keys
    time, asked = node.properties.time or before.time, node if isinstance(node, Process) and node.keys else None
    return replace(before, keys=keys, time=time, series=False, ranking=None, keyed_step=asked)


def _in_windows(kind: Kind) -> Layout:
    step_ms = (kind.every.ms or kind.every.months * 31 * DAY_MS) if isinstance(kind, Aligned) else None
    sessions = isinstance(kind, Session)
    return Layout(str(kind), windowed=True, start=START, end=END, of_window=(TIME,), step_ms=step_ms, sessions=sessions)


def _aggregated(before: Layout, node: Window | GroupAggregate) -> Layout:
    if isinstance(node, GroupAggregate) or (isinstance(node, Regroup) and not (node.start or node.end)):
        layout = Layout("totals with no window", totals=True)
    elif isinstance(node, Regroup):
        title = before.title.removeprefix("rows in ")
        layout = Layout(title, windowed=True, start=node.start, end=node.end, step_ms=before.step_ms)
    elif node.windowing.bounded:
        layout = _in_windows(node.windowing.kind)
    elif isinstance(node.windowing.kind, Trailing):
        layout = Layout(str(node.windowing.kind), time=before.time, copies=before.copies)
    else:
        layout = Layout(str(node.windowing.kind))
    measures = node.measures if isinstance(node, GroupAggregate) else node.windowing.measures
    names = tuple(name for name, _ in measures)
    return replace(layout, keys=node.properties.keys, series=True, measures=names, keyed_step=node)


def _ranked(before: Layout, node: Top | Rank) -> Layout:
    rank = node.rank_column if isinstance(node, Top) else node.rank if node.numbered else None
    whole = isinstance(node, Rank) or node.whole
    if whole and not rank and (node.n is None or before.ranking):  # an ORDER BY
        cut = node.n is not None and before.ranking is not None
        return _reranked(_reranked(before, places=None) if cut else before, in_order=False)
    window = _folded((before.start, before.end, *before.of_window))
    per = node.per if isinstance(node, Top) else node.keys
    within = tuple(name for name in per if whole or name.casefold() not in window)
    order = tuple(SortKey(*key) for key in node.order)
    if whole and within and node.n == 1 and node.function == "ROW_NUMBER" and not before.windowed:
        return Layout("the best row of each key", within, series=True, totals=True)
    numbered = node.function == "ROW_NUMBER" and node.n is not None and node.n <= _MOST_PLACES
    places = tuple(range(1, (node.n or 0) + 1)) if numbered else None
    ranking = Ranking(within, order[0].column if order else None, order, rank, isinstance(node, Top), places)
    added = tuple(name for name in within if name.casefold() not in _folded(before.keys))
    layout = replace(before, keys=(*added, *before.keys), ranking=ranking)
    if added:
        layout = replace(layout, keyed_step=None)
    if whole and before.windowed:  # one ranking of all windows' results
        layout = replace(layout, windowed=False, series=False)
    return replace(layout, title="a ranking of rows") if before.title == "rows" else layout


def _reranked(layout: Layout, **changes: bool | None) -> Layout:
    return replace(layout, ranking=layout.ranking and replace(layout.ranking, **changes))  # type: ignore[arg-type]


def _filtered(layout: Layout, where: Expression) -> Layout:
    """A filter on the rank leaves the same places of every ranking, and one on its group leaves all or none."""
    ranking, read = layout.ranking, _read_by(where)
    if not (ranking and ranking.places):
        return layout
    if read <= _folded((*ranking.within, layout.start, layout.end, *layout.of_window)):
        return layout
    if not ranking.rank or read != _folded([ranking.rank]):
        return _reranked(layout, places=None)
    places = np.array(ranking.places)
    rows = pa.record_batch([column_of(places)], [ranking.rank])
    kept = evaluate([], rows, 0, bind_condition(where, Scope(Schema.of(rows.schema)), "A filter")).kept
    return layout if kept is None else replace(layout, ranking=replace(ranking, places=tuple(places[kept].tolist())))


def _with_originals(layout: Layout, node: Compute) -> Layout:
    """In place of each copy that the step drops, the column that it repeats."""
    originals = {copy: original for copy, original in layout.copies if not node.renamed(copy)}
    ranking = layout.ranking
    if ranking:
        order = tuple(key._replace(column=originals.get(key.column, key.column)) for key in ranking.order)
        ranking = replace(ranking, order=order, by=ranking.by and originals.get(ranking.by, ranking.by))
    return replace(layout, keys=tuple(originals.get(key, key) for key in layout.keys), ranking=ranking)


def _computed(layout: Layout, node: Compute) -> Layout:
    layout = _with_originals(layout, node)
    copies = [(name, value.name) for name, value in node.named if value.name]
    copies += [(copy, original) for copy, original in layout.copies if node.renamed(copy) == copy]
    bounds = tuple(filter(None, (layout.start, layout.end, *layout.of_window)))
    start, end = node.renamed(layout.start), node.renamed(layout.end)
    of_window = tuple(name for name in _following(node, bounds) if name not in (start, end))
    copied = all(map(node.renamed, layout.keys))
    ranking = layout.ranking
    if ranking:
        within = _following(node, ranking.within)
        lost = (layout.windowed and not (start or end or of_window)) or not all(
            _following(node, ranking.within, needing=name) for name in ranking.within
        )
        order = tuple(key._replace(column=name) for key in ranking.order if (name := node.renamed(key.column)))
        order = order if len(order) == len(ranking.order) else ()
        ranking = replace(
            ranking, within=within, by=node.renamed(ranking.by), order=order, rank=node.renamed(ranking.rank)
        )
        ranking = None if lost else ranking
    made = [name for name, value in node.named if _read_by(value) & _folded(layout.measures)]
    return replace(
        layout,
        keys=_following(node, layout.keys),
        series=layout.series and copied,
        start=start,
        end=end,
        of_window=of_window,
        time=node.renamed(layout.time),
        measures=tuple(dict.fromkeys([*made, *filter(None, map(node.renamed, layout.measures))])),
        copies=tuple((copy, name) for copy, original in copies if (name := node.renamed(original))),
        ranking=ranking,
        unranked=layout.unranked or (ranking is None and layout.ranking is not None),
        keyed_step=layout.keyed_step if copied else None,
    )


def _following(node: Compute, names: tuple[str, ...], needing: str | None = None) -> tuple[str, ...]:
    """What stands for these columns after a step: a copy of each or, failing that, what is computed from them alone."""
    found: list[str] = []
    for name in [needing] if needing else names:
        if copy := node.renamed(name):
            found.append(copy)
        else:
            found += [own for own, value in node.named if {name.casefold()} <= _read_by(value) <= _folded(names)]
    return tuple(dict.fromkeys(found))


def _read_by(value: Expression) -> set[str]:
    return _folded(used.name for used, _ in value.uses(TypeHint.VALUE))


def _folded(names: Iterable[str | None]) -> set[str]:
    return {name.casefold() for name in names if name}
