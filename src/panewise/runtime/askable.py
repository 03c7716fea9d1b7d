"""The steps of a plan that can be asked about a key, in the user's own names."""

from dataclasses import replace
from functools import cached_property

from panewise.columns.required import TypeHint
from panewise.expr.expression import Expression, Formula
from panewise.immutable import immutable
from panewise.operators.projection import Star
from panewise.plan.assign import Regroup
from panewise.plan.node import Node
from panewise.plan.process import Process
from panewise.plan.relational import Compute
from panewise.plan.updating import GroupAggregate
from panewise.plan.window import Window
from panewise.planner.lineage import measures_of
from panewise.planner.physical import PhysicalPlan
from panewise.windows.kinds import Trailing
from panewise.windows.windowing import END, START


@immutable
class Askable:
    """A step that has aggregates for each key. In SQL, `selected` has the columns that its SELECT makes of them."""

    id: str
    names: tuple[str, ...]
    node: Node
    selected: tuple[tuple[str, Expression], ...]
    beside: tuple["Askable", ...] = ()  # the earlier steps of that SELECT's OVER clauses that have the same keys
    # If it is a trailing window after another with the same keys: that one, where rows wait, and the steps between.
    behind: "Askable | None" = None
    between: tuple[Compute, ...] = ()

    @cached_property
    def bounds(self) -> list[str]:
        """Rows that are in windows already have these as keys too, for which the user gives no value."""
        return [key for key in (self.node.start, self.node.end) if key] if isinstance(self.node, Regroup) else []

    @cached_property
    def own_keys(self) -> list[str]:
        return [key for key in self.node.partition_keys or () if key not in self.bounds]

    @cached_property
    def keys(self) -> dict[str, str]:
        """What each key is called before the SELECT, by what it is called after it."""
        aliases = {value.name: name for name, value in reversed(self.selected)}
        return {aliases.get(own := _spelled(self.node, key), own): own for key in self.own_keys}

    @property
    def columns(self) -> list[str]:
        measures = [name for step in (*self.beside, self) for name, _ in measures_of(step.node)]
        made = [name for name, value in self.selected if not set(measures).isdisjoint(_read_by(value))]
        return made or measures

    @cached_property
    def selected_from(self) -> frozenset[str]:
        return frozenset(name for _, value in self.selected for name in _read_by(value))

    def is_called(self, name: str) -> bool:
        return name == self.id or name.casefold() in map(str.casefold, self.names)

    def __str__(self) -> str:
        return repr(self.names[0]) if self.names else f'"{self.node}"'


def _read_by(value: Expression) -> list[str]:
    return [used.name for used, _ in value.uses(TypeHint.VALUE)]


def _is_trailing(node: Node) -> bool:
    return isinstance(node, Window) and isinstance(node.windowing.kind, Trailing)


def _is_over(node: Node) -> bool:
    return isinstance(node, Window) and node.windowing.sql and _is_trailing(node)


def _spelled(node: Node, key: str) -> str:
    """A key as the user wrote it: OVER makes a hidden copy of each."""
    rows = node.inputs[0]
    value = dict(rows.named).get(key) if _is_over(node) and isinstance(rows, Compute) else None
    return (value.name or str(value)) if value else key


def _over_before(node: Node) -> Node | None:
    """The step of the previous OVER clause in one SELECT."""
    rows = node.inputs[0]
    hides = _is_over(node) and isinstance(rows, Compute) and rows.columns[:1] == (Star(),) and not rows.where
    return rows.inputs[0] if hides and _is_over(rows.inputs[0]) else None


def askable_steps(plan: PhysicalPlan) -> list[Askable]:
    found: dict[Node, Askable] = {}
    for logical, copies in plan.made_from.items():
        node = copies[0] if copies else None
        if isinstance(node, Window | GroupAggregate | Process):
            names = (*(found[node].names if node in found else ()), *filter(None, [logical.label]))
            found[node] = Askable(plan.ids[node], tuple(dict.fromkeys(names)), node, ())
    merged: set[Node] = set()
    for node in filter(_is_trailing, plan.steps):
        between, earlier = list[Compute](), node.inputs[0]
        while isinstance(earlier, Compute):
            between, earlier = [earlier, *between], earlier.inputs[0]
        step, behind = found.get(node), found.get(earlier)
        if step and behind and _is_trailing(earlier) and list(behind.keys) == list(step.keys):
            beside = (*behind.beside, behind) if _over_before(node) else ()
            found[node] = replace(step, beside=beside, behind=behind, between=tuple(between))
            merged.update(own.node for own in beside)
    return [replace(step, selected=_selected(plan, step)) for node, step in found.items() if node not in merged]


def _selected(plan: PhysicalPlan, step: Askable) -> tuple[tuple[str, Expression], ...]:
    """The columns of the step's SELECT that need nothing but its keys, bounds and aggregates."""
    last = step.node
    while later := next((node for node in plan.steps if node.inputs and _over_before(node) is last), None):
        last = later
    select = next((node for node in plan.steps if last in node.inputs), None)
    measures = (name for own in (*step.beside, step) for name, _ in measures_of(own.node))
    known = {START, END, *step.keys, *step.bounds, *measures}
    named = select.named if isinstance(select, Compute) else []
    return tuple((name, value) for name, value in named if isinstance(value, Formula) and known >= {*_read_by(value)})
