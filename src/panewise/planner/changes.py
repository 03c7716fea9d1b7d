"""Making a plan right where rows can be retracted.

A logical plan says only that some results are changelogs. This adds the steps that it takes to run it: from upserts and
firings to changelogs, and from changelogs to the rows that a step or an output can take. See columns/changes.py.
"""

from dataclasses import replace
from typing import NamedTuple

from panewise.columns.required import EVERYTHING, RequiredColumns, TypeHint
from panewise.errors import UsageError
from panewise.expr.expression import Expression, Formula
from panewise.expr.terms import number
from panewise.operators.projection import Star
from panewise.plan.apply import Apply
from panewise.plan.assign import Assign, Regroup, Whole
from panewise.plan.changes import (
    AsChangelog,
    ChangingWindow,
    Normalize,
    Remember,
    Revise,
    Settle,
    Withdraw,
    retracts_late,
    ttl_before,
)
from panewise.plan.endpoints import Sink
from panewise.plan.joins import FiniteJoin
from panewise.plan.node import Changes, Node, Scan, is_live, walk
from panewise.plan.relational import Compute
from panewise.plan.union import is_timed
from panewise.plan.updating import Deduplicate, GroupAggregate, Rank
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window, choose
from panewise.planner.volatile import remembering
from panewise.windows.kinds import Aligned, Session


class Planned(NamedTuple):
    root: Node
    steps: dict[Node, Node | None]  # each step as it was written, in order, and the one that has its state


def with_changes(root: Node, sink: Sink | None = None) -> Planned:
    """The plan as it runs into a sink, or to the caller. On a finite input it gives only the final rows."""
    if not any(node.properties.changelog for node in walk(root)):
        return Planned(root, {node: node for node in walk(root)})
    properties = root.properties
    flags = tuple(filter(None, (properties.firing, properties.replaces))) if properties.firing else ()
    as_firings = flags and not (sink and sink.wants_changelog(replace(properties, changelog=False, upsert_key=None)))
    root, steps = _Planner(root, _firing_window(root) if as_firings else None).planned()
    if not root.properties.changelog:
        return Planned(root, steps)
    if as_firings:
        return Planned(Withdraw((root,)), steps)
    if flags:
        root = Compute((root,), (Star(without=flags),))
    key, sink_key = root.properties.upsert_key, sink.primary_key if sink else ()
    if not is_live(root):
        return Planned(Settle((root,), _splitting_keys(root), at_end=True), steps)
    if sink_key and (key is None or not set(key) <= set(sink_key)):
        root = _last_standing(root, sink_key)
    return Planned(root, steps)


def _firing_window(node: Node) -> Window | None:
    """The window whose firings can be given as they come, because no step after it leaves a revised one standing."""
    if isinstance(node, Window):
        return node
    if isinstance(node, Compute):
        before = node.inputs[0].properties
        # A filter that reads `firing` picks among events, and withdraws none.
        filters = node.where is not None and not _reads(node.where, str(before.firing))
        harmless = not filters and node.properties.complete == before.complete
    else:
        harmless = (isinstance(node, Apply) and node.how == "column") or (
            isinstance(node, FiniteJoin) and node.table == 1
        )
    return _firing_window(node.inputs[0]) if harmless else None


def _reads(value: Expression, name: str) -> bool:
    return RequiredColumns().using(value.uses(TypeHint.VALUE)).hint_for(name) is not None


def _last_standing(node: Node, keys: tuple[str, ...]) -> Node:
    """Flink's upsert materializer: a sink's key may have several rows at once, and must not lose all with one."""
    return Deduplicate((node,), keys, ttl_before(node), "last", until_watermark=not retracts_late(node))


def _by_arrival(node: Rank, *, timed: bool) -> Node:
    """A ranking breaks a changelog's ties by their values, where these are to be broken by arrival."""
    kept = Deduplicate(node.inputs, node.keys, node.ttl, "last" if node.latest_first else "first", timed=timed)
    ones = Compute((kept,), (Star(), (node.rank, Formula(number(1))))) if node.rank else kept
    return ones if ones.properties.changelog else AsChangelog((ones,))


def _splitting_keys(node: Node) -> tuple[str, ...]:
    properties = node.properties
    listed = [name for name, _ in node.named] if isinstance(node, Compute) else []
    return properties.upsert_key or properties.keys or tuple(listed)


class _Planner:
    def __init__(self, root: Node, as_fired: Window | None) -> None:
        self._root, self._nodes, self._as_fired = root, list(walk(root)), as_fired
        self._readers: dict[Node, list[tuple[Node, int]]] = {node: [] for node in self._nodes}
        self._timed: set[Node] = set()  # those whose times or order a later step reads
        for node in reversed(self._nodes):
            for side, before in enumerate(node.inputs):
                self._readers[before].append((node, side))
                if node.reads_time or node in self._timed:
                    self._timed.add(before)
        self._done: dict[Node, Node] = {}
        self._upserts: set[Node] = set()  # those that still give upserts

    def planned(self) -> Planned:
        steps: dict[Node, Node | None] = {}
        for node in self._nodes:
            self._done[node] = step = self._step(node)
            steps[node] = step.inputs[0] if isinstance(step, Revise) else step
            if step.inputs and isinstance(step.inputs[0], Remember):  # its input has other columns now
                steps[node] = None
            if isinstance(node, Scan) and node.source.changes == "upsert":
                self._upserts.add(node)
            if node in self._upserts:
                self._normalize(node)
        return Planned(self._done[self._root], steps)

    def _normalize(self, node: Node) -> None:
        """As late as it can be: after the watermark, which follows the input, and with no column that is not needed."""
        readers = [reader for reader, _ in self._readers[node]]
        keeps_key = len(readers) == 1 and readers[0].properties.upsert_key is not None
        if keeps_key and (
            isinstance(readers[0], AssignWatermarks) or (isinstance(readers[0], Compute) and not readers[0].where)
        ):
            self._upserts.add(readers[0])
            return
        keys = node.properties.upsert_key or ()
        self._done[node] = Normalize((self._done[node],), keys, None, timed=node in self._timed)

    def _step(self, original: Node) -> Node:
        if isinstance(original, Window) and ChangingWindow.suits(original):
            rows = self._done[original.inputs[0]]
            if rows.properties.changelog and rows.has_time and retracts_late(rows):
                return ChangingWindow((rows,), original.windowing)
        inputs = tuple(self._suited(original, self._done[before], side) for side, before in enumerate(original.inputs))
        node = original if inputs == original.inputs else replace(original, inputs=inputs)
        match node:
            case Window() if original is self._as_fired:
                return replace(node, retracts=False)
            case Window() if node.properties.changelog and choose(node.windowing).operator in ("triggered", "general"):
                return replace(node, withdraws=node.properties.sessions and original in self._timed)
            case Window() if node.properties.changelog:
                windowing, fired = node.windowing, replace(node, retracts=False, withdraws=node.properties.sessions)
                return Revise((fired,), windowing.keys, None, windowing.lateness_ms, node.properties)
            case Rank():
                if node.n is None:
                    raise UsageError(
                        f"On a live input, {node.function}() with no window needs a limit, or one row could change the "
                        "rank of all others. Keep the best few in an outer query, as in WHERE rn <= 10."
                    )
                numbered = node.rank is not None and self._is_read(original, node.rank)
                if node.n == 1 and not node.order and node.function == "ROW_NUMBER":
                    return _by_arrival(node, timed=original in self._timed)
                return replace(node, numbered=numbered, timed=original in self._timed)
            case Deduplicate() | GroupAggregate() if node.properties.changelog:
                return replace(node, timed=original in self._timed)
            case Compute() if node.properties.changelog and original not in self._upserts:
                return remembering(node, lambda name: self._is_read(original, name))
        return node

    def _suited(self, node: Node, before: Node, side: int) -> Node:
        """An input in the form that a step takes."""
        if not before.properties.changelog:
            return AsChangelog((before,)) if node.changes == Changes.MERGED and node.properties.changelog else before
        if node.changes_of(side) != Changes.REFUSED:
            return before
        keys = node.keys_of(side) or _splitting_keys(before)
        if isinstance(node, Whole) or not (is_live(before) or is_timed(before)):
            return Settle((before,), keys, at_end=True)
        if is_live(before) and not before.has_time:
            raise UsageError(
                f"This step needs rows that are final: {node}. These have no time that a watermark could pass, so "
                "any may yet be retracted. Aggregate them with no window, or put the rows in windows before they "
                "begin to change. A trigger that always purges can say so with triggers.Purging(...)."
            )
        kind = node.windowing.kind if isinstance(node, Window) else node.kind if isinstance(node, Assign) else None
        if isinstance(kind, Aligned) and retracts_late(before) and not isinstance(node, Regroup):
            return Settle((before,), keys, kind)
        return Settle((before,), keys, kind if isinstance(kind, Session) else None)

    def _is_read(self, node: Node, name: str) -> bool:
        """Whether a column's values reach the output, or decide anything."""
        return node is self._root or any(self._reads_column(*reader, name) for reader in self._readers[node])

    def _reads_column(self, reader: Node, side: int, name: str) -> bool:
        if isinstance(reader, Compute):
            if reader.where and _reads(reader.where, name):
                return True
            made = [own for own, value in reader.named if _reads(value, name)]
            passed = [name] if any(name not in star.without for star in reader.stars) else []
            return any(self._is_read(reader, own) for own in (*made, *passed))
        if reader.required(RequiredColumns(), side).hint_for(name) is not None:
            return True
        return reader.required(EVERYTHING, side).hint_for(name) is not None and (
            len(reader.inputs) > 1 or self._is_read(reader, name)
        )
